//! Keys and headers that change: asks the user's function for them, and caches what it gives.

use std::{
    error::Error,
    fmt,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use futures::future::BoxFuture;
use http::{HeaderMap, HeaderValue};
use tokio::{
    sync::Mutex,
    time::{Instant, timeout},
};

use super::auth::{KeyHeader, header_secrets, parse_headers, sensitive_value};
use crate::{
    error::{BuildError, ModelError, ModelErrorKind, describe},
    sys::panic::catch_panic,
    text::secret::{RotatingSecret, masked},
};

const DEFAULT_MAX_AGE: Duration = Duration::from_secs(300);
/// How long the function has to answer.
const TIMEOUT: Duration = Duration::from_secs(30);

type BoxError = Box<dyn Error + Send + Sync>;
type Function =
    dyn Fn(CredentialsReason) -> BoxFuture<'static, Result<Answer, BoxError>> + Send + Sync;

/// A function that gives a model its key or its headers, for credentials that expire.
///
/// Its answer is used until it is [five minutes old](Self::max_age), or until the server refuses it
/// with a 401. The function is then asked again, and a refused request is sent once more. Clones
/// share the answer, and the function never runs twice at once.
///
/// If the function fails, panics or takes more than 30 seconds, the request fails as
/// [`Unauthorized`](ModelErrorKind::Unauthorized). A cancel drops its future.
///
/// ```
/// use haltable::model::{Credentials, OpenAi};
///
/// let token = Credentials::key(|_reason| async { std::fs::read_to_string("/run/secrets/token") });
/// let model = OpenAi::builder("gpt-5").credentials(token).build()?;
/// # Ok::<(), haltable::BuildError>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Credentials {
    source: Arc<Source>,
    max_age: Duration,
}

/// Why the function of [`Credentials`] is asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CredentialsReason {
    /// There is no answer yet, or it has reached its age. The function may give the same again.
    Needed,
    /// The server has refused the last answer, so the function should bypass any cache of its own.
    Refused,
}

struct Source {
    function: Box<Function>,
    gives_key: bool,
    /// How many calls of the function have ended.
    calls: AtomicU64,
    /// The lock is held while the function runs.
    state: Mutex<State>,
}

struct State {
    /// The result of the last call, unless the server has refused it.
    latest: Option<Result<Arc<Issued>, ModelError>>,
    reason: CredentialsReason,
}

enum Answer {
    Key(String),
    Headers(Vec<(String, String)>),
}

/// An answer of the function, after it has been checked.
pub(super) struct Issued {
    key: Option<HeaderValue>,
    headers: HeaderMap,
    at: Instant,
    _secrets: Vec<RotatingSecret>,
}

/// The credentials that one request has carried, which its errors must not quote.
pub(super) type SentCredentials = Vec<Arc<Issued>>;

impl Credentials {
    /// Takes the API key or the access token from `function`. It is masked as a secret.
    pub fn key<F, E>(function: impl Fn(CredentialsReason) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String, E>> + Send + 'static,
        E: Into<Box<dyn Error + Send + Sync>>,
    {
        let function: Box<Function> = Box::new(move |reason| {
            let key = function(reason);
            Box::pin(async move { key.await.map(Answer::Key).map_err(Into::into) })
        });
        Self::new(Source { gives_key: true, ..Source::new(function) })
    }

    /// Takes headers from `function`, as names and values. They replace any others of those names,
    /// and are masked like those of [`header`](super::ModelBuilder::header).
    pub fn headers<F, E>(function: impl Fn(CredentialsReason) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Vec<(String, String)>, E>> + Send + 'static,
        E: Into<Box<dyn Error + Send + Sync>>,
    {
        let function: Box<Function> = Box::new(move |reason| {
            let headers = function(reason);
            Box::pin(async move { headers.await.map(Answer::Headers).map_err(Into::into) })
        });
        Self::new(Source::new(function))
    }

    /// Sets how long an answer is used. With zero, the function is asked before each request.
    pub fn max_age(self, max_age: Duration) -> Self {
        Self { max_age, ..self }
    }

    fn new(source: Source) -> Self {
        Self { source: Arc::new(source), max_age: DEFAULT_MAX_AGE }
    }

    pub(super) fn gives_key(&self) -> bool {
        self.source.gives_key
    }

    /// Returns the credentials for a request, which are none of the `refused` ones.
    pub(super) async fn get(&self, refused: &[Arc<Issued>]) -> Result<Arc<Issued>, ModelError> {
        let source = &*self.source;
        let calls_before = source.calls.load(Ordering::Relaxed);
        let mut state = source.state.lock().await;
        // Requests that have waited for a call share its result, even a failure.
        let has_waited = source.calls.load(Ordering::Relaxed) != calls_before;

        match &state.latest {
            Some(Ok(issued)) if refused.iter().any(|old| Arc::ptr_eq(old, issued)) => {
                *state = State { latest: None, reason: CredentialsReason::Refused };
            }
            Some(Ok(issued)) if issued.at.elapsed() < self.max_age => return Ok(issued.clone()),
            Some(result) if has_waited => return result.clone(),
            _ => {}
        }

        let result = source.call(state.reason).await;
        if result.is_ok() {
            state.reason = CredentialsReason::Needed;
        }
        state.latest = Some(result.clone());
        source.calls.fetch_add(1, Ordering::Relaxed);
        result
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").field("max_age", &self.max_age).finish_non_exhaustive()
    }
}

impl Source {
    fn new(function: Box<Function>) -> Self {
        let state = State { latest: None, reason: CredentialsReason::Needed };
        Self { function, gives_key: false, calls: AtomicU64::new(0), state: Mutex::new(state) }
    }

    async fn call(&self, reason: CredentialsReason) -> Result<Arc<Issued>, ModelError> {
        // The block also catches a panic that happens before the future is returned.
        let call = catch_panic(async { (self.function)(reason).await });
        let cause = match timeout(TIMEOUT, call).await {
            Ok(Ok(Ok(answer))) => match Issued::new(answer) {
                Ok(issued) => return Ok(Arc::new(issued)),
                Err(error) => error.to_string(),
            },
            Ok(Ok(Err(error))) => describe(&*error),
            Ok(Err(panic)) => format!("their function panicked: {panic}"),
            Err(_) => format!("there was no answer within {TIMEOUT:?}"),
        };
        let message = format!("the model's credentials could not be fetched: {}", masked(&cause));
        Err(ModelError::new(ModelErrorKind::Unauthorized, message))
    }
}

impl Issued {
    fn new(answer: Answer) -> Result<Self, BuildError> {
        let at = Instant::now();
        match answer {
            Answer::Key(key) if key.trim().is_empty() => Err(BuildError::new("the key is empty")),
            Answer::Key(key) => Ok(Self {
                key: Some(sensitive_value("the key", &key)?),
                headers: HeaderMap::new(),
                at,
                _secrets: vec![RotatingSecret::new(&key)],
            }),
            Answer::Headers(headers) => Ok(Self {
                key: None,
                headers: parse_headers(&headers)?,
                at,
                _secrets: header_secrets(&headers).map(RotatingSecret::new).collect(),
            }),
        }
    }

    /// Returns the headers that carry these credentials.
    pub fn headers(&self, key_header: KeyHeader) -> HeaderMap {
        let mut headers = self.headers.clone();
        headers.extend(self.key.as_ref().and_then(|key| key_header.with_key(key)));
        headers
    }
}
