//! What a call may do: its declared nature, the host's rules, and the limits.

use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};

use crate::message::ToolCall;

/// What a tool declares about one call.
///
/// The default declares nothing: the call runs unasked, beside others, and can be cancelled.
///
/// ```
/// let payment = haltable::tool::Nature::changes().uninterruptible();
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Nature {
    effect: Option<Effect>,
    pub(crate) exclusive: bool,
    pub(crate) uninterruptible: bool,
    pub(crate) repeatable: bool,
    /// The model asked for it to run in the background, and to be kept there.
    pub(crate) background: bool,
    pub(crate) keep: bool,
    /// Calls of one tool run one at a time in a session, because they share its instance.
    pub(crate) takes_turns: bool,
    pub(crate) timeout: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Effect {
    Reads,
    Changes,
}

impl Nature {
    /// The call changes nothing.
    pub fn reads() -> Self {
        Self { effect: Some(Effect::Reads), ..Self::default() }
    }

    /// The call changes something or runs code, so it needs approval.
    pub fn changes() -> Self {
        Self { effect: Some(Effect::Changes), ..Self::default() }
    }

    /// The call waits for those before it in its batch, and those after it wait for it.
    pub fn exclusive(self) -> Self {
        Self { exclusive: true, ..self }
    }

    /// Once started, the call runs to its end or its timeout whatever is cancelled.
    pub fn uninterruptible(self) -> Self {
        Self { uninterruptible: true, ..self }
    }

    /// If a crash cuts the call off, it is run again with the same idempotency key. Otherwise its
    /// result is `unknown`.
    pub fn repeatable(self) -> Self {
        Self { repeatable: true, ..self }
    }

    /// The call gets no longer than this. It cannot lengthen the tool's or the agent's timeout.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    pub(crate) fn needs_approval(self) -> bool {
        self.effect == Some(Effect::Changes)
    }
}

/// What a rule decides, from the most lenient to the strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Verdict {
    Allow,
    Ask,
    Deny,
    Halt,
}

/// Allows, questions, denies or halts on the calls of a tool. The strictest rule that matches wins.
///
/// ```
/// use haltable::Rule;
///
/// let rules = [Rule::allow("disk_tool"), Rule::halt("disk_tool").action("directory_delete")];
/// ```
#[derive(Clone, Debug)]
pub struct Rule {
    pub(crate) verdict: Verdict,
    pub(crate) tool: String,
    pub(crate) action: Option<String>,
}

impl Rule {
    /// The tool's calls run without approval.
    pub fn allow(tool: impl Into<String>) -> Self {
        Self::new(Verdict::Allow, tool.into())
    }

    /// The tool's calls need approval, even those that only read.
    pub fn ask(tool: impl Into<String>) -> Self {
        Self::new(Verdict::Ask, tool.into())
    }

    /// The tool's calls are refused. The model is told, and goes on.
    pub fn deny(tool: impl Into<String>) -> Self {
        Self::new(Verdict::Deny, tool.into())
    }

    /// A call of the tool halts the run before any call of its batch starts.
    pub fn halt(tool: impl Into<String>) -> Self {
        Self::new(Verdict::Halt, tool.into())
    }

    /// Narrows the rule to calls whose `action` argument is this.
    pub fn action(self, action: impl Into<String>) -> Self {
        Self { action: Some(action.into()), ..self }
    }

    fn new(verdict: Verdict, tool: String) -> Self {
        Self { verdict, tool, action: None }
    }

    /// The rule that decides this call, if any matches.
    pub(crate) fn strictest<'a>(rules: &'a [Self], call: &ToolCall) -> Option<&'a Self> {
        let matches = |rule: &&Self| {
            rule.tool == *call.tool
                && rule.action.as_ref().is_none_or(|action| call.arguments["action"] == *action)
        };
        rules.iter().filter(matches).max_by_key(|rule| rule.verdict)
    }
}

/// Shows what the rule covers: `TOOL` or `TOOL:ACTION`.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.action {
            Some(action) => write!(f, "{}:{action}", self.tool),
            None => f.write_str(&self.tool),
        }
    }
}

/// The least output limit that leaves room for a result beside the runtime's own notes.
pub(crate) const MIN_OUTPUT_BYTES: usize = 1024;

/// The limits of one call.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CallLimits {
    pub timeout: Duration,
    pub grace: Duration,
    pub output_bytes: usize,
}

impl Default for CallLimits {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(600),
            grace: Duration::from_secs(2),
            output_bytes: 64 * 1024,
        }
    }
}

/// The limits of a run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub steps: u32,
    pub tokens: u64,
    pub cost: Option<f64>,
    pub time: Option<Duration>,
    pub repeats: u32,
    /// A halt of this agent is only an error for its parent.
    pub contains_halt: bool,
    pub is_sub_agent: bool,
    pub approval: Option<Duration>,
    pub parallel_calls: usize,
    pub call: CallLimits,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            steps: 1000,
            tokens: u64::MAX,
            cost: None,
            time: None,
            repeats: 5,
            contains_halt: false,
            is_sub_agent: false,
            approval: None,
            parallel_calls: 64,
            call: CallLimits::default(),
        }
    }
}
