//! How an entry changes the state. Loading a session applies its whole journal, in order.

use std::{mem, sync::Arc};

use super::{
    ApprovalDetails, Child, PendingCall, Phase, QueuedPrompt, Run, Spent, Stage, State, Stopping,
    TimeLimit, UncheckedResult, transactions::OpenTransaction,
};
use crate::{
    journal::{Entry, EntryKind, ModifiedBy},
    machine::Approval,
    policy::{Nature, RememberedApproval},
    protocol::{
        CallId, CallResult, Message, Role, RunId, RunStatus, SessionId, ToolCall, ToolResult,
        Transaction,
    },
};

impl State {
    /// Applies one entry to every part of the state.
    ///
    /// The order matters: the earlier steps read the queue, the batch and the background calls as
    /// they were before the entry.
    pub fn apply(&mut self, entry: &Entry) {
        self.apply_to_children(entry);
        let fingerprints = self.run.as_ref().and_then(|run| run.fingerprints.as_ref());
        self.background.apply(entry, &self.active_agent, fingerprints);
        self.receipts.apply(entry, &self.queue);
        self.add_usage(entry);
        self.requests.apply(entry.kind());
        self.apply_to_transactions(entry);
        self.apply_to_undo_notes(entry.kind());
        self.apply_to_session(entry);
        self.apply_to_standing(entry);
        self.apply_to_run(entry.kind());
        self.apply_to_batch(entry.kind());
    }

    /// Applies the parent's share of an entry that a child has already applied to its own state.
    /// It must do all that [`Self::apply`] does to the parent for an [`EntryKind::Child`].
    pub(in crate::machine) fn apply_from_child(&mut self, entry: &Entry) {
        self.receipts.apply_to_steers(entry);
        self.outbox.apply(entry);
        self.requests.note_setup(entry.kind());
        self.add_usage(entry);
    }

    /// Applies the entries about the work below a call: its sub-agent, or its nested calls.
    fn apply_to_children(&mut self, entry: &Entry) {
        match entry.kind() {
            EntryKind::Delegated { call, session, name } => {
                self.assign_child(*call, *session, name.as_deref())
            }
            EntryKind::Child { call, entry, .. } => {
                if let Some(child) = self.child_mut(*call) {
                    child.state.apply(entry);
                }
            }
            EntryKind::ChildFinished { call, result } => {
                self.hold_child_result(entry.run(), *call, result)
            }
            EntryKind::Nested { parent, fact } => {
                self.has_hidden_calls = true;
                self.nested.apply(*parent, entry.run(), fact);
            }
            // The result of a background call is only its handle, and its child works on.
            EntryKind::CallFinished { call, .. } if self.background.is_running(call.id) => {}
            EntryKind::CallFinished { call, .. } => self.release_call(call.id),
            EntryKind::BackgroundFinished { call, .. } => self.release_call(*call),
            _ => {}
        }
    }

    /// Gives a call to the child with this session id, which is created if it is new.
    fn assign_child(&mut self, call: CallId, session: SessionId, name: Option<&str>) {
        let Some(pending) = self.pending_call(call) else { return };
        let tool = pending.call.tool.clone();
        self.has_hidden_calls = true;

        match self.children.iter_mut().find(|child| child.session == session) {
            Some(child) => child.call = Some(call),
            None => self.children.push(Child {
                session,
                tool,
                name: name.map(String::from),
                parent_agent: self.active_agent.clone(),
                call: Some(call),
                state: State::default(),
            }),
        }
    }

    /// Keeps a child's result until the hooks have seen it.
    fn hold_child_result(&mut self, run: RunId, id: CallId, result: &CallResult) {
        let call = match self.background.find_running(id) {
            Some(background) => Some(&background.call),
            None => self.pending_call(id).map(|pending| &pending.call),
        };
        if let Some((call, child)) = call.zip(self.child(id)) {
            let unchecked = UncheckedResult {
                run,
                agent: child.parent_agent.clone(),
                call: call.clone(),
                result: result.clone(),
                is_being_checked: false,
            };
            self.unchecked.add(unchecked);
        }
    }

    /// Frees what was held for a call whose work is over. Its child is kept only if that has a
    /// name, for a later call.
    fn release_call(&mut self, call: CallId) {
        self.unchecked.remove(call);
        if let Some(child) = self.child_mut(call) {
            child.call = None;
        }
        self.children.retain(|child| child.call.is_some() || child.name.is_some());
    }

    /// Counts a request that this session or one of its descendants has made.
    fn add_usage(&mut self, entry: &Entry) {
        let Some(usage) = self.spent.apply(entry.kind()) else { return };
        self.total_usage += usage;
        match &mut self.run {
            Some(run) => run.usage += usage,
            None => self.unbilled += usage,
        }
    }

    fn apply_to_transactions(&mut self, entry: &Entry) {
        match entry.kind() {
            EntryKind::CallFinished { call, result } if result.has_started() => {
                self.transactions.close(&call.tool);

                // Only an instance that belongs to this session can hold a transaction for it.
                let has_own_instance =
                    self.pending_call(call.id).is_some_and(|pending| pending.nature.takes_turns);
                if has_own_instance && result.transaction() == Some(Transaction::Open) {
                    self.transactions.open.push(OpenTransaction {
                        tool: call.tool.clone(),
                        agent: self.active_agent.clone(),
                        last_run: entry.run(),
                        is_rolling_back: false,
                    });
                }
            }
            EntryKind::RolledBack { tool, message } => {
                self.transactions.mark_rolled_back(tool, message)
            }
            EntryKind::RunStarted | EntryKind::Requested => {
                self.history.extend(self.transactions.take_notes())
            }
            _ => {}
        }
    }

    fn apply_to_undo_notes(&mut self, kind: &EntryKind) {
        match kind {
            EntryKind::Undone(undone) => self.undo_notes.push(Message::user(undone.note())),
            EntryKind::RunStarted | EntryKind::Requested => {
                self.history.extend(mem::take(&mut self.undo_notes))
            }
            _ => {}
        }
    }

    /// Applies the entries that start or end a run, and those that need no run.
    fn apply_to_session(&mut self, entry: &Entry) {
        match entry.kind() {
            EntryKind::Queued(message) => {
                let message = message.clone();
                self.queue.push_back(QueuedPrompt { run: entry.run(), message, time: entry.time() })
            }
            EntryKind::Withdrawn => {
                self.queue.retain(|queued| queued.run != entry.run());
                if self.run.is_none() && self.queue.is_empty() {
                    self.is_interrupted = false;
                }
            }
            EntryKind::RunStarted => self.start_run(entry.run()),
            EntryKind::Woken => {
                self.history.extend(self.background.take_notes());
                self.run = Some(Box::new(Run::new(entry.run())));
            }
            EntryKind::CompactionStarted => {
                self.spent = Spent::default();
                self.chain = None;
                let run = Run { must_compact: true, only_compacts: true, ..Run::new(entry.run()) };
                self.run = Some(Box::new(run));
                self.is_interrupted = false;
            }
            EntryKind::Resumed => self.resume_run(entry.run()),
            EntryKind::RunFinished(outcome) => self.end_run(outcome.status),
            EntryKind::Imported(messages) => self.history.extend(messages.iter().cloned()),
            EntryKind::ToolStateLost => self.stateful_tools.mark_all_lost(),
            EntryKind::AllowRuleAdded(approval) => {
                self.allow_rules.add(RememberedApproval::clone(approval).into())
            }
            EntryKind::Dated(date) => self.date = Some(date.clone()),
            EntryKind::ToolsFound(names) => self.found_tools.add(names),
            EntryKind::CallFinished { call, .. } => self.found_tools.mark_used(&call.tool),
            EntryKind::HandedOff(target) => self.next_agent = target.clone(),
            _ => {}
        }
    }

    /// Starts the run of the first queued prompt, with fresh budgets.
    fn start_run(&mut self, id: RunId) {
        self.history.extend(self.stateful_tools.take_note());
        self.history.extend(self.background.take_notes());
        self.history.start_task();
        if let Some(queued) = self.queue.pop_front() {
            self.history.push_to_task(queued.message);
        }

        self.spent = Spent::default();
        self.chain = None;
        self.run = Some(Box::new(Run::new(id)));
        self.is_interrupted = false;
    }

    /// Continues the interrupted run. If the last run has ended, a new one continues from it.
    fn resume_run(&mut self, id: RunId) {
        if let Some(run) = &mut self.run {
            self.is_interrupted = false;
            // A request that was in flight is lost, and so is the count of its tokens.
            if run.phase == Phase::Requesting {
                run.phase = Phase::RequestNeeded;
                run.usage.incomplete = true;
            }
            return;
        }

        // Some providers refuse a conversation that ends with the model's own message.
        if self.history.view().last().is_some_and(|last| last.role() == Role::Assistant) {
            self.history.push(Message::user("Go on."));
        }
        self.spent = Spent::default();
        self.chain = None;
        self.run = Some(Box::new(Run::new(id)));
    }

    fn end_run(&mut self, status: RunStatus) {
        // A waiting run is only suspended, and stays in the state.
        if status == RunStatus::Waiting {
            self.interrupt();
            return;
        }

        self.is_resumable = match self.run.take().filter(|run| !run.is_prompt_withheld) {
            // A summary answers no prompt, so the run before it is as unfinished as it was.
            Some(run) if run.only_compacts => self.is_resumable,
            Some(_) => matches!(status, RunStatus::Failed | RunStatus::Limit),
            None => false,
        };
        self.is_interrupted = false;
    }

    fn apply_to_run(&mut self, kind: &EntryKind) {
        let Some(run) = &mut self.run else { return };
        match kind {
            EntryKind::Steered(message) => run.unsent.push(message.clone()),
            EntryKind::Requested => {
                self.history.extend(self.stateful_tools.take_note());
                self.history.extend(self.background.take_notes());
                for steer in run.unsent.drain(..) {
                    self.history.push_to_task(steer);
                }

                self.active_agent = self.next_agent.clone();
                run.usage += mem::take(&mut self.unbilled);
                run.phase = Phase::Requesting;
                run.structured_output = None;
                run.only_compacts &= run.must_compact;
            }
            EntryKind::Repaired { model, repairs, .. } => {
                self.models.set_latest(model);
                self.models.set_repairs(repairs);
            }
            EntryKind::CompactedToFit(compaction) => self.history.compact(compaction),
            EntryKind::Replied { message, size, model, .. } => {
                if let Some(model) = model {
                    self.models.set_latest(model);
                }
                if *size > 0 {
                    self.models.record_accepted(self.history.estimated_tokens());
                    run.malformed_calls = 0;
                } else if message.is_none() {
                    self.models.forget_accepted();
                }

                if let Some(message) = message {
                    self.history.push(message.clone());
                }
                if *size > 0 {
                    self.history.record_token_count(*size);
                    self.found_tools.mark_counted();
                }
                run.open_batch(message.as_ref());
            }
            EntryKind::Compacted { compaction, .. } => {
                self.history.compact(compaction);
                // A run that was started for this is over, unless a steer waits.
                run.phase = if mem::take(&mut run.must_compact) {
                    Phase::Answered(None)
                } else {
                    Phase::RequestNeeded
                };
                run.compactions += 1;
            }
            EntryKind::TurnPaused => run.phase = Phase::RequestNeeded,
            EntryKind::CallMalformed(text) => {
                self.history.push(Message::user(text));
                run.phase = Phase::RequestNeeded;
                run.malformed_calls += 1;
            }
            EntryKind::Blocked => self.history.replace_blocked_input(),
            EntryKind::Withheld => {
                self.history.withhold_latest_input();
                run.is_prompt_withheld = true;
            }
            EntryKind::AnswerRejected { error, notify } => {
                if *notify {
                    self.history.push(Message::user(error));
                }
                run.phase = Phase::RequestNeeded;
                run.rejected_answers += 1;
                run.last_rejection = Some(error.clone());
            }
            EntryKind::Fingerprinted(fingerprints) => {
                let known = Arc::make_mut(run.fingerprints.get_or_insert_default());
                known.extend(fingerprints.clone());
            }
            EntryKind::TimeLimit { ends, limit } => {
                run.time_limit = Some(TimeLimit { ends: *ends, limit: *limit })
            }
            EntryKind::OutputAccepted(data) => run.structured_output = Some(data.clone()),
            EntryKind::Stopping { status, text, drops_queue } => {
                run.stopping = Some(Stopping { status: *status, text: text.clone() });
                if *drops_queue {
                    run.unsent.extend(self.queue.drain(..).map(|queued| queued.message));
                }
            }
            _ => {}
        }
    }

    fn apply_to_batch(&mut self, kind: &EntryKind) {
        let Some(run) = &mut self.run else { return };
        let Some(pending) = kind.advanced_call().and_then(|call| run.call_mut(call)) else {
            return;
        };
        pending.apply(kind);

        if matches!(kind, EntryKind::CallStarted(_)) && pending.nature.has_state {
            self.stateful_tools.add(&pending.call.tool);
        }
        // Results come in any order, but join the transcript in the order of their calls.
        if pending.is_done() && run.batch.iter().all(PendingCall::is_done) {
            self.history.extend(run.close_batch());
        }
    }
}

impl Run {
    /// Makes the calls of a reply the current batch. A reply without calls is the model's answer.
    fn open_batch(&mut self, reply: Option<&Message>) {
        self.compactions = 0;
        self.fingerprints = None;

        // The batch is refilled in place, so that its allocation serves the whole run.
        self.batch.clear();
        if let Some(reply) = reply {
            self.batch.reserve_exact(reply.calls().count());
            self.batch.extend(reply.calls().map(PendingCall::new));
        }

        self.phase = if self.batch.is_empty() {
            Phase::Answered(reply.cloned())
        } else {
            Phase::RequestNeeded
        };
    }

    /// Empties a batch whose calls are all done, and returns their results.
    fn close_batch(&mut self) -> Vec<Message> {
        let statuses = self.batch.iter().filter_map(|pending| {
            let result = pending.result_message()?.result()?;
            Some((&pending.call, result.status))
        });
        self.failures.add_batch(statuses);
        let results = self
            .batch
            .iter()
            .filter_map(|pending| Some((&pending.call, pending.result_message()?)));
        self.results.add_batch(results);

        self.batch.drain(..).filter_map(|pending| pending.result_message().cloned()).collect()
    }
}

impl PendingCall {
    /// Applies a fact that moves this call from one [`Stage`] to the next.
    pub(super) fn apply(&mut self, kind: &EntryKind) {
        match kind {
            EntryKind::ApprovalRequested {
                call,
                nature,
                modified_by,
                question,
                expires,
                roles,
                footprint,
            } => {
                let details = ApprovalDetails { question: question.clone(), roles: roles.clone() };
                self.approval_details = Some(Box::new(details));
                self.expires = *expires;

                if question.is_some() {
                    self.stage = Stage::Running { asking: true };
                } else {
                    self.set_reviewed(call, *nature, *modified_by);
                    self.stage = Stage::AwaitingApproval;
                    self.approval = Approval::NotGranted;
                    self.footprint = footprint.as_deref().map(|footprint| footprint.for_call(call));
                }
            }
            EntryKind::Allowed { call, nature, modified_by, approved } => {
                self.set_reviewed(call, *nature, *modified_by);
                self.stage = Stage::Allowed;
                self.approval = if *approved { Approval::Granted } else { Approval::NotGranted };
            }
            EntryKind::CallStarted(_) => {
                self.stage = Stage::Running { asking: false };
                self.starts += 1;
            }
            EntryKind::QuestionAnswered(_) => self.stage = Stage::Running { asking: false },
            EntryKind::Awaiting { wait, .. } => self.wait = Some(wait.clone()),
            EntryKind::QuestionOpened { question, .. } => self.question = Some(question.clone()),
            EntryKind::QuestionClosed(_) => self.question = None,
            EntryKind::CallCancelled(_) => self.is_cancelled = true,
            EntryKind::CallFinished { call, result } => {
                self.stage = Stage::Done(result_message(call.id, result));
                self.awaits_hooks = false;
            }
            _ => {}
        }
    }

    /// Takes over what a review found, which includes the arguments as they would run.
    fn set_reviewed(&mut self, call: &ToolCall, nature: Nature, modified_by: Option<ModifiedBy>) {
        self.call = call.clone();
        self.nature = nature;
        self.modified_by = modified_by;
        self.wait = None;
        self.question = None;
        self.awaits_hooks = false;
    }
}

/// Builds the message that shows a call's result to the model.
fn result_message(call: CallId, result: &CallResult) -> Message {
    let tool_result = ToolResult { call, status: result.status, output: result.output.clone() };
    Message::tool_result(tool_result, result.images.iter().cloned())
}
