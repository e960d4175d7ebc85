//! The command line of each language's interpreter.
//!
//! Each interpreter reads all of its code from stdin, so the code itself finds stdin empty. As an
//! argument the code would be limited in size, and a `pkill -f` in it would match its own text.

use super::driver::EvalAction;

pub(super) struct Interpreter {
    pub program: &'static str,
    /// The program to run if `program` is not installed.
    pub fallback: Option<&'static str>,
    pub args: &'static [&'static str],
}

impl From<EvalAction> for Interpreter {
    fn from(action: EvalAction) -> Self {
        match action {
            EvalAction::Shell => Self {
                program: "bash",
                fallback: Some("/bin/sh"),
                args: &["-c", r#"eval "$HALTABLE_SHELL_SETUP"; eval "$(command -p cat)""#],
            },
            EvalAction::Python => Self { program: "python3", fallback: None, args: &["-u", "-"] },
            EvalAction::Ruby => Self {
                program: "ruby",
                fallback: None,
                args: &[
                    "-Eutf-8",
                    "-e",
                    "$stdout.sync = true; eval($stdin.read, TOPLEVEL_BINDING, $0)",
                ],
            },
        }
    }
}
