//! The keys that are options too. The command line's parser reads them, so the two never differ.

use std::error::Error;

use clap::{Arg, ArgAction, Args, Command, FromArgMatches, error::ContextKind};
use serde_json::Value;

use crate::{options::AgentOptions, spelling::suggest};

/// Options about one use of an agent, and not about the agent.
const ONLY_OPTIONS: [&str; 9] = [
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
/// Keys that the reader takes itself.
const OWN: [&str; 5] = ["description", "contain_halt", "mcp_servers", "agents", "handoffs"];
const SECRET_WORDS: [&str; 6] = ["key", "token", "secret", "password", "auth", "sig"];
const SECRET_OPTIONS: [&str; 6] = ["api-key", "api_key", "apikey", "token", "secret", "password"];
const NO_SECRETS: &str = "Keys come from the environment, never from the file: set OPENAI_API_KEY or ANTHROPIC_API_KEY, or pass --header.";

pub struct Keys(Command);

impl Keys {
    pub fn new() -> Self {
        Self(AgentOptions::augment_args(Command::new("")).no_binary_name(true))
    }

    /// Whether the key takes a list, or why it is none.
    pub fn takes_list(&self, key: &str) -> Result<bool, String> {
        match self.0.get_arguments().find(|option| option.get_id() == key && key != "agent") {
            _ if key == "header" => Err(format!("A header may hold a key. {NO_SECRETS}")),
            _ if ONLY_OPTIONS.contains(&key) => {
                Err(format!("`{key}` cannot be set in a file. Pass {}.", flag(key)))
            }
            Some(option) => Ok(matches!(option.get_action(), ArgAction::Append)),
            None if key
                .split(['_', '-'])
                .any(|word| word == "apikey" || SECRET_WORDS.contains(&word))
                && !key.starts_with("max") =>
            {
                Err(format!("There is no key `{key}`. {NO_SECRETS}"))
            }
            None => Err(format!("There is no key `{key:.80}`. {}", self.nearest(key))),
        }
    }

    /// The options for these keys with their values, or what is wrong with the first bad one.
    pub fn parse(&mut self, values: &[(String, String)]) -> Result<AgentOptions, String> {
        match values.iter().find(|(key, value)| key != "redact" && holds_secret(value)) {
            Some((key, _)) if key == "database" => {
                return Err("the URL holds a password. Leave it out, and set PGPASSWORD.".into());
            }
            Some(_) => return Err(format!("the URL holds a secret. {NO_SECRETS}")),
            None => {}
        }
        let words = values.iter().map(|(key, value)| format!("{}={value}", flag(key)));
        let matches = self.0.try_get_matches_from_mut(words);
        matches.and_then(|matches| AgentOptions::from_arg_matches(&matches)).map_err(|error| {
            let choices =
                error.get(ContextKind::ValidValue).map(|all| format!("give one of: {all}"));
            error.source().map(ToString::to_string).or(choices).unwrap_or(error.kind().to_string())
        })
    }

    fn nearest(&self, key: &str) -> String {
        let options = self.0.get_arguments().map(Arg::get_id).map(|id| id.as_str());
        let known = options
            .filter(|id| !ONLY_OPTIONS.contains(id) && !matches!(*id, "agent" | "header"))
            .chain(OWN);
        suggest(key, known)
            .unwrap_or("Most keys are the options of `haltable run`, with `_` for `-`.".into())
    }
}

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

fn flag(key: &str) -> String {
    format!("--{}", key.replace('_', "-"))
}

/// Whether this is a URL with a password, or with a key in its query.
fn holds_secret(value: &str) -> bool {
    let Some((_, rest)) = value.split_once("://") else { return false };
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let user = rest.split('/').next().and_then(|authority| authority.rsplit_once('@'));
    let mut names = query.split('&').filter_map(|pair| pair.split('=').next());
    user.is_some_and(|(user, _)| user.contains(':') || value.starts_with("http"))
        || names.any(|name| SECRET_WORDS.iter().any(|word| name.to_lowercase().contains(word)))
}
