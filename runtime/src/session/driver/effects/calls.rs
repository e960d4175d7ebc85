//! Starts calls, waits for those that others carry out, and holds their cancel scopes.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::sleep;
use tracing::Span;

use super::{Effects, Workplace};
use crate::{
    checkpoint::CallCheckpoints,
    context::{CallEnv, CancelScope},
    machine::{Input, State, Target, VerdictBasis},
    model::DynModel,
    pipeline::Caller,
    policy::{CallLimits, ExpectedFingerprints, MIN_OUTPUT_BYTES, Nature},
    protocol::{CallId, CallResult, CallStatus, CancelReason, EventKind, RunId, ToolCall},
    recording::Recording,
    session::{
        driver::call::{CallBridge, ResultSender},
        messages::SessionMsg,
        run_address::RunAddress,
    },
    store::ChainBudget,
    telemetry,
    tool::{DynTool, Invocation, StaleCheck},
};

/// A call that the machine has started, with what it is held to.
pub(super) struct CallStart {
    pub call: ToolCall,
    pub nature: Nature,
    pub expected: Option<ExpectedFingerprints>,
    pub basis: VerdictBasis,
    /// The budget on which the tool's own model requests draw.
    pub chain_budget: Option<ChainBudget>,
}

impl Effects {
    pub(super) fn start_call(&mut self, run: RunId, active_agent: Option<&str>, start: CallStart) {
        let CallStart { call, nature, expected, basis, chain_budget } = start;
        let cancel_scope = if nature.background {
            self.background_cancel_scope(call.id)
        } else {
            self.call_cancel_scope(run, call.id)
        };
        let run_agent = self.agent_of(Some(run), active_agent);
        let config = &*run_agent.agent.config;
        let (address, model, run_span) = match self.run(run) {
            Some(live_run) => (live_run.address, run_agent.model(live_run), &live_run.span),
            // A deferred call can start long after its run has ended.
            None if nature.background => {
                (RunAddress::of_root(self.event_bus.session, run), &config.model, &Span::none())
            }
            None => return,
        };

        let tool = match config.tool_to_start(&call, nature) {
            Ok(tool) => tool,
            Err(message) => {
                let result = CallResult::new(CallStatus::Error, message);
                self.addr().send(SessionMsg::CallFinished { call: call.id, result, cancel_scope });
                return;
            }
        };

        let limits = limits_for_model(config.policy.limits().call, model);
        let output_owner = config.saves_outputs().then_some(self.event_bus.session);
        let background_output = nature
            .background
            .then(|| Arc::new(Mutex::new(Recording::new(limits.output_bytes, output_owner))));
        let bridge = Arc::new(CallBridge {
            policy: config.policy.clone(),
            addr: self.addr(),
            event_bus: self.event_bus.clone(),
            store: self.shared_store().clone(),
            address,
            call: call.clone(),
            caller: None,
            cancel_scope: cancel_scope.clone(),
            progress: Default::default(),
            background_output: background_output.clone(),
        });

        let place = Workplace { agent: run_agent.agent.clone(), session: address.session, run };
        let mut env = CallEnv {
            cancel_scope: cancel_scope.clone(),
            approved: nature.approved,
            limits,
            output_owner,
            approver: Some(bridge.clone()),
            listener: Some(bridge.clone()),
            ..self.call_env(&place)
        };
        env.extensions.insert(Caller::in_session(
            config.policy.clone(),
            bridge.clone(),
            cancel_scope,
        ));
        if let Some(chain_budget) = chain_budget {
            env.extensions.insert(chain_budget);
        }
        if let Some(session) = self.checkpoints.clone() {
            let event_bus = self.event_bus.clone();
            let warn = Arc::new(move |message: String| {
                event_bus.publish(address.root, address.event(EventKind::Warning { message }));
            });
            env.extensions.insert(CallCheckpoints {
                session,
                is_background: nature.background,
                warn,
            });
        }
        let sender = ResultSender {
            bridge,
            hook_context: self.hook_context(&place),
            span: telemetry::call_span(run_span, &call, config.trace_content),
            trace_content: config.trace_content,
        };

        let stale_check = expected.map(|expected| {
            let tools = expected.later_calls.iter().filter_map(|call| config.tool(&call.tool));
            Box::new(StaleCheck { tools: tools.collect(), expected })
        });
        if let Some(output) = background_output {
            self.background_outputs.insert(call.id, output);
        }

        let start_check = config.policy.start_check(&tool, &call, basis);
        sender.dispatch(&tool, Invocation { call, nature, env, stale_check, start_check });
    }

    /// Shows the hooks a client's or a sub-agent's result, and then reports the end of the call.
    pub(super) fn check_result(
        &self,
        run: RunId,
        active_agent: Option<&str>,
        call: ToolCall,
        result: CallResult,
        cancel_scope: CancelScope,
    ) {
        let agent = self.agent_of(Some(run), active_agent).agent;
        let session = self.run(run).map_or(self.event_bus.session, |run| run.address.session);
        let place = Workplace { agent, session, run };
        let mut cx = self.hook_context(&place);
        // A background sub-agent still has the values of a run that is over.
        if let Some(values) = self.run_values.get(&RunId::for_call(call.id)) {
            cx.extensions = cx.extensions.merged_with(values);
        }

        let addr = self.addr();
        tokio::spawn(async move {
            let on_halt =
                |text: &str| addr.send(SessionMsg::Input(Input::Halted(call.id, text.into())));
            let policy = &place.agent.config.policy;
            let result = policy.after_call(&call, result, &cx, &cancel_scope, on_halt).await;
            addr.send(SessionMsg::CallFinished { call: call.id, result, cancel_scope });
        });
    }

    /// Forgets a call whose task has reported. Returns `false`, and forgets nothing, if the task
    /// with this cancel scope is no longer the call's.
    pub fn forget_call(&mut self, call: CallId, cancel_scope: &CancelScope) -> bool {
        let is_current =
            self.call_scopes.get(&call).is_some_and(|current| current.ptr_eq(cancel_scope));
        if is_current {
            self.background_outputs.remove(&call);
            self.nested_calls.remove(&call);
            self.user_answers.remove(&call);
            self.call_scopes.remove(&call);
        }
        is_current
    }

    /// Forgets all calls, because the session is leaving memory.
    pub fn forget_all_calls(&mut self) {
        self.call_scopes.clear();
        self.nested_calls.clear();
        self.user_answers.clear();
    }

    /// Returns a call's cancel scope, and creates it under its run's if there is none. A cancel
    /// does not wait for the store, so it may need the scope before the call's start does.
    pub(super) fn call_cancel_scope(&mut self, run: RunId, call: CallId) -> CancelScope {
        let parent = self.run(run).map(|run| run.cancel_scope.clone()).unwrap_or_default();
        self.call_scopes.entry(call).or_insert_with(|| parent.child()).clone()
    }

    /// Returns a background call's cancel scope, and creates it under the session's if there is
    /// none.
    pub(super) fn background_cancel_scope(&mut self, call: CallId) -> CancelScope {
        self.call_scopes.entry(call).or_insert_with(|| self.cancel_scope.child()).clone()
    }

    /// Gives a call a new cancel scope, which makes the report of its earlier task stale.
    pub(super) fn renew_cancel_scope(
        &mut self,
        run: RunId,
        call: CallId,
        is_background: bool,
    ) -> CancelScope {
        if let Some(old) = self.call_scopes.remove(&call) {
            old.cancel(CancelReason::Returned);
        }
        if is_background {
            self.background_cancel_scope(call)
        } else {
            self.call_cancel_scope(run, call)
        }
    }

    pub(super) fn take_fingerprints(&self, call: ToolCall, state: &State) {
        let place = self.locate(Target::Call(call.id), state);
        let tool = place.and_then(|place| place.agent.config.tool(&call.tool));
        let Some(tool) = tool.filter(DynTool::has_fingerprints) else { return };

        let addr = self.addr();
        tokio::spawn(async move {
            let fingerprints = tool.fingerprints(&call).await;
            let input = Input::Fingerprinted { call: call.id, fingerprints, renews: false };
            addr.send(SessionMsg::Input(input));
        });
    }

    pub(super) fn roll_back(&self, run: Option<RunId>, active_agent: Option<&str>, tool: Arc<str>) {
        let session = match run.and_then(|run| self.run(run)) {
            Some(live_run) => live_run.address.session,
            None => self.event_bus.session,
        };
        let agent = self.agent_of(run, active_agent).agent;
        let rollback = agent.config.tool(&tool).map(|tool| tool.roll_back(session));

        let addr = self.addr();
        tokio::spawn(async move {
            if let Some(rollback) = rollback {
                rollback.await;
            }
            addr.send(SessionMsg::Input(Input::RolledBack { run, tool }));
        });
    }

    /// Answers `call` after `time` with the output of `background_call` so far. If the background
    /// call ends first, the machine answers `call` itself and cancels this wait.
    pub(super) fn wait_for_background(
        &mut self,
        run: RunId,
        call: CallId,
        background_call: CallId,
        time: Duration,
    ) {
        // Streamed output has not been through the hooks, so the model must not see it if any
        // exist.
        let has_hooks = self.agent.config.team().any(|member| member.policy.has_hooks());
        let output =
            if has_hooks { None } else { self.background_outputs.get(&background_call).cloned() };

        let cancel_scope = self.call_cancel_scope(run, call);
        let addr = self.addr();
        tokio::spawn(async move {
            let result = if cancel_scope.token().run_until_cancelled(sleep(time)).await.is_some() {
                let output =
                    output.map(|output| output.lock().show(usize::MAX)).unwrap_or_default();
                CallResult::new(CallStatus::Ok, format!("It is still running.\n{output}"))
            } else {
                CallResult::new(CallStatus::Cancelled, "The wait was cancelled.")
            };
            addr.send(SessionMsg::CallFinished { call, result, cancel_scope });
        });
    }
}

/// Lowers the output limit to one byte for each token of the model's context window, so that one
/// result takes at most about a third of the context.
fn limits_for_model(mut limits: CallLimits, model: &DynModel) -> CallLimits {
    if let Some(window) = model.known_context_window() {
        limits.output_bytes = limits.output_bytes.min(window.max(MIN_OUTPUT_BYTES));
    }
    limits
}
