//! Learns the size of a model's context window: from the user, the server, or else the table.

use std::{sync::OnceLock, time::Duration};

use tokio::{
    sync::Mutex,
    time::{Instant, timeout},
};

use super::{dyn_model::ErasedModel, table::TableQuery};
use crate::sys::backoff::backoff;

/// No real model has a smaller context window.
pub(super) const MIN_CONTEXT_WINDOW: usize = 256;
/// How long a server has to report the size of its context window.
const ASK_TIMEOUT: Duration = Duration::from_secs(3);
/// After this many failures, a server is asked only once a backoff has passed.
const FAILURES_BEFORE_BACKOFF: u32 = 3;
const FIRST_BACKOFF: Duration = Duration::from_secs(10);
const MAX_BACKOFF: Duration = Duration::from_secs(600);

/// Whether a model's server can be expected to know the size of its context window.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ModelState {
    /// The server may not have loaded the model yet. If it does not know, it is asked again later.
    Cold,
    /// The server has handled a request, so its answer is final.
    Warm,
}

/// The server could not be asked for its context window, and may answer another time.
pub(super) struct NoAnswer;

/// What is known of one model's context window, in tokens.
#[derive(Default)]
pub(super) struct ContextWindow {
    /// The user's setting or the server's final answer, which is `None` if it does not know.
    stated: OnceLock<Option<usize>>,
    /// What the table says, once it has been consulted.
    listed: OnceLock<Option<usize>>,
    /// The lock is held while the server is asked, so that sessions do not all ask at once.
    failures: Mutex<Failures>,
}

#[derive(Default)]
struct Failures {
    count: u32,
    retry_at: Option<Instant>,
}

impl ContextWindow {
    pub fn of_size(tokens: usize) -> Self {
        Self { stated: OnceLock::from(Some(tokens)), ..Self::default() }
    }

    pub fn size(&self) -> Option<usize> {
        let size_in = |cell: &OnceLock<Option<usize>>| cell.get().copied().flatten();
        size_in(&self.stated).or_else(|| size_in(&self.listed))
    }

    /// Whether [`discover`](Self::discover) has nothing left to find out.
    pub fn is_settled(&self) -> bool {
        self.stated.get().is_some_and(|stated| stated.is_some() || self.listed.get().is_some())
    }

    pub async fn discover(
        &self,
        model: &dyn ErasedModel,
        query: Option<&TableQuery>,
        state: ModelState,
    ) {
        self.ask_server(model, state).await;

        // A conversation without a reply has nothing to compact, so it need not wait for the table.
        if state == ModelState::Warm {
            self.consult_table(query).await;
        }
    }

    /// Looks the size up in the table, unless it is known or has been looked up already.
    pub async fn consult_table(&self, query: Option<&TableQuery>) {
        if self.size().is_none() && self.listed.get().is_none() {
            let entry = match query {
                Some(query) => query.find().await,
                None => None,
            };
            let tokens = entry.and_then(|entry| entry.context_window());
            let _ = self.listed.set(tokens.filter(|tokens| *tokens >= MIN_CONTEXT_WINDOW));
        }
    }

    async fn ask_server(&self, model: &dyn ErasedModel, state: ModelState) {
        let Ok(mut failures) = timeout(ASK_TIMEOUT, self.failures.lock()).await else { return };
        if self.stated.get().is_some() || failures.retry_at.is_some_and(|at| Instant::now() < at) {
            return;
        }

        match timeout(ASK_TIMEOUT, model.context_window()).await {
            Ok(Ok(tokens)) => {
                let tokens = tokens.filter(|tokens| *tokens >= MIN_CONTEXT_WINDOW);
                if tokens.is_some() || state == ModelState::Warm {
                    let _ = self.stated.set(tokens);
                }
            }
            Ok(Err(NoAnswer)) => failures.add(1),
            // A timeout has held up a turn, so it counts double.
            Err(_) => failures.add(2),
        }
    }
}

impl Failures {
    fn add(&mut self, count: u32) {
        self.count = self.count.saturating_add(count);
        if let Some(retries) = self.count.checked_sub(FAILURES_BEFORE_BACKOFF) {
            self.retry_at = Some(Instant::now() + backoff(FIRST_BACKOFF, MAX_BACKOFF, retries));
        }
    }
}
