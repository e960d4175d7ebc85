//! Reads a `postgres://` URL. No fault quotes it, since it may hold a password.

use std::{env, error::Error, fmt, path::PathBuf};

use percent_encoding::percent_decode_str;
use tokio_postgres::{
    Config,
    config::{Host, SslMode, TargetSessionAttrs},
};

use super::tls::{Trust, Verify};

#[derive(Debug)]
pub struct Target {
    pub config: Config,
    pub server: Server,
    /// The name that the server's certificate should have.
    pub name: String,
    pub trust: Trust,
}

#[derive(Clone, Debug)]
pub enum Server {
    Tcp(String, u16),
    File(PathBuf),
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(host, port) => write!(f, "{host}, port {port}"),
            Self::File(path) => write!(f, "{}", path.display()),
        }
    }
}

impl Target {
    pub fn parse(url: &str) -> Result<Self, String> {
        Self::read(url).map_err(|fault| {
            format!(
                "the PostgreSQL URL {fault}; write it as postgres://user:password@host:port/database"
            )
        })
    }

    fn read(url: &str) -> Result<Self, String> {
        let rest = url.strip_prefix("postgres://").or(url.strip_prefix("postgresql://"));
        let rest = rest.ok_or("has another scheme")?;
        // Part of a password would be taken for the host, which errors name.
        if rest.rsplit_once('@').is_some_and(|(before, _)| before.contains(['@', '/', '?'])) {
            return Err("needs %40, %2F and %3F for a `@`, `/` or `?` within a value".into());
        }

        // tokio-postgres knows nothing of certificates, and refuses what it does not know.
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        let (mut mode, mut roots, mut others) = ("prefer", None, Vec::new());
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=') {
                Some(("sslmode", value)) => mode = value,
                Some(("sslrootcert", value)) => {
                    roots = Some(percent_decode_str(value).decode_utf8_lossy().into_owned());
                }
                _ => others.push(pair),
            }
        }
        let mut config = format!("{base}?{}", others.join("&"))
            .parse::<Config>()
            .map_err(|error| format!("is not valid: {}", error.source().unwrap_or(&error)))?;
        if config.get_target_session_attrs() != TargetSessionAttrs::Any {
            return Err("has `target_session_attrs`, which is not supported".into());
        }

        let (ssl_mode, trust) = security(mode, roots)?;
        let (server, name) = server(&config)?;
        // A server offers no TLS on its socket file.
        config.ssl_mode(if matches!(server, Server::File(_)) {
            SslMode::Disable
        } else {
            ssl_mode
        });
        if config.get_password().is_none_or(<[u8]>::is_empty)
            && let Some(password) = env::var_os("PGPASSWORD")
        {
            config.password(password.as_encoded_bytes());
        }
        if config.get_application_name().is_none() {
            config.application_name("haltable");
        }
        Ok(Self { config, server, name, trust })
    }
}

/// The modes mean what they do in libpq.
fn security(mode: &str, roots: Option<String>) -> Result<(SslMode, Trust), &'static str> {
    let (ssl_mode, verify) = match (mode, roots.as_deref()) {
        ("disable", _) => (SslMode::Disable, Verify::Nothing),
        // Anyone can get a certificate from the system's authorities, so only the name tells.
        ("verify-full", _) | ("prefer" | "require" | "verify-ca", Some("system")) => {
            (SslMode::Require, Verify::IssuerAndName)
        }
        ("verify-ca", None) => return Err("needs `sslrootcert` for `sslmode=verify-ca`"),
        ("verify-ca" | "require", Some(_)) => (SslMode::Require, Verify::Issuer),
        ("require", None) => (SslMode::Require, Verify::Nothing),
        ("allow" | "prefer", _) => (SslMode::Prefer, Verify::Nothing),
        _ => {
            return Err("needs an `sslmode` of disable, prefer, require, verify-ca or verify-full");
        }
    };
    let roots = roots.filter(|roots| roots != "system").map(Into::into);
    Ok((ssl_mode, Trust { verify, roots }))
}

fn server(config: &Config) -> Result<(Server, String), &'static str> {
    let port = config.get_ports().last().copied().unwrap_or(5432);
    let is_named = |host: &&Host| **host != Host::Tcp(String::new());
    let hosts = Vec::from_iter(config.get_hosts().iter().filter(is_named));
    let tcp = |host: String, name: String| Ok((Server::Tcp(host, port), name));
    match (&*hosts, config.get_hostaddrs()) {
        ([], []) => Err("names no host, nor a socket's folder as `?host=/run/postgresql`"),
        ([], [address]) => tcp(address.to_string(), address.to_string()),
        ([Host::Tcp(name)], []) => tcp(name.clone(), name.clone()),
        ([Host::Tcp(name)], [address]) => tcp(address.to_string(), name.clone()),
        ([Host::Unix(folder)], []) => {
            Ok((Server::File(folder.join(format!(".s.PGSQL.{port}"))), String::new()))
        }
        _ => Err("names several hosts"),
    }
}
