//! An encrypted stream, and the digest by which SCRAM is bound to it.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll},
};

use sha2::{Digest, Sha224, Sha256, Sha384, Sha512};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::tls::ChannelBinding;
use x509_cert::der::{
    Decode,
    oid::{ObjectIdentifier, db::rfc5912 as oid},
};

use super::encoding::{Signed, contents, fields};

/// The tag of the hash among the parameters of RSA-PSS. Without it, the hash is SHA-1.
const PSS_HASH_TAG: u8 = 0xa0;

#[derive(Debug)]
pub struct TlsStream<S>(pub(super) tokio_rustls::client::TlsStream<S>);

impl<S: AsyncRead + AsyncWrite + Unpin> tokio_postgres::tls::TlsStream for TlsStream<S> {
    fn channel_binding(&self) -> ChannelBinding {
        let certificate = self.0.get_ref().1.peer_certificates().and_then(<[_]>::first);
        match certificate.and_then(|certificate| end_point_digest(certificate)) {
            Some(digest) => ChannelBinding::tls_server_end_point(digest),
            None => ChannelBinding::none(),
        }
    }
}

/// Hashes a certificate as RFC 5929 says: with the hash of its signature, but with SHA-256 in place
/// of MD5 and SHA-1. There is no digest for a signature that names no hash, such as Ed25519's.
fn end_point_digest(certificate: &[u8]) -> Option<Vec<u8>> {
    Some(match hashing_algorithm(Signed::parse(certificate)?.algorithm)? {
        oid::MD_5_WITH_RSA_ENCRYPTION
        | oid::ID_SHA_1
        | oid::SHA_1_WITH_RSA_ENCRYPTION
        | oid::ID_SHA_256
        | oid::SHA_256_WITH_RSA_ENCRYPTION
        | oid::ECDSA_WITH_SHA_256 => Sha256::digest(certificate).to_vec(),
        oid::ID_SHA_224 | oid::SHA_224_WITH_RSA_ENCRYPTION | oid::ECDSA_WITH_SHA_224 => {
            Sha224::digest(certificate).to_vec()
        }
        oid::ID_SHA_384 | oid::SHA_384_WITH_RSA_ENCRYPTION | oid::ECDSA_WITH_SHA_384 => {
            Sha384::digest(certificate).to_vec()
        }
        oid::ID_SHA_512 | oid::SHA_512_WITH_RSA_ENCRYPTION | oid::ECDSA_WITH_SHA_512 => {
            Sha512::digest(certificate).to_vec()
        }
        _ => return None,
    })
}

/// Returns the identifier that tells a signature's hash. RSA-PSS has that among its parameters.
fn hashing_algorithm(algorithm: &[u8]) -> Option<ObjectIdentifier> {
    let identifier = |der| ObjectIdentifier::from_der(fields(der)?.first()?).ok();
    let outer = identifier(algorithm)?;
    if outer != oid::ID_RSASSA_PSS {
        return Some(outer);
    }
    let parameters = fields(fields(algorithm)?.get(1)?)?;
    match parameters.first().filter(|hash| hash.starts_with(&[PSS_HASH_TAG])) {
        Some(hash) => identifier(contents(hash)?),
        None => Some(oid::ID_SHA_1),
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for TlsStream<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for TlsStream<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
