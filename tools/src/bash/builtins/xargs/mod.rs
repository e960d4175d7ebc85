//! `xargs`, which replaces bashkit's because that one exits with the code of its last command.
//!
//! A builtin can have bashkit run commands, but cannot see their exit codes. So this one writes the
//! commands into a script, and has a new shell run that. Like the real `xargs`, that shell has only
//! the caller's exported variables.

pub(super) mod command_lines;

use bashkit::{
    Builtin, BuiltinContext, ExecResult, ExecutionPlan, SubCommand, async_trait, normalize_path,
};

use super::{
    native::chmod::EXECUTE_BITS,
    options::{self, Options},
};
use command_lines::CommandLines;

pub(super) const OPTIONS: &str =
    "+ 0|null d|delimiter= I= L= n|max-args= P|max-procs= r|no-run-if-empty t";
/// The folders that are searched for a program if `PATH` is not set.
const DEFAULT_PATH: &str = "/bin:/usr/bin";

pub(super) struct Xargs;

#[async_trait]
impl Builtin for Xargs {
    async fn execution_plan(
        &self,
        cx: &BuiltinContext<'_>,
    ) -> bashkit::Result<Option<ExecutionPlan>> {
        if options::is_help_or_version(cx.args) {
            return Ok(None);
        }

        let options = Options::parse(OPTIONS, cx.args).unwrap_or_default();
        let lines = CommandLines::build(&options, cx.stdin_bytes().unwrap_or_default());
        let name = lines.commands.first().map(|words| words[0].as_str());
        let script = if let Some(name) = name
            && let Err(failure) = find_program(name, cx).await
        {
            failure
        } else {
            write_script(&lines, &options)
        };

        // The script comes on stdin, because the monitor would take an argument for the user's data.
        let command = SubCommand {
            name: "/bin/bash".into(),
            args: Vec::new(),
            stdin: Some(script.into()),
            assignments: Vec::new(),
        };
        Ok(Some(ExecutionPlan::Batch { commands: vec![command] }))
    }

    /// Prints the help. bashkit calls this only if the arguments gave no plan.
    async fn execute(&self, _: BuiltinContext<'_>) -> bashkit::Result<ExecResult> {
        Ok(ExecResult::ok(format!("xargs of the virtual bash. {}\n", options::describe(OPTIONS))))
    }
}

/// Looks for a program as `execvp` does. The error is a script that reports why it cannot run.
async fn find_program(name: &str, cx: &BuiltinContext<'_>) -> Result<(), String> {
    let search_path = cx.env.get("PATH").or(cx.variables.get("PATH"));
    let search_path = search_path.map_or(DEFAULT_PATH, String::as_str);
    let folders = match name {
        "" => Vec::new(),
        _ if name.contains('/') => vec!["."],
        _ => search_path.split(':').collect(),
    };

    let (mut reason, mut exit_code) = ("No such file or directory", 127);
    for folder in folders {
        let path = normalize_path(&cx.cwd.join(folder).join(name));
        let Ok(metadata) = cx.fs.stat(&path).await else { continue };
        if metadata.file_type.is_file() && metadata.mode & EXECUTE_BITS != 0 {
            return Ok(());
        }
        (reason, exit_code) = ("Permission denied", 126);
    }
    Err(fail(&format!("{name}: {reason}"), exit_code))
}

/// Writes a script that runs the commands, and exits with 123 if any of them has failed.
pub(super) fn write_script(lines: &CommandLines, options: &Options) -> String {
    let name = options.operands.first().map_or("", String::as_str);
    let abort = fail(&format!("{name}: exited with status 255; aborting"), 124);
    let mut script = format!(
        "_xargs_check() {{ case $? in 0) ;; 255) {abort} ;; *) _xargs_code=123 ;; esac; }}\n"
    );

    for words in &lines.commands {
        if options.has("t") {
            let shown: Vec<_> = words.iter().map(|word| quote_if_needed(word)).collect();
            script += &format!("echo {} >&2\n", quote(&shown.join(" ")));
        }
        for word in words {
            script += &quote(word);
            script += " ";
        }
        script += "< /dev/null; _xargs_check\n";
    }

    match &lines.error {
        Some(message) => script + &fail(message, 1),
        None => script + "exit ${_xargs_code:-0}",
    }
}

/// Returns the commands that print a message and exit. As in GNU's `xargs`, the code of an earlier
/// failure takes precedence.
fn fail(message: &str, exit_code: i32) -> String {
    format!("echo {} >&2; exit ${{_xargs_code:-{exit_code}}}", quote(&format!("xargs: {message}")))
}

fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

fn quote_if_needed(word: &str) -> String {
    let is_plain = |character: char| character.is_alphanumeric() || "%+,-./:@_".contains(character);
    if !word.is_empty() && word.chars().all(is_plain) { word.into() } else { quote(word) }
}
