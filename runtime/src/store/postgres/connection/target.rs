//! Works out where and how to connect, from a connection string, its service and the environment.

use std::{env, fmt, os::unix::ffi::OsStringExt, path::PathBuf, sync::Arc, time::Duration};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use tokio_postgres::{Config, config::ChannelBinding};

use super::{
    connection_string::ConnectionString,
    error::{ParameterError, TargetError},
    files::{self, FileError},
    hosts::{self, Host},
    parameters::{Parameters, read_variable},
    password_file, service_file,
    socket::TcpSettings,
    tls::{self, TlsSettings},
};
use crate::text::secret::add_secret;

const ESCAPED_IN_URLS: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The variables that set one of the session's settings, each with that setting.
const SETTING_VARIABLES: [(&str, &str); 3] =
    [("PGDATESTYLE", "datestyle"), ("PGTZ", "timezone"), ("PGGEQO", "geqo")];

/// Everything that is needed to connect to a server.
pub struct PostgresTarget {
    /// The settings for signing in, which are the same for every host.
    pub(super) config: Config,
    pub(super) hosts: Vec<Host>,
    /// The kinds of server that will do. All hosts are tried for one kind before the next.
    pub(super) server_kinds: &'static [ServerKind],
    /// Whether hosts and their addresses are tried in random order.
    pub(super) balances_load: bool,
    /// The time that each address gets.
    pub(super) connect_timeout: Duration,
    pub(super) tcp: TcpSettings,
    pub(super) tls: Arc<TlsSettings>,
    /// The file to look in, if no password was given.
    pub(super) password_file: Option<PathBuf>,
}

/// What `target_session_attrs` asks of a server.
#[derive(Clone, Copy, Debug)]
pub(super) enum ServerKind {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
}

impl PostgresTarget {
    /// Parses a connection string, and fills in what it leaves out as libpq does. Its passwords are
    /// registered as secrets.
    pub fn parse(text: &str) -> Result<Self, TargetError> {
        let mut string = ConnectionString::parse(text).map_err(TargetError::InvalidString)?;
        // The whole string is a secret too, because its password may be escaped or too short to
        // mask.
        if [&string.password, &string.key_password].into_iter().flatten().any(|it| !it.is_empty()) {
            add_secret(text);
        }

        let variables = complete(&mut string)?;
        let ConnectionString { mut parameters, password, key_password, .. } = string;
        if parameters.get("user").is_none() {
            parameters.set("user", whoami::username().map_err(|_| TargetError::NoUser)?);
        }
        add_settings_to_options(&mut parameters)?;
        let mut target = Self::new(&parameters).map_err(|error| {
            if variables.is_empty() {
                TargetError::InvalidString(error)
            } else {
                TargetError::InvalidWithVariables { variables, error }
            }
        })?;

        let from_variable = env::var_os("PGPASSWORD").map(OsStringExt::into_vec);
        if let Some(password) =
            [password, from_variable].into_iter().flatten().find(|it| !it.is_empty())
        {
            mask(&password);
            target.config.password(password);
            target.password_file = None;
        }
        mask(&key_password.unwrap_or_default());
        // A tool could show the password file before the first connection has read it.
        for host in &target.hosts {
            let _ = target.password_from_file(host);
        }
        Ok(target)
    }

    /// Removes the passwords from a connection string, so that the string can be stored. Returns
    /// `None` if it cannot be parsed.
    pub fn without_password(text: &str) -> Option<String> {
        Some(ConnectionString::parse(text).ok()?.without_password)
    }

    /// The files that decide how a connection string connects, each with its keyword. They need not
    /// exist.
    pub fn files(text: &str) -> Vec<(&'static str, PathBuf)> {
        let Ok(mut string) = ConnectionString::parse(text) else { return Vec::new() };
        // The error is reported when the string is used.
        let _ = complete(&mut string);

        let parameters = string.parameters;
        let mut paths = tls::paths(&parameters);
        paths.extend(password_file_path(&parameters).map(|path| ("passfile", path)));
        if parameters.get("service").is_some() {
            paths.extend(service_file::paths().into_iter().map(|path| ("service", path)));
        }
        paths
    }

    /// Names the database and its servers. The role and the order of the servers make no difference.
    pub fn database_name(&self) -> String {
        let mut hosts: Vec<_> = self.hosts.iter().map(Host::to_string).collect();
        hosts.sort();
        format!("{} at {}", self.config.get_dbname().unwrap_or_default(), hosts.join(" or "))
    }

    fn new(parameters: &Parameters) -> Result<Self, ParameterError> {
        use ServerKind::{Any, Primary, ReadOnly, ReadWrite, Standby};
        const SERVER_KINDS: &[(&str, &[ServerKind])] = &[
            ("any", &[Any]),
            ("read-write", &[ReadWrite]),
            ("read-only", &[ReadOnly]),
            ("primary", &[Primary]),
            ("standby", &[Standby]),
            ("prefer-standby", &[Standby, Any]),
        ];

        parameters.refuse_unsupported()?;
        let hosts = hosts::parse(parameters)?;
        let order =
            parameters.choice("load_balance_hosts", &[("disable", false), ("random", true)])?;
        Ok(Self {
            config: sign_in_config(parameters)?,
            server_kinds: parameters
                .choice("target_session_attrs", SERVER_KINDS)?
                .unwrap_or(&[Any]),
            balances_load: order.unwrap_or(false),
            connect_timeout: match parameters.number("connect_timeout")? {
                None => DEFAULT_CONNECT_TIMEOUT,
                Some(0) => Duration::MAX,
                Some(seconds) => Duration::from_secs(seconds.into()),
            },
            tcp: TcpSettings::new(parameters)?,
            tls: Arc::new(TlsSettings::new(parameters, &hosts)?),
            password_file: password_file_path(parameters),
            hosts,
        })
    }

    /// Looks a host's password up, unless one was given. The file is read each time, so that a
    /// password can change while a program runs.
    pub(super) fn password_from_file(&self, host: &Host) -> Result<Option<Vec<u8>>, FileError> {
        let Some(path) = &self.password_file else { return Ok(None) };
        let [database, user] =
            [self.config.get_dbname(), self.config.get_user()].map(Option::unwrap_or_default);
        let login: [&str; 4] =
            [&host.name_in_password_file(), &host.port.to_string(), database, user];
        let password = password_file::find(path, login)?;
        mask(&password);
        Ok(Some(password))
    }
}

/// Fills in what a string leaves out, first from its service and then from the environment. Returns
/// the variables that were used.
fn complete(string: &mut ConnectionString) -> Result<Vec<&'static str>, TargetError> {
    let name = string.parameters.get("service").map(String::from).or(read_variable("PGSERVICE")?);
    if let Some(name) = name {
        string.parameters.set("service", name.clone());
        let service = service_file::find(&name)?;
        string.parameters.fill_from(service.parameters);
        string.password = string.password.take().or(service.password);
        string.key_password = string.key_password.take().or(service.key_password);
    }
    string.parameters.fill_from_environment()
}

fn add_settings_to_options(parameters: &mut Parameters) -> Result<(), TargetError> {
    for (variable, setting) in SETTING_VARIABLES {
        if let Some(value) =
            read_variable(variable)?.filter(|it| !it.eq_ignore_ascii_case("default"))
        {
            let value = value.replace('\\', r"\\").replace(' ', r"\ ");
            let options = parameters.get("options").unwrap_or_default();
            parameters.set("options", format!("{options} -c {setting}={value}"));
        }
    }
    Ok(())
}

fn sign_in_config(parameters: &Parameters) -> Result<Config, ParameterError> {
    const BINDINGS: &[(&str, ChannelBinding)] = &[
        ("disable", ChannelBinding::Disable),
        ("prefer", ChannelBinding::Prefer),
        ("require", ChannelBinding::Require),
    ];

    let user = parameters.get("user").unwrap_or_default();
    let name = parameters.get("application_name").or(parameters.get("fallback_application_name"));
    let binding = parameters.choice("channel_binding", BINDINGS)?;
    let mut config = Config::new();
    config
        .user(user)
        .dbname(parameters.get("dbname").unwrap_or(user))
        .application_name(name.unwrap_or("haltable"))
        .channel_binding(binding.unwrap_or(ChannelBinding::Prefer));
    if let Some(options) = parameters.get("options") {
        config.options(options);
    }
    Ok(config)
}

fn password_file_path(parameters: &Parameters) -> Option<PathBuf> {
    parameters.get("passfile").map(PathBuf::from).or_else(|| files::in_home(".pgpass"))
}

/// Has a password masked as it is, and as a URL or the password file spells it.
fn mask(password: &[u8]) {
    let text = String::from_utf8_lossy(password);
    add_secret(&text);
    add_secret(&text.replace('\\', r"\\").replace(':', r"\:"));
    add_secret(&percent_encode(password, ESCAPED_IN_URLS).to_string());
}

/// Names the servers.
impl fmt::Display for PostgresTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts: Vec<_> = self.hosts.iter().map(Host::to_string).collect();
        f.write_str(&hosts.join(" or "))
    }
}

/// Shows only the servers.
impl fmt::Debug for PostgresTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
