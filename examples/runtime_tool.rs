//! A tool declared at run time, and called with no agent. Its arguments are still validated.

use haltable::DynTool;
use haltable::tool::{Arguments, ParamType};
use serde_json::json;

#[tokio::main]
async fn main() -> Result<(), haltable::BuildError> {
    let repeat = async |args: Arguments| {
        let times = args.get("times").and_then(|times| times.as_u64()).unwrap_or(2);
        Ok(args["word"].as_str().unwrap_or_default().repeat(times.min(100) as usize))
    };
    let tool = DynTool::declare("repeat", repeat)
        .description("Repeats a word.")
        .param("word", ParamType::String, "What to repeat.")
        .optional_param("times", ParamType::Integer, "Twice, unless given.")
        .build()?;

    // The quoted number is mended. The misspelt key is explained.
    for arguments in [json!({"word": "ha", "times": "3"}), json!({"wrod": "ha"})] {
        let result = tool.call(arguments).await;
        println!("{}: {}", result.status, result.output);
    }
    Ok(())
}
