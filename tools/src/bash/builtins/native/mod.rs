//! Commands that are implemented here, because bashkit's versions get common uses wrong.
//!
//! Each is an `async fn` that takes an [`Invocation`], and is listed in [`super::registry`].

pub mod bc;
pub mod chmod;
pub mod copy;
pub mod decimal;
pub mod diff;
#[cfg(fuzzing)]
pub mod fuzzing;
pub mod gzip;
pub mod head;
pub mod iconv;
pub mod join;
pub mod ls;
pub mod mkdir;
pub mod realpath;
pub mod rm;
pub mod seq;
pub mod sleep;
pub mod split;
pub mod stat;
pub mod tar;
pub mod tee;
pub mod tr;
pub mod yes;

mod entry;
mod error;
mod invocation;
mod paths;
mod units;

use std::sync::Arc;

use bashkit::{Command, CommandContext, CommandStatus, Error, async_trait};
use futures::future::BoxFuture;

use super::{
    Builtins,
    options::{self, Options},
    registry::CommandSpec,
};
use error::{CommandError, CommandResult, ErrorContext};
use invocation::Invocation;

/// The function that implements a native command.
pub type RunFn = for<'a> fn(&'a Invocation<'a>) -> BoxFuture<'a, CommandResult>;

/// Adapts a [`RunFn`] to bashkit's trait for commands.
pub(super) struct NativeCommand {
    pub spec: &'static CommandSpec,
    pub run: RunFn,
    pub builtins: Arc<Builtins>,
}

#[async_trait]
impl Command for NativeCommand {
    async fn execute(&self, cx: CommandContext<'_>) -> bashkit::Result<CommandStatus> {
        let name = cx.name;
        if options::is_help_or_version(cx.args) {
            let options = options::describe(self.option_spec());
            let help = format!("{name} of the virtual bash. {options}\n");
            cx.stdout.write_all(help.as_bytes()).await?;
            return Ok(CommandStatus::success());
        }

        match self.invoke(cx).await {
            Ok(exit_code) => Ok(CommandStatus::with_code(exit_code)),
            Err(CommandError::Interpreter(error)) => Err(error),
            Err(error) => {
                self.builtins.monitor.refuse(format!("{name}: {error}"));
                Err(Error::Cancelled)
            }
        }
    }
}

impl NativeCommand {
    fn option_spec(&self) -> &'static str {
        self.spec.options.unwrap_or_default()
    }

    /// Parses the arguments, runs the command, and returns its exit code.
    async fn invoke(&self, cx: CommandContext<'_>) -> CommandResult<i32> {
        let args = match cx.name {
            "chmod" => chmod::protect_mode_operand(cx.args),
            "tar" => tar::expand_old_style(cx.args),
            _ => cx.args.into(),
        };
        let options = Options::parse(self.option_spec(), &args)?;

        let call = Invocation::new(cx, options, &self.builtins);
        let result = (self.run)(&call).await;
        call.report_failure(result).await?;
        Ok(call.exit_code())
    }
}
