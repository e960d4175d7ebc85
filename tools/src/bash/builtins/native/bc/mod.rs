//! `bc`, the calculator for numbers of any size.

mod ast;
pub mod evaluator;
pub mod parser;

use super::{CommandResult, Invocation};
use evaluator::Evaluator;

/// The source of the functions that `-l` defines.
const MATH_LIBRARY: &str = include_str!("library.bc");
const DEFAULT_LINE_LENGTH: usize = 70;

pub async fn bc(call: &Invocation<'_>) -> CommandResult {
    let source = read_source(call).await?;
    let program = parser::parse_program(&source).map_err(|error| error.to_string())?;

    let line_length = call.cx.env.get("BC_LINE_LENGTH").and_then(|length| length.parse().ok());
    let line_length = line_length.unwrap_or(DEFAULT_LINE_LENGTH);
    let mut evaluator = Evaluator::new(&call.builtins.monitor, line_length);
    let result = evaluator.run(&program);

    // What the program printed before an error is still shown.
    call.print(evaluator.output).await?;
    result.map_err(|error| error.to_string().into())
}

/// Joins the library, the operands' files and stdin into one program.
async fn read_source(call: &Invocation<'_>) -> CommandResult<String> {
    let mut source = String::new();
    if call.options.has("l") {
        source += MATH_LIBRARY;
    }
    for name in call.options.operands.iter().map(String::as_str).chain(["-"]) {
        source += &String::from_utf8_lossy(&call.read(name).await?);
        source += "\n";
    }
    Ok(source)
}
