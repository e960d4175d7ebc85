//! One certificate, and the checks that need no other.

use std::time::Duration;

use x509_cert::{
    TbsCertificate, Version,
    der::{
        Decode,
        asn1::BitStringRef,
        oid::{AssociatedOid, ObjectIdentifier, db::rfc5280},
    },
    ext::pkix::{
        AuthorityKeyIdentifier, BasicConstraints, ExtendedKeyUsage, KeyUsage, NameConstraints,
        SubjectAltName, SubjectKeyIdentifier, name::GeneralName,
    },
};

use super::encoding::{PublicKey, Signed, is_same_name};

/// Netscape's predecessor of the extended key usage, and its bit for servers.
const NETSCAPE_TYPE: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.16.840.1.113730.1.1");
const NETSCAPE_SERVER: u8 = 0x40;

/// The extensions that may be critical. As in libpq, no certificate policy is asked for, so those
/// about policies restrict nothing.
const KNOWN_EXTENSIONS: [ObjectIdentifier; 11] = [
    NETSCAPE_TYPE,
    rfc5280::ID_CE_BASIC_CONSTRAINTS,
    rfc5280::ID_CE_CERTIFICATE_POLICIES,
    rfc5280::ID_CE_CRL_DISTRIBUTION_POINTS,
    rfc5280::ID_CE_EXT_KEY_USAGE,
    rfc5280::ID_CE_INHIBIT_ANY_POLICY,
    rfc5280::ID_CE_KEY_USAGE,
    rfc5280::ID_CE_NAME_CONSTRAINTS,
    rfc5280::ID_CE_POLICY_CONSTRAINTS,
    rfc5280::ID_CE_POLICY_MAPPINGS,
    rfc5280::ID_CE_SUBJECT_ALT_NAME,
];

/// Why a server's certificate is not accepted.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{reason}")]
pub(super) struct Refusal {
    pub reason: String,
    /// Whether a check could not be made, which OpenSSL might have made with success.
    pub is_unsupported: bool,
}

pub(super) struct Certificate<'a> {
    pub signed: Signed<'a>,
    pub key: PublicKey<'a>,
    pub fields: TbsCertificate,
    pub alternative_names: Vec<GeneralName>,
    pub name_constraints: Option<NameConstraints>,
    pub key_usage: Option<KeyUsage>,
    extended_key_usage: Option<ExtendedKeyUsage>,
    basic_constraints: Option<BasicConstraints>,
}

impl<'a> Certificate<'a> {
    /// Returns `None` if the certificate, or an extension that is checked, is malformed.
    pub fn parse(der: &'a [u8]) -> Option<Self> {
        let signed = Signed::parse(der)?;
        let fields = TbsCertificate::from_der(signed.body).ok()?;
        Some(Self {
            key: signed.public_key()?,
            alternative_names: extension::<SubjectAltName>(&fields)?.unwrap_or_default().0,
            name_constraints: extension(&fields)?,
            key_usage: extension(&fields)?,
            extended_key_usage: extension(&fields)?,
            basic_constraints: extension(&fields)?,
            signed,
            fields,
        })
    }

    /// Whether this certificate names `issuer` as the one that has signed it.
    pub fn names_issuer(&self, issuer: &Self) -> bool {
        if !is_same_name(&self.fields.issuer, &issuer.fields.subject) {
            return false;
        }
        let wanted = extension::<AuthorityKeyIdentifier>(&self.fields).flatten();
        let actual = extension::<SubjectKeyIdentifier>(&issuer.fields).flatten();
        wanted
            .and_then(|wanted| wanted.key_identifier)
            .zip(actual)
            .is_none_or(|(wanted, actual)| wanted == actual.0)
    }

    pub fn is_self_signed(&self) -> bool {
        self.names_issuer(self)
    }

    /// Makes the checks that hold for every certificate of a server's chain.
    pub fn check(&self, now: Duration) -> Result<(), Refusal> {
        let validity = &self.fields.validity;
        if now < validity.not_before.to_unix_duration() {
            return Err(self.refusal(&format!("is not valid before {}", validity.not_before)));
        }
        if now > validity.not_after.to_unix_duration() {
            return Err(self.refusal(&format!("expired at {}", validity.not_after)));
        }

        let mut extensions = self.fields.extensions.iter().flatten();
        if extensions.any(|it| it.critical && !KNOWN_EXTENSIONS.contains(&it.extn_id)) {
            return Err(self.refusal("has an unknown critical extension"));
        }
        match &self.extended_key_usage {
            Some(usages) if !usages.0.contains(&rfc5280::ID_KP_SERVER_AUTH) => {
                Err(self.refusal("is not meant for servers"))
            }
            _ => Ok(()),
        }
    }

    pub fn check_as_server(&self) -> Result<(), Refusal> {
        let mut extensions = self.fields.extensions.iter().flatten();
        if let Some(kind) = extensions.find(|it| it.extn_id == NETSCAPE_TYPE) {
            let bits = BitStringRef::from_der(kind.extn_value.as_bytes()).ok();
            let first = bits.and_then(|bits| bits.raw_bytes().first().copied());
            if first.unwrap_or(0) & NETSCAPE_SERVER == 0 {
                return Err(self.refusal("is not meant for servers"));
            }
        }
        match self.key_usage {
            Some(usage)
                if !(usage.digital_signature()
                    || usage.key_encipherment()
                    || usage.key_agreement()) =>
            {
                Err(self.refusal("has a key that is not meant for servers"))
            }
            _ => Ok(()),
        }
    }

    /// Checks that this certificate may issue others, with this many authorities below it.
    pub fn check_as_authority(&self, authorities_below: usize) -> Result<(), Refusal> {
        let is_authority = match &self.basic_constraints {
            Some(constraints) => constraints.ca,
            // Old roots lack the extension. A self-signed issuer is always a root.
            None => {
                self.is_self_signed()
                    && (self.fields.version == Version::V1 || self.key_usage.is_some())
            }
        };
        if !is_authority || self.key_usage.is_some_and(|usage| !usage.key_cert_sign()) {
            return Err(self.refusal("has signed another, but is no certificate authority"));
        }

        let limit = self.basic_constraints.as_ref().and_then(|it| it.path_len_constraint);
        if limit.is_some_and(|limit| authorities_below > usize::from(limit)) {
            return Err(self.refusal("has more authorities below it than it allows"));
        }
        Ok(())
    }

    pub fn refusal(&self, problem: &str) -> Refusal {
        let subject = self.fields.subject.to_string();
        let reason = format!("the certificate `{subject:.200}` {problem}");
        Refusal { reason, is_unsupported: false }
    }
}

/// Returns `None` if the extension is malformed or repeated, and `Some(None)` if it is absent.
fn extension<'a, T: Decode<'a> + AssociatedOid>(fields: &'a TbsCertificate) -> Option<Option<T>> {
    Some(fields.get::<T>().ok()?.map(|(_, extension)| extension))
}
