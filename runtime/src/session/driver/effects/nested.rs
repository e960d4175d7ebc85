//! Connects the machine to the tools that wait for the admission of their nested calls.

use std::sync::Arc;

use tokio::sync::oneshot;
use tokio_util::sync::DropGuard;

use super::Effects;
use crate::{
    context::CallEnv,
    hook::HookContext,
    journal::Grounds,
    machine::{Approval, CallFacts, CallReviewer, CallVerdict, Input, VerdictBasis},
    pipeline::{Admission, DirectReviewer, NestedRequest, Policy},
    policy::{Footprint, Nature, PathArguments, ToolInstance},
    protocol::{CallId, CallResult, ToolCall},
    session::messages::Preview,
    text::secret::masked,
};

/// The in-memory side of a nested call.
pub(super) struct LiveNestedCall {
    reviewer: Arc<MaskingReviewer>,
    pub hook_context: HookContext,
    env: CallEnv,
    /// This is `None` once the call has been admitted.
    admission: Option<oneshot::Sender<Admission>>,
    /// See [`NestedRequest::awaited`].
    _awaited: DropGuard,
}

/// Reviews a nested call for the machine, which must see no secret. Unlike a model, a tool can pass
/// a real secret on, so the rules and the called tool get the call as it was made.
struct MaskingReviewer {
    inner: DirectReviewer,
    real_call: ToolCall,
    masked_call: ToolCall,
    /// What the real call would touch.
    footprint: Option<Arc<Footprint>>,
}

impl MaskingReviewer {
    /// Returns the real call for one that the machine has, unless an approver has amended that.
    fn unmask<'a>(&'a self, call: &'a ToolCall) -> &'a ToolCall {
        if *call == self.masked_call { &self.real_call } else { call }
    }
}

impl CallReviewer for MaskingReviewer {
    fn review(&self, call: &ToolCall, approval: Approval, facts: CallFacts<'_>) -> CallVerdict {
        // The call must fail before its start, which a client would take as an order to run it.
        if self.inner.tool.is_client_tool() {
            return CallVerdict::Invalid("Error: Only a model can call a client's tool.".into());
        }

        let facts = CallFacts { footprint: self.footprint.as_deref(), ..facts };
        match self.inner.review(self.unmask(call), approval, facts) {
            CallVerdict::Allow(call, nature) => CallVerdict::Allow(call.masked(), nature),
            CallVerdict::Ask(call, nature) => CallVerdict::Ask(call.masked(), nature),
            CallVerdict::Invalid(errors) => CallVerdict::Invalid(masked(&errors).into()),
            verdict => verdict,
        }
    }

    fn roles(&self, call: &ToolCall, _: Option<&Footprint>) -> Vec<String> {
        self.inner.roles(self.unmask(call), self.footprint.as_deref())
    }

    fn path_arguments(&self, call: &ToolCall) -> PathArguments {
        self.inner.path_arguments(call)
    }

    fn tool_instance(&self, call: &ToolCall) -> Option<ToolInstance> {
        self.inner.tool_instance(call)
    }

    fn grounds(&self) -> Grounds {
        let is_foreign = self.inner.is_foreign(&self.real_call);
        Grounds { footprint: self.footprint.clone(), is_foreign }
    }

    fn has_hooks(&self) -> bool {
        self.inner.has_hooks()
    }
}

impl LiveNestedCall {
    pub fn policy(&self) -> &Policy {
        &self.reviewer.inner.policy
    }

    pub fn preview(&self, call: &ToolCall) -> Preview {
        let call = self.reviewer.unmask(call).clone();
        let DirectReviewer { tool, policy, .. } = self.reviewer.inner.clone();
        let env = self.env.clone();
        Box::pin(async move { policy.preview(&tool, &call, env).await })
    }
}

impl Effects {
    /// Keeps a nested call until its task reports, and returns the machine's input for it.
    pub fn open_nested_call(&mut self, parent: CallId, request: NestedRequest) -> Input {
        let NestedRequest {
            call,
            veto,
            footprint,
            reviewer,
            hook_context,
            env,
            admission,
            awaited,
        } = request;
        let masked_call = call.masked();
        let reviewer = Arc::new(MaskingReviewer {
            inner: reviewer.snapshot(),
            real_call: call,
            footprint,
            masked_call: masked_call.clone(),
        });

        self.call_scopes.insert(masked_call.id, env.cancel_scope.clone());
        let admission = Some(admission);
        let live_call = LiveNestedCall {
            reviewer: reviewer.clone(),
            hook_context,
            env,
            admission,
            _awaited: awaited,
        };
        self.nested_calls.insert(masked_call.id, live_call);
        Input::NestedCall { parent, call: masked_call, veto, reviewer }
    }

    /// Lets the tool that made a call run it, unless the call has ended in the meantime.
    pub(super) fn start_nested_call(
        &mut self,
        call: &ToolCall,
        nature: Nature,
        was_asked: bool,
        basis: VerdictBasis,
    ) {
        if let Some(nested) = self.nested_calls.get_mut(&call.id)
            && let Some(admission) = nested.admission.take()
        {
            let call = nested.reviewer.unmask(call).clone();
            let _ = admission.send(Admission::Start { call, nature, was_asked, basis });
        }
    }

    /// Stops waiting for a call. If the call has not started, its tool gets `result`.
    pub fn end_nested_call(&mut self, call: CallId, result: CallResult) {
        if let Some(admission) = self.nested_calls.remove(&call).and_then(|nested| nested.admission)
        {
            let _ = admission.send(Admission::Refused(result));
        }
    }
}
