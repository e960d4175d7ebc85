//! Everything that is fixed about a tool once it is built, and the validation of its arguments.

use std::{
    borrow::Cow,
    io,
    panic::{AssertUnwindSafe, Location, catch_unwind},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use futures::future::BoxFuture;
use serde_json::Value;
use tokio::time::{Instant, timeout};

use super::{
    dyn_tool::DynTool,
    handler::{Factory, HandlerKind},
    locale::LocalizedText,
};
use crate::{
    context::{CLEANUP_TIMEOUT, CallEnv, ExecuteContext},
    policy::{
        Exposure, Fingerprints, Footprint, Hint, Nature, PathArguments, PathReport, fingerprint,
    },
    protocol::{CancelReason, SessionId, ToolCall},
    schema::Schema,
    sys::panic::{catch_panic, panic_message},
    text::{
        secret::{MASK, any_text},
        truncate::{cut, truncate_for_message},
    },
};

/// How long a preview may take. After that, approval is requested without one.
const PREVIEW_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_PREVIEW_BYTES: usize = 1 << 20;
/// How long taking fingerprints may take. After that they count as unavailable, and a call that
/// needs approval fails without running.
const FINGERPRINT_TIMEOUT: Duration = Duration::from_secs(30);

/// How long resolving paths may take. After that, the call counts as touching anything.
const RESOLVE_TIMEOUT: Duration = Duration::from_secs(30);

/// The names and descriptions of the parameters that are added to a tool that can run in the
/// background. The tool's own code never sees them.
pub(super) const BACKGROUND_PARAMETERS: [(&str, &str); 2] = [
    ("background", "Get a handle at once, and be told when it ends."),
    ("keep", "In the background, with no timeout: for a server."),
];

/// Deserialises arguments that fit the schema, runs the tool's own check on them, and returns the
/// call's nature.
pub(super) type InspectFn = Box<dyn Fn(&Value) -> Result<Nature, InspectError> + Send + Sync>;
/// Starts a preview, or returns `None` if the arguments cannot be deserialised.
pub(super) type PreviewFn =
    Box<dyn Fn(&Value, ExecuteContext) -> Option<BoxFuture<'static, Option<String>>> + Send + Sync>;
/// Starts to take fingerprints, or returns `None` if the arguments cannot be deserialised.
pub(super) type FingerprintFn =
    Box<dyn Fn(&Value) -> Option<BoxFuture<'static, Fingerprints>> + Send + Sync>;

/// Reports what a call would touch. It blocks.
pub(super) type ResolveFn = Arc<dyn Fn(&Value, &mut PathReport) -> io::Result<()> + Send + Sync>;

/// Returns the folder whose files a call can change, if there is one.
pub(super) type RootFn = Box<dyn Fn(&Value) -> Option<PathBuf> + Send + Sync>;

/// Returns the future that releases what the tool holds for a session.
pub(super) type SessionEndFn = Box<dyn Fn(SessionId) -> BoxFuture<'static, ()> + Send + Sync>;

/// A tool's settings and code, with the type of its arguments erased.
pub(super) struct ToolDefinition {
    pub name: String,
    /// The display name and description in each language. The first is English.
    pub localized_texts: Vec<LocalizedText>,
    pub exposures: Vec<Exposure>,
    pub hints: Vec<Hint>,
    /// The tools that this one declares that it calls.
    pub nested_tools: Vec<DynTool>,
    pub on_session_end: Option<SessionEndFn>,
    pub version: Option<String>,
    pub parameters: Schema,
    pub output_schema: Option<Value>,
    pub timeout: Option<Duration>,
    pub concurrency: Option<usize>,
    /// The model may run the tool's calls in the background.
    pub background: bool,
    pub is_client_tool: bool,
    pub factory: Factory,
    pub inspect: InspectFn,
    pub preview: Option<PreviewFn>,
    pub fingerprint: Option<FingerprintFn>,
    pub path_arguments: PathArguments,
    pub resolve_paths: Option<ResolveFn>,
    pub root: Option<RootFn>,
    pub declared_at: &'static Location<'static>,
}

/// The error for arguments that a tool cannot take. It lists all that is wrong with them, in words
/// meant for a model.
#[derive(Clone, Debug, thiserror::Error)]
#[error("Invalid arguments for {tool}:\n- {}", errors.join("\n- "))]
pub struct InvalidArguments {
    tool: String,
    errors: Vec<String>,
}

impl InvalidArguments {
    pub(crate) fn new(tool: &str, error: String) -> Self {
        Self { tool: truncate_for_message(tool), errors: vec![error] }
    }
}

/// Why a tool's own code does not take arguments. The model is shown the message.
#[derive(Debug, thiserror::Error)]
pub(super) enum InspectError {
    #[error(transparent)]
    Deserialize(#[from] serde_json::Error),
    /// The check that was set with [`validate`](super::ToolBuilder::validate) has failed.
    #[error("{0}")]
    Rejected(String),
    #[error("The tool panicked on them: {0}")]
    Panicked(String),
}

/// Arguments that have passed both the schema and the tool's own check.
struct CheckedArguments {
    arguments: Arc<Value>,
    nature: Nature,
}

impl ToolDefinition {
    /// Validates a call. Returns it with its arguments coerced to the schema, and its nature.
    pub fn validate(&self, call: &ToolCall) -> Result<(ToolCall, Nature), InvalidArguments> {
        let CheckedArguments { arguments, mut nature } = self
            .check(&call.arguments)
            .map_err(|errors| InvalidArguments { tool: self.name.clone(), errors })?;

        if !nature.only_reads() && any_text(&arguments, |text| text.contains(MASK)) {
            let error = format!(
                "`{MASK}` only stands in for a secret, and to write it would destroy the real one. Leave that part as it is: change other lines alone, or ask the user."
            );
            return Err(InvalidArguments::new(&self.name, error));
        }

        nature.takes_turns = self.factory.kind == HandlerKind::PerSession;
        nature.has_state = nature.takes_turns || self.on_session_end.is_some();
        nature.keep = self.background && arguments["keep"] == true;
        nature.background = nature.keep || (self.background && arguments["background"] == true);
        Ok((call.with_arguments(arguments), nature))
    }

    /// Checks arguments against the schema and the tool's own check. If they fail, they get a
    /// second try without the placeholders that a model may have put in for unused parameters.
    fn check(&self, given: &Arc<Value>) -> Result<CheckedArguments, Vec<String>> {
        let (coerced, errors) = match self.parameters.check(given) {
            Ok(arguments) => match self.nature_of(&arguments) {
                Ok(nature) => return Ok(CheckedArguments { arguments, nature }),
                Err(error) => (arguments, vec![error.to_string()]),
            },
            Err(mut invalid) => {
                // A misspelt key often leaves out a parameter that only the tool's own check
                // requires.
                if invalid.is_otherwise_valid
                    && let Err(error) = self.nature_of(&invalid.coerced)
                {
                    let message = error.to_string();
                    // The schema's errors have named the unknown key already.
                    if !message.starts_with("unknown field") {
                        invalid.messages.push(message);
                    }
                }
                (Arc::new(invalid.coerced), invalid.messages)
            }
        };

        let is_acceptable = |arguments: &Value| self.nature_of(arguments).is_ok();
        let arguments =
            self.parameters.without_placeholders(&coerced, is_acceptable).ok_or(errors)?;
        let nature = self.nature_of(&arguments).map_err(|error| vec![error.to_string()])?;
        Ok(CheckedArguments { arguments: Arc::new(arguments), nature })
    }

    /// Runs the tool's own check, and returns the call's nature. That is the host's code, and it
    /// runs inside the session's actor, so a panic is caught.
    fn nature_of(&self, arguments: &Value) -> Result<Nature, InspectError> {
        let inspect = || (self.inspect)(&self.without_runtime_parameters(arguments));
        catch_unwind(AssertUnwindSafe(inspect))
            .unwrap_or_else(|panic| Err(InspectError::Panicked(panic_message(panic))))
    }

    /// Returns the arguments as the tool's own code sees them, without [`BACKGROUND_PARAMETERS`].
    pub fn without_runtime_parameters<'a>(&self, arguments: &'a Value) -> Cow<'a, Value> {
        let mut arguments = Cow::Borrowed(arguments);
        if self.background {
            for (key, _) in BACKGROUND_PARAMETERS {
                if arguments.get(key).is_some()
                    && let Value::Object(fields) = arguments.to_mut()
                {
                    fields.shift_remove(key);
                }
            }
        }
        arguments
    }

    /// Returns the folder whose files a call can change. A panic in the tool's code counts as none.
    pub fn root_of(&self, call: &ToolCall) -> Option<PathBuf> {
        let root = self.root.as_ref()?;
        let arguments = self.without_runtime_parameters(&call.arguments);
        catch_unwind(AssertUnwindSafe(|| root(&arguments))).ok()?
    }

    /// Takes a call's fingerprints. If the tool's code panics or times out, the result marks them
    /// as unavailable.
    pub async fn fingerprints(&self, call: &ToolCall) -> Fingerprints {
        let Some(take_fingerprints) = &self.fingerprint else { return Fingerprints::new() };
        let work = catch_panic(async {
            let arguments = self.without_runtime_parameters(&call.arguments);
            Some(take_fingerprints(&arguments)?.await)
        });
        match timeout(FINGERPRINT_TIMEOUT, work).await {
            Ok(Ok(Some(fingerprints))) => fingerprints,
            _ => fingerprint::unavailable(call.id),
        }
    }

    /// Has the tool fill in `report`. If its code fails, panics or times out, the footprint is
    /// incomplete.
    pub async fn footprint(&self, call: &ToolCall, mut report: PathReport) -> Footprint {
        let Some(resolve) = self.resolve_paths.clone() else { return Footprint::incomplete(call) };
        let arguments = self.without_runtime_parameters(&call.arguments).into_owned();
        let cx = ExecuteContext::default();
        let work = cx.blocking(move |_| resolve(&arguments, &mut report).map(|()| report));
        match timeout(RESOLVE_TIMEOUT, catch_panic(work)).await {
            Ok(Ok(Ok(Ok(report)))) => report.into_footprint(),
            _ => Footprint::incomplete(call),
        }
    }

    /// Returns a call's preview, or `None` if the tool has none, panics or times out. The work that
    /// the preview has started through its context has ended by then.
    pub async fn preview(&self, call: ToolCall, env: CallEnv) -> Option<String> {
        let preview = self.preview.as_ref()?;
        let cx = ExecuteContext::new(env, call, Instant::now().checked_add(PREVIEW_TIMEOUT));
        let work = catch_panic(async {
            preview(&self.without_runtime_parameters(&cx.call().arguments), cx.clone())?.await
        });
        let result = timeout(PREVIEW_TIMEOUT, cx.or_cancelled(work)).await;

        cx.env.cancel_scope.cancel(CancelReason::Returned);
        let now = Instant::now();
        cx.scope().close(now + CLEANUP_TIMEOUT / 2, now + CLEANUP_TIMEOUT).await;
        match result {
            Ok(Ok(Ok(Some(text)))) => Some(cut(&text, MAX_PREVIEW_BYTES).into_owned()),
            _ => None,
        }
    }
}
