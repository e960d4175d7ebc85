//! Compares the names in a certificate with a host, and with an authority's name constraints.

use std::{mem::discriminant, net::IpAddr};

use x509_cert::{
    der::{asn1::Ia5String, oid::db::rfc4519::CN},
    ext::pkix::{NameConstraints, constraints::name::GeneralSubtrees, name::GeneralName},
};

use super::{certificate::Certificate, encoding::name_starts_with};

/// Whether a certificate names the host, by libpq's rules. The subject's common name counts unless
/// there is an alternative name of the host's kind, which is a DNS name or an IP address.
pub(super) fn names_host(certificate: &Certificate<'_>, host: &str) -> bool {
    let address = host.parse::<IpAddr>().ok().map(|address| match address {
        IpAddr::V4(address) => address.octets().to_vec(),
        IpAddr::V6(address) => address.octets().to_vec(),
    });

    let mut has_same_kind = false;
    for name in &certificate.alternative_names {
        let (is_match, is_address) = match name {
            GeneralName::DnsName(name) => (matches_pattern(name.as_bytes(), host), false),
            GeneralName::IpAddress(octets) => (address.as_deref() == Some(octets.as_bytes()), true),
            _ => continue,
        };
        if is_match {
            return true;
        }
        has_same_kind |= is_address == address.is_some();
    }
    !has_same_kind && common_name(certificate).is_some_and(|name| matches_pattern(name, host))
}

/// Whether `host` is `pattern`, in which a leading `*.` stands for exactly one label.
fn matches_pattern(pattern: &[u8], host: &str) -> bool {
    match (pattern.strip_prefix(b"*."), host.split_once('.')) {
        (Some(domain), Some((label, rest))) => {
            !label.is_empty() && !rest.is_empty() && domain.eq_ignore_ascii_case(rest.as_bytes())
        }
        _ => pattern.eq_ignore_ascii_case(host.as_bytes()),
    }
}

fn common_name<'a>(certificate: &'a Certificate<'_>) -> Option<&'a [u8]> {
    let mut attributes = certificate.fields.subject.0.iter().flat_map(|part| part.0.iter());
    Some(attributes.find(|attribute| attribute.oid == CN)?.value.value())
}

/// Whether all names of a certificate are within an authority's constraints.
pub(super) fn is_within(
    certificate: &Certificate<'_>,
    constraints: &NameConstraints,
    is_server: bool,
) -> bool {
    let mut names = certificate.alternative_names.clone();
    let has_dns_name = names.iter().any(|name| matches!(name, GeneralName::DnsName(_)));
    if is_server && !has_dns_name {
        // As in OpenSSL, a common name is constrained only if it looks like a domain.
        let domain =
            common_name(certificate).filter(|it| it.contains(&b'.') && !it.contains(&b' '));
        names.extend(domain.and_then(|it| Ia5String::new(it).ok()).map(GeneralName::DnsName));
    }
    if !certificate.fields.subject.is_empty() {
        names.push(GeneralName::DirectoryName(certificate.fields.subject.clone()));
    }

    names.iter().all(|name| {
        let permitted = compare(name, &constraints.permitted_subtrees);
        let excluded = compare(name, &constraints.excluded_subtrees);
        (permitted.is_empty() || permitted.contains(&Some(true)))
            && excluded.iter().all(|is_inside| *is_inside == Some(false))
    })
}

/// Says for each subtree of the name's kind whether the name is in it, or `None` if names of that
/// kind cannot be compared.
fn compare(name: &GeneralName, subtrees: &Option<GeneralSubtrees>) -> Vec<Option<bool>> {
    let bases = subtrees.iter().flatten().map(|subtree| &subtree.base);
    let is_inside = |base: &GeneralName| match (name, base) {
        (GeneralName::DnsName(name), GeneralName::DnsName(base)) => {
            Some(is_in_domain(name.as_str(), base.as_str()))
        }
        (GeneralName::IpAddress(address), GeneralName::IpAddress(range)) => {
            Some(is_in_range(address.as_bytes(), range.as_bytes()))
        }
        (GeneralName::DirectoryName(name), GeneralName::DirectoryName(base)) => {
            Some(name_starts_with(name, base))
        }
        _ => None,
    };
    bases.filter(|base| discriminant(*base) == discriminant(name)).map(is_inside).collect()
}

fn is_in_domain(name: &str, domain: &str) -> bool {
    name.to_ascii_lowercase().strip_suffix(&domain.to_ascii_lowercase()).is_some_and(|start| {
        start.is_empty() || domain.is_empty() || start.ends_with('.') || domain.starts_with('.')
    })
}

/// Whether an address is in a range, which is an address followed by a mask.
fn is_in_range(address: &[u8], range: &[u8]) -> bool {
    let (network, mask) = range.split_at(range.len() / 2);
    range.len() == 2 * address.len()
        && address
            .iter()
            .zip(network)
            .zip(mask)
            .all(|((byte, network), mask)| (byte ^ network) & mask == 0)
}
