//! Matches hosts against the allow list, and tells public addresses from private ones.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    str::FromStr,
};

use url::Host;

/// The IPv4 blocks that are not reachable across the internet, with their prefix lengths.
const RESERVED_V4: [([u8; 4], u32); 15] = [
    ([0, 0, 0, 0], 8),
    ([10, 0, 0, 0], 8),
    ([100, 64, 0, 0], 10),
    ([127, 0, 0, 0], 8),
    // Azure serves a machine's own configuration at this address, which only looks public.
    ([168, 63, 129, 16], 32),
    ([169, 254, 0, 0], 16),
    ([172, 16, 0, 0], 12),
    ([192, 0, 0, 0], 24),
    ([192, 0, 2, 0], 24),
    ([192, 88, 99, 0], 24),
    ([192, 168, 0, 0], 16),
    ([198, 18, 0, 0], 15),
    ([198, 51, 100, 0], 24),
    ([203, 0, 113, 0], 24),
    ([224, 0, 0, 0], 3),
];

/// A host in canonical form, so that all spellings of it compare equal.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum HostName {
    Domain(String),
    Address(IpAddr),
    /// `localhost`, which always means this machine and is never sent to a resolver.
    Localhost,
}

/// One entry of the allow list: `HOST[:PORT]`, `*.DOMAIN[:PORT]` or `*[:PORT]`.
#[derive(Clone, Debug)]
pub(super) struct HostPattern {
    hosts: Hosts,
    /// The allowed port. `None` allows 80 and 443.
    port: Option<u16>,
}

/// The hosts that a [`HostPattern`] stands for.
#[derive(Clone, Debug, PartialEq)]
enum Hosts {
    One(HostName),
    /// The names below a domain.
    Below(String),
    /// Every domain and every public address.
    Any,
}

/// Why a text is not a [`HostPattern`].
#[derive(Debug, thiserror::Error)]
pub(super) enum HostPatternError {
    #[error(
        "write it as example.com, *.example.com or 127.0.0.1:8080, or as * for all public hosts"
    )]
    Malformed,
    #[error("give only the host, with no scheme and no path")]
    HasSchemeOrPath,
    #[error("write an IPv6 address in brackets, such as [::1]:8080")]
    UnbracketedIpv6,
    #[error("its port is no number")]
    InvalidPort,
    #[error("a private address needs its port, such as 127.0.0.1:8080")]
    PrivateWithoutPort,
}

impl HostName {
    /// Parses a host as a browser does, so `0x7f.1` is an address and `BÜCHER.example.` a domain.
    pub fn parse(host: &str) -> Option<Self> {
        let host = host.parse().map(Host::Ipv6).or_else(|_| Host::parse(host)).ok()?;
        Some(match host {
            Host::Ipv4(address) => Self::Address(address.into()),
            Host::Ipv6(address) => Self::Address(address.to_canonical()),
            Host::Domain(domain) => match domain.strip_suffix('.').unwrap_or(&domain) {
                "localhost" => Self::Localhost,
                domain => Self::Domain(domain.into()),
            },
        })
    }

    /// Whether the host is known to be private without looking it up.
    pub fn is_private(&self) -> bool {
        match self {
            Self::Domain(_) => false,
            Self::Address(address) => !is_public(*address),
            Self::Localhost => true,
        }
    }
}

impl HostPattern {
    pub fn is_any(&self) -> bool {
        self.hosts == Hosts::Any
    }

    pub fn matches(&self, name: &HostName, port: u16) -> bool {
        let name_matches = match (&self.hosts, name) {
            (Hosts::One(allowed), name) => allowed == name,
            (Hosts::Below(allowed), HostName::Domain(name)) => {
                name.strip_suffix(allowed).is_some_and(|subdomain| subdomain.ends_with('.'))
            }
            (Hosts::Below(_), _) => false,
            (Hosts::Any, name) => !name.is_private(),
        };
        name_matches && self.port.map_or(matches!(port, 80 | 443), |allowed| allowed == port)
    }

    /// Whether the pattern names exactly this IP address and port.
    pub fn is_exactly(&self, address: SocketAddr) -> bool {
        self.hosts == Hosts::One(HostName::Address(address.ip()))
            && self.port == Some(address.port())
    }

    /// Splits the pattern into one for each port that it allows.
    fn by_port(&self) -> Vec<Self> {
        let ports = self.port.map_or(vec![80, 443], |port| vec![port]);
        ports.into_iter().map(|port| Self { port: Some(port), ..self.clone() }).collect()
    }

    /// Whether this pattern allows all that `other` does. Both must name their port.
    fn covers(&self, other: &Self) -> bool {
        if self.hosts == other.hosts {
            return self.port == other.port;
        }
        let name = match (&self.hosts, &other.hosts) {
            (_, Hosts::One(name)) => name.clone(),
            (Hosts::Below(_) | Hosts::Any, Hosts::Below(domain)) => {
                HostName::Domain(domain.clone())
            }
            _ => return false,
        };
        other.port.is_some_and(|port| self.matches(&name, port))
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.hosts {
            Hosts::Any => f.write_str("*")?,
            Hosts::Below(domain) => write!(f, "*.{domain}")?,
            Hosts::One(HostName::Domain(domain)) => f.write_str(domain)?,
            Hosts::One(HostName::Address(IpAddr::V4(address))) => write!(f, "{address}")?,
            Hosts::One(HostName::Address(IpAddr::V6(address))) => write!(f, "[{address}]")?,
            Hosts::One(HostName::Localhost) => f.write_str("localhost")?,
        }
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

/// Narrows a list of allowed hosts to what `bounds` allows too, and returns whether it lost any.
pub fn narrow_hosts(hosts: &mut Vec<String>, bounds: &[String]) -> bool {
    // A malformed entry allows nothing. It stays in `hosts`, so that building a policy reports it.
    let parse = |host: &String| match host.trim().parse::<HostPattern>() {
        Ok(pattern) => pattern.by_port(),
        Err(_) => Vec::new(),
    };
    let bounds: Vec<_> = bounds.iter().flat_map(parse).collect();
    let is_within = |pattern: &HostPattern| bounds.iter().any(|bound| bound.covers(pattern));

    let mut has_lost_some = false;
    for host in std::mem::take(hosts) {
        let patterns = parse(&host);
        if patterns.iter().all(is_within) {
            hosts.push(host);
            continue;
        }

        has_lost_some = true;
        for pattern in patterns {
            if is_within(&pattern) {
                hosts.push(pattern.to_string());
            } else {
                let covered = bounds.iter().filter(|bound| pattern.covers(bound));
                hosts.extend(covered.map(HostPattern::to_string));
            }
        }
    }
    has_lost_some
}

impl FromStr for HostPattern {
    type Err = HostPatternError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.contains('/') {
            return Err(HostPatternError::HasSchemeOrPath);
        }
        let (host, port) = split_port(text)?;
        if host == "*" {
            return Ok(Self { hosts: Hosts::Any, port });
        }
        let is_wildcard = host.starts_with("*.");
        let host = host.strip_prefix("*.").unwrap_or(host);
        if host.contains(['*', ',']) {
            return Err(HostPatternError::Malformed);
        }

        let hosts = match HostName::parse(host).ok_or(HostPatternError::Malformed)? {
            HostName::Domain(domain) if is_wildcard => Hosts::Below(domain),
            _ if is_wildcard => return Err(HostPatternError::Malformed),
            name if name.is_private() && port.is_none() => {
                return Err(HostPatternError::PrivateWithoutPort);
            }
            name => Hosts::One(name),
        };
        Ok(Self { hosts, port })
    }
}

fn split_port(text: &str) -> Result<(&str, Option<u16>), HostPatternError> {
    // The colons in `[::1]` belong to the address.
    let Some((host, port)) = text.rsplit_once(':').filter(|_| !text.ends_with(']')) else {
        return Ok((text, None));
    };
    if host.contains(':') && !host.starts_with('[') {
        return Err(HostPatternError::UnbracketedIpv6);
    }
    let port = port.parse().map_err(|_| HostPatternError::InvalidPort)?;
    Ok((host, Some(port)))
}

/// Whether `address` is reachable across the internet.
pub(super) fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => RESERVED_V4.iter().all(|&(block, prefix_len)| {
            (address.to_bits() ^ u32::from_be_bytes(block)) >> (32 - prefix_len) != 0
        }),
        IpAddr::V6(address) => is_public_v6(address),
    }
}

fn is_public_v6(address: Ipv6Addr) -> bool {
    match address.segments() {
        // A NAT64 address leads to the IPv4 address in its last 32 bits.
        [0x64, 0xff9b, 0, 0, 0, 0, ..] => {
            is_public(Ipv4Addr::from_bits(address.to_bits() as u32).into())
        }
        // These blocks are for protocol assignments such as Teredo, documentation, and 6to4.
        [0x2001, ..0x200 | 0xdb8, ..] | [0x2002, ..] | [0x3fff, ..0x1000, ..] => false,
        // Global unicast addresses lie in 2000::/3.
        [first, ..] => (0x2000..0x4000).contains(&first),
    }
}
