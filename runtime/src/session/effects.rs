//! Carries out what the machine decided, and holds the tokens of the work under way.

use std::{collections::HashMap, sync::Arc};

use tokio::sync::oneshot::Sender;
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::{Instrument, Span, field::Empty};

use super::{
    feed::Feed,
    link::{Link, Report},
    mail::{Mail, Mailbox, Waiter},
    work,
};
use crate::{
    agent::{Agent, Approvals},
    approval::Decision,
    context::{Caller, Stop},
    error::Error,
    id::{CallId, RunId},
    machine::{Effect, State},
    message::ToolCall,
    outcome::{CancelReason, Outcome},
    policy::Nature,
    tool::{Dispatch, Job, Reporter},
};

pub(super) struct Effects {
    pub agent: Agent,
    pub mailbox: Mailbox,
    pub feed: Arc<Feed>,
    pub runs: Vec<LiveRun>,
    pub calls: HashMap<CallId, Stop>,
    /// Approvers at work. Dropping a guard stops one.
    approvers: HashMap<CallId, DropGuard>,
    /// Running calls that wait for an answer.
    pub questions: HashMap<CallId, Sender<Decision>>,
}

/// A run that is queued or under way.
pub(super) struct LiveRun {
    pub id: RunId,
    pub stop: Stop,
    pub span: Span,
    pub waiter: Option<Waiter>,
    /// What the caller gets in place of the outcome.
    pub error: Option<Error>,
}

impl Effects {
    pub fn new(agent: Agent, mailbox: Mailbox, feed: Arc<Feed>) -> Self {
        let (calls, approvers, questions) = Default::default();
        Self { agent, mailbox, feed, runs: Vec::new(), calls, approvers, questions }
    }

    pub fn run(&mut self, id: RunId) -> Option<&mut LiveRun> {
        self.runs.iter_mut().find(|run| run.id == id)
    }

    /// Work that is started for a run whose token has fired reports back without doing anything.
    pub fn perform(&mut self, effect: Effect, state: &State) {
        match effect {
            Effect::Request(run) => self.request(run, state),
            Effect::Start { run, call, nature } => self.start(run, call, nature),
            Effect::Ask { call, question } => self.ask(call, question),
            Effect::Settle { call, decision } => {
                self.approvers.remove(&call);
                if let Some(asker) = self.questions.remove(&call) {
                    let _ = asker.send(decision);
                }
            }
            Effect::CancelCall(run, call) => {
                self.call_stop(run, call).fire(CancelReason::Cancelled);
            }
            Effect::CancelRun(run, reason) => {
                self.run(run).map(|run| run.stop.fire(reason));
            }
            Effect::Finish(run, outcome) => self.finish(run, outcome),
        }
    }

    fn request(&mut self, run: RunId, state: &State) {
        let (agent, feed, mailbox) = (self.agent.clone(), self.feed.clone(), self.mailbox.clone());
        let Some(live) = self.run(run) else { return };
        let span = work::request_span(&live.span, &agent);
        let (transcript, stop) = (state.transcript().clone(), live.stop.clone());
        let request = async move {
            let (reply, error) = work::request(agent, transcript, feed, run, stop).await;
            mailbox.send(Mail::Replied(reply, error));
        };
        tokio::spawn(request.instrument(span));
    }

    fn start(&mut self, run: RunId, call: ToolCall, nature: Nature) {
        let stop = self.call_stop(run, call.id);
        let parent = self.run(run).and_then(|run| run.span.id());
        let config = &*self.agent.0;
        let span = tracing::info_span!(
            parent: parent, "call", tool = &*call.tool, id = %call.id, status = Empty, output = Empty,
            arguments = config.trace_content.then(|| tracing::field::display(&call.arguments)),
        );
        let link = Arc::new(Link {
            agent: self.agent.clone(),
            mailbox: self.mailbox.clone(),
            feed: self.feed.clone(),
            run,
            call: call.id,
            span: span.clone(),
            ended: false.into(),
        });
        let caller = Caller {
            stop,
            place: Some((self.feed.session, run)),
            limits: config.limits.call,
            values: config.values.clone(),
            approver: Some(link.clone()),
            listener: Some(link.clone()),
        };
        let reporter: Box<dyn Reporter> = Box::new(Report(link));
        if let Some(tool) = config.tool(&call.tool) {
            tool.dispatch(Dispatch { job: Job { call, nature, caller }, span, reporter });
        }
    }

    /// A cancel does not wait for the store, so it may need the token before the start does.
    fn call_stop(&mut self, run: RunId, call: CallId) -> Stop {
        let parent = self.run(run).map(|run| run.stop.clone()).unwrap_or_default();
        self.calls.entry(call).or_insert_with(|| parent.child()).clone()
    }

    fn ask(&mut self, call: ToolCall, question: Option<String>) {
        let Approvals::Approver(approver) = &self.agent.0.approvals else { return };
        let (id, ticket, mailbox) = (call.id, CancellationToken::new(), self.mailbox.clone());
        let consult = work::consult(self.agent.clone(), approver.clone(), call, question);
        self.approvers.insert(id, ticket.clone().drop_guard());
        tokio::spawn(async move {
            if let Some(decision) = ticket.run_until_cancelled(consult).await {
                mailbox.send(Mail::Decided { call: id, decision, ticket });
            }
        });
    }

    fn finish(&mut self, id: RunId, outcome: Outcome) {
        self.feed.end(Some(id));
        let Some(run) = self.runs.extract_if(.., |run| run.id == id).next() else { return };
        run.span.record("status", tracing::field::debug(outcome.status));
        if let Some(waiter) = run.waiter {
            let _ = waiter.send(run.error.map_or(Ok(outcome), Err));
        }
    }
}
