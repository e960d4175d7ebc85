//! Approvals: asking about a call, receiving the decision, and letting the call go ahead.
//!
//! A call is approved along this path: [`Machine::request_approval`], [`Machine::on_decision`],
//! [`Machine::re_evaluate`], [`Machine::allow_call`]. A call that is already running can also ask a
//! question, which is answered with the same kind of decision.
//!
//! The approver is not called here. The machine emits `Effect::RequestApproval`, and the session's
//! driver performs it.

use std::time::Duration;

use serde_json::Value;

use crate::{
    journal::{Entry, EntryKind, ModifiedBy},
    machine::{
        Approval, CallVerdict, Effect, Input, InputError, Machine, Target, state::PendingCall,
    },
    policy::{
        APPROVAL_EXPIRED, IN_BACKGROUND, NO_APPROVER, Nature, RememberedApproval, RememberedRule,
        Subject,
    },
    protocol::{CallId, CallResult, CallStatus, Decision, RunStatus, Sender, ToolCall},
};

const MAX_ALLOW_RULES: usize = 256;
const MAX_PATTERN_BYTES: usize = 4096;

/// From the request to the approved call.
impl Machine<'_> {
    /// Returns why nobody can be asked about a call, if that is so.
    pub fn reason_not_to_ask(&self, id: CallId) -> Option<String> {
        let is_nested = self.state.nested.get(id).is_some();
        if !self.agent().can_ask() {
            Some(NO_APPROVER.into())
        } else if is_nested && self.is_in_background(Target::Call(id)) {
            Some(IN_BACKGROUND.into())
        } else if is_nested && self.state.active_run().is_none() {
            Some(InputError::RunEnding.to_string())
        } else {
            None
        }
    }

    /// Asks an approver about a call that has not started.
    pub fn request_approval(
        &mut self,
        call: ToolCall,
        nature: Nature,
        modified_by: Option<ModifiedBy>,
    ) {
        let id = call.id;
        let request = self.approval_request(call, nature, modified_by, None, Vec::new());
        self.record_for_call(id, request);
    }

    /// Has an approver asked about a call or about a running call's `question`, and returns the fact
    /// to record. The approver needs `roles` beside those that the rules name.
    pub fn approval_request(
        &mut self,
        call: ToolCall,
        nature: Nature,
        modified_by: Option<ModifiedBy>,
        question: Option<String>,
        mut roles: Vec<String>,
    ) -> EntryKind {
        roles.extend(self.roles(&call));
        roles.sort();
        roles.dedup();
        self.emit(Effect::RequestApproval {
            call: call.clone(),
            question: question.clone(),
            roles: roles.clone(),
        });

        let expires = self.approval_deadline(call.id);
        let footprint = self.footprint(call.id).filter(|footprint| footprint.is_of(&call));
        let footprint = footprint.map(|footprint| footprint.for_call(&call));
        EntryKind::ApprovalRequested {
            call,
            nature,
            modified_by,
            question,
            expires,
            roles,
            footprint,
        }
    }

    /// Returns the roles that a sender needs in order to approve a call.
    fn roles(&self, call: &ToolCall) -> Vec<String> {
        self.reviewer(call.id).roles(call, self.footprint(call.id))
    }

    /// Returns when a request for approval expires. A call that is asked about again, as after a
    /// resume, keeps its first deadline unless the agent now sets an earlier one.
    fn approval_deadline(&self, id: CallId) -> Option<Duration> {
        let first = self
            .state
            .pending_call(id)
            .filter(|pending| pending.is_awaiting_approval())
            .and_then(|pending| pending.expires);
        let from_now = self.agent().limits().approval.map(|time| self.now.saturating_add(time));
        [first, from_now].into_iter().flatten().min()
    }

    /// Takes an approver's decision on a call.
    pub fn on_decision(&mut self, id: CallId, decision: Decision) -> Result<(), InputError> {
        // A question or a client's call can be answered in these ways too.
        let is_question = self.open_question(id).is_some();
        let is_client_call =
            self.state.pending_call(id).is_some_and(|pending| self.is_awaiting_client(pending));
        let is_tool_question = self.tool_question(id).is_some();
        match &decision {
            Decision::Deny(message) if is_tool_question => {
                return self.answer_tool_question(id, Err(message.clone()));
            }
            // The call's tool is still running, so its result comes when that has stopped.
            Decision::Halt(message) if is_tool_question => {
                self.on_call_halted(id, message.clone());
                return Ok(());
            }
            Decision::Halt(message) if is_question || is_client_call => {
                self.halt_on_call(id, message.clone());
                return Ok(());
            }
            Decision::Deny(message) if is_question => {
                let text = format!("The user declined to answer. {message}");
                self.finish_call(id, CallResult::new(CallStatus::Denied, text.trim_end()));
                return Ok(());
            }
            _ => {}
        }

        let pending = self.awaiting_decision(id)?;
        if pending.has_expired(self.now) {
            return Err(InputError::ApprovalExpired(id));
        }
        self.resolve_approval(&pending, decision)
    }

    /// Denies a call that got no usable decision.
    pub fn on_unanswered(&mut self, id: CallId, reason: String) -> Result<(), InputError> {
        let pending = self.awaiting_decision(id)?;
        let reason = if pending.has_expired(self.now) { APPROVAL_EXPIRED.into() } else { reason };
        self.resolve_approval(&pending, Decision::Deny(reason))
    }

    /// Returns a copy of the call if it waits for a decision.
    fn awaiting_decision(&self, id: CallId) -> Result<PendingCall, InputError> {
        // A tool died with its process, so nothing waits for the answer to its question or for the
        // approval of its nested call.
        let is_nested = self.state.nested.get(id).is_some();
        let has_died = |pending: &PendingCall| {
            (pending.is_running() || is_nested) && self.state.is_interrupted()
        };
        self.state
            .pending_call(id)
            .filter(|pending| pending.is_asking() && !has_died(pending))
            .cloned()
            .ok_or(InputError::NotAwaitingDecision(id))
    }

    fn resolve_approval(
        &mut self,
        pending: &PendingCall,
        decision: Decision,
    ) -> Result<(), InputError> {
        let id = pending.call.id;
        if pending.is_running() {
            return self.answer_question(id, decision);
        }

        match decision {
            Decision::Approve | Decision::ApproveAlways(_) => {
                self.re_evaluate(pending, Approval::Granted)
            }
            Decision::ApproveWith(arguments) => self.approve_with(pending, arguments)?,
            Decision::Deny(message) => self.deny_call(id, &message),
            Decision::Halt(message) => self.halt_on_call(id, message),
        }
        Ok(())
    }

    /// Approves a call with the approver's arguments. If those are invalid, the call keeps waiting.
    fn approve_with(&mut self, pending: &PendingCall, arguments: Value) -> Result<(), InputError> {
        let amended = pending.call.with_arguments(arguments.into());
        let call = match self.review(&amended, Approval::Granted) {
            CallVerdict::Invalid(errors) => return Err(InputError::InvalidArguments(errors)),
            CallVerdict::Allow(coerced, _) | CallVerdict::Ask(coerced, _) => coerced,
            _ => amended,
        };

        let modified_by =
            if call == pending.call { pending.modified_by } else { Some(ModifiedBy::Approver) };
        self.re_evaluate(&PendingCall { call, modified_by, ..pending.clone() }, Approval::Granted);
        Ok(())
    }

    /// Reviews a call that has not started once more. An approval can wait for days, so the tools
    /// and the rules may have changed since the first review.
    pub fn re_evaluate(&mut self, pending: &PendingCall, approval: Approval) {
        let id = pending.call.id;
        match self.review(&pending.call, approval) {
            CallVerdict::Allow(call, nature) => {
                self.allow_call(call, nature, pending.modified_by, approval)
            }
            CallVerdict::Ask(call, nature) => {
                // A nested call takes its own fingerprints, and a deferred call has its own.
                if self.state.nested.get(id).is_none() && !self.state.background.is_deferred(id) {
                    self.emit(Effect::Fingerprint(call.clone()));
                }
                self.request_approval(call, nature, pending.modified_by);
            }
            CallVerdict::Deny(message) => self.deny_call(id, &message),
            CallVerdict::Halt(message) => self.halt_on_call(id, message),
            CallVerdict::Invalid(errors) => self.fail_call(id, errors),
            CallVerdict::StructuredOutput(_) => self.deny_call(id, "It is no longer a tool."),
        }
    }

    /// Ends the wait for approval, and records that the call may start when its turn comes.
    fn allow_call(
        &mut self,
        call: ToolCall,
        nature: Nature,
        modified_by: Option<ModifiedBy>,
        approval: Approval,
    ) {
        let approved = approval == Approval::Granted;
        let id = call.id;
        self.emit(Effect::ResolveApproval { call: id, decision: Decision::Approve });
        self.record_for_call(id, EntryKind::Allowed { call, nature, modified_by, approved });
        if modified_by == Some(ModifiedBy::Approver) {
            self.check_amendment(id);
        }
    }
}

/// Questions from calls that are already running.
impl Machine<'_> {
    pub fn on_question(
        &mut self,
        id: CallId,
        question: String,
        roles: Vec<String>,
    ) -> Result<(), InputError> {
        match self.state.pending_call(id) {
            Some(pending) if pending.is_running() && self.state.active_run().is_some() => {
                let call = pending.call.clone();
                let request = self.approval_request(
                    call,
                    pending.nature,
                    pending.modified_by,
                    Some(question),
                    roles,
                );
                self.record_for_call(id, request);
                Ok(())
            }
            _ => Err(InputError::RunEnding),
        }
    }

    /// Passes a decision on to the running call that asked for it.
    fn answer_question(&mut self, id: CallId, decision: Decision) -> Result<(), InputError> {
        match &decision {
            Decision::ApproveWith(_) => return Err(InputError::CallAlreadyStarted(id)),
            Decision::Halt(message) => self.stop_run(RunStatus::Halted, message.clone()),
            Decision::Approve | Decision::ApproveAlways(_) | Decision::Deny(_) => {}
        }

        self.record_for_call(id, EntryKind::QuestionAnswered(id));
        self.emit(Effect::ResolveApproval { call: id, decision });
        Ok(())
    }
}

/// Decisions from a [`Sender`], who unlike the host may need a role in order to approve.
impl Machine<'_> {
    /// Takes a sender's decision on a call, and records who made it.
    pub fn on_decision_by(
        &mut self,
        id: CallId,
        decision: Decision,
        sender: Sender,
    ) -> Result<(), InputError> {
        let Some(pending) = self.state.pending_call(id).filter(|pending| pending.is_asking())
        else {
            return self.on_decision(id, decision);
        };

        let approved = !matches!(decision, Decision::Deny(_) | Decision::Halt(_));
        let roles = self.required_roles(pending, &decision);
        if approved && let Some(role) = roles.into_iter().find(|role| !sender.roles.contains(role))
        {
            return Err(InputError::MissingRole(role));
        }

        // The entry belongs before those that the decision leads to, but the decision may yet be
        // refused. It changes no state, so it can be inserted afterwards.
        let position = self.transition.entries.len();
        let decided =
            self.fact_about(id, EntryKind::Decided { call: id, by: sender.name, approved });
        self.on_decision(id, decision)?;
        if let Some((run, decided)) = decided {
            self.transition.entries.insert(position, Entry::new(run, decided, self.now));
        }
        Ok(())
    }

    /// Returns the roles for the call as it is, and for the call as the decision would amend it.
    fn required_roles(&self, pending: &PendingCall, decision: &Decision) -> Vec<String> {
        let call = &pending.call;
        let mut roles = self.roles(call);
        // No rule has the role that a running tool has asked for.
        if let Some(details) = pending.approval_details.as_ref().filter(|_| pending.is_running()) {
            roles.extend(details.roles.iter().cloned());
        }
        if let Decision::ApproveWith(arguments) = decision {
            let amended = call.with_arguments(arguments.clone().into());
            if let CallVerdict::Allow(coerced, _) | CallVerdict::Ask(coerced, _) =
                self.review(&amended, Approval::Granted)
            {
                roles.extend(self.roles(&coerced));
            }
        }
        roles
    }
}

/// Approvals that hold for the rest of the session, for one instance of a tool.
impl Machine<'_> {
    /// Approves a call, and adds a rule that allows similar calls: those waiting now, and later
    /// ones.
    pub fn approve_always(
        &mut self,
        id: CallId,
        pattern: Option<String>,
        by: Option<Sender>,
    ) -> Result<(), InputError> {
        let rule_entry = self.allow_rule_for(id, pattern)?;
        self.handle_input(Input::Decision { call: id, decision: Decision::Approve, by })?;

        if let Some(rule_entry) = rule_entry {
            self.record_always(rule_entry);
        }
        self.allow_rules = self.state.allow_rules.clone();
        self.allow_covered_calls();
        Ok(())
    }

    /// Builds the entry that remembers the approval of a call, which may be a sub-agent's. There is
    /// none if the call's tool no longer exists.
    fn allow_rule_for(
        &mut self,
        id: CallId,
        pattern: Option<String>,
    ) -> Result<Option<EntryKind>, InputError> {
        if let Some(delegated_call) = self.route_to_child(Target::Call(id)) {
            let entry = self.in_child(delegated_call, |child| child.allow_rule_for(id, pattern));
            return entry.unwrap_or(Err(InputError::NotAwaitingDecision(id)));
        }

        let call = &self.state.pending_call(id).ok_or(InputError::NotAwaitingDecision(id))?.call;
        let is_too_long = pattern.as_ref().is_some_and(|pattern| pattern.len() > MAX_PATTERN_BYTES);
        if is_too_long || self.allow_rules.rules().len() >= MAX_ALLOW_RULES {
            return Err(InputError::AllowRuleLimit {
                max_rules: MAX_ALLOW_RULES,
                max_bytes: MAX_PATTERN_BYTES,
            });
        }

        let Some(instance) = self.reviewer(id).tool_instance(call) else { return Ok(None) };
        let approval = RememberedApproval::new(call, pattern, Some(instance));
        let path_arguments = self.reviewer(id).path_arguments(call);
        let subject = Subject::new(call, &path_arguments, self.footprint(id));
        if !RememberedRule::from(approval.clone()).rule.applies_to(&subject) {
            return Err(InputError::PatternMismatch);
        }
        Ok(Some(EntryKind::AllowRuleAdded(Box::new(approval))))
    }

    /// Allows the waiting calls, of this session and its descendants, that the rules now cover.
    fn allow_covered_calls(&mut self) {
        let waiting: Vec<_> = self
            .state
            .pending_calls()
            .filter_map(|pending| self.awaiting_decision(pending.call.id).ok())
            .filter(PendingCall::is_awaiting_approval)
            .collect();
        for pending in waiting {
            if !pending.has_expired(self.now)
                && matches!(
                    self.review(&pending.call, Approval::NotGranted),
                    CallVerdict::Allow(..)
                )
            {
                self.re_evaluate(&pending, Approval::NotGranted);
            }
        }

        for call in self.state.delegated_calls() {
            self.in_child(call, |child| child.allow_covered_calls());
        }
    }
}
