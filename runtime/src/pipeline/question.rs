//! Lets a running tool ask the session's user a question, and go on with the answer.

use serde_json::Value;

use super::{
    caller::{Caller, Supervisor},
    policy::ApprovalMode,
    standing::check_question,
};
use crate::{
    context::{ExecuteContext, NoAnswer},
    protocol::Question,
};

/// The value among an agent's values which says that its host answers questions.
pub(crate) struct HostAnswers;

impl ExecuteContext {
    /// Asks the user a question, and returns the answer once it fits the question.
    ///
    /// The time of the wait does not count towards the timeout of this call, or of the calls that
    /// made it. Unlike with [`ask_user`](Self::ask_user), the tool is still running, so the question
    /// does not survive a restart. Dropping the future withdraws the question.
    ///
    /// This fails at once outside a session, in a background call, and unless the agent has
    /// [`answer_by_command`](crate::AgentBuilder::answer_by_command).
    ///
    /// ```
    /// use haltable::{ExecuteContext, Question, ToolError};
    ///
    /// async fn order(cx: &ExecuteContext) -> Result<String, ToolError> {
    ///     let size = cx.answer_to(Question::new("Which size?").choices(["small", "large"])).await?;
    ///     Ok(format!("Ordered one in the size {size}."))
    /// }
    /// ```
    pub async fn answer_to(&self, question: Question) -> Result<Value, NoAnswer> {
        let is_attended = |caller: &&Caller| {
            self.value::<HostAnswers>().is_some()
                || matches!(caller.policy.approvals(), ApprovalMode::Commands)
        };
        let supervisor =
            self.value::<Caller>().filter(is_attended).map(|caller| &caller.supervisor);
        let Some(Supervisor::Session(session)) = supervisor else {
            return Err(NoAnswer::NotAsked("there is nobody to ask".into()));
        };
        check_question(&question).map_err(NoAnswer::NotAsked)?;

        let _paused = self.env.cancel_scope.pause_timeouts();
        self.or_cancelled(session.ask(question)).await?
    }
}
