//! What an approver is asked, and what it can answer.

use serde_json::Value;

use super::message::ToolCall;

/// What an [`Approver`](crate::Approver) is asked. All of it is untrusted text: show it through
/// [`visible`](crate::visible).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ApprovalRequest {
    /// The call, with its validated arguments.
    pub call: ToolCall,
    /// The question of a running tool, or `None` if the call has not started.
    pub question: Option<String>,
    /// The tool's description of what the call would do, such as a diff. It is made when approval
    /// is requested, which may be before the earlier calls of the same reply have run.
    pub preview: Option<String>,
    /// The roles that a rule or the running tool requires of whoever approves.
    pub roles: Vec<String>,
}

impl ApprovalRequest {
    /// Creates a request for a call that has not started, as a test of an approver needs.
    ///
    /// ```
    /// use haltable::{ApprovalRequest, model::ToolCall};
    ///
    /// let call = ToolCall::new("refund", serde_json::json!({"order": 7}));
    /// let request = ApprovalRequest::new(call).with_preview("Refund 12 euros.");
    /// ```
    pub fn new(call: ToolCall) -> Self {
        Self { call, question: None, preview: None, roles: Vec::new() }
    }

    /// Makes this the question of a running tool.
    #[must_use]
    pub fn with_question(self, question: impl Into<String>) -> Self {
        Self { question: Some(question.into()), ..self }
    }

    /// Sets the description of what the call would do.
    #[must_use]
    pub fn with_preview(self, preview: impl Into<String>) -> Self {
        Self { preview: Some(preview.into()), ..self }
    }
}

/// The answer to an [`ApprovalRequest`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Decision {
    /// Go ahead.
    Approve,
    /// Go ahead with these arguments instead. They are validated, and pass the rules again.
    ApproveWith(Value),
    /// Go ahead, and allow further calls of this very tool for the rest of the session: those with
    /// this action within a [pattern](crate::Rule::pattern), or else those that
    /// [`ApprovalRequest::always`] describes. Rules that ask, deny or halt still hold, and
    /// [protected files](crate::AgentBuilder::protect) still need approval.
    ApproveAlways(Option<String>),
    /// Refuse. The model is given this message, which may be empty, and goes on.
    Deny(String),
    /// Refuse, and halt the run with this message.
    Halt(String),
}
