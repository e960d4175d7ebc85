//! The builder that declares a tool, either from its argument type or at run time.

use std::{fmt, io, mem, panic::Location, path::PathBuf, sync::Arc, time::Duration};

use schemars::JsonSchema;
use serde_json::{Map, Value, json};
use tokio::sync::Semaphore;

use super::{
    definition::{
        BACKGROUND_PARAMETERS, FingerprintFn, InspectError, PreviewFn, ResolveFn, RootFn,
        SessionEndFn, ToolDefinition,
    },
    dyn_tool::DynTool,
    handler::{Args, Factory, Handler, HandlerKind},
    locale::{ENGLISH, LocalizedText, english_first, normalise},
    output::ToolError,
};
use crate::{
    context::ExecuteContext,
    error::BuildError,
    policy::{Exposure, Fingerprints, Hint, Nature, PathArguments, PathReport},
    protocol::SessionId,
    schema::{Derived, Schema, derive, derive_output},
};

/// The arguments of a tool that is declared at run time. They hold only the keys that the model
/// sent.
pub type Arguments = Map<String, Value>;

type Callback<A, T> = Box<dyn Fn(&A) -> T + Send + Sync>;

/// A builder for a tool whose arguments are an `A`. See [`DynTool::builder`] and
/// [`DynTool::declare`].
#[must_use]
pub struct ToolBuilder<A> {
    name: String,
    description: String,
    localized_texts: Vec<LocalizedText>,
    exposures: Vec<Exposure>,
    hints: Vec<Hint>,
    nested_tools: Vec<DynTool>,
    on_session_end: Option<SessionEndFn>,
    version: Option<String>,
    pub(super) parameters: Value,
    output_schema: Option<Value>,
    timeout: Option<Duration>,
    concurrency: Option<usize>,
    background: bool,
    is_client_tool: bool,
    factory: Factory,
    validate: Callback<A, Result<(), ToolError>>,
    nature: Callback<A, Nature>,
    preview: Option<PreviewFn>,
    fingerprint: Option<FingerprintFn>,
    path_arguments: PathArguments,
    resolve_paths: Option<ResolveFn>,
    root: Option<RootFn>,
    declared_at: &'static Location<'static>,
}

impl DynTool {
    /// Starts to build a tool whose name, description and schema come from its argument type.
    ///
    /// ```
    /// use haltable::{DynTool, ToolError, tool::Nature};
    ///
    /// /// Refunds an order.
    /// #[derive(serde::Deserialize, schemars::JsonSchema)]
    /// struct RefundArgs { order: u64 }
    ///
    /// async fn refund(args: RefundArgs) -> Result<String, ToolError> {
    ///     Ok(format!("Order {} is refunded.", args.order))
    /// }
    ///
    /// let tool = DynTool::builder(refund).nature(|_| Nature::changes().uninterruptible()).build()?;
    /// assert_eq!((tool.name(), tool.description()), ("refund", "Refunds an order."));
    /// # Ok::<(), haltable::BuildError>(())
    /// ```
    #[track_caller]
    pub fn builder<H: Handler<Shape>, Shape>(handler: H) -> ToolBuilder<H::Args> {
        ToolBuilder::new(derive::<H::Args>(), handler.into_factory())
    }

    /// Starts to build a tool whose parameters are known only at run time.
    ///
    /// ```
    /// use haltable::{DynTool, tool::{Arguments, ParamType}};
    ///
    /// let tool = DynTool::declare("greet", async |args: Arguments| Ok(format!("Hello, {}", args["name"])))
    ///     .description("Greets someone.")
    ///     .param("name", ParamType::String, "Whom to greet.")
    ///     .build()?;
    /// assert_eq!(tool.parameters()["required"][0], "name");
    /// # Ok::<(), haltable::BuildError>(())
    /// ```
    #[track_caller]
    pub fn declare<H, Shape>(name: impl Into<String>, handler: H) -> ToolBuilder<Arguments>
    where
        H: Handler<Shape, Args = Arguments>,
    {
        let schema = json!({"type": "object", "properties": {}, "additionalProperties": false});
        let declared = Derived { name: name.into(), description: String::new(), schema };
        ToolBuilder::new(declared, handler.into_factory())
    }

    /// Starts to build a tool that the session's client runs, in any process and any language.
    ///
    /// The client sees a call start, and answers it with
    /// [`Command::result`](crate::Command::result) or a halt, within the tool's
    /// [timeout](ToolBuilder::timeout) or else the agent's. If the call is cancelled, the client
    /// sees it end. The wait for the answer survives a restart.
    #[track_caller]
    pub fn client(name: impl Into<String>) -> ToolBuilder<Arguments> {
        let handler =
            async |_: Arguments| Err::<(), _>("only a session's client can run it".into());
        ToolBuilder { is_client_tool: true, ..Self::declare(name, handler) }
    }
}

impl<A: Args> ToolBuilder<A> {
    #[track_caller]
    fn new(derived: Derived, factory: Factory) -> Self {
        let Derived { name, description, schema } = derived;
        Self {
            name,
            description,
            localized_texts: Vec::new(),
            exposures: Vec::new(),
            hints: Vec::new(),
            nested_tools: Vec::new(),
            on_session_end: None,
            version: None,
            parameters: schema,
            output_schema: None,
            timeout: None,
            concurrency: None,
            background: false,
            is_client_tool: false,
            factory,
            validate: Box::new(|_| Ok(())),
            nature: Box::new(|_| Nature::default()),
            preview: None,
            fingerprint: None,
            path_arguments: PathArguments::default(),
            resolve_paths: None,
            root: None,
            declared_at: Location::caller(),
        }
    }

    /// Sets the name: up to 64 ASCII letters, digits, `_` and `-`.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Sets the description. Keep it short, because it is sent to the model with every request.
    pub fn description(self, description: impl Into<String>) -> Self {
        Self { description: description.into(), ..self }
    }

    /// Adds a display name and a description for a BCP 47 language tag, for
    /// [`DynTool::localized`] to choose from. Those for `en` replace the tool's own.
    pub fn locale(
        mut self,
        tag: &str,
        display_name: impl Into<String>,
        description: impl Into<String>,
    ) -> Self {
        self.localized_texts.push(LocalizedText {
            tag: normalise(tag),
            display_name: display_name.into(),
            description: description.into(),
        });
        self
    }

    /// Declares how the tool could contribute to a leak of private data.
    pub fn exposes(mut self, exposures: impl IntoIterator<Item = Exposure>) -> Self {
        self.exposures.extend(exposures);
        self
    }

    /// Declares that this tool calls another with [`call_with`](DynTool::call_with), so that an
    /// agent's rules can name the other tool although the model is not offered it.
    pub fn calls(mut self, tool: &DynTool) -> Self {
        self.nested_tools.push(tool.clone());
        self
    }

    /// Sets a function that releases what the tool holds for a session, when the session ends or is
    /// unloaded. It may take up to 5 seconds, and is also called for sessions that never used the
    /// tool.
    ///
    /// This is for state that a session's calls use at the same time, such as a container. If they
    /// can run one at a time, a [`SessionTool`](super::SessionTool) is simpler.
    pub fn on_session_end<F, Fut>(self, close: F) -> Self
    where
        F: Fn(SessionId) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = ()> + Send,
    {
        let close = Arc::new(close);
        // `close` is called inside the future, so that a panic ends only the task that runs it.
        let erased = move |session| {
            let close = close.clone();
            Box::pin(async move { close(session).await }) as _
        };
        Self { on_session_end: Some(Box::new(erased)), ..self }
    }

    /// Sets the version, which only the host sees.
    pub fn version(self, version: impl Into<String>) -> Self {
        Self { version: Some(version.into()), ..self }
    }

    /// Replaces the JSON Schema of the arguments. Its root must be an object.
    pub fn parameters(self, schema: Value) -> Self {
        Self { parameters: schema, ..self }
    }

    /// Declares what holds for every call, which an MCP server passes on to its clients.
    pub fn hints(mut self, hints: impl IntoIterator<Item = Hint>) -> Self {
        self.hints.extend(hints);
        self
    }

    /// Declares the shape of the tool's data.
    pub fn output<T: JsonSchema>(self) -> Self {
        Self { output_schema: Some(derive_output::<T>()), ..self }
    }

    /// Sets how long a call may run. This overrides the agent's tool timeout.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Sets how many calls may run at once, across all sessions. Further calls wait, and the wait
    /// does not count towards their timeout.
    pub fn concurrency(self, limit: usize) -> Self {
        Self { concurrency: Some(limit.min(Semaphore::MAX_PERMITS)), ..self }
    }

    /// Lets the model run a call in the background, through the parameters `background` and `keep`,
    /// which this adds. The model gets a handle at once, and is told when the work ends.
    pub fn background(self) -> Self {
        Self { background: true, ..self }
    }

    /// Adds a check that a schema cannot express. It runs before approval, and must be quick.
    pub fn validate(
        self,
        check: impl Fn(&A) -> Result<(), ToolError> + Send + Sync + 'static,
    ) -> Self {
        Self { validate: Box::new(check), ..self }
    }

    /// Declares the nature of each call, such as whether it needs approval.
    pub fn nature(self, nature: impl Fn(&A) -> Nature + Send + Sync + 'static) -> Self {
        Self { nature: Box::new(nature), ..self }
    }

    /// Sets a function that shows an approver what a call would do, for instance as a diff. It must
    /// change nothing.
    pub fn preview<F, Fut>(self, preview: F) -> Self
    where
        F: Fn(A) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Option<String>> + Send + 'static,
    {
        self.preview_with(move |args, _| preview(args))
    }

    /// Like [`preview`](Self::preview), for a function that also takes a context. The context has
    /// the host's values and the call's ids, but cannot stream output or ask for approval.
    ///
    /// ```
    /// use haltable::{DynTool, tool::{Arguments, Nature}};
    ///
    /// struct Tenant(String);
    ///
    /// let tool = DynTool::declare("close_account", async |_: Arguments| Ok("Closed."))
    ///     .nature(|_| Nature::changes())
    ///     .preview_with(async |_, cx| Some(format!("Closes {}.", cx.value::<Tenant>()?.0)));
    /// ```
    pub fn preview_with<F, Fut>(self, preview: F) -> Self
    where
        F: Fn(A, ExecuteContext) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Option<String>> + Send + 'static,
    {
        let erased = move |json: &Value, cx: ExecuteContext| {
            Some(Box::pin(preview(A::deserialize(json).ok()?, cx)) as _)
        };
        Self { preview: Some(Box::new(erased)), ..self }
    }

    /// Ties an approval to the state that the approver was shown. `take` names each thing that a
    /// call would change, with a text that changes when the thing does, such as a hash or a
    /// version.
    ///
    /// The fingerprints are taken when approval is requested, and again before the call runs. If
    /// one differs, the call fails, unless the change came during an earlier approved call of the
    /// same reply. The call also fails if `take` panics, or needs more than 30 seconds.
    pub fn fingerprints<F, Fut>(self, take: F) -> Self
    where
        F: Fn(A) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Fingerprints> + Send + 'static,
    {
        let erased = move |json: &Value| Some(Box::pin(take(A::deserialize(json).ok()?)) as _);
        Self { fingerprint: Some(Box::new(erased)), ..self }
    }

    /// Declares that exactly these arguments hold paths, or lists of paths, which the
    /// [patterns](crate::Rule::pattern) of rules are matched against.
    ///
    /// By default they are `path`, `destination`, and any other argument whose name suggests a path,
    /// such as `source` or `output_file`.
    ///
    /// ```
    /// use haltable::{DynTool, tool::{Arguments, ParamType}};
    ///
    /// let copy = DynTool::declare("copy", async |_: Arguments| Ok("Copied."))
    ///     .param("from", ParamType::String, "The file to copy.")
    ///     .param("to", ParamType::String, "The path of the copy.")
    ///     .paths(["from", "to"])
    ///     .build()?;
    /// # Ok::<(), haltable::BuildError>(())
    /// ```
    pub fn paths(self, arguments: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let names = arguments.into_iter().map(Into::into).collect();
        Self { path_arguments: PathArguments::Named(names), ..self }
    }

    /// Declares that any string among the arguments may be a path, as for a tool that somebody else
    /// has written. Only arguments whose names say that they are text, such as `content`, are exempt.
    pub fn unknown_paths(self) -> Self {
        Self { path_arguments: PathArguments::Unknown, ..self }
    }

    /// Sets the function that reports what a call's paths really lead to, so that rules see through
    /// links and into folders. It runs before the verdict, and again just before the call.
    ///
    /// The function may block. If it fails or takes over 30 seconds, every halt, deny and ask
    /// pattern matches the call, and no allow pattern does.
    ///
    /// ```
    /// use std::path::{Path, PathBuf};
    ///
    /// /// Counts the bytes of a file.
    /// #[derive(serde::Deserialize, schemars::JsonSchema)]
    /// struct Size { path: PathBuf }
    ///
    /// let root = Path::new(".").canonicalize()?;
    /// let size = haltable::DynTool::builder(async |args: Size| Ok(args.path.metadata()?.len()))
    ///     .resolve_paths(move |args, report| {
    ///         report.set_root(&root);
    ///         report.add_target(&args.path, &args.path.canonicalize()?);
    ///         Ok(())
    ///     })
    ///     .build()?;
    /// # anyhow::Ok(())
    /// ```
    pub fn resolve_paths(
        self,
        resolve: impl Fn(&A, &mut PathReport) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let erased =
            move |json: &Value, report: &mut PathReport| resolve(&A::deserialize(json)?, report);
        Self { resolve_paths: Some(Arc::new(erased)), ..self }
    }

    /// Names the local folder in which a call can change files, or `None` if it changes none.
    ///
    /// In a runtime with [checkpoints](crate::Runtime::checkpoints), the call's result then lists
    /// what it has changed there, and that can be undone. The checkpoint covers what `.gitignore`
    /// does not exclude, and the targets from [`resolve_paths`](Self::resolve_paths). A call whose
    /// nature is [`reads`](Nature::reads) gets no checkpoint.
    ///
    /// ```
    /// use haltable::{DynTool, tool::{Arguments, Nature}};
    ///
    /// let format = DynTool::declare("format", async |_: Arguments| Ok("Formatted."))
    ///     .nature(|_| Nature::changes())
    ///     .changes_files(|_| Some("project".into()))
    ///     .build()?;
    /// # Ok::<(), haltable::BuildError>(())
    /// ```
    pub fn changes_files(
        self,
        root: impl Fn(&A) -> Option<PathBuf> + Send + Sync + 'static,
    ) -> Self {
        let erased = move |json: &Value| root(&A::deserialize(json).ok()?);
        Self { root: Some(Box::new(erased)), ..self }
    }

    /// Checks the declaration, compiles the schema, and builds the tool.
    pub fn build(mut self) -> Result<DynTool, BuildError> {
        self.check()?;
        if self.background {
            self.add_background_parameters()?;
        }
        let parameters = match Schema::new(mem::take(&mut self.parameters)) {
            Ok(schema) => schema,
            Err(error) => return Err(self.error(&error.to_string())),
        };

        let Self { name, description, localized_texts, validate, nature, .. } = self;
        let inspect = move |json: &Value| {
            let args = A::deserialize(json)?;
            validate(&args).map_err(|error| InspectError::Rejected(error.to_string()))?;
            Ok(nature(&args))
        };
        let default_text =
            LocalizedText { tag: ENGLISH.into(), display_name: name.clone(), description };

        Ok(DynTool::from_definition(ToolDefinition {
            name,
            localized_texts: english_first(localized_texts, default_text),
            exposures: self.exposures,
            hints: self.hints,
            nested_tools: self.nested_tools,
            on_session_end: self.on_session_end,
            version: self.version,
            parameters,
            output_schema: self.output_schema,
            timeout: self.timeout,
            concurrency: self.concurrency,
            background: self.background,
            is_client_tool: self.is_client_tool,
            factory: self.factory,
            inspect: Box::new(inspect),
            preview: self.preview,
            fingerprint: self.fingerprint,
            path_arguments: self.path_arguments,
            resolve_paths: self.resolve_paths,
            root: self.root,
            declared_at: self.declared_at,
        }))
    }

    fn check(&self) -> Result<(), BuildError> {
        if !is_legal_name(&self.name) {
            return Err(self.error("needs a name of 1 to 64 ASCII letters, digits, `_` and `-`"));
        }
        if self.parameters["type"] != "object" {
            return Err(self.error(
                "must take an object: use a struct with named fields, or `struct Name {}` for none",
            ));
        }
        if self.concurrency == Some(0) {
            return Err(self.error("could never run with a concurrency of 0; allow at least 1"));
        }
        if let PathArguments::Named(names) = &self.path_arguments
            && let Some(properties) = self.parameters["properties"].as_object()
            && let Some(name) = names.iter().find(|name| !properties.contains_key(*name))
        {
            return Err(self.error(&format!("has no parameter `{name}`; remove it from `paths`")));
        }
        if self.is_client_tool && self.resolve_paths.is_some() {
            return Err(
                self.error("is run by a client, so `resolve_paths` cannot apply; remove it")
            );
        }
        if self.is_client_tool && self.root.is_some() {
            return Err(
                self.error("is run by a client, so `changes_files` cannot apply; remove it")
            );
        }
        if self.is_client_tool && (self.concurrency.is_some() || self.fingerprint.is_some()) {
            return Err(self.error(
                "is run by a client, so `concurrency` and `fingerprints` cannot apply; remove them",
            ));
        }
        Ok(())
    }

    fn add_background_parameters(&mut self) -> Result<(), BuildError> {
        let properties = &self.parameters["properties"];
        let can_add = (properties.is_object() || properties.is_null())
            && BACKGROUND_PARAMETERS.iter().all(|(key, _)| properties.get(key).is_none());
        if !can_add || self.is_client_tool || self.factory.kind == HandlerKind::PerSession {
            return Err(self.error(
                "cannot run in the background: it is a client's, has state of one session's own, \
                 or a parameter `background` or `keep`",
            ));
        }

        for (key, description) in BACKGROUND_PARAMETERS {
            self.parameters["properties"][key] =
                json!({"type": "boolean", "description": description});
        }
        Ok(())
    }

    fn error(&self, problem: &str) -> BuildError {
        BuildError::new(format!("the tool `{}` {problem}", self.name))
    }
}

impl<A> fmt::Debug for ToolBuilder<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ToolBuilder").field("name", &self.name).finish_non_exhaustive()
    }
}

/// Whether every provider accepts this as the name of a tool.
pub(crate) fn is_legal_name(name: &str) -> bool {
    (1..=64).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}
