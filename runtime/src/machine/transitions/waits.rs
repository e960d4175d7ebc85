//! Calls that have started and wait for their result: from the session's client, from the user who
//! is asked a question, or from another session. The wait is state, so it survives a crash.

use std::sync::Arc;

use serde_json::Value;

use crate::{
    journal::{EntryKind, Wait},
    machine::{
        Effect, InputError, Machine, NewWait, ToolRoute,
        state::{PendingCall, UncheckedResult},
    },
    protocol::{CallId, CallResult, CallStatus, CancelReason, Question},
    schema::Schema,
    sys::clock::to_millis,
    text::{
        suggest::hint,
        truncate::{shrink, truncate_for_message},
    },
};

/// The start of a wait.
impl Machine<'_> {
    /// Has a call wait for the client until it times out. A resumed call keeps its first deadline,
    /// unless the agent now sets an earlier one.
    pub fn await_client(&mut self, pending: &PendingCall) {
        let limit = self.agent().tool_timeout(&pending.call.tool);
        let time = pending.nature.timeout.map_or(limit, |time| time.min(limit));
        let expires = to_millis(self.now.saturating_add(time));
        if self.state.expiry_of(pending).is_none_or(|first| expires < first) {
            self.begin_wait(pending.call.id, Wait::Client { expires });
        }
    }

    /// Has a call, which may be a sub-agent's, wait for what its tool has asked for.
    pub fn on_call_waits(&mut self, call: CallId, wait: NewWait) {
        let wait = match (self.state.runs_above(call), wait) {
            (None, _) => Err(CallResult::never_started(self.stop_reason())),
            (Some(_), NewWait::Question(question)) => Ok(Wait::Question(*question)),
            (Some(runs), NewWait::Message(message)) => {
                let to = message.to_name.clone();
                match self.send_message(*message, runs, Some(call)) {
                    Ok(()) => Ok(Wait::Message { to }),
                    Err(error) => {
                        Err(CallResult::new(CallStatus::Error, format!("Error: {error}")))
                    }
                }
            }
        };

        self.in_owner_of(call, &|owner| match wait.clone() {
            Ok(wait) => owner.begin_wait(call, wait),
            Err(result) => owner.on_call_ended(call, result),
        });
    }

    pub fn begin_wait(&mut self, call: CallId, wait: Wait) {
        self.record(EntryKind::Awaiting { call, wait: Box::new(wait) });
    }
}

/// The end of a wait.
impl Machine<'_> {
    /// Whether the call has started, and the client has yet to give its result. A client that has
    /// been given a call may answer it even if it has withdrawn the tool since.
    pub fn is_awaiting_client(&self, pending: &PendingCall) -> bool {
        let id = pending.call.id;
        pending.is_running()
            && self.state.nested.get(id).is_none()
            && self.state.unchecked.get(id).is_none()
            && (matches!(pending.wait.as_deref(), Some(Wait::Client { .. }))
                || self.agent().route(&pending.call.tool) == ToolRoute::Client)
    }

    /// Returns the question that this call waits to have answered.
    pub fn open_question(&self, call: CallId) -> Option<&Question> {
        match self.state.wait_of(self.state.pending_call(call)?)? {
            Wait::Question(question) => Some(question),
            Wait::Client { .. } | Wait::Message { .. } => None,
        }
    }

    /// Takes the answer to a question or to a client's call, unless that has been cancelled.
    pub fn on_client_result(
        &mut self,
        id: CallId,
        mut answer: Result<Value, String>,
    ) -> Result<(), InputError> {
        let question = self.open_question(id);
        let is_awaited = self.state.pending_call(id).is_some_and(|pending| {
            (question.is_some() || self.is_awaiting_client(pending)) && !pending.is_cancelled
        });
        if !is_awaited || self.state.active_run().is_none() {
            return Err(InputError::NotAwaitingClient(id));
        }
        if let Some(question) = question
            && let Ok(data) = answer
        {
            answer = Ok(check_answer(question, data).map_err(InputError::InvalidAnswer)?);
        }

        let result = match answer {
            Ok(data) => success(data),
            Err(error) => CallResult::new(CallStatus::Error, format!("Error: {error}")),
        };
        self.end_wait(id, result);
        Ok(())
    }

    /// Gives a waiting call its result, which the hooks see first.
    pub fn end_wait(&mut self, id: CallId, mut result: CallResult) {
        let Some((run, pending)) = self.state.current_run().zip(self.state.pending_call(id)) else {
            return;
        };
        shrink(&mut result.data, self.agent().limits().call.output_bytes);

        if self.agent().has_hooks() {
            let agent = self.state.active_agent.clone();
            let call = pending.call.clone();
            let unchecked = UncheckedResult { run, agent, call, result, is_being_checked: false };
            self.state.unchecked.add(unchecked);
        } else {
            self.on_call_ended(id, result);
        }
    }

    /// Stops a running call.
    pub fn stop_running_call(&mut self, pending: &PendingCall, reason: CancelReason) {
        let id = pending.call.id;
        let is_live = !self.state.is_interrupted();
        let end_with = |text: &str| CallResult::new(reason.status(), format!("{reason}. {text}"));

        match self.state.wait_of(pending) {
            Some(Wait::Question(_)) => self.finish_call(id, end_with("The user has not answered.")),
            Some(Wait::Client { .. }) if is_live => {
                let text = "The client is told to stop it, and it may have had effects.";
                self.on_call_ended(id, end_with(text));
            }
            _ if pending.is_cancelled => {}
            // The result comes when the other session has reported on the recall.
            Some(Wait::Message { .. }) => self.record(EntryKind::CallCancelled(id)),
            // The result comes when the call's work has really ended.
            _ => {
                self.record_for_call(id, EntryKind::CallCancelled(id));
                let live_run = match self.state.nested.get(id) {
                    Some(nested) => nested.reviewer.is_some().then_some(nested.run),
                    None => self.state.current_run().filter(|_| is_live),
                };
                if let Some(run) = live_run {
                    self.emit(Effect::CancelCall(run, id));
                }
            }
        }
    }

    /// Stops the waiting calls of a stopping run. No token reaches them, as they have no task.
    pub fn stop_waiting_calls(&mut self) {
        let running = self.state.running_calls();
        let waiting: Vec<_> =
            running.filter(|pending| self.state.wait_of(pending).is_some()).cloned().collect();
        for pending in waiting {
            self.stop_running_call(&pending, self.stop_reason());
        }
    }
}

/// Returns an answer with its unambiguous mistakes fixed, or says what is wrong with it.
pub(super) fn check_answer(question: &Question, answer: Value) -> Result<Value, String> {
    if !question.choices.is_empty() && !question.choices.iter().any(|choice| answer == *choice) {
        let given = answer.as_str().map(truncate_for_message).unwrap_or_default();
        let choices = question.choices.iter().map(String::as_str);
        return Err(format!("it is none of the choices. {}", hint(&given, "choices", choices)));
    }

    let Some(schema) = &question.schema else { return Ok(answer) };
    let schema = Schema::new(schema.clone()).map_err(|error| format!("the question {error}"))?;
    let checked = schema
        .check(&Arc::new(answer))
        .map_err(|errors| errors.messages.join(" ").replace("the arguments", "the answer"))?;
    Ok(Arc::unwrap_or_clone(checked))
}

/// Builds a call's result from the data that the client sent.
fn success(data: Value) -> CallResult {
    let output = match &data {
        Value::String(text) if !text.is_empty() => text.clone(),
        Value::Null | Value::String(_) => "(no output)".into(),
        data => data.to_string(),
    };
    CallResult { data, ..CallResult::new(CallStatus::Ok, output) }
}
