//! Finds the secrets in settings, which a stored session must not keep.

use serde_json::Value;

const SECRET_WORDS: [&str; 6] = ["key", "token", "secret", "password", "auth", "sig"];
const SECRET_OPTIONS: [&str; 6] = ["api-key", "api_key", "apikey", "token", "secret", "password"];

/// Fails if an MCP server's entry spells a secret out, since a stored session keeps the file.
pub fn refuse_secrets(entry: &Value) -> Result<(), String> {
    let is_secret = |name: &str| {
        name.to_lowercase().split(['_', '-']).any(|word| {
            SECRET_WORDS.iter().any(|secret| word.ends_with(secret))
                || matches!(word, "authorization" | "cookie")
        })
    };
    let literal =
        |value: &Value| value.as_str().filter(|text| !text.contains("${")).map(String::from);
    let mut named = ["env", "headers"].iter().filter_map(|key| entry[key].as_object()).flatten();
    let mut words = entry["args"].as_array().into_iter().flatten().chain([&entry["url"]]);
    let named = named.find(|(name, value)| is_secret(name) && literal(value).is_some());
    let place = match named.map(|(name, _)| &**name).or_else(|| secret_option(&entry["args"])) {
        Some(name) => format!("`{name}`"),
        None if words.any(|word| literal(word).is_some_and(|word| holds_secret(&word))) => {
            "A URL".into()
        }
        None => return Ok(()),
    };
    Err(format!("{place} holds a secret. Write ${{NAME}} in its place, and set that variable."))
}

/// The first option such as `--api-key` whose value is spelt out.
fn secret_option(args: &Value) -> Option<&str> {
    let args = Vec::from_iter(args.as_array()?.iter().filter_map(Value::as_str));
    args.iter().enumerate().find_map(|(at, arg)| {
        let (name, value) = arg.split_once('=').or_else(|| Some((arg, args.get(at + 1)?)))?;
        let is_secret = name.starts_with("--")
            && !name.starts_with("--no-")
            && SECRET_OPTIONS.iter().any(|end| name.to_lowercase().ends_with(end));
        (is_secret && !value.starts_with('-') && !value.contains("${")).then_some(name)
    })
}

/// Whether a key of an agent file was meant to take one. `max_token` is only misspelt.
pub fn is_secret_key(key: &str) -> bool {
    key.split(['_', '-']).any(|word| word == "apikey" || SECRET_WORDS.contains(&word))
        && !key.starts_with("max")
}

/// Whether this is a URL with a password, or with a key in its query.
pub fn holds_secret(value: &str) -> bool {
    let Some((_, rest)) = value.split_once("://") else { return false };
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let user = rest.split('/').next().and_then(|authority| authority.rsplit_once('@'));
    let mut names = query.split('&').filter_map(|pair| pair.split('=').next());
    user.is_some_and(|(user, _)| user.contains(':') || value.starts_with("http"))
        || names.any(|name| SECRET_WORDS.iter().any(|word| name.to_lowercase().contains(word)))
}

/// The URL, to be kept.
pub fn without_password(database: &str) -> String {
    let Some((scheme, rest)) = database.split_once("://") else { return database.into() };
    // A password may hold any character that its writer forgot to escape, `@` and `?` too.
    let (user, place) = match rest.rsplit_once('@') {
        Some((user, place)) if !user.split(':').next().unwrap_or_default().contains('?') => {
            (format!("{}@", user.split(':').next().unwrap_or_default()), place)
        }
        _ => (String::new(), rest),
    };
    let (place, query) = place.split_once('?').unwrap_or((place, ""));
    let query = Vec::from_iter(query.split('&').filter(|pair| !pair.contains("password=")));
    format!("{scheme}://{user}{place}?{}", query.join("&")).trim_end_matches('?').into()
}
