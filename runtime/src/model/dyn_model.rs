//! A type-erased model with its settings, its chain of fallbacks and its context window.

use std::{fmt, iter, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use tokio::sync::Semaphore;
use tracing::Instrument;

use super::{
    Deltas, Model, Payer, Reply, Request,
    pricing::{Prices, Pricing},
    provider::{ModelClient, client_of},
    table::TableQuery,
    window::{ContextWindow, MIN_CONTEXT_WINDOW, ModelState, NoAnswer},
};
use crate::{
    error::{BuildError, ModelError, ModelErrorKind, Refusal},
    policy::Limits,
    protocol::Usage,
    sys::panic::catch_panic,
    telemetry,
};

const DEFAULT_MAX_RETRIES: u32 = 3;
const DEFAULT_STALL_TIMEOUT: Duration = Duration::from_secs(300);

/// Any [`Model`], together with its settings for retries, timeouts, concurrency and fallbacks.
///
/// Every [`Model`] converts into one with `into`. Clones share the model and its limit on
/// concurrent requests. A cancel ends any wait.
///
/// ```
/// use haltable::model::{Anthropic, DynModel, OpenAi, Prices};
///
/// let spare = OpenAi::builder("qwen3").base_url("http://localhost:11434/v1").build()?;
/// let model = DynModel::new(Anthropic::builder("claude-sonnet-4-5").api_key("...").build()?)
///     .max_retries(5)
///     .concurrency(20)
///     .prices(Prices::per_million(3.0, 15.0).cached(0.3))
///     .fallback(spare);
/// let agent = haltable::Agent::builder(model).build()?;
/// # Ok::<(), haltable::BuildError>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct DynModel {
    pub(super) inner: Arc<ModelInner>,
}

/// One model in a chain of fallbacks. `retry.rs` and `attempt.rs` make its requests.
#[derive(Clone)]
pub(super) struct ModelInner {
    pub model: Arc<dyn ErasedModel>,
    /// See [`DynModel::id`].
    id: Arc<str>,
    pub max_retries: u32,
    pub stall_timeout: Duration,
    pub concurrency: Option<Arc<Semaphore>>,
    pub pricing: Pricing,
    context_window: Arc<ContextWindow>,
    /// This is `None` if the table of public models cannot list the model.
    pub table_query: Option<TableQuery>,
    max_tools: usize,
    fallback: Option<DynModel>,
    /// See [`DynModel::charged_to`].
    payer: Option<Arc<dyn Payer>>,
}

impl<M: Model> From<M> for DynModel {
    fn from(model: M) -> Self {
        Self::new(model)
    }
}

impl DynModel {
    /// Wraps a model, with the default settings.
    pub fn new(model: impl Model) -> Self {
        let id = match client_of(&model) {
            Some(client) => client.id(),
            None => format!("{} {}", Model::provider(&model), Model::name(&model)),
        };
        Self {
            inner: Arc::new(ModelInner {
                id: id.into(),
                table_query: client_of(&model).and_then(ModelClient::table_query),
                max_tools: client_of(&model).map_or(usize::MAX, ModelClient::max_tools),
                model: Arc::new(model),
                max_retries: DEFAULT_MAX_RETRIES,
                stall_timeout: DEFAULT_STALL_TIMEOUT,
                concurrency: None,
                pricing: Pricing::default(),
                context_window: Arc::default(),
                fallback: None,
                payer: None,
            }),
        }
    }

    /// Sets how often a request is retried after a [retryable](ModelError::is_retryable)
    /// error.
    ///
    /// The default is 3. The wait before a retry is what the server asks for, or else starts at
    /// half a second and doubles.
    pub fn max_retries(mut self, retries: u32) -> Self {
        self.inner_mut().max_retries = retries;
        self
    }

    /// Sets the longest that a reply may go without content. The default is 5 minutes.
    pub fn stall_timeout(mut self, timeout: Duration) -> Self {
        self.inner_mut().stall_timeout = timeout;
        self
    }

    /// Limits how many requests run at once, across all sessions. Further requests wait their turn.
    /// A limit of 0 counts as 1.
    pub fn concurrency(mut self, limit: usize) -> Self {
        let permits = limit.clamp(1, Semaphore::MAX_PERMITS);
        self.inner_mut().concurrency = Some(Arc::new(Semaphore::new(permits)));
        self
    }

    /// Sets the prices from which [`Usage::cost`] is computed.
    ///
    /// Without them, the cost is what the server reports. If it reports none, a limit on cost makes
    /// [`OpenAi`](super::OpenAi) and [`Anthropic`](super::Anthropic) use a built-in table of public
    /// models' prices, in US dollars.
    pub fn prices(mut self, prices: Prices) -> Self {
        self.inner_mut().pricing.prices = Some(prices);
        self
    }

    /// Returns what a request with this usage costs, if the model's prices are known.
    pub(crate) fn cost_of(&self, usage: Usage) -> Option<f64> {
        self.inner.pricing.estimate(usage)
    }

    /// Sets how many tokens fit in the model's context window. By default, the server is asked,
    /// and then a built-in table of public models.
    pub fn context_window(mut self, tokens: usize) -> Self {
        self.inner_mut().context_window = Arc::new(ContextWindow::of_size(tokens));
        self
    }

    /// Adds a model that takes over once this model and its earlier fallbacks have
    /// failed.
    pub fn fallback(mut self, other: impl Into<Self>) -> Self {
        let inner = self.inner_mut();
        inner.fallback = Some(match inner.fallback.take() {
            Some(first) => first.fallback(other),
            None => other.into(),
        });
        self
    }

    /// Returns the model's name.
    pub fn name(&self) -> &str {
        self.inner.model.name()
    }

    pub(crate) fn provider(&self) -> &str {
        self.inner.model.provider()
    }

    /// Returns the most tools that the provider takes in one request.
    pub(crate) fn max_tools(&self) -> usize {
        self.inner.max_tools
    }

    /// Returns the name under which a session keeps the model's repairs.
    pub(crate) fn id(&self) -> &Arc<str> {
        &self.inner.id
    }

    /// Checks the settings of this model and its fallbacks, for an agent with these limits.
    pub(crate) fn validate(&self, limits: &Limits) -> Result<(), BuildError> {
        self.inner.validate(limits)?;
        match &self.inner.fallback {
            Some(fallback) => fallback.validate(limits),
            None => Ok(()),
        }
    }

    /// Has the requests of this model and of its fallbacks charged to `payer`.
    pub(crate) fn with_payer(mut self, payer: &Arc<dyn Payer>) -> Self {
        let inner = self.inner_mut();
        inner.payer = Some(payer.clone());
        inner.fallback = inner.fallback.take().map(|fallback| fallback.with_payer(payer));
        self
    }

    /// Returns the size of the context window, if it has been set or discovered.
    pub(crate) fn known_context_window(&self) -> Option<usize> {
        self.inner.context_window.size()
    }

    /// Finds out the size of the context window, unless that is settled already.
    pub(crate) async fn discover_context_window(&self, state: ModelState) {
        let ModelInner { context_window, model, table_query, .. } = &*self.inner;
        if !context_window.is_settled() {
            // The box keeps this seldom-used future out of the future of every turn.
            Box::pin(context_window.discover(&**model, table_query.as_ref(), state)).await;
        }
    }

    /// Like [`discover_context_window`](Self::discover_context_window), but also waits for the table
    /// before a conversation's first request.
    pub(crate) async fn discover_context_window_fully(&self, state: ModelState) {
        self.discover_context_window(state).await;
        self.inner.context_window.consult_table(self.inner.table_query.as_ref()).await;
    }

    /// Has the table parsed on another thread if [`validate`](Self::validate) may need it.
    pub(crate) async fn preload_table(&self) {
        let query = iter::once(self)
            .chain(self.fallbacks())
            .filter(|model| model.inner.pricing.prices.is_none())
            .find_map(|model| model.inner.table_query.as_ref());
        if let Some(query) = query {
            query.find().await;
        }
    }

    /// Sends the request to this model alone. The usage of every attempt is added to `deltas`.
    pub(super) async fn respond(
        &self,
        request: Request<'_>,
        deltas: &mut Deltas<'_>,
    ) -> Result<Reply, ModelError> {
        let span = telemetry::request_span(self.provider(), self.name());
        let model = &self.inner;
        match &model.payer {
            // The box keeps this seldom-used future out of the future of every turn.
            Some(payer) => {
                Box::pin(model.respond_for(&**payer, request, deltas)).instrument(span).await
            }
            None => model.respond_with_retries(request, deltas).instrument(span).await,
        }
    }

    /// Returns the fallbacks, in the order in which they are tried.
    pub(crate) fn fallbacks(&self) -> impl Iterator<Item = &Self> {
        iter::successors(self.inner.fallback.as_ref(), |model| model.inner.fallback.as_ref())
    }

    /// Returns the model that takes over after `error`, or gives the error back if none does.
    pub(crate) fn fall_back(
        &self,
        error: ModelError,
        deltas: &mut Deltas<'_>,
    ) -> Result<&Self, ModelError> {
        let is_final = error.is_overflow() || error.refusal() == Some(&Refusal::PolicyBlock);
        match &self.inner.fallback {
            Some(fallback) if !is_final => {
                let reason = format!("{error}; falling back to {}", fallback.name());
                deltas.discard(reason, Duration::ZERO);
                Ok(fallback)
            }
            _ => Err(error),
        }
    }

    /// Returns the settings for changing, after copying them if a clone shares them.
    fn inner_mut(&mut self) -> &mut ModelInner {
        Arc::make_mut(&mut self.inner)
    }
}

impl ModelInner {
    fn validate(&self, limits: &Limits) -> Result<(), BuildError> {
        let invalid = |problem: &str| {
            Err(BuildError::new(format!("the model `{}` {problem}", self.model.name())))
        };

        if limits.cost.is_some() && !self.pricing.find_blocking(self.table_query.as_ref()) {
            return invalid(
                "has no prices that are known for its server, and a limit on cost needs prices; \
                 set its `prices`, or pass --prices to the haltable command",
            );
        }
        if !self.pricing.is_valid() {
            return invalid("has a price that is negative or no number");
        }
        if self.context_window.size().is_some_and(|tokens| tokens < MIN_CONTEXT_WINDOW) {
            return invalid(&format!(
                "needs a context window of at least {MIN_CONTEXT_WINDOW} tokens"
            ));
        }
        if self.stall_timeout.is_zero() {
            return invalid("needs a stall timeout of more than 0");
        }
        Ok(())
    }
}

impl fmt::Debug for DynModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DynModel").field("name", &self.name()).finish_non_exhaustive()
    }
}

/// The dyn-compatible form of [`Model`]. It also catches panics, and treats them as failures.
pub(super) trait ErasedModel: Send + Sync {
    fn name(&self) -> &str;
    fn provider(&self) -> &str;
    fn context_window(&self) -> BoxFuture<'_, Result<Option<usize>, NoAnswer>>;
    fn respond<'a>(
        &'a self,
        request: Request<'a>,
        deltas: &'a mut Deltas<'_>,
    ) -> BoxFuture<'a, Result<Reply, ModelError>>;
}

impl<M: Model> ErasedModel for M {
    fn name(&self) -> &str {
        Model::name(self)
    }

    fn provider(&self) -> &str {
        Model::provider(self)
    }

    fn context_window(&self) -> BoxFuture<'_, Result<Option<usize>, NoAnswer>> {
        if let Some(client) = client_of(self) {
            return Box::pin(client.ask_context_window());
        }
        Box::pin(async {
            // The inner block also catches a panic that happens before the future is returned.
            let result = catch_panic(async { Model::context_window(self).await }).await;
            Ok(result.ok().flatten())
        })
    }

    fn respond<'a>(
        &'a self,
        request: Request<'a>,
        deltas: &'a mut Deltas<'_>,
    ) -> BoxFuture<'a, Result<Reply, ModelError>> {
        Box::pin(async move {
            let result =
                catch_panic(async move { Model::respond(self, request, deltas).await }).await;
            result.unwrap_or_else(|panic| {
                let message = format!("the model's code panicked: {panic}");
                Err(ModelError::new(ModelErrorKind::Malformed, message))
            })
        })
    }
}
