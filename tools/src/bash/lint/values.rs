//! Works out which values the variables of a call can have, as far as the scripts' text tells.
//!
//! The order of the commands is ignored, and all positional parameters count as one variable.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    mem,
};

use bashkit::parser::{
    AssignmentValue, Command, CompoundCommand, ParameterOp, RedirectKind, SimpleCommand, Word,
    WordPart,
};

use super::{Origin, ast};
use crate::bash::{
    builtins,
    doubts::LONG_TEXT,
    patterns::{LazyRegex, compile},
};

/// Stands in a value for text that is known only at run time, and is at most a line of the data.
pub(super) const SOME_LINE: char = '\u{1}';
/// Stands in a value for text that is known only at run time, and may be as long as a whole file.
pub(super) const SOME_TEXT: char = '\u{2}';
pub(in crate::bash) const UNKNOWN: [char; 2] = [SOME_LINE, SOME_TEXT];

const POSITIONAL: &str = "@";
/// The number of values above which a variable counts as unknown.
const MAX_VALUES: usize = 32;
/// The longest chain of assignments that is followed.
const MAX_ROUNDS: usize = 8;

pub(super) type Candidates = BTreeSet<String>;

#[derive(Default)]
pub(in crate::bash) struct Values {
    variables: HashMap<String, Candidates>,
    /// The variables that some function declares as its own.
    locals: HashSet<String>,
}

impl Values {
    /// Adds a variable that an earlier call or the host has set.
    pub fn insert(&mut self, name: &str, value: &str) {
        let value = if value.len() < LONG_TEXT { value.into() } else { SOME_TEXT.into() };
        let values = self.variables.entry(name.into()).or_default();
        values.insert(value);
        *values = limited(mem::take(values));
    }

    /// Adds what the `commands` assign. A call's own assignments replace those of earlier calls.
    pub(super) fn learn(&mut self, commands: &[&Command], origin: Origin) {
        let assigned: Vec<_> = commands.iter().copied().flat_map(assignments).collect();
        for (name, _) in &assigned {
            let values = self.variables.entry(name.clone()).or_default();
            if origin == Origin::Call {
                values.clear();
            }
        }
        if origin == Origin::NewShell {
            self.variables.entry(POSITIONAL.into()).or_default().insert(SOME_LINE.into());
        }
        for command in commands {
            if matches!(ast::command_name(command), Some("declare" | "local" | "typeset")) {
                self.locals.extend(declared_names(command));
            }
        }

        for _ in 0..MAX_ROUNDS {
            let mut has_grown = false;
            for (name, word) in &assigned {
                let mut values = self.variables[name].clone();
                values.extend(self.expand(word));
                let values = limited(values);
                has_grown |= values != self.variables[name];
                self.variables.insert(name.clone(), values);
            }
            if !has_grown {
                break;
            }
        }
    }

    /// Returns each variable's name with each of its values.
    pub(super) fn all(&self) -> impl Iterator<Item = (&String, &String)> {
        self.variables
            .iter()
            .flat_map(|(name, values)| values.iter().map(move |value| (name, value)))
    }

    /// Returns the values that a variable is given. There are none if nothing sets it.
    fn assigned_to(&self, name: &str) -> impl Iterator<Item = &String> {
        self.variables.get(name).into_iter().flatten()
    }

    pub(super) fn of(&self, word: &Word) -> Candidates {
        let values = self.expand(word);
        if values.is_empty() { only(SOME_LINE) } else { values }
    }

    pub(super) fn of_variable(&self, name: &str) -> Candidates {
        self.of(&Word { parts: vec![WordPart::Variable(name.into())], ..Word::literal("") })
    }

    /// Returns the values of a word that names files, with its wildcards as unknown text.
    pub(super) fn of_files(&self, word: &Word) -> Candidates {
        self.of(&globbed(word))
    }

    /// Returns the value of a word, if it can have only one.
    pub(super) fn certain(&self, word: &Word) -> Option<String> {
        let mut values = self.of(word);
        values.pop_first().filter(|value| values.is_empty() && !value.contains(UNKNOWN))
    }

    /// Whether a word has a variable that can differ between a function and its caller.
    pub(super) fn has_local(&self, word: &Word) -> bool {
        word.parts
            .iter()
            .filter_map(variable_name)
            .map(key)
            .any(|name| name == POSITIONAL || self.locals.contains(name))
    }

    fn expand(&self, word: &Word) -> Candidates {
        word.parts.iter().fold(only(""), |starts, part| {
            let ends = self.expand_part(part);
            let joined =
                starts.iter().flat_map(|start| ends.iter().map(move |end| format!("{start}{end}")));
            limited(joined.collect())
        })
    }

    fn expand_part(&self, part: &WordPart) -> Candidates {
        use ParameterOp::{AssignDefault, UseDefault};

        let variable = variable_name(part).and_then(|name| self.variables.get(key(name)));
        let mut values = variable.cloned().unwrap_or_else(|| only(SOME_LINE));
        match part {
            WordPart::Literal(text) => only(text),
            WordPart::Variable(_) | WordPart::ArrayAccess { .. } => values,
            WordPart::ParameterExpansion {
                operator: AssignDefault | UseDefault, operand, ..
            } => {
                let is_plain = !operand.contains(['$', '`']);
                values.extend(if is_plain {
                    only(operand.trim_matches(['"', '\'']))
                } else {
                    only(SOME_LINE)
                });
                values
            }
            WordPart::CommandSubstitution(commands) => self.output_of(commands),
            _ => unknown_like(&values),
        }
    }

    fn output_of(&self, commands: &[Command]) -> Candidates {
        let commands: Vec<_> = commands.iter().flat_map(ast::descendants).collect();
        let has = |names: &[&str]| {
            commands.iter().copied().filter_map(ast::command_name).any(|name| names.contains(&name))
        };
        if has(&["mktemp"]) {
            return only(format!("tmp.{SOME_LINE}"));
        }
        if has(&["head", "tail", "wc"]) {
            return only(SOME_LINE);
        }
        if has(&["find", "seq"]) || commands.iter().copied().any(reads_file) {
            return only(SOME_TEXT);
        }
        let names = commands.into_iter().flat_map(ast::word_parts).filter_map(variable_name);
        unknown_like(names.flat_map(|name| self.assigned_to(key(name))))
    }
}

/// Returns the variables that a command sets, each with the word that it gets.
pub(super) fn assignments(command: &Command) -> Vec<(String, Word)> {
    match command {
        Command::Simple(simple) => {
            let name = ast::literal(&simple.name).unwrap_or_default();
            let mut assigned = assignments_in_arguments(name, simple);
            // `x=1 sort` sets nothing for the shell. `find` is included for the check of its `TZ`.
            if !builtins::is_builtin(name) || matches!(name, "." | "eval" | "find" | "source") {
                for assignment in &simple.assignments {
                    let words = match &assignment.value {
                        AssignmentValue::Scalar(_) if assignment.append => {
                            vec![Word::literal(SOME_TEXT)]
                        }
                        AssignmentValue::Scalar(word) => vec![word.clone()],
                        AssignmentValue::Array(words) => words.iter().map(globbed).collect(),
                    };
                    assigned.extend(words.into_iter().map(|word| (assignment.name.clone(), word)));
                }
            }
            assigned
        }
        Command::Compound(CompoundCommand::For(for_loop), _) => {
            let words = match &for_loop.words {
                Some(words) => words.iter().map(globbed).collect(),
                None => vec![Word::literal(SOME_LINE)],
            };
            words.into_iter().map(|word| (for_loop.variable.clone(), word)).collect()
        }
        _ => Vec::new(),
    }
}

fn assignments_in_arguments(name: &str, command: &SimpleCommand) -> Vec<(String, Word)> {
    let args = command.args.iter();
    let set_each_to = |value: String| {
        let names = command.args.iter().filter_map(ast::literal);
        names.map(|name| (name.into(), Word::literal(&value))).collect()
    };
    match name {
        "declare" | "env" | "export" | "local" | "readonly" | "typeset" => {
            args.flat_map(split_assignment).collect()
        }
        "mapfile" | "read" | "readarray" => set_each_to(SOME_LINE.into()),
        "printf" if command.args.first().and_then(ast::literal) == Some("-v") => {
            set_each_to(SOME_TEXT.into())
        }
        "unset" => set_each_to(String::new()),
        _ if !builtins::is_builtin(name) || matches!(name, "." | "set" | "source") => {
            args.map(|word| (POSITIONAL.into(), globbed(word))).collect()
        }
        _ => Vec::new(),
    }
}

/// Splits an argument such as `name=value` or `name=(values)`.
fn split_assignment(word: &Word) -> Vec<(String, Word)> {
    match word.parts.first() {
        Some(WordPart::CompoundAssignment { name, elements, .. }) => {
            elements.iter().map(|element| (name.clone(), globbed(element))).collect()
        }
        Some(WordPart::Literal(text)) if let Some((name, start)) = text.split_once('=') => {
            let mut value = word.clone();
            value.parts[0] = WordPart::Literal(start.into());
            vec![(name.into(), value)]
        }
        _ => Vec::new(),
    }
}

fn declared_names(command: &Command) -> impl Iterator<Item = String> {
    let words = ast::listed_words(command).into_iter().map(Word::to_string);
    words.map(|word| word.split('=').next().unwrap_or_default().into())
}

/// Replaces the wildcards and braces of a word with unknown text.
fn globbed(word: &Word) -> Word {
    static WILDCARD: LazyRegex = LazyRegex::new(|| compile(r"[*?]|\[.*\]|\{.*\}"));

    let mut word = word.clone();
    if !word.quoted || word.has_unquoted_glob {
        for part in &mut word.parts {
            if let WordPart::Literal(text) = part {
                *text = WILDCARD.replace_all(text, SOME_LINE.to_string()).into();
            }
        }
    }
    word
}

fn reads_file(command: &Command) -> bool {
    ast::redirects(command).iter().any(|redirect| redirect.kind == RedirectKind::Input)
        || matches!(command, Command::Simple(simple) if ast::input_files(simple).iter().any(|file| file != "-"))
}

fn variable_name(part: &WordPart) -> Option<&str> {
    match part {
        WordPart::Variable(name)
        | WordPart::ArrayAccess { name, .. }
        | WordPart::ParameterExpansion { name, .. }
        | WordPart::Substring { name, .. } => Some(name),
        _ => None,
    }
}

/// Returns the name under which a variable, an array's element or a parameter is recorded.
fn key(name: &str) -> &str {
    if name == "*" || name.starts_with(|first: char| ('1'..='9').contains(&first)) {
        return POSITIONAL;
    }
    name.split('[').next().unwrap_or(name)
}

fn only(value: impl Into<String>) -> Candidates {
    [value.into()].into()
}

/// Returns unknown text that may be as long as any of the `values`.
fn unknown_like<'a>(values: impl IntoIterator<Item = &'a String>) -> Candidates {
    let is_long = |value: &String| value.contains(SOME_TEXT) || value.len() >= LONG_TEXT;
    only(if values.into_iter().any(is_long) { SOME_TEXT } else { SOME_LINE })
}

fn limited(values: Candidates) -> Candidates {
    if values.len() > MAX_VALUES || values.iter().any(|value| value.len() >= LONG_TEXT) {
        return unknown_like(&values);
    }
    values
}
