//! The agent loop, as a pure state machine: it has no I/O, no clock and no randomness, and reads
//! nothing that another thread can change. docs/architecture.md lists how each of those reaches it.
//!
//! The session's driver passes each [`Input`] to [`decide`], and gets back a [`Transition`]:
//! [entries](Entry) to append to the journal, and [effects](Effect) to perform. What comes of an
//! effect, such as the model's reply, is a later input. The machine changes its [`State`] by
//! [applying](State::apply) the entries that it records, so replaying the journal rebuilds it.
//!
//! # One round
//!
//! For every input, `decide` calls [`Machine::handle_input`], which records what has happened, and
//! then [`Machine::advance`], which starts whatever can start now. The files that are named here
//! are in `transitions/`, and `tests.rs` shows the entries and effects of each step.
//!
//! 1. **Prompt** (`queue.rs`, `run.rs`). [`Machine::queue_prompt`] puts an [`Input::Prompt`] into
//!    the queue. When no run is under way, [`Machine::start_next_run`] starts one for it.
//! 2. **Request** (`run.rs`). [`Machine::request_reply`] emits [`Effect::Request`], and the driver
//!    sends the transcript to the model.
//! 3. **Reply** (`run.rs`). [`Machine::on_reply`] records the [`Input::Replied`]. The tool calls of
//!    one reply are a *batch*. A reply without calls leads to step 9.
//! 4. **Review** (`calls.rs`). [`Machine::review_batch`] has [`CallReviewer::review`] validate each
//!    call and apply the rules to it. A call is allowed, refused, or needs approval.
//! 5. **Approval** (`approval.rs`). [`Machine::request_approval`] emits
//!    [`Effect::RequestApproval`], and the call waits. [`Machine::on_decision`] receives the
//!    [`Input::Decision`]. After a yes, [`Machine::re_evaluate`] applies the rules once more, and
//!    [`Machine::allow_call`] records that the call may start.
//! 6. **Start** (`calls.rs`). [`Machine::start_ready_calls`] finds the allowed calls whose turn has
//!    come, and [`Machine::start_call`] emits [`Effect::StartCall`] for each.
//! 7. **Result** (`calls.rs`). [`Machine::on_call_ended`] receives the [`Input::CallEnded`], and
//!    [`Machine::finish_call`] records the call's one result.
//! 8. **Next request** (`run.rs`). Once the whole batch has results, [`Machine::continue_run`] goes
//!    back to step 2, unless [`Machine::final_outcome`] says that the run is over.
//! 9. **End** (`run.rs`). [`Machine::finish_run`] emits [`Effect::Finish`] with the outcome.
//!
//! A cancel or a halt can come at any step. [`Machine::stop_run`] marks the run as stopping and has
//! its work cancelled. The run reaches step 9 only when all that work has reported its end.
//!
//! # Between runs
//!
//! The machine has no timers. After each input it records its next deadline, which the store
//! indexes, and the driver sends [`Input::Tick`] when that time comes (`deadlines.rs`). A schedule
//! (`schedules.rs`), or an outside event or a message in the inbox (`inbox.rs`), starts a run once
//! the driver has checked the budgets and sent [`Input::WakeUp`] (`wakeups.rs`).
//!
//! # Where the rest is
//!
//! - `io.rs` has the inputs and effects, and `error.rs` the reasons to refuse an input.
//! - `agent_view.rs` has what the machine asks of the agent.
//! - `probe.rs` lets a replay ask what the machine would decide.
//! - `state/` has the state, and how each entry changes it.
//! - `transitions/` also has budgets, sub-agents, handoffs, recovery, undo, messages to other sessions,
//!   and nested, background, deferred and waiting calls.

mod agent_view;
mod error;
mod io;
mod probe;
mod state;
#[cfg(test)]
mod tests;
mod transitions;

use std::time::Duration;

use crate::{
    journal::{Entry, EntryKind, Receipt},
    protocol::{CallId, Decision, RunId},
    sys::clock::to_millis,
};
use agent_view::NoAgent;
use state::{AllowRules, RecoveredChanges};
use transitions::Budget;

pub(crate) use agent_view::{
    AgentView, Approval, CallFacts, CallReviewer, CallVerdict, Task, ToolRoute, VerdictBasis,
};
pub(crate) use error::InputError;
pub(crate) use io::{
    Acceptance, Effect, HookResult, HookVerdict, Input, ModelResponse, NewMessage, NewWait,
    OnInterrupted, Plan, ReplyEnd, TOOL_CHANGED, Target, Transition,
};
pub(crate) use probe::Probe;
pub use state::{CallStage, OpenCall};
pub(crate) use state::{RECALL_TIMEOUT, RunProgress, State};
pub(crate) use transitions::{BACKGROUND_TOOL, MAX_WAITING, TRUNCATED_CALL, Unwritten};

/// Takes the session as far as one input allows. An input that is refused changes nothing.
///
/// `agent` must be a snapshot, whose registries cannot change. `now` is the time since the Unix
/// epoch. A command with an idempotency key comes with a `receipt`.
pub(crate) fn decide(
    state: &mut State,
    agent: &dyn AgentView,
    now: Duration,
    input: Input,
    receipt: Option<Receipt>,
) -> Result<Transition, InputError> {
    let mut machine = Machine::new(state, agent, now);
    let can_resume_run = machine.can_resume_run(&input);
    // A client's result is recorded only after the hooks have seen it.
    let is_client_result = matches!(input, Input::ClientResult(..));
    let was_stopping = machine.state.is_stopping();

    match input {
        // The root session holds the allow rules, even when the call is a sub-agent's.
        Input::Decision { call, decision: Decision::ApproveAlways(pattern), by } => {
            machine.approve_always(call, pattern, by)?
        }
        input => machine.handle_input(input)?,
    }
    let has_changed = is_client_result || !machine.transition.is_empty();

    // The receipt must precede every entry that could drop the command's message, because such an
    // entry frees the key again.
    if let Some(receipt) = receipt {
        machine.record_for(RunId::NONE, EntryKind::Received(receipt.into()));
    }

    // An interrupted run is resumed by an input that changes it, and by nothing else. That
    // includes a halt from the background.
    let has_been_stopped = !was_stopping && machine.state.is_stopping();
    if (can_resume_run && has_changed || has_been_stopped) && machine.state.is_interrupted() {
        machine.resume_interrupted();
    }

    if machine.state.is_interrupted() {
        machine.advance_background_calls();
    } else {
        machine.advance();
    }
    Ok(machine.finish())
}

/// Records an input for a session that is not open, and so has no agent. Nothing starts.
pub(crate) fn record(
    state: &mut State,
    now: Duration,
    input: Input,
) -> Result<Vec<Entry>, InputError> {
    let agent = NoAgent::default();
    let mut machine = Machine::new(state, &agent, now);
    machine.handle_input(input)?;
    Ok(machine.finish().entries)
}

/// Returns the entries that make a copy of a session repeat nothing that the original does.
pub(crate) fn fork(state: &mut State, now: Duration) -> Vec<Entry> {
    let agent = NoAgent::default();
    let mut machine = Machine::new(state, &agent, now);
    machine.abandon_all();
    machine.record_for(RunId::NONE, EntryKind::Forked);
    machine.finish().entries
}

/// Returns the entries that keep a copy of a session out of the original's exchanges of messages.
pub(crate) fn detach_copy(state: &mut State, now: Duration) -> Vec<Entry> {
    if state.outbox.is_empty() && !state.inbox.is_awaited() {
        return Vec::new();
    }
    let agent = NoAgent::default();
    let mut machine = Machine::new(state, &agent, now);
    machine.record_for(RunId::NONE, EntryKind::Copied);
    machine.finish().entries
}

/// Returns the entries that give an error to all who wait for a session that cannot run.
pub(crate) fn turn_away_senders(state: &mut State, now: Duration, cause: &str) -> Vec<Entry> {
    let agent = NoAgent::default();
    let mut machine = Machine::new(state, &agent, now);
    machine.turn_away_senders(cause);
    machine.finish().entries
}

/// Returns the entries that end all that a session is doing, before it is deleted. The outbox then
/// holds what other sessions must be told.
pub(crate) fn wind_up(state: &mut State, now: Duration) -> Vec<Entry> {
    let agent = NoAgent::default();
    let mut machine = Machine::new(state, &agent, now);
    machine.abandon_all();
    machine.reject_waiting_senders(|_| true, "The other session was deleted.");
    machine.finish().entries
}

/// Returns the entries that bring the journal up to date after an outage of the store.
pub(crate) fn recover(
    state: &mut State,
    agent: &dyn AgentView,
    now: Duration,
    unwritten: &Unwritten,
) -> Vec<Entry> {
    let mut machine = Machine::new(state, agent, now);
    machine.recover_from_outage(unwritten);
    machine.state.interrupt();
    machine.finish().entries
}

/// Returns the entries for the transactions that ended when the session's tools were closed.
pub(crate) fn tools_closed(state: &mut State, agent: &dyn AgentView, now: Duration) -> Vec<Entry> {
    let mut machine = Machine::new(state, agent, now);
    machine.on_tools_closed();
    machine.transition.entries
}

/// Works out the transition for one input. Most of its methods are in `transitions/`.
struct Machine<'a> {
    state: &'a mut State,
    /// The session's own agent. After a handoff, [`Self::agent`] is another one.
    initial_agent: &'a dyn AgentView,
    now: Duration,
    /// The budgets of a sub-agent's ancestors, the nearest first.
    ancestors: Vec<Budget<'a>>,
    /// The allow rules of the root session, which hold for its sub-agents too.
    allow_rules: AllowRules,
    /// Whether the root session is [paused](State::paused), which pauses its sub-agents too.
    is_paused: bool,
    /// Whether the background calls that are being ended were cut off by a crash.
    is_recovering: bool,
    /// The root session's [`State::recovered_changes`], which has its sub-agents' calls too.
    recovered_changes: RecoveredChanges,
    /// The entries and effects so far.
    transition: Transition,
}

impl<'a> Machine<'a> {
    fn new(state: &'a mut State, initial_agent: &'a dyn AgentView, now: Duration) -> Self {
        Self {
            allow_rules: state.allow_rules.clone(),
            is_paused: state.paused,
            recovered_changes: state.recovered_changes.clone(),
            state,
            initial_agent,
            now,
            ancestors: Vec::new(),
            is_recovering: false,
            transition: Transition::default(),
        }
    }

    /// Ends the root session's transition, with its next deadline if that has changed.
    fn finish(mut self) -> Transition {
        let deadline = self.state.next_deadline();
        if deadline != self.state.wake_at {
            self.record_for(RunId::NONE, EntryKind::WakeAt(deadline));
        }
        self.transition
    }

    /// Passes an input to the method that handles it, in this session or in a sub-agent's.
    fn handle_input(&mut self, input: Input) -> Result<(), InputError> {
        if let Some(call) = input.target().and_then(|target| self.route_to_child(target)) {
            return self.in_child(call, |child| child.handle_input(input)).unwrap_or(Ok(()));
        }

        match input {
            // Messages from the user.
            Input::Prompt { run, message, on_interrupted } => {
                self.queue_prompt(run, message, on_interrupted)?
            }
            Input::Steer(run, message) => {
                self.require_current_run(run)?;
                self.queue_steer(message)?;
            }
            Input::Import(messages) => self.import(messages)?,
            Input::Compact(run) => self.start_compaction(run)?,

            // The end of a model request.
            Input::Replied(run, response) => {
                self.require_current_run(run)?;
                self.on_reply(response);
            }
            Input::Compacted(run, compaction, charge) => {
                self.require_current_run(run)?;
                self.on_compacted(compaction, charge);
            }

            // A tool calls another.
            Input::NestedCall { parent, call, veto, reviewer } => {
                self.on_nested_call(parent, call, veto, reviewer)?
            }

            // A tool makes a model request.
            Input::ToolRequest { id, call } => self.on_tool_request(id, call),
            Input::ToolRequestEnded { id, call, charge } => {
                self.on_tool_request_ended(id, call, charge)
            }

            // Approvals.
            Input::Decision { call, decision, by: None } => self.on_decision(call, decision)?,
            Input::Decision { call, decision, by: Some(sender) } => {
                self.on_decision_by(call, decision, sender)?
            }
            Input::Unanswered { call, reason } => self.on_unanswered(call, reason)?,
            Input::AmendmentChecked { run, call, veto } => {
                if !self.state.background.is_deferred(call) {
                    self.require_current_run(run)?;
                }
                self.on_amendment_checked(call, veto);
            }
            Input::Asked { call, question, roles } => self.on_question(call, question, roles)?,
            Input::AskedUser { call, question } => self.open_tool_question(call, question)?,
            Input::Fingerprinted { call, fingerprints, renews: true } => {
                self.record_fingerprints(call, fingerprints)
            }
            Input::Fingerprinted { call, fingerprints, renews: false } => {
                self.record_new_fingerprints(call, fingerprints)
            }

            // Results.
            Input::CallEnded { call, result } => self.on_call_ended(call, result),
            Input::CallWaits { call, wait } => self.on_call_waits(call, wait),
            Input::ClientResult(call, answer) if self.tool_question(call).is_some() => {
                self.answer_tool_question(call, answer)?
            }
            Input::ClientResult(call, result) => self.on_client_result(call, result)?,
            Input::RolledBack { run, tool } => self.on_rolled_back(run, tool),

            // Stopping.
            Input::Stop { run, status, text } => {
                self.require_current_run(run)?;
                self.stop_run(status, text);
            }
            Input::Halted(call, text) => self.on_call_halted(call, text),
            Input::CancelCall(call) => self.cancel_call(call)?,
            Input::CancelRun(run) => self.cancel_run(run),
            Input::CancelAll => self.cancel_all(),
            Input::CancelAllBackground => self.cancel_live_background_calls(),

            // Undo.
            Input::Undone(undone) => self.on_undone(undone),

            // Leaving memory, and coming back.
            Input::Suspend => self.suspend(),
            Input::Reloaded => self.on_reloaded(),
            Input::Resume(next_run) => self.on_resume(next_run),

            // Time. `advance` looks for expiries after every input.
            Input::Tick => {}
            Input::WakeUp { run, chain, zone } => self.wake_up(run, chain, zone.as_ref()),
            Input::Postpone { chain, until, reason } => self.postpone(chain, until, &reason),

            // Schedules, outside events and messages.
            Input::Schedule(schedule) => self.add_schedule(*schedule, None)?,
            Input::Unschedule(id) => self.cancel_schedule(id, None)?,
            Input::Event { id, name, data } => self.receive_event(id, name, data)?,
            Input::Plan { call, plan } => self.on_plan(call, *plan)?,
            Input::Receive(envelope) => self.receive(*envelope),
            Input::Delivered(envelope, delivery) => self.on_delivered(envelope, delivery),
            Input::RecallUnconfirmed(message) => self.give_up_recall(message),
        }
        Ok(())
    }

    fn require_current_run(&self, run: RunId) -> Result<(), InputError> {
        if self.state.current_run() == Some(run) {
            Ok(())
        } else {
            Err(InputError::RunNotUnderWay(run))
        }
    }

    /// Whether the input can resume an interrupted run. It must be meant for that run.
    fn can_resume_run(&self, input: &Input) -> bool {
        match input {
            Input::Prompt { .. } | Input::Import(_) | Input::CancelAll | Input::Resume(_) => true,
            Input::Fingerprinted { .. }
            | Input::ToolRequest { .. }
            | Input::ToolRequestEnded { .. } => false,
            input => input.target().is_some_and(|target| !self.is_in_background(target)),
        }
    }

    /// Whether this is the root session, and not a sub-agent's.
    fn is_root(&self) -> bool {
        self.ancestors.is_empty()
    }

    /// The time in milliseconds since the Unix epoch.
    fn now_millis(&self) -> u64 {
        to_millis(self.now)
    }

    /// The agent that has the conversation now.
    fn agent(&self) -> &'a dyn AgentView {
        self.initial_agent.handoff_target_or_self(self.state.active_agent())
    }

    /// Records an entry for the current run. It does nothing between runs.
    fn record(&mut self, kind: EntryKind) {
        if let Some(run) = self.state.current_run() {
            self.record_for(run, kind);
        }
    }

    /// Records an entry for the current run or, between runs, for none.
    fn record_always(&mut self, kind: EntryKind) {
        self.record_for(self.state.current_run().unwrap_or(RunId::NONE), kind);
    }

    /// Records a fact about an open call.
    fn record_for_call(&mut self, call: CallId, kind: EntryKind) {
        if let Some((run, kind)) = self.fact_about(call, kind) {
            self.record_for(run, kind);
        }
    }

    /// Returns the entry for a fact about an open call, with its run. The fact of a nested or a
    /// deferred call is wrapped, and its run may be over.
    fn fact_about(&self, call: CallId, fact: EntryKind) -> Option<(RunId, EntryKind)> {
        if let Some(nested) = self.state.nested.get(call) {
            return Some((
                nested.run,
                EntryKind::Nested { parent: nested.parent, fact: fact.into() },
            ));
        }
        match self.state.background.find_running(call) {
            Some(background) => Some((background.run, EntryKind::Deferred(fact.into()))),
            None => Some((self.state.current_run()?, fact)),
        }
    }

    /// Adds an entry to the transition, and applies it at once so that later steps see it.
    fn record_for(&mut self, run: RunId, kind: EntryKind) {
        let entry = Entry::new(run, kind, self.now);
        self.state.apply(&entry);
        self.charge_ancestors(entry.kind());
        self.transition.entries.push(entry);
    }

    fn emit(&mut self, effect: Effect) {
        self.transition.effects.push(effect);
    }

    /// Emits an effect for the current run. It does nothing between runs.
    fn emit_for_run(&mut self, effect: impl FnOnce(RunId) -> Effect) {
        if let Some(run) = self.state.current_run() {
            self.emit(effect(run));
        }
    }
}
