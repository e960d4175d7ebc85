//! What can be wrong with a skill.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use haltable::visible;

/// Something that is wrong with a skill. It is displayed as one line, which is safe for a terminal.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SkillProblem {
    /// What came of the problem.
    pub kind: ProblemKind,
    /// The skill's `SKILL.md`, or the folder that could not be used.
    pub path: PathBuf,
    /// The line of that file, counted from 1.
    pub line: Option<usize>,
    /// The cause and the remedy.
    pub message: String,
}

/// What came of a [`SkillProblem`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ProblemKind {
    /// The skill cannot be used, and is left out.
    Skipped,
    /// The skill breaks the specification, but is offered, since its meaning is clear.
    Nonconforming,
    /// The skill is offered, and has a key that is meant for another program.
    UnknownKey,
    /// The skill is left out, because an earlier one has its name.
    Shadowed,
    /// The descriptions are too long together, so the model sees the longest ones shortened.
    Shortened,
}

/// A problem in the text of a `SKILL.md`, whose path the parser does not know.
pub(super) struct Finding {
    pub kind: ProblemKind,
    pub line: usize,
    pub message: String,
}

impl Finding {
    pub fn skipped(line: usize, message: impl Into<String>) -> Self {
        Self { kind: ProblemKind::Skipped, line, message: message.into() }
    }

    pub fn nonconforming(line: usize, message: impl Into<String>) -> Self {
        Self { kind: ProblemKind::Nonconforming, line, message: message.into() }
    }

    pub fn in_file(self, path: &Path) -> SkillProblem {
        let Self { kind, line, message } = self;
        SkillProblem { kind, path: path.into(), line: Some(line), message }
    }
}

impl SkillProblem {
    /// Creates the problem of a file or a folder that cannot be used at all.
    pub(super) fn skipped(path: &Path, message: impl Into<String>) -> Self {
        Self { kind: ProblemKind::Skipped, path: path.into(), line: None, message: message.into() }
    }
}

impl fmt::Display for SkillProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        let outcome = match self.kind {
            ProblemKind::Skipped | ProblemKind::Shadowed => "The skill is left out. ",
            _ => "",
        };
        f.write_str(&one_line(&format!("{}{line}: {outcome}{}", self.path.display(), self.message)))
    }
}

/// Collapses each run of white space to a space, and escapes control and invisible characters.
pub(super) fn one_line(text: &str) -> String {
    visible(&text.split_whitespace().collect::<Vec<_>>().join(" "))
}
