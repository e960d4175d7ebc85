//! The builtins whose recursion bashkit does not limit. An overflow of the stack would abort the host.

use bashkit::{
    Bash, BashBuilder, Command, CommandContext, CommandStatus, ExecOptions, async_trait,
    hooks::ToolEvent,
};

/// These go a level deeper for each operator among their arguments.
const NESTING: [&str; 4] = ["[", "expr", "find", "test"];
const MAX_OPERATORS: usize = 2000;
/// The longest line of `bc`, which goes a level deeper for each `(` or `-` in it.
const MAX_LINE_BYTES: usize = 64 * 1024;

/// Puts a limit on `bc`. None can be put on `jq` and `yq`, whose filters build values of any depth,
/// so they are left out unless the host has asked for them.
pub(super) fn restrict(builder: BashBuilder, has_jq: bool) -> BashBuilder {
    builder.builtin_filter(move |name| has_jq || !matches!(name, "jq" | "yq")).command("bc", Bc)
}

pub(super) fn is_too_deep(ToolEvent { name, args }: &ToolEvent) -> bool {
    let is_operator = |arg: &&String| arg.starts_with(['(', '!', ',', '-']);
    NESTING.contains(&name.as_str()) && args.iter().filter(is_operator).count() > MAX_OPERATORS
}

/// Checks the input of bashkit's `bc`, which a hook cannot see.
struct Bc;

#[async_trait]
impl Command for Bc {
    async fn execute(&self, cx: CommandContext<'_>) -> bashkit::Result<CommandStatus> {
        let mut input = Vec::new();
        while let Some(chunk) = cx.stdin.read_chunk().await? {
            input.extend(chunk);
        }
        let lines = input.split(|byte| *byte == b'\n').map(<[u8]>::len);
        if lines.chain([cx.args.join(" ").len()]).any(|length| length > MAX_LINE_BYTES) {
            let fault = format!("bc: a line is over {MAX_LINE_BYTES} bytes; split it\n");
            cx.stderr.write_all(fault.as_bytes()).await?;
            return Ok(CommandStatus::with_code(1));
        }
        let options = ExecOptions::new().positional(cx.args).stdin(input);
        let ran = Bash::new().exec_with_options(r#"bc "$@""#, options).await?;
        cx.stdout.write_all(ran.stdout.as_bytes()).await?;
        cx.stderr.write_all(ran.stderr.as_bytes()).await?;
        Ok(CommandStatus::with_code(ran.exit_code))
    }
}
