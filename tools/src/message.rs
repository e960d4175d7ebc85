//! `message_tool`: lets the model write to the user's other sessions.

use haltable::{
    BuildError, DynTool, ExecuteContext, ToolError,
    tool::{IntoTool, Nature, Output},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::operation_log::OperationLog;

/// Sends a message to another stored session of the same user, and can wait for its answer. It
/// needs no approval, and the receiver works under its own rules.
///
/// ```
/// use haltable::{Agent, model::ScriptedModel};
/// use haltable_tools::message::MessageTool;
///
/// let agent = Agent::builder(ScriptedModel::new([])).tool(MessageTool::new()).build();
/// assert!(agent.is_ok());
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct MessageTool;

impl MessageTool {
    /// Creates the tool.
    pub fn new() -> Self {
        Self
    }
}

impl IntoTool for MessageTool {
    fn into_tool(self) -> Result<DynTool, BuildError> {
        DynTool::builder(call)
            .name("message_tool")
            .version(env!("CARGO_PKG_VERSION"))
            .validate(Args::validate)
            .nature(Args::nature)
            .build()
    }
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Action {
    Send,
    List,
}

/// Sends a message to another agent's session. `list` gives the names that you can send to.
#[derive(Deserialize, JsonSchema)]
struct Args {
    action: Action,
    /// The name of the session.
    #[schemars(extend("x-haltable-actions" = [Action::Send]))]
    to: Option<String>,
    /// The other agent cannot see this conversation, so say all that it needs to know.
    #[schemars(extend("x-haltable-actions" = [Action::Send]))]
    text: Option<String>,
    /// Set it to true to get the other agent's answer.
    #[schemars(extend("x-haltable-actions" = [Action::Send]))]
    wait: Option<bool>,
}

impl Args {
    fn validate(&self) -> Result<(), ToolError> {
        match self.action {
            Action::Send if self.to.is_none() || self.text.is_none() => {
                Err(r#"The action "send" needs `to` and `text`."#.into())
            }
            _ => Ok(()),
        }
    }

    fn nature(&self) -> Nature {
        match self.action {
            // The message's id comes from the call's, so a repeat is not delivered again.
            Action::Send => Nature::default().repeatable(),
            Action::List => Nature::reads().repeatable(),
        }
    }
}

async fn call(args: Args, cx: ExecuteContext) -> Result<Output, ToolError> {
    let log = OperationLog::start("message_tool", args.action, &cx);
    log.finish(match args.action {
        Action::Send => send(args, &cx).await,
        Action::List => list(&cx).await,
    })
}

async fn send(args: Args, cx: &ExecuteContext) -> Result<Output, ToolError> {
    let to = args.to.unwrap_or_default();
    let text = args.text.unwrap_or_default();
    if args.wait == Some(true) {
        cx.ask_session(&to, text).await?;
        // The answer takes the place of this output.
        return Ok(Output::new(()));
    }

    cx.send_message(&to, text).await?;
    Ok(Output::new(format!("The message to {to:?} is sent. Without `wait`, you get no answer.")))
}

async fn list(cx: &ExecuteContext) -> Result<Output, ToolError> {
    let names = cx.peers().await?;
    let text = if names.is_empty() {
        "There is no other named session to send to.".into()
    } else {
        format!("You can send to: {}", json!(names))
    };
    Ok(Output::new(json!({"sessions": names})).text(text))
}
