//! Refuses a script that would read the same input twice.
//!
//! In bashkit only `read` consumes what it reads. After any other command, the next reader gets
//! the same input again, so that `{ head -1; sort; }` would print the first line twice.

use std::{
    collections::{HashMap, HashSet},
    ptr,
};

use bashkit::parser::{
    Command, CommandList, CompoundCommand, IfCommand, ListOperator, Redirect, RedirectKind,
    SimpleCommand, WordPart,
};

use super::{Origin, Scope, ast};
use crate::bash::{
    doubts::{Doubts, Fact},
    error::Unsupported,
};

/// Checks a script, of which `commands` are all the commands, and returns whether it reads stdin.
///
/// If only the run time can tell whether a command reads stdin, the check is repeated as if it did.
/// A conflict then raises a doubt.
pub(super) fn check(
    script: &[Command],
    commands: &[&Command],
    origin: Origin,
    scope: &Scope<'_>,
    doubts: &mut Doubts,
) -> Result<bool, Unsupported> {
    let opens_stdin = |command: &&Command| {
        ast::command_name(command) == Some("exec")
            && ast::redirects(command).iter().any(replaces_stdin)
    };
    // A call's own stdin is empty, so reading it again does no harm.
    let has_input = origin != Origin::Call || commands.iter().any(opens_stdin);
    let analyse = |assumed| {
        let usage = FlowAnalysis::new(scope, assumed).sequence(script)?;
        if has_input {
            usage.check()?;
        }
        Ok::<_, Unsupported>(usage.reader.is_some())
    };

    let suspects: HashSet<_> = commands
        .iter()
        .filter_map(|command| match command {
            Command::Simple(simple) => suspicion(simple, scope),
            _ => None,
        })
        .collect();
    let reads_stdin = analyse(None)?;
    for suspect in suspects {
        if let Err(error) = analyse(Some(suspect.clone())) {
            doubts.raise([suspect], format!("bash: {error}"));
        }
    }
    Ok(reads_stdin)
}

/// Returns the fact that would show that the command reads stdin, if its text leaves that open.
fn suspicion(command: &SimpleCommand, scope: &Scope<'_>) -> Option<Fact> {
    if scope.is_opaque(command) {
        return Some(Fact::HiddenReader(None));
    }
    let name = ast::literal(&command.name)?;
    command.args.iter().any(ast::is_computed).then(|| Fact::HiddenReader(Some(name.into())))
}

/// Returns the names in the commands that plainly read stdin, or that have a stdin of their own.
pub(super) fn known_readers(commands: &[&Command], scope: &Scope<'_>) -> HashSet<String> {
    let mut readers = Vec::new();
    for &command in commands {
        match command {
            Command::Pipeline(pipeline) => readers.extend(pipeline.commands.iter().skip(1)),
            Command::Simple(simple)
                if simple.redirects.iter().any(replaces_stdin)
                    || ast::input_files(simple).iter().any(|input| input == "-") =>
            {
                readers.push(command);
            }
            _ => {}
        }
    }

    let mut names = HashSet::new();
    for reader in readers {
        let Command::Simple(simple) = reader else { continue };
        let lines = scope.values.of(&simple.name);
        names.extend(
            lines.iter().filter_map(|line| line.split_whitespace().next()).map(String::from),
        );
        names.extend(
            scope.nested(reader).into_iter().filter_map(ast::command_name).map(String::from),
        );
        // An argument can name the actual reader, as in `timeout 5 sort` or `bash script`.
        let words = simple.args.iter().chain([&simple.name]).filter_map(ast::literal);
        names.extend(words.filter_map(|word| word.rsplit('/').next()).map(String::from));
    }
    names
}

/// What a piece of a script does with the stdin that it inherits. Commands are recorded by
/// name, for the error message.
#[derive(Clone, Copy, Default)]
struct StdinUsage<'a> {
    /// The first command that reads.
    reader: Option<&'a str>,
    /// A command that would consume its input in bash, but leaves it for the next piece here.
    consumer: Option<&'a str>,
    /// A consumer that is followed by a jump, and so matters only after its loop or function.
    consumer_before_jump: Option<&'a str>,
    /// Whether the piece always ends in `break`, `return` or `exit`.
    jumps: bool,
    /// A consumer, and a reader that may run after it.
    conflict: Option<(&'a str, &'a str)>,
}

impl StdinUsage<'_> {
    /// Returns the usage of this piece followed by `next`.
    fn then(self, next: Self) -> Self {
        let mut both = self.or(next);
        both.conflict = both.conflict.or(self.consumer.zip(next.reader));
        both.jumps = self.jumps || next.jumps;
        if both.jumps {
            both.consumer_before_jump = both.consumer.take().or(both.consumer_before_jump);
        }
        both
    }

    /// Returns the usage of a choice between this piece and `other`.
    fn or(self, other: Self) -> Self {
        Self {
            reader: self.reader.or(other.reader),
            consumer: self.consumer.or(other.consumer),
            consumer_before_jump: self.consumer_before_jump.or(other.consumer_before_jump),
            jumps: self.jumps && other.jumps,
            conflict: self.conflict.or(other.conflict),
        }
    }

    /// Returns the usage as seen from outside the loop or function, where its jumps land.
    fn enclosed(self) -> Self {
        let consumer = self.consumer.or(self.consumer_before_jump);
        Self { consumer, consumer_before_jump: None, jumps: false, ..self }
    }

    /// Returns the usage if this piece gets a copy of stdin, so that even `read` consumes nothing.
    fn on_copy(self) -> Self {
        Self { consumer: self.reader, ..self.enclosed() }
    }

    fn check(self) -> Result<(), Unsupported> {
        let Some((consumer, reader)) = self.conflict else { return Ok(()) };
        Err(Unsupported::new(format!(
            "in this shell, `{reader}` would get the input that `{consumer}` has already read. Save \
             the input in a file and name that file in each command, or take single lines with \
             `IFS= read -r line` directly in the group or loop."
        )))
    }
}

/// Computes the [`StdinUsage`] of each kind of command, and refuses conflicts on the way.
struct FlowAnalysis<'a> {
    scope: &'a Scope<'a>,
    /// The [`suspicion`] that is taken to be true.
    assumed: Option<Fact>,
    /// The bodies of the functions that are defined so far.
    function_bodies: HashMap<&'a str, &'a Command>,
    /// The cached usage of each function that has been called.
    function_usages: HashMap<&'a str, StdinUsage<'a>>,
    /// The functions whose bodies are being analysed. A call to one of them is not followed.
    open_functions: HashSet<&'a str>,
}

impl<'a> FlowAnalysis<'a> {
    fn new(scope: &'a Scope<'a>, assumed: Option<Fact>) -> Self {
        let function_bodies = scope.functions.clone();
        Self {
            scope,
            assumed,
            function_bodies,
            function_usages: HashMap::new(),
            open_functions: HashSet::new(),
        }
    }

    fn sequence(
        &mut self,
        commands: impl IntoIterator<Item = &'a Command>,
    ) -> Result<StdinUsage<'a>, Unsupported> {
        let mut usage = StdinUsage::default();
        for command in commands {
            usage = usage.then(self.command(command)?);
        }
        Ok(usage)
    }

    fn command(&mut self, command: &'a Command) -> Result<StdinUsage<'a>, Unsupported> {
        let mut expansions = StdinUsage::default();
        for part in ast::word_parts(command) {
            let usage = self.sequence(ast::substituted_commands(part))?;
            match part {
                WordPart::ProcessSubstitution { is_input: false, .. } => usage.check()?,
                _ => expansions = expansions.then(usage.enclosed()),
            }
        }

        let usage = match command {
            Command::Simple(simple) => self.simple(simple)?,
            Command::List(list) => self.list(list)?,
            Command::Compound(compound, _) => self.compound(compound, ast::children(command))?,
            Command::Pipeline(pipeline) if pipeline.commands.len() > 1 => {
                for stage in &pipeline.commands[1..] {
                    self.command(stage)?.check()?;
                }
                self.command(&pipeline.commands[0])?.on_copy()
            }
            Command::Pipeline(pipeline) => self.sequence(&pipeline.commands)?,
            Command::Function(function) => {
                let previous = self.function_bodies.insert(&function.name, &function.body);
                if previous.is_none_or(|body| !ptr::eq(body, &*function.body)) {
                    self.function_usages.clear();
                }
                StdinUsage::default()
            }
        };

        // A command with a stdin of its own reads the inherited one only in its expansions.
        if ast::redirects(command).iter().any(replaces_stdin) {
            usage.check()?;
            return Ok(expansions);
        }
        Ok(expansions.then(usage))
    }

    fn simple(&mut self, command: &'a SimpleCommand) -> Result<StdinUsage<'a>, Unsupported> {
        let unused = StdinUsage::default();
        let is_assumed = self.assumed.is_some() && self.assumed == suspicion(command, self.scope);
        let Some(name) = ast::literal(&command.name) else {
            return self.computed(command, is_assumed);
        };
        if let Some(usage) = self.function(name)? {
            return Ok(usage);
        }

        // With `-u N`, these commands read another descriptor than stdin.
        let names_descriptor = || {
            let mut args = command.args.iter().filter_map(ast::literal);
            args.any(|arg| arg.starts_with('-') && arg.contains('u'))
        };
        let reads = StdinUsage { reader: Some(name), ..unused };
        Ok(match name {
            "break" | "exit" | "return" => StdinUsage { jumps: true, ..unused },
            "read" | "mapfile" | "readarray" if names_descriptor() => unused,
            "read" => reads,
            "bash" | "eval" | "sh" if inline_script_reads(command, self.scope)? => reads.on_copy(),
            "mapfile" | "readarray" => reads.on_copy(),
            _ if ast::input_files(command).iter().any(|input| input == "-") => reads.on_copy(),
            _ if is_assumed => reads.on_copy(),
            _ => unused,
        })
    }

    /// Returns the usage of a command whose name is computed at run time.
    fn computed(
        &mut self,
        command: &'a SimpleCommand,
        is_assumed: bool,
    ) -> Result<StdinUsage<'a>, Unsupported> {
        let values = self.scope.values;
        let is_reader = |line: String| {
            ast::input_files_of(&line, &command.args).iter().any(|input| input == "-")
        };
        if is_assumed || values.certain(&command.name).is_some_and(is_reader) {
            let reader = command.name.raw.as_deref().or(Some("$COMMAND"));
            return Ok(StdinUsage { reader, ..StdinUsage::default() }.on_copy());
        }

        let mut usage = StdinUsage::default();
        for name in values.of(&command.name) {
            usage = usage.or(self.function(&name)?.unwrap_or_default());
        }
        Ok(usage)
    }

    /// Returns the usage of a call to the function of this name, if there is one.
    fn function(&mut self, name: &str) -> Result<Option<StdinUsage<'a>>, Unsupported> {
        if let Some(usage) = self.function_usages.get(name) {
            return Ok(Some(*usage));
        }
        let Some((&name, &body)) = self.function_bodies.get_key_value(name) else {
            return Ok(None);
        };
        if !self.open_functions.insert(name) {
            return Ok(Some(StdinUsage::default()));
        }
        let usage = self.command(body)?.on_copy();
        self.open_functions.remove(name);
        self.function_usages.insert(name, usage);
        Ok(Some(usage))
    }

    fn list(&mut self, list: &'a CommandList) -> Result<StdinUsage<'a>, Unsupported> {
        let mut usage = self.command(&list.first)?;
        let mut rest = list.rest.iter().peekable();
        while let Some((operator, command)) = rest.next() {
            let mut next = self.command(command)?;
            // `test && a || b` is an idiom for `if`, so `a` and `b` count as alternatives.
            if *operator == ListOperator::And
                && let Some((_, other)) =
                    rest.next_if(|(operator, _)| *operator == ListOperator::Or)
            {
                next = next.or(self.command(other)?);
            } else if matches!(operator, ListOperator::And | ListOperator::Or) {
                next = next.or(StdinUsage::default());
            }
            usage = usage.then(next);
        }
        Ok(usage)
    }

    fn compound(
        &mut self,
        compound: &'a CompoundCommand,
        children: Vec<&'a Command>,
    ) -> Result<StdinUsage<'a>, Unsupported> {
        use CompoundCommand::*;

        Ok(match compound {
            If(branches) => self.branches(branches)?,
            Case(case) => {
                let mut usage = StdinUsage::default();
                for item in &case.cases {
                    usage = usage.or(self.sequence(&item.commands)?);
                }
                usage
            }
            For(_) | ArithmeticFor(_) | While(_) | Until(_) | Select(_) => {
                // Two iterations are enough to show a conflict between one and the next.
                let iteration = self.sequence(children)?;
                iteration.then(iteration).enclosed()
            }
            Subshell(_) => self.sequence(children)?.enclosed(),
            Coproc(_) => {
                self.sequence(children)?.check()?;
                StdinUsage::default()
            }
            BraceGroup(_) | Time(_) | Arithmetic(_) | Conditional(_) => self.sequence(children)?,
        })
    }

    fn branches(&mut self, command: &'a IfCommand) -> Result<StdinUsage<'a>, Unsupported> {
        let mut usage = self.sequence(command.else_branch.iter().flatten())?;
        let elifs = command.elif_branches.iter().rev().map(|(test, body)| (test, body));
        for (test, body) in elifs.chain([(&command.condition, &command.then_branch)]) {
            usage = self.sequence(test)?.then(self.sequence(body)?.or(usage));
        }
        Ok(usage)
    }
}

/// Whether the script that is given to `eval` or `bash -c` reads stdin.
fn inline_script_reads(command: &SimpleCommand, scope: &Scope<'_>) -> Result<bool, Unsupported> {
    let args: Vec<_> = command.args.iter().map_while(ast::literal).collect();
    let script = match (ast::literal(&command.name), &*args) {
        (Some("eval"), [script]) | (Some("bash" | "sh"), ["-c", script, ..]) => ast::parse(script),
        _ => return Ok(false),
    };
    // Without functions, one that calls itself through `eval` cannot be followed for ever.
    let scope = Scope { functions: HashMap::new(), values: scope.values };
    Ok(FlowAnalysis::new(&scope, None).sequence(&script.commands)?.reader.is_some())
}

fn replaces_stdin(redirect: &Redirect) -> bool {
    use RedirectKind::*;
    matches!(redirect.kind, Input | HereDoc | HereDocStrip | HereString | DupInput | ReadWrite)
        && redirect.fd.unwrap_or(0) == 0
        && redirect.fd_var.is_none()
        && ast::literal(&redirect.target) != Some("/dev/stdin")
}
