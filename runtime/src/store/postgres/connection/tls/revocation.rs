//! Checks certificates against lists of revoked ones.

use std::time::Duration;

use x509_cert::{
    der::{Decode, Encode, Tag},
    ext::Extensions,
    name::Name,
    time::Time,
};

use super::{
    certificate::{Certificate, Refusal},
    encoding::{Signed, contents, fields, is_same_name},
};

/// The tag of a list's optional last field, its extensions.
const EXTENSIONS_TAG: u8 = 0xa0;

pub(super) struct RevocationList<'a> {
    signed: Signed<'a>,
    issuer: Name,
    issued: Duration,
    expires: Option<Duration>,
    /// The encoded serial numbers of the revoked certificates.
    serial_numbers: Vec<&'a [u8]>,
    /// Whether it has a critical extension, as a list does that covers only some certificates.
    is_partial: bool,
}

impl<'a> RevocationList<'a> {
    pub fn parse(der: &'a [u8]) -> Option<Self> {
        let signed = Signed::parse(der)?;
        let mut parts = fields(signed.body)?.into_iter().peekable();
        let _version = parts.next_if(|part| part.starts_with(&[Tag::Integer.octet()]));
        let _algorithm = parts.next()?;
        let issuer = Name::from_der(parts.next()?).ok()?;
        let issued = time(parts.next()?)?;
        let expires = parts.next_if(|part| time(part).is_some()).and_then(time);

        let mut serial_numbers = Vec::new();
        if let Some(entries) = parts.next_if(|part| part.starts_with(&[Tag::Sequence.octet()])) {
            for entry in fields(entries)? {
                serial_numbers.push(*fields(entry)?.first()?);
            }
        }
        let extensions = match parts.next_if(|part| part.starts_with(&[EXTENSIONS_TAG])) {
            Some(part) => Extensions::from_der(contents(part)?).ok()?,
            None => Extensions::new(),
        };

        let is_partial = extensions.iter().any(|extension| extension.critical);
        let list = Self { signed, issuer, issued, expires, serial_numbers, is_partial };
        parts.next().is_none().then_some(list)
    }
}

fn time(der: &[u8]) -> Option<Duration> {
    Some(Time::from_der(der).ok()?.to_unix_duration())
}

/// Checks that the issuer has a current and complete list, and that none of its current lists has
/// the certificate.
pub(super) fn check(
    lists: &[RevocationList<'_>],
    certificate: &Certificate<'_>,
    issuer: &Certificate<'_>,
    now: Duration,
) -> Result<(), Refusal> {
    let is_current = |list: &&RevocationList<'_>| {
        is_same_name(&list.issuer, &issuer.fields.subject)
            && list.issued <= now
            && list.expires.is_none_or(|expires| now <= expires)
            && issuer.key_usage.is_none_or(|usage| usage.crl_sign())
            && list.signed.is_signed_with(issuer.key)
    };
    let current: Vec<_> = lists.iter().filter(is_current).collect();

    let serial_number = certificate.fields.serial_number.to_der();
    let serial_number = serial_number.map_err(|_| certificate.refusal("is malformed"))?;
    if current.iter().any(|list| list.serial_numbers.contains(&&*serial_number)) {
        return Err(certificate.refusal("is revoked"));
    }
    if current.iter().all(|list| list.is_partial) {
        let refusal =
            issuer.refusal("has no current and complete list of revocations; renew `sslcrl`");
        return Err(Refusal { is_unsupported: !current.is_empty(), ..refusal });
    }
    Ok(())
}
