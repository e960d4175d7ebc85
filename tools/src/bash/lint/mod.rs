//! Reads a script before it runs, and finds the shell syntax that bashkit would get wrong.

mod ast;
mod braces;
mod expansions;
mod outputs;
mod redirects;
mod stdin;
mod values;

use std::collections::{HashMap, HashSet};

use bashkit::parser::{
    Command, CompoundCommand, FunctionDef, ListOperator, RedirectKind, SimpleCommand, WordPart,
};

use super::{
    builtins,
    doubts::{Doubts, Fact},
    error::Unsupported,
    escapes,
    patterns::{LazyRegex, compile},
};
use expansions::ExpansionCheck;
pub(super) use expansions::LengthLimit;
pub(super) use outputs::Redirection;
pub(super) use values::{UNKNOWN, Values};

/// The size past which bashkit silently skips or truncates an expansion.
const MAX_EXPANSION_BYTES: u64 = 10 << 20;

/// The functions that earlier calls have defined, by name.
pub(super) type Functions = HashMap<String, FunctionDef>;

/// Where a script comes from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    /// The script is the text of the call.
    Call,
    /// The script runs in the current shell, as with `eval`, `source` or `trap`.
    SameShell,
    /// The script runs in a shell of its own, as with `bash -c` or `./script`.
    NewShell,
}

/// What the monitor has to watch while the script runs.
#[derive(Default)]
pub(super) struct Findings {
    /// The files that the script may execute by their paths or through `PATH`.
    pub script_paths: Vec<String>,
    /// Whether the script has a command whose name is known only at run time.
    pub has_unknown_command: bool,
    /// Whether the input of `grep` has to be checked, even if the script mentions no locale. That is so
    /// for `grep -a`, and for code outside the script's text, which may choose any locale.
    pub needs_wrapped_grep: bool,
    /// Whether the script reads the stdin that it inherits.
    pub reads_stdin: bool,
    /// The names of the commands and scripts whose use of stdin the lint has accounted for.
    pub known_readers: HashSet<String>,
    pub redirections: Vec<Redirection>,
    /// The paths with `..` that the shell itself opens or expands.
    pub parent_paths: Vec<String>,
    pub length_limits: Vec<LengthLimit>,
    /// Whether the script has a background job, or a stage of a pipeline that may never end.
    wants_concurrency: bool,
    /// Whether the script pipes into a loop, a group, a function or another script.
    pub pipes_into_shell_code: bool,
}

/// What the checks know about the functions and the variables that a script uses.
struct Scope<'a> {
    /// The bodies of the functions of this script and of earlier calls.
    functions: HashMap<&'a str, &'a Command>,
    values: &'a Values,
}

impl<'a> Scope<'a> {
    /// Returns the commands inside a group, a loop or a called function, at any depth.
    fn nested<'b>(&self, command: &'b Command) -> Vec<&'b Command>
    where
        'a: 'b,
    {
        let body = ast::command_name(command).and_then(|name| self.functions.get(name).copied());
        self.with_nested(ast::children(command).into_iter().chain(body).collect())
    }

    /// Returns the commands, those inside them, and those of the functions that they call by name.
    fn with_nested<'b>(&self, mut pending: Vec<&'b Command>) -> Vec<&'b Command>
    where
        'a: 'b,
    {
        let mut all = Vec::new();
        let mut called = HashSet::new();
        while let Some(next) = pending.pop() {
            for command in ast::descendants(next) {
                all.push(command);
                let name = ast::command_name(command).filter(|name| called.insert(*name));
                pending.extend(name.and_then(|name| self.functions.get(name).copied()));
            }
        }
        all
    }

    /// Whether a command runs code that is neither a builtin nor a known function.
    fn is_opaque(&self, command: &SimpleCommand) -> bool {
        let Some(name) = ast::literal(&command.name) else {
            return ast::is_computed(&command.name);
        };
        let is_known = builtins::is_builtin(name)
            || self.functions.contains_key(name)
            || matches!(
                name,
                "" | "builtin" | "command" | "declare" | "exec" | "getopts" | "let" | "typeset"
            );
        !is_known || matches!(name, "." | "eval" | "source")
    }
}

/// Lints a script, and adds to the `values` and the `doubts` of its call.
///
/// A syntax error is not refused, because the interpreter reports that itself.
pub(super) fn check(
    text: &str,
    origin: Origin,
    functions: &Functions,
    values: &mut Values,
    doubts: &mut Doubts,
) -> Result<Findings, Unsupported> {
    check_escapes(text)?;
    let script = &ast::parse(text).commands;
    let commands = &reachable_commands(script, functions);
    values.learn(commands, origin);
    note_facts(commands, values, doubts);

    let defined = commands.iter().filter_map(|command| match command {
        Command::Function(function) => Some(function),
        _ => None,
    });
    let bodies =
        functions.values().chain(defined).map(|function| (&*function.name, &*function.body));
    let scope = Scope { functions: bodies.collect(), values };

    let mut findings = Findings {
        reads_stdin: stdin::check(script, commands, origin, &scope, doubts)?,
        known_readers: stdin::known_readers(commands, &scope),
        ..Findings::default()
    };
    redirects::check(script, origin, &scope)?;
    let length_limits = &mut findings.length_limits;
    ExpansionCheck { script, commands, origin, values, doubts, length_limits }.run()?;
    commands.iter().try_for_each(|command| findings.visit(command, &scope))?;
    Ok(findings)
}

/// Returns all commands of the script, and of those `functions` of earlier calls that it might call.
fn reachable_commands<'a>(script: &'a [Command], functions: &'a Functions) -> Vec<&'a Command> {
    let mut all = Vec::new();
    let mut unvisited_functions: HashMap<_, _> =
        functions.iter().map(|(name, function)| (name.as_str(), &*function.body)).collect();
    let mut pending: Vec<_> = script.iter().rev().collect();

    while let Some(next) = pending.pop() {
        for command in ast::descendants(next) {
            all.push(command);
            let Command::Simple(simple) = command else { continue };

            let words = simple.args.iter().chain([&simple.name]).filter_map(ast::literal);
            pending.extend(words.filter_map(|word| unvisited_functions.remove(word)));
            // A name that is computed at run time could be that of any function.
            if ast::is_computed(&simple.name) {
                pending.extend(unvisited_functions.drain().map(|(_, body)| body));
            }
        }
    }
    all
}

/// Notes the facts that the text of the `commands` reveals.
fn note_facts(commands: &[&Command], values: &Values, doubts: &mut Doubts) {
    for (name, value) in values.all() {
        doubts.note_variable(name, value);
    }
    for part in commands.iter().copied().flat_map(ast::word_parts) {
        if matches!(part, WordPart::Literal(text) if !text.is_ascii()) {
            doubts.note(Fact::NonAscii);
        }
    }
}

impl Findings {
    /// Whether background jobs and the stages of pipelines should run concurrently.
    ///
    /// They do so only where that is needed and safe. In that mode, bashkit's `cat` and `grep` close the
    /// pipe of a loop around them, so `cat list | while read f; do cat $f; done` would run only once.
    pub fn is_concurrent(&self) -> bool {
        self.wants_concurrency && !self.pipes_into_shell_code
    }

    fn visit(&mut self, command: &Command, scope: &Scope<'_>) -> Result<(), Unsupported> {
        for word in ast::listed_words(command) {
            braces::check(word)?;
        }
        let redirects = ast::redirects(command).iter();
        self.redirections.extend(redirects.filter_map(|to| outputs::describe(command, to, scope)));
        self.note_parent_paths(command, scope);

        match command {
            Command::Simple(simple) => {
                self.needs_wrapped_grep |= greps_binary_data(simple);
                self.note_scripts(simple, scope);
            }
            Command::Pipeline(pipeline) => self.note_pipeline(&pipeline.commands),
            Command::List(list) => {
                self.wants_concurrency |=
                    list.rest.iter().any(|(operator, _)| *operator == ListOperator::Background);
            }
            Command::Compound(CompoundCommand::Coproc(_), _) => self.wants_concurrency = true,
            _ => {}
        }
        Ok(())
    }

    fn note_scripts(&mut self, command: &SimpleCommand, scope: &Scope<'_>) {
        if scope.is_opaque(command) {
            self.needs_wrapped_grep = true;
            for path in scope.values.of_files(&command.name) {
                self.has_unknown_command |= path.contains(UNKNOWN);
                self.script_paths.push(path);
            }
        }

        let name = ast::literal(&command.name).unwrap_or_default();
        let args = command.args.iter().filter_map(ast::literal);
        let mut inner_words: Vec<_> = match name {
            "command" | "env" | "exec" | "nice" | "nohup" | "timeout" | "xargs" => args.collect(),
            "find" => args.skip_while(|arg| !arg.starts_with("-exec")).collect(),
            _ => return,
        };
        inner_words.retain(|word| word.starts_with("./") || matches!(*word, "bash" | "sh"));
        self.needs_wrapped_grep |= !inner_words.is_empty();
        self.script_paths.extend(inner_words.into_iter().map(String::from));
    }

    /// Notes the paths with `..` that never become a command's argument as they are written.
    fn note_parent_paths(&mut self, command: &Command, scope: &Scope<'_>) {
        let files = ast::redirects(command)
            .iter()
            .filter(|redirect| ast::writes_file(redirect) || redirect.kind == RedirectKind::Input);
        let mut words: Vec<_> = files.map(|redirect| &redirect.target).collect();
        words.extend(ast::listed_words(command).into_iter().filter(|word| {
            (!word.quoted || word.has_unquoted_glob) && word.to_string().contains(['*', '?'])
        }));
        match command {
            Command::Simple(simple) => words.push(&simple.name),
            Command::Compound(CompoundCommand::Conditional(test), _) => words.extend(test),
            _ => {}
        }
        let paths = words.into_iter().flat_map(|word| scope.values.of(word));
        self.parent_paths.extend(paths.filter(|path| path.contains("..")));
    }

    fn note_pipeline(&mut self, stages: &[Command]) {
        for pair in stages.windows(2) {
            self.wants_concurrency |=
                matches!(ast::command_name(&pair[0]), None | Some("seq" | "yes"));
            self.pipes_into_shell_code |= ast::command_name(&pair[1]).is_none_or(|name| {
                !builtins::is_builtin(name) || matches!(name, "." | "eval" | "source")
            });
        }
    }
}

fn greps_binary_data(command: &SimpleCommand) -> bool {
    static OPTION: LazyRegex = LazyRegex::new(|| compile(r"^-(\w*a|-text|-binary-files)"));

    let mut words = [&command.name].into_iter().chain(&command.args).filter_map(ast::literal);
    words.any(|word| matches!(word, "grep" | "egrep")) && words.any(|word| OPTION.is_match(word))
}

/// Refuses a `$'...'` string whose escapes are not UTF-8.
fn check_escapes(script: &str) -> Result<(), Unsupported> {
    let strings = script.split("$'").skip(1).filter_map(|rest| rest.split('\'').next());
    for text in strings {
        // A `$'` that whitespace follows is more likely the end of a quoted pattern, as in `'a$' file`.
        if !text.starts_with(char::is_whitespace) && escapes::decode_non_ascii(text).is_none() {
            return Err(Unsupported::new(format!(
                "$'{text}' is not UTF-8, as words must be in this shell. Use printf to write such bytes."
            )));
        }
    }
    Ok(())
}
