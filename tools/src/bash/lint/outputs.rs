//! Describes the redirections whose files the monitor has to compare with the files that are read.

use bashkit::parser::{Command, Redirect, RedirectKind, Word};

use super::{Scope, ast, values::UNKNOWN};

/// A command or group that is redirected to a file. The names in it may have [`UNKNOWN`] parts.
#[derive(Default, PartialEq)]
pub(in crate::bash) struct Redirection {
    /// The names that the file may have.
    pub target: Vec<String>,
    /// Whether it is a group, a loop or a function, rather than a single command.
    pub is_group: bool,
    /// The names of its commands.
    pub commands: Vec<String>,
    /// The files that its commands may name as their inputs.
    pub operands: Vec<String>,
    /// The files that it may open with `<`.
    pub opened: Vec<String>,
    /// The files to which the commands inside it may be redirected.
    pub inner_targets: Vec<String>,
}

/// Describes a redirection of the command, unless nothing in the command reads a file.
pub(super) fn describe(
    command: &Command,
    redirect: &Redirect,
    scope: &Scope<'_>,
) -> Option<Redirection> {
    if !ast::writes_file(redirect) || redirect.target.to_string().starts_with("/dev/") {
        return None;
    }
    let nested = scope.nested(command);
    if nested.is_empty() && redirect.kind == RedirectKind::Append {
        return None;
    }

    let files = |word: &Word| scope.values.of_files(word);
    let mut redirection = Redirection {
        target: files(&redirect.target).into_iter().collect(),
        is_group: !nested.is_empty(),
        ..Redirection::default()
    };
    for inner in nested.iter().copied().flat_map(ast::redirects) {
        if ast::writes_file(inner) {
            redirection.inner_targets.extend(files(&inner.target));
        }
    }
    for command in nested.into_iter().chain([command]) {
        let inputs =
            ast::redirects(command).iter().filter(|input| input.kind == RedirectKind::Input);
        redirection.opened.extend(inputs.flat_map(|input| files(&input.target)));

        let Command::Simple(simple) = command else { continue };
        let name = ast::literal(&simple.name).map(|name| name.rsplit('/').next().unwrap_or(name));
        redirection.commands.push(name.map_or(UNKNOWN[0].into(), String::from));
        redirection.operands.extend(simple.args.iter().flat_map(files));
    }
    (!redirection.operands.is_empty() || !redirection.opened.is_empty()).then_some(redirection)
}
