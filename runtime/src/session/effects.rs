//! Carries out what the machine decided, and holds the tokens of the work under way.

use std::{collections::HashMap, future::pending, sync::Arc, time::Duration};

use tokio::sync::oneshot::Sender;
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::AbortOnDropHandle,
};
use tracing::{Instrument, Span};

use super::{
    feed::Feed,
    link::Link,
    mail::{Mail, Mailbox, Reply},
    request::Turn,
};
use crate::{
    agent::{Agent, Approvals},
    approval::{ApprovalRequest, Decision, EXPIRED},
    context::{Caller, Stop},
    error::Error,
    event::{Event, EventKind},
    hook::HookContext,
    id::{CallId, RunId},
    machine::{Effect, Input, State},
    message::ToolCall,
    model::DynModel,
    outcome::{CallResult, CallStatus, CancelReason, Outcome, RunStatus},
    policy::{CallLimits, MIN_OUTPUT_BYTES, Nature},
    span,
    tool::{DynTool, Job},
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
    pub model: DynModel,
    pub stop: Stop,
    pub span: Span,
    pub waiter: Option<Reply<Outcome>>,
    /// What the caller gets in place of the outcome.
    pub error: Option<Error>,
    /// Watches the budget of time, from the first request on.
    pub timer: Option<AbortOnDropHandle<()>>,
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
            Effect::Start { run, call, nature, amended } => self.start(run, call, nature, amended),
            Effect::Ask { call, question, expires_in } => self.ask(call, question, expires_in),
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
        if let (Some(time), None) = (agent.0.limits.time, &live.timer) {
            let mailbox = mailbox.clone();
            live.timer = Some(AbortOnDropHandle::new(tokio::spawn(async move {
                tokio::time::sleep(time).await;
                mailbox
                    .send(Mail::OutOfTime(run, format!("The run reached its limit of {time:?}.")));
            })));
        }
        let (progress, history) = (state.progress(), state.history().clone());
        let cx = HookContext { session: feed.session, run, values: agent.0.values.clone() };
        let turn = Turn {
            agent,
            model: live.model.clone(),
            history,
            feed,
            cx,
            stop: live.stop.clone(),
            progress,
        };
        let request = async move {
            let (input, error) = turn.take().await;
            mailbox.send(Mail::Replied(input, error));
        };
        tokio::spawn(request.instrument(live.span.clone()));
    }

    fn start(&mut self, run: RunId, call: ToolCall, nature: Nature, amended: bool) {
        let (stop, config) = (self.call_stop(run, call.id), &*self.agent.0);
        let Some(live) = self.runs.iter().find(|live| live.id == run) else { return };
        let Some(tool) = config.tool(&call.tool) else {
            let result =
                CallResult::new(CallStatus::Error, DynTool::unknown(&call.tool, &config.tools));
            return self.mailbox.send(Mail::Input(Input::CallEnded { call: call.id, result }));
        };
        // One result may take about a third of the context.
        let fits = live.model.window().map_or(usize::MAX, |tokens| tokens.max(MIN_OUTPUT_BYTES));
        let link = Arc::new(Link {
            agent: self.agent.clone(),
            mailbox: self.mailbox.clone(),
            feed: self.feed.clone(),
            run,
            call: call.clone(),
            stop: stop.clone(),
            span: span::call(&live.span, &call, config.trace_content),
            ended: false.into(),
            asking: Default::default(),
        });
        let caller = Caller {
            stop,
            place: Some((self.feed.session, run)),
            limits: CallLimits {
                output_bytes: config.limits.call.output_bytes.min(fits),
                ..config.limits.call
            },
            values: config.values.clone(),
            approver: Some(link.clone()),
            listener: Some(link.clone()),
        };
        link.start(tool.clone(), Job { call, nature, caller }, amended && !config.hooks.is_empty());
    }

    /// A cancel does not wait for the store, so it may need the token before the start does.
    fn call_stop(&mut self, run: RunId, call: CallId) -> Stop {
        let parent = self.run(run).map(|run| run.stop.clone()).unwrap_or_default();
        self.calls.entry(call).or_insert_with(|| parent.child()).clone()
    }

    /// The task holds neither the actor nor the conversation.
    fn ask(&mut self, call: ToolCall, question: Option<String>, expires_in: Option<Duration>) {
        let approver = match &self.agent.0.approvals {
            Approvals::Approver(approver) => Some(approver.clone()),
            _ if expires_in.is_some() => None,
            _ => return,
        };
        let (id, ticket, mailbox) = (call.id, CancellationToken::new(), self.mailbox.clone());
        let tool = self.agent.tool(&call.tool).filter(|_| question.is_none()).cloned();
        let answer = async move {
            let Some(approver) = approver else { return pending().await };
            let preview = match tool {
                Some(tool) => tool.preview(&call.arguments).await,
                None => None,
            };
            approver.decide(ApprovalRequest { call, question, preview }).await
        };
        let consult = async move {
            match expires_in {
                Some(time) => tokio::time::timeout(time, answer)
                    .await
                    .unwrap_or_else(|_| Decision::Deny(EXPIRED.into())),
                None => answer.await,
            }
        };
        self.approvers.insert(id, ticket.clone().drop_guard());
        tokio::spawn(async move {
            if let Some(decision) = ticket.run_until_cancelled(consult).await {
                mailbox.send(Mail::Decided { call: id, decision, ticket });
            }
        });
    }

    /// Gives up all runs here, though not in the store.
    pub fn let_go(&mut self, error: &Error) {
        for (id, outcome) in Vec::from_iter(self.runs.iter_mut().map(|run| {
            run.error = Some(error.clone());
            (run.id, Outcome::new(RunStatus::Failed, error.to_string()))
        })) {
            self.feed.send(Event::new(id, EventKind::RunFinished(outcome.clone())));
            self.finish(id, outcome);
        }
        self.approvers.clear();
    }

    fn finish(&mut self, id: RunId, outcome: Outcome) {
        self.feed.end(Some(id));
        let Some(run) = self.runs.extract_if(.., |run| run.id == id).next() else { return };
        span::end_run(&run.span, &outcome);
        let unanswered = || {
            (outcome.status == RunStatus::Failed).then(|| Error::Unanswered(outcome.text.clone()))
        };
        let error = run.error.or_else(unanswered);
        if let Some(waiter) = run.waiter {
            let _ = waiter.send(error.map_or(Ok(outcome), Err));
        }
    }
}
