//! The ladder of repairs: what a request gives up, step by step, when it is refused as invalid.
//!
//! If the provider's error blames a part of the request, that part goes. Otherwise the request is
//! sent once more unchanged, and then with each [`Guess`] in turn. A step that would not change the
//! request is skipped. The last resort, a compaction, is in `session/turn/request.rs`.
//!
//! `request.rs` applies a set of repairs to a request, and `images.rs` does that for its images.

mod images;
mod request;
mod warning;

use std::time::Duration;

use super::{Deltas, DynModel, Reply, Request, RequestError};
use crate::{
    error::{Culprit, ModelError, ModelErrorKind},
    policy::Quotas,
    protocol::Message,
    transcript::{ImageRepair, Repairs},
};
use request::RepairedRequest;

/// Sends a request to one model, and repairs it until the model accepts it.
pub(crate) struct RepairLadder<'a> {
    pub model: &'a DynModel,
    quotas: &'a Quotas,
    /// The repairs that are known to be needed: those of earlier requests, those that an error has
    /// named, and a guess once it has worked.
    repairs: Repairs,
    /// The repairs of earlier requests, and the first refusal since.
    refused: Option<Box<(Repairs, ModelError)>>,
    /// Whether the caller can still compact the conversation if no repair helps.
    may_compact: bool,
    has_sent_unchanged: bool,
}

/// A repair for an error whose words are not known. Each is tried alone, so that a session does not
/// go without something that was not at fault.
#[derive(Clone, Copy)]
enum Guess {
    NoReasoning,
    Images(ImageRepair),
    /// The images since the latest reply go.
    NoNewImages,
    NoReasoningOrImages,
}

const GUESSES: [Guess; 6] = [
    Guess::NoReasoning,
    Guess::Images(ImageRepair::Smaller),
    Guess::Images(ImageRepair::OnlyLatest),
    Guess::NoNewImages,
    Guess::Images(ImageRepair::NoImages),
    Guess::NoReasoningOrImages,
];

impl<'a> RepairLadder<'a> {
    /// Starts from the `repairs` that the model's earlier requests have needed.
    pub fn new(model: &'a DynModel, quotas: &'a Quotas, repairs: Repairs) -> Self {
        Self {
            model,
            quotas,
            repairs,
            refused: None,
            may_compact: false,
            has_sent_unchanged: false,
        }
    }

    /// Says whether the caller can compact the conversation if no repair helps. If so, even a
    /// request with nothing else to give up is first sent once more.
    pub fn may_compact(self, may_compact: bool) -> Self {
        Self { may_compact, ..self }
    }

    /// Returns the model's reply. If no repair helps, the error is that of the request with no more
    /// than the repairs that are known to be needed.
    pub async fn respond(
        &mut self,
        request: Request<'_>,
        deltas: &mut Deltas<'_>,
    ) -> Result<Reply, RequestError> {
        // The boxes keep these seldom-used futures out of the future of every turn.
        if self.repairs != Repairs::default() {
            return Box::pin(self.climb(request, None, deltas)).await;
        }
        match self.model.respond_within(self.quotas, request, deltas).await {
            Err(RequestError::Model(error)) if error.culprit().is_some() => {
                Box::pin(self.climb(request, Some(error), deltas)).await
            }
            result => result,
        }
    }

    /// Takes back the repairs that make a request smaller, because an overflow may have been blamed
    /// on reasoning or images. Those that are needed are found again.
    pub fn restore_reasoning_and_images(&mut self) {
        self.repairs.without_reasoning = false;
        self.repairs.images = ImageRepair::Unchanged;
    }

    /// Returns the model's repairs if they have changed, with a warning if there are new ones.
    pub fn into_changed_repairs(self) -> Option<(Box<Repairs>, Option<String>)> {
        let (earlier, error) = *self.refused?;
        let warning = warning::describe(self.model.name(), &earlier, &self.repairs, &error);
        (self.repairs != earlier).then(|| (Box::new(self.repairs), warning))
    }

    /// Makes tries until one is accepted or none is left. `refusal` is the answer to the first try,
    /// if that has been made already.
    async fn climb(
        &mut self,
        request: Request<'_>,
        mut refusal: Option<ModelError>,
        deltas: &mut Deltas<'_>,
    ) -> Result<Reply, RequestError> {
        let mut current = RepairedRequest::new(request, self.repairs.clone()).await;
        let mut refused = Vec::new();
        let mut error_without_guess = None;
        loop {
            let error = match refusal.take() {
                Some(error) => error,
                None => match self.model.respond_within(self.quotas, current.get(), deltas).await {
                    Ok(reply) => {
                        self.repairs = current.repairs;
                        return Ok(reply);
                    }
                    Err(RequestError::Model(error)) => error,
                    Err(error) => return Err(error),
                },
            };
            let Some(culprit) = error.culprit() else { return Err(RequestError::Model(error)) };

            if self.refused.is_none() {
                self.refused = Some(Box::new((self.repairs.clone(), error.clone())));
            }
            if current.repairs == self.repairs {
                error_without_guess = Some(error.clone());
            }

            if !self.should_send_unchanged(culprit, current.get()) {
                refused.push(current);
                self.give_up(culprit, request);
                current = match self.next_try(culprit, request, &refused).await {
                    Some(next) => next,
                    None if error.kind() == ModelErrorKind::ContextExceeded => {
                        return Err(RequestError::Model(error));
                    }
                    None => return Err(RequestError::Model(error_without_guess.unwrap_or(error))),
                };
            }
            deltas.discard(error.to_string(), Duration::ZERO);
        }
    }

    /// Returns whether to rule out a passing fault, before anything is given up on a guess.
    fn should_send_unchanged(&mut self, culprit: &Culprit, request: Request<'_>) -> bool {
        let can_give_up = |message: &Message| message.has_opaque_parts() || message.has_images();
        let should = *culprit == Culprit::Unknown
            && !self.has_sent_unchanged
            && (self.may_compact || request.messages.iter().any(can_give_up));
        self.has_sent_unchanged |= should;
        should
    }

    /// Adds the repair for a part that an error has named.
    fn give_up(&mut self, culprit: &Culprit, request: Request<'_>) {
        let repairs = &mut self.repairs;
        match culprit {
            Culprit::Reasoning => repairs.without_reasoning = true,
            Culprit::AllImages => repairs.images = ImageRepair::NoImages,
            Culprit::Size => repairs.images = repairs.images.max(ImageRepair::Smaller),
            Culprit::Field(field) => repairs.fields.push((*field).into()),
            Culprit::OutputLimit(limit) => repairs.max_output_tokens = Some(*limit),
            Culprit::ForcedCall => repairs.without_forced_call = true,
            Culprit::Tool(name) => request::omit_tool(repairs, request, name),
            Culprit::SomeImages | Culprit::Unknown => {}
        }
    }

    /// Returns the first request on the ladder that differs from all that were `refused`.
    async fn next_try<'r>(
        &self,
        culprit: &Culprit,
        request: Request<'r>,
        refused: &[RepairedRequest<'r>],
    ) -> Option<RepairedRequest<'r>> {
        let is_plausible = |guess: &Guess| match culprit {
            // If smaller images do not make a request fit, a compaction does.
            Culprit::Size => false,
            Culprit::SomeImages => !matches!(guess, Guess::NoReasoning),
            _ => true,
        };
        let guesses = GUESSES.into_iter().filter(is_plausible);
        let guessed: Vec<_> =
            guesses.map(|guess| guess.added_to(&self.repairs, culprit, request)).collect();

        for repairs in [self.repairs.clone()].into_iter().chain(guessed) {
            let candidate = RepairedRequest::new(request, repairs).await;
            if !refused.iter().any(|refused| refused.sends_the_same_as(&candidate)) {
                return Some(candidate);
            }
        }
        None
    }
}

impl Guess {
    fn added_to(self, repairs: &Repairs, culprit: &Culprit, request: Request<'_>) -> Repairs {
        let mut repairs = repairs.clone();
        match self {
            Self::NoReasoning => repairs.without_reasoning = true,
            Self::Images(repair) => repairs.images = repairs.images.max(repair),
            Self::NoNewImages => images::refuse_new(&mut repairs, culprit, request.messages),
            Self::NoReasoningOrImages => {
                repairs.without_reasoning = true;
                repairs.images = ImageRepair::NoImages;
            }
        }
        repairs
    }
}
