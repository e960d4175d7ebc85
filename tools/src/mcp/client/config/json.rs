//! Parses one entry of an `mcpServers` object.

use std::time::Duration;

use serde_json::Value;

use super::{
    Endpoint, McpConfig,
    launch::LaunchSpec,
    oauth::OAuthSettings,
    restrictions::{Restrictions, ignored},
    values::{ValueReader, flag, list},
};
use crate::mcp::{McpError, client::error::EntryError};

/// The names that different clients give to the key with the URL, in order of precedence.
const URL_KEYS: [&str; 3] = ["httpUrl", "url", "serverUrl"];
/// The keys that are parsed for every server. Any key that is not parsed may be a restriction.
const KEYS: [&str; 17] = [
    "args",
    "command",
    "cwd",
    "disabled",
    "enabled",
    "env",
    "expandVariables",
    "headers",
    "inputs",
    "shared",
    "startup_timeout_ms",
    "startup_timeout_sec",
    "timeout",
    "tool_timeout_sec",
    "transportType",
    "type",
    "workspaceFolder",
];
const STDIO_KEYS: [&str; 2] = ["envFile", "env_vars"];
const HTTP_KEYS: [&str; 7] = [
    "auth",
    "bearer_token",
    "bearer_token_env_var",
    "env_http_headers",
    "http_headers",
    "oauth",
    "scopes",
];

const MILLISECOND: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);
/// A `timeout` of up to this many milliseconds may mean as many seconds, which is up to an hour.
const MAX_UNCLEAR_TIMEOUT: Duration = Duration::from_millis(3600);
/// A longer timeout is shortened to this, so that no deadline overflows.
const MAX_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);

impl McpConfig {
    /// Parses one entry of the `mcpServers` object that other clients use. Returns `None` if the
    /// entry is disabled.
    ///
    /// It takes `command`, `args`, `env`, `envFile` and `cwd`, or `url`, `headers` and `oauth`.
    /// `${VAR}` and `${VAR:-default}` are filled in from the environment, and so are editors'
    /// variables such as `${workspaceFolder}`.
    ///
    /// Lists of tools such as `includeTools` and `disabled_tools` are enforced. Any other
    /// restriction fails [`check`](Self::check), and an unknown key appears in the client's
    /// [`warnings`](crate::mcp::McpClient::warnings).
    ///
    /// ```
    /// use haltable_tools::mcp::McpConfig;
    ///
    /// let entry = serde_json::json!({"command": "mcp-server-git", "args": ["-r", "${REPO:-.}"]});
    /// assert!(McpConfig::from_json(&entry)?.is_some());
    /// # Ok::<(), haltable_tools::mcp::McpError>(())
    /// ```
    pub fn from_json(entry: &Value) -> Result<Option<Self>, McpError> {
        let reader = ValueReader::new(entry);
        let parser = EntryParser { json: entry, reader, warnings: Vec::new() };
        parser.parse().map_err(EntryError::into_public)
    }
}

enum TransportKind {
    Stdio,
    Http,
}

struct EntryParser<'a> {
    json: &'a Value,
    reader: ValueReader<'a>,
    warnings: Vec<String>,
}

impl EntryParser<'_> {
    fn parse(mut self) -> Result<Option<McpConfig>, EntryError> {
        let entry = self.json.as_object().ok_or(EntryError::NotAnObject)?;
        if self.flag("disabled")? == Some(true) || self.flag("enabled")? == Some(false) {
            return Ok(None);
        }

        let (mut config, own_keys) = match self.transport_kind()? {
            TransportKind::Stdio => (self.stdio_config()?, &STDIO_KEYS[..]),
            TransportKind::Http => (self.http_config()?, &HTTP_KEYS[..]),
        };
        config.is_shared = self.flag("shared")? == Some(true);
        config.tool_timeout = self.tool_timeout()?;
        let startup_timeout = self.duration("startup_timeout_sec", SECOND)?;
        if let Some(limit) = startup_timeout.or(self.duration("startup_timeout_ms", MILLISECOND)?) {
            config.startup_timeout = limit;
        }

        let known = [&KEYS[..], &URL_KEYS, own_keys].concat();
        config.restrictions = Restrictions::parse(entry, &known)?;
        config.restrictions.warnings.extend(self.warnings);
        config.secrets.merge(self.reader.secrets);
        Ok(Some(config))
    }

    fn transport_kind(&self) -> Result<TransportKind, EntryError> {
        let Some(key) = self.first_key(&["type", "transportType"]) else {
            return self.infer_transport_kind();
        };
        match self.json[key].as_str() {
            Some("stdio" | "local") => Ok(TransportKind::Stdio),
            Some("http" | "streamable-http" | "streamable_http" | "streamableHttp") => {
                Ok(TransportKind::Http)
            }
            Some("sse") => Err(EntryError::SseUnsupported),
            _ => Err(EntryError::invalid_value(key, "`stdio` or `http`")),
        }
    }

    fn infer_transport_kind(&self) -> Result<TransportKind, EntryError> {
        let has_command = !self.json["command"].is_null();
        let has_url = self.first_key(&URL_KEYS).is_some();
        match (has_command, has_url) {
            (true, false) => Ok(TransportKind::Stdio),
            (false, true) => Ok(TransportKind::Http),
            (true, true) => Err(EntryError::BothCommandAndUrl),
            (false, false) => Err(EntryError::NoCommandOrUrl),
        }
    }

    /// Returns the first of `keys` that the entry has.
    fn first_key(&self, keys: &[&'static str]) -> Option<&'static str> {
        keys.iter().copied().find(|key| !self.json[key].is_null())
    }

    fn stdio_config(&mut self) -> Result<McpConfig, EntryError> {
        let (json, reader) = (self.json, &mut self.reader);
        let program = reader.path("command", &json["command"])?.into();
        let mut launch = LaunchSpec { program, ..LaunchSpec::default() };
        for (index, arg) in list("args", &json["args"])?.iter().enumerate() {
            // A `~/` stays, because it may be meant for another machine, as after `ssh`.
            launch.args.push(reader.string(&format!("args[{index}]"), arg)?.into());
        }

        for item in list("env_vars", &json["env_vars"])? {
            let name = reader.string("env_vars", item.get("name").unwrap_or(item))?;
            launch.env.extend(reader.variable(&name).map(|value| (name, value)));
        }
        for (name, value) in reader.pairs("env")? {
            reader.secrets.add(&value, format!("${{{name}}}"));
            launch.env.push((name, value));
        }
        if !json["envFile"].is_null() {
            let file = reader.path("envFile", &json["envFile"])?;
            launch.env_file = Some(reader.workspace_folder().join(file));
        }

        if !json["cwd"].is_null() {
            launch.folder = Some(reader.path("cwd", &json["cwd"])?.into());
        }
        Ok(McpConfig::new(Endpoint::Entry(launch)))
    }

    fn http_config(&mut self) -> Result<McpConfig, EntryError> {
        let url_key = self.first_key(&URL_KEYS).unwrap_or("url");
        let mut config = McpConfig::http(self.reader.string(url_key, &self.json[url_key])?);

        // Of two headers with the same name, the later one is sent.
        let mut headers =
            [self.reader.pairs("headers")?, self.reader.pairs("http_headers")?].concat();
        for (name, variable) in self.reader.pairs("env_http_headers")? {
            let value = self.reader.variable(&variable).filter(|value| !value.trim().is_empty());
            headers.extend(value.map(|value| (name, value)));
        }
        if let Some(token) = self.bearer_token()? {
            headers.push(("Authorization".into(), format!("Bearer {token}")));
        }
        for (name, value) in headers {
            config = config.header(name, value);
        }

        config.oauth = OAuthSettings::parse(self.json, &mut self.reader, &mut self.warnings)?;
        Ok(config)
    }

    fn bearer_token(&mut self) -> Result<Option<String>, EntryError> {
        let Some(key) = self.first_key(&["bearer_token_env_var", "bearer_token"]) else {
            return Ok(None);
        };
        let text = self.reader.string(key, &self.json[key])?;
        if key == "bearer_token" {
            return Ok(Some(text));
        }
        let token = self.reader.variable(&text).filter(|token| !token.is_empty());
        token.map(Some).ok_or(EntryError::UnsetTokenVariable)
    }

    fn tool_timeout(&mut self) -> Result<Option<Duration>, EntryError> {
        if let Some(limit) = self.duration("tool_timeout_sec", SECOND)? {
            return Ok(Some(limit));
        }
        if self.json["timeout"].is_null() {
            return Ok(None);
        }

        // Gemini CLI and Claude Code count milliseconds. Cline and Roo Code, whose entries often
        // have these keys, count seconds.
        let may_be_seconds = self.first_key(&["autoApprove", "alwaysAllow"]).is_some();
        let limit = self.duration("timeout", MILLISECOND).ok().flatten();
        let limit = limit.filter(|limit| *limit > MAX_UNCLEAR_TIMEOUT && !may_be_seconds);
        if limit.is_none() {
            let warning = ignored("timeout") + ", as its unit is unclear; use `tool_timeout_sec`";
            self.warnings.push(warning);
        }
        Ok(limit)
    }

    fn duration(&self, key: &str, unit: Duration) -> Result<Option<Duration>, EntryError> {
        if self.json[key].is_null() {
            return Ok(None);
        }
        let count = self.json[key].as_f64().or_else(|| self.json[key].as_str()?.parse().ok());
        let count = count.filter(|count| *count > 0.0);
        let count = count.ok_or_else(|| EntryError::invalid_value(key, "a number above 0"))?;
        let duration = Duration::try_from_secs_f64(count * unit.as_secs_f64());
        Ok(Some(duration.unwrap_or(MAX_TIMEOUT).clamp(MILLISECOND, MAX_TIMEOUT)))
    }

    fn flag(&self, key: &str) -> Result<Option<bool>, EntryError> {
        flag(key, &self.json[key])
    }
}
