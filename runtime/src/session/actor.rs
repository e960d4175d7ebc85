//! The session actor: a thin driver of the machine. It never waits, so a busy session still answers.

use std::{convert::Infallible, sync::Arc};

use futures::future::join_all;
use kameo::{
    Actor,
    actor::{ActorRef, WeakActorRef},
    error::ActorStopReason,
    message::{self, Context},
};
use tokio::sync::oneshot::Sender;
use tracing::Span;

use super::{
    effects::{Effects, LiveRun},
    feed::Feed,
    journal::Journal,
    mail::{Mail, Mailbox},
};
use crate::{
    agent::Agent,
    approval::Decision,
    command::Command,
    context::Stop,
    error::Error,
    id::RunId,
    machine::{self, Effect, Input, State},
    message::{Message, Part, Role},
    model::DynModel,
    outcome::{CancelReason, RunStatus},
    span,
};

pub(super) struct SessionActor {
    state: State,
    journal: Journal,
    effects: Effects,
    /// The model for the next prompt.
    model: DynModel,
    stop: Stop,
    span: Span,
    closing: bool,
    idle_waiters: Vec<Sender<()>>,
    /// Dropped with the actor, which takes the session off its runtime's list.
    _registration: Option<Box<dyn Send>>,
}

impl message::Message<Mail> for SessionActor {
    type Reply = ();

    async fn handle(&mut self, mail: Mail, context: &mut Context<Self, ()>) {
        self.heed_stop();
        self.receive(mail);
        while let Some(effects) = self.journal.flush(|| {
            let mailbox = self.effects.mailbox.clone();
            move |written| mailbox.send(Mail::Written(written))
        }) {
            self.perform(effects);
        }
        if self.state.current().is_none() && self.journal.is_idle() {
            self.idle_waiters.clear();
            if self.closing {
                context.stop();
            }
        }
    }
}

impl SessionActor {
    fn receive(&mut self, mail: Mail) {
        match mail {
            Mail::Run { run, prompt, stop, waiter } => match self.prompt(run, prompt, stop) {
                Ok(live) => live.waiter = Some(waiter),
                Err(error) => {
                    self.effects.feed.end(Some(run));
                    let _ = waiter.send(Err(error));
                }
            },
            Mail::Command(command, reply) => {
                let result = self.command(command);
                reply.map(|reply| reply.send(result));
            }
            Mail::SetModel(model) => self.model = model,
            Mail::Transcript(reply) => drop(reply.send(self.state.history().transcript().clone())),
            Mail::WhenIdle(waiter) => {
                self.idle_waiters.retain(|waiter| !waiter.is_closed());
                self.idle_waiters.push(waiter);
            }
            Mail::Close => self.closing = true,

            Mail::Input(input) => {
                if let Input::CallEnded { call, .. } = &input {
                    self.effects.calls.remove(call);
                }
                let _ = self.step(input);
            }
            Mail::Replied(reply, error) => {
                if let Some(run) = self.state.active().and_then(|run| self.effects.run(run)) {
                    run.error = error;
                }
                let _ = self.step(reply);
            }
            Mail::OutOfTime(run, text) if self.state.active() == Some(run) => {
                let _ = self.step(Input::Stop { status: RunStatus::Limit, text });
            }
            Mail::OutOfTime(..) => {}
            Mail::Asked { call, question, answer } => {
                if self.step(Input::Asked { call, question }).is_ok() {
                    self.effects.questions.insert(call, answer);
                }
            }
            Mail::Decided { ticket, .. } if ticket.is_cancelled() => {}
            Mail::Decided { call, decision, .. } => {
                // An approver is asked once, so an answer that cannot be used is a no.
                if let Err(fault) = self.step(Input::Answer { call, decision }) {
                    let _ = self
                        .step(Input::Answer { call, decision: Decision::Deny(fault.to_string()) });
                }
            }
            Mail::Written(written) => {
                let effects = self.journal.written(written);
                self.perform(effects);
            }
        }
    }

    /// One turn of the machine. Cancels take effect now; all else waits for the store.
    fn step(&mut self, input: Input) -> Result<(), Error> {
        let mut step = machine::decide(&mut self.state, &*self.effects.agent.0, input)
            .map_err(Error::Refused)?;
        for cancel in step.effects.extract_if(.., |effect| effect.is_urgent()) {
            self.effects.perform(cancel, &self.state);
        }
        self.journal.push(step);
        Ok(())
    }

    fn perform(&mut self, effects: Vec<Effect>) {
        self.heed_stop();
        effects.into_iter().for_each(|effect| self.effects.perform(effect, &self.state));
    }

    /// Tells the machine of a fired token or a failed store, before anything can overtake it.
    fn heed_stop(&mut self) {
        if let Some(failure) = self.journal.failure().cloned() {
            self.effects.runs.iter_mut().for_each(|run| run.error = Some(failure.clone().into()));
            if self.state.active().is_some() {
                let _ =
                    self.step(Input::Stop { status: RunStatus::Failed, text: failure.to_string() });
            }
        } else if let Some(run) = self.state.active()
            && self.effects.run(run).is_some_and(|run| run.stop.is_fired())
        {
            let _ = self.step(Input::CancelRun(Some(run)));
        }
    }

    fn command(&mut self, command: Command) -> Result<Option<RunId>, Error> {
        let input = match command {
            Command::Steer { run: Some(run), .. } if self.state.current() != Some(run) => {
                return Err(Error::Refused(format!(
                    "run {run} is not under way; send the text as a prompt"
                )));
            }
            Command::Steer { text, .. } if self.state.current().is_some() => {
                Input::Steer(text.into())
            }
            Command::Steer { text, .. } => return self.command(Command::prompt(text)),
            Command::Prompt { text, images } => {
                let prompt = Message::new(
                    Role::User,
                    Vec::from_iter(
                        [Part::Text(text)].into_iter().chain(images.into_iter().map(Part::Image)),
                    ),
                );
                return self
                    .prompt(RunId::new(), prompt, self.stop.child())
                    .map(|run| Some(run.id));
            }
            Command::Cancel { call: Some(call), .. } => Input::CancelCall(call),
            Command::Cancel { call: None, run } => Input::CancelRun(run),
            Command::Approve { call, arguments } => Input::Answer {
                call,
                decision: arguments.map_or(Decision::Approve, Decision::ApproveWith),
            },
            Command::Deny { call, message } => {
                Input::Answer { call, decision: Decision::Deny(message.unwrap_or_default()) }
            }
            Command::Halt { call, message } => {
                Input::Answer { call, decision: Decision::Halt(message) }
            }
        };
        self.step(input).map(|()| None)
    }

    fn prompt(&mut self, id: RunId, message: Message, stop: Stop) -> Result<&mut LiveRun, Error> {
        if let Some(failure) = self.journal.failure() {
            return Err(failure.clone().into());
        }
        if self.stop.is_fired() {
            return Err(Error::Closed);
        }
        self.step(Input::Prompt { run: id, message })?;
        let model = self.model.clone();
        let span =
            span::run(&self.span, self.effects.feed.session, id, model.provider(), model.name());
        Ok(self.effects.runs.push_mut(LiveRun {
            id,
            model,
            stop,
            span,
            waiter: None,
            error: None,
            timer: None,
        }))
    }

    pub fn new(
        agent: Agent,
        feed: Arc<Feed>,
        mailbox: Mailbox,
        stop: Stop,
        registration: Option<Box<dyn Send>>,
    ) -> Self {
        Self {
            state: State::default(),
            journal: Journal::new(feed.clone()),
            span: span::session(feed.session),
            model: agent.0.model.clone(),
            effects: Effects::new(agent, mailbox, feed),
            stop,
            closing: false,
            idle_waiters: Vec::new(),
            _registration: registration,
        }
    }
}

impl Actor for SessionActor {
    // Boxed, as kameo's task would otherwise hold room for several copies.
    type Args = Box<Self>;
    type Error = Infallible;

    async fn on_start(actor: Box<Self>, _: ActorRef<Self>) -> Result<Self, Infallible> {
        Ok(*actor)
    }

    async fn on_stop(
        &mut self,
        _: WeakActorRef<Self>,
        _: ActorStopReason,
    ) -> Result<(), Infallible> {
        self.stop.fire(CancelReason::Cancelled);
        let Effects { agent, feed, .. } = &self.effects;
        join_all(agent.0.tools.iter().map(|tool| tool.release(feed.session))).await;
        feed.end(None);
        Ok(())
    }
}
