//! Parses the keys of a JSON entry that configure OAuth, as other clients spell them.

use serde_json::Value;

use super::{
    restrictions::{ignored, normalize},
    values::{ValueReader, flag, list},
};
use crate::mcp::client::error::EntryError;

/// How to get tokens for a server. Whatever is not set here is discovered.
#[derive(Clone, Default)]
pub(crate) struct OAuthSettings {
    pub is_disabled: bool,
    /// Whether the host gets tokens in its own name, so that nobody signs in.
    pub uses_client_credentials: bool,
    pub client_id: Option<String>,
    pub client_secret: Option<String>,
    pub scopes: Vec<String>,
    pub redirect_uri: Option<String>,
    pub issuer: Option<String>,
    pub metadata_url: Option<String>,
    pub authorization_url: Option<String>,
    pub token_url: Option<String>,
    /// How the client's secret is sent, such as `client_secret_post`.
    pub auth_method: Option<String>,
}

impl OAuthSettings {
    /// Parses `oauth`, Cursor's `auth` and Codex's `scopes`. Each key that is ignored gets a warning.
    pub(super) fn parse(
        entry: &Value,
        reader: &mut ValueReader<'_>,
        warnings: &mut Vec<String>,
    ) -> Result<Self, EntryError> {
        let mut settings = Self::default();
        settings.set("scopes", "scopes", &entry["scopes"], reader)?;

        for table in ["auth", "oauth"] {
            match &entry[table] {
                Value::Null => {}
                Value::Bool(is_enabled) => settings.is_disabled = !is_enabled,
                Value::String(kind) if kind == "oauth" => {}
                Value::Object(keys) => {
                    for (name, value) in keys {
                        let key = format!("{table}.{name}");
                        if !settings.set(&key, name, value, reader)? {
                            warnings.push(ignored(&key));
                        }
                    }
                }
                _ => warnings.push(ignored(table)),
            }
        }

        if let Some(secret) = &settings.client_secret {
            reader.secrets.add(secret, "[hidden]");
            haltable::add_secret(secret);
        }
        let needs_secret = settings.uses_client_credentials;
        match (&settings.client_id, &settings.client_secret) {
            (_, None) if needs_secret => Err(EntryError::MissingKey("oauth.clientSecret")),
            (None, Some(_)) => Err(EntryError::MissingKey("oauth.clientId")),
            _ => Ok(settings),
        }
    }

    /// Sets the setting `name`, which `key` names in errors. Returns false if there is none such.
    fn set(
        &mut self,
        key: &str,
        name: &str,
        value: &Value,
        reader: &mut ValueReader<'_>,
    ) -> Result<bool, EntryError> {
        if value.is_null() {
            return Ok(true);
        }
        let mut text = || reader.string(key, value).map(|text| (!text.is_empty()).then_some(text));

        match normalize(name).as_str() {
            "enabled" => self.is_disabled = flag(key, value)? == Some(false),
            "clientid" => self.client_id = text()?,
            "clientsecret" => self.client_secret = text()?,
            "redirecturi" | "callbackurl" => self.redirect_uri = text()?,
            "issuer" | "authorizationserverissuer" => self.issuer = text()?,
            "authservermetadataurl" => self.metadata_url = text()?,
            "authorizationurl" => self.authorization_url = text()?,
            "tokenurl" => self.token_url = text()?,
            "tokenendpointauthmethod" => self.auth_method = text()?,
            "granttype" => {
                self.uses_client_credentials = match text()?.as_deref() {
                    Some("client_credentials") => true,
                    Some("authorization_code") => false,
                    _ => {
                        let expected = "`authorization_code` or `client_credentials`";
                        return Err(EntryError::invalid_value(key, expected));
                    }
                };
            }
            "callbackport" => {
                let port = text()?.and_then(|port| port.parse::<u16>().ok());
                let port = port.filter(|port| *port > 0);
                let port = port.ok_or_else(|| EntryError::invalid_value(key, "a port's number"))?;
                // The URI must be the one that was registered for Codex, or else for Claude Code.
                let host = if name == "callback_port" { "127.0.0.1" } else { "localhost" };
                self.redirect_uri.get_or_insert(format!("http://{host}:{port}/callback"));
            }
            "scope" | "scopes" => {
                let items =
                    if value.is_string() { std::slice::from_ref(value) } else { list(key, value)? };
                for item in items {
                    let scopes = reader.string(key, item)?;
                    self.scopes.extend(scopes.split_whitespace().map(String::from));
                }
            }
            _ => return Ok(false),
        }
        Ok(true)
    }
}
