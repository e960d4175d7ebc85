//! Compacts a conversation that no longer fits the model's context window.

use std::time::Duration;

use super::{
    ALWAYS_FITS_TOKENS, ModelTurn, TurnError, TurnOutput, TurnResult,
    summary::{self, SummaryBuilder},
};
use crate::{
    error::{ModelError, ModelErrorKind},
    model::{Deltas, DynModel, ModelState, Reply, Request, RequestError},
    protocol::{Message, Usage},
    transcript::Compaction,
};

/// The maximum number of compactions before one reply.
const MAX_COMPACTIONS: u32 = 4;
/// The window for which a requested summary is made, if the model's is not known.
const ASSUMED_WINDOW: usize = 32_000;

/// Why a conversation is being compacted.
#[derive(Clone, Copy)]
pub(super) enum CompactionTrigger<'a> {
    /// The request is expected to leave too little room for the reply.
    NearlyFull,
    /// The host has asked for it.
    Request,
    /// The provider has rejected the request as too long.
    Overflow,
    /// This model has refused the request in unknown words, which may mean that it is too long.
    Guess(&'a DynModel),
}

impl ModelTurn {
    /// Compacts the conversation after the provider has rejected it as too long, which overrides
    /// whatever was known of the context window.
    pub(super) async fn compact_after_overflow(
        &self,
        error: ModelError,
        deltas: &mut Deltas<'_>,
    ) -> TurnResult {
        if !deltas.text.is_empty() {
            deltas.discard(error.to_string(), Duration::ZERO);
        }

        self.model.discover_context_window(ModelState::Warm).await;
        let known_window = self.model.known_context_window().unwrap_or(usize::MAX);
        let window = known_window.min(self.projected_tokens());
        if self.progress.compactions < MAX_COMPACTIONS
            && let Some(compaction) =
                self.compact(window, CompactionTrigger::Overflow, deltas).await?
        {
            return Ok(TurnOutput::Compacted(compaction));
        }

        let message = format!(
            "the conversation does not fit the model's context, even compacted; shorten the \
             prompt, the instructions or the tools, or use a larger context ({error})"
        );
        Err(TurnError::Model(error.with_message(message)))
    }

    /// Summarises all but the user's unanswered messages, however much room there is.
    pub(super) async fn compact_on_request(&self, deltas: &mut Deltas<'_>) -> TurnResult {
        let window = match self.model.known_context_window() {
            Some(window) => self.to_estimated_tokens(window),
            None => ASSUMED_WINDOW.max(self.history.estimated_tokens()),
        };
        let token_budget = self.token_budget(window);

        let keep_from = self.history.answered_count();
        let removed = &self.history.view()[..keep_from];
        let text = self
            .summarise(removed, window, token_budget, CompactionTrigger::Request, deltas)
            .await?;
        let summary = Some(summary::to_message(&text, &[], token_budget));
        Ok(TurnOutput::Compacted(Compaction { keep_from, summary, ..Compaction::default() }))
    }

    /// Plans a compaction for a context of `window` tokens, and has the model write its summary.
    /// Returns `None` if nothing useful can be removed.
    pub(super) async fn compact(
        &self,
        window: usize,
        trigger: CompactionTrigger<'_>,
        deltas: &mut Deltas<'_>,
    ) -> Result<Option<Compaction>, TurnError> {
        let window = self.to_estimated_tokens(window);
        let token_budget = self.token_budget(window);

        let messages = self.history.view();
        let task = self.history.task();
        let is_urgent = !matches!(trigger, CompactionTrigger::NearlyFull);
        let Some(mut compaction) = Compaction::plan(messages, token_budget, task, is_urgent) else {
            return Ok(None);
        };

        if compaction.keep_from > 0 {
            let (removed, kept) = messages.split_at(compaction.keep_from);
            let summary_window = match self.model.known_context_window() {
                Some(_) => window,
                None => window.max(ALWAYS_FITS_TOKENS),
            };
            let text =
                self.summarise(removed, summary_window, token_budget, trigger, deltas).await?;
            let removed_task: Vec<&Message> =
                task.iter().filter(|message| !kept.contains(message)).collect();
            compaction.summary = Some(summary::to_message(&text, &removed_task, token_budget));
        }
        Ok(Some(compaction))
    }

    /// Returns how much of a window the conversation may fill, beside the instructions and tools.
    fn token_budget(&self, window: usize) -> usize {
        window.saturating_sub(self.overhead_tokens()).max(window / 8)
    }

    /// Converts the provider's tokens to the estimated ones in which a compaction is planned. The
    /// ratio is clamped, so that under-reported usage cannot enlarge the budget much.
    fn to_estimated_tokens(&self, provider_tokens: usize) -> usize {
        let estimated = self.overhead_tokens() + self.history.estimated_tokens();
        let ratio = estimated as f64 / self.projected_tokens().max(1) as f64;
        (provider_tokens as f64 * ratio.clamp(0.25, 1.5)) as usize
    }

    /// Summarises `messages` piece by piece. A piece that the provider rejects as too long is
    /// halved.
    async fn summarise(
        &self,
        messages: &[Message],
        window: usize,
        token_budget: usize,
        trigger: CompactionTrigger<'_>,
        deltas: &mut Deltas<'_>,
    ) -> Result<String, TurnError> {
        let request = Request::new(messages).with_instructions(summary::INSTRUCTIONS);
        let draft = self.run_before_request(request).await?;
        let messages = draft.as_ref().map_or(messages, |draft| &draft.messages);

        let mut builder = SummaryBuilder::new(messages, window, token_budget);
        let is_optional =
            matches!(trigger, CompactionTrigger::Guess(_) | CompactionTrigger::Request);
        // A conversation that still fits is better left whole than cut without a summary.
        let is_requested = matches!(trigger, CompactionTrigger::Request);
        let unsummarised = |cause: &str| {
            let message = format!("the conversation was left as it is, because {cause}");
            TurnError::Model(ModelError::new(ModelErrorKind::Rejected, message))
        };
        deltas.muted = true;
        while let Some(prompt) = builder.next_prompt() {
            if self.is_over_budget(deltas.spent.total()) {
                if is_requested {
                    return Err(unsummarised("the budget is too small for its summary"));
                }
                builder.advance_without_model();
                continue;
            }

            let request = Request { messages: &[prompt], ..request };
            let error = match self.request_summary(request, trigger, deltas).await {
                Ok(reply) if is_requested && reply.text().trim().is_empty() => {
                    return Err(unsummarised("the model's summary was empty"));
                }
                Ok(reply) => {
                    builder.advance(&reply.text());
                    continue;
                }
                Err(RequestError::Model(error)) => error,
                Err(error) => return Err(error.into()),
            };

            match error.kind() {
                ModelErrorKind::ContextExceeded if builder.try_halve() => {}
                ModelErrorKind::Unauthorized => return Err(TurnError::Model(error)),
                _ if error.is_retryable() || is_optional => return Err(TurnError::Model(error)),
                // This request would fail every time, and the session could never continue.
                _ => {
                    deltas.warning(format!(
                        "The model would not summarise the conversation, so its start is cut \
                         instead: {error}"
                    ));
                    builder.advance_without_model();
                }
            }
        }
        Ok(builder.into_text())
    }

    /// Asks for one piece of a summary. For a guess only the model that refused is asked, so that no
    /// fallback is paid for a summary that may be of no use.
    async fn request_summary(
        &self,
        request: Request<'_>,
        trigger: CompactionTrigger<'_>,
        deltas: &mut Deltas<'_>,
    ) -> Result<Reply, RequestError> {
        if let CompactionTrigger::Guess(model) = trigger {
            return self.ladder(model).respond(request, deltas).await;
        }

        let mut model = &self.model;
        loop {
            match self.ladder(model).respond(request, deltas).await {
                Err(RequestError::Model(error)) => {
                    model = model.fall_back(error, deltas).map_err(RequestError::Model)?;
                }
                result => return result,
            }
        }
    }

    /// Whether the run has reached its limit on tokens or cost, counting what this turn has spent.
    fn is_over_budget(&self, turn_usage: Usage) -> bool {
        let limits = self.agent.config.policy.limits();
        let tokens = self.progress.spent.tokens.saturating_add(turn_usage.total_tokens());
        let cost = self.progress.spent.cost + turn_usage.cost.unwrap_or_default();
        tokens >= limits.tokens || limits.cost.is_some_and(|limit| cost >= limit)
    }
}
