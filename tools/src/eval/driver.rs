//! The trait for an environment that runs code, and the languages that it runs.

use std::path::PathBuf;

use haltable::{
    ExecuteContext, SessionId,
    process::{Exit, ProcessError},
    tool::Exposure,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::local::LocalEval;

/// The languages of [`EvalTool`](super::EvalTool).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(description = "")]
#[allow(missing_docs, reason = "the model would be sent each comment with every request")]
#[non_exhaustive]
pub enum EvalAction {
    Shell,
    Python,
    Ruby,
}

/// An environment in which [`EvalTool`](super::EvalTool) runs its code.
pub trait EvalDriver: Send + Sync + 'static {
    /// Runs the code with an empty standard input, and streams its output to `cx`.
    ///
    /// When `cx` is cancelled, it must end everything that the code started, and only then return
    /// [`ProcessError::Stopped`].
    fn run(
        &self,
        action: EvalAction,
        code: String,
        cx: &ExecuteContext,
    ) -> impl Future<Output = Result<Exit, ProcessError>> + Send;

    /// Returns the ways in which the code could help to leak private data. The default is that it
    /// can both read such data and send it out.
    fn exposures(&self) -> Vec<Exposure> {
        vec![Exposure::PrivateData, Exposure::WayOutIfApproved]
    }

    /// Returns the folder on this machine that the code works in, if there is one. Only then can
    /// what the code changes be [undone](haltable::Runtime::checkpoints).
    fn local_root(&self) -> Option<PathBuf> {
        None
    }

    /// Describes to the model a sandbox that makes approval needless. By default there is none, and
    /// every call needs approval.
    fn confinement(&self) -> Option<String> {
        None
    }

    /// Returns the driver for a call that asks to leave that sandbox, which always needs approval.
    /// By default there is none, and the tool has no argument `unconfined`.
    fn unconfined(&self) -> Option<LocalEval> {
        None
    }

    /// Whether the driver keeps state for each session. Only then is
    /// [`end_session`](Self::end_session) called, and the model told when a restart loses the
    /// state.
    fn has_session_state(&self) -> bool {
        false
    }

    /// Releases the driver's state for a session, if there is any. It must finish within 5 seconds.
    fn end_session(&self, _session: SessionId) -> impl Future<Output = ()> + Send {
        async {}
    }
}
