//! What the tool needs of the place where code runs.

use haltable::{
    ExecuteContext, SessionId,
    process::{Exit, ProcessError},
    tool::Exposure,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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

/// Where [`EvalTool`](super::EvalTool) runs its code.
pub trait EvalDriver: Send + Sync + 'static {
    /// Runs the code with an empty standard input, and streams its output to `cx`.
    ///
    /// When the token of `cx` fires, it ends all that the code started, and only then gives
    /// [`ProcessError::Stopped`].
    fn run(
        &self,
        action: EvalAction,
        code: String,
        cx: &ExecuteContext,
    ) -> impl Future<Output = Result<Exit, ProcessError>> + Send;

    /// How the code could take part in giving private data away. Unless a driver says otherwise,
    /// it can both read it and send it out.
    fn exposures(&self) -> Vec<Exposure> {
        vec![Exposure::PrivateData, Exposure::WayOutIfApproved]
    }

    /// Whether the driver holds something for each session. Only then is
    /// [`end_session`](Self::end_session) called, and the model told when a restart has lost it.
    fn has_session_state(&self) -> bool {
        false
    }

    /// Releases what the driver holds for a session, if anything. It has 5 seconds.
    fn end_session(&self, _session: SessionId) -> impl Future<Output = ()> + Send {
        async {}
    }
}
