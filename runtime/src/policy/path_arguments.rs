//! Finds the arguments of a call that hold paths.

use std::path::{Component, Path, PathBuf};

use serde_json::Value;

use super::command::COMMAND_KEYS;

/// The arguments that hold a path, unless a tool declares others.
const DEFAULT_KEYS: [&str; 2] = ["path", "destination"];
/// An argument whose name has one of these words, or its plural, probably holds a path.
const PATH_WORDS: [&str; 15] = [
    "cwd",
    "dest",
    "destination",
    "dir",
    "directories",
    "directory",
    "dst",
    "file",
    "filename",
    "filepath",
    "folder",
    "path",
    "source",
    "src",
    "target",
];
/// An argument whose name ends in one of these words holds no path.
const TEXT_WORDS: [&str; 9] = [
    "action",
    "body",
    "content",
    "contents",
    "description",
    "encoding",
    "message",
    "text",
    "title",
];

/// What a tool has declared about the arguments that hold paths.
#[derive(Clone, Debug, Default)]
pub(crate) enum PathArguments {
    /// The tool has declared nothing, so the names of its arguments decide.
    #[default]
    Conventional,
    /// Exactly these arguments hold paths.
    Named(Vec<String>),
    /// The tool is somebody else's, so any string may be a path.
    Unknown,
}

impl PathArguments {
    /// Whether a tool with this schema has a parameter that a glob can be meant for.
    pub fn occur_in(&self, schema: &Value) -> bool {
        let mut keys = schema["properties"].as_object().into_iter().flat_map(|map| map.keys());
        keys.any(|key| match self {
            Self::Conventional => DEFAULT_KEYS.contains(&key.as_str()),
            Self::Named(_) | Self::Unknown => self.includes(key),
        })
    }

    /// Returns the call's paths, normalised.
    pub fn values(&self, arguments: &Value) -> Vec<PathBuf> {
        let strings = self.strings(arguments).into_iter();
        strings
            .map(|text| normalise(Path::new(text.strip_prefix("file://").unwrap_or(text))))
            .collect()
    }

    /// Returns the call's paths as they are written.
    pub fn strings<'a>(&self, arguments: &'a Value) -> Vec<&'a str> {
        let fields = arguments.as_object().into_iter().flatten();
        let mut pending: Vec<&Value> =
            fields.filter(|(key, _)| self.includes(key)).map(|(_, value)| value).collect();

        let mut paths = Vec::new();
        while let Some(value) = pending.pop() {
            match value {
                Value::String(text) => paths.push(text.as_str()),
                Value::Array(items) => pending.extend(items),
                Value::Object(fields) => {
                    let fields = fields.iter().filter(|(key, _)| !names_text(key));
                    pending.extend(fields.map(|(_, value)| value));
                }
                _ => {}
            }
        }
        paths
    }

    fn includes(&self, key: &str) -> bool {
        match self {
            Self::Conventional => {
                !names_text(key) && words(key).iter().any(|word| is_path_word(word))
            }
            Self::Named(names) => names.iter().any(|name| name == key),
            Self::Unknown => !names_text(key) && !COMMAND_KEYS.contains(&key),
        }
    }
}

fn is_path_word(word: &str) -> bool {
    PATH_WORDS.contains(&word.strip_suffix('s').unwrap_or(word)) || PATH_WORDS.contains(&word)
}

fn names_text(key: &str) -> bool {
    words(key).last().is_some_and(|word| TEXT_WORDS.contains(&word.as_str()))
}

/// Splits a name such as `old_text` or `oldText` into its words, in lower case.
fn words(key: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut follows_lowercase = false;
    for character in key.chars() {
        if follows_lowercase && character.is_uppercase() {
            spaced.push(' ');
        }
        follows_lowercase = character.is_lowercase();
        spaced.push(if character.is_alphabetic() { character } else { ' ' });
    }
    spaced.split_whitespace().map(str::to_lowercase).collect()
}

/// Removes each `.` from a path, and each `..` that follows a name, without asking the file system.
pub(super) fn normalise(path: &Path) -> PathBuf {
    let mut normalised = PathBuf::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir if normalised.file_name().is_some() => {
                normalised.pop();
            }
            other => normalised.push(other),
        }
    }
    normalised
}
