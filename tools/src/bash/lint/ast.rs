//! Walks bashkit's syntax tree, which has no visitor of its own.

use bashkit::parser::{
    AssignmentValue, Command, CompoundCommand, Parser, Redirect, RedirectKind, Script,
    SimpleCommand, Word, WordPart,
};

use crate::bash::{builtins, settings::MAX_ITEMS};

const MAX_DEPTH: usize = 100;

/// Parses a script up to its first syntax error.
pub(super) fn parse(text: &str) -> Script {
    Parser::with_limits(text, MAX_DEPTH, MAX_ITEMS).parse_recovering().0
}

/// Returns the command and all that are nested in it, including those in its substitutions.
pub(super) fn descendants(command: &Command) -> Vec<&Command> {
    let mut all = Vec::new();
    let mut pending = vec![command];
    while let Some(command) = pending.pop() {
        all.push(command);
        pending.extend(children(command));
        pending.extend(word_parts(command).flat_map(substituted_commands));
    }
    all
}

/// Returns the commands that a pipeline, a list, a function or a compound command is made of.
pub(super) fn children(command: &Command) -> Vec<&Command> {
    use CompoundCommand::*;

    match command {
        Command::Simple(_) => Vec::new(),
        Command::Pipeline(pipeline) => pipeline.commands.iter().collect(),
        Command::List(list) => {
            [&*list.first].into_iter().chain(list.rest.iter().map(|(_, next)| next)).collect()
        }
        Command::Function(function) => vec![&function.body],
        Command::Compound(compound, _) => match compound {
            If(branches) => {
                let elifs =
                    branches.elif_branches.iter().flat_map(|(test, body)| test.iter().chain(body));
                let first = branches.condition.iter().chain(&branches.then_branch);
                first.chain(elifs).chain(branches.else_branch.iter().flatten()).collect()
            }
            For(for_loop) => for_loop.body.iter().collect(),
            ArithmeticFor(for_loop) => for_loop.body.iter().collect(),
            Select(select) => select.body.iter().collect(),
            While(while_loop) => while_loop.condition.iter().chain(&while_loop.body).collect(),
            Until(until) => until.condition.iter().chain(&until.body).collect(),
            Case(case) => case.cases.iter().flat_map(|item| &item.commands).collect(),
            Subshell(commands) | BraceGroup(commands) => commands.iter().collect(),
            Time(time) => time.command.as_deref().into_iter().collect(),
            Coproc(coproc) => vec![&coproc.body],
            Arithmetic(_) | Conditional(_) => Vec::new(),
        },
    }
}

pub(super) fn redirects(command: &Command) -> &[Redirect] {
    match command {
        Command::Simple(simple) => &simple.redirects,
        Command::Compound(_, redirects) => redirects,
        _ => &[],
    }
}

pub(super) fn writes_file(redirect: &Redirect) -> bool {
    use RedirectKind::*;
    matches!(redirect.kind, Output | Clobber | Append | OutputBoth) && redirect.fd_var.is_none()
}

/// Returns those of the command's own words that can expand to several words: its arguments, a
/// loop's items and an array's elements.
pub(super) fn listed_words(command: &Command) -> Vec<&Word> {
    match command {
        Command::Simple(simple) => {
            let mut words: Vec<_> = simple.args.iter().collect();
            for part in simple.args.iter().flat_map(|word| &word.parts) {
                if let WordPart::CompoundAssignment { elements, .. } = part {
                    words.extend(elements);
                }
            }
            for assignment in &simple.assignments {
                if let AssignmentValue::Array(elements) = &assignment.value {
                    words.extend(elements);
                }
            }
            words
        }
        Command::Compound(CompoundCommand::For(for_loop), _) => {
            for_loop.words.iter().flatten().collect()
        }
        Command::Compound(CompoundCommand::Select(select), _) => select.words.iter().collect(),
        _ => Vec::new(),
    }
}

/// Returns the parts of all of the command's own words.
pub(super) fn word_parts(command: &Command) -> impl Iterator<Item = &WordPart> {
    let mut words = listed_words(command);
    words.extend(redirects(command).iter().map(|redirect| &redirect.target));
    match command {
        Command::Simple(simple) => {
            words.push(&simple.name);
            for assignment in &simple.assignments {
                if let AssignmentValue::Scalar(value) = &assignment.value {
                    words.push(value);
                }
            }
        }
        Command::Compound(CompoundCommand::Case(case), _) => {
            words.push(&case.word);
            words.extend(case.cases.iter().flat_map(|item| &item.patterns));
        }
        Command::Compound(CompoundCommand::Conditional(test), _) => words.extend(test),
        _ => {}
    }
    words.into_iter().flat_map(|word| &word.parts)
}

/// Returns the commands inside `$(...)`, `<(...)` or `>(...)`.
pub(super) fn substituted_commands(part: &WordPart) -> &[Command] {
    match part {
        WordPart::CommandSubstitution(commands)
        | WordPart::ProcessSubstitution { commands, .. } => commands,
        _ => &[],
    }
}

/// Returns the text of a word that has no expansions.
pub(super) fn literal(word: &Word) -> Option<&str> {
    match &*word.parts {
        [WordPart::Literal(text)] => Some(text),
        _ => None,
    }
}

/// Returns the name of a simple command, unless it is computed at run time.
pub(super) fn command_name(command: &Command) -> Option<&str> {
    match command {
        Command::Simple(simple) => literal(&simple.name),
        _ => None,
    }
}

/// Whether a word has an expansion.
pub(super) fn is_computed(word: &Word) -> bool {
    word.parts.iter().any(|part| !matches!(part, WordPart::Literal(_)))
}

/// Returns the files that a command reads, as the script names them, with `-` for stdin.
pub(super) fn input_files(command: &SimpleCommand) -> Vec<String> {
    literal(&command.name).map(|line| input_files_of(line, &command.args)).unwrap_or_default()
}

/// Returns the files that are read by a `line`, such as `sort -r`, which more `args` follow.
pub(super) fn input_files_of(line: &str, args: &[Word]) -> Vec<String> {
    let mut words = line.split_whitespace();
    let name = words.next().unwrap_or_default();
    let args: Vec<_> = words.map(String::from).chain(args.iter().map(Word::to_string)).collect();
    // A list of unknown length may hold any options and files.
    if args.iter().any(|arg| arg == "$@" || arg == "$*" || arg.contains("[@]")) {
        return Vec::new();
    }
    builtins::input_files(name, &args)
}
