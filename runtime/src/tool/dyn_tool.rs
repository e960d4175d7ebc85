//! [`DynTool`], the type-erased handle to a tool that has been built.

use std::{borrow::Cow, fmt, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::{Value, json, value::RawValue};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::{
    actor::{DispatchedCall, Instances, ToolActors, ToolMsg, spawn_cleanup},
    definition::{InvalidArguments, ToolDefinition},
    handler::HandlerKind,
    locale::look_up,
};
use crate::{
    context::{CallEnv, ExecuteContext},
    error::BuildError,
    policy::{Exposure, Fingerprints, Footprint, Hint, Nature, PathArguments, PathReport},
    protocol::{SessionId, ToolCall},
    schema::{Flavor, NameRule, Renamed},
    text::{suggest::hint, truncate::truncate_for_message},
};

/// A built, immutable tool of any kind.
///
/// Clones are the same tool, so agents that are given them share its state and its concurrency
/// limit. Standalone calls have an instance of their own, and no such limit.
#[derive(Clone)]
pub struct DynTool {
    pub(super) inner: Arc<ToolInner>,
    /// The index, among the definition's localised texts, of the one that this clone shows.
    locale_index: usize,
    /// What the tool works on. See [`with_resource`](Self::with_resource).
    pub(crate) resource: Option<Arc<str>>,
}

pub(super) struct ToolInner {
    pub definition: Arc<ToolDefinition>,
    /// The instances for standalone and toolbox calls, which do not go through the actor.
    pub standalone_instances: Mutex<Instances>,
    /// The actors for sessions' calls.
    pub actors: ToolActors,
    /// Tells this tool from every other, in any process.
    id: Uuid,
}

impl DynTool {
    /// Returns the name by which the model calls the tool.
    pub fn name(&self) -> &str {
        &self.inner.definition.name
    }

    /// Returns the description that the model is given.
    pub fn description(&self) -> &str {
        &self.inner.definition.localized_texts[self.locale_index].description
    }

    /// Returns the name to show to people. It is the tool's name, unless a locale sets another.
    pub fn display_name(&self) -> &str {
        &self.inner.definition.localized_texts[self.locale_index].display_name
    }

    /// Returns the same tool with the display name and description for this BCP 47 tag. It falls
    /// back to a shorter tag, and then to English. The tool's name and schema never change.
    ///
    /// ```
    /// use haltable::{DynTool, tool::Arguments};
    ///
    /// let tool = DynTool::declare("clock", async |_: Arguments| Ok("12:00"))
    ///     .description("Tells the time.")
    ///     .locale("de", "Uhr", "Sagt die Zeit an.")
    ///     .build()?;
    /// assert_eq!(tool.localized("de-CH").display_name(), "Uhr");
    /// assert_eq!(tool.localized("fr").description(), "Tells the time.");
    /// # Ok::<(), haltable::BuildError>(())
    /// ```
    #[must_use]
    pub fn localized(&self, tag: &str) -> Self {
        Self { locale_index: look_up(&self.inner.definition.localized_texts, tag), ..self.clone() }
    }

    /// Names what the tool works on, such as a folder or a database. A
    /// [remembered approval](crate::Decision::ApproveAlways) does not hold once a session is opened
    /// with a tool that names something else. The name is stored, so it must hold no secret.
    ///
    /// ```
    /// use haltable::{DynTool, tool::Arguments};
    ///
    /// let deploy = DynTool::declare("deploy", async |_: Arguments| Ok("Deployed.")).build()?;
    /// let deploy = deploy.with_resource("staging");
    /// # Ok::<(), haltable::BuildError>(())
    /// ```
    #[must_use]
    pub fn with_resource(self, resource: impl Into<String>) -> Self {
        Self { resource: Some(resource.into().into()), ..self }
    }

    /// Returns the tool's version, if it declares one.
    pub fn version(&self) -> Option<&str> {
        self.inner.definition.version.as_deref()
    }

    /// Returns the JSON Schema of the tool's arguments.
    pub fn parameters(&self) -> &Value {
        self.inner.definition.parameters.json()
    }

    /// Returns the JSON Schema of the tool's data, if it declares one.
    pub fn output_schema(&self) -> Option<&Value> {
        self.inner.definition.output_schema.as_ref()
    }

    /// Whether the tool declares this exposure.
    pub fn has_exposure(&self, exposure: Exposure) -> bool {
        self.inner.definition.exposures.contains(&exposure)
    }

    /// Whether the tool declares this hint.
    pub fn has_hint(&self, hint: Hint) -> bool {
        self.inner.definition.hints.contains(&hint)
    }

    /// Returns the tool's definition in the format of OpenAI's Chat Completions.
    pub fn function_definition(&self) -> Value {
        json!({
            "type": "function",
            "function": {
                "name": self.name(),
                "description": self.description(),
                "parameters": self.parameters(),
            },
        })
    }

    /// Returns about how long the JSON of [`function_definition`](Self::function_definition) is.
    pub(crate) fn definition_bytes(&self) -> usize {
        const FRAME: &str =
            r#"{"type":"function","function":{"name":"","description":"","parameters":}}"#;
        let parameters = self.inner.definition.parameters.json_bytes();
        FRAME.len() + self.name().len() + self.description().len() + parameters
    }

    /// Describes what a call with these validated arguments would do now, if the tool can show
    /// that.
    pub async fn preview(&self, arguments: &Value) -> Option<String> {
        self.preview_with(arguments, &ExecuteContext::default()).await
    }

    /// Like [`preview`](Self::preview), with the token and the values of `cx`.
    pub async fn preview_with(&self, arguments: &Value, cx: &ExecuteContext) -> Option<String> {
        self.preview_call(&ToolCall::new(self.name(), arguments.clone()), cx.env.clone()).await
    }

    /// Makes a call's preview. Dropping the future cancels it.
    pub(crate) async fn preview_call(&self, call: &ToolCall, env: CallEnv) -> Option<String> {
        let definition = self.inner.definition.clone();
        definition.preview.as_ref()?;

        let cancel_scope = env.cancel_scope.child();
        let _cancel_guard = cancel_scope.cancel_on_drop();
        let env =
            CallEnv { cancel_scope, approver: None, own_approver: None, listener: None, ..env };
        let call = call.clone();
        // The preview gets a task of its own, so that its clean-up runs even if this is dropped.
        tokio::spawn(async move { definition.preview(call, env).await }).await.ok()?
    }

    pub(super) fn from_definition(definition: ToolDefinition) -> Self {
        let definition = Arc::new(definition);
        let inner = ToolInner {
            actors: ToolActors::new(definition.clone()),
            definition,
            standalone_instances: Mutex::default(),
            id: Uuid::now_v7(),
        };
        Self { inner: Arc::new(inner), locale_index: 0, resource: None }
    }

    /// Returns an id that only this tool's clones share.
    pub(crate) fn id(&self) -> Uuid {
        self.inner.id
    }

    /// Returns what two handles share only if a model is told the same of both.
    pub(crate) fn identity(&self) -> (Uuid, usize) {
        (self.inner.id, self.locale_index)
    }

    pub(crate) fn path_arguments(&self) -> &PathArguments {
        &self.inner.definition.path_arguments
    }

    pub(crate) fn resolves_paths(&self) -> bool {
        self.inner.definition.resolve_paths.is_some()
    }

    pub(crate) async fn footprint(&self, call: &ToolCall, report: PathReport) -> Footprint {
        self.inner.definition.footprint(call, report).await
    }

    pub(crate) fn has_fingerprints(&self) -> bool {
        self.inner.definition.fingerprint.is_some()
    }

    pub(crate) async fn fingerprints(&self, call: &ToolCall) -> Fingerprints {
        self.inner.definition.fingerprints(call).await
    }

    pub(crate) fn is_client_tool(&self) -> bool {
        self.inner.definition.is_client_tool
    }

    /// Returns the tool's own timeout, which overrides its agent's.
    pub(crate) fn timeout(&self) -> Option<Duration> {
        self.inner.definition.timeout
    }

    /// Returns this tool and all that it declares that it calls, directly or not, each once.
    pub(crate) fn with_nested_tools(&self) -> Vec<Self> {
        let mut tools = vec![self.clone()];
        let mut next = 0;
        while let Some(caller) = tools.get(next).cloned() {
            for nested in &caller.inner.definition.nested_tools {
                if !tools.iter().any(|known| Arc::ptr_eq(&known.inner, &nested.inner)) {
                    tools.push(nested.clone());
                }
            }
            next += 1;
        }
        tools
    }

    /// Returns the arguments as the tool's own code sees them.
    pub(crate) fn own_arguments<'a>(&self, call: &'a ToolCall) -> Cow<'a, Value> {
        self.inner.definition.without_runtime_parameters(&call.arguments)
    }

    pub(crate) fn allows_background(&self) -> bool {
        self.inner.definition.background
    }

    pub(crate) fn adapted_parameters(&self, flavor: Flavor) -> &RawValue {
        self.inner.definition.parameters.adapted(flavor)
    }

    /// The same with other property names, if the provider's rule refuses any of them.
    pub(crate) fn renamed_parameters(&self, flavor: Flavor, rule: NameRule) -> Option<&Renamed> {
        self.inner.definition.parameters.renamed(flavor, rule)
    }

    pub(crate) fn validate(&self, call: &ToolCall) -> Result<(ToolCall, Nature), InvalidArguments> {
        self.inner.definition.validate(call)
    }

    /// Returns the error for a second tool with the same name as this one.
    pub(crate) fn duplicate_name_error(&self, second: &Self) -> BuildError {
        BuildError::new(format!(
            "two tools are named `{}`: one declared at {}, and one at {}; rename one of them",
            self.name(),
            self.inner.definition.declared_at,
            second.inner.definition.declared_at,
        ))
    }

    /// Returns the message for a name that none of `tools` has, with a hint at the right one.
    pub(crate) fn unknown_tool_message(name: &str, tools: &[Self]) -> String {
        let hint = hint(name, "tools", tools.iter().map(Self::name));
        format!("There is no tool `{}`. {hint}", truncate_for_message(name))
    }

    /// Hands a call to the tool's actor.
    pub(crate) fn dispatch(&self, call: DispatchedCall) {
        self.tell(ToolMsg::Call(Box::new(call)));
    }

    /// Starts to roll back the session's open transaction. The future completes when that is done.
    pub(crate) fn roll_back(&self, session: SessionId) -> impl Future<Output = ()> + use<> {
        let done = CancellationToken::new();
        self.tell(ToolMsg::RollBack(session, done.clone().drop_guard()));
        done.cancelled_owned()
    }

    /// Starts to close what the tool holds for a session. The future completes when that is done.
    pub(crate) fn release(&self, session: SessionId) -> impl Future<Output = ()> + use<> {
        let definition = &self.inner.definition;
        // Each clean-up holds a clone of the guard, so the token is cancelled after the last of
        // them.
        let done = CancellationToken::new();
        let done_guard = Arc::new(done.clone().drop_guard());

        if let Some(on_session_end) = &definition.on_session_end {
            spawn_cleanup(on_session_end(session), done_guard.clone());
        }
        if definition.factory.kind == HandlerKind::PerSession {
            if let Some(instance) = self.inner.standalone_instances.lock().remove(session) {
                // This instance is a toolbox's, which has no events and no model to tell.
                if instance.in_transaction() {
                    let tool = self.name();
                    tracing::warn!(
                        "The open transaction of {tool} was rolled back, because its session was closed."
                    );
                }
                spawn_cleanup(instance.close(), done_guard.clone());
            }
            self.tell(ToolMsg::Release(session, done_guard));
        }
        done.cancelled_owned()
    }

    fn tell(&self, message: ToolMsg) {
        let _ = self.inner.actors.current().tell(message).try_send();
    }
}

impl fmt::Debug for DynTool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DynTool").field("name", &self.name()).finish_non_exhaustive()
    }
}
