//! Reads the values of a JSON entry, and expands the variables in them.

use std::{
    env,
    ffi::OsString,
    path::{MAIN_SEPARATOR_STR, Path, PathBuf},
};

use serde_json::Value;

use super::secrets::Secrets;
use crate::mcp::client::error::EntryError;

/// The kinds of `${KIND:...}` whose values only a running editor knows.
const EDITOR_KINDS: [&str; 3] = ["command", "config", "workspaceFolder"];

/// Reads values of one entry. In each method, `key` names the value in errors.
pub(super) struct ValueReader<'a> {
    entry: &'a Value,
    /// The values found so far that must be redacted from errors.
    pub secrets: Secrets,
}

impl<'a> ValueReader<'a> {
    pub fn new(entry: &'a Value) -> Self {
        Self { entry, secrets: Secrets::default() }
    }

    /// Returns `value` as a string, with its variables expanded.
    pub fn string(&mut self, key: &str, value: &Value) -> Result<String, EntryError> {
        match value {
            Value::String(text) if self.entry["expandVariables"] == false => Ok(text.clone()),
            Value::String(text) => self.expand(key, text),
            Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
            _ => Err(EntryError::invalid_value(key, "a string")),
        }
    }

    /// Like [`string`](Self::string), but a `~/` at the start also stands for the home folder.
    pub fn path(&mut self, key: &str, value: &Value) -> Result<OsString, EntryError> {
        let text = self.string(key, value)?;
        Ok(match text.strip_prefix("~/").zip(env::home_dir()) {
            Some((rest, home)) => home.join(rest).into(),
            None => text.into(),
        })
    }

    /// Returns the names and strings of the entry's object `key`, except for those that are null.
    pub fn pairs(&mut self, key: &str) -> Result<Vec<(String, String)>, EntryError> {
        match &self.entry[key] {
            Value::Null => Ok(Vec::new()),
            Value::Object(pairs) => pairs
                .iter()
                .filter(|(_, value)| !value.is_null())
                .map(|(name, value)| {
                    Ok((name.clone(), self.string(&format!("{key}.{name}"), value)?))
                })
                .collect(),
            _ => Err(EntryError::invalid_value(key, "an object of names and strings")),
        }
    }

    /// Returns a variable of the host, if it is set.
    pub fn variable(&mut self, name: &str) -> Option<String> {
        let value = env::var(name).ok()?;
        self.secrets.add(&value, format!("${{{name}}}"));
        Some(value)
    }

    /// Returns the folder that `${workspaceFolder}` stands for.
    pub fn workspace_folder(&self) -> PathBuf {
        match self.entry["workspaceFolder"].as_str() {
            Some(folder) => folder.into(),
            None => env::current_dir().unwrap_or_else(|_| ".".into()),
        }
    }

    fn expand(&mut self, key: &str, mut rest: &str) -> Result<String, EntryError> {
        let mut expanded = String::new();
        while let Some((before, after)) = rest.split_once("${")
            && let Some((expression, after)) = after.split_once('}')
        {
            expanded += before;
            expanded += &self.evaluate(key, expression)?;
            rest = after;
        }
        Ok(expanded + rest)
    }

    /// Returns the value of `${expression}`.
    fn evaluate(&mut self, key: &str, expression: &str) -> Result<String, EntryError> {
        let (name, default) = match expression.split_once(":-") {
            Some((name, default)) => (name, Some(default)),
            None => (expression, None),
        };
        if let Some(value) = self.editor_variable(name) {
            return Ok(value);
        }

        let name = match name.split_once(':') {
            Some(("env", name)) => name,
            Some(("input", id)) => return self.input(key, id),
            Some((kind, _)) if EDITOR_KINDS.contains(&kind) => {
                return Err(EntryError::EditorVariable { key: key.into(), kind: kind.into() });
            }
            _ => name,
        };
        if !is_variable_name(name) {
            // The expression is left as it is, because it may be meant for a shell.
            return Ok(format!("${{{expression}}}"));
        }

        // As in a shell, the default also replaces a value that is empty.
        let value = self.variable(name).filter(|value| !value.is_empty() || default.is_none());
        value
            .or(default.map(String::from))
            // Claude Code sets this variable itself.
            .or_else(|| (name == "CLAUDE_PROJECT_DIR").then(|| text_of(&self.workspace_folder())))
            .ok_or_else(|| EntryError::UnsetVariable { key: key.into(), name: name.into() })
    }

    /// Returns the value of a variable that VS Code, Cursor or Gemini CLI defines.
    fn editor_variable(&self, name: &str) -> Option<String> {
        let basename = || text_of(self.workspace_folder().file_name().unwrap_or_default().as_ref());
        match name {
            "workspaceFolder" | "workspaceRoot" | "workspacePath" | "cwd" => {
                Some(text_of(&self.workspace_folder()))
            }
            "workspaceFolderBasename" => Some(basename()),
            "userHome" => Some(text_of(&env::home_dir()?)),
            "pathSeparator" | "/" => Some(MAIN_SEPARATOR_STR.into()),
            // A workspace of several folders names the one that it means.
            _ => (name.strip_prefix("workspaceFolder:")? == basename())
                .then(|| text_of(&self.workspace_folder())),
        }
    }

    /// Returns the value of `${input:id}`. VS Code would ask for it, so here it comes from a
    /// variable, or else is the input's default.
    fn input(&mut self, key: &str, id: &str) -> Result<String, EntryError> {
        let suffix = id.replace(|c: char| !c.is_ascii_alphanumeric(), "_").to_ascii_uppercase();
        let variable = format!("MCP_INPUT_{suffix}");
        let mut inputs = self.entry["inputs"].as_array().into_iter().flatten();
        let default = inputs.find(|input| input["id"] == id).and_then(|it| it["default"].as_str());

        self.variable(&variable)
            .or(default.map(String::from))
            .ok_or_else(|| EntryError::UnsetInput { key: key.into(), id: id.into(), variable })
    }
}

pub(super) fn flag(key: &str, value: &Value) -> Result<Option<bool>, EntryError> {
    match value {
        Value::Null => Ok(None),
        Value::Bool(flag) => Ok(Some(*flag)),
        _ => Err(EntryError::invalid_value(key, "true or false")),
    }
}

/// Returns the items of a list, of which there are none if `value` is null.
pub(super) fn list<'a>(key: &str, value: &'a Value) -> Result<&'a [Value], EntryError> {
    match value {
        Value::Null => Ok(&[]),
        Value::Array(items) => Ok(items),
        _ => Err(EntryError::invalid_value(key, "a list of strings")),
    }
}

fn is_variable_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

fn text_of(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}
