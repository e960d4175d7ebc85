//! Runs a policy's hooks on a prompt, on a request, on a call and on a call's result.

use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::policy::Policy;
use crate::{
    context::CancelScope,
    hook::{Draft, HookContext, HookPoint, Veto},
    machine::{CallVerdict, HookVerdict},
    model::Request,
    protocol::{CallResult, DURATION_KEY, Message, TRANSACTION_KEY, ToolCall},
    text::truncate::{cut, fit},
    tool::DynTool,
    transcript::pairing,
};

const HOOK_TIMED_OUT: &str = "A hook did not finish in time.";

impl Policy {
    /// Returns a prompt or steer as the hooks have left it. A hook has refused if it outlasts the
    /// tool timeout, because later prompts wait for it.
    pub async fn before_prompt(
        &self,
        mut prompt: Message,
        cx: &HookContext,
    ) -> Result<Message, Veto> {
        let hooks = self.hooks();
        let verdict = hooks.run(HookPoint::BeforePrompt(&mut prompt), cx);
        timeout(self.limits().call.timeout, verdict)
            .await
            .map_err(|_| Veto::Refuse(HOOK_TIMED_OUT.into()))??;
        Ok(prompt)
    }

    /// Returns a request as the hooks have left it, or `None` if there are no hooks.
    pub async fn before_request(
        &self,
        request: Request<'_>,
        cx: &HookContext,
    ) -> Result<Option<Draft>, Veto> {
        let hooks = self.hooks();
        if hooks.is_empty() {
            return Ok(None);
        }

        let mut draft = Draft {
            instructions: request.instructions.into(),
            messages: request.messages.into(),
            tools: request.tools.into(),
            tool_choice: request.tool_choice.clone(),
        };
        hooks.run(HookPoint::BeforeRequest(&mut draft), cx).await?;

        // A hook may have separated a call from its result, which providers reject.
        if pairing::open_calls(&draft.messages) != Ok(0) {
            draft.messages = pairing::repair(&draft.messages, |_| false);
        }
        Ok(Some(draft))
    }

    /// Validates a call and shows it to the hooks. Returns `None` if they let it pass unchanged.
    pub async fn before_call(
        &self,
        tool: Option<&DynTool>,
        call: &ToolCall,
        cx: &HookContext,
    ) -> Option<HookVerdict> {
        if !self.has_hooks() {
            return None;
        }

        // One validation is short, but a reply may hold a thousand calls, and a cancel must be able
        // to get in between them.
        tokio::task::yield_now().await;
        match tool.map(|tool| tool.validate(call)) {
            Some(Ok((valid_call, _))) => self.before_valid_call(&valid_call, cx).await,
            _ => Some(HookVerdict::Unseen),
        }
    }

    /// Shows the hooks a call whose arguments an approver has amended. They can only veto it, since
    /// nobody has approved what they would change it into.
    pub async fn before_amended_call(&self, call: &ToolCall, cx: &HookContext) -> Result<(), Veto> {
        match self.before_valid_call(call, cx).await {
            None => Ok(()),
            Some(HookVerdict::Changed(_) | HookVerdict::Unseen) => {
                Err(Veto::Refuse("A hook would change the approved arguments.".into()))
            }
            Some(HookVerdict::Refused(reason)) => Err(Veto::Refuse(reason)),
            Some(HookVerdict::Halted(message)) => Err(Veto::Halt(message)),
        }
    }

    async fn before_valid_call(&self, call: &ToolCall, cx: &HookContext) -> Option<HookVerdict> {
        let cx = cx.clone().with_call_id(call.id);
        let mut arguments = Value::clone(&call.arguments);
        match self.hooks().run(HookPoint::BeforeCall(&call.tool, &mut arguments), &cx).await {
            Ok(()) if arguments == *call.arguments => None,
            Ok(()) => Some(HookVerdict::Changed(arguments.into())),
            Err(veto) => Some(veto.into()),
        }
    }

    /// Lets the hooks change or withhold a result. A hook has refused if it outlasts the tool
    /// timeout or, once `cancel_scope` is cancelled, the grace period.
    pub async fn after_call(
        &self,
        call: &ToolCall,
        mut result: CallResult,
        cx: &HookContext,
        cancel_scope: &CancelScope,
        on_halt: impl FnOnce(&str),
    ) -> CallResult {
        // The machine relies on the status and on this metadata, so the hooks cannot change them.
        let status = result.status;
        let mut protected_metadata = result.metadata.clone();
        protected_metadata.retain(|key, _| key == DURATION_KEY || key == TRANSACTION_KEY);

        let limits = self.limits().call;
        let hooks = self.hooks();
        let cx = cx.clone().with_call_id(call.id);
        let grace_expired = async {
            cancel_scope.cancelled().await;
            sleep(limits.grace).await;
        };
        let verdict = tokio::select! {
            biased;
            verdict = hooks.run(HookPoint::AfterCall(call, &mut result), &cx) => verdict,
            () = grace_expired => Err(Veto::Refuse(HOOK_TIMED_OUT.into())),
            () = sleep(limits.timeout) => Err(Veto::Refuse(HOOK_TIMED_OUT.into())),
        };

        if let Err(veto) = verdict {
            if let Veto::Halt(message) = &veto {
                on_halt(message);
            }
            let (Veto::Refuse(reason) | Veto::Halt(reason)) = veto;
            let CallResult { changes, unlisted_changes, overlapped, .. } = result;
            let withheld = CallResult::withheld(status, &reason);
            result = CallResult { changes, unlisted_changes, overlapped, ..withheld };
        }

        result.status = status;
        result.metadata.append(&mut protected_metadata);
        result.mask_secrets();
        if result.output.len() > limits.output_bytes {
            result.output = cut(&result.output, limits.output_bytes).into();
        }
        fit(&mut result.data, limits.output_bytes);
        result
    }
}

impl From<Veto> for HookVerdict {
    fn from(veto: Veto) -> Self {
        match veto {
            Veto::Refuse(reason) => Self::Refused(reason),
            Veto::Halt(message) => Self::Halted(message),
        }
    }
}

impl From<Veto> for CallVerdict {
    fn from(veto: Veto) -> Self {
        match veto {
            Veto::Refuse(reason) => Self::Deny(reason),
            Veto::Halt(message) => Self::Halt(message),
        }
    }
}
