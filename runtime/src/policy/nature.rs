//! What a tool declares about its calls.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// What a tool declares about one call.
///
/// The default declares nothing: the call runs unasked, beside others, and can be cancelled.
///
/// ```
/// let payment = haltable::tool::Nature::changes().uninterruptible();
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[must_use]
#[doc(alias = "annotations")]
pub struct Nature {
    #[serde(rename = "effect")]
    access: Option<Access>,
    pub(crate) exclusive: bool,
    pub(crate) uninterruptible: bool,
    pub(crate) repeatable: bool,
    /// The model asked for the call to run in the background.
    pub(crate) background: bool,
    /// The model asked for that background work to outlast a cancel of its run.
    pub(crate) keep: bool,
    /// Calls of one tool run one at a time in a session, because they share its instance.
    pub(crate) takes_turns: bool,
    /// The tool holds state for the session, which is lost when the process ends.
    pub(crate) has_state: bool,
    /// A person or a rule has said yes to the call.
    pub(crate) approved: bool,
    pub(crate) timeout: Option<Duration>,
    /// The rule that asks about the call lets it wait for its approval in the background.
    #[serde(skip)]
    pub(crate) may_defer: bool,
    /// Only a review reads this, and each review asks the tool anew.
    #[serde(skip)]
    confinement: Option<Confinement>,
}

/// Where a call of a tool that has a sandbox runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Confinement {
    Inside,
    Outside,
}

/// Whether a call only reads, or changes something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Access {
    Reads,
    Changes,
}

impl Nature {
    /// The call changes nothing.
    pub fn reads() -> Self {
        Self { access: Some(Access::Reads), ..Self::default() }
    }

    /// The call changes something or runs code, so it needs approval.
    pub fn changes() -> Self {
        Self { access: Some(Access::Changes), ..Self::default() }
    }

    /// The call's changes stay inside a sandbox, so it needs approval only if a rule asks for that.
    pub fn confined(self) -> Self {
        Self { confinement: Some(Confinement::Inside), ..self }
    }

    /// The call leaves the sandbox that its tool's other calls run in, so it needs approval. No allow
    /// rule covers it, and a remembered approval does only if it was for these very arguments.
    pub fn unconfined(self) -> Self {
        Self { confinement: Some(Confinement::Outside), ..self }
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

    /// The call times out after this long. This cannot lengthen the tool's or the agent's timeout.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    pub(crate) fn in_background(self) -> Self {
        Self { background: true, ..self }
    }

    pub(crate) fn only_reads(self) -> bool {
        self.access == Some(Access::Reads)
    }

    pub(crate) fn may_change(self) -> bool {
        self.access == Some(Access::Changes)
    }

    pub(crate) fn needs_approval(self) -> bool {
        match self.confinement {
            Some(confinement) => confinement == Confinement::Outside,
            None => self.may_change(),
        }
    }

    pub(crate) fn leaves_sandbox(self) -> bool {
        self.confinement == Some(Confinement::Outside)
    }
}

/// How a tool could take part in giving private data away. See
/// [`Agent::warning`](crate::Agent::warning).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Exposure {
    /// The tool reads what outsiders must not see, such as files or a database.
    PrivateData,
    /// The tool takes in what outsiders have written, such as web pages.
    UntrustedContent,
    /// The tool can send data out, with calls that need no approval.
    WayOut,
    /// The tool can send data out, but only with calls that need approval.
    WayOutIfApproved,
}

/// What holds for every call of a tool. Hints are for other programs, such as an MCP client, and
/// change nothing in how a call is approved or run. That follows from each call's [`Nature`].
///
/// ```
/// use haltable::{DynTool, tool::{Arguments, Hint}};
///
/// let clock = DynTool::declare("clock", async |_: Arguments| Ok("12:00")).hints([Hint::ReadOnly]);
/// assert!(clock.build()?.has_hint(Hint::ReadOnly));
/// # Ok::<(), haltable::BuildError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Hint {
    /// No call changes anything outside the tool.
    ReadOnly,
    /// A call may add something, but never overwrites or deletes.
    NonDestructive,
    /// Repeating a call with the same arguments has no further effect.
    Idempotent,
}
