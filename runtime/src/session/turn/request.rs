//! Gets a request answered: by the model or by one of its fallbacks, with any repairs that it needs.

use std::time::Duration;

use super::{ALWAYS_FITS_TOKENS, ModelTurn, TurnError, compact::CompactionTrigger};
use crate::{
    error::{ModelError, ModelErrorKind, Refusal},
    hook::Draft,
    journal::SentRequest,
    machine::Acceptance,
    model::{Deltas, DynModel, RepairLadder, Reply, Request, RequestError},
    transcript::{Compaction, tokens},
};

/// How often in a row the model is told of a malformed call, before its request counts as failed.
const MAX_MALFORMED_CALLS: u32 = 3;
/// The fractions of a refused request's size that are tried as its context window, in turn.
const WINDOW_DIVISORS: [usize; 3] = [1, 4, 16];

impl From<RequestError> for TurnError {
    fn from(error: RequestError) -> Self {
        match error {
            RequestError::Model(error) => Self::Model(error),
            RequestError::Quota(error) => Self::Quota(error),
        }
    }
}

impl ModelTurn {
    /// Asks the model for its next reply, and then each fallback until one of them answers.
    pub(super) async fn request_reply(
        &self,
        deltas: &mut Deltas<'_>,
    ) -> Result<(Reply, Acceptance), TurnError> {
        let config = &*self.agent.config;
        let parts = config.request_parts(self.offer.get(), &self.history, self.model.max_tools());
        let request = parts.request(&self.history, self.progress);
        let draft = self.run_before_request(request).await?;

        let mut model = &self.model;
        loop {
            let may_be_too_long = self.may_be_too_long(model);
            let mut ladder = self.ladder(model).may_compact(may_be_too_long);
            deltas.muted = self.agent.config.policy.without_deltas();

            let result = match ladder.respond(Draft::or(draft.as_ref(), request), deltas).await {
                Ok(reply) => Ok((reply, None, self.describe(request, draft.as_ref()))),
                Err(RequestError::Model(error))
                    if error.refusal() == Some(&Refusal::OverMinuteBudget)
                        || (may_be_too_long && is_unexplained(&error)) =>
                {
                    Box::pin(self.request_compacted(&mut ladder, request, error, deltas)).await
                }
                Err(error) => Err(error.into()),
            };
            match result {
                Ok((reply, compaction, request)) => {
                    let repairs = ladder.into_changed_repairs();
                    return Ok((
                        reply,
                        Acceptance { model: model.id().clone(), repairs, compaction, request },
                    ));
                }
                Err(TurnError::Model(error))
                    if error.refusal() == Some(&Refusal::MalformedCall)
                        && self.progress.malformed_calls < MAX_MALFORMED_CALLS =>
                {
                    return Err(TurnError::MalformedCall(error));
                }
                Err(TurnError::Model(error)) => {
                    model = model.fall_back(error, deltas).map_err(TurnError::Model)?;
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Starts the ladder for a request to `model`, from the repairs that the session has kept.
    pub(super) fn ladder<'a>(&'a self, model: &'a DynModel) -> RepairLadder<'a> {
        RepairLadder::new(model, &self.quotas, self.models.repairs(model.id()))
    }

    /// Returns whether a refusal in unknown words could mean that the conversation is too long.
    fn may_be_too_long(&self, model: &DynModel) -> bool {
        let size = self.history.estimated_tokens();
        // A model that fails every request would otherwise be paid for summaries in every turn.
        let has_fallen_back =
            model.fallbacks().any(|fallback| Some(&**fallback.id()) == self.models.latest());

        size > self.models.largest_accepted(model.id())
            && size + self.overhead_tokens() > ALWAYS_FITS_TOKENS
            && !has_fallen_back
            && self.history.view().len() > 1
    }

    /// Takes the ladder's last step, and tries the request with ever stronger compactions.
    ///
    /// A compaction counts only if the model accepts its request. Otherwise the size was not the
    /// cause of `refusal`, and the session would lose its context for nothing.
    async fn request_compacted(
        &self,
        ladder: &mut RepairLadder<'_>,
        request: Request<'_>,
        refusal: ModelError,
        deltas: &mut Deltas<'_>,
    ) -> Result<(Reply, Option<Box<Compaction>>, SentRequest), TurnError> {
        let model = ladder.model;
        ladder.restore_reasoning_and_images();
        for divisor in WINDOW_DIVISORS {
            let window = self.projected_tokens() / divisor;
            let compaction =
                match self.compact(window, CompactionTrigger::Guess(model), deltas).await {
                    Ok(Some(compaction)) => compaction,
                    Ok(None) => continue,
                    Err(TurnError::Model(error)) if may_be_overflow(&error) => continue,
                    Err(error) => return Err(error),
                };

            let messages = compaction.apply(request.messages);
            let request = Request { messages: &messages, ..request };
            let draft = self.agent.config.policy.before_request(request, &self.hook_context).await;
            let draft = draft.map_err(TurnError::BeforeRetry)?;
            deltas.discard(refusal.to_string(), Duration::ZERO);
            deltas.muted = self.agent.config.policy.without_deltas();
            match ladder.respond(Draft::or(draft.as_ref(), request), deltas).await {
                Ok(reply) => {
                    deltas.warning(format!(
                        "The model `{}` refused a request, and accepted it once the conversation \
                         was compacted. Set its context window to avoid that. The refusal was: \
                         {refusal}",
                        model.name()
                    ));
                    let sent = self.describe(request, draft.as_ref());
                    return Ok((reply, Some(Box::new(compaction)), sent));
                }
                Err(RequestError::Model(error)) if may_be_overflow(&error) => {}
                Err(error) => return Err(error.into()),
            }

            if tokens::of_messages(&messages) <= self.models.largest_accepted(model.id()) {
                break;
            }
        }
        Err(TurnError::Model(refusal))
    }

    /// Returns the request as the hooks have left it, or `None` if there are no hooks.
    pub(super) async fn run_before_request(
        &self,
        request: Request<'_>,
    ) -> Result<Option<Draft>, TurnError> {
        let policy = &self.agent.config.policy;
        policy.before_request(request, &self.hook_context).await.map_err(TurnError::BeforeRequest)
    }

    fn describe(&self, request: Request<'_>, draft: Option<&Draft>) -> SentRequest {
        self.agent.config.describe_request(self.offer.get(), request, draft)
    }
}

/// Returns whether a request was refused as invalid, and no repair has found out why.
fn is_unexplained(error: &ModelError) -> bool {
    error.kind() == ModelErrorKind::Rejected && error.culprit().is_some()
}

fn may_be_overflow(error: &ModelError) -> bool {
    error.kind() == ModelErrorKind::ContextExceeded || is_unexplained(error)
}
