//! Checks a server's certificate as far as `sslmode` asks, and always checks that the server holds
//! the certificate's key.

use std::{sync::Arc, time::Duration};

use rustls::{
    CertificateError, DigitallySignedStruct, Error, OtherError, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::verify_tls13_signature_with_raw_key,
    pki_types::{CertificateDer, CertificateRevocationListDer, ServerName, UnixTime},
};

use super::{
    certificate::{Certificate, Refusal},
    chain::ChainSearch,
    encoding::{ALGORITHMS, PublicKey, Signed},
    names::names_host,
    revocation::RevocationList,
};

/// What a server's certificate is checked against. A check whose field is `None` is left out.
#[derive(Debug)]
pub(super) struct Verifier {
    pub roots: Option<Vec<CertificateDer<'static>>>,
    pub revocation_lists: Option<Vec<CertificateRevocationListDer<'static>>>,
    pub host: Option<String>,
}

impl Verifier {
    fn verify(
        &self,
        server: &[u8],
        intermediates: &[CertificateDer<'_>],
        now: Duration,
    ) -> Result<(), Refusal> {
        let Some(roots) = &self.roots else { return Ok(()) };
        let server = Certificate::parse(server).ok_or_else(|| Refusal {
            reason: "the server's certificate is malformed".into(),
            is_unsupported: true,
        })?;

        let lists: Option<Vec<_>> = self
            .revocation_lists
            .as_ref()
            .map(|lists| lists.iter().filter_map(|list| RevocationList::parse(list)).collect());
        let search = ChainSearch {
            trusted: &parse_all(roots),
            intermediates: &parse_all(intermediates),
            revocation_lists: lists.as_deref(),
            now,
        };
        search.verify(&server)?;

        match &self.host {
            Some(host) if !names_host(&server, host) => {
                Err(server.refusal(&format!("is not valid for the name `{host}`")))
            }
            _ => Ok(()),
        }
    }
}

/// Leaves out the malformed certificates, which can then be part of no chain.
fn parse_all<'a>(certificates: &'a [CertificateDer<'_>]) -> Vec<Certificate<'a>> {
    certificates.iter().filter_map(|der| Certificate::parse(der)).collect()
}

fn public_key(certificate: &[u8]) -> Result<PublicKey<'_>, Error> {
    let key = Signed::parse(certificate).and_then(|signed| signed.public_key());
    key.ok_or(CertificateError::BadEncoding.into())
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.verify(certificate, intermediates, Duration::from_secs(now.as_secs())) {
            Ok(()) => Ok(ServerCertVerified::assertion()),
            Err(refusal) => Err(CertificateError::Other(OtherError(Arc::new(refusal))).into()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        // In TLS 1.2 a scheme does not fix the curve, and so stands for several algorithms.
        let key = public_key(certificate)?;
        let schemes = ALGORITHMS.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let mut algorithms = schemes.flat_map(|(_, algorithms)| algorithms.iter());
        if algorithms.any(|algorithm| key.verifies(*algorithm, message, signed.signature())) {
            Ok(HandshakeSignatureValid::assertion())
        } else {
            Err(CertificateError::BadSignature.into())
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let PublicKey(key) = public_key(certificate)?;
        verify_tls13_signature_with_raw_key(message, &key.into(), signed, &ALGORITHMS)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        ALGORITHMS.supported_schemes()
    }
}
