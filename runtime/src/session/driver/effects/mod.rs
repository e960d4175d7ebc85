//! Performs the machine's effects, and holds the cancel scopes of the work in progress.
//!
//! Nothing here waits. Slow work runs in a task, which reports back to the session with a message.

mod approvals;
mod calls;
mod nested;

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::{sync::oneshot, task::JoinHandle};
use tokio_util::sync::DropGuard;
use tracing::{Instrument, Span};

use crate::{
    agent::Agent,
    checkpoint::SessionCheckpoints,
    context::{CallEnv, CancelScope, Extensions},
    error::Error,
    hook::HookContext,
    journal::Chain,
    machine::{Effect, State, Target},
    model::DynModel,
    protocol::{
        CallId, CancelReason, Decision, Event, EventKind, Outcome, RequestId, RunId, RunStatus,
        SessionId,
    },
    recording::Recording,
    session::{
        config::SessionConfig,
        event_bus::EventBus,
        messages::{AnswerTx, Recipient, ReplyTx, SessionAddr, SessionMsg},
        run_address::RunAddress,
        runtime_link::{Router, RuntimeLink},
        turn::ModelTurn,
    },
    store::{ChainBudget, DynStore},
    sys::clock::Clock,
    telemetry,
};
use calls::CallStart;
use nested::LiveNestedCall;

/// The work that a session has in progress in this process. None of it is in the journal.
pub(super) struct Effects {
    /// The root session's agent. A reload may replace it.
    pub agent: Agent,
    recipient: Weak<dyn Recipient>,
    pub event_bus: Arc<EventBus>,
    pub runtime: Option<Arc<RuntimeLink>>,
    pub clock: Clock,
    /// This is `None` unless the runtime takes checkpoints.
    pub checkpoints: Option<Arc<SessionCheckpoints>>,
    /// The runs of the root session and of its sub-agents.
    pub runs: Vec<LiveRun>,
    /// The values that handles have given to runs, by [`RunAddress::root`].
    pub run_values: HashMap<RunId, Extensions>,
    /// The session's cancel scope. Background calls are its children, so they outlive their runs.
    cancel_scope: CancelScope,
    call_scopes: HashMap<CallId, CancelScope>,
    /// The output that each background call has streamed so far.
    background_outputs: HashMap<CallId, Arc<Mutex<Recording>>>,
    nested_calls: HashMap<CallId, LiveNestedCall>,
    /// The tasks that wait for an approver, or for the hooks on an approver's arguments. Dropping a
    /// guard stops its task.
    approver_tasks: HashMap<CallId, DropGuard>,
    /// The running calls that have asked a question, each with the channel for the answer.
    pub questions: HashMap<CallId, oneshot::Sender<Decision>>,
    /// The running calls that have asked the user, each with the channel for the answer.
    pub user_answers: HashMap<CallId, AnswerTx>,
    /// The tools' model requests that wait for the budgets, each with the channel for the answer.
    pub tool_requests: HashMap<RequestId, oneshot::Sender<Result<(), String>>>,
    /// The tasks that close the tools of finished sub-agents.
    pub closing_tools: Vec<JoinHandle<()>>,
}

/// The in-memory side of a run that is queued or in progress.
pub(super) struct LiveRun {
    pub address: RunAddress,
    /// The sub-agent that owns the run. The root's agent is not kept here, as a reload may replace
    /// it.
    pub sub_agent: Option<Agent>,
    pub model: DynModel,
    pub cancel_scope: CancelScope,
    pub span: Span,
    /// The channel to the [`Run`](crate::Run) handle that awaits the outcome.
    pub waiter: Option<ReplyTx<Outcome>>,
    /// Whether the waiter has sent the run's prompt. One that has resumed the run may not know it.
    pub is_waiters_prompt: bool,
    /// The error that the waiter gets instead of the outcome.
    pub error: Option<Error>,
}

impl LiveRun {
    pub fn new(
        address: RunAddress,
        model: DynModel,
        cancel_scope: CancelScope,
        span: Span,
    ) -> Self {
        Self {
            address,
            sub_agent: None,
            model,
            cancel_scope,
            span,
            waiter: None,
            is_waiters_prompt: false,
            error: None,
        }
    }
}

/// An agent, with the session and the run in which it works.
pub(super) struct Workplace {
    pub agent: Agent,
    pub session: SessionId,
    pub run: RunId,
}

/// The agent that is working on a run.
struct RunAgent {
    agent: Agent,
    /// The agent got the conversation through a handoff.
    has_taken_over: bool,
}

impl RunAgent {
    /// Returns the model to ask: the run's, unless this agent has taken over and brought its own.
    fn model<'a>(&'a self, run: &'a LiveRun) -> &'a DynModel {
        if self.has_taken_over { &self.agent.config.model } else { &run.model }
    }
}

impl Effects {
    pub fn new(
        config: &SessionConfig,
        recipient: Weak<dyn Recipient>,
        event_bus: Arc<EventBus>,
    ) -> Self {
        let folder = config.runtime.as_ref().and_then(|runtime| runtime.checkpoints.lock().clone());
        Self {
            checkpoints: folder
                .map(|folder| SessionCheckpoints::new(folder, config.id, config.store.clone())),
            agent: config.agent.clone(),
            recipient,
            event_bus,
            runtime: config.runtime.clone(),
            clock: config.clock.clone(),
            runs: Vec::new(),
            run_values: HashMap::new(),
            cancel_scope: config.cancel_scope.clone(),
            call_scopes: HashMap::new(),
            background_outputs: HashMap::new(),
            nested_calls: HashMap::new(),
            approver_tasks: HashMap::new(),
            questions: HashMap::new(),
            user_answers: HashMap::new(),
            tool_requests: HashMap::new(),
            closing_tools: Vec::new(),
        }
    }

    pub fn addr(&self) -> SessionAddr {
        SessionAddr::new(&self.recipient)
    }

    pub fn weak_addr(&self) -> Weak<dyn Recipient> {
        self.recipient.clone()
    }

    pub fn router(&self) -> Option<Arc<dyn Router>> {
        self.runtime.as_ref()?.router.upgrade()
    }

    /// Returns the store that has the counts of quotas, the notes and the other sessions.
    fn shared_store(&self) -> &Arc<dyn DynStore> {
        self.runtime.as_ref().map_or(&self.event_bus.store, |runtime| &runtime.store)
    }

    pub fn chain_budget(&self, chain: &Chain) -> ChainBudget {
        ChainBudget::new(self.shared_store(), &self.clock, chain)
    }

    pub fn run(&self, id: RunId) -> Option<&LiveRun> {
        self.runs.iter().find(|run| run.address.run == id)
    }

    pub fn run_mut(&mut self, id: RunId) -> Option<&mut LiveRun> {
        self.runs.iter_mut().find(|run| run.address.run == id)
    }

    /// Performs one effect. Work that is started for a cancelled run reports back without doing
    /// anything, so the machine still gets the input that it expects.
    pub fn perform(&mut self, effect: Effect, state: &State) {
        match effect {
            Effect::Request(run) => self.start_turn(run, state),
            Effect::AdmitToolRequest(id, answer) => {
                if let Some(admission) = self.tool_requests.remove(&id) {
                    let _ = admission.send(answer);
                }
            }
            Effect::StartSubAgent { run, session, parent_run, agent, background, call, tool } => {
                let parent = self.agent_of(Some(parent_run), agent.as_deref()).agent;
                if let Some(sub_agent) = parent.config.sub_agent(&tool) {
                    let address = RunAddress { session, run, root: run, parent: Some(call) };
                    self.start_sub_agent(address, parent_run, background, sub_agent, &tool);
                }
            }
            Effect::Finish(run, outcome) => self.finish_run(run, outcome),

            Effect::StartCall { run, agent, call, nature, expected, basis } => {
                let chain_budget = state.chain.as_ref().map(|chain| self.chain_budget(chain));
                let start = CallStart { call, nature, expected, basis, chain_budget };
                self.start_call(run, agent.as_deref(), start);
            }
            Effect::StartNestedCall { call, nature, was_asked, basis } => {
                self.start_nested_call(&call, nature, was_asked, basis);
            }
            Effect::EndNestedCall(call, result) => self.end_nested_call(call, result),
            Effect::Fingerprint(call) => self.take_fingerprints(call, state),
            Effect::RollBack { run, agent, tool } => self.roll_back(run, agent.as_deref(), tool),
            Effect::WaitForBackground { run, call, background_call, time } => {
                self.wait_for_background(run, call, background_call, time);
            }
            Effect::CheckResult { run, agent, call, result, background, is_cancelled } => {
                let cancel_scope = self.renew_cancel_scope(run, call.id, background);
                if is_cancelled {
                    cancel_scope.cancel(CancelReason::Cancelled);
                }
                self.check_result(run, agent.as_deref(), call, result, cancel_scope);
            }

            Effect::RequestApproval { call, question, roles } => {
                self.request_approval(call, question, roles, state);
            }
            Effect::RenewApproval { call, roles } => {
                if !self.approver_tasks.contains_key(&call.id) {
                    self.request_approval(call, None, roles, state);
                }
            }
            Effect::CheckAmendment(run, call) => self.check_amendment(run, call, state),
            Effect::ResolveApproval { call, decision } => self.resolve_approval(call, decision),
            Effect::AnswerQuestion(call, answer) => {
                if let Some(asker) = self.user_answers.remove(&call) {
                    let _ = asker.sender.send(answer);
                }
            }

            Effect::CancelCall(run, call) => {
                self.call_cancel_scope(run, call).cancel(CancelReason::Cancelled);
            }
            Effect::CancelBackground(call) => {
                self.background_cancel_scope(call).cancel(CancelReason::Cancelled);
            }
            Effect::CancelRun(run, reason) => {
                if let Some(run) = self.run(run) {
                    run.cancel_scope.cancel(reason);
                }
            }
        }
    }

    /// Returns the agent that owns a run or, if that agent has handed the conversation off, the one
    /// named `active_agent`. Without a run, the owner is the root session's agent.
    fn agent_of(&self, run: Option<RunId>, active_agent: Option<&str>) -> RunAgent {
        let sub_agent = run.and_then(|run| self.run(run)?.sub_agent.as_ref());
        let owner = sub_agent.unwrap_or(&self.agent);
        match owner.config.handoff_target(active_agent) {
            Some(target) => RunAgent { agent: target.clone(), has_taken_over: true },
            None => RunAgent { agent: owner.clone(), has_taken_over: false },
        }
    }

    /// Finds the agent that is working on a run or a call now. This reads only the state, so it
    /// also finds the agents of an interrupted run.
    pub fn locate(&self, target: Target, state: &State) -> Option<Workplace> {
        let owner = state.owner(target)?;
        let mut agent = &self.agent;
        let mut session = self.event_bus.session;
        for child in state.path_to(target) {
            let parent =
                agent.config.handoff_target(child.parent_agent.as_deref()).unwrap_or(agent);
            agent = parent.config.sub_agent(&child.tool)?;
            session = child.session;
        }

        // A call belongs to the agent that made it, and a steer goes to whoever asks next.
        let (run, name) = match target {
            Target::Call(call) => owner.origin_of(call)?,
            Target::Run(_) => (owner.current_run()?, owner.next_agent()),
        };
        let agent = agent.config.handoff_target(name).unwrap_or(agent).clone();
        Some(Workplace { agent, session, run })
    }

    /// Returns the values of a run, on top of those of the agent that is working on it.
    fn values(&self, agent: &Agent, run: RunId) -> Extensions {
        let root = self.run(run).map_or(run, |live_run| live_run.address.root);
        let values = agent.config.policy.values();
        match self.run_values.get(&root) {
            Some(run_values) => values.merged_with(run_values),
            None => values,
        }
    }

    pub fn hook_context(&self, place: &Workplace) -> HookContext {
        HookContext {
            session: place.session,
            root_session: self.event_bus.session,
            run: place.run,
            agent_name: place.agent.config.policy.agent_name().cloned(),
            call: None,
            extensions: self.values(&place.agent, place.run),
        }
    }

    /// Returns what any call of this agent and run inherits.
    fn call_env(&self, place: &Workplace) -> CallEnv {
        CallEnv {
            session: Some(place.session),
            root_session: Some(self.event_bus.session),
            run: Some(place.run),
            limits: place.agent.config.policy.limits().call,
            clock: Some(self.clock.clone()),
            extensions: self.values(&place.agent, place.run),
            ..CallEnv::default()
        }
    }
}

/// Runs.
impl Effects {
    fn start_turn(&mut self, run: RunId, root_state: &State) {
        let Some(state) = root_state.owner(Target::Run(run)) else { return };
        let Some(live_run) = self.run(run) else { return };

        let run_agent = self.agent_of(Some(run), state.active_agent());
        let session = live_run.address.session;
        let hook_context =
            self.hook_context(&Workplace { agent: run_agent.agent.clone(), session, run });
        let mut quotas = run_agent.agent.config.policy.quotas();
        if let Some(chain) = &root_state.chain {
            quotas.add_all(&self.chain_budget(chain).quotas);
        }
        let turn = ModelTurn {
            quotas,
            model: run_agent.model(live_run).clone(),
            agent: run_agent.agent,
            history: state.history().clone(),
            models: state.models.clone(),
            found_tools: state.found_tools.clone(),
            date: state.date.clone(),
            offer: Default::default(),
            event_bus: self.event_bus.clone(),
            address: live_run.address,
            hook_context,
            cancel_scope: live_run.cancel_scope.clone(),
            progress: state.progress(),
        };

        let addr = self.addr();
        let task = async move {
            let report = turn.run().await;
            addr.send(SessionMsg::TurnFinished(run, report));
        };
        tokio::spawn(task.instrument(live_run.span.clone()));
    }

    /// Creates the [`LiveRun`] of a sub-agent. It is cancelled with its parent's run, unless it
    /// works in the background.
    fn start_sub_agent(
        &mut self,
        mut address: RunAddress,
        parent_run: RunId,
        is_background: bool,
        sub_agent: &Agent,
        name: &str,
    ) {
        let Some(parent_run) = self.run(parent_run) else { return };
        let cancel_scope = if is_background {
            self.cancel_scope.child()
        } else {
            address.root = parent_run.address.root;
            parent_run.cancel_scope.child()
        };

        let model = sub_agent.config.model.clone();
        let span = telemetry::run_span(
            &parent_run.span,
            address.session,
            address.run,
            model.provider(),
            model.name(),
        );
        span.record("gen_ai.agent.name", name);

        // A background sub-agent may outlast the run whose values it works with.
        if is_background && let Some(values) = self.run_values.get(&parent_run.address.root) {
            self.run_values.insert(address.root, values.clone());
        }
        self.runs.push(LiveRun {
            sub_agent: Some(sub_agent.clone()),
            ..LiveRun::new(address, model, cancel_scope, span)
        });
    }

    /// Fails all runs in this process. In the store they stay as they are.
    pub fn fail_all_runs(&mut self, error: &Error) {
        for run in &mut self.runs {
            run.error = Some(error.clone());
        }

        let outcome = Outcome::new(RunStatus::Failed, error.to_string());
        while let Some(id) = self.runs.first().map(|run| run.address.root) {
            self.event_bus.publish(id, Event::new(id, EventKind::RunFinished(outcome.clone())));
            self.finish_run(id, outcome.clone());
        }
        self.approver_tasks.clear();
    }

    /// Finishes the runs that a store failure has left in the queue. Each already has its error.
    pub fn fail_queued_runs(&mut self) {
        while let Some(id) = self.runs.first().map(|run| run.address.run) {
            self.finish_run(id, Outcome::new(RunStatus::Failed, String::new()));
        }
    }

    /// Forgets the runs that only wait. In the store they stay as they are.
    pub fn forget_waiting_runs(&mut self) {
        while let Some(id) = self.runs.first().map(|run| run.address.run) {
            self.finish_run(id, Outcome::new(RunStatus::Waiting, String::new()));
        }
        self.approver_tasks.clear();
    }

    /// Whether the runs have something that the store lacks, which is the host's values.
    pub fn holds_unstored_state(&self) -> bool {
        !self.run_values.is_empty()
    }

    /// Whether an approver or the hooks are being asked about a call.
    pub fn is_asking_approver(&self) -> bool {
        !self.approver_tasks.is_empty()
    }

    /// Forgets a run, and gives its waiter the outcome.
    fn finish_run(&mut self, id: RunId, outcome: Outcome) {
        self.event_bus.end_run(id);
        self.run_values.remove(&id);
        let run = self.runs.extract_if(.., |run| run.address.run == id).next();

        // Sub-agents' runs are left only if the run is abandoned while one of them is waiting.
        let children: Vec<LiveRun> =
            self.runs.extract_if(.., |run| run.address.root == id).collect();
        for child in &children {
            self.close_sub_agent_tools(child);
        }

        let Some(run) = run else { return };
        self.close_sub_agent_tools(&run);
        telemetry::end_run(&run.span, &outcome);

        let result = match run.error {
            Some(error) => Err(error),
            None if outcome.status == RunStatus::Failed => Err(Error::Unanswered(outcome.text)),
            None => Ok(outcome),
        };
        if let Some(waiter) = run.waiter {
            let _ = waiter.send(result);
        }
    }

    /// Starts to close the tools of a sub-agent's run, as they keep their state for one run only.
    fn close_sub_agent_tools(&mut self, run: &LiveRun) {
        if let Some(sub_agent) = &run.sub_agent {
            self.closing_tools.retain(|task| !task.is_finished());
            let closed = sub_agent.config.release_tools(run.address.session);
            self.closing_tools.push(tokio::spawn(closed));
        }
    }
}
