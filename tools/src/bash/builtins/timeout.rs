//! `timeout`, which replaces bashkit's because that one never waits for more than 300 seconds.

use std::time::Duration;

use bashkit::{Builtin, BuiltinContext, ExecResult, ExecutionPlan, SubCommand, async_trait};

use super::{
    is_builtin,
    native::sleep::parse_seconds,
    options::{self, Options},
};

pub(super) const OPTIONS: &str = "+ s|signal= k|kill-after=";
const USAGE: &str = "Usage: timeout DURATION COMMAND [ARGUMENT]...\n\
    DURATION is a number of seconds, or a number that ends in s, m, h or d.\n";
const USAGE_EXIT_CODE: i32 = 125;
/// The variable that marks the shell which [`in_own_shell`] starts.
const OWN_SHELL: &str = "_timeout_has_own_shell";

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
        if may_start_shell(name) && !cx.variables.contains_key(OWN_SHELL) {
            return Ok(Some(in_own_shell(cx)));
        }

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

fn may_start_shell(command: &str) -> bool {
    !is_builtin(command)
        || matches!(command, "env" | "find" | "nice" | "nohup" | "timeout" | "xargs")
}

/// Returns a plan that runs this `timeout` again in a new shell, which restores the caller's state.
///
/// A shell that times out is dropped, and would leave its own variables and folder to the caller.
fn in_own_shell(cx: &BuiltinContext<'_>) -> ExecutionPlan {
    let mut args = vec!["-c".into(), format!("{OWN_SHELL}=1; timeout \"$@\""), "timeout".into()];
    args.extend_from_slice(cx.args);
    let stdin = cx.stdin.cloned();
    let command = SubCommand { name: "/bin/bash".into(), args, stdin, assignments: Vec::new() };
    ExecutionPlan::Batch { commands: vec![command] }
}
