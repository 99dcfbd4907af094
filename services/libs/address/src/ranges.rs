//! What kind of place an IP address is, after IANA's registries of special-purpose addresses.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// Clouds serve a machine's credentials at link-local addresses, and at these.
const METADATA: [IpAddr; 4] = [
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
    IpAddr::V4(Ipv4Addr::new(168, 63, 129, 16)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
    IpAddr::V6(Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254)),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Range {
    Public,
    /// Not reachable from the internet, and so likely to be behind the operator's firewall.
    Private,
    /// Link-local, or a cloud's metadata service.
    Metadata,
}

impl Range {
    /// The range of a [`destination`].
    pub fn of(address: IpAddr) -> Self {
        match address {
            _ if METADATA.contains(&address) => Self::Metadata,
            IpAddr::V4(address) => match address.octets() {
                [169, 254, ..] => Self::Metadata,
                [0 | 10 | 127 | 224..=255, ..]
                | [100, 64..=127, ..]
                | [172, 16..=31, ..]
                | [192, 168, ..]
                | [192, 0, 0, _]
                | [198, 18..=19, ..] => Self::Private,
                _ if address.is_documentation() => Self::Private,
                _ => Self::Public,
            },
            IpAddr::V6(address) => match address.segments() {
                _ if address.is_unicast_link_local() => Self::Metadata,
                [0x2001, 0 | 0xdb8, ..] => Self::Private,
                [0x2000..=0x3fff, ..] => Self::Public,
                _ => Self::Private,
            },
        }
    }
}

/// Where a connection to `address` ends up. IPv6 can wrap an IPv4 address in several ways, and the
/// unspecified address means this machine.
pub(crate) fn destination(address: IpAddr) -> IpAddr {
    let unwrap = |high: u16, low: u16| Ipv4Addr::from(u32::from(high) << 16 | u32::from(low));
    match address.to_canonical() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        IpAddr::V6(v6) => match v6.segments() {
            // NAT64 and 6to4.
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
                unwrap(high, low).into()
            }
            _ => v6.into(),
        },
        v4 => v4,
    }
}
