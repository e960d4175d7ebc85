//! The driver: it feeds the machine, appends its entries, and then performs its effects.

mod commands;
mod loading;

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use tokio::sync::oneshot;
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::AbortOnDropHandle,
};
use tracing::Span;

use super::{
    effects::{Effects, LiveRun},
    feed::Feed,
    journal::Journal,
    mail::{Mail, Recipient, Reply},
    place::Place,
};
use crate::{
    agent::{Agent, DynSource},
    approval::Decision,
    context::Stop,
    error::Error,
    id::{RunId, SessionId},
    machine::{self, Effect, Input, State},
    model::DynModel,
    outcome::{RunStatus, SessionStatus},
    span,
    store::DynStore,
};

/// What a session is made from.
pub(crate) struct Setup {
    pub id: SessionId,
    pub store: Arc<dyn DynStore>,
    pub stop: Stop,
    /// The agent, and whether the journal is known to be empty.
    pub agent: Agent,
    pub is_new: bool,
    /// Gives the agent anew after each reload.
    pub source: Option<Arc<dyn DynSource>>,
    /// `None` if the journal ends with the session, which then never leaves memory.
    pub idle_timeout: Option<Duration>,
    /// Its tools' state and its background calls keep it open without a handle.
    pub lingers: bool,
    /// Fires when its runtime drains.
    pub draining: Option<CancellationToken>,
    /// Dropped at its end, which takes the session off its runtime's list.
    pub registration: Option<Box<dyn Send + Sync>>,
}

pub(super) struct Driver {
    state: State,
    loading: loading::Loading,
    journal: Journal,
    effects: Effects,
    /// The model for the next prompt, if it is not the agent's.
    model: Option<DynModel>,
    stop: Stop,
    span: Span,
    /// Each is answered when no work is under way, and with `true` no approval is waited for either.
    waiters: Vec<(bool, Reply<SessionStatus>)>,
    idle_timer: Option<AbortOnDropHandle<()>>,
    lingers: bool,
    draining: Option<CancellationToken>,
    drained: Option<oneshot::Sender<()>>,
    _held: (Option<Box<dyn Send + Sync>>, DropGuard),
}

impl Driver {
    pub fn new(setup: Setup, feed: Arc<Feed>, cell: Weak<dyn Recipient>, ended: DropGuard) -> Self {
        Self {
            state: State::default(),
            loading: loading::Loading::new(setup.is_new, setup.source, setup.idle_timeout),
            journal: Journal::new(feed.clone(), setup.agent.0.observer.clone()),
            effects: Effects::new(setup.agent, cell, feed, setup.stop.clone()),
            model: None,
            stop: setup.stop,
            span: span::session(setup.id),
            waiters: Vec::new(),
            idle_timer: None,
            lingers: setup.lingers,
            draining: setup.draining,
            drained: None,
            _held: (setup.registration, ended),
        }
    }

    pub async fn handle(&mut self, mail: Mail) {
        // The wait for a call that was answered otherwise can report after an unload.
        if let Mail::Ended { call, stop, .. } = &mail
            && !self.effects.end_call(*call, stop)
        {
            return;
        }
        // Boxed, so that every actor need not hold room for them.
        if self.needs_load(&mail)
            && let Err(error) = Box::pin(self.load()).await
        {
            return self.refuse(mail, error);
        }
        let is_timer = matches!(mail, Mail::Idle);
        self.state.paused = self.draining.as_ref().is_some_and(CancellationToken::is_cancelled);
        self.heed_stop();
        self.receive(mail);
        while let Some(effects) = self.journal.flush(self.state.listed_status(), || {
            let mailbox = self.effects.mailbox();
            move |written| mailbox.send(Mail::Written(written))
        }) {
            self.perform(effects);
        }

        let is_quiet = || self.journal.is_idle() && !self.state.is_at_work(&*self.effects.agent.0);
        if self.drained.is_some() && is_quiet() {
            self.drained = None;
        }
        self.idle_timer = None;
        let status = self.state.status();
        if self.is_loaded() && status != SessionStatus::Running && self.journal.is_idle() {
            let has_run = self.effects.runs.iter().any(|run| run.place.parent.is_none());
            self.waiters
                .extract_if(.., |(for_idle, _)| !(*for_idle && has_run))
                .for_each(|(_, reply)| _ = reply.send(Ok(status)));
            if self.has_live_jobs() {
                return;
            }
            if is_timer || self.journal.failure().is_some() {
                Box::pin(self.unload()).await;
            } else {
                self.start_idle_timer();
            }
        }
    }

    /// Whether no work is left, and all has been written.
    pub fn is_done(&self) -> bool {
        self.effects.runs.is_empty() && !self.has_live_jobs() && self.journal.is_idle()
    }

    /// Whether it stays open though no handle is left.
    pub fn lingers(&self) -> bool {
        self.lingers
            && !self.loading.is_fresh()
            && (self.state.has_tool_state() || self.has_live_jobs())
    }

    /// Whether all that is left would run until the session ends.
    pub fn has_only_kept_work(&self) -> bool {
        self.state.current().is_none() && self.state.jobs.are_all_kept()
    }

    /// Those that a load has found are a dead process's.
    fn has_live_jobs(&self) -> bool {
        self.state.jobs.are_running() && !self.loading.is_fresh()
    }

    fn receive(&mut self, mail: Mail) {
        match mail {
            Mail::Request(request) => self.request(request),
            Mail::Nudge | Mail::Idle => {}
            Mail::Drain(drained) => self.drained = Some(drained),
            Mail::Input(input) => _ = self.step(input),
            Mail::Ended { call, result, .. } => _ = self.step(Input::CallEnded { call, result }),
            Mail::Replied(id, reply, error) => {
                if let Some(run) = self.effects.run(id).filter(|_| self.state.active() == Some(id))
                {
                    run.error = error;
                }
                let _ = self.step(reply);
            }
            Mail::OutOfTime(..) if self.state.is_dormant() => {}
            Mail::OutOfTime(run, text) => {
                _ = self.step(Input::Stop { run, status: RunStatus::Limit, text })
            }
            Mail::Asked { call, question, answer } => {
                if self.step(Input::Asked { call, question }).is_ok() {
                    self.effects.questions.insert(call, answer);
                }
            }
            Mail::Decided { ticket, .. } if ticket.is_cancelled() || self.state.is_dormant() => {}
            Mail::Decided { call, decision, .. } => {
                // An approver is asked once, so an answer that cannot be used is a no.
                if let Err(fault) = self.step(Input::Answer { call, decision, by: None }) {
                    let _ = self.step(Input::Answer {
                        call,
                        decision: Decision::Deny(fault.to_string()),
                        by: None,
                    });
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
        if self.loading.take_fresh() {
            self.step(Input::Reloaded(RunId::new()))?;
        }
        let (was_dormant, before) = (self.state.is_dormant(), self.state.current());
        let mut step =
            machine::decide(&mut self.state, &*self.effects.agent.0, crate::clock::now(), input)
                .map_err(Error::Refused)?;
        // A run that was resumed, or woken by a background call, has had no prompt to give it a token.
        // It needs one even if it has ended in this step, for what it has sent to the background.
        if !self.state.is_dormant() {
            let runs = self.state.runs().take(if was_dormant { usize::MAX } else { 1 });
            let runs = before.filter(|_| was_dormant).into_iter().chain(runs);
            Vec::from_iter(runs).into_iter().for_each(|run| _ = self.live(run, None));
        }
        for urgent in step.effects.extract_if(.., |effect| effect.is_urgent()) {
            self.effects.perform(urgent, &self.state);
        }
        self.journal.push(step);
        Ok(())
    }

    fn perform(&mut self, effects: Vec<Effect>) {
        if let Some(failure) = self.journal.failure() {
            self.effects.runs.iter_mut().for_each(|run| run.error = Some(failure.clone().into()));
        }
        self.heed_stop();
        effects.into_iter().for_each(|effect| self.effects.perform(effect, &self.state));
    }

    /// Tells the machine of a fired token or a failed store, before anything can overtake it.
    fn heed_stop(&mut self) {
        // What a drain cuts off is left as a crash would leave it, and so can be resumed.
        if self.stop.is_fired()
            && !self.stop.fired_by_itself()
            && self.draining.as_ref().is_some_and(CancellationToken::is_cancelled)
        {
            self.journal.seal();
        }
        if self.has_live_jobs() && (self.stop.is_fired() || self.journal.failure().is_some()) {
            let _ = self.step(Input::CancelJobs);
        }
        let Some(run) = self.state.active().filter(|_| !self.state.is_dormant()) else { return };
        let (is_fired, by_itself) = self
            .effects
            .run(run)
            .map_or((false, false), |run| (run.stop.is_fired(), run.stop.fired_by_itself()));
        let input = match self.journal.failure() {
            Some(failure) => {
                Input::Stop { run, status: RunStatus::Failed, text: failure.to_string() }
            }
            None if !is_fired => return,
            // An approval outlasts the closing of its session, where a store keeps it.
            None if !by_itself && self.loading.is_kept() && self.state.is_waiting() => {
                Input::Suspend
            }
            None => Input::CancelRun(Some(run)),
        };
        let _ = self.step(input);
    }

    /// The run's token, span and model, which are made if it has none yet.
    fn live(&mut self, id: RunId, stop: Option<Stop>) -> &mut LiveRun {
        let position =
            self.effects.runs.iter().position(|run| run.place.run == id).unwrap_or_else(|| {
                let model = self.model.as_ref().unwrap_or(&self.effects.agent.0.model).clone();
                let span = span::run(
                    &self.span,
                    self.effects.feed.session,
                    id,
                    model.provider(),
                    model.name(),
                );
                let stop = self.stop.child();
                // Most sessions have one, and a vector would make room for four.
                self.effects.runs.reserve_exact(1);
                self.effects.runs.push(LiveRun {
                    place: Place::of_root(self.effects.feed.session, id),
                    member: None,
                    model,
                    stop,
                    span,
                    waiter: None,
                    error: None,
                    timer: None,
                });
                self.effects.runs.len() - 1
            });
        let run = &mut self.effects.runs[position];
        if let Some(stop) = stop {
            run.stop = stop;
        }
        run
    }
}
