//! Carries out the requests that come from a session's handles.

use std::{collections::HashSet, iter};

use tokio::sync::oneshot;

use super::{
    Driver,
    effects::LiveRun,
    hook_queue::{Destination, IncomingPrompt, Origin},
    undo::UndoOrigin,
};
use crate::{
    context::Extensions,
    error::Error,
    journal::Receipt,
    machine::{CallStage, Input, OpenCall, Plan, Target},
    model::DynModel,
    policy::APPROVAL_EXPIRED,
    protocol::{
        CallId, CallResult, Command, Decision, Message, Part, Role, RunId, Schedule, Sender, Undo,
    },
    session::{
        messages::{HandleMsg, ReplyTx, RunParts},
        run_address::RunAddress,
    },
    telemetry,
    text::secret::masked,
    transcript::pairing,
};

/// The maximum length of an idempotency key.
const MAX_KEY_BYTES: usize = 200;

/// Who has sent a command, and how they are answered.
pub(super) struct Requester {
    /// The sender, or `None` for the host.
    pub sender: Option<Sender>,
    /// The record of the command's idempotency key, if it has one.
    pub receipt: Option<Receipt>,
    pub reply: ReplyTx<Option<RunId>>,
}

/// A client whose result is not stored yet, because the hooks are looking at it.
pub(super) struct HeldReply {
    call: CallId,
    requester: Requester,
}

impl Driver {
    pub(super) fn handle_request(&mut self, request: HandleMsg) {
        match request {
            HandleMsg::Run { run, prompt, cancel_scope, values, waiter } => {
                self.receive_prompt(IncomingPrompt {
                    message: prompt,
                    destination: Destination::NewRun,
                    new_run: run,
                    values,
                    origin: Origin::Run { cancel_scope, waiter },
                });
            }
            HandleMsg::Command { command, sender, values, reply } => {
                let sender = sender.map(|sender| *sender);
                let receipt = sender.as_ref().and_then(|sender| new_receipt(sender, &command));
                self.execute_command(command, values, Requester { sender, receipt, reply });
            }
            HandleMsg::Import(messages, reply) => {
                let result = self.import(&messages);
                self.reply_when_written(reply, result);
            }
            HandleMsg::Undo(request, reply) => {
                self.receive_undo(request, UndoOrigin::Handle(reply))
            }
            HandleMsg::Resume(values, reply) => {
                let _ = reply.send(self.resume(&values));
            }
            HandleMsg::Compact(values, reply) => {
                let _ = reply.send(self.compact(&values));
            }
            HandleMsg::Usage(reply) => {
                let _ = reply.send(Ok(self.state.total_usage));
            }
            HandleMsg::SetModel(model, reply) => {
                let _ = reply.send(self.set_model(model));
            }
            HandleMsg::Transcript(reply) => {
                let _ = reply.send(Ok(self.state.history().transcript().clone()));
            }
            HandleMsg::OpenCalls(reply) => {
                let _ = reply.send(Ok(self.open_calls()));
            }
            HandleMsg::Status(reply) => {
                let _ = reply.send(Ok(self.status()));
            }
            HandleMsg::ActiveAgent(reply) => {
                // The conversation stays with the first agent if the target has been removed.
                let config = &self.effects.agent.config;
                let name = self
                    .state
                    .next_agent()
                    .filter(|name| config.handoff_target(Some(name)).is_some());
                let _ = reply.send(Ok(name.map(String::from)));
            }
            HandleMsg::Preview(call, reply) => {
                let _ = reply.send(Ok(self.effects.preview(call, &self.state)));
            }
            HandleMsg::Wait(waiter) => {
                self.status_waiters.retain(|waiter| !waiter.reply.is_closed());
                self.status_waiters.push(waiter);
            }
            HandleMsg::Schedules(reply) => {
                let _ = reply.send(Ok(self.state.schedules.list()));
            }
            HandleMsg::Plan(call, plan, reply) => {
                let result = self.submit_plan(call, plan);
                self.reply_when_written(reply, result);
            }
            HandleMsg::Deliver(envelope, reply) => self.receive_envelope(envelope, reply),
            HandleMsg::Wake(reply) => {
                let is_interrupted = self.state.is_interrupted();
                let input = if is_interrupted { Input::Resume(RunId::new()) } else { Input::Tick };
                let result = self.submit(input, None, &Extensions::default());
                self.reply_when_written(reply, result.map(drop));
            }
        }
    }

    /// Gives the machine a tool's plan. Returns the schedule, if the plan adds one.
    fn submit_plan(&mut self, call: CallId, plan: Box<Plan>) -> Result<Option<Schedule>, Error> {
        let id = if let Plan::Schedule(new) = &*plan { new.schedule.id.clone() } else { None };
        self.step(Input::Plan { call, plan })?;
        Ok(id.and_then(|id| self.state.schedules.find(&masked(&id)).cloned()))
    }

    /// Sends an error at once, but a success only when the store has the request's entries, so that
    /// whatever was acknowledged survives a crash.
    pub(super) fn reply_when_written<T>(&mut self, reply: ReplyTx<T>, result: Result<T, Error>)
    where
        T: Send + Sync + 'static,
    {
        match result {
            Ok(value) => self.journal.when_written(move |written| {
                let _ = reply.send(written.map(|()| value));
            }),
            Err(error) => {
                let _ = reply.send(Err(error));
            }
        }
    }

    /// Carries a command out, unless its idempotency key shows that this has been done already.
    fn execute_command(&mut self, command: Command, values: Extensions, requester: Requester) {
        if let Some(answer) = self.answer_to_retry(&requester) {
            return self.reply_when_written(requester.reply, answer);
        }

        if let Command::Result { call, number, .. } = command
            && let Err(error) = self.check_question_number(call, number)
        {
            let _ = requester.reply.send(Err(error));
            return;
        }

        match interpret(command, requester.sender.clone()) {
            Ok(Action::Say(message, destination)) => self.receive_prompt(IncomingPrompt {
                message,
                destination,
                new_run: RunId::new(),
                values,
                origin: Origin::Command(requester),
            }),
            Ok(Action::Submit(input @ Input::ClientResult(call, _)))
                if self.has_hooks_for(call) && !self.state.has_tool_question(call) =>
            {
                self.hold_client_result(call, input, requester);
            }
            Ok(Action::Submit(input)) => self.submit_for(requester, input, &values),
            Ok(Action::Undo(request)) => self.receive_undo(request, UndoOrigin::Command(requester)),
            Err(error) => _ = requester.reply.send(Err(error)),
        }
    }

    /// Refuses an answer that is, or may be, meant for an earlier question of its call.
    fn check_question_number(&self, call: CallId, number: Option<u32>) -> Result<(), Error> {
        let asker = self.effects.user_answers.get(&call);
        let reason = match number {
            None if asker.is_some_and(|asker| asker.follows_withdrawal) => format!(
                "call {call} has withdrawn a question and asked another; give the `number` of the \
                question that this answers"
            ),
            Some(number) if !is_asking(&self.state.open_calls(), call, number) => {
                format!("call {call} is not waiting for an answer to its question {number}")
            }
            _ => return Ok(()),
        };
        Err(Error::Refused(reason))
    }

    /// Returns the answer to a command whose idempotency key has been used or cannot be.
    pub(super) fn answer_to_retry(
        &self,
        requester: &Requester,
    ) -> Option<Result<Option<RunId>, Error>> {
        let new = requester.receipt.as_ref()?;
        let refuse =
            |error: &str| Some(Err(Error::Refused(format!("the idempotency key {error}"))));
        match self.state.receipts.find(requester.sender.as_ref()?) {
            Some(receipt) if receipt.digest == new.digest => Some(Ok(receipt.run)),
            Some(_) => refuse("was used for another command; make a new one for each"),
            None if new.key.len() > MAX_KEY_BYTES => {
                refuse(&format!("is over {MAX_KEY_BYTES} bytes"))
            }
            None => None,
        }
    }

    /// Submits a command's input, and answers with the run that it starts, queues or resumes.
    pub(super) fn submit_for(&mut self, requester: Requester, input: Input, values: &Extensions) {
        // A retry may have arrived while the first attempt was waiting for the hooks.
        if let Some(answer) = self.answer_to_retry(&requester) {
            return self.reply_when_written(requester.reply, answer);
        }

        let receipt = requester.receipt.map(|receipt| Receipt {
            run: self.run_started_by(&input),
            steered: if let Input::Steer(run, _) = input { Some(run) } else { None },
            ..receipt
        });
        let result = self.submit(input, receipt, values);
        self.reply_when_written(requester.reply, result);
    }

    fn has_hooks_for(&self, call: CallId) -> bool {
        let place = self.effects.locate(Target::Call(call), &self.state);
        place.is_some_and(|place| place.agent.config.policy.has_hooks())
    }

    /// Submits a client's result, which the hooks see before it is stored. The client's reply and
    /// its idempotency key wait until then, so that it sends the result again after a crash.
    fn hold_client_result(&mut self, call: CallId, input: Input, requester: Requester) {
        let is_retry = requester.receipt.is_some()
            && self.held_replies.iter().any(|held| held.requester.receipt == requester.receipt);
        if !is_retry && let Err(error) = self.submit(input, None, &Extensions::default()) {
            let _ = requester.reply.send(Err(error));
            return;
        }
        self.held_replies.push(HeldReply { call, requester });
    }

    /// Gives the machine a call's result, and answers the client if the result is a client's.
    pub(super) fn on_call_finished(&mut self, call: CallId, result: CallResult) {
        let mut held: Vec<_> = self.held_replies.extract_if(.., |held| held.call == call).collect();
        let receipt = held.first_mut().and_then(|first| first.requester.receipt.take());
        let _ = self.step_with_receipt(Input::CallEnded { call, result }, receipt);
        for HeldReply { requester, .. } in held {
            self.reply_when_written(requester.reply, Ok(None));
        }
    }

    /// Gives the machine a caller's input. Returns the run that the input starts, queues or
    /// resumes, which then has a [`LiveRun`] and the caller's `values`.
    pub(super) fn submit(
        &mut self,
        input: Input,
        receipt: Option<Receipt>,
        values: &Extensions,
    ) -> Result<Option<RunId>, Error> {
        // A close may have suspended the run while this cancel waited behind another message.
        let is_late_cancel = matches!(input, Input::CancelAll) && self.journal.failure().is_none();
        if (self.state.is_interrupted() && !is_late_cancel)
            || matches!(input, Input::Prompt { .. } | Input::Resume(_) | Input::Compact(_))
        {
            self.check_accepts_work()?;
        }

        // A reload can start a run, and a resume then starts none of its own.
        self.report_reload()?;

        // The values come first, because the step may start work that reads them.
        let run = self.run_started_by(&input);
        if let Some(run) = run.filter(|_| !values.is_empty()) {
            self.effects.run_values.insert(run, values.clone());
        }

        let decided_call = if let Input::Decision { call, .. } = input { Some(call) } else { None };
        if let Err(error) = self.step_with_receipt(input, receipt) {
            if let Some(run) = run {
                self.effects.run_values.remove(&run);
            }
            if let Some(call) = decided_call {
                self.deny_if_expired(call)?;
            }
            return Err(error);
        }

        if let Some(run) = run {
            self.ensure_run(run);
        }
        Ok(run)
    }

    /// Denies a call whose approval has expired. No timer does that while a run is interrupted.
    fn deny_if_expired(&mut self, call: CallId) -> Result<(), Error> {
        if self.state.has_expired(call, self.now()) {
            self.step(Input::Unanswered { call, reason: APPROVAL_EXPIRED.into() })?;
        }
        Ok(())
    }

    /// Returns the run that an input starts, queues or resumes. A resumed run may have nothing left
    /// to do but finish.
    fn run_started_by(&self, input: &Input) -> Option<RunId> {
        match input {
            Input::Prompt { run, .. } | Input::Compact(run) => Some(*run),
            Input::Resume(new_run) => {
                self.state.runs().next().or(self.state.is_resumable().then_some(*new_run))
            }
            _ => None,
        }
    }

    fn import(&mut self, messages: &[Message]) -> Result<(), Error> {
        self.check_accepts_work()?;

        let calls = self.state.history().transcript().iter().flat_map(Message::calls);
        let used_ids: HashSet<CallId> = calls.map(|call| call.id).collect();
        let repaired = pairing::repair(messages, |call| used_ids.contains(&call));
        self.step(Input::Import(repaired))
    }

    /// Resumes a run, if there is one, and gives the caller its events and outcome from here on.
    fn resume(&mut self, values: &Extensions) -> Result<Option<RunParts>, Error> {
        let Some(id) = self.submit(Input::Resume(RunId::new()), None, values)? else {
            return Ok(None);
        };
        self.attach_handle(id).map(Some)
    }

    fn compact(&mut self, values: &Extensions) -> Result<RunParts, Error> {
        let id = RunId::new();
        self.submit(Input::Compact(id), None, values)?;
        self.attach_handle(id)
    }

    /// Returns the parts of a handle for a run that is under way.
    fn attach_handle(&mut self, id: RunId) -> Result<RunParts, Error> {
        let events = self.effects.event_bus.subscribe_to_run(id);
        let run = self.ensure_run(id);
        if run.waiter.as_ref().is_some_and(|waiter| !waiter.is_closed()) {
            return Err(Error::Refused(
                "the run is under way, and has a handle already; subscribe to follow it".into(),
            ));
        }

        let (waiter, outcome) = oneshot::channel();
        run.waiter = Some(waiter);
        run.is_waiters_prompt = false;
        Ok(RunParts { id, cancel_scope: run.cancel_scope.clone(), events, outcome })
    }

    fn set_model(&mut self, model: DynModel) -> Result<(), Error> {
        let limits = self.effects.agent.config.policy.limits();
        model.validate(limits).map_err(|error| Error::Refused(error.to_string()))?;
        self.model_override = Some(model);
        Ok(())
    }

    /// Lists the open calls, without background calls that died with an earlier process.
    fn open_calls(&self) -> Vec<OpenCall> {
        let mut calls = self.state.open_calls();
        if !self.has_live_background_calls() {
            calls.retain(|call| call.stage != CallStage::Background);
        }
        calls
    }

    /// Fails if no new work may start, because the store has failed or the session is closing.
    pub(super) fn check_accepts_work(&self) -> Result<(), Error> {
        match self.journal.failure() {
            Some(failure) => Err(failure.clone().into()),
            None if self.cancel_scope.is_cancelled() => Err(Error::Closed),
            None => Ok(()),
        }
    }

    /// Returns the [`LiveRun`] of one of the root session's runs, and creates it if there is none.
    pub(super) fn ensure_run(&mut self, id: RunId) -> &mut LiveRun {
        if let Some(index) = self.effects.runs.iter().position(|run| run.address.run == id) {
            return &mut self.effects.runs[index];
        }

        let session = self.effects.event_bus.session;
        let model = self.model_override.as_ref().unwrap_or(&self.effects.agent.config.model);
        let span = telemetry::run_span(&self.span, session, id, model.provider(), model.name());
        let address = RunAddress::of_root(session, id);
        let run = LiveRun::new(address, model.clone(), self.cancel_scope.child(), span);

        // Most sessions have only one run, and `push` alone would allocate room for four.
        let index = self.effects.runs.len();
        self.effects.runs.reserve_exact(1);
        self.effects.runs.push(run);
        &mut self.effects.runs[index]
    }
}

/// What a command asks for.
#[expect(clippy::large_enum_variant, reason = "it is matched at once, and never stored")]
enum Action {
    /// Text for the model, which the hooks see before the machine does.
    Say(Message, Destination),
    Submit(Input),
    Undo(Undo),
}

fn interpret(command: Command, sender: Option<Sender>) -> Result<Action, Error> {
    let decide = |call, decision| Input::Decision { call, decision, by: sender };

    Ok(Action::Submit(match command {
        Command::Prompt { text, images } => {
            let images = images.into_iter().map(Part::Image);
            let parts: Vec<Part> = iter::once(Part::Text(text)).chain(images).collect();
            return Ok(Action::Say(Message::new(Role::User, parts), Destination::NewRun));
        }
        Command::Steer { text, run } => {
            return Ok(Action::Say(
                text.into(),
                run.map_or(Destination::CurrentRun, Destination::Run),
            ));
        }
        Command::Schedule(schedule) => {
            let text = schedule.text.clone();
            return Ok(Action::Say(text.into(), Destination::Schedule(Box::new(schedule))));
        }
        Command::Event { name, data } => {
            return Ok(Action::Say(data.to_string().into(), Destination::Event { name }));
        }
        Command::Undo(request) => return Ok(Action::Undo(request)),
        Command::Unschedule { id } => Input::Unschedule(id),
        Command::Resume {} => Input::Resume(RunId::new()),

        Command::Cancel { call: Some(call), .. } => Input::CancelCall(call),
        Command::Cancel { call: None, run: Some(run) } => Input::CancelRun(run),
        Command::Cancel { call: None, run: None } => Input::CancelAll,

        Command::Approve { call, arguments: None, always: true, pattern } => {
            decide(call, Decision::ApproveAlways(pattern))
        }
        Command::Approve { always, pattern, .. } if always || pattern.is_some() => {
            return Err(Error::Refused(
                "`pattern` needs `always`, and `always` cannot go with `arguments`".into(),
            ));
        }
        Command::Approve { call, arguments, .. } => {
            decide(call, arguments.map_or(Decision::Approve, Decision::ApproveWith))
        }
        Command::Deny { call, message } => {
            decide(call, Decision::Deny(message.unwrap_or_default()))
        }
        Command::Halt { call, message } => decide(call, Decision::Halt(message)),

        Command::Result { error: Some(_), data, .. } if !data.is_null() => {
            return Err(Error::Refused("give `data` or `error`, and not both".into()));
        }
        Command::Result { call, data, error, .. } => {
            Input::ClientResult(call, error.map_or(Ok(data), Err))
        }
    }))
}

/// Whether the question with this number is open for `id`, which may be among `calls` at any depth.
fn is_asking(calls: &[OpenCall], id: CallId, number: u32) -> bool {
    calls.iter().any(|open| {
        (open.call.id, open.number) == (id, Some(number)) || is_asking(&open.calls, id, number)
    })
}

/// Returns the record of a command with an idempotency key, without the runs that it will name.
fn new_receipt(sender: &Sender, command: &Command) -> Option<Receipt> {
    let key = sender.key.clone()?;
    Some(Receipt {
        by: sender.name.clone(),
        key,
        digest: command.digest(),
        run: None,
        steered: None,
    })
}
