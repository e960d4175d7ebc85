//! Asks the approver, makes previews, and shows the hooks what an approver has amended.

use tokio_util::sync::CancellationToken;

use super::Effects;
use crate::{
    machine::{Input, State, Target},
    protocol::{ApprovalRequest, CallId, Decision, RunId, ToolCall},
    session::messages::{Preview, SessionMsg},
};

impl Effects {
    /// Starts a task that asks the approver, if there is one. The wait may be long, so the task
    /// holds neither the actor nor the conversation.
    pub(super) fn request_approval(
        &mut self,
        call: ToolCall,
        question: Option<String>,
        roles: Vec<String>,
        state: &State,
    ) {
        let Some(approver) = self.agent.config.policy.approvals().approver().cloned() else {
            return;
        };

        let id = call.id;
        let preview = self.preview(id, state);
        let ask = async move {
            let preview = match preview {
                Some(preview) => preview.await,
                None => None,
            };
            approver.decide(ApprovalRequest { call, question, preview, roles }).await
        };

        let cancel_token = self.new_approver_task(id);
        let addr = self.addr();
        tokio::spawn(async move {
            if let Some(decision) = cancel_token.run_until_cancelled(ask).await {
                addr.send(SessionMsg::ApproverDecided { call: id, decision, cancel_token });
            }
        });
    }

    /// Returns the future of a call's preview, if the call needs approval before it can start.
    pub fn preview(&self, id: CallId, state: &State) -> Option<Preview> {
        let call = state.call_awaiting_approval(id)?;
        if let Some(nested) = self.nested_calls.get(&id) {
            return Some(nested.preview(call));
        }

        let place = self.locate(Target::Call(id), state).filter(|_| !state.is_nested_call(id))?;
        let tool = place.agent.config.tool(&call.tool)?;
        let env = self.call_env(&place);
        let call = call.clone();
        Some(Box::pin(async move { place.agent.config.policy.preview(&tool, &call, env).await }))
    }

    /// Stops waiting for the approver, and passes the decision on if a running call asked for it.
    pub(super) fn resolve_approval(&mut self, call: CallId, decision: Decision) {
        self.approver_tasks.remove(&call);
        if let Some(answer) = self.questions.remove(&call) {
            let _ = answer.send(decision);
        }
    }

    /// Starts a task that shows the hooks a call with the arguments that an approver gave it.
    pub(super) fn check_amendment(&mut self, run: RunId, call: ToolCall, state: &State) {
        let Some(place) = self.locate(Target::Call(call.id), state) else { return };
        let (policy, cx) = match self.nested_calls.get(&call.id) {
            Some(nested) => (nested.policy().clone(), nested.hook_context.clone()),
            None => (place.agent.config.policy.clone(), self.hook_context(&place)),
        };

        let cancel_token = self.new_approver_task(call.id);
        let addr = self.addr();
        tokio::spawn(async move {
            let hooks = policy.before_amended_call(&call, &cx);
            if let Some(verdict) = cancel_token.run_until_cancelled(hooks).await {
                let veto = verdict.err().map(Into::into);
                addr.send(SessionMsg::Input(Input::AmendmentChecked { run, call: call.id, veto }));
            }
        });
    }

    /// Returns the token for a task that lasts until the call's approval is resolved.
    fn new_approver_task(&mut self, call: CallId) -> CancellationToken {
        let cancel_token = CancellationToken::new();
        self.approver_tasks.insert(call, cancel_token.clone().drop_guard());
        cancel_token
    }
}
