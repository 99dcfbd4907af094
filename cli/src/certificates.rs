//! The names under which clients reach a gateway whose certificate comes from the mesh's CA.

use std::fs;
use std::net::IpAddr;
use std::path::Path;

use reins_mesh::Service;
use reins_mesh::pki::Authority;
use x509_parser::extensions::GeneralName;

/// The names for the gateway's next certificate: those that it has, and `more`.
pub fn gateway_hosts(authority: &Authority, more: &[String]) -> Vec<String> {
    let mut hosts = added_hosts(&authority.folder_of(Service::Gateway)).unwrap_or_default();
    hosts.extend_from_slice(more);
    hosts.sort();
    hosts.dedup();
    hosts
}

/// A wildcard could also match the identities of the other services.
pub fn parse_host(host: &str) -> Result<String, &'static str> {
    let host = host.to_ascii_lowercase();
    let plain = |character: char| character.is_ascii_alphanumeric() || "-.".contains(character);
    let is_name = !host.is_empty() && host.chars().all(plain) && !host.ends_with(".reins.internal");
    let valid = is_name || host.parse::<IpAddr>().is_ok();
    valid.then_some(host).ok_or("expected a DNS name or an IP address, with no port")
}

/// The names in the gateway's certificate that a renewal would not give it by itself.
fn added_hosts(folder: &Path) -> Option<Vec<String>> {
    let file = fs::read(folder.join("tls.crt")).ok()?;
    let (_, pem) = x509_parser::pem::parse_x509_pem(&file).ok()?;
    let certificate = pem.parse_x509().ok()?;
    let names = &certificate.subject_alternative_name().ok()??.value.general_names;
    let hosts = names.iter().filter_map(|name| match *name {
        GeneralName::DNSName(name) => parse_host(name).ok().filter(|name| name != "localhost"),
        GeneralName::IPAddress(bytes) => {
            let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
            let address = v4.or(<[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()?;
            Some(address.to_string()).filter(|text| !["127.0.0.1", "::1"].contains(&&**text))
        }
        _ => None,
    });
    Some(hosts.collect())
}
