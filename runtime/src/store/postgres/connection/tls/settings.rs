//! Interprets `sslmode` and the other parameters for TLS.

use std::path::{Path, PathBuf};

use rustls::{
    SupportedProtocolVersion,
    version::{TLS12, TLS13},
};
use tokio_postgres::config::{SslMode, SslNegotiation};

use crate::store::postgres::connection::{
    error::ParameterError, files, hosts::Host, parameters::Parameters,
};

/// The keywords that name files, each with its default in the home folder.
const FILES: [(&str, Option<&str>); 5] = [
    ("sslrootcert", Some(".postgresql/root.crt")),
    ("sslcrl", Some(".postgresql/root.crl")),
    ("sslcrldir", None),
    ("sslcert", Some(".postgresql/postgresql.crt")),
    ("sslkey", Some(".postgresql/postgresql.key")),
];

/// The values of `sslmode`, from the weakest to the strictest.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Debug)]
pub struct TlsSettings {
    pub(super) mode: Mode,
    pub negotiation: SslNegotiation,
    pub(super) versions: Vec<&'static SupportedProtocolVersion>,
    pub(super) sends_server_name: bool,
    /// The root certificates. This is `None` for `sslrootcert=system`.
    pub(super) roots: Option<TlsFile>,
    pub(super) revocation_file: Option<TlsFile>,
    pub(super) revocation_folder: Option<TlsFile>,
    pub(super) certificate: Option<TlsFile>,
    pub(super) key: Option<TlsFile>,
}

/// A file or folder, which need not exist.
#[derive(Debug)]
pub(super) struct TlsFile {
    pub path: PathBuf,
    /// Whether a parameter names it. Otherwise it is a default.
    pub is_named: bool,
}

impl TlsSettings {
    pub(in super::super) fn new(
        parameters: &Parameters,
        hosts: &[Host],
    ) -> Result<Self, ParameterError> {
        const NEGOTIATIONS: &[(&str, SslNegotiation)] =
            &[("postgres", SslNegotiation::Postgres), ("direct", SslNegotiation::Direct)];

        let [roots, revocation_file, revocation_folder, certificate, key] =
            FILES.map(|(keyword, default)| TlsFile::new(parameters, keyword, default));
        let settings = Self {
            mode: mode(parameters)?,
            negotiation: parameters
                .choice("sslnegotiation", NEGOTIATIONS)?
                .unwrap_or(SslNegotiation::Postgres),
            versions: versions(parameters)?,
            sends_server_name: parameters.get("sslsni").is_none_or(|value| value.starts_with('1')),
            roots,
            revocation_file: revocation_file
                .filter(|file| file.is_named || revocation_folder.is_none()),
            revocation_folder,
            certificate: certificate.filter(|_| parameters.get("sslcertmode") != Some("disable")),
            key,
        };
        settings.check(hosts)?;
        Ok(settings)
    }

    fn check(&self, hosts: &[Host]) -> Result<(), ParameterError> {
        if self.negotiation == SslNegotiation::Direct && self.mode < Mode::Require {
            return Err(ParameterError::WeakDirectTls);
        }
        let has_tcp_host = hosts.iter().any(|host| !host.is_socket());
        match self.mode {
            Mode::VerifyCa if has_tcp_host && self.path_to_check_with(&self.roots).is_none() => {
                Err(ParameterError::NoRootCertificate)
            }
            Mode::VerifyFull if hosts.iter().any(|host| host.name.is_empty()) => {
                Err(ParameterError::NoHostName)
            }
            _ => Ok(()),
        }
    }

    /// The ways in which a host is tried, in order.
    pub(in super::super) fn attempts(&self, host: &Host) -> &'static [SslMode] {
        match self.mode {
            // A server offers no TLS on its Unix socket.
            _ if host.is_socket() => &[SslMode::Disable],
            Mode::Disable => &[SslMode::Disable],
            Mode::Allow => &[SslMode::Disable, SslMode::Require],
            Mode::Prefer => &[SslMode::Prefer, SslMode::Disable],
            Mode::Require | Mode::VerifyCa | Mode::VerifyFull => &[SslMode::Require],
        }
    }

    /// Returns a file's path, if the server is to be checked with it.
    ///
    /// libpq skips the check whenever the file is missing. Here, a named file must exist if TLS is
    /// required, so that a typing mistake cannot turn the check off.
    pub(super) fn path_to_check_with<'a>(&self, file: &'a Option<TlsFile>) -> Option<&'a Path> {
        let TlsFile { path, is_named } = file.as_ref()?;
        (path.exists() || (*is_named && self.mode >= Mode::Require)).then_some(path.as_path())
    }
}

impl TlsFile {
    fn new(parameters: &Parameters, keyword: &str, default: Option<&str>) -> Option<Self> {
        match parameters.get(keyword) {
            Some("system") if keyword == "sslrootcert" => None,
            Some(path) => Some(Self { path: path.into(), is_named: true }),
            None => Some(Self { path: files::in_home(default?)?, is_named: false }),
        }
    }
}

/// The files that TLS may read, each with its keyword.
pub(in super::super) fn paths(parameters: &Parameters) -> Vec<(&'static str, PathBuf)> {
    let path_of =
        |(keyword, default)| Some((keyword, TlsFile::new(parameters, keyword, default)?.path));
    FILES.into_iter().filter_map(path_of).collect()
}

fn mode(parameters: &Parameters) -> Result<Mode, ParameterError> {
    const MODES: &[(&str, Mode)] = &[
        ("disable", Mode::Disable),
        ("allow", Mode::Allow),
        ("prefer", Mode::Prefer),
        ("require", Mode::Require),
        ("verify-ca", Mode::VerifyCa),
        ("verify-full", Mode::VerifyFull),
    ];

    let mode = parameters.choice("sslmode", MODES)?.unwrap_or(Mode::Prefer);
    // Anyone can get a certificate from the system's authorities, so the name must match too.
    let trusts_system = parameters.get("sslrootcert") == Some("system");
    Ok(if trusts_system && mode != Mode::Disable { Mode::VerifyFull } else { mode })
}

fn versions(
    parameters: &Parameters,
) -> Result<Vec<&'static SupportedProtocolVersion>, ParameterError> {
    const MINOR_VERSIONS: &[(&str, u8)] =
        &[("TLSv1", 0), ("TLSv1.1", 1), ("TLSv1.2", 2), ("TLSv1.3", 3)];

    let lowest = parameters.choice("ssl_min_protocol_version", MINOR_VERSIONS)?.unwrap_or(0);
    let highest = parameters.choice("ssl_max_protocol_version", MINOR_VERSIONS)?.unwrap_or(3);
    let known = [(3, &TLS13), (2, &TLS12)].into_iter();
    let allowed = known.filter(|(minor, _)| (lowest..=highest).contains(minor));
    let versions: Vec<_> = allowed.map(|(_, version)| version).collect();
    if versions.is_empty() { Err(ParameterError::NoTlsVersion) } else { Ok(versions) }
}
