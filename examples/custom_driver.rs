//! A driver decides where a library tool does its work. This one gives code the lowest priority.

use haltable::model::{ScriptedModel, Turn};
use haltable::process::{Command, Exit, ProcessError};
use haltable::{Agent, ExecuteContext};
use haltable_tools::eval::{EvalAction, EvalDriver, EvalTool};

struct Polite;

impl EvalDriver for Polite {
    async fn run(
        &self,
        action: EvalAction,
        code: String,
        cx: &ExecuteContext,
    ) -> Result<Exit, ProcessError> {
        if action != EvalAction::Shell {
            return Ok(Exit::new(127, "", "Only shell code runs here."));
        }
        // `Command` streams the output, and ends the whole process tree on a cancel.
        Command::new("nice").args(["-n", "19", "sh", "-c", &code]).run(cx).await
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let model = ScriptedModel::from_fn(|request| match request.messages {
        [_prompt] => {
            Turn::call("eval_tool", serde_json::json!({"action": "shell", "code": "nice"}))
        }
        all => Turn::text(format!("The niceness is {}", all[all.len() - 1].text().trim())),
    });
    let agent = Agent::builder(model).tool(EvalTool::with_driver(Polite)).approve_all().build()?;
    println!("{}", agent.spawn().run("How nice are you?").await?.text);
    Ok(())
}
