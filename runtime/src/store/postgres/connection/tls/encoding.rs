//! Takes apart the DER of signed documents, and verifies signatures.
//!
//! `x509-cert` does not keep the signed bytes, cannot read a revocation list of version 1, and
//! refuses a whole certificate over one odd field, even where only its key is needed.

use std::sync::LazyLock;

use rustls::{
    crypto::{WebPkiSupportedAlgorithms, aws_lc_rs},
    pki_types::SignatureVerificationAlgorithm,
};
use x509_cert::{
    der::{
        Decode, Reader, SliceReader,
        asn1::{AnyRef, BitStringRef},
    },
    name::Name,
};

/// The tag of a certificate's optional first field, its version.
const VERSION_TAG: u8 = 0xa0;

/// The algorithms for signatures. They leave out SHA-1, and RSA keys of under 2,048 bits.
pub(super) static ALGORITHMS: LazyLock<WebPkiSupportedAlgorithms> =
    LazyLock::new(|| aws_lc_rs::default_provider().signature_verification_algorithms);

/// A certificate or a revocation list.
#[derive(Debug)]
pub(super) struct Signed<'a> {
    /// The part that the signature covers.
    pub body: &'a [u8],
    /// The identifier of the signature's algorithm.
    pub algorithm: &'a [u8],
    signature: &'a [u8],
}

/// The encoded `SubjectPublicKeyInfo` of a certificate.
#[derive(Clone, Copy, Debug)]
pub(super) struct PublicKey<'a>(pub &'a [u8]);

impl<'a> Signed<'a> {
    pub fn parse(der: &'a [u8]) -> Option<Self> {
        let [body, algorithm, signature] = fields(der)?[..] else { return None };
        Some(Self { body, algorithm, signature: bits(signature)? })
    }

    /// Returns the key, if this is a certificate.
    pub fn public_key(&self) -> Option<PublicKey<'a>> {
        let fields = fields(self.body)?;
        let has_version = fields.first()?.starts_with(&[VERSION_TAG]);
        // The serial number, the algorithm, the issuer, the validity and the subject come first.
        Some(PublicKey(fields.get(5 + usize::from(has_version))?))
    }

    pub fn has_known_algorithm(&self) -> bool {
        let ours = contents(self.algorithm);
        ALGORITHMS.all.iter().any(|algorithm| ours == Some(algorithm.signature_alg_id().as_ref()))
    }

    pub fn is_signed_with(&self, key: PublicKey<'_>) -> bool {
        ALGORITHMS.all.iter().any(|algorithm| {
            contents(self.algorithm) == Some(algorithm.signature_alg_id().as_ref())
                && key.verifies(*algorithm, self.body, self.signature)
        })
    }
}

impl PublicKey<'_> {
    /// Whether this is a key for `algorithm`, and its owner has signed the message.
    pub fn verifies(
        self,
        algorithm: &dyn SignatureVerificationAlgorithm,
        message: &[u8],
        signature: &[u8],
    ) -> bool {
        let fields = fields(self.0).unwrap_or_default();
        let [kind, key] = fields[..] else { return false };
        contents(kind) == Some(algorithm.public_key_alg_id().as_ref())
            && bits(key)
                .is_some_and(|key| algorithm.verify_signature(key, message, signature).is_ok())
    }
}

/// Splits a sequence into its encoded fields.
pub(super) fn fields(der: &[u8]) -> Option<Vec<&[u8]>> {
    let mut reader = SliceReader::new(contents(der)?).ok()?;
    let mut fields = Vec::new();
    while !reader.is_finished() {
        fields.push(reader.tlv_bytes().ok()?);
    }
    Some(fields)
}

/// Returns a value's bytes without its tag and length.
pub(super) fn contents(der: &[u8]) -> Option<&[u8]> {
    Some(AnyRef::from_der(der).ok()?.value())
}

fn bits(der: &[u8]) -> Option<&[u8]> {
    BitStringRef::from_der(der).ok()?.as_bytes()
}

/// Whether `name` starts with all parts of `base`. As in OpenSSL, letter case and the type of a
/// string do not count.
pub(super) fn name_starts_with(name: &Name, base: &Name) -> bool {
    name.0.len() >= base.0.len()
        && name.0.iter().zip(&base.0).all(|(ours, theirs)| {
            ours.0.len() == theirs.0.len()
                && ours.0.iter().zip(theirs.0.iter()).all(|(ours, theirs)| {
                    let text = ours.value.value().trim_ascii();
                    ours.oid == theirs.oid
                        && text.eq_ignore_ascii_case(theirs.value.value().trim_ascii())
                })
        })
}

pub(super) fn is_same_name(first: &Name, second: &Name) -> bool {
    first.0.len() == second.0.len() && name_starts_with(first, second)
}
