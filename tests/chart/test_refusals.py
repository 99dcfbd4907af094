"""Values that must fail at install, with a message that says what to set."""

import re
from concurrent.futures import ThreadPoolExecutor
from unittest import TestCase

from chart import RefusedError, Release


def secret_and(use: str, definition: str) -> str:
    secret = f"{{existingSecret: b, key: c, usedBy: [{use}], hosts: [d]}}"
    return f"secrets: {{a: {secret}}}\ndefinitions: [{definition}]"


# The values, and how their sentence starts.
CONFLICTS = {
    "image: {}": "Set image.repository",
    f"image: {{repository: a, tag: b, digest: 'sha256:{'0' * 64}'}}": "Set image.tag or",
    "image: {repository: 'host:5000/reins:1'}": "Move the tag",
    "defaults: {replacement: {image: a}}": "Move defaults.replacement",
    "postgresql: {mode: external}": "Set postgresql.existingSecret",
    "postgresql: {existingSecret: a}": "Set postgresql.mode to external",
    "postgresql: {bundled: {storage: {size: ''}}}": "Set postgresql.bundled.storage.size",
    "qdrant: {mode: external}": "Set qdrant.url",
    "qdrant: {url: 'http://a:6334'}": "Set qdrant.mode to external",
    "memory: {replicas: 2}": "Set qdrant.mode to bundled or external",
    "memory: {autoscaling: {enabled: true}}": "Set qdrant.mode to bundled or external",
    "embedding: {hub: 'https://a', volume: {emptyDir: {}}}": "Set only one of embedding.hub",
    "embedding: {model: 'off', hub: 'https://a'}": "Remove embedding.hub",
    "embedding: {url: 'https://a'}": "Set embedding.model",
    "embedding: {existingSecret: a}": "Set embedding.url",
    "gateway: {oidc: {issuer: 'https://a'}}": "Set both gateway.oidc.issuer",
    "gateway: {oidc: {issuer: 'http://a', audience: b}}": "Set gateway.oidc.issuer to an https",
    "gateway: {route: {enabled: true}}": "Set gateway.route.parentRefs",
    "{gateway: {route: {enabled: true}}, tls: {issuer: cert-manager}}": "Set gateway.route.ca",
    "gateway: {route: {enabled: true}, publicTlsSecret: a}": "Remove gateway.publicTlsSecret",
    "gateway: {publicTlsSecret: a}": "Start gateway.hosts",
    "gateway: {hosts: [Runtime.Reins.Internal]}": "Remove Runtime.Reins.Internal from",
    "gateway: {replacement: {address: 'a:1'}}": "Remove gateway.replacement.address",
    "tls: {certManager: {issuerRef: {name: a}}}": "Set tls.issuer to cert-manager",
    "{telemetry: {serviceMonitor: {enabled: true}}, networkPolicy: {monitoring: []}}": (
        "Set networkPolicy.monitoring"
    ),
    "pools: {default: null}": "Keep pools.default",
    f"pools: {{{'a' * 50}: {{}}}}": "Set a shorter fullnameOverride",
    "memory: {replacement: {image: a, address: 'a:1'}}": "Set memory.replacement.image or",
    "memory: {replacement: {peers: [{podSelector: {}}]}}": "Set memory.replacement.address, or",
    "pools: {a: {autoscaling: {enabled: true, minReplicas: 11}}}": "Set pools.a.autoscaling.maxRep",
    "pools: {a: {autoscaling: {enabled: true, cpuPercent: 0}}}": "Set pools.a.autoscaling.cpu",
    "runtime: {autoscaling: {enabled: true, callsInFlight: 1}}": "Remove runtime.autoscaling.calls",
    "runtime: {serviceAccount: {name: a, annotations: {b: c}}}": "Remove runtime.serviceAccount",
    "runtime: {env: {REINS_DATABASE: a}}": "Remove REINS_DATABASE from the env of runtime",
    "runtime: {volumes: [{name: tls, emptyDir: {}}]}": "Rename the volume tls in runtime.volumes",
    "runtime: {volumeMounts: [{name: a, mountPath: /a}]}": "Add a volume named a to runtime",
    "definitions: [{kind: Tool, name: a, pool: b}]": "Add pools.b, which the Tool a",
    "{evaluator: {replicas: 0}, definitions: [{kind: Agent, name: a}]}": "Set evaluator.replicas",
    "memory: {replicas: 0}": "Set memory.replicas to at least 1: no gateway",
    secret_and("tools", "{kind: Model, name: m, secret: a}"): "Add models to secrets.a.usedBy",
    secret_and("models", "{kind: Webhook, name: w, secret: a}"): "Add signing to secrets.a",
    secret_and("models", "{kind: Tool, name: t, http: {secret: a}}"): "Add tools to secrets.a",
    secret_and("models", "{kind: Tool, name: t, env: {A: '${secret:a}'}}"): "Add tools to secrets",
}

# The values, and the key that the schema's message names.
MALFORMED = {
    "replicas: 2": "replicas",
    "runtime: {replica: 2}": "replica",
    "runtime: {replicas: -1}": "replicas",
    "pools: {Reports: {}}": "Reports",
    "pools: {a: {egres: []}}": "egres",
    "qdrant: {mode: cloud}": "mode",
    "embedding: {model: off}": "model",
    "memory: {replacement: {address: no-port}}": "address",
    "gateway: {hosts: ['*.example.com']}": "hosts",
    "secrets: {a: {existingSecret: b, key: c, usedBy: [tools]}}": "hosts",
    "secrets: {a: {existingSecret: b, key: c, hosts: [d]}}": "usedBy",
    'secrets: {a: {existingSecret: b, key: c, usedBy: [tools], hosts: ["d\'; true"]}}': "hosts",
    "networkPolicy: {egress: {models: [{too: []}]}}": "too",
    "definitions: [{kind: Agnet, name: a}]": "kind",
}


def refusal(values: str) -> str:
    try:
        Release(values)
    except RefusedError as error:
        return str(error)
    return "the values were accepted"


class Refusals(TestCase):
    def check(self, cases: dict[str, str], prefix: str) -> None:
        with ThreadPoolExecutor(4) as pool:
            for (values, expected), found in zip(
                cases.items(), pool.map(refusal, cases), strict=True
            ):
                with self.subTest(values):
                    self.assertRegex(found, prefix + re.escape(expected))

    def test_a_conflict_is_refused_with_its_remedy(self) -> None:
        self.check(CONFLICTS, prefix="\n- ")

    def test_a_malformed_value_is_refused_by_name(self) -> None:
        self.check(MALFORMED, prefix="(?s)schema.*")

    def test_all_conflicts_are_reported_together(self) -> None:
        found = refusal("{image: {}, qdrant: {mode: external}, postgresql: {mode: external}}")
        self.assertEqual(found.count("\n- "), 3, found)

    def test_an_option_needs_its_extension_in_the_cluster(self) -> None:
        for values, expected in {
            "tls: {issuer: cert-manager}": "Install cert-manager",
            "telemetry: {serviceMonitor: {enabled: true}}": "Install the Prometheus operator",
            "gateway: {route: {enabled: true, parentRefs: [{name: a}]}}": "Install the Gateway API",
        }.items():
            with self.subTest(values), self.assertRaisesRegex(RefusedError, expected):
                Release(values, extensions=())
