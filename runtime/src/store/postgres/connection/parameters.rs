//! libpq's connection parameters, and the environment variables that supply their defaults.

use std::{
    collections::BTreeMap,
    env::{self, VarError},
    time::Duration,
};

use super::error::{ParameterError, TargetError};

/// Each keyword, apart from the passwords, with its environment variable.
const PARAMETERS: &[(&str, Option<&str>)] = &[
    ("host", Some("PGHOST")),
    ("hostaddr", Some("PGHOSTADDR")),
    ("port", Some("PGPORT")),
    ("dbname", Some("PGDATABASE")),
    ("user", Some("PGUSER")),
    ("passfile", Some("PGPASSFILE")),
    ("service", Some("PGSERVICE")),
    ("options", Some("PGOPTIONS")),
    ("application_name", Some("PGAPPNAME")),
    ("fallback_application_name", None),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS")),
    ("load_balance_hosts", Some("PGLOADBALANCEHOSTS")),
    ("keepalives", None),
    ("keepalives_idle", None),
    ("keepalives_interval", None),
    ("keepalives_count", None),
    ("keepalives_retries", None),
    ("tcp_user_timeout", None),
    ("sslmode", Some("PGSSLMODE")),
    ("sslnegotiation", Some("PGSSLNEGOTIATION")),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("sslcrl", Some("PGSSLCRL")),
    ("sslcrldir", Some("PGSSLCRLDIR")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslkey", Some("PGSSLKEY")),
    ("sslcertmode", Some("PGSSLCERTMODE")),
    ("sslsni", Some("PGSSLSNI")),
    ("ssl_min_protocol_version", Some("PGSSLMINPROTOCOLVERSION")),
    ("ssl_max_protocol_version", Some("PGSSLMAXPROTOCOLVERSION")),
    ("channel_binding", Some("PGCHANNELBINDING")),
    // These are in `UNSUPPORTED`.
    ("gssencmode", Some("PGGSSENCMODE")),
    ("min_protocol_version", Some("PGMINPROTOCOLVERSION")),
    ("replication", None),
    ("require_auth", Some("PGREQUIREAUTH")),
    ("requirepeer", Some("PGREQUIREPEER")),
    // These are ignored. Text is always UTF-8, nothing is compressed, and GSSAPI is never used.
    ("client_encoding", None),
    ("gssdelegation", None),
    ("gsslib", None),
    ("krbsrvname", None),
    ("max_protocol_version", None),
    ("sslcompression", None),
];

/// The parameters that are not fully implemented, each with its harmless values. Ignoring any other
/// value would weaken or misdirect the connection.
const UNSUPPORTED: &[(&str, &[&str])] = &[
    ("gssencmode", &["disable", "prefer"]),
    ("min_protocol_version", &["3.0"]),
    ("replication", &["0", "false", "no", "off"]),
    ("require_auth", &[]),
    ("requirepeer", &[]),
    ("sslcertmode", &["allow", "disable"]),
];

/// The value of each keyword. A password is never among them.
#[derive(Default)]
pub(super) struct Parameters {
    values: BTreeMap<&'static str, String>,
}

/// Looks `name` up among the known keywords.
pub(super) fn find_keyword(name: &str) -> Option<&'static str> {
    PARAMETERS.iter().map(|(keyword, _)| *keyword).find(|keyword| *keyword == name)
}

impl Parameters {
    /// Sets a parameter. As in libpq, a later value replaces an earlier one.
    pub fn set(&mut self, keyword: &'static str, value: String) {
        self.values.insert(keyword, value);
    }

    /// Returns a parameter's value. An empty one stands for the default.
    pub fn get(&self, keyword: &str) -> Option<&str> {
        self.values.get(keyword).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// Returns what a parameter's value stands for among `choices`.
    pub fn choice<T: Copy>(
        &self,
        keyword: &'static str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>, ParameterError> {
        // As in libpq, an empty value is a mistake, so that `sslmode=$UNSET` cannot weaken a check.
        let value = match self.values.get(keyword) {
            Some(value) if !value.is_empty() || !keyword.ends_with("_protocol_version") => value,
            _ => return Ok(None),
        };
        if let Some((_, choice)) = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(value))
        {
            return Ok(Some(*choice));
        }
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        Err(ParameterError::InvalidValue {
            keyword,
            expected: format!("one of {}", names.join(", ")),
        })
    }

    /// Returns a parameter's value as a number. A negative one counts as zero.
    pub fn number(&self, keyword: &'static str) -> Result<Option<u32>, ParameterError> {
        let Some(value) = self.get(keyword) else { return Ok(None) };
        match value.trim().parse::<i32>() {
            Ok(number) => Ok(Some(number.max(0).unsigned_abs())),
            Err(_) => Err(ParameterError::InvalidValue { keyword, expected: "a number".into() }),
        }
    }

    /// Returns a parameter's value as a number of `unit`s, if it is above zero.
    pub fn duration(
        &self,
        keyword: &'static str,
        unit: Duration,
    ) -> Result<Option<Duration>, ParameterError> {
        Ok(self.number(keyword)?.filter(|count| *count > 0).map(|count| unit * count))
    }

    /// Fills each missing parameter from `defaults`.
    pub fn fill_from(&mut self, defaults: Self) {
        for (keyword, value) in defaults.values {
            self.values.entry(keyword).or_insert(value);
        }
    }

    /// Fills each missing parameter from its variable, and returns the variables that were used.
    pub fn fill_from_environment(&mut self) -> Result<Vec<&'static str>, TargetError> {
        let mut used = Vec::new();
        for &(keyword, variable) in PARAMETERS {
            if let Some(variable) = variable
                && !self.values.contains_key(keyword)
                && let Some(value) = read_variable(variable)?
            {
                self.set(keyword, value);
                used.push(variable);
            }
        }

        // libpq still honours this predecessor of PGSSLMODE.
        if read_variable("PGREQUIRESSL")?.is_some_and(|value| value.starts_with('1')) {
            self.values.entry("sslmode").or_insert_with(|| "require".into());
        }
        Ok(used)
    }

    /// Fails if an unsupported parameter has a value that is not harmless.
    pub fn refuse_unsupported(&self) -> Result<(), ParameterError> {
        for (keyword, harmless) in UNSUPPORTED {
            if self.get(keyword).is_some_and(|value| !harmless.contains(&value)) {
                return Err(ParameterError::Unsupported(keyword));
            }
        }
        Ok(())
    }
}

/// Reads an environment variable. An empty one counts as unset.
pub(super) fn read_variable(name: &'static str) -> Result<Option<String>, TargetError> {
    match env::var(name) {
        Ok(value) => Ok(Some(value).filter(|value| !value.is_empty())),
        Err(VarError::NotPresent) => Ok(None),
        Err(VarError::NotUnicode(_)) => Err(TargetError::VariableNotUtf8(name)),
    }
}
