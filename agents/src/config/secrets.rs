//! Finds secrets in an agent file. It must hold none, because a stored session keeps its text.

use haltable::__private::{SECRET_WORDS, is_secret_name};
use serde_json::Value;

use crate::spec::{connection_string::has_password_pair, error::ConfigError};

/// The endings of a program's options that take a secret.
const SECRET_OPTIONS: [&str; 6] = ["api-key", "api_key", "apikey", "token", "secret", "password"];

/// Fails if an MCP server's entry spells a secret out, instead of naming a variable.
pub fn refuse_secrets_in_server(entry: &Value) -> Result<(), ConfigError> {
    let holder = match secret_variable_or_header(entry).or_else(|| secret_option(&entry["args"])) {
        Some(name) => format!("`{name}`"),
        None if has_secret_url(entry) => "A URL or connection string".into(),
        None => return Ok(()),
    };
    Err(ConfigError::new(format!(
        "{holder} holds a secret. Write ${{NAME}} in its place, and set that variable."
    )))
}

/// Returns the name of the first variable, header or key that is a secret and is spelt out.
fn secret_variable_or_header(entry: &Value) -> Option<&str> {
    let is_secret = |name: &str| {
        name.to_lowercase().split(['_', '-']).any(|word| {
            SECRET_WORDS.iter().any(|secret| word.ends_with(secret)) || word == "authorization"
        })
    };
    let pairs_of = |keys: &'static [&'static str]| {
        keys.iter().filter_map(move |key| entry[*key].as_object()).flatten()
    };
    let variables =
        pairs_of(&["env", "headers", "http_headers"]).filter(|(name, _)| is_secret(name));
    let client_secrets =
        pairs_of(&["auth", "oauth"]).filter(|(name, _)| name.to_lowercase().ends_with("secret"));
    let token = entry.as_object().and_then(|keys| keys.get_key_value("bearer_token"));

    variables
        .chain(client_secrets)
        .chain(token)
        .find(|(_, value)| literal(value).is_some())
        .map(|(name, _)| name.as_str())
}

/// Returns the first option such as `--api-key` whose value is spelt out.
fn secret_option(args: &Value) -> Option<&str> {
    let args: Vec<_> = args.as_array()?.iter().filter_map(Value::as_str).collect();
    args.iter().enumerate().find_map(|(index, arg)| {
        let (name, value) = arg.split_once('=').or_else(|| Some((arg, args.get(index + 1)?)))?;
        let is_secret = name.starts_with("--")
            && !name.starts_with("--no-")
            && SECRET_OPTIONS.iter().any(|ending| name.to_lowercase().ends_with(ending));
        (is_secret && !value.starts_with('-') && !value.contains("${")).then_some(name)
    })
}

fn has_secret_url(entry: &Value) -> bool {
    let args = entry["args"].as_array().into_iter().flatten();
    args.chain([&entry["url"]]).filter_map(literal).any(holds_secret)
}

/// Returns the text of a string that refers to no variable.
fn literal(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.contains("${"))
}

/// Whether an unknown key was meant to take a secret. A key such as `max_token` is only misspelt.
pub fn is_secret_key(key: &str) -> bool {
    key.split(['_', '-']).any(|word| word == "apikey" || SECRET_WORDS.contains(&word))
        && !key.starts_with("max")
}

/// Whether the text is a URL or a connection string with a password, or a URL with a key in its query.
pub fn holds_secret(text: &str) -> bool {
    // A rule such as `eval(grep password=*)` is no connection string, as it starts with no keyword.
    let before_equals = text.split('=').next().unwrap_or_default();
    let starts_with_keyword =
        before_equals.chars().all(|c| c.is_alphanumeric() || " _:".contains(c));
    if starts_with_keyword && has_password_pair(text) {
        return true;
    }

    let Some((_, after_scheme)) = text.split_once("://") else { return false };
    let (address, query) = after_scheme.split_once('?').unwrap_or((after_scheme, ""));
    let authority = address.split('/').next().unwrap_or_default();
    // In an HTTP URL, a user without a password may itself be a token.
    let has_credentials = authority
        .rsplit_once('@')
        .is_some_and(|(user, _)| user.contains(':') || text.starts_with("http"));
    let mut parameters = query.split('&').filter_map(|pair| pair.split('=').next());
    has_credentials || parameters.any(is_secret_name)
}
