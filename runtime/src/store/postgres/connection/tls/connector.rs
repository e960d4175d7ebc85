//! Makes the TLS handshake for tokio-postgres.

use std::{
    io,
    net::Ipv4Addr,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
};

use futures::future::BoxFuture;
use rustls::{
    AlertDescription, CertificateError, ClientConfig, client::Resumption, crypto::aws_lc_rs,
    pki_types::ServerName, sign::SingleCertAndKey,
};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_postgres::tls::TlsConnect;

use super::{certificate::Refusal, credentials, settings::TlsSettings, stream::TlsStream};
use crate::store::postgres::connection::files::FileError;

/// Makes the handshakes of one connection: its own, and those of its cancel requests.
#[derive(Clone)]
pub struct TlsConnector(Arc<Shared>);

struct Shared {
    settings: Arc<TlsSettings>,
    host: String,
    /// As in libpq, the files are read for each connection, and only if the server accepts TLS.
    config: OnceLock<Arc<ClientConfig>>,
    was_used: AtomicBool,
}

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error(transparent)]
    File(#[from] FileError),
    /// A file cannot be used, with which libpq would have made the handshake.
    #[error(transparent)]
    UnsupportedFile(FileError),
    /// The server needs something that rustls lacks, and that OpenSSL may have.
    #[error("{0}")]
    Unsupported(String),
    #[error("{0}")]
    Untrusted(String),
    #[error(transparent)]
    Handshake(io::Error),
}

impl TlsError {
    /// Whether `sslmode=prefer` goes on without TLS. It does not where libpq would have used TLS.
    pub fn allows_fallback(&self) -> bool {
        !matches!(self, Self::UnsupportedFile(_) | Self::Unsupported(_))
    }

    fn of_handshake(error: io::Error) -> Self {
        match error.get_ref().and_then(|cause| cause.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(CertificateError::Other(refusal))) => {
                match refusal.0.downcast_ref::<Refusal>() {
                    Some(Refusal { reason, is_unsupported: true }) => {
                        Self::Unsupported(reason.clone())
                    }
                    _ => Self::Untrusted(refusal.to_string()),
                }
            }
            Some(
                rustls::Error::InvalidCertificate(_)
                | rustls::Error::AlertReceived(
                    AlertDescription::HandshakeFailure | AlertDescription::InsufficientSecurity,
                ),
            ) => Self::Unsupported(format!(
                "{error}; the server may need a cipher, curve or key that is not supported; change that, or set `sslmode=disable`"
            )),
            _ => Self::Handshake(error),
        }
    }
}

impl TlsConnector {
    pub fn new(settings: Arc<TlsSettings>, host: &str) -> Self {
        let (config, was_used) = Default::default();
        Self(Arc::new(Shared { settings, host: host.into(), config, was_used }))
    }

    /// Whether the server has agreed to a handshake.
    pub fn was_used(&self) -> bool {
        self.0.was_used.load(Ordering::Relaxed)
    }

    async fn config(&self) -> Result<Arc<ClientConfig>, TlsError> {
        if let Some(config) = self.0.config.get() {
            return Ok(config.clone());
        }
        let shared = self.0.clone();
        let loaded = tokio::task::spawn_blocking(move || shared.load_config()).await;
        let config = loaded.map_err(|error| TlsError::Handshake(error.into()))??;
        Ok(self.0.config.get_or_init(|| Arc::new(config)).clone())
    }
}

impl Shared {
    fn load_config(&self) -> Result<ClientConfig, TlsError> {
        let provider = Arc::new(aws_lc_rs::default_provider());
        let verifier = credentials::verifier(&self.settings, &self.host)?;
        let identity = credentials::identity(&self.settings, &provider)?;

        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&self.settings.versions)
            .map_err(|error| TlsError::Handshake(io::Error::other(error)))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match identity {
            Some(key) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key))),
            None => builder.with_no_client_auth(),
        };
        config.enable_sni = self.settings.sends_server_name;
        config.resumption = Resumption::disabled();
        // `sslnegotiation=direct` requires this protocol name.
        config.alpn_protocols = vec![b"postgresql".into()];
        Ok(config)
    }
}

impl<S: AsyncRead + AsyncWrite + Send + Unpin + 'static> TlsConnect<S> for TlsConnector {
    type Stream = TlsStream<S>;
    type Error = TlsError;
    type Future = BoxFuture<'static, Result<TlsStream<S>, TlsError>>;

    fn connect(self, stream: S) -> Self::Future {
        self.0.was_used.store(true, Ordering::Relaxed);
        Box::pin(async move {
            // rustls only sends this name, and sends none for an address. The verifier has its own.
            let name = ServerName::try_from(self.0.host.clone())
                .unwrap_or(ServerName::IpAddress(Ipv4Addr::UNSPECIFIED.into()));
            let connector = tokio_rustls::TlsConnector::from(self.config().await?);
            connector.connect(name, stream).await.map(TlsStream).map_err(TlsError::of_handshake)
        })
    }
}
