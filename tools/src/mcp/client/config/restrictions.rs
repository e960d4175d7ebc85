//! Parses the keys of a JSON entry that restrict its server, as other clients spell them.
//!
//! Keys are compared in lower case and without `_` and `-`, because clients differ in those.

use serde_json::{Map, Value};

use super::filter::ToolFilter;
use crate::mcp::client::error::EntryError;

/// The keys that list the allowed tools in Gemini CLI, in Codex, and in several libraries. Copilot
/// CLI's `tools` is handled separately.
const INCLUDE_KEYS: [&str; 3] = ["includetools", "enabledtools", "allowedtools"];
/// The keys that list the forbidden tools in Gemini CLI; in Codex, Kiro, Roo Code and Windsurf; and
/// in Claude.
const EXCLUDE_KEYS: [&str; 3] = ["excludetools", "disabledtools", "disallowedtools"];
/// Keys that are safe to ignore: they describe a server, concern an editor, or only skip approvals.
const HARMLESS_KEYS: [&str; 19] = [
    "alwaysallow",
    "autoapprove",
    "comment",
    "description",
    "dev",
    "displayname",
    "gallery",
    "icon",
    "id",
    "name",
    "notes",
    "required",
    "source",
    "startupreadiness",
    "supportsparalleltoolcalls",
    "title",
    "trust",
    "version",
    "watchpaths",
];
/// A key with one of these words forbids something, unless it is false or empty.
const FORBIDDING_WORDS: [&str; 11] = [
    "approval", "block", "confirm", "denied", "deny", "disable", "disallow", "exclude", "readonly",
    "restrict", "sandbox",
];
/// A key with one of these words says what is permitted, and so restricts unless it is true.
const PERMITTING_WORDS: [&str; 9] = [
    "access",
    "allow",
    "enable",
    "filter",
    "include",
    "permission",
    "policy",
    "tools",
    "whitelist",
];
/// Codex's approval modes that are no stricter than this client already is.
const SUPPORTED_APPROVAL_MODES: [&str; 3] = ["auto", "writes", "approve"];

#[derive(Clone, Default)]
pub(crate) struct Restrictions {
    pub filter: ToolFilter,
    /// The keys that restrict the server in a way that cannot be enforced.
    pub unsupported: Vec<String>,
    /// Warnings about what is ignored, each as a phrase that follows the server's name.
    pub warnings: Vec<String>,
}

impl Restrictions {
    /// Parses all keys of `entry`, except for the `known` ones that the caller handles.
    pub fn parse(entry: &Map<String, Value>, known: &[&str]) -> Result<Self, EntryError> {
        let mut restrictions = Self::default();
        for (key, value) in entry {
            if !known.contains(&key.as_str()) && !value.is_null() {
                restrictions.add(key, value)?;
            }
        }
        Ok(restrictions)
    }

    fn add(&mut self, key: &str, value: &Value) -> Result<(), EntryError> {
        match (normalize(key).as_str(), value) {
            // Codex has a table of settings for each tool under this key.
            ("tools", Value::Object(tools)) => {
                if !tools.values().all(is_supported_tool_table) {
                    self.unsupported.push(key.into());
                }
            }
            ("tools", _) => self.include(key, value)?,
            (name, _) if INCLUDE_KEYS.contains(&name) => self.include(key, value)?,
            (name, _) if EXCLUDE_KEYS.contains(&name) => self.exclude(key, value)?,
            ("defaulttoolsapprovalmode", _) => {
                if !is_supported_approval_mode(value) {
                    self.unsupported.push(key.into());
                }
            }
            // Codex would run the server somewhere other than on this machine.
            ("environmentid" | "experimentalenvironment", _) => {
                if value != "local" {
                    self.unsupported.push(key.into());
                }
            }
            (name, _) if HARMLESS_KEYS.contains(&name) => {}
            (name, _) => self.add_unknown(key, name, value),
        }
        Ok(())
    }

    fn include(&mut self, key: &str, value: &Value) -> Result<(), EntryError> {
        let names = tool_names(key, value)?;
        if names.iter().any(|name| without_arguments(name) != *name) {
            self.warnings.push(format!(
                "has a `name(arguments)` in `{key}`, which offers that tool with any arguments; narrow it with a rule"
            ));
        }
        self.filter.included.push(names.into_iter().map(without_arguments).collect());
        Ok(())
    }

    fn exclude(&mut self, key: &str, value: &Value) -> Result<(), EntryError> {
        let names: Vec<_> = tool_names(key, value)?.into_iter().map(without_arguments).collect();
        if names.iter().any(|name| ToolFilter::is_unsupported_pattern(name)) {
            self.unsupported.push(key.into());
        }
        self.filter.excluded.extend(names);
        Ok(())
    }

    /// Judges an unknown key by the words in it. It is unsupported if it seems to restrict the
    /// server, and is otherwise ignored, with a warning if it might matter.
    fn add_unknown(&mut self, key: &str, normalized: &str, value: &Value) {
        let has_any = |words: &[&str]| words.iter().any(|word| normalized.contains(word));

        if has_any(&FORBIDDING_WORDS) {
            let is_off = *value == false || value.as_array().is_some_and(Vec::is_empty);
            if !is_off {
                self.unsupported.push(key.into());
            }
            return;
        }

        let permits = has_any(&PERMITTING_WORDS) || matches!(normalized, "active" | "isactive");
        if permits && *value != true {
            self.unsupported.push(key.into());
        } else {
            self.warnings.push(ignored(key));
        }
    }
}

/// Returns a key in the form in which keys are compared.
pub(super) fn normalize(key: &str) -> String {
    key.to_lowercase().replace(['_', '-'], "")
}

/// Returns the warning about a key that has no effect.
pub(super) fn ignored(key: &str) -> String {
    format!("has the key `{key:.80}`, which is ignored")
}

fn tool_names<'a>(key: &str, value: &'a Value) -> Result<Vec<&'a str>, EntryError> {
    let names = match value {
        Value::String(all) if all == "*" => Some(vec!["*"]),
        Value::Array(names) => names.iter().map(Value::as_str).collect(),
        _ => None,
    };
    names.ok_or_else(|| EntryError::invalid_value(key, "a list of the names of tools"))
}

/// Strips the arguments from `name(arguments)`, which Gemini CLI takes to mean the whole tool.
fn without_arguments(name: &str) -> String {
    let call = name.split_once('(').filter(|(tool, rest)| !tool.is_empty() && rest.ends_with(')'));
    call.map_or(name, |(tool, _)| tool).into()
}

fn is_supported_tool_table(settings: &Value) -> bool {
    settings.as_object().is_some_and(|settings| {
        settings
            .iter()
            .all(|(key, value)| key == "approval_mode" && is_supported_approval_mode(value))
    })
}

fn is_supported_approval_mode(mode: &Value) -> bool {
    SUPPORTED_APPROVAL_MODES.iter().any(|supported| mode == supported)
}
