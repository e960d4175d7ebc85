//! The shell's commands: those of bashkit that are known to work, and replacements for others.
//!
//! [`registry`] lists them all. Each one is used as bashkit has it, or is [`wrapped`] in a check of
//! its input, or has a [`native`] implementation.

mod arguments;
mod byte_text;
#[cfg(fuzzing)]
mod fuzzing;
mod inputs;
mod native;
mod options;
mod printf;
mod registry;
mod sed_script;
mod timeout;
mod wrapped;
mod xargs;

use std::sync::Arc;

use bashkit::{BashBuilder, ExecutionLimits, MemoryLimits, SessionLimits, hooks::HookAction};

use super::{locale::Locale, monitor::Monitor};
#[cfg(fuzzing)]
pub(super) use fuzzing::{fuzz_command, fuzz_word};
pub(super) use inputs::{edits_in_place, input_files};
use native::NativeCommand;
use registry::{COMMANDS, CommandSpec, Implementation};
use wrapped::WrappedBuiltin;

pub(super) fn is_builtin(name: &str) -> bool {
    registry::find(name).is_some()
}

/// The state that the commands of one call share.
pub(super) struct Builtins {
    pub monitor: Arc<Monitor>,
    pub execution_limits: ExecutionLimits,
    pub memory_limits: MemoryLimits,
    pub user: String,
    pub has_yq: bool,
    /// See [`Locale::predict`].
    pub predicted_locale: Locale,
}

impl Builtins {
    /// Gives an interpreter the call's limits and all of the commands.
    pub fn install(self: &Arc<Self>, builder: BashBuilder) -> BashBuilder {
        self.install_commands(self.apply_limits(builder), None)
    }

    fn apply_limits(&self, builder: BashBuilder) -> BashBuilder {
        builder
            .limits(self.execution_limits.clone())
            .memory_limits(self.memory_limits.clone())
            .session_limits(SessionLimits::unlimited())
    }

    /// Installs every command, but leaves the one named by `except` as bashkit has it.
    fn install_commands(
        self: &Arc<Self>,
        mut builder: BashBuilder,
        except: Option<&str>,
    ) -> BashBuilder {
        let has_yq = self.has_yq;
        let is_enabled = move |name: &str| has_yq || name != "yq";
        for spec in COMMANDS {
            for name in spec.names() {
                if is_enabled(name) && Some(name) != except {
                    builder = self.install_command(builder, name, spec);
                }
            }
        }

        let builtins = self.clone();
        builder.builtin_filter(move |name| is_enabled(name) && is_builtin(name)).before_tool(
            Box::new(move |mut event| {
                let monitor = &builtins.monitor;
                monitor.note_command(&event.name, &event.args);
                if let Err(error) = arguments::prepare(&event.name, &mut event.args, &builtins) {
                    monitor.refuse(format!("{}: {error}", event.name));
                }
                // After a refusal, the interpreter stops before it runs the command.
                HookAction::Continue(event)
            }),
        )
    }

    fn install_command(
        self: &Arc<Self>,
        builder: BashBuilder,
        name: &'static str,
        spec: &'static CommandSpec,
    ) -> BashBuilder {
        let builtins = self.clone();
        match spec.implementation {
            Implementation::Bashkit => builder,
            Implementation::WrappedInCLocale if self.predicted_locale == Locale::Utf8 => builder,
            Implementation::WrappedInCLocale => {
                builder.command(name, WrappedBuiltin { name, spec, builtins })
            }
            Implementation::Wrapped => {
                builder.builtin(name, Box::new(WrappedBuiltin { name, spec, builtins }))
            }
            Implementation::Timeout => builder.builtin(name, Box::new(timeout::Timeout)),
            Implementation::Xargs => builder.builtin(name, Box::new(xargs::Xargs)),
            Implementation::Native(run) => {
                builder.command(name, NativeCommand { spec, run, builtins })
            }
        }
    }
}
