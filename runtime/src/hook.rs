//! Hooks, which run the host's code on each prompt, and around each request and call.

use std::{any::Any, fmt, sync::Arc};

use futures::future::BoxFuture;
use serde_json::Value;

use crate::{
    context::Extensions,
    error::{Halt, describe},
    model::{Reply, Request, ToolChoice},
    protocol::{CallId, CallResult, Message, RunId, SessionId, ToolCall},
    sys::panic::catch_panic,
    tool::DynTool,
};

/// Code that inspects what goes to and comes from the model and the tools. It may change or refuse
/// what it sees, or halt the run.
///
/// An agent's hooks run for its whole team, and for the calls that its tools make. They run in the
/// order in which they were added, after those of the agents below it, until one vetoes. A panic
/// counts as a refusal. On a cancel the hook's future is dropped, though `after_call` first gets
/// the grace period.
///
/// ```
/// use haltable::hook::{Draft, Hook, HookContext, Veto};
///
/// struct NoCardNumbers;
///
/// impl Hook for NoCardNumbers {
///     async fn before_request(&self, request: &mut Draft, _: &HookContext) -> Result<(), Veto> {
///         for message in &mut request.messages {
///             *message = message.map_text(|text| text.replace("4111 1111 1111 1111", "[card]"));
///         }
///         Ok(())
///     }
/// }
///
/// # #[tokio::main] async fn main() {
/// // A hook can be tested without an agent.
/// let mut request = Draft::new(["Charge 4111 1111 1111 1111.".into()]);
/// NoCardNumbers.before_request(&mut request, &HookContext::default()).await.unwrap();
/// assert_eq!(request.messages[0].text(), "Charge [card].");
/// # }
/// ```
#[allow(unused_variables)]
pub trait Hook: Send + Sync + 'static {
    /// Runs on each prompt and steer that is sent to the session, before it is stored. A change
    /// is permanent. The hook starts inside the session, so it must not block its thread.
    ///
    /// After a veto nothing is stored, and the sender gets [`Error::Vetoed`](crate::Error::Vetoed).
    /// With a halt, a [`Run`](crate::Run) ends as halted instead, and so does a steered run.
    fn before_prompt(
        &self,
        prompt: &mut Message,
        cx: &HookContext,
    ) -> impl Future<Output = Result<(), Veto>> + Send {
        async { Ok(()) }
    }

    /// Runs before each request, and on the messages that are about to be summarised. A change
    /// applies to this request only.
    ///
    /// A refusal fails the run. After any veto, the model is never sent the user's latest messages.
    fn before_request(
        &self,
        request: &mut Draft,
        cx: &HookContext,
    ) -> impl Future<Output = Result<(), Veto>> + Send {
        async { Ok(()) }
    }

    /// Runs on each complete reply, before it is recorded. The reply's text has been streamed by
    /// then, unless the agent was built [`without_deltas`](crate::AgentBuilder::without_deltas).
    ///
    /// After a veto the reply is dropped. On a refusal the model is told why, and tries again.
    fn after_request(
        &self,
        reply: &mut Reply,
        cx: &HookContext,
    ) -> impl Future<Output = Result<(), Veto>> + Send {
        async { Ok(()) }
    }

    /// Runs on each valid call, before the rules and approval. Changed arguments are validated
    /// again.
    ///
    /// A structured answer is a call too, of the tool `final_answer`. A refused call is denied. A
    /// halt takes effect before any call of the batch has started.
    fn before_call(
        &self,
        tool: &str,
        arguments: &mut Value,
        cx: &HookContext,
    ) -> impl Future<Output = Result<(), Veto>> + Send {
        async { Ok(()) }
    }

    /// Runs on the result of each call that was started, before it is recorded. That includes a
    /// client's result and a sub-agent's answer. The result's status cannot be changed.
    ///
    /// After a veto, the reason replaces everything that the tool returned.
    fn after_call(
        &self,
        call: &ToolCall,
        result: &mut CallResult,
        cx: &HookContext,
    ) -> impl Future<Output = Result<(), Veto>> + Send {
        async { Ok(()) }
    }
}

/// A request that has not been sent yet.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[doc(alias = "request")]
pub struct Draft {
    /// The system prompt.
    pub instructions: String,
    /// The conversation. A call that is left without its result gets the result `unknown`.
    pub messages: Vec<Message>,
    /// The tools that are offered. A model may call a tool that is not listed here, so use a rule
    /// to forbid one.
    pub tools: Vec<DynTool>,
    /// Whether the model must call a tool.
    pub tool_choice: ToolChoice,
}

impl Draft {
    /// Creates a request with these messages, and with no instructions or tools, to test a hook.
    pub fn new(messages: impl IntoIterator<Item = Message>) -> Self {
        Self {
            instructions: String::new(),
            messages: messages.into_iter().collect(),
            tools: Vec::new(),
            tool_choice: ToolChoice::Auto,
        }
    }

    /// Returns the hooks' draft of a request if there is one, and otherwise the request.
    pub(crate) fn or<'a>(draft: Option<&'a Self>, request: Request<'a>) -> Request<'a> {
        match draft {
            Some(Self { instructions, messages, tools, tool_choice }) => {
                Request { instructions, messages, tools, tool_choice, ..request }
            }
            None => request,
        }
    }
}

/// The session, run, agent and call for which a hook is called, and the host's values.
///
/// The default context has fresh ids and no values, and serves to test a hook.
#[derive(Clone)]
pub struct HookContext {
    pub(crate) session: SessionId,
    pub(crate) root_session: SessionId,
    pub(crate) run: RunId,
    pub(crate) agent_name: Option<Arc<str>>,
    pub(crate) call: Option<CallId>,
    pub(crate) extensions: Extensions,
}

impl Default for HookContext {
    fn default() -> Self {
        let session = SessionId::new();
        Self {
            session,
            root_session: session,
            run: RunId::new(),
            agent_name: None,
            call: None,
            extensions: Extensions::default(),
        }
    }
}

/// Setting up a test.
impl HookContext {
    /// Sets the name that [`agent_name`](Self::agent_name) returns.
    #[must_use]
    pub fn with_agent_name(self, name: &str) -> Self {
        Self { agent_name: Some(name.into()), ..self }
    }

    /// Sets the id that [`call_id`](Self::call_id) returns.
    #[must_use]
    pub fn with_call_id(self, call: CallId) -> Self {
        Self { call: Some(call), ..self }
    }

    /// Adds a value for [`value`](Self::value) to find.
    #[must_use]
    pub fn with_value(mut self, value: impl Any + Send + Sync) -> Self {
        self.extensions.insert(value);
        self
    }
}

impl HookContext {
    /// Returns the session's id. A sub-agent has a session id of its own.
    pub fn session_id(&self) -> SessionId {
        self.session
    }

    /// Returns the id of the session that the host has opened, even in a sub-agent.
    pub fn root_session_id(&self) -> SessionId {
        self.root_session
    }

    /// Returns the name of the sub-agent or handoff target that is at work, or `None` for the root.
    pub fn agent_name(&self) -> Option<&str> {
        self.agent_name.as_deref()
    }

    /// Returns the call's id in `before_call` and `after_call`, and otherwise `None`.
    pub fn call_id(&self) -> Option<CallId> {
        self.call
    }

    /// Returns the run's id.
    pub fn run_id(&self) -> RunId {
        self.run
    }

    /// Returns the host's value of this type, if there is one.
    pub fn value<T: Any>(&self) -> Option<&T> {
        self.extensions.get()
    }
}

impl fmt::Debug for HookContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HookContext").field("run", &self.run).finish_non_exhaustive()
    }
}

/// A hook's objection to what it was shown.
///
/// With `?` or `into()`, a [`Halt`] becomes a halt, and any other error or string a refusal.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "rejection")]
pub enum Veto {
    /// Refuses this prompt, request, reply, call or result, for the given reason.
    Refuse(String),
    /// Halts the run with this message.
    Halt(String),
}

impl<E: Into<Box<dyn std::error::Error + Send + Sync>>> From<E> for Veto {
    fn from(error: E) -> Self {
        let error = error.into();
        match Halt::find(&*error) {
            Some(message) => Self::Halt(message.into()),
            None => Self::Refuse(describe(&*error)),
        }
    }
}

/// A point at which hooks run, with what they are given there.
pub(crate) enum HookPoint<'a> {
    BeforePrompt(&'a mut Message),
    BeforeRequest(&'a mut Draft),
    AfterRequest(&'a mut Reply),
    BeforeCall(&'a str, &'a mut Value),
    AfterCall(&'a ToolCall, &'a mut CallResult),
}

/// Hooks, in the order in which they run.
#[derive(Clone, Default)]
pub(crate) struct Hooks(Vec<Arc<dyn DynHook>>);

impl Hooks {
    pub fn push(&mut self, hook: impl Hook) {
        self.0.push(Arc::new(hook));
    }

    /// Adds `later` hooks at the end. A hook that is in both lists runs only in its later place.
    pub fn extend(&mut self, later: &Self) {
        self.0.retain(|own| !later.0.iter().any(|hook| Arc::ptr_eq(own, hook)));
        self.0.extend(later.0.iter().cloned());
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Runs the hooks in order, and stops at the first veto.
    pub async fn run(&self, mut point: HookPoint<'_>, cx: &HookContext) -> Result<(), Veto> {
        for hook in &self.0 {
            match catch_panic(hook.run(&mut point, cx)).await {
                Ok(verdict) => verdict?,
                Err(panic) => return Err(Veto::Refuse(format!("A hook panicked: {panic}"))),
            }
        }
        Ok(())
    }
}

/// The dyn-compatible form of [`Hook`].
trait DynHook: Send + Sync {
    fn run<'a>(
        &'a self,
        point: &'a mut HookPoint<'_>,
        cx: &'a HookContext,
    ) -> BoxFuture<'a, Result<(), Veto>>;
}

impl<H: Hook> DynHook for H {
    fn run<'a>(
        &'a self,
        point: &'a mut HookPoint<'_>,
        cx: &'a HookContext,
    ) -> BoxFuture<'a, Result<(), Veto>> {
        Box::pin(async move {
            match point {
                HookPoint::BeforePrompt(prompt) => self.before_prompt(prompt, cx).await,
                HookPoint::BeforeRequest(request) => self.before_request(request, cx).await,
                HookPoint::AfterRequest(reply) => self.after_request(reply, cx).await,
                HookPoint::BeforeCall(tool, arguments) => {
                    self.before_call(tool, arguments, cx).await
                }
                HookPoint::AfterCall(call, result) => self.after_call(call, result, cx).await,
            }
        })
    }
}
