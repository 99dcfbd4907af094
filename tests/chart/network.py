"""Decides what a release's NetworkPolicies allow, by the rules of the Kubernetes API."""

from dataclasses import dataclass, field
from ipaddress import ip_address, ip_network

from chart import Object, Release, selects


@dataclass
class Host:
    """A pod, or else an address outside the cluster."""

    labels: dict[str, str] = field(default_factory=dict)
    namespace: str = "agents"
    address: str | None = None


class Network:
    def __init__(self, release: Release) -> None:
        self.policies = [each["spec"] for each in release.all("NetworkPolicy").values()]
        self.pods = {name: Host(pod["metadata"]["labels"]) for name, pod in release.pods().items()}

    def allows(self, source: Host, target: Host, port: int, protocol: str = "TCP") -> bool:
        """Both ends must agree."""
        leaves = self._passes(source, "Egress", "to", target, port, protocol)
        return leaves and self._passes(target, "Ingress", "from", source, port, protocol)

    def callers(self, target: Host, port: int, protocol: str = "TCP") -> set[str]:
        """The release's pods that can reach `target`."""
        return {name for name, pod in self.pods.items() if self.allows(pod, target, port, protocol)}

    def reached(self, source: Host, port: int) -> set[str]:
        """The release's pods that `source` can reach."""
        return {name for name, pod in self.pods.items() if self.allows(source, pod, port)}

    def _passes(self, own: Host, way: str, key: str, peer: Host, port: int, protocol: str) -> bool:
        policies = [
            policy
            for policy in self.policies
            if way in policy["policyTypes"] and is_peer({"podSelector": policy["podSelector"]}, own)
        ]
        rules = (rule for policy in policies for rule in policy.get(way.lower()) or [])
        # An empty list of peers or of ports means all of them.
        return not policies or any(
            (not rule.get(key) or any(is_peer(each, peer) for each in rule[key]))
            and (not rule.get("ports") or (port, protocol) in map(port_of, rule["ports"]))
            for rule in rules
        )


def port_of(entry: Object) -> tuple[int, str]:
    return entry["port"], entry.get("protocol", "TCP")


def is_peer(peer: Object, host: Host) -> bool:
    if host.address:
        address, block = ip_address(host.address), peer.get("ipBlock")
        if not block or address not in ip_network(block["cidr"]):
            return False
        return not any(address in ip_network(hole) for hole in block.get("except", []))
    if "ipBlock" in peer:
        return False
    name = "kubernetes.io/metadata.name"
    namespaces = peer.get("namespaceSelector", {"matchLabels": {name: "agents"}})
    in_namespace = selects(namespaces, {name: host.namespace})
    return in_namespace and selects(peer.get("podSelector", {}), host.labels)
