//! Estimates what a request uses, and charges the request to quotas and to a tool's run.

use std::mem;

use futures::future::BoxFuture;
use tokio_util::sync::CancellationToken;

use super::{Deltas, DynModel, Reply, Request, dyn_model::ModelInner};
use crate::{
    error::{ModelError, ModelErrorKind},
    policy::{QuotaError, Quotas},
    protocol::{Charge, Usage},
    tool::DynTool,
    transcript::tokens,
};

/// The output tokens that are reserved for a reply, whose length nobody knows beforehand.
const RESERVED_OUTPUT_TOKENS: u64 = 1024;

/// Why a request has no reply.
pub(crate) enum RequestError {
    Model(ModelError),
    Quota(QuotaError),
}

/// The call whose run is charged for a model's requests.
pub(crate) trait Payer: Send + Sync {
    fn quotas(&self) -> &Quotas;

    /// Returns the token that ends the requests.
    fn token(&self) -> &CancellationToken;

    /// Waits until the run's budgets admit a request. The error says why they do not.
    fn admit(&self) -> BoxFuture<'_, Result<Box<dyn Payment>, String>>;
}

/// An admitted request. Dropping it charges the run.
pub(crate) trait Payment: Send {
    fn set_charge(&mut self, charge: Charge);
}

impl Request<'_> {
    /// Estimates the request's input tokens.
    pub(super) fn estimated_tokens(&self) -> u64 {
        let tools = self.tools.iter().map(DynTool::definition_bytes);
        let overhead = (self.instructions.len() + tools.sum::<usize>()) / tokens::BYTES_PER_TOKEN;
        (overhead + tokens::of_messages(self.messages)) as u64
    }
}

impl DynModel {
    /// Makes a request once the quotas have reserved an estimate for it. They are settled when the
    /// request ends or is dropped.
    pub(super) async fn respond_within(
        &self,
        quotas: &Quotas,
        request: Request<'_>,
        deltas: &mut Deltas<'_>,
    ) -> Result<Reply, RequestError> {
        let estimate = self.inner.estimate(quotas, request).await;
        let mut reservation = quotas.reserve(estimate).await.map_err(RequestError::Quota)?;
        let tally = Tally::new(deltas, |charge| reservation.usage = charge.total());
        self.respond(request, tally.deltas).await.map_err(RequestError::Model)
    }
}

impl ModelInner {
    /// Makes a request within the budgets and quotas of `payer`.
    pub(super) async fn respond_for(
        &self,
        payer: &dyn Payer,
        request: Request<'_>,
        deltas: &mut Deltas<'_>,
    ) -> Result<Reply, ModelError> {
        let refusal = |reason: String| ModelError::new(ModelErrorKind::Rejected, reason);
        let work = async {
            let mut payment = payer.admit().await.map_err(refusal)?;
            let estimate = self.estimate(payer.quotas(), request).await;
            let reserved = payer.quotas().reserve(estimate).await;
            let mut reservation =
                reserved.map_err(|error| refusal(error.to_string()).with_source(error))?;

            let tally = Tally::new(deltas, |charge| {
                reservation.usage = charge.total();
                payment.set_charge(charge);
            });
            self.respond_with_retries(request, tally.deltas).await
        };
        let result = payer.token().run_until_cancelled(work).await;
        result.unwrap_or_else(|| Err(refusal("The call that made the request has ended.".into())))
    }

    /// Returns what to reserve in `quotas` for a request.
    async fn estimate(&self, quotas: &Quotas, request: Request<'_>) -> Usage {
        if quotas.is_empty() {
            return Usage::default();
        }
        // A quota that came with a message from another agent was not there when this one was built.
        if quotas.need_prices() {
            self.pricing.find(self.table_query.as_ref()).await;
        }

        let usage = Usage::new(request.estimated_tokens(), RESERVED_OUTPUT_TOKENS);
        Usage { cost: self.pricing.estimate(usage), ..usage }
    }
}

/// Reports what was spent during its life when it is dropped, so that a cancelled request counts.
struct Tally<'a, 'b, F: FnMut(Charge)> {
    deltas: &'a mut Deltas<'b>,
    earlier: Charge,
    report: F,
}

impl<'a, 'b, F: FnMut(Charge)> Tally<'a, 'b, F> {
    fn new(deltas: &'a mut Deltas<'b>, report: F) -> Self {
        let earlier = mem::take(&mut deltas.spent);
        Self { deltas, earlier, report }
    }
}

impl<F: FnMut(Charge)> Drop for Tally<'_, '_, F> {
    fn drop(&mut self) {
        (self.report)(self.deltas.spent);
        self.deltas.spent += self.earlier;
    }
}
