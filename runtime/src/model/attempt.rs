//! One attempt at a request: waits for a permit, watches for a stall, and counts the usage.

use std::pin::pin;

use tokio::time::timeout;

use super::{Deltas, Reply, Request, dyn_model::ModelInner, pricing::Pricing};
use crate::{
    error::{ModelError, ModelErrorKind},
    protocol::{Charge, Usage},
    transcript::tokens,
};

impl ModelInner {
    pub(super) async fn attempt(
        &self,
        request: Request<'_>,
        deltas: &mut Deltas<'_>,
    ) -> Result<Reply, ModelError> {
        let _permit = match &self.concurrency {
            Some(semaphore) => semaphore.acquire().await.ok(),
            None => None,
        };

        // The stall timeout starts only now, because waiting for a permit is not a stall.
        deltas.keep_alive();
        deltas.stall_timeout = self.stall_timeout;
        deltas.attempt_bytes = 0;

        let mut meter = UsageMeter {
            deltas,
            request,
            pricing: &self.pricing,
            reply_tokens: 0,
            is_final: false,
        };
        let result = self.respond_unless_stalled(request, meter.deltas).await;
        meter.record(&result);
        result
    }

    async fn respond_unless_stalled(
        &self,
        request: Request<'_>,
        deltas: &mut Deltas<'_>,
    ) -> Result<Reply, ModelError> {
        let last_activity = deltas.last_activity.clone();
        let mut reply = pin!(self.model.respond(request, deltas));

        // Deltas do not reset the timer. Each time it expires, it is set again for what remains.
        loop {
            let silence = last_activity.lock().elapsed();
            if silence >= self.stall_timeout {
                let message = format!(
                    "the model sent nothing for {:?}; if it is only slow, raise the stall timeout",
                    self.stall_timeout
                );
                return Err(ModelError::new(ModelErrorKind::Interrupted, message));
            }
            if let Ok(result) = timeout(self.stall_timeout - silence, &mut reply).await {
                return result;
            }
        }
    }
}

/// Adds an attempt's usage to the total when it is dropped, so that a cancelled attempt counts too.
struct UsageMeter<'a, 'b> {
    deltas: &'a mut Deltas<'b>,
    request: Request<'a>,
    pricing: &'a Pricing,
    /// The estimated size of the reply, once there is one.
    reply_tokens: usize,
    /// Whether the usage came with a complete reply, and is not just a running count.
    is_final: bool,
}

impl UsageMeter<'_, '_> {
    fn record(&mut self, result: &Result<Reply, ModelError>) {
        if let Ok(reply) = result {
            self.reply_tokens = reply.parts.iter().map(tokens::of_part).sum();
        }
        match result {
            Ok(Reply { usage: Some(usage), .. }) => {
                self.deltas.attempt_usage = Some(*usage);
                self.is_final = true;
            }
            // A request that was refused used nothing, so it does not make the total incomplete.
            Err(error)
                if error.kind() != ModelErrorKind::Interrupted
                    && self.deltas.attempt_bytes == 0 =>
            {
                self.deltas.attempt_usage.take_if(|usage| *usage == Usage::default());
            }
            _ => {}
        }
    }

    /// Estimates the tokens that the provider's count lacks.
    fn uncounted(&self, counted: Usage) -> Usage {
        // No request is empty, so a server that reports no input tokens has not counted.
        let has_input_count = counted.input_tokens > 0;
        if has_input_count && !counted.incomplete {
            return Usage::default();
        }

        let input = if has_input_count { 0 } else { self.request.estimated_tokens() };
        let output = self.reply_tokens.max(self.deltas.attempt_bytes / tokens::BYTES_PER_TOKEN);
        Usage::new(input, (output as u64).saturating_sub(counted.output_tokens))
    }
}

impl Drop for UsageMeter<'_, '_> {
    fn drop(&mut self) {
        let Some(mut usage) = self.deltas.attempt_usage.take() else { return };
        usage.incomplete |= !self.is_final;

        let mut charge = Charge { usage, estimated: self.uncounted(usage) };
        charge.usage.cost = self.pricing.cost(charge);
        self.deltas.spent += charge;
    }
}
