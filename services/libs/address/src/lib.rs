//! Which hosts and addresses a request to a tenant's URL may go to.
//!
//! Check the URL with [`AddressRules::check_url`], and send it with a client that resolves names
//! with a [`CheckedResolver`] and follows neither proxies nor redirects.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use ipnet::IpNet;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use url::{Host, Url};
use wildmatch::WildMatch;

/// Clouds serve a machine's credentials at link-local addresses, and at these.
const METADATA: [IpAddr; 3] = [
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
    IpAddr::V6(Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254)),
];

/// An address that the operator's rules, or the built-in ones, exclude.
#[derive(Debug, thiserror::Error)]
pub enum Forbidden {
    #[error("{0} is not among the hosts that the operator allows")]
    Host(String),
    #[error("{0} is a link-local or metadata address, which is never allowed")]
    LinkLocal(IpAddr),
    #[error("{0} is in a network that the operator excludes")]
    Network(IpAddr),
}

/// By default, everything is allowed but link-local and metadata addresses.
#[derive(Default)]
pub struct AddressRules {
    hosts: Vec<WildMatch>,
    denied: Vec<IpNet>,
}

impl AddressRules {
    /// Narrows the default to `hosts`, unless that is empty, and to addresses outside `denied`.
    pub fn new(hosts: &[String], denied: &[IpNet]) -> Self {
        let hosts = hosts.iter().map(|host| WildMatch::new_case_insensitive(host.trim())).collect();
        Self { hosts, denied: denied.to_vec() }
    }

    /// Checks what a URL names. A domain's addresses are checked as it is resolved.
    pub fn check_url(&self, url: &Url) -> Result<(), Forbidden> {
        let host = url.host_str().unwrap_or_default();
        let with_port = format!("{host}:{}", url.port_or_known_default().unwrap_or_default());
        let listed = |pattern: &WildMatch| pattern.matches(host) || pattern.matches(&with_port);
        if !self.hosts.is_empty() && !self.hosts.iter().any(listed) {
            return Err(Forbidden::Host(with_port));
        }
        match url.host() {
            Some(Host::Ipv4(address)) => self.check_address(address.into()),
            Some(Host::Ipv6(address)) => self.check_address(address.into()),
            _ => Ok(()),
        }
    }

    fn check_address(&self, address: IpAddr) -> Result<(), Forbidden> {
        let reached = destination(address);
        let link_local = match reached {
            IpAddr::V4(address) => address.is_link_local(),
            IpAddr::V6(address) => address.is_unicast_link_local(),
        };
        if link_local || METADATA.contains(&reached) {
            Err(Forbidden::LinkLocal(address))
        } else if self.denied.iter().any(|net| net.contains(&reached) || net.contains(&address)) {
            Err(Forbidden::Network(address))
        } else {
            Ok(())
        }
    }
}

/// Checks the very addresses that are then connected to, so a name cannot change in between.
#[derive(Default)]
pub struct CheckedResolver(pub Arc<AddressRules>);

impl Resolve for CheckedResolver {
    fn resolve(&self, name: Name) -> Resolving {
        let rules = self.0.clone();
        Box::pin(async move {
            let found: Vec<_> = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            found.iter().try_for_each(|address| rules.check_address(address.ip()))?;
            Ok(Box::new(found.into_iter()) as Addrs)
        })
    }
}

/// Where a connection to `address` ends up: IPv6 can wrap an IPv4 address, and the unspecified
/// address means this machine.
fn destination(address: IpAddr) -> IpAddr {
    const NAT64: [u16; 6] = [0x64, 0xff9b, 0, 0, 0, 0];
    match address.to_canonical() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        IpAddr::V6(v6) if v6.segments().starts_with(&NAT64) => {
            Ipv4Addr::from_bits(v6.to_bits() as u32).into()
        }
        plain => plain,
    }
}

/// These are pure functions: no test here opens a connection.
#[cfg(test)]
mod tests {
    use super::*;

    fn allows(rules: &AddressRules, host: &str) -> bool {
        rules.check_url(&format!("http://{host}/").parse().unwrap()).is_ok()
    }

    #[test]
    fn private_addresses_are_allowed_and_link_local_ones_in_no_spelling() {
        let rules = AddressRules::new(&[], &[]);
        for host in ["127.0.0.1", "10.1.2.3", "[fd00::1]", "crm.internal"] {
            assert!(allows(&rules, host), "{host}");
        }
        let spellings =
            ["169.254.7.7", "0xa9fe0707", "[::ffff:169.254.7.7]", "[64:ff9b::a9fe:707]"];
        for host in spellings.into_iter().chain(["[fe80::1]"]) {
            assert!(!allows(&rules, host), "{host}");
        }
        assert!(METADATA.iter().all(|address| rules.check_address(*address).is_err()));
    }

    #[test]
    fn the_operator_can_narrow_hosts() {
        let rules = AddressRules::new(&["*.example.com".into(), "crm:8080".into()], &[]);
        assert!(allows(&rules, "API.example.com") && allows(&rules, "crm:8080"));
        for host in ["example.com.test", "badexample.com", "crm", "a.example.com@other.test"] {
            assert!(!allows(&rules, host), "{host}");
        }
    }

    #[test]
    fn the_operator_can_exclude_networks() {
        let rules = AddressRules::new(&[], &["127.0.0.0/8".parse().unwrap()]);
        assert!(allows(&rules, "10.0.0.1"));
        for host in ["127.0.0.2", "0.0.0.0", "[::ffff:127.0.0.1]"] {
            assert!(!allows(&rules, host), "{host}");
        }
    }
}
