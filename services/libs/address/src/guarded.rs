//! HTTP clients that keep to the address rules.

use std::error::Error;
use std::net::SocketAddr;
use std::sync::Arc;

use hyper_util::client::proxy::matcher::Matcher;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::{Client, ClientBuilder};
use tokio::net::lookup_host;
use url::Url;

use crate::{AddressRules, Consent, Forbidden, HttpClient};

/// A client for each kind of [`Consent`]. They share no connections, since a kept connection is
/// used again without its address being checked.
#[derive(Debug)]
pub struct Clients {
    rules: Arc<AddressRules>,
    for_tenants: HttpClient,
    for_operators: HttpClient,
    /// The environment's proxies, and the client that goes through them.
    proxied: Option<(Matcher, HttpClient)>,
}

impl Clients {
    /// Clients that connect directly. `configure` sets their time-outs and pools.
    pub fn new(rules: Arc<AddressRules>, configure: fn(ClientBuilder) -> ClientBuilder) -> Self {
        let direct = |consent| {
            let resolver = CheckedResolver { rules: rules.clone(), consent };
            HttpClient::new(move |builder| {
                configure(builder).no_proxy().dns_resolver(resolver.clone())
            })
        };
        let (for_tenants, for_operators) = (direct(Consent::Tenant), direct(Consent::Operator));
        Self { rules, for_tenants, for_operators, proxied: None }
    }

    /// As [`Self::new`], but URLs that `HTTPS_PROXY` and `HTTP_PROXY` cover go through the proxy.
    pub fn with_proxies(
        rules: Arc<AddressRules>,
        configure: fn(ClientBuilder) -> ClientBuilder,
    ) -> Self {
        let proxied = Some((Matcher::from_env(), HttpClient::new(configure)));
        Self { proxied, ..Self::new(rules, configure) }
    }

    /// The client with which to reach `url`. A request can still be refused as its host is
    /// resolved, which [`Forbidden::behind`] shows.
    pub async fn reaching(&self, url: &Url, consent: Consent) -> Result<&Client, Forbidden> {
        self.rules.check_url(url, consent)?;
        if let Some((proxies, client)) = &self.proxied
            && url.as_str().parse().is_ok_and(|uri| proxies.intercept(&uri).is_some())
        {
            // The proxy resolves the name for itself, so only what is known here can be checked. If
            // the name does not resolve here, no address is checked.
            let host = url.domain().unwrap_or_default();
            let found = lookup_host((host, 0)).await.into_iter().flatten();
            check_all(&self.rules, host, &Vec::from_iter(found), consent)?;
            return client.reaching(url);
        }
        match consent {
            Consent::Tenant => self.for_tenants.reaching(url),
            Consent::Operator => self.for_operators.reaching(url),
        }
    }
}

/// Checks the very addresses that are then connected to, so a name cannot change in between.
#[derive(Clone)]
struct CheckedResolver {
    rules: Arc<AddressRules>,
    consent: Consent,
}

impl Resolve for CheckedResolver {
    fn resolve(&self, name: Name) -> Resolving {
        let Self { rules, consent } = self.clone();
        Box::pin(async move {
            let found: Vec<_> = lookup_host((name.as_str(), 0)).await?.collect();
            // A host may have an IPv6 address too, beside the one in the network that is open.
            let is_open = |address: &SocketAddr| {
                rules.check_address(name.as_str(), address.ip(), consent).is_ok()
            };
            let open: Vec<_> = found.iter().copied().filter(is_open).collect();
            if open.is_empty() {
                check_all(&rules, name.as_str(), &found, consent)?;
            }
            Ok(Box::new(open.into_iter()) as Addrs)
        })
    }
}

fn check_all(
    rules: &AddressRules,
    host: &str,
    addresses: &[SocketAddr],
    consent: Consent,
) -> Result<(), Forbidden> {
    addresses.iter().try_for_each(|address| rules.check_address(host, address.ip(), consent))
}

/// The innermost cause of an error. Unlike the error itself, it does not quote the URL.
pub fn root_cause(mut error: &dyn Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}
