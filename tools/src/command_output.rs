//! Turns the exit of a command into the result of `bash_tool` or `eval_tool`.

use haltable::{
    ToolError,
    process::{Exit, ProcessError},
    tool::Output,
};
use schemars::JsonSchema;
use serde::Serialize;

// The data of the result. A doc comment here would become part of the tools' output schema.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Data<'a> {
    stdout: &'a str,
    stderr: &'a str,
    exit_code: i32,
}

/// Converts a command's outcome into a tool's result. A command that ran to its end is `ok`,
/// whatever its exit code. One that was stopped is an error, but keeps its output.
pub(crate) fn result(outcome: Result<Exit, ProcessError>) -> Result<Output, ToolError> {
    match outcome {
        Ok(exit) => Ok(output(&exit)?.text(exit.text()).metadata("exit_code", exit.code)),
        Err(ProcessError::Stopped(exit)) => {
            // The text stays empty, because the runtime shows the model what was streamed.
            let partial = output(&exit)?.text("");
            Err(ToolError::from(ProcessError::Stopped(exit)).with_output(partial))
        }
        Err(error @ (ProcessError::Lost | ProcessError::HostFrozen)) => {
            Err(ToolError::from(error).unconfirmed())
        }
        Err(error) => Err(error.into()),
    }
}

fn output(Exit { stdout, stderr, code, .. }: &Exit) -> serde_json::Result<Output> {
    serde_json::to_value(Data { stdout, stderr, exit_code: *code }).map(Output::new)
}
