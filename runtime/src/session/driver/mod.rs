//! The driver, which connects the pure state machine to the outside world.
//!
//! It turns each message into an input for the machine, appends the resulting entries to the
//! journal, and performs the resulting effects once the store has acknowledged those entries. The
//! submodules add the methods for one subject each.

mod call;
mod commands;
mod deliveries;
mod effects;
mod hook_queue;
mod idle;
mod loading;
mod masking;
mod outage;
mod release;
mod undo;
mod wakeups;
mod writer;

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use tokio::sync::oneshot;
use tokio_util::{sync::DropGuard, task::AbortOnDropHandle};
use tracing::Span;

use super::{
    config::SessionConfig,
    event_bus::EventBus,
    messages::{HandleMsg, Recipient, SessionMsg, StatusWaiter},
    turn::TurnReport,
};
use crate::{
    context::CancelScope,
    error::Error,
    journal::Receipt,
    machine::{self, Effect, Input, State},
    model::DynModel,
    pipeline::NestedRequest,
    protocol::{CallId, CallResult, Command, Decision, RunId, RunStatus},
    telemetry,
};
use commands::HeldReply;
use deliveries::Deliveries;
use effects::Effects;
use hook_queue::HookQueue;
use loading::LoadState;
use masking::mask_secrets;
use undo::PendingUndo;
use wakeups::Wakeups;
use writer::{Flush, JournalWriter};

pub(super) use wakeups::BudgetVerdict;
pub(super) use writer::WriteResult;

/// Everything that a session keeps from one message to the next.
pub(super) struct Driver {
    state: State,
    load_state: LoadState,
    journal: JournalWriter,
    effects: Effects,
    hook_queue: HookQueue,
    wakeups: Wakeups,
    deliveries: Deliveries,
    /// The replies to clients whose results wait for the hooks.
    held_replies: Vec<HeldReply>,
    pending_undos: Vec<PendingUndo>,
    /// The model for new runs, if the host has replaced the agent's own.
    model_override: Option<DynModel>,
    cancel_scope: CancelScope,
    span: Span,
    status_waiters: Vec<StatusWaiter>,
    /// The timer that will unload the session, or retry a store that has failed.
    timer: Option<AbortOnDropHandle<()>>,
    /// Dropped to tell a draining runtime that no request or call is in progress.
    drain_waiter: Option<oneshot::Sender<()>>,
    /// Removes the session from its runtime when it is dropped.
    _registration: Option<Box<dyn Send + Sync>>,
    /// Signals the session's end. It is the last field, so that all others are dropped before it.
    _ended_guard: DropGuard,
}

impl Driver {
    /// Creates the driver. `recipient` is where the session's own tasks send their messages.
    pub fn new(
        config: SessionConfig,
        event_bus: Arc<EventBus>,
        recipient: Weak<dyn Recipient>,
        ended_guard: DropGuard,
    ) -> Self {
        Self {
            state: State::default(),
            load_state: LoadState::new(&config),
            journal: JournalWriter::new(event_bus.clone(), config.agent.config.observer.clone()),
            effects: Effects::new(&config, recipient, event_bus),
            hook_queue: HookQueue::default(),
            wakeups: Wakeups::default(),
            deliveries: Deliveries::default(),
            held_replies: Vec::new(),
            pending_undos: Vec::new(),
            model_override: None,
            cancel_scope: config.cancel_scope,
            span: telemetry::session_span(config.id),
            status_waiters: Vec::new(),
            timer: None,
            drain_waiter: None,
            _registration: config.registration,
            _ended_guard: ended_guard,
        }
    }

    /// Handles one message, and first loads the session if the message needs its state.
    pub async fn handle(&mut self, message: SessionMsg) {
        // Ignore a result for a call that already has one, as when a client has answered the call.
        // The call's task can still report afterwards, and must not make an unloaded session load.
        if let SessionMsg::CallFinished { call, cancel_scope, .. }
        | SessionMsg::CallWaits { call, cancel_scope, .. } = &message
            && !self.effects.forget_call(*call, cancel_scope)
        {
            return;
        }
        self.forget_finished_task(&message);
        self.remember_cancel_during_outage(&message);
        self.remember_halt_during_outage(&message);

        let was_in_outage = self.is_in_outage();
        if self.needs_load(&message) {
            // These futures are boxed so that they do not enlarge the handling of every message.
            let loaded = match message {
                SessionMsg::RetryStore => Box::pin(self.retry_store()).await,
                _ => Box::pin(self.load()).await,
            };
            if let Err(error) = loaded {
                return self.on_load_error(message, error);
            }
        }

        let is_idle_timeout = matches!(message, SessionMsg::IdleTimeout);
        if is_idle_timeout {
            self.forget_released_runs();
        }
        self.state.paused = self.is_draining();
        self.cancel_before_close(&message);
        self.propagate_cancellation();
        self.dispatch(message);
        self.advance_hook_queue();
        if was_in_outage && !self.is_in_outage() {
            self.continue_after_outage();
        }
        self.answer_recalls();
        self.start_due_wakeup();

        self.flush_journal();
        if self.has_undo_to_run() {
            Box::pin(self.run_undos()).await;
        }
        self.start_deliveries();
        self.set_wake_timer();
        self.on_quiescent(is_idle_timeout).await;
    }

    /// Notes that a delivery or a check of the budgets is over, even if the session cannot be loaded.
    fn forget_finished_task(&mut self, message: &SessionMsg) {
        let now = self.effects.clock.millis();
        match message {
            SessionMsg::DeliveryEnded(receiver, _, report) => {
                self.deliveries.end_attempt(*receiver, report.is_some(), now);
            }
            SessionMsg::BudgetsChecked(verdict) => self.wakeups.end_check(verdict.is_some(), now),
            _ => {}
        }
    }

    /// Acts on a message. If the machine refuses an input from one of the session's own tasks, that
    /// input has come too late to matter, so the error is ignored.
    fn dispatch(&mut self, message: SessionMsg) {
        match message {
            SessionMsg::FromHandle(request) => self.handle_request(request),
            // These only trigger the checks that surround every message.
            SessionMsg::CheckShutdown | SessionMsg::IdleTimeout | SessionMsg::RetryStore => {}
            SessionMsg::Drain(waiter) => self.drain_waiter = Some(waiter),
            SessionMsg::Input(input) => {
                let _ = self.step(input);
            }
            SessionMsg::PromptChecked(run, verdict) => self.on_prompt_checked(run, verdict),
            SessionMsg::NestedCall { parent, request } => self.on_nested_call(parent, *request),
            SessionMsg::ToolRequest { id, call, admission } => {
                self.effects.tool_requests.insert(id, admission);
                let _ = self.step(Input::ToolRequest { id, call });
            }
            SessionMsg::ToolRequestEnded { id, call, charge } => {
                self.effects.tool_requests.remove(&id);
                let _ = self.step(Input::ToolRequestEnded { id, call, charge });
            }
            SessionMsg::CallFinished { call, result, .. } => self.on_call_finished(call, result),
            SessionMsg::TurnFinished(run, report) => self.on_turn_finished(run, report),
            SessionMsg::CallWaits { call, wait, .. } => {
                let _ = self.step(Input::CallWaits { call, wait });
            }
            SessionMsg::BudgetsChecked(verdict) => {
                if let Some(verdict) = verdict.filter(|_| self.may_wake_up()) {
                    self.on_budgets_checked(verdict);
                }
            }
            SessionMsg::DeliveryEnded(_, key, report) => self.on_delivery_ended(key, report),
            SessionMsg::QuestionAsked { call, question, roles, answer } => {
                if self.step(Input::Asked { call, question, roles }).is_ok() {
                    self.effects.questions.insert(call, answer);
                }
            }
            SessionMsg::ToolAsksUser { call, question, answer } => {
                if self.step(Input::AskedUser { call, question }).is_ok() {
                    self.effects.user_answers.insert(call, answer);
                }
            }
            SessionMsg::ApproverDecided { call, decision, cancel_token } => {
                let is_live =
                    !self.state.is_interrupted() || self.state.background.is_deferred(call);
                if is_live && !cancel_token.is_cancelled() {
                    self.on_approver_decided(call, decision);
                }
            }
            SessionMsg::WriteFinished(write) => {
                let effects = self.journal.finish_write(write);
                self.perform(effects);
            }
        }
    }

    fn on_nested_call(&mut self, parent: CallId, request: NestedRequest) {
        let call = request.call.id;
        let input = self.effects.open_nested_call(parent, request);
        if let Err(error) = self.step(input) {
            self.effects.end_nested_call(call, CallResult::denied(&error.to_string()));
        }
    }

    fn on_turn_finished(&mut self, run: RunId, mut report: TurnReport) {
        // The journal needs each setup only once, however many sub-agents have it.
        if let Input::Replied(_, response) = &mut report.input
            && let Some(acceptance) = &mut response.acceptance
            && self.state.requests.knows_setup(acceptance.request.digest)
        {
            acceptance.request.setup = None;
        }
        if self.state.active_run() == Some(run)
            && let Some(live_run) = self.effects.run_mut(run)
        {
            live_run.error = report.error;
        }
        let _ = self.step(report.input);
    }

    fn on_approver_decided(&mut self, call: CallId, decision: Decision) {
        // An approver is asked only once, so a decision that cannot be used counts as a denial.
        if let Err(error) = self.step(Input::Decision { call, decision, by: None }) {
            let _ = self.step(Input::Unanswered { call, reason: error.to_string() });
        }
    }

    /// Gives the machine one input. Urgent effects, such as cancels, are performed at once. The
    /// others are buffered with the entries, and wait for the store.
    fn step(&mut self, input: Input) -> Result<(), Error> {
        self.step_with_receipt(input, None)
    }

    /// Like [`step`](Self::step), but also records the receipt for an idempotency key, in the same
    /// write as the entries that its command leads to.
    fn step_with_receipt(
        &mut self,
        mut input: Input,
        receipt: Option<Receipt>,
    ) -> Result<(), Error> {
        mask_secrets(&mut input);
        self.report_reload()?;
        self.cancel_in_hook_queue(&input);

        let was_interrupted = self.state.is_interrupted();
        let previous_run = self.state.current_run();
        let now = self.now();
        let agent = self.effects.agent.snapshot();
        let mut transition = machine::decide(&mut self.state, &*agent.config, now, input, receipt)
            .map_err(|error| Error::Refused(error.to_string()))?;

        if let Some(checkpoints) = &self.effects.checkpoints {
            if previous_run.is_some_and(|run| self.state.current_run() != Some(run)) {
                checkpoints.on_run_ended();
            }
            if self.state.waits_for_person() {
                checkpoints.on_waiting();
            } else {
                checkpoints.on_working();
            }
        }

        // A run that was resumed, or has started by itself, has had no prompt to create its
        // `LiveRun`. It needs one even if it has ended in this very step, for the sake of the calls
        // that it has sent to the background.
        if !self.state.is_interrupted() {
            let runs: Vec<RunId> = if was_interrupted {
                previous_run.into_iter().chain(self.state.runs()).collect()
            } else {
                self.state.runs().take(1).collect()
            };
            for run in runs {
                self.ensure_run(run);
            }
        }

        for urgent in transition.effects.extract_if(.., |effect| effect.is_urgent()) {
            self.effects.perform(urgent, &self.state);
        }
        self.halt_hook_queue(&transition);
        self.journal.push(transition);
        Ok(())
    }

    /// Tells the machine, before its first input, that the session has been loaded again.
    fn report_reload(&mut self) -> Result<(), Error> {
        if self.load_state.take_reload_notice() { self.step(Input::Reloaded) } else { Ok(()) }
    }

    /// Writes the buffered entries and performs their effects, until none are left or the store
    /// makes a write wait.
    fn flush_journal(&mut self) {
        loop {
            match self.journal.flush(self.state.listed_status()) {
                Flush::Skipped => return,
                Flush::Finished(effects) => self.perform(effects),
                Flush::InProgress(write) => {
                    let addr = self.effects.addr();
                    tokio::spawn(async move { addr.send(SessionMsg::WriteFinished(write.await)) });
                    return;
                }
            }
        }
    }

    /// Performs the effects that have waited for a write, whether or not it has succeeded.
    fn perform(&mut self, effects: Vec<Effect>) {
        if let Some(failure) = self.journal.failure().cloned() {
            self.record_store_failure(&failure);
        }
        self.propagate_cancellation();
        for effect in effects {
            self.effects.perform(effect, &self.state);
        }
    }

    /// Carries out a cancel that a close has overtaken, which would otherwise suspend a waiting run.
    fn cancel_before_close(&mut self, message: &SessionMsg) {
        if let SessionMsg::FromHandle(HandleMsg::Command { command, .. }) = message
            && matches!(command, Command::Cancel { call: None, run: None })
            && !self.state.is_interrupted()
            && !self.is_draining()
            && matches!(self.reason_to_stop(), Some(Input::Suspend))
        {
            let _ = self.step(Input::CancelAll);
        }
    }

    /// Tells the machine if a token has been cancelled or the store has failed. This runs before
    /// each message and each set of effects, so that no result can overtake a cancel.
    fn propagate_cancellation(&mut self) {
        // Work that a drain cuts off must stay resumable, so its cancel must not be recorded.
        // Poisoning the journal stops all further writes, which leaves it as a crash would.
        if self.cancel_scope.is_cancelled()
            && !self.cancel_scope.cancelled_directly()
            && self.is_draining()
        {
            self.journal.poison();
        }

        if self.has_live_background_calls()
            && (self.cancel_scope.is_cancelled() || self.journal.failure().is_some())
        {
            let _ = self.step(Input::CancelAllBackground);
            self.give_up_recalls_if_failed();
        }
        if self.state.is_interrupted() {
            return;
        }

        if let Some(input) = self.reason_to_stop() {
            let _ = self.step(input);
        }
        self.give_up_recalls_if_failed();

        // If the run was already stopping, the prompts behind it are still queued. They must not
        // start in a session that is closing.
        if self.cancel_scope.is_cancelled()
            && !self.state.is_interrupted()
            && self.journal.failure().is_none()
            && self.state.runs().nth(1).is_some()
        {
            let _ = self.step(Input::CancelAll);
        }
    }

    /// Returns the input that stops the active run, if that run must stop.
    fn reason_to_stop(&self) -> Option<Input> {
        let run = self.state.active_run()?;
        if let Some(failure) = self.journal.failure() {
            return Some(Input::Stop { run, status: RunStatus::Failed, text: failure.to_string() });
        }

        let run_scope = &self.effects.run(run)?.cancel_scope;
        if !run_scope.is_cancelled() {
            None
        } else if !self.cancel_scope.is_cancelled() {
            Some(Input::CancelRun(run))
        } else if !run_scope.cancelled_directly()
            && self.load_state.is_persistent()
            && self.state.is_waiting()
        {
            // A wait outlasts the closing of its session if a store keeps it.
            Some(Input::Suspend)
        } else {
            Some(Input::CancelAll)
        }
    }

    fn is_draining(&self) -> bool {
        self.effects.runtime.as_ref().is_some_and(|runtime| runtime.draining.is_cancelled())
    }

    /// Returns the time since the Unix epoch, by the runtime's clock.
    fn now(&self) -> Duration {
        self.effects.clock.since_epoch()
    }
}
