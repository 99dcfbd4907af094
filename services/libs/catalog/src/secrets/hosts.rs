//! Where a secret may be sent.

use url::{Host, Url};

/// The "host" of command tools and of MCP servers that run as commands.
pub const SANDBOX: &str = "sandbox";

/// Starts the destination of a request that is not encrypted.
const PLAIN: &str = "http://";
/// A secret that is bound to one of these ports is meant to travel encrypted.
const TLS_PORTS: [&str; 2] = ["443", "8443"];
/// The last labels of names that only a private network resolves.
const PRIVATE_SUFFIXES: [&str; 6] =
    [".localhost", ".local", ".internal", ".svc", ".lan", ".home.arpa"];

/// Where a request to `url` goes: `host:port`, after `http://` if it is not encrypted.
pub fn destination(url: &Url) -> String {
    let scheme = if url.scheme() == "https" { "" } else { PLAIN };
    let host = url.host_str().unwrap_or_default();
    format!("{scheme}{host}:{}", url.port_or_known_default().unwrap_or_default())
}

/// The `--host` that would let a secret go to a [`destination`], and what that would mean.
pub(crate) fn remedy(destination: &str) -> String {
    match destination.strip_prefix(PLAIN) {
        Some(address) if !is_private(split_port(address).0) => {
            format!("`--host {address}`, which sends it unencrypted, unless the URL takes https")
        }
        address => format!("`--host {}`", address.unwrap_or(destination)),
    }
}

/// Checks a pattern, and spells its host as URLs do: lower case, and Punycode.
pub(crate) fn normalise(pattern: &str) -> Result<String, String> {
    let invalid = || {
        let pattern = crate::names::shortened(pattern);
        format!(
            "{pattern:?} is not a host; write `api.example.com`, `api.example.com:443`, \
             `*.example.com`, `[::1]` or `{SANDBOX}`, with no scheme or path"
        )
    };
    let (host, port) = split_port(pattern);
    let (wildcard, host) = host.strip_prefix("*.").map_or(("", host), |domain| ("*.", domain));
    let host = Host::parse(host).map_err(|_| invalid())?;
    match &host {
        Host::Domain(domain) if domain.contains(['*', ',']) || domain.len() > 253 => {
            return Err(invalid());
        }
        Host::Ipv4(_) | Host::Ipv6(_) if !wildcard.is_empty() => return Err(invalid()),
        _ => {}
    }
    match port.map(str::parse::<u16>) {
        None => Ok(format!("{wildcard}{host}")),
        Some(Ok(port)) => Ok(format!("{wildcard}{host}:{port}")),
        Some(Err(_)) => Err(invalid()),
    }
}

/// Whether one of the normalised `patterns` covers a [`destination`] or [`SANDBOX`].
/// Plain HTTP to a public host takes a pattern that names its port.
pub(crate) fn allow(patterns: &[String], destination: &str) -> bool {
    let plain = destination.strip_prefix(PLAIN);
    let (host, port) = split_port(plain.unwrap_or(destination));
    let is_exposed = plain.is_some() && !is_private(host);
    patterns.iter().any(|pattern| {
        // A machine that happens to be called `sandbox` is not the sandbox.
        if pattern == SANDBOX || destination == SANDBOX {
            return pattern == destination;
        }
        let (bound_host, bound_port) = split_port(pattern);
        let same_host = match bound_host.strip_prefix('*') {
            Some(dot_domain) => host.ends_with(dot_domain),
            None => host == bound_host,
        };
        let same_port = match bound_port {
            Some(bound) => port == Some(bound) && !(is_exposed && TLS_PORTS.contains(&bound)),
            None => !is_exposed,
        };
        same_host && same_port
    })
}

/// Whether traffic to `host` stays within the machine or its private network.
pub fn is_private(host: &str) -> bool {
    match Host::parse(host) {
        Ok(Host::Ipv4(address)) => address.is_loopback() || address.is_private(),
        Ok(Host::Ipv6(address)) => address.is_loopback() || address.is_unique_local(),
        _ => !host.contains('.') || PRIVATE_SUFFIXES.iter().any(|suffix| host.ends_with(suffix)),
    }
}

fn split_port(address: &str) -> (&str, Option<&str>) {
    match address.rsplit_once(':') {
        Some((host, port)) if !address.ends_with(']') => (host, Some(port)),
        _ => (address, None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(pattern: &str, url: &str) -> bool {
        allow(&[normalise(pattern).unwrap()], &destination(&url.parse().unwrap()))
    }

    #[test]
    fn a_secret_goes_to_its_hosts() {
        assert!(allows("API.example.com", "https://api.example.com:8443/v1"));
        assert!(allows("api.example.com:443", "https://API.example.com"));
        assert!(allows("*.example.com", "https://a.b.example.com"));
        assert!(allows("例子.example", "https://例子.example"));
        assert!(allows("[::1]", "http://[0::1]:9000"));
        assert!(allow(&[SANDBOX.to_owned()], SANDBOX));
    }

    #[test]
    fn a_secret_goes_to_no_lookalike() {
        assert!(!allows("api.example.com", "https://api.example.com.other.test"));
        assert!(!allows("api.example.com", "https://api.example.com@other.test"));
        assert!(!allows("api.example.com:443", "http://api.example.com"));
        assert!(!allows("*.example.com", "https://badexample.com"));
        assert!(!allows("*.example.com", "https://example.com"));
        assert!(!allows(SANDBOX, "http://sandbox"));
        assert!(!allow(&["api.example.com".to_owned()], SANDBOX));
    }

    #[test]
    fn a_secret_crosses_the_internet_unencrypted_only_to_a_port_that_is_named() {
        for (pattern, url) in [
            ("api.example.com", "http://api.example.com"),
            ("api.example.com", "http://api.example.com:443"),
            ("api.example.com:443", "http://api.example.com:443"),
            ("*.example.com", "http://api.example.com:8080"),
            ("11.0.0.1", "http://11.0.0.1"),
        ] {
            assert!(!allows(pattern, url), "{pattern}: {url}");
        }
        assert!(allows("api.example.com:80", "http://api.example.com"));
        for host in ["localhost", "crm", "crm.shop.svc", "crm.internal", "127.0.0.1", "10.0.0.7"] {
            assert!(allows(host, &format!("http://{host}:8080")), "{host}");
        }
    }

    #[test]
    fn what_is_not_a_host_is_refused() {
        for pattern in
            ["", "*", "*.", "a.*.com", "https://a.com", "a.com/v1", "a:99999", "::1", "a,b"]
        {
            assert!(normalise(pattern).is_err(), "{pattern}");
        }
    }
}
