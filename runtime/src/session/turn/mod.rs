//! One turn at the model, which runs in a task of its own.
//!
//! A turn either compacts the conversation, if that no longer fits the model's context, or requests
//! a reply and passes it through the hooks. Futures that are seldom needed are boxed, so that they
//! do not enlarge the task of every turn.

mod compact;
mod request;
mod summary;

use std::{
    pin::pin,
    sync::{Arc, OnceLock},
    time::Duration,
};

use super::{event_bus::EventBus, run_address::RunAddress};
use crate::{
    agent::{Agent, Offer},
    context::CancelScope,
    error::{Error, ModelError, ModelErrorKind, Refusal},
    hook::{HookContext, HookPoint, Veto},
    machine::{Acceptance, HookResult, Input, ModelResponse, ReplyEnd, RunProgress},
    model::{Deltas, DynModel, ModelState, Reply},
    policy::{Fingerprints, Footprint, QuotaError, Quotas},
    protocol::{CallId, Limit, Message, Part, Role, ToolCall},
    transcript::{Compaction, FoundTools, History, ModelRecords, tokens},
};
use compact::CompactionTrigger;

/// The maximum number of calls in one reply.
const MAX_CALLS: usize = 1024;
/// A request of up to this size fits any model, so it does not wait for the server to report its
/// context window.
const ALWAYS_FITS_TOKENS: usize = 2000;

/// Everything that one turn needs, copied out of the session.
pub(super) struct ModelTurn {
    pub agent: Agent,
    pub model: DynModel,
    pub history: History,
    pub models: ModelRecords,
    pub found_tools: FoundTools,
    pub date: Option<Arc<str>>,
    /// Set when the turn starts, unless the agent always sends just its own instructions and tools.
    pub offer: OnceLock<Offer>,
    pub event_bus: Arc<EventBus>,
    pub address: RunAddress,
    pub hook_context: HookContext,
    pub cancel_scope: CancelScope,
    pub progress: RunProgress,
    /// The agent's quotas, and the budget of the run's chain.
    pub quotas: Quotas,
}

/// What a finished turn tells its session.
pub(super) struct TurnReport {
    pub input: Input,
    /// The error that the run's caller gets if this turn fails the run.
    pub error: Option<Error>,
}

enum TurnOutput {
    Replied {
        reply: Reply,
        hook_results: Vec<HookResult>,
        footprints: Vec<(CallId, Arc<Footprint>)>,
        fingerprints: Fingerprints,
    },
    Compacted(Compaction),
}

enum TurnError {
    Model(ModelError),
    /// The provider withheld the reply for a malformed call, and the model may try again.
    MalformedCall(ModelError),
    Quota(QuotaError),
    /// A hook vetoed the request.
    BeforeRequest(Veto),
    /// A hook vetoed a compacted form of a request that it had let pass, and so not the user's messages.
    BeforeRetry(Veto),
    /// A hook vetoed the reply.
    AfterRequest(Veto),
}

type TurnResult = Result<TurnOutput, TurnError>;

impl ModelTurn {
    /// Runs the turn until it finishes or is cancelled. In both cases the request's future has been
    /// dropped by the time that this returns.
    pub async fn run(self) -> TurnReport {
        let publish = |kind| self.event_bus.publish(self.address.root, self.address.event(kind));
        let mut deltas = Deltas::new(&publish);
        let mut acceptance = None;
        let result = {
            let work = pin!(self.compact_or_request(&mut acceptance, &mut deltas));
            self.cancel_scope.token().run_until_cancelled(work).await
        };

        deltas.flush();
        self.report(result, acceptance, deltas)
    }

    /// Turns the result, which is `None` after a cancel, into an input for the machine.
    fn report(
        &self,
        result: Option<TurnResult>,
        acceptance: Option<Acceptance>,
        mut deltas: Deltas<'_>,
    ) -> TurnReport {
        let mut response = ModelResponse {
            message: None,
            charge: deltas.spent,
            size: 0,
            end: ReplyEnd::Cancelled,
            acceptance,
            hook_results: Vec::new(),
            footprints: Vec::new(),
            fingerprints: Fingerprints::new(),
        };
        let mut error = None;

        match result {
            Some(Ok(TurnOutput::Compacted(compaction))) => {
                let input = Input::Compacted(self.address.run, compaction, deltas.spent);
                return TurnReport { input, error: None };
            }
            Some(Ok(TurnOutput::Replied { reply, hook_results, footprints, fingerprints })) => {
                response.size = self.tokens_with_reply(&reply, response.acceptance.as_ref());
                response.end = if reply.truncated {
                    ReplyEnd::Truncated
                } else if reply.paused {
                    ReplyEnd::Paused
                } else {
                    ReplyEnd::Complete
                };
                response.message = assistant_message(reply.parts);
                response.hook_results = hook_results;
                response.footprints = footprints;
                response.fingerprints = fingerprints;
            }
            // The user has seen the text so far, so the model should know that it said it.
            None => response.message = assistant_message(vec![Part::Text(deltas.text)]),
            Some(Err(TurnError::Model(model_error))) => {
                response.end = match model_error.refusal() {
                    Some(Refusal::PolicyBlock) => ReplyEnd::Blocked(model_error.to_string()),
                    _ => ReplyEnd::Failed(model_error.to_string()),
                };
                error = Some(model_error.into());
            }
            Some(Err(TurnError::MalformedCall(model_error))) => {
                deltas.discard(model_error.to_string(), Duration::ZERO);
                response.end = ReplyEnd::MalformedCall(model_error.to_string());
            }
            Some(Err(TurnError::Quota(QuotaError::Steps(text)))) => {
                response.end = ReplyEnd::OverQuota(Limit::Steps, text);
            }
            Some(Err(TurnError::Quota(QuotaError::Tokens(text)))) => {
                response.end = ReplyEnd::OverQuota(Limit::Tokens, text);
            }
            Some(Err(TurnError::Quota(QuotaError::Cost(text)))) => {
                response.end = ReplyEnd::OverQuota(Limit::Cost, text);
            }
            Some(Err(TurnError::Quota(QuotaError::Store(store_error)))) => {
                response.end = ReplyEnd::Failed(store_error.to_string());
                error = Some(store_error.into());
            }
            Some(Err(TurnError::BeforeRequest(Veto::Halt(text)))) => {
                response.end = ReplyEnd::Vetoed { halts: true, text };
            }
            Some(Err(TurnError::BeforeRequest(Veto::Refuse(text)))) => {
                error = Some(Error::Vetoed(text.clone()));
                response.end = ReplyEnd::Vetoed { halts: false, text };
            }
            Some(Err(TurnError::BeforeRetry(Veto::Halt(text)))) => {
                response.end = ReplyEnd::Halted(text);
            }
            Some(Err(TurnError::BeforeRetry(Veto::Refuse(text)))) => {
                error = Some(Error::Vetoed(text.clone()));
                response.end = ReplyEnd::Failed(text);
            }
            Some(Err(TurnError::AfterRequest(veto))) => {
                deltas.discard("a hook withheld the reply".into(), Duration::ZERO);
                response.end = match veto {
                    Veto::Refuse(reason) => ReplyEnd::Refused(reason),
                    Veto::Halt(text) => ReplyEnd::Halted(text),
                };
            }
        }
        TurnReport { input: Input::Replied(self.address.run, response), error }
    }

    /// Does the turn's work. It sets `acceptance` as soon as a model has answered, so that what the
    /// request gave up is kept even if a hook or a cancel then ends the turn.
    async fn compact_or_request(
        &self,
        acceptance: &mut Option<Acceptance>,
        deltas: &mut Deltas<'_>,
    ) -> TurnResult {
        let config = &*self.agent.config;
        if config.has_varying_offer() {
            let date = self.date.as_deref();
            let offer = config.offer(&self.model, self.model_state(), date, &self.found_tools);
            let _ = self.offer.set(Box::pin(offer).await);
        }

        let size = self.projected_tokens();
        if size > ALWAYS_FITS_TOKENS {
            self.model.discover_context_window(self.model_state()).await;
        }

        if self.progress.must_compact {
            return Box::pin(self.compact_on_request(deltas)).await;
        }

        // The last fifth of the window is reserved for the reply.
        if let Some(window) = self.model.known_context_window()
            && size > window / 5 * 4
            && self.progress.compactions == 0
            && let Some(compaction) =
                Box::pin(self.compact(window, CompactionTrigger::NearlyFull, deltas)).await?
        {
            return Ok(TurnOutput::Compacted(compaction));
        }

        match self.request_reply(deltas).await {
            Ok((reply, accepted)) => {
                *acceptance = Some(accepted);
                self.process_reply(reply, deltas).await
            }
            Err(TurnError::Model(error)) if error.is_overflow() => {
                Box::pin(self.compact_after_overflow(error, deltas)).await
            }
            Err(error) => Err(error),
        }
    }

    /// Passes a reply and each of its calls through the hooks, and gives the calls their ids.
    async fn process_reply(&self, mut reply: Reply, deltas: &mut Deltas<'_>) -> TurnResult {
        let config = &*self.agent.config;
        config
            .policy
            .hooks()
            .run(HookPoint::AfterRequest(&mut reply), &self.hook_context)
            .await
            .map_err(TurnError::AfterRequest)?;
        self.mask_and_publish(&mut reply, deltas);
        if let Some(call) = config.answer_written_as_text(&reply) {
            reply.parts.push(Part::Call(call));
        }

        let calls: Vec<&mut ToolCall> = reply
            .parts
            .iter_mut()
            .filter_map(|part| if let Part::Call(call) = part { Some(call) } else { None })
            .collect();
        if calls.len() > MAX_CALLS {
            let message = format!("the model asked for more than {MAX_CALLS} calls in one reply");
            return Err(TurnError::Model(ModelError::new(ModelErrorKind::Malformed, message)));
        }

        let has_calls = !calls.is_empty();
        let mut hook_results = Vec::new();
        let mut footprints = Vec::new();
        let mut fingerprints = Fingerprints::new();
        for call in calls {
            call.id = CallId::new();
            let tool = config.tool(&call.tool);
            let verdict = config.policy.before_call(tool.as_ref(), call, &self.hook_context).await;
            let footprint = config.footprint(call, verdict.as_ref()).await;
            fingerprints
                .extend(config.fingerprints(call, verdict.as_ref(), footprint.as_deref()).await);
            footprints.extend(footprint.map(|footprint| (call.id, footprint)));
            hook_results.extend(verdict.map(|verdict| HookResult { call: call.id, verdict }));
        }

        // The limit on the calls' results depends on the context window. A server that loads its
        // model on demand knows the window by now.
        if has_calls {
            self.model.discover_context_window(ModelState::Warm).await;
        }
        Ok(TurnOutput::Replied { reply, hook_results, footprints, fingerprints })
    }

    /// Masks the secrets in a reply, and corrects the streamed text if it may differ from the
    /// reply's.
    fn mask_and_publish(&self, reply: &mut Reply, deltas: &mut Deltas<'_>) {
        let has_secret = reply.parts.iter().any(Part::has_secret);
        if has_secret {
            for part in &mut reply.parts {
                part.mask_secrets();
            }
        }
        if deltas.muted || has_secret || self.agent.config.policy.has_hooks() {
            deltas.sync_text(&reply.text());
        }
    }

    /// Returns the size of the request and its reply: the provider's count, or else an estimate.
    fn tokens_with_reply(&self, reply: &Reply, acceptance: Option<&Acceptance>) -> u64 {
        if let Some(usage) = reply.usage.filter(|usage| usage.input_tokens > 0) {
            return reply.context_tokens.unwrap_or(usage.total_tokens());
        }

        let request_tokens = match acceptance.and_then(|accepted| accepted.compaction.as_deref()) {
            Some(compaction) => {
                let messages = compaction.apply(self.history.view());
                self.overhead_tokens() + tokens::of_messages(&messages)
            }
            None => self.projected_tokens(),
        };
        (request_tokens + estimated_tokens(reply)) as u64
    }

    /// Returns the expected size of the request, with its instructions and tools.
    fn projected_tokens(&self) -> usize {
        let uncounted = self.offer.get().map_or(0, |offer| offer.uncounted_tokens);
        self.history.projected_tokens(self.overhead_tokens(), uncounted)
    }

    /// Returns the estimated size of the request's instructions and tools.
    fn overhead_tokens(&self) -> usize {
        self.offer.get().map_or(self.agent.config.overhead_tokens, |offer| offer.tokens)
    }

    fn model_state(&self) -> ModelState {
        let has_replied =
            self.history.view().iter().any(|message| message.role() == Role::Assistant);
        if has_replied { ModelState::Warm } else { ModelState::Cold }
    }
}

fn estimated_tokens(reply: &Reply) -> usize {
    reply.parts.iter().map(tokens::of_part).sum()
}

/// Builds a message that any provider will accept, whatever parts a model or a hook has produced.
fn assistant_message(mut parts: Vec<Part>) -> Option<Message> {
    parts.retain(|part| part.is_allowed_for(Role::Assistant));
    (!parts.is_empty()).then(|| Message::new(Role::Assistant, parts))
}
