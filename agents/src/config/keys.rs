//! Checks the keys of an agent file that are [`Settings`], one value at a time.

use haltable::{__private::suggest, model::OpenAi};
use serde::de::Error;
use serde_json::{Map, Value};

use super::secrets::{holds_secret, is_secret_key};
use crate::{
    catalog::{offered_tools, resolve_tool, rules::ToolNames, sample_tool},
    spec::{AgentSpec, deserialize::ValueError, error::ConfigError, settings::Settings},
};

/// The command-line options that a file cannot set. They describe one invocation, not the agent.
const OPTIONS_ONLY: [&str; 9] = [
    "session",
    "store",
    "no_store",
    "reset_rules",
    "root",
    "yes",
    "json",
    "chromium",
    "mcp_config",
];
/// The keys that are fields of [`AgentSpec`] itself. They serve only as hints for a misspelt key.
const AGENT_KEYS: [&str; 8] = [
    "instructions",
    "output_schema",
    "description",
    "contain_halt",
    "mcp_servers",
    "agents",
    "handoffs",
    "standing",
];
const NO_SECRETS: &str = "Keys come from the environment, never from the file: set OPENAI_API_KEY or ANTHROPIC_API_KEY, set `api_key_command`, or pass --header.";

/// Fails unless the key is a setting that a file may have.
pub fn check_name(key: &str) -> Result<(), ConfigError> {
    let mut known = Settings::key_names();
    known.retain(|name| !OPTIONS_ONLY.contains(name));
    if known.contains(&key) {
        return Ok(());
    }

    let message = if key == "header" {
        format!("A header may hold a key. {NO_SECRETS}")
    } else if OPTIONS_ONLY.contains(&key) {
        format!("`{key}` cannot be set in a file. Pass --{}.", key.replace('_', "-"))
    } else if is_secret_key(key) {
        format!("There is no key `{key}`. {NO_SECRETS}")
    } else {
        let hint = suggest(key, known.into_iter().chain(AGENT_KEYS)).unwrap_or_else(|| {
            "Most keys are the options of `haltable run`, with `_` for `-`.".into()
        });
        format!("There is no key `{key:.80}`. {hint}")
    };
    Err(ConfigError::new(message))
}

/// Whether a setting takes a list of any length, whose items can be checked one by one.
pub fn takes_list(key: &str) -> bool {
    settings_with(key, Value::Array(Vec::new())).is_ok()
}

/// Checks the value of one of an agent's settings or, if it takes a list, one item of the value.
pub fn check_value(key: &str, value: &Value, agent: &AgentSpec) -> Result<(), ConfigError> {
    let is_item = takes_list(key);
    let whole = if is_item { Value::Array(vec![value.clone()]) } else { value.clone() };
    let checked = refuse_secret(key, value)
        .and_then(|()| settings_with(key, whole))
        .and_then(|settings| check_meaning(&settings, agent).map_err(ValueError::custom));

    checked.map_err(|error| {
        ConfigError::new(match error {
            ValueError::WrongType if is_item => format!("`{key}` takes a list of texts."),
            ValueError::WrongType => format!("`{key}` takes one text or number."),
            ValueError::Invalid(cause) => format!("In `{key}`: {cause}"),
        })
    })
}

/// Deserialises the settings of a file that has only this key.
fn settings_with(key: &str, value: Value) -> Result<Settings, ValueError> {
    let mut keys = Map::new();
    keys.insert(key.into(), value);
    Settings::from_keys(&keys)
}

/// Fails if the value holds a secret, since a stored session keeps the text of its file.
fn refuse_secret(key: &str, value: &Value) -> Result<(), ValueError> {
    // A pattern for `redact` is meant to look like a secret.
    if key == "redact" || !value.as_str().is_some_and(holds_secret) {
        return Ok(());
    }
    Err(ValueError::Invalid(if key == "database" {
        "the connection string holds a password. Leave it out, and set PGPASSWORD.".into()
    } else {
        format!("the URL holds a secret. {NO_SECRETS}")
    }))
}

/// Finds errors that deserialising cannot, such as an unknown tool or an invalid URL. It builds a
/// throwaway tool and model client to have them validate their settings.
fn check_meaning(settings: &Settings, agent: &AgentSpec) -> Result<(), ConfigError> {
    offered_tools(&settings.tools)?;

    let names = ToolNames::declared_by(agent);
    names.rules(&settings.approval)?;
    names.tool_choice(settings.tool_choice.as_deref())?;

    let per_tool = &settings.tools.per_tool;
    if !per_tool.allow_host.is_empty() || !per_tool.redact.is_empty() {
        sample_tool(resolve_tool("inspect")?, &settings.tools)?;
    }
    if let Some(url) = &settings.model.base_url {
        OpenAi::builder("any").base_url(url).api_key("any").build()?;
    }
    Ok(())
}
