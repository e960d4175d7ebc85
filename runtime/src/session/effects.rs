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
    place::Place,
    request::Turn,
};
use crate::{
    agent::{Agent, Approvals},
    approval::{ApprovalRequest, Decision, EXPIRED},
    context::{Caller, Stop},
    error::Error,
    event::{Event, EventKind},
    hook::HookContext,
    id::{CallId, RunId, SessionId},
    machine::{Effect, Input, State, Target},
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
    pub place: Place,
    /// The sub-agent whose run it is. The root's agent can change with a reload.
    pub member: Option<Agent>,
    pub model: DynModel,
    pub stop: Stop,
    pub span: Span,
    pub waiter: Option<Reply<Outcome>>,
    /// What the caller gets in place of the outcome.
    pub error: Option<Error>,
    /// Watches the budget of time, from the first request on.
    pub timer: Option<AbortOnDropHandle<()>>,
}

impl LiveRun {
    /// A sub-agent's tools keep their state for one run.
    fn close_tools(&self) {
        let Some((member, session)) =
            self.member.clone().map(|member| (member, self.place.session))
        else {
            return;
        };
        member.0.tools.iter().for_each(|tool| drop(tool.release(session)));
    }
}

impl Effects {
    pub fn new(agent: Agent, mailbox: Mailbox, feed: Arc<Feed>) -> Self {
        let (calls, approvers, questions) = Default::default();
        Self { agent, mailbox, feed, runs: Vec::new(), calls, approvers, questions }
    }

    pub fn run(&mut self, id: RunId) -> Option<&mut LiveRun> {
        self.runs.iter_mut().find(|run| run.place.run == id)
    }

    fn agent_of(&self, id: RunId) -> Agent {
        let member =
            self.runs.iter().find(|run| run.place.run == id).and_then(|run| run.member.as_ref());
        member.unwrap_or(&self.agent).clone()
    }

    /// Work that is started for a run whose token has fired reports back without doing anything.
    pub fn perform(&mut self, effect: Effect, state: &State) {
        match effect {
            Effect::Request(run) => self.request(run, state),
            Effect::Start { run, call, nature, amended } => self.start(run, call, nature, amended),
            Effect::Ask { run, call, question, expires_in } => {
                self.ask(run, call, question, expires_in)
            }
            Effect::Begin { run, session, above, call, tool } => {
                self.begin(run, session, above, call, &tool)
            }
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

    /// Gives a sub-agent's run its token under its parent's.
    fn begin(&mut self, run: RunId, session: SessionId, above: RunId, call: CallId, tool: &str) {
        let member = self.agent_of(above).0.sub_agent(tool).cloned();
        let Some((member, above)) = member.zip(self.run(above)) else { return };
        let (model, place) = (
            member.0.model.clone(),
            Place { session, run, root: above.place.root, parent: Some(call) },
        );
        let (stop, span) = (
            above.stop.child(),
            span::run(&above.span, session, run, model.provider(), model.name()),
        );
        span.record("gen_ai.agent.name", tool);
        self.runs.push(LiveRun {
            place,
            member: Some(member),
            model,
            stop,
            span,
            waiter: None,
            error: None,
            timer: None,
        });
    }

    fn request(&mut self, run: RunId, state: &State) {
        let Some(state) = state.owner(Target::Run(run)) else { return };
        let (agent, feed, mailbox) = (self.agent_of(run), self.feed.clone(), self.mailbox.clone());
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
        let cx = HookContext { session: live.place.session, run, values: agent.0.values.clone() };
        let turn = Turn {
            agent,
            model: live.model.clone(),
            history,
            feed,
            place: live.place,
            cx,
            stop: live.stop.clone(),
            progress,
        };
        let request = async move {
            let (input, error) = turn.take().await;
            mailbox.send(Mail::Replied(run, input, error));
        };
        tokio::spawn(request.instrument(live.span.clone()));
    }

    fn start(&mut self, run: RunId, call: ToolCall, nature: Nature, amended: bool) {
        let (stop, agent) = (self.call_stop(run, call.id), self.agent_of(run));
        let config = &*agent.0;
        let Some(live) = self.runs.iter().find(|live| live.place.run == run) else { return };
        let Some(tool) = config.tool(&call.tool) else {
            let result =
                CallResult::new(CallStatus::Error, DynTool::unknown(&call.tool, &config.tools));
            return self.mailbox.send(Mail::Input(Input::CallEnded { call: call.id, result }));
        };
        // One result may take about a third of the context.
        let fits = live.model.window().map_or(usize::MAX, |tokens| tokens.max(MIN_OUTPUT_BYTES));
        let link = Arc::new(Link {
            agent: agent.clone(),
            mailbox: self.mailbox.clone(),
            feed: self.feed.clone(),
            place: live.place,
            call: call.clone(),
            stop: stop.clone(),
            span: span::call(&live.span, &call, config.trace_content),
            ended: false.into(),
            asking: Default::default(),
        });
        let caller = Caller {
            stop,
            place: Some((live.place.session, run)),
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
    fn ask(
        &mut self,
        run: RunId,
        call: ToolCall,
        question: Option<String>,
        expires_in: Option<Duration>,
    ) {
        let approver = match &self.agent.0.approvals {
            Approvals::Approver(approver) => Some(approver.clone()),
            _ if expires_in.is_some() => None,
            _ => return,
        };
        let (id, ticket, mailbox) = (call.id, CancellationToken::new(), self.mailbox.clone());
        let tool = self.agent_of(run).0.tool(&call.tool).filter(|_| question.is_none()).cloned();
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
        self.runs.iter_mut().for_each(|run| run.error = Some(error.clone()));
        let outcome = Outcome::new(RunStatus::Failed, error.to_string());
        while let Some(id) = self.runs.first().map(|run| run.place.root) {
            self.feed.send(id, Event::new(id, EventKind::RunFinished(outcome.clone())));
            self.finish(id, outcome.clone());
        }
        self.approvers.clear();
    }

    fn finish(&mut self, id: RunId, outcome: Outcome) {
        self.feed.end(Some(id));
        let run = self.runs.extract_if(.., |run| run.place.run == id).next();
        // Sub-agents are left only if the run is let go of while one of them waits.
        for child in self.runs.extract_if(.., |run| run.place.root == id) {
            child.close_tools();
        }
        let Some(run) = run else { return };
        run.close_tools();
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
