//! Matches a rule's pattern against a call's paths or its shell command.
//!
//! Doubt is always resolved towards safety. A rule that allows needs [`Pattern::surely_matches`],
//! and any other rule needs only [`Pattern::may_match`].

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
};

use globset::{GlobBuilder, GlobMatcher};
use serde_json::Value;

use super::{
    command::{COMMAND_KEYS, CommandPattern, PlainCommands, has_code},
    footprint::Subject,
    path_arguments::PathArguments,
    uri::UriPattern,
};

/// The most names in a path that are searched for a match. A longer path is in doubt.
const MAX_COMPONENTS: usize = 128;

/// A glob for paths, or the first words of a command. The call's arguments decide which it is.
#[derive(Clone, Debug)]
pub(crate) struct Pattern {
    pub text: String,
    /// The text as a glob. It need not be a valid one if it is meant for commands.
    glob: Result<GlobMatcher, globset::Error>,
    command: CommandPattern,
    uri: Option<UriPattern>,
}

/// Why a pattern can match no call of a tool.
#[derive(Debug, thiserror::Error)]
pub(crate) enum PatternError {
    #[error("It is no glob: {0}.")]
    InvalidGlob(globset::ErrorKind),
    #[error("The tool takes no path and no command.")]
    NothingToMatch,
    #[error("It is not one simple command.")]
    NotSimpleCommand,
}

impl Pattern {
    pub fn new(text: String) -> Self {
        // A path is matched without a slash at its end, so `private/` means the folder `private`.
        let glob = text.trim_start_matches("./");
        let glob = glob.strip_suffix('/').filter(|rest| !rest.is_empty()).unwrap_or(glob);
        let glob = GlobBuilder::new(glob).literal_separator(true).build();
        Self {
            glob: glob.map(|glob| glob.compile_matcher()),
            command: CommandPattern::new(&text),
            uri: UriPattern::new(&text),
            text,
        }
    }

    /// Checks that the pattern can match some call of a tool with this schema.
    pub fn check(&self, schema: &Value, paths: &PathArguments) -> Result<(), PatternError> {
        let takes_command = COMMAND_KEYS.iter().any(|key| schema["properties"].get(key).is_some());
        if takes_command && self.command.is_valid() {
            return Ok(());
        }
        match &self.glob {
            Ok(_) if paths.occur_in(schema) => Ok(()),
            Err(error) if paths.occur_in(schema) => {
                Err(PatternError::InvalidGlob(error.kind().clone()))
            }
            _ if takes_command => Err(PatternError::NotSimpleCommand),
            _ => Err(PatternError::NothingToMatch),
        }
    }

    /// Whether all that the call does is within the pattern.
    pub fn surely_matches(&self, subject: &Subject<'_>) -> bool {
        let arguments = &*subject.call.arguments;
        let paths = subject.paths();
        if paths.is_empty() && subject.footprint.is_none_or(|found| found.targets.is_empty()) {
            return self.covers_command(arguments);
        }
        // A glob says nothing about what somebody else's tool does with a command. Nor may a folder
        // named `cargo test` pass for that command.
        let is_foreign = matches!(subject.path_arguments, PathArguments::Unknown);
        if has_code(arguments) && (is_foreign || !self.is_meant_for_paths()) {
            return false;
        }

        let is_spelt_inside = || {
            let is_elsewhere = |path: &Path| path.starts_with("~") || path.starts_with("$HOME");
            paths.iter().all(|path| !is_elsewhere(path) && self.is_match(None, path))
        };
        let Some(footprint) = subject.footprint else { return is_spelt_inside() };
        !footprint.is_incomplete
            && footprint.targets.iter().all(|path| self.is_match(footprint.root.as_deref(), path))
            && (footprint.targets.len() >= paths.len() || is_spelt_inside())
    }

    /// Returns the index of one of the patterns if, between them, they cover each simple command of
    /// the call. A call that has a path must be covered by one pattern alone.
    pub fn cover_together(patterns: &[&Self], subject: &Subject<'_>) -> Option<usize> {
        if patterns.len() < 2 || !subject.paths().is_empty() {
            return None;
        }
        let patterns: Vec<_> = patterns.iter().map(|pattern| &pattern.command).collect();
        PlainCommands::of(&subject.call.arguments)?.covered_by(&patterns)
    }

    /// Whether some of what the call does may be within the pattern.
    pub fn may_match(&self, subject: &Subject<'_>) -> bool {
        let root = subject.footprint.and_then(|footprint| footprint.root.as_deref());
        let is_reached = subject.footprint.is_some_and(|footprint| {
            footprint.is_incomplete
                || footprint.matched.contains(&self.text)
                || footprint.targets.iter().any(|path| self.may_touch(root, path))
        });
        is_reached
            || subject.paths().iter().any(|path| self.may_touch(root, path))
            || self.command.may_match(&subject.call.arguments)
            || self.uri.as_ref().is_some_and(|uri| {
                // No tool declares which of its arguments hold URIs.
                let strings = PathArguments::Unknown.strings(&subject.call.arguments);
                strings.into_iter().any(|text| uri.may_match(text))
            })
    }

    /// If the names before the pattern's first wildcard pass through a link, returns a pattern for
    /// the same files by their real paths. It keeps this pattern's text. This blocks.
    pub fn through_link(&self, root: &Path) -> Option<Self> {
        let glob = Path::new(self.glob.as_ref().ok()?.glob().glob());
        let is_literal =
            |name: &&OsStr| !name.to_string_lossy().contains(['*', '?', '[', '{', '\\']);
        let start: PathBuf = glob.iter().take_while(is_literal).collect();
        let spelt = root.join(&start);
        let real = spelt.canonicalize().ok().filter(|real| root.is_absolute() && *real != spelt)?;

        let real =
            if self.is_absolute() { real.as_path() } else { real.strip_prefix(root).ok()? };
        let real_glob =
            Path::new(&globset::escape(real.to_str()?)).join(glob.strip_prefix(&start).ok()?);
        Some(Self { glob: Self::new(real_glob.to_str()?.into()).glob, ..self.clone() })
    }

    /// Whether the glob matches a normalised path, or a folder that the path is in.
    pub fn covers_path(&self, root: Option<&Path>, path: &Path) -> bool {
        let Ok(glob) = &self.glob else { return false };
        self.anchored(root, path).ancestors().any(|ancestor| glob.is_match(ancestor))
    }

    /// Whether a call on a normalised path may affect something that the glob matches.
    pub fn may_touch(&self, root: Option<&Path>, path: &Path) -> bool {
        let Ok(glob) = &self.glob else { return false };
        let components: Vec<_> = path.components().collect();
        if components.len() > MAX_COMPONENTS {
            return true;
        }

        // If the path does not start at the tool's root, any suffix may.
        let starts_elsewhere =
            path.is_absolute() || path.starts_with("..") || path.starts_with("~");
        let suffix_count = if starts_elsewhere { components.len() } else { 1 };
        (0..suffix_count).any(|start| {
            let suffix: PathBuf = components[start..].iter().collect();
            // A call on a folder affects what is in it. Only a wildcard matches a file named NUL.
            glob.is_match(self.anchored(root, &suffix).join("\0"))
                || self.covers_path(root, &suffix)
        })
    }

    /// Whether the glob matches this very path, which is normalised.
    fn is_match(&self, root: Option<&Path>, path: &Path) -> bool {
        let anchored = self.anchored(root, path);
        !path.starts_with("..")
            && anchored.is_absolute() == self.is_absolute()
            && self.glob.as_ref().is_ok_and(|glob| glob.is_match(anchored))
    }

    /// Makes a path absolute if the pattern is, and the tool's root is known.
    fn anchored(&self, root: Option<&Path>, path: &Path) -> PathBuf {
        match root {
            Some(root) if self.is_absolute() => root.join(path).components().collect(),
            _ => path.to_owned(),
        }
    }

    /// Whether the text has a wildcard in its first word, or is a single word that spells a path.
    fn is_meant_for_paths(&self) -> bool {
        let first = self.text.split_whitespace().next().unwrap_or_default();
        first.contains(['*', '?', '[', '{']) || (first == self.text && first.contains(['.', '/']))
    }

    fn is_absolute(&self) -> bool {
        self.text.starts_with('/')
    }

    /// Whether the call runs only simple commands that start with the pattern's words.
    fn covers_command(&self, arguments: &Value) -> bool {
        PlainCommands::of(arguments)
            .is_some_and(|commands| commands.covered_by(&[&self.command]).is_some())
    }
}
