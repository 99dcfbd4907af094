"""What the rendered pods are, and what each is given."""

import base64
import subprocess
import tempfile
from pathlib import Path
from unittest import TestCase

import yaml

from chart import IMAGE, Object, Release, example, selects

SERVICES = {"gateway", "runtime", "tool-registry", "memory", "evaluator", "executor-default"}


def releases() -> list[Release]:
    return [Release(), Release(example("trial")), Release(example("production"))]


def secrets_of(pod: Object) -> set[str]:
    """Each Secret that a pod can read: NAME if whole, and otherwise NAME/KEY."""
    sources = []
    for volume in pod["spec"]["volumes"]:
        parts = volume.get("projected", {}).get("sources", [volume])
        sources += [part["secret"] for part in parts if "secret" in part]
    found = set()
    for source in sources:
        name = source.get("secretName") or source["name"]
        found |= {f"{name}/{item['key']}" for item in source.get("items", [])} or {name}
    for variable in pod["spec"]["containers"][0]["env"]:
        if reference := variable.get("valueFrom", {}).get("secretKeyRef"):
            found.add(f"{reference['name']}/{reference['key']}")
    return found


class Pods(TestCase):
    def test_a_plain_install_has_six_services_and_a_database(self) -> None:
        release = Release(extensions=())
        self.assertEqual(set(release.pods()), SERVICES | {"postgresql"})
        self.assertEqual(release.container("runtime")["image"], f"{IMAGE}:0.2.0")

    def test_every_pod_is_restricted_and_requests_resources(self) -> None:
        allowed = {"configMap", "emptyDir", "persistentVolumeClaim", "projected", "secret"}
        for release in releases():
            for name, pod in release.pods().items():
                with self.subTest(name):
                    spec, container = pod["spec"], release.container(name)
                    self.assertTrue(spec["securityContext"]["runAsNonRoot"])
                    profile = spec["securityContext"]["seccompProfile"]
                    self.assertEqual(profile, {"type": "RuntimeDefault"})
                    expected = {
                        "allowPrivilegeEscalation": False,
                        "readOnlyRootFilesystem": True,
                        "capabilities": {"drop": ["ALL"]},
                    }
                    self.assertEqual(container["securityContext"], expected)
                    for volume in spec["volumes"]:
                        self.assertLessEqual(set(volume) - {"name"}, allowed)
                    self.assertEqual(set(container["resources"]["requests"]), {"cpu", "memory"})
                    self.assertEqual(spec["automountServiceAccountToken"], "reports" in name)

    def test_each_service_has_probes_a_budget_and_a_headless_service(self) -> None:
        release = Release(example("production"))
        for name in release.all("Deployment"):
            with self.subTest(name):
                container = release.container(name)
                self.assertEqual(container["readinessProbe"]["httpGet"]["path"], "/readyz")
                self.assertEqual(container["livenessProbe"]["httpGet"]["path"], "/livez")
                service = release.all("Service")[f"{name}-headless"]["spec"]
                self.assertEqual(service["clusterIP"], "None")
                budget = release.all("PodDisruptionBudget")[name]["spec"]
                for selector in {"matchLabels": service["selector"]}, budget["selector"]:
                    pods = release.pods().items()
                    chosen = [
                        key for key, pod in pods if selects(selector, pod["metadata"]["labels"])
                    ]
                    self.assertEqual(chosen, [name])

    def test_a_pod_outlasts_its_drain(self) -> None:
        release = Release("runtime: {drainSeconds: 600}")
        self.assertEqual(release.env("runtime")["REINS_DRAIN_TIMEOUT"], "600s")
        pause = release.container("runtime")["lifecycle"]["preStop"]["sleep"]["seconds"]
        grace = release.pods()["runtime"]["spec"]["terminationGracePeriodSeconds"]
        self.assertGreater(grace, pause + 2 * 600)

    def test_zero_and_false_override_the_defaults(self) -> None:
        release = Release("pools: {default: {replicas: 0, disruptionBudget: {enabled: false}}}")
        self.assertEqual(release.all("Deployment")["executor-default"]["spec"]["replicas"], 0)
        self.assertEqual(set(release.all("PodDisruptionBudget")), SERVICES - {"executor-default"})

    def test_every_service_gets_the_private_networks(self) -> None:
        release = Release("privateNetworks: [10.1.0.0/16, 'fd00::/8']")
        found = {release.env(name)["REINS_PRIVATE_NETWORKS"] for name in SERVICES}
        self.assertEqual(found, {"10.1.0.0/16,fd00::/8"})

    def test_a_large_number_stays_a_whole_number(self) -> None:
        env = Release(example("production")).env("runtime")
        self.assertEqual(env["REINS_MAX_AUDIT_BACKLOG"], "5000000")


class Secrets(TestCase):
    def test_each_pod_reads_only_its_own(self) -> None:
        database, stored = "reins-postgresql/url", {"reins-keys/secrets.key", "proxy/token"}
        admin, vectors = "reins-keys/admin.key", "reins-qdrant/api-key"
        found = {name: secrets_of(pod) for name, pod in Release(example("trial")).pods().items()}
        expected = {
            "gateway": {"reins-gateway-tls", database, admin, "reins-keys/audit.key"},
            "runtime": {"reins-runtime-tls", database, *stored, "model-keys/openai"},
            "tool-registry": {"reins-tool-registry-tls", database, *stored, "tool-keys/crm"},
            "memory": {"reins-memory-tls", database, vectors},
            "evaluator": {"reins-evaluator-tls", database},
            "executor-default": {"reins-executor-default-tls"},
            "postgresql": {"reins-postgresql/password"},
            "qdrant": {vectors},
            "apply": {"reins-gateway-tls/ca.crt", admin},
        }
        self.assertEqual(found, expected)

    def test_a_service_is_told_which_files_it_lacks(self) -> None:
        release = Release(example("trial"))
        for name, secret in {"runtime": "crm", "tool-registry": "openai"}.items():
            withheld = release.env(name)["REINS_WITHHELD_SECRET_FILES"]
            self.assertEqual(withheld, f"/etc/reins/secrets/{secret}")

    def test_with_cert_manager_and_existing_secrets_the_chart_makes_none(self) -> None:
        release = Release(example("production"))
        self.assertEqual(release.all("Secret"), {})
        expected = {"runtime-database/url", "database-ca/ca.crt", "own-keys/secrets.key"}
        self.assertEqual(secrets_of(release.pods()["runtime"]), expected | {"reins-runtime-tls"})

    def test_only_the_gateway_reads_the_public_certificates_key(self) -> None:
        values = "gateway: {publicTlsSecret: public, hosts: [reins.example.com]}\n"
        release = Release(values + "definitions: [{kind: Agent, name: a}]")
        readers = [name for name, pod in release.pods().items() if "public" in secrets_of(pod)]
        self.assertEqual(readers, ["gateway"])
        self.assertEqual(release.env("apply")["REINS_SERVER_NAME"], "reins.example.com")

    def test_cert_manager_is_asked_for_each_identity(self) -> None:
        release = Release(example("production"))
        for name in release.all("Deployment"):
            certificate = release.all("Certificate")[name]["spec"]
            self.assertIn(certificate["secretName"], secrets_of(release.pods()[name]))
            identities = [each for each in certificate["dnsNames"] if each.endswith(".internal")]
            self.assertEqual(identities, [f"{release.container(name)['name']}.reins.internal"])
        gateway = release.all("Certificate")["gateway"]["spec"]
        self.assertIn("reins.example.com", gateway["dnsNames"])
        self.assertIn("192.0.2.7", gateway["ipAddresses"])

    def test_the_charts_certificates_verify_as_their_own_service_and_no_other(self) -> None:
        secret = Release().all("Secret")["executor-default-tls"]["data"]
        with tempfile.TemporaryDirectory() as folder:
            for name, content in secret.items():
                Path(folder, name).write_bytes(base64.b64decode(content))

            def verifies(service: str, purpose: str) -> bool:
                command = ["openssl", "verify", "-CAfile", "ca.crt", "-purpose", purpose]
                command += ["-verify_hostname", f"{service}.reins.internal", "tls.crt"]
                return subprocess.run(command, cwd=folder, capture_output=True).returncode == 0

            self.assertTrue(verifies("tool-executor", "sslserver"))
            self.assertTrue(verifies("tool-executor", "sslclient"))
            self.assertFalse(verifies("runtime", "sslclient"))


class Pools(TestCase):
    def test_a_pool_has_its_own_image_volumes_and_account(self) -> None:
        release = Release(example("production"))
        for name, image, account, has_archive in [
            ("executor-reports", f"{IMAGE}-reports:1.0", "reports", True),
            ("executor-default", f"{IMAGE}:1.2", "reins-executor-default", False),
        ]:
            container = release.container(name)
            self.assertEqual(container["image"], image)
            self.assertEqual(release.pods()[name]["spec"]["serviceAccountName"], account)
            paths = [mount["mountPath"] for mount in container["volumeMounts"]]
            self.assertEqual("/archive" in paths, has_archive)
        pool = "reports=reins-executor-reports-headless.agents.svc.cluster.local:7443"
        self.assertIn(pool, release.env("tool-registry")["REINS_POOLS"].split())

    def test_each_pool_has_its_own_autoscaler_which_owns_the_replicas(self) -> None:
        release = Release(example("production"))
        found = {}
        for name, scaler in release.all("HorizontalPodAutoscaler").items():
            self.assertEqual(scaler["spec"]["scaleTargetRef"]["name"], f"reins-{name}")
            self.assertNotIn("replicas", release.all("Deployment")[name]["spec"])
            found[name] = [metric["type"] for metric in scaler["spec"]["metrics"]]
        self.assertEqual(found, {"executor-default": ["Resource"], "executor-reports": ["Pods"]})


class Options(TestCase):
    def test_embedded_qdrant_has_a_volume_and_never_two_writers(self) -> None:
        release = Release()
        self.assertEqual(set(release.all("PersistentVolumeClaim")), {"memory-vectors"})
        self.assertEqual(
            release.all("Deployment")["memory"]["spec"]["strategy"]["type"], "Recreate"
        )

    def test_the_embedding_model_comes_from_a_volume_or_into_a_writable_cache(self) -> None:
        for values, variable, read_only in [
            ("trial", "REINS_EMBEDDING_MODEL", True),
            ("production", "REINS_EMBEDDING_CACHE", False),
        ]:
            release = Release(example(values))
            for name in "memory", "tool-registry":
                mounts = release.container(name)["volumeMounts"]
                modes = {mount["mountPath"]: mount["readOnly"] for mount in mounts}
                self.assertEqual(modes[release.env(name)[variable]], read_only)

    def test_definitions_reach_the_job_unchanged(self) -> None:
        file = Release(example("trial")).all("ConfigMap")["apply-definitions"]["data"]
        found = list(yaml.safe_load_all(file["definitions.yaml"]))
        self.assertEqual(found, yaml.safe_load(example("trial"))["definitions"])

    def test_one_value_replaces_an_image(self) -> None:
        container = Release("memory: {replacement: {image: own/memory:1}}").container("memory")
        self.assertEqual(container["image"], "own/memory:1")
        self.assertNotIn("args", container)

    def test_one_value_replaces_an_address(self) -> None:
        release = Release("memory: {replacement: {address: 'own:9443'}}")
        self.assertNotIn("memory", release.pods())
        self.assertIn("memory-tls", release.all("Secret"))
        for caller in "gateway", "runtime":
            self.assertIn("memory=own:9443", release.env(caller)["REINS_PEERS"].split())

    def test_the_route_leads_to_a_name_in_the_gateways_certificate(self) -> None:
        release = Release(example("production"))
        (rule,) = release.all("HTTPRoute")["gateway"]["spec"]["rules"]
        self.assertEqual(rule["backendRefs"], [{"name": "reins-gateway", "port": 7443}])
        hostname = release.all("BackendTLSPolicy")["gateway"]["spec"]["validation"]["hostname"]
        self.assertIn(hostname, release.all("Certificate")["gateway"]["spec"]["dnsNames"])

    def test_no_proxy_is_led_to_plain_text_or_http_1(self) -> None:
        for values, expected in [
            ("", "tls"),
            (example("production"), "kubernetes.io/h2c"),
            ("gateway: {service: {appProtocol: HTTP2}}", "HTTP2"),
        ]:
            services = Release(values).all("Service")
            self.assertEqual(services["gateway"]["spec"]["ports"][0]["appProtocol"], expected)
            self.assertEqual(services["runtime-headless"]["spec"]["ports"][0]["appProtocol"], "tls")

    def test_the_cluster_may_choose_the_user(self) -> None:
        for name, pod in Release("setUserIds: false").pods().items():
            context = pod["spec"]["securityContext"]
            self.assertTrue(context["runAsNonRoot"], name)
            self.assertFalse({"runAsUser", "runAsGroup", "fsGroup"} & set(context), name)

    def test_the_service_monitor_finds_each_service_once(self) -> None:
        release = Release(example("production"))
        monitor = release.all("ServiceMonitor")["metrics"]["spec"]
        scraped = [
            service["spec"]["selector"]["app.kubernetes.io/component"]
            for service in release.all("Service").values()
            for port in service["spec"]["ports"]
            if selects(monitor["selector"], service["metadata"]["labels"])
            and port["name"] == monitor["endpoints"][0]["port"]
        ]
        self.assertCountEqual(scraped, release.all("Deployment"))
