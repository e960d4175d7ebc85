//! Follows each call from the reply or the tool that makes it to its result.

use std::sync::Arc;

use super::{
    difference::{DifferenceKind, Finding},
    player::{Place, Player},
    verdicts::{Status, Verdict},
};
use crate::{
    agent::Agent,
    journal::{EntryKind, Grounds, ModifiedBy, Setup},
    machine::{AgentView, Approval, ToolRoute},
    policy::Nature,
    protocol::{CallId, CallResult, Message, ToolCall},
    sys::clock::to_millis,
};

/// A call that has no result yet.
#[derive(Clone)]
pub(super) struct FollowedCall {
    /// The call, with the latest of its arguments.
    pub call: ToolCall,
    /// The agent that has made it.
    pub agent: Agent,
    /// The recorded setup of that agent.
    pub setup: Option<Arc<Setup>>,
    /// The call whose tool has made it, if it is nested.
    pub caller: Option<ToolCall>,
    pub stage: Stage,
    pub grounds: Grounds,
    pub nature: Nature,
    pub modified_by: Option<ModifiedBy>,
    /// When today's agent would stop waiting for its approval.
    pub expires: Option<u64>,
    /// Whether its result comes from a sub-agent, a client, a person or another session.
    pub awaits_answer: bool,
    pub is_background: bool,
    /// Today's agent decides otherwise on it, so no real tool may run it.
    pub differs: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    Proposed,
    AwaitingApproval,
    Allowed,
    Started,
}

impl FollowedCall {
    fn new(call: &ToolCall, agent: &Agent, setup: Option<Arc<Setup>>) -> Self {
        Self {
            call: call.clone(),
            agent: agent.clone(),
            setup,
            caller: None,
            stage: Stage::Proposed,
            grounds: Grounds::default(),
            nature: Nature::default(),
            modified_by: None,
            expires: None,
            awaits_answer: false,
            is_background: false,
            differs: false,
        }
    }
}

impl Player<'_> {
    pub async fn follow_calls(&mut self, place: &Place<'_>) {
        match place.fact.kind {
            EntryKind::Replied { message, .. } => {
                let setup = self.recorded_setup(place);
                for call in message.iter().flat_map(Message::calls) {
                    let followed = FollowedCall::new(call, &place.agent, setup.clone());
                    self.calls.insert(call.id, followed);
                }
            }
            EntryKind::Examined { call, grounds } => self.on_examined(place, *call, grounds),
            EntryKind::ApprovalRequested { call, question: None, .. }
            | EntryKind::Allowed { call, .. } => self.on_verdict(place, call).await,
            EntryKind::CallStarted(call) => self.on_started(place, call.id).await,
            EntryKind::Delegated { call, .. } => {
                self.compare_route(place, *call);
                self.update(*call, |followed| followed.awaits_answer = true);
            }
            EntryKind::Awaiting { call, .. } => {
                self.update(*call, |followed| followed.awaits_answer = true);
            }
            EntryKind::Backgrounded { call, .. } => {
                self.update(call.id, |followed| followed.is_background = true);
            }
            EntryKind::CallFinished { call, result } => {
                self.open_if_nested(place, call);
                // The first result of a background call is only its handle.
                if self.calls.get(&call.id).is_some_and(|followed| !followed.is_background) {
                    self.on_finished(place, call.id, result).await;
                }
            }
            EntryKind::BackgroundFinished { call, result, .. } => {
                self.on_finished(place, *call, result).await;
            }
            // Each of these ends what the tools held for a session.
            EntryKind::ToolStateLost | EntryKind::RolledBack { .. } => {
                self.release_real_tools(place).await;
            }
            EntryKind::RunFinished(_) if !place.fact.path.is_empty() => {
                self.release_real_tools(place).await;
            }
            _ => {}
        }
    }

    fn update(&mut self, id: CallId, change: impl FnOnce(&mut FollowedCall)) {
        if let Some(followed) = self.calls.get_mut(&id) {
            change(followed);
        }
    }

    fn on_examined(&mut self, place: &Place<'_>, id: CallId, grounds: &Grounds) {
        match place.fact.caller {
            // The entry that follows has the nested call itself.
            Some(_) => self.nested_grounds = Some((id, grounds.clone())),
            None => self.update(id, |followed| followed.grounds = grounds.clone()),
        }
    }

    /// Starts to follow a nested call, which first appears in the entry of its verdict.
    fn open_if_nested(&mut self, place: &Place<'_>, call: &ToolCall) {
        let Some(caller) = place.fact.caller.and_then(|caller| self.calls.get(&caller)) else {
            return;
        };
        if self.calls.contains_key(&call.id) {
            return;
        }

        let grounds = self.nested_grounds.take().filter(|(id, _)| *id == call.id);
        let followed = FollowedCall {
            caller: Some(caller.call.clone()),
            grounds: grounds.map(|(_, grounds)| grounds).unwrap_or_default(),
            ..FollowedCall::new(call, &caller.agent, caller.setup.clone())
        };
        let caller = caller.call.id;
        self.calls.insert(call.id, followed);
        self.probe(place, |probe| probe.open_nested_call(caller, place.fact.run, call));
    }

    /// Follows an entry that allows a call, or asks for its approval.
    async fn on_verdict(&mut self, place: &Place<'_>, call: &ToolCall) {
        self.open_if_nested(place, call);
        let Some(mut followed) = self.calls.get(&call.id).cloned() else { return };

        let (recorded, nature, modified_by, approval) = match place.fact.kind {
            EntryKind::ApprovalRequested { nature, modified_by, roles, footprint, .. } => {
                if followed.caller.is_none() {
                    followed.grounds.footprint.clone_from(footprint);
                }
                let verdict = Verdict::waiting(call, *nature, roles, place.fact.is_deferred);
                (verdict, *nature, *modified_by, Approval::NotGranted)
            }
            EntryKind::Allowed { nature, modified_by, approved, .. } => {
                let approval = if *approved { Approval::Granted } else { Approval::NotGranted };
                (Verdict::allowed(call, *nature), *nature, *modified_by, approval)
            }
            _ => return,
        };

        let is_waiting = recorded.status == Status::Waiting;
        if place.is_compared {
            // Any other review is that of a resume, which repeats one that has been compared.
            match followed.stage {
                Stage::Proposed => self.compare_first_verdict(place, &mut followed, recorded).await,
                Stage::AwaitingApproval if !is_waiting => {
                    self.compare_expiry(place, &mut followed, None);
                    self.compare_approval(place, &mut followed, call, approval, recorded);
                }
                _ => {}
            }
        }

        if is_waiting {
            let expiry = place.agent.config.policy.limits().approval;
            let expires = expiry.map(|expiry| place.time.saturating_add(to_millis(expiry)));
            let first = followed.expires.filter(|_| followed.stage == Stage::AwaitingApproval);
            followed.expires = first.into_iter().chain(expires).min();
        }
        let stage = if is_waiting { Stage::AwaitingApproval } else { Stage::Allowed };
        let call = call.clone();
        self.calls.insert(call.id, FollowedCall { call, stage, nature, modified_by, ..followed });
    }

    async fn on_started(&mut self, place: &Place<'_>, id: CallId) {
        let Some(mut followed) = self.calls.get(&id).cloned() else { return };
        if place.is_compared {
            if followed.modified_by == Some(ModifiedBy::Approver) {
                let recorded = Verdict::allowed(&followed.call, followed.nature);
                self.compare_amendment(place, &mut followed, recorded).await;
            }
            self.start_real_tool(place, &followed);
        }
        self.calls.insert(id, FollowedCall { stage: Stage::Started, ..followed });
    }

    /// Checks that a call which a sub-agent has worked on would still go to one.
    fn compare_route(&mut self, place: &Place<'_>, id: CallId) {
        let Some(followed) = self.calls.get(&id).filter(|followed| !followed.differs) else {
            return;
        };
        let call = &followed.call;
        if place.is_compared && followed.agent.config.route(&call.tool) != ToolRoute::SubAgent {
            let summary = format!("{} is no longer a sub-agent.", call.tool);
            let finding = Finding::new(DifferenceKind::Missing, summary, "a sub-agent", "a tool");
            let finding = finding.of_call(call);
            self.report(place, finding);
        }
    }

    async fn on_finished(&mut self, place: &Place<'_>, id: CallId, result: &CallResult) {
        let Some(mut followed) = self.calls.remove(&id).filter(|_| place.is_compared) else {
            return;
        };
        match (followed.stage, Verdict::of_result(result)) {
            (Stage::Proposed, Some(recorded)) => {
                self.compare_first_verdict(place, &mut followed, recorded).await;
            }
            (Stage::AwaitingApproval, _) => self.compare_expiry(place, &mut followed, Some(result)),
            (Stage::Allowed, Some(recorded))
                if followed.modified_by == Some(ModifiedBy::Approver)
                    && matches!(recorded.status, Status::Denied | Status::Halted) =>
            {
                self.compare_amendment(place, &mut followed, recorded).await;
            }
            (Stage::Started, _) => {
                self.compare_call_limits(place, &followed, result);
                if !self.compare_real_result(place, &followed, result).await {
                    self.compare_hooked_result(place, &followed, result).await;
                }
            }
            _ => {}
        }
    }
}
