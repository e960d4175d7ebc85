//! `timeout`, which replaces bashkit's because that one never waits for more than 300 seconds.

use std::time::Duration;

use bashkit::{Builtin, BuiltinContext, ExecResult, ExecutionPlan, SubCommand, async_trait};

use super::{
    native::sleep::parse_seconds,
    options::{self, Options},
};

pub(super) const OPTIONS: &str = "+ s|signal= k|kill-after=";
const USAGE: &str = "Usage: timeout DURATION COMMAND [ARGUMENT]...\n\
    DURATION is a number of seconds, or a number that ends in s, m, h or d.\n";
const USAGE_EXIT_CODE: i32 = 125;

pub(super) struct Timeout;

#[async_trait]
impl Builtin for Timeout {
    async fn execution_plan(
        &self,
        cx: &BuiltinContext<'_>,
    ) -> bashkit::Result<Option<ExecutionPlan>> {
        let options = Options::parse(OPTIONS, cx.args).unwrap_or_default();
        let [interval, name, args @ ..] = &*options.operands else { return Ok(None) };
        let Some(seconds) = parse_seconds(interval) else { return Ok(None) };

        // An interval of 0 means no limit.
        let duration = Duration::try_from_secs_f64(seconds).ok().filter(|limit| !limit.is_zero());
        Ok(Some(ExecutionPlan::Timeout {
            duration: duration.unwrap_or(Duration::MAX),
            // With this flag, bashkit gives the exit code of a killed command.
            preserve_status: matches!(options.value("s"), Some("9" | "KILL" | "SIGKILL")),
            command: SubCommand {
                name: name.clone(),
                args: args.into(),
                stdin: cx.stdin.cloned(),
                assignments: Vec::new(),
            },
        }))
    }

    /// Prints the usage. bashkit calls this only if the arguments gave no plan.
    async fn execute(&self, cx: BuiltinContext<'_>) -> bashkit::Result<ExecResult> {
        if options::is_help_or_version(cx.args) {
            return Ok(ExecResult::ok(USAGE));
        }
        Ok(ExecResult::err(USAGE, USAGE_EXIT_CODE))
    }
}
