//! Refuses the redirections that bashkit gets wrong.
//!
//! bashkit has no real descriptors. It collects the output of a command, a group or a loop, and
//! applies the redirections only when that has ended.

use bashkit::parser::{Command, Redirect, RedirectKind, Word, WordPart};

use super::{
    Origin, Scope, UNKNOWN,
    ast::{self, writes_file},
};
use crate::bash::error::Unsupported;

const EXEC_IGNORED: &str = "in this shell, `exec` cannot redirect the output of `$(...)`, of a \
    pipeline's stage or of a script that runs in a new shell. Use `{ ...; } > FILE`.";
/// The first descriptor that bash gives to a redirection such as `{name}>&1`.
const FIRST_NAMED_DESCRIPTOR: i32 = 10;

pub(super) fn check(
    script: &[Command],
    origin: Origin,
    scope: &Scope<'_>,
) -> Result<(), Unsupported> {
    let commands: Vec<_> = script.iter().flat_map(ast::descendants).collect();
    if origin == Origin::NewShell && commands.iter().copied().any(is_exec_of_output) {
        return Err(Unsupported::new(EXEC_IGNORED));
    }

    let redirects_of_execs = commands.iter().copied().flat_map(exec_redirects);
    let stdout_copies: Vec<_> = redirects_of_execs.filter_map(stdout_copy).collect();
    for command in commands {
        check_exec(command)?;
        check_copies(command, &stdout_copies, scope)?;
        for redirect in ast::redirects(command) {
            check_numbered_input(command, redirect, scope)?;
            check_pending_file(command, redirect, scope)?;
        }
    }
    Ok(())
}

/// Refuses an `exec` whose redirection bashkit would ignore.
fn check_exec(command: &Command) -> Result<(), Unsupported> {
    let is_to_process = |redirect: &Redirect| {
        matches!(
            &*redirect.target.parts,
            [WordPart::ProcessSubstitution { is_input: false, .. }, ..]
        )
    };
    if exec_redirects(command).iter().any(is_to_process) {
        return Err(Unsupported::new(
            "`exec > >(COMMAND)` does not work in this shell. Use `{ ...; } | COMMAND`.",
        ));
    }

    let in_subshell = match command {
        Command::Pipeline(pipeline) if pipeline.commands.len() > 1 => ast::children(command),
        _ => ast::word_parts(command).flat_map(ast::substituted_commands).collect(),
    };
    if in_subshell.into_iter().flat_map(ast::descendants).any(is_exec_of_output) {
        return Err(Unsupported::new(EXEC_IGNORED));
    }
    Ok(())
}

/// Refuses a use of a copy of stdout, such as `3>&1` makes, that would go to the wrong place.
///
/// bashkit resolves such a copy to whatever stdout is when the copy is used, and not when it was
/// made. `stdout_copies` are the copies that the script makes with `exec`.
fn check_copies(
    command: &Command,
    stdout_copies: &[i32],
    scope: &Scope<'_>,
) -> Result<(), Unsupported> {
    let redirects = ast::redirects(command);
    let is_redirected =
        redirects.iter().any(|redirect| writes_file(redirect) && descriptor(redirect) == 1);
    let is_redirected_group = is_redirected && matches!(command, Command::Compound(..));
    let copies = redirects.iter().filter(|copy| copy.kind == RedirectKind::DupOutput);
    let own_copies: Vec<_> = copies.filter_map(|copy| copy.fd).collect();
    let swaps_streams = redirects.iter().any(|redirect| may_use(redirect, &own_copies, scope));
    let makes_own_copy = ast::command_name(command) != Some("exec")
        && !is_redirected_group
        && redirects.iter().any(|redirect| stdout_copy(redirect).is_some());

    let mut captured: Vec<_> =
        ast::word_parts(command).flat_map(ast::substituted_commands).collect();
    match command {
        Command::Pipeline(pipeline) => captured.extend(pipeline.commands.iter().rev().skip(1)),
        _ if is_redirected => captured.extend(scope.nested(command)),
        _ => {}
    }
    let bypasses_capture = !stdout_copies.is_empty() && {
        let mut inner = scope.with_nested(captured).into_iter().flat_map(ast::redirects);
        inner.any(|redirect| may_use(redirect, stdout_copies, scope))
    };

    if swaps_streams || makes_own_copy || bypasses_capture {
        return Err(Unsupported::new(
            "in this shell, a descriptor such as `3>&1` cannot swap streams or lead past a \
            pipe, a redirection or `$(...)`. Write to a file or to `>&2`, or use `2>&1 > FILE`.",
        ));
    }
    Ok(())
}

/// Refuses `<&N` inside a group or loop that opens its own descriptor with `N< FILE`.
fn check_numbered_input(
    command: &Command,
    redirect: &Redirect,
    scope: &Scope<'_>,
) -> Result<(), Unsupported> {
    if redirect.kind == RedirectKind::Input
        && (redirect.fd > Some(2) || redirect.fd_var.is_some())
        && scope
            .nested(command)
            .into_iter()
            .flat_map(ast::redirects)
            .any(|inner| inner.kind == RedirectKind::DupInput)
    {
        return Err(Unsupported::new(
            "`<&N` cannot read a loop's own descriptor in this shell. Use `read -u N`.",
        ));
    }
    Ok(())
}

/// Refuses any use of a file by the command or group whose output has yet to be written to it.
fn check_pending_file(
    command: &Command,
    redirect: &Redirect,
    scope: &Scope<'_>,
) -> Result<(), Unsupported> {
    if !writes_file(redirect) {
        return Ok(());
    }
    let file = redirect.target.to_string();
    let called = scope.nested(command);
    // After a `cd`, the same name may be another file.
    let changes_folder = |inner| matches!(ast::command_name(inner), Some("cd" | "pushd"));
    if file.starts_with("/dev/") || called.iter().copied().any(changes_folder) {
        return Ok(());
    }

    let value = scope.values.certain(&redirect.target);
    let is_same_value = |word: &Word| value.is_some() && scope.values.certain(word) == value;
    let is_same = |word: &Word| word.to_string() == file || is_same_value(word);
    // In a function, the same text may stand for another file.
    let is_same_in_function =
        |word: &Word| is_same_value(word) || (is_same(word) && !scope.values.has_local(word));

    // bash would empty the file before the command could read it.
    if redirect.kind != RedirectKind::Append && reads_file(command, &is_same) {
        return Err(Unsupported::new(format!(
            "{file} is both the input and the output of a command. Write to another file, and then \
             rename that with mv."
        )));
    }
    let mut inner = ast::children(command).into_iter().flat_map(ast::descendants);
    if inner.any(|inner| uses_file(inner, &is_same))
        || called.iter().any(|inner| uses_file(inner, &is_same_in_function))
    {
        return Err(Unsupported::new(format!(
            "in this shell, a group, loop or function writes {file} only when it ends, so its commands cannot \
             use that file. Redirect each command with `>>`, or write to another file."
        )));
    }
    check_reopened_stream(&called, descriptor(redirect), scope)
}

/// Refuses `> /dev/stdout` or `> /dev/stderr` in a group that redirects that stream, `fd`, to a file.
///
/// bash would open the file again, and so empty it.
fn check_reopened_stream(
    group: &[&Command],
    fd: i32,
    scope: &Scope<'_>,
) -> Result<(), Unsupported> {
    let device = match fd {
        1 => "/dev/stdout",
        2 => "/dev/stderr",
        _ => return Ok(()),
    };
    let reopens = |inner: &Redirect| {
        inner.kind == RedirectKind::Output && scope.values.of(&inner.target).contains(device)
    };
    if group.iter().copied().flat_map(ast::redirects).any(reopens) {
        return Err(Unsupported::new(format!(
            "`> {device}` does not work in a redirected group here. Use `>&{fd}`."
        )));
    }
    Ok(())
}

/// Whether the command reads a certain file, as an operand or through `<`.
fn reads_file(command: &Command, is_file: &dyn Fn(&Word) -> bool) -> bool {
    if let Command::Simple(simple) = command {
        let inputs = ast::input_files(simple);
        if simple.args.iter().any(|arg| inputs.contains(&arg.to_string()) && is_file(arg)) {
            return true;
        }
    }
    ast::redirects(command)
        .iter()
        .any(|redirect| redirect.kind == RedirectKind::Input && is_file(&redirect.target))
}

/// Whether the command reads a certain file, or is redirected to it.
fn uses_file(command: &Command, is_file: &dyn Fn(&Word) -> bool) -> bool {
    let mut redirects = ast::redirects(command).iter();
    reads_file(command, is_file)
        || redirects.any(|redirect| writes_file(redirect) && is_file(&redirect.target))
}

fn exec_redirects(command: &Command) -> &[Redirect] {
    if ast::command_name(command) == Some("exec") { ast::redirects(command) } else { &[] }
}

/// Whether the command is an `exec` that redirects stdout or stderr.
fn is_exec_of_output(command: &Command) -> bool {
    exec_redirects(command).iter().any(|redirect| {
        (writes_file(redirect) || redirect.kind == RedirectKind::DupOutput)
            && redirect.fd_var.is_none()
            && descriptor(redirect) <= 2
    })
}

/// Returns the descriptor that a redirection of output changes.
fn descriptor(redirect: &Redirect) -> i32 {
    redirect.fd.unwrap_or(1)
}

/// Returns the `N` of `N>&1`, unless it is a standard stream.
fn stdout_copy(redirect: &Redirect) -> Option<i32> {
    let is_copy =
        redirect.kind == RedirectKind::DupOutput && ast::literal(&redirect.target) == Some("1");
    let named = redirect.fd_var.as_ref().map(|_| FIRST_NAMED_DESCRIPTOR);
    named.or(redirect.fd).filter(|fd| is_copy && *fd > 2)
}

/// Whether the redirection may be `>&N` for one of these `descriptors`, other than a standard one.
fn may_use(redirect: &Redirect, descriptors: &[i32], scope: &Scope<'_>) -> bool {
    let is_listed = |target: &String| {
        let is_target = |fd: &i32| target.contains(UNKNOWN) || target.parse() == Ok(*fd);
        descriptors.iter().filter(|fd| **fd > 2).any(is_target)
    };
    redirect.kind == RedirectKind::DupOutput
        && scope.values.of(&redirect.target).iter().any(is_listed)
}
