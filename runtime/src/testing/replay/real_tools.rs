//! Runs the recorded calls with the real tools, and compares their results.
//!
//! A call starts at the entry of its start, and is waited for at the entry of its result. Calls
//! therefore overlap as they did, and a server in the background is there for the calls that used it.

use std::{collections::HashMap, sync::Arc};

use futures::future::join_all;
use tokio::task::JoinHandle;

use super::{
    calls::FollowedCall,
    difference::{DifferenceKind, Finding},
    player::{Place, Player},
};
use crate::{
    agent::Agent,
    context::{CallEnv, CancelScope},
    journal::EntryKind,
    machine::{AgentView, Approval, ToolRoute, VerdictBasis},
    pipeline::Caller,
    protocol::{
        ApprovalRequest, CallId, CallResult, CallStatus, CancelReason, Decision, SessionId,
        ToolCall,
    },
    text::{pointer::READ_OUTPUT_TOOL, truncate::head_of},
    tool::Invocation,
};

/// The real calls of one replay. Dropping this cancels them.
#[derive(Default)]
pub(super) struct RealTools {
    running: HashMap<CallId, RealCall>,
    /// The id under which the tools keep their state for each recorded session. It is a new one,
    /// because the recorded session may be open in this process.
    sessions: HashMap<SessionId, SessionId>,
}

struct RealCall {
    /// The task gives no result if the tool needed a session, which a replay does not have.
    task: JoinHandle<Option<CallResult>>,
    cancel_scope: CancelScope,
}

impl Drop for RealCall {
    fn drop(&mut self) {
        self.cancel_scope.cancel(CancelReason::Cancelled);
    }
}

impl RealCall {
    async fn result(mut self) -> Option<CallResult> {
        (&mut self.task).await.unwrap_or_else(|_| Some(CallResult::lost()))
    }

    async fn stop(self) {
        self.cancel_scope.cancel(CancelReason::Cancelled);
        self.result().await;
    }
}

impl RealTools {
    /// Stops the calls that are left, and closes what the tools hold.
    pub async fn close(&mut self, root: &Agent) {
        let stops: Vec<_> = self.running.drain().map(|(_, call)| call.stop()).collect();
        join_all(stops).await;
        for session in std::mem::take(&mut self.sessions).into_values() {
            root.config.release_tools(session).await;
        }
    }

    fn session_for(&mut self, recorded: SessionId) -> SessionId {
        *self.sessions.entry(recorded).or_insert_with(SessionId::new)
    }
}

impl Player<'_> {
    pub fn start_real_tool(&mut self, place: &Place<'_>, followed: &FollowedCall) {
        let FollowedCall { call, agent, nature, .. } = followed.clone();
        let config = &*agent.config;
        let Some(recorded) = self.outline.calls.get(&call.id) else { return };
        // Nothing says how far a call got before it was stopped, but a server has to run until then.
        let has_ended = recorded.has_run && recorded.status.is_some_and(is_own_status);
        let needs_session = recorded.has_asked || *call.tool == *READ_OUTPUT_TOOL;
        if !self.replay.uses_real_tools
            || !(has_ended || nature.keep)
            || needs_session
            || followed.differs
            || followed.caller.is_some()
            || self.has_difference()
            || self.real_tools.running.contains_key(&call.id)
            || config.route(&call.tool) != ToolRoute::Tool
        {
            return;
        }
        let Some(tool) = config.tool(&call.tool) else { return };

        let nested_calls = recorded.nested_calls.clone();
        let approver = move |request: ApprovalRequest| {
            std::future::ready(decide_as_recorded(&nested_calls, &request))
        };
        let root_session = self.root_session();
        let session = self.real_tools.session_for(place.session);
        let cancel_scope = CancelScope::default();
        let mut env = CallEnv {
            cancel_scope: cancel_scope.clone(),
            session: Some(session),
            root_session: Some(self.real_tools.session_for(root_session)),
            run: Some(place.fact.run),
            approved: nature.approved,
            limits: config.policy.limits().call,
            extensions: self.hook_context(place, &agent).extensions,
            own_approver: Some(Arc::new(approver)),
            ..CallEnv::default()
        };
        let link = Caller::outermost(&config.policy, &tool, &call, &mut env);
        env.extensions.insert(link.clone());

        // The rules still hold for where the call's paths lead today.
        let basis = VerdictBasis { approval: Approval::Granted, ..VerdictBasis::default() };
        let start_check = config.policy.start_check(&tool, &call, basis);
        let id = call.id;
        let task = tokio::spawn(async move {
            let _permit = tool.acquire_permit(&mut env).await;
            let invocation = Invocation { call, nature, env, stale_check: None, start_check };
            let finished = tool.run_without_actor(invocation, Some(session), |_| {}).await;
            (!link.has_lacked_session()).then_some(finished.result)
        });
        self.real_tools.running.insert(id, RealCall { task, cancel_scope });
    }

    /// Waits for a real call, and compares its result. Returns whether there was one to compare.
    pub async fn compare_real_result(
        &mut self,
        place: &Place<'_>,
        followed: &FollowedCall,
        recorded: &CallResult,
    ) -> bool {
        let call = &followed.call;
        let Some(real_call) = self.real_tools.running.remove(&call.id) else { return false };
        if !is_own_status(recorded.status) {
            real_call.stop().await;
            return false;
        }
        let Some(mut result) = real_call.result().await else { return false };

        let policy = &followed.agent.config.policy;
        if policy.has_hooks() && result.has_started() {
            let cx = self.hook_context(place, &followed.agent);
            result = policy.after_call(call, result, &cx, &CancelScope::default(), |_| {}).await;
        }
        result.mask_secrets();

        // Where an output is cut depends on the model's window, so only its start is compared.
        let has_same_output = if head_of(&recorded.output) != &*recorded.output {
            let (old, new) = (head_of(&recorded.output), head_of(&result.output));
            old.starts_with(new) || new.starts_with(old)
        } else if self.has_notes(place, followed, recorded) {
            recorded.output.contains(&*result.output)
        } else {
            recorded.output == result.output
        };

        let (old, new) = (recorded.status, result.status);
        if old != new || !has_same_output {
            let summary = if old == new {
                format!("The call of {} now has another result.", call.tool)
            } else {
                format!("The call of {} ended as {old}, and now ends as {new}.", call.tool)
            };
            let side = |result: &CallResult| format!("{}\n{}", result.status, result.output);
            let finding =
                Finding::new(DifferenceKind::Result, summary, side(recorded), side(&result));
            self.report(place, finding.of_call(call).with_statuses(old, new));
        }
        true
    }

    /// Closes what the real tools hold for the session that an entry belongs to.
    pub async fn release_real_tools(&mut self, place: &Place<'_>) {
        if let Some(&session) = self.real_tools.sessions.get(&place.session) {
            match place.fact.kind {
                EntryKind::RolledBack { tool, .. } => {
                    if let Some(tool) = place.agent.config.tool(tool) {
                        tool.roll_back_without_actor(session).await;
                    }
                }
                _ => self.replay.agent.config.release_tools(session).await,
            }
        }
    }
}

/// Whether a call with this status came to its end by itself.
fn is_own_status(status: CallStatus) -> bool {
    matches!(status, CallStatus::Ok | CallStatus::Error | CallStatus::Halted)
}

/// Approves a nested call if the recorded call has made the very same one, and it ran.
fn decide_as_recorded(started: &[ToolCall], request: &ApprovalRequest) -> Decision {
    let call = request.call.masked();
    let has_run = started.iter().any(|it| it.tool == call.tool && it.arguments == call.arguments);
    if has_run && request.question.is_none() {
        Decision::Approve
    } else {
        Decision::Deny(String::new())
    }
}
