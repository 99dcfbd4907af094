"""Who can reach whom. Each test compares whole sets, so a rule too many fails like one too few."""

from itertools import product
from unittest import TestCase

from chart import Release, example
from network import Host, Network

STATEFUL = {"gateway", "runtime", "tool-registry", "memory", "evaluator"}
# The arrows of docs/architecture.md.
CALLS = {
    "gateway": {"runtime", "tool-registry", "memory", "evaluator"},
    "evaluator": {"runtime", "tool-registry"},
    "runtime": {"memory", "tool-registry"},
    "tool-registry": {"executor-default"},
}
PORTS = (443, 5432, 6333, 6334, 7443, 9090)
PUBLIC = Host(address="203.0.113.5")
PRIVATE = Host(address="10.9.9.9")


def network(values: str = "") -> Network:
    return Network(Release(values))


def inner_paths(mesh: Network) -> set[tuple[str, str, int]]:
    paths = product(mesh.pods, mesh.pods, PORTS)
    return {(a, b, port) for a, b, port in paths if mesh.allows(mesh.pods[a], mesh.pods[b], port)}


def mesh_paths(calls: dict[str, set[str]]) -> set[tuple[str, str, int]]:
    return {(caller, server, 7443) for caller, servers in calls.items() for server in servers}


class InsideTheRelease(TestCase):
    def test_only_the_designs_calls_and_the_bundled_databases_are_open(self) -> None:
        expected = mesh_paths(CALLS | {"apply": {"gateway"}})
        expected |= {(service, "postgresql", 5432) for service in STATEFUL}
        expected |= {("memory", "qdrant", 6334)}
        self.assertEqual(inner_paths(network(example("trial"))), expected)

    def test_only_the_registry_reaches_each_pool(self) -> None:
        pools = {"executor-default", "executor-reports", "executor-offline"}
        expected = mesh_paths(CALLS | {"tool-registry": pools})
        self.assertEqual(inner_paths(network(example("production"))), expected)

    def test_a_replacement_image_keeps_the_services_paths(self) -> None:
        replaced = network("memory: {replacement: {image: example.com/memory:1}}")
        self.assertEqual(inner_paths(replaced), inner_paths(network()))

    def test_a_replacement_address_gets_the_services_calls_both_ways(self) -> None:
        mesh = network("""
            runtime:
              replacement: {address: "own:9443", peers: [{podSelector: {matchLabels: {app: own}}}]}
        """)
        own = Host({"app": "own"})
        self.assertEqual(mesh.callers(own, 9443), {"gateway", "evaluator"})
        self.assertEqual(mesh.reached(own, 7443), {"memory", "tool-registry", "gateway"})
        self.assertEqual(mesh.callers(Host({"app": "other"}), 9443), set())

    def test_the_policies_can_be_turned_off(self) -> None:
        mesh = network("networkPolicy: {enabled: false}")
        self.assertEqual(mesh.callers(PRIVATE, 22), set(mesh.pods))


class FromOutside(TestCase):
    def test_strangers_reach_only_the_gateway(self) -> None:
        mesh = network(example("trial"))
        for stranger, port in product([Host(), Host(namespace="other"), PUBLIC], PORTS):
            self.assertEqual(mesh.reached(stranger, port), {"gateway"} if port == 7443 else set())

    def test_clients_can_be_narrowed(self) -> None:
        mesh = network(example("production"))
        self.assertEqual(mesh.reached(Host(namespace="ingress"), 7443), {"gateway"})
        self.assertEqual(mesh.reached(Host(), 7443), set())

    def test_the_job_is_admitted_when_clients_are_narrowed(self) -> None:
        mesh = network(
            example("trial") + "networkPolicy: {clients: [{ipBlock: {cidr: 10.0.0.0/8}}]}"
        )
        self.assertEqual(mesh.callers(mesh.pods["gateway"], 7443), {"apply"})

    def test_monitoring_reads_the_metrics_of_every_service(self) -> None:
        prometheus = Host(namespace="monitoring")
        self.assertEqual(network().reached(prometheus, 9090), STATEFUL | {"executor-default"})
        self.assertEqual(
            network("networkPolicy: {monitoring: []}").reached(prometheus, 9090), set()
        )

    def test_other_pods_of_the_namespace_are_left_alone(self) -> None:
        self.assertTrue(network().allows(Host({"app": "a"}), Host({"app": "b"}), 80))


class ToOutside(TestCase):
    def test_every_pod_reaches_dns(self) -> None:
        mesh = network(example("trial"))
        for protocol in "UDP", "TCP":
            self.assertEqual(mesh.callers(Host(namespace="dns"), 53, protocol), set(mesh.pods))

    def test_each_purpose_is_open_to_the_services_that_have_it(self) -> None:
        mesh = network(example("production"))
        stateless = {"executor-default", "executor-reports", "executor-offline"}
        for purpose, address, port, expected in [
            ("models", "10.1.0.1", 443, {"runtime"}),
            ("tools", "10.1.0.2", 443, {"executor-default"}),
            ("jwks", "10.1.0.3", 443, {"gateway"}),
            ("webhooks", "10.1.0.4", 443, {"gateway"}),
            ("classifiers", "10.1.0.5", 443, {"gateway", "tool-registry"}),
            ("embedding", "10.1.0.6", 443, {"memory", "tool-registry"}),
            ("a pool's own", "10.1.0.9", 443, {"executor-reports"}),
            ("postgresql", "10.9.9.9", 5432, STATEFUL),
            ("qdrant", "10.9.9.9", 6334, {"memory"}),
            ("telemetry", "10.9.9.9", 4318, STATEFUL | stateless),
            ("none", "203.0.113.5", 443, set()),
        ]:
            with self.subTest(purpose):
                self.assertEqual(mesh.callers(Host(address=address), port), expected)

    def test_by_default_only_public_https_is_open(self) -> None:
        mesh = network()
        for public in PUBLIC, Host(address="2001:db8::5"):
            expected = {"runtime", "executor-default", "gateway", "memory", "tool-registry"}
            self.assertEqual(mesh.callers(public, 443), expected)
        for port in 80, 4318, 5432, 6334:
            self.assertEqual(mesh.callers(PUBLIC, port), set())
        for private in "10.9.9.9", "172.16.0.1", "192.168.0.1", "169.254.0.1", "fd00::1":
            self.assertEqual(mesh.callers(Host(address=private), 443), set())

    def test_a_model_that_needs_no_download_opens_nothing(self) -> None:
        for values in example("trial"), "embedding: {model: 'off'}":
            expected = {"runtime", "executor-default", "gateway"}
            self.assertEqual(network(values).callers(PUBLIC, 443), expected)
