//! Questions that a tool asks the user while it runs, and whose answers go back to that tool.
//!
//! Unlike a question in `waits.rs`, such a question does not outlast its process: after a crash,
//! its call is recovered as any other that was running. The answer is not recorded.

use serde_json::Value;

use super::waits::check_answer;
use crate::{
    journal::EntryKind,
    machine::{Effect, InputError, Machine},
    protocol::{CallId, Question},
};

impl Machine<'_> {
    /// Puts the question of a running call to the user.
    pub fn open_tool_question(
        &mut self,
        call: CallId,
        question: Box<Question>,
    ) -> Result<(), InputError> {
        let pending = self.state.pending_call(call);
        let is_live = pending.is_some_and(|pending| pending.is_running() && !pending.is_cancelled);
        if !is_live || self.state.active_run().is_none() || self.state.is_interrupted() {
            return Err(InputError::RunEnding);
        }
        self.record_for_call(call, EntryKind::QuestionOpened { call, question });
        Ok(())
    }

    /// Returns the question for whose answer the tool of this call waits.
    pub fn tool_question(&self, call: CallId) -> Option<&Question> {
        self.state.pending_call(call)?.tool_question()
    }

    /// Passes the user's answer, or their reason for declining, to the tool that has asked.
    pub fn answer_tool_question(
        &mut self,
        call: CallId,
        mut answer: Result<Value, String>,
    ) -> Result<(), InputError> {
        let question = self.tool_question(call).ok_or(InputError::NotAwaitingClient(call))?;
        if self.state.is_interrupted() {
            return Err(InputError::AskerHasEnded(call));
        }
        if let Ok(data) = answer {
            answer = Ok(check_answer(question, data).map_err(InputError::InvalidAnswer)?);
        }

        self.record_for_call(call, EntryKind::QuestionClosed(call));
        self.emit(Effect::AnswerQuestion(call, answer));
        Ok(())
    }
}
