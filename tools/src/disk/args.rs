//! The disk tool's arguments, and their validation.
//!
//! The doc comments on [`Args`] become the descriptions in the schema that the model sees.

use std::path::Path;

use globset::{GlobBuilder, GlobSet};
use haltable::ToolError;
use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The actions of [`DiskTool`](super::DiskTool).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(description = "")]
#[allow(missing_docs, reason = "the model would be sent each comment with every request")]
#[non_exhaustive]
pub enum DiskAction {
    FileRead,
    FileWrite,
    FileCreate,
    FileDelete,
    FileMove,
    FileReplace,
    DirectoryList,
    DirectoryCreate,
    DirectoryDelete,
    DirectoryMove,
    Search,
    FileFind,
}

impl DiskAction {
    pub(super) fn is_mutating(self) -> bool {
        !matches!(self, Self::FileRead | Self::DirectoryList | Self::Search | Self::FileFind)
    }

    /// Whether the action may bring its path into being.
    pub(super) fn creates_path(self) -> bool {
        matches!(self, Self::FileWrite | Self::FileCreate | Self::DirectoryCreate)
    }
}

/// Reads, changes and searches files.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Args {
    pub action: DiskAction,
    /// Relative to the root, which is ".".
    path: String,
    /// To write or create.
    #[schemars(extend("x-haltable-actions" = [DiskAction::FileWrite, DiskAction::FileCreate]))]
    text: Option<String>,
    /// The new path, for a move.
    #[schemars(extend("x-haltable-actions" = [DiskAction::FileMove, DiskAction::DirectoryMove]))]
    destination: Option<String>,
    /// To replace. It must occur once.
    #[schemars(extend("x-haltable-actions" = [DiskAction::FileReplace]))]
    old_text: Option<String>,
    #[schemars(extend("x-haltable-actions" = [DiskAction::FileReplace]))]
    new_text: Option<String>,
    /// Several replacements, in order. All are made, or none.
    #[schemars(length(max = 1000))]
    #[schemars(extend("x-haltable-actions" = [DiskAction::FileReplace]))]
    edits: Option<Vec<EditArgs>>,
    /// Replace every match; delete a directory with its contents.
    #[schemars(extend("x-haltable-actions" = [
        DiskAction::FileReplace,
        DiskAction::DirectoryDelete,
    ]))]
    all: Option<bool>,
    /// The first line to read, from 1.
    #[schemars(extend("x-haltable-actions" = [DiskAction::FileRead]))]
    pub offset: Option<u64>,
    /// The most lines, matches or files.
    #[schemars(range(min = 1))]
    #[schemars(extend("x-haltable-actions" = [
        DiskAction::FileRead,
        DiskAction::Search,
        DiskAction::FileFind,
    ]))]
    pub limit: Option<u64>,
    #[schemars(extend("x-haltable-actions" = [DiskAction::FileRead]))]
    pub line_numbers: Option<bool>,
    /// A regex for search; a glob such as *.rs for file_find.
    #[schemars(extend("x-haltable-actions" = [DiskAction::Search, DiskAction::FileFind]))]
    pattern: Option<String>,
    /// Lines to show around each match.
    #[schemars(range(max = 1000))]
    #[schemars(extend("x-haltable-actions" = [DiskAction::Search]))]
    pub context: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
struct EditArgs {
    old_text: String,
    new_text: String,
    all: Option<bool>,
}

/// One replacement of a `file_replace`.
pub(crate) struct Edit<'a> {
    pub old: &'a str,
    pub new: &'a str,
    pub all: bool,
}

impl Args {
    pub fn validate(&self) -> Result<(), ToolError> {
        self.check_required()?;
        self.check_values()
    }

    /// Fails if an argument that the action requires is missing.
    fn check_required(&self) -> Result<(), ToolError> {
        let required = match self.action {
            DiskAction::FileWrite => vec![("`text`", &self.text)],
            DiskAction::FileMove | DiskAction::DirectoryMove => {
                vec![("`destination`", &self.destination)]
            }
            DiskAction::FileReplace if self.listed_edits().is_empty() => {
                vec![("`old_text`", &self.old_text), ("`new_text`", &self.new_text)]
            }
            DiskAction::Search | DiskAction::FileFind => vec![("`pattern`", &self.pattern)],
            _ => Vec::new(),
        };
        let missing: Vec<_> =
            required.iter().filter(|(_, value)| value.is_none()).map(|(name, _)| *name).collect();
        if missing.is_empty() {
            return Ok(());
        }

        let action = serde_json::to_string(&self.action)?;
        Err(format!("The action {action} needs {}.", missing.join(" and ")).into())
    }

    /// Fails if an argument has a value that the action cannot use.
    fn check_values(&self) -> Result<(), ToolError> {
        match self.action {
            DiskAction::FileReplace
                if !self.listed_edits().is_empty()
                    && [&self.old_text, &self.new_text]
                        .into_iter()
                        .flatten()
                        .any(|text| !text.is_empty()) =>
            {
                Err("Give either `edits`, or `old_text` and `new_text`.".into())
            }
            DiskAction::FileReplace if self.edits().iter().any(|edit| edit.old.is_empty()) => {
                Err("`old_text` is empty. Give the text to replace, or use file_write.".into())
            }
            DiskAction::FileMove | DiskAction::DirectoryMove
                if self.destination.as_deref() == Some("") =>
            {
                Err("`destination` is empty. Give the new path.".into())
            }
            DiskAction::FileWrite | DiskAction::FileCreate if self.path.ends_with('/') => {
                Err("`path` ends in `/`. Add the file's name.".into())
            }
            DiskAction::FileMove
                if self.destination.as_ref().is_some_and(|path| path.ends_with('/')) =>
            {
                Err("`destination` ends in `/`. Add the file's name.".into())
            }
            DiskAction::Search => self.pattern().map(drop),
            DiskAction::FileFind => self.glob().map(drop),
            _ => Ok(()),
        }
    }

    pub fn path(&self) -> &Path {
        Path::new(if self.path.is_empty() { "." } else { &self.path })
    }

    pub fn text(&self) -> &str {
        self.text.as_deref().unwrap_or_default()
    }

    pub fn destination(&self) -> &Path {
        Path::new(self.destination.as_deref().unwrap_or_default())
    }

    pub fn all(&self) -> bool {
        self.all == Some(true)
    }

    /// Returns the replacements of a `file_replace`, of which there is at least one.
    pub fn edits(&self) -> Vec<Edit<'_>> {
        if self.listed_edits().is_empty() {
            let old = self.old_text.as_deref().unwrap_or_default();
            let new = self.new_text.as_deref().unwrap_or_default();
            return vec![Edit { old, new, all: self.all() }];
        }
        let edits = self.listed_edits().iter().map(|edit| Edit {
            old: &edit.old_text,
            new: &edit.new_text,
            all: edit.all.unwrap_or(self.all()),
        });
        edits.collect()
    }

    fn listed_edits(&self) -> &[EditArgs] {
        self.edits.as_deref().unwrap_or_default()
    }

    /// Returns the glob of a `file_find`. As in a `.gitignore`, one without a slash matches at any
    /// depth.
    pub fn glob(&self) -> Result<GlobSet, ToolError> {
        let glob = match self.pattern.as_deref().unwrap_or_default() {
            "" => return Err("`pattern` is empty. Give a glob, such as `*`.".into()),
            glob if glob.ends_with('/') => format!("{glob}**"),
            glob if glob.contains('/') => glob.into(),
            name => format!("**/{name}"),
        };
        let glob = GlobBuilder::new(glob.trim_start_matches("./")).literal_separator(true).build();
        let glob =
            glob.map_err(|error| format!("`pattern` is no valid glob: {}.", error.kind()))?;
        // Unlike a single matcher, a set reports a glob that is too large, and does not panic.
        let set = GlobSet::builder().add(glob).build();
        Ok(set.map_err(|_| "`pattern` is too complex. Give a shorter glob.")?)
    }

    pub fn pattern(&self) -> Result<Regex, ToolError> {
        let regex = Regex::new(self.pattern.as_deref().unwrap_or_default());
        Ok(regex.map_err(|error| {
            format!("`pattern` is no valid regex. Escape what is meant literally. {error}")
        })?)
    }
}
