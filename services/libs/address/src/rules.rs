//! Which hosts and addresses a request to a tenant's URL may go to.

use std::error::Error;
use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use url::{Host, Url};
use wildmatch::WildMatch;

use crate::ranges::{Range, destination};

/// The setting of every service that deals with tenants' URLs.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct NetworkArgs {
    /// The private networks that any tenant's tools, models and webhooks may reach. Others are
    /// only for resources that an operator has applied
    #[arg(long, env = "REINS_PRIVATE_NETWORKS", value_name = "CIDR")]
    #[arg(value_parser = networks, default_value = "", hide_default_value = true)]
    pub private_networks: Networks,
}

/// Where webhooks may go. The gateway sends them, and the evaluator checks a Monitor's.
#[derive(Clone, Debug, clap::Args)]
pub struct WebhookArgs {
    #[command(flatten)]
    pub networks: NetworkArgs,
    /// The only hosts that a webhook may name, such as `*.example.com`
    #[arg(long, env = "REINS_WEBHOOK_HOSTS", value_delimiter = ',', value_name = "HOST")]
    pub webhook_hosts: Vec<String>,
    /// Networks that those hosts may not resolve to, besides the link-local ones
    #[arg(long, env = "REINS_WEBHOOK_DENIED_NETWORKS", value_delimiter = ',', value_name = "CIDR")]
    pub webhook_denied_networks: Vec<IpNet>,
}

impl WebhookArgs {
    pub fn rules(&self) -> AddressRules {
        AddressRules::new(&self.networks)
            .narrowed(&self.webhook_hosts, &self.webhook_denied_networks)
    }
}

/// One value that is a list. Written as a `Vec`, `clap` would take it for a flag that is repeated.
type Networks = Vec<IpNet>;

fn networks(list: &str) -> Result<Vec<IpNet>, String> {
    let parse = |block: &str| {
        block.parse().map_err(|_| format!("`{block}` is no CIDR block, such as 10.1.0.0/16"))
    };
    list.split([',', ' ']).filter(|block| !block.is_empty()).map(parse).collect()
}

/// A URL that a request can be sent to.
pub fn http_url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or("must be a whole http or https URL")
}

/// Who has vouched for a URL, which decides whether it may be a private address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Consent {
    /// Only a tenant's admin has chosen it.
    Tenant,
    /// An operator has applied the resource that names it, so it may be private.
    Operator,
}

impl Consent {
    pub fn of(applied_by_operator: bool) -> Self {
        if applied_by_operator { Self::Operator } else { Self::Tenant }
    }
}

/// An address that the operator's rules, or the built-in ones, exclude.
#[derive(Debug, thiserror::Error)]
pub enum Forbidden {
    #[error("{0} is not among the hosts that the operator allows")]
    Host(String),
    #[error("{0} is in a network that the operator excludes")]
    Network(IpAddr),
    #[error("{0} is a link-local or metadata address, which is never allowed")]
    Metadata(IpAddr),
    /// It names the host and not the address, which would map the operator's network for a tenant.
    #[error(
        "{0} is a private address; an operator must apply this resource, or list its network in \
         REINS_PRIVATE_NETWORKS"
    )]
    Private(String),
    #[error("the system's trust store cannot be loaded ({0}); install one, or set SSL_CERT_FILE")]
    Unverifiable(String),
}

impl Forbidden {
    /// The refusal behind a failed request, if it was refused as its host was resolved.
    pub fn behind(error: &reqwest::Error) -> Option<&Self> {
        std::iter::successors(error.source(), |&cause| cause.source())
            .find_map(|cause| cause.downcast_ref())
    }
}

/// By default, public addresses are allowed, and private ones with an operator's consent.
#[derive(Debug, Default)]
pub struct AddressRules {
    private: Vec<IpNet>,
    hosts: Vec<WildMatch>,
    denied: Vec<IpNet>,
}

impl AddressRules {
    pub fn new(args: &NetworkArgs) -> Self {
        Self { private: args.private_networks.clone(), ..Self::default() }
    }

    /// Allows only `hosts`, unless that is empty, and no address in `denied`, whoever consents.
    pub fn narrowed(self, hosts: &[String], denied: &[IpNet]) -> Self {
        let hosts = hosts.iter().map(|host| WildMatch::new_case_insensitive(host.trim())).collect();
        Self { hosts, denied: denied.to_vec(), ..self }
    }

    /// Checks what a URL shows. A domain's addresses are checked as it is resolved.
    pub fn check_url(&self, url: &Url, consent: Consent) -> Result<(), Forbidden> {
        let host = url.host_str().unwrap_or_default();
        let with_port = format!("{host}:{}", url.port_or_known_default().unwrap_or_default());
        let listed = |pattern: &WildMatch| pattern.matches(host) || pattern.matches(&with_port);
        if !self.hosts.is_empty() && !self.hosts.iter().any(listed) {
            return Err(Forbidden::Host(with_port));
        }
        let address = match url.host() {
            Some(Host::Ipv4(address)) => address.into(),
            Some(Host::Ipv6(address)) => address.into(),
            Some(Host::Domain("localhost")) => Ipv4Addr::LOCALHOST.into(),
            _ => return Ok(()),
        };
        self.check_address(host, address, consent)
    }

    /// Checks one of the addresses of `host`.
    pub(crate) fn check_address(
        &self,
        host: &str,
        address: IpAddr,
        consent: Consent,
    ) -> Result<(), Forbidden> {
        let reached = destination(address);
        let is_in = |networks: &[IpNet]| {
            networks.iter().any(|network| network.contains(&reached) || network.contains(&address))
        };
        match Range::of(reached) {
            Range::Metadata => Err(Forbidden::Metadata(address)),
            _ if is_in(&self.denied) => Err(Forbidden::Network(address)),
            Range::Private if consent == Consent::Tenant && !is_in(&self.private) => {
                Err(Forbidden::Private(host.to_owned()))
            }
            Range::Private | Range::Public => Ok(()),
        }
    }
}

/// These are pure functions: no test here opens a connection.
#[cfg(test)]
mod tests {
    use Consent::{Operator, Tenant};

    use super::*;

    fn allows(rules: &AddressRules, host: &str, consent: Consent) -> bool {
        rules.check_url(&format!("http://{host}/").parse().unwrap(), consent).is_ok()
    }

    #[test]
    fn a_private_address_takes_an_operators_consent_in_every_spelling() {
        let rules = AddressRules::default();
        let plain = ["127.0.0.1", "10.1.2.3", "172.31.0.1", "192.168.1.1", "100.64.0.1", "[::1]"];
        let disguised = ["localhost", "0.0.0.0", "0x7f.1", "2130706433", "[fd00::1]", "[::a00:1]"];
        let wrapped = ["[::ffff:10.0.0.1]", "[64:ff9b::a00:1]", "[2002:a00:1::]"];
        for host in plain.into_iter().chain(disguised).chain(wrapped) {
            assert!(!allows(&rules, host, Tenant) && allows(&rules, host, Operator), "{host}");
        }
        for host in
            ["api.example.com", "172.32.0.1", "100.128.0.1", "[2600::1]", "[64:ff9b::b00:1]"]
        {
            assert!(allows(&rules, host, Tenant), "{host}");
        }
    }

    #[test]
    fn the_operator_can_open_a_private_network_to_every_tenant() {
        let private_networks = networks("10.1.0.0/16, fd00::/8").unwrap();
        let rules = AddressRules::new(&NetworkArgs { private_networks });
        assert!(allows(&rules, "10.1.2.3", Tenant) && allows(&rules, "[fd00::1]", Tenant));
        assert!(!allows(&rules, "10.2.0.1", Tenant));
        assert!(networks("10.1.0.0").unwrap_err().contains("no CIDR block"));
    }

    #[test]
    fn nothing_opens_a_link_local_or_metadata_address() {
        let private_networks = networks("0.0.0.0/0,::/0").unwrap();
        let rules = AddressRules::new(&NetworkArgs { private_networks });
        let spellings =
            ["169.254.7.7", "0xa9fe0707", "[::ffff:169.254.7.7]", "[64:ff9b::a9fe:707]"];
        for host in spellings.into_iter().chain(["[fe80::1]", "100.100.100.200"]) {
            assert!(!allows(&rules, host, Operator), "{host}");
        }
    }

    #[test]
    fn the_operator_can_narrow_hosts() {
        let hosts = ["*.example.com".into(), "crm:8080".into()];
        let rules = AddressRules::default().narrowed(&hosts, &[]);
        assert!(allows(&rules, "API.example.com", Tenant) && allows(&rules, "crm:8080", Tenant));
        for host in ["example.com.test", "badexample.com", "crm", "a.example.com@other.test"] {
            assert!(!allows(&rules, host, Operator), "{host}");
        }
    }

    #[test]
    fn the_operator_can_exclude_networks() {
        let rules = AddressRules::default().narrowed(&[], &networks("127.0.0.0/8").unwrap());
        assert!(allows(&rules, "10.0.0.1", Operator));
        for host in ["127.0.0.2", "0.0.0.0", "[::ffff:127.0.0.1]"] {
            assert!(!allows(&rules, host, Operator), "{host}");
        }
    }
}
