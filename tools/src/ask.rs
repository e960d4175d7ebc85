//! `ask_tool`: lets the model ask its user a question, and wait for the answer.

use haltable::{
    BuildError, DynTool, ExecuteContext, Question, ToolError,
    tool::{IntoTool, Nature},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::operation_log::OperationLog;

/// Asks the session's user a question. The call's data is the answer.
///
/// The host learns of the question from the event `question_asked`, and answers it with
/// [`Command::result`](haltable::Command::result). The wait has no timeout.
///
/// ```
/// use haltable::{Agent, model::ScriptedModel};
/// use haltable_tools::ask::AskTool;
///
/// let agent = Agent::builder(ScriptedModel::new([])).tool(AskTool::new()).build();
/// assert!(agent.is_ok());
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct AskTool;

impl AskTool {
    /// Creates the tool.
    pub fn new() -> Self {
        Self
    }
}

impl IntoTool for AskTool {
    fn into_tool(self) -> Result<DynTool, BuildError> {
        DynTool::builder(ask)
            .name("ask_tool")
            .version(env!("CARGO_PKG_VERSION"))
            .nature(|_| Nature::reads().repeatable())
            .build()
    }
}

/// Asks the user a question, and gives you the answer. Use it when you cannot go on without
/// something that only the user knows or can decide.
#[derive(Deserialize, JsonSchema)]
struct Args {
    question: String,
    /// The answers that the user can choose from. Leave it out to allow any answer.
    choices: Option<Vec<String>>,
    /// A JSON Schema that the answer must match, in place of `choices`.
    schema: Option<Map<String, Value>>,
}

async fn ask(args: Args, cx: ExecuteContext) -> Result<(), ToolError> {
    let log = OperationLog::start("ask_tool", "ask", &cx);
    let mut question = Question::new(args.question).choices(args.choices.unwrap_or_default());
    // Models send an empty object for a parameter that they do not mean.
    question.schema = args.schema.filter(|schema| !schema.is_empty()).map(Value::Object);
    Ok(log.finish(cx.ask_user(question))?)
}
