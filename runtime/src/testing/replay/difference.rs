//! A difference between a recording and today's agent, and how it is shown.

use std::{
    fmt,
    hash::{Hash, Hasher},
    time::Duration,
};

use serde::Serialize;
use similar::TextDiff;

use crate::{
    protocol::{RunId, ToolCall, display_by_name},
    text::{escape::visible, secret::mask_text, truncate::cut},
};

/// How long a diff may take before it settles for a less exact match of the lines.
const DIFF_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_DIFF_BYTES: usize = 16 << 10;
const MAX_ARGUMENT_BYTES: usize = 1 << 10;

/// What sort of thing differs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DifferenceKind {
    /// A rule, a hook or a schema decides otherwise on a call, or a hook on a prompt, a request or
    /// a reply.
    Decision,
    /// The model would be sent other instructions, tools or messages.
    Request,
    /// A tool, a sub-agent or a handoff target is gone.
    Missing,
    /// A limit now stops a run or a call, or no longer does.
    Limit,
    /// A real tool or a hook gives another result.
    Result,
    /// A real model chooses other calls, or a hook changes a reply.
    Reply,
}

display_by_name!(DifferenceKind);

/// A point at which today's agent would not do what was recorded.
///
/// It is displayed as a report with a diff, which is safe to print to a terminal. The methods
/// return the texts as they are, apart from secrets.
#[derive(Clone, Debug, PartialEq)]
pub struct Difference {
    pub(super) position: usize,
    pub(super) run: RunId,
    pub(super) run_number: usize,
    pub(super) agents: Vec<String>,
    pub(super) finding: Box<Finding>,
}

/// What differs, without where.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Finding {
    kind: DifferenceKind,
    summary: String,
    tool: Option<String>,
    call: Option<ToolCall>,
    statuses: Option<(String, String)>,
    recorded: String,
    replayed: String,
}

impl Finding {
    pub fn new(
        kind: DifferenceKind,
        summary: impl Into<String>,
        recorded: impl Into<String>,
        replayed: impl Into<String>,
    ) -> Self {
        let mut texts = [summary.into(), recorded.into(), replayed.into()];
        texts.iter_mut().for_each(mask_text);
        let [summary, recorded, replayed] = texts;
        Self { kind, summary, tool: None, call: None, statuses: None, recorded, replayed }
    }

    pub fn of_tool(self, tool: &str) -> Self {
        Self { tool: Some(tool.into()), ..self }
    }

    pub fn of_call(self, call: &ToolCall) -> Self {
        Self { call: Some(call.clone()), ..self.of_tool(&call.tool) }
    }

    pub fn with_statuses(self, old: impl ToString, new: impl ToString) -> Self {
        Self { statuses: Some((old.to_string(), new.to_string())), ..self }
    }
}

impl Difference {
    /// Returns what sort of thing differs.
    pub fn kind(&self) -> DifferenceKind {
        self.finding.kind
    }

    /// Says in one sentence what differs.
    pub fn summary(&self) -> &str {
        &self.finding.summary
    }

    /// Returns the position in the journal of the entry that differs, from 0.
    pub fn position(&self) -> usize {
        self.position
    }

    /// Returns the root session's run. It is the nil UUID for an event or a schedule that came
    /// between runs.
    pub fn run(&self) -> RunId {
        self.run
    }

    /// Returns which of the session's runs that is, from 1, or 0 if there is none.
    pub fn run_number(&self) -> usize {
        self.run_number
    }

    /// Returns the names of the sub-agents from the root down to the one that differs.
    pub fn agents(&self) -> &[String] {
        &self.agents
    }

    /// Returns the tool whose call or definition differs.
    pub fn tool(&self) -> Option<&str> {
        self.finding.tool.as_deref()
    }

    /// Returns the call that differs.
    pub fn call(&self) -> Option<&ToolCall> {
        self.finding.call.as_ref()
    }

    /// Returns the recorded status of the call, the run or the tool.
    ///
    /// Beside those of results and outcomes, a call can be `allowed` or `waiting` for approval, a
    /// run can be `running`, and a tool can be `offered` or `missing`.
    pub fn old_status(&self) -> Option<&str> {
        self.finding.statuses.as_ref().map(|(old, _)| old.as_str())
    }

    /// Like [`old_status`](Self::old_status), with today's agent.
    pub fn new_status(&self) -> Option<&str> {
        self.finding.statuses.as_ref().map(|(_, new)| new.as_str())
    }

    /// Returns the old side of the diff.
    pub fn recorded(&self) -> &str {
        &self.finding.recorded
    }

    /// Returns the new side of the diff.
    pub fn replayed(&self) -> &str {
        &self.finding.replayed
    }
}

impl Eq for Difference {}

impl Hash for Difference {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.position, self.summary()).hash(state);
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", one_line(self.summary()))?;
        if self.run_number > 0 {
            writeln!(f, "  run:       {} ({})", self.run_number, self.run)?;
        }
        if !self.agents.is_empty() {
            writeln!(f, "  sub-agent: {}", one_line(&self.agents.join(" > ")))?;
        }
        if let Some(call) = self.call() {
            let text = format!("{} {}", call.tool, call.arguments);
            writeln!(f, "  call:      {}", one_line(&cut(&text, MAX_ARGUMENT_BYTES)))?;
        }
        writeln!(f, "  entry:     {}", self.position)?;

        let (old, new) = (as_lines(self.recorded()), as_lines(self.replayed()));
        let diff = TextDiff::configure().timeout(DIFF_TIMEOUT).diff_lines(&old, &new);
        let diff = diff.unified_diff().header("recorded", "replayed").to_string();
        write!(f, "\n{}", cut(diff.trim_end_matches('\n'), MAX_DIFF_BYTES))
    }
}

fn one_line(text: &str) -> String {
    visible(text).replace('\n', "\\n")
}

/// Escapes a text, and ends its last line so that the diff need not remark on that.
fn as_lines(text: &str) -> String {
    if text.is_empty() { String::new() } else { visible(text) + "\n" }
}
