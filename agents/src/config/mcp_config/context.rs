//! Writes into each entry what only its file knows, so that the entry can be read by itself.

use std::{
    env,
    ffi::OsStr,
    path::{Path, PathBuf, absolute},
};

use serde_json::{Map, Value, json};

use super::file::take_setting;

/// The folders in which clients keep their settings, at the top of a project or of the home folder.
const CLIENT_FOLDERS: [&str; 5] = [".claude", ".codex", ".cursor", ".gemini", ".vscode"];
/// The folders of Gemini CLI's settings: a user's or a project's, and the system's on Linux and macOS.
const GEMINI_FOLDERS: [&str; 3] = [".gemini", "gemini-cli", "GeminiCli"];
const CLAUDE_FILES: [&str; 3] = [".claude.json", ".mcp.json", "claude_desktop_config.json"];
/// Codex's settings for all servers, each with its name in a server's `oauth`.
const OAUTH_KEYS: [(&str, &str); 2] =
    [("mcp_oauth_callback_port", "callback_port"), ("mcp_oauth_callback_url", "callback_url")];

/// What a file says about all of its entries.
pub struct FileContext {
    workspace_folder: PathBuf,
    /// The values that VS Code would ask for.
    inputs: Option<Value>,
    oauth: Map<String, Value>,
    client: Client,
}

/// The client that a file is for, which decides what some of its values mean.
#[derive(Clone, Copy)]
enum Client {
    /// `$NAME` is a variable wherever it stands, and `timeout` is in milliseconds.
    Gemini,
    /// An argument may start with `~/`.
    VsCode,
    /// Claude, Cursor or Codex, which take `$NAME` and `~/` literally.
    Literal,
    /// The file may be a copy of any client's.
    Unknown,
}

impl Client {
    fn of(file: &Path, folder_name: &OsStr, settings: &Value) -> Self {
        let is_among = |names: &[&str], name: &OsStr| names.iter().any(|known| name == *known);
        let vs_code_servers =
            [&settings["servers"], &settings["mcp"]["servers"], &settings["mcp.servers"]];
        if is_among(&GEMINI_FOLDERS, folder_name) {
            Self::Gemini
        } else if vs_code_servers.into_iter().any(Value::is_object) {
            Self::VsCode
        } else if is_among(&CLIENT_FOLDERS, folder_name)
            || is_among(&CLAUDE_FILES, file.file_name().unwrap_or_default())
            || settings["mcp_servers"].is_object()
        {
            Self::Literal
        } else {
            Self::Unknown
        }
    }
}

impl FileContext {
    /// Removes from the settings of `file` those that concern all of its entries.
    pub fn take(file: &Path, root: &Path, settings: &mut Value) -> Self {
        let file = absolute(file).unwrap_or(file.into());
        let folder_name = file.parent().and_then(Path::file_name).unwrap_or_default();
        let client = Client::of(&file, folder_name, settings);
        let take_oauth =
            |(key, name): (&str, &str)| Some((name.into(), take_setting(settings, key)?));

        Self {
            oauth: OAUTH_KEYS.into_iter().filter_map(take_oauth).collect(),
            inputs: take_setting(settings, "inputs")
                .or_else(|| take_setting(settings, "mcp.inputs")),
            workspace_folder: project_of(&file, folder_name).unwrap_or(root.into()),
            client,
        }
    }

    pub fn apply(&self, entry: &mut Value) {
        let Some(keys) = entry.as_object_mut() else { return };
        for (key, value) in keys.iter_mut() {
            match (self.client, key.as_str()) {
                (Client::Gemini, _) => edit_strings(value, &|text| *text = brace_variables(text)),
                (Client::VsCode, "args") => edit_strings(value, &name_home_folder),
                (Client::Unknown, "env" | "headers") => edit_strings(value, &brace_whole_variable),
                _ => {}
            }
        }
        if matches!(self.client, Client::Gemini)
            && let Some(milliseconds) = keys.get("timeout").and_then(Value::as_f64)
            && milliseconds > 0.0
        {
            keys.entry("tool_timeout_sec").or_insert(json!(milliseconds / 1000.0));
        }

        keys.entry("workspaceFolder").or_insert(self.workspace_folder.to_string_lossy().into());
        if let Some(inputs) = &self.inputs {
            keys.entry("inputs").or_insert(inputs.clone());
        }
        if !self.oauth.is_empty()
            && keys.contains_key("url")
            && let Some(oauth) = keys.entry("oauth").or_insert(json!({})).as_object_mut()
            && !OAUTH_KEYS.iter().any(|(_, name)| oauth.contains_key(*name))
        {
            oauth.extend(self.oauth.clone());
        }
    }
}

/// Returns the project that a file belongs to, if its place says so. A file in the home folder is
/// for every project.
fn project_of(file: &Path, folder_name: &OsStr) -> Option<PathBuf> {
    let project = if CLIENT_FOLDERS.iter().any(|name| folder_name == *name) {
        file.parent()?.join("..")
    } else {
        file.parent().filter(|_| file.ends_with(".mcp.json"))?.into()
    };
    let home = env::home_dir().and_then(|home| home.canonicalize().ok());
    project.canonicalize().ok().filter(|project| Some(project) != home.as_ref())
}

fn edit_strings(value: &mut Value, edit: &dyn Fn(&mut String)) {
    match value {
        Value::String(text) => edit(text),
        Value::Array(items) => items.iter_mut().for_each(|item| edit_strings(item, edit)),
        Value::Object(keys) => keys.values_mut().for_each(|value| edit_strings(value, edit)),
        _ => {}
    }
}

/// Turns each `$NAME` into `${NAME}`, if that variable is set.
fn brace_variables(text: &str) -> String {
    let mut parts = text.split('$');
    let mut braced = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (name, rest) = part.split_at(part.find(ends_name).unwrap_or(part.len()));
        if !name.is_empty() && env::var_os(name).is_some() {
            braced += &format!("${{{name}}}{rest}");
        } else {
            braced += &format!("${part}");
        }
    }
    braced
}

/// Does the same for a value that is only `$NAME` or `Bearer $NAME`, which nobody means literally.
fn brace_whole_variable(text: &mut String) {
    let word = text.strip_prefix("Bearer ").unwrap_or(text);
    if word.strip_prefix('$').is_some_and(|name| !name.contains(ends_name)) {
        *text = brace_variables(text);
    }
}

fn name_home_folder(text: &mut String) {
    if text.starts_with("~/") {
        text.replace_range(..1, "${userHome}");
    }
}

fn ends_name(c: char) -> bool {
    !c.is_ascii_alphanumeric() && c != '_'
}
