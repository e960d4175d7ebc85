//! `chmod`, and the parser of octal and symbolic modes.

use super::{CommandResult, ErrorContext, Invocation, paths};

pub const EXECUTE_BITS: u32 = 0o111;
const ALL_BITS: u32 = 0o7777;
const UMASK: u32 = 0o022;

pub async fn chmod(call: &Invocation<'_>) -> CommandResult {
    let (mode, names) = match call.required_operands()? {
        [mode, names @ ..] if !names.is_empty() => (mode, names),
        _ => return Err("missing operand after the mode".into()),
    };
    for name in names {
        call.report_failure(change_mode(call, mode, name).await).await?;
    }
    Ok(())
}

/// Inserts `--` before a mode such as `-x`, so that it is not taken for an option.
pub fn protect_mode_operand(args: &[String]) -> Vec<String> {
    let mode_index = args
        .iter()
        .take_while(|arg| arg.starts_with('-') && *arg != "--")
        .position(|arg| ["-r", "-w", "-x"].iter().any(|start| arg.starts_with(start)));

    let mut args = args.to_vec();
    if let Some(index) = mode_index {
        args.insert(index, "--".into());
    }
    args
}

async fn change_mode(call: &Invocation<'_>, mode: &str, name: &str) -> CommandResult {
    let fs = &call.cx.fs;
    let path = call.path(name);
    let metadata = fs.stat(&path).await.context(name)?;
    let is_folder = metadata.file_type.is_dir();
    let is_executable = metadata.mode & EXECUTE_BITS != 0;
    let search_bits = if is_folder || is_executable { EXECUTE_BITS } else { 0 };
    fs.chmod(&path, apply_mode(mode, metadata.mode, search_bits)?).await.context(name)?;

    if is_folder && call.options.has("R") {
        for child in fs.read_dir(&path).await.context(name)? {
            if !child.metadata.file_type.is_symlink() {
                let child_name = paths::join(name, &child.name);
                call.report_failure(Box::pin(change_mode(call, mode, &child_name)).await).await?;
            }
        }
    }
    Ok(())
}

/// Applies an octal or symbolic `mode` to a file's `bits`. An `X` in it stands for `search_bits`.
pub(super) fn apply_mode(mode: &str, bits: u32, search_bits: u32) -> CommandResult<u32> {
    let new_bits = if mode.starts_with(|first: char| first.is_ascii_digit()) {
        u32::from_str_radix(mode, 8).ok().filter(|bits| *bits <= ALL_BITS)
    } else {
        mode.split(',').try_fold(bits, |bits, clause| apply_clause(clause, bits, search_bits))
    };
    new_bits.ok_or_else(|| format!("invalid mode: '{mode}'").into())
}

/// Applies one clause of a symbolic mode, such as `ug+rw-x`. Returns `None` if it is invalid.
fn apply_clause(clause: &str, old_bits: u32, search_bits: u32) -> Option<u32> {
    let (users, changes) = clause.split_at(clause.find(['+', '-', '='])?);
    let mask = user_mask(users)?;

    let mut bits = old_bits;
    let mut is_adding = true;
    for change in changes.chars() {
        match change {
            '+' => is_adding = true,
            '-' => is_adding = false,
            '=' => {
                is_adding = true;
                bits &= if users.is_empty() { 0 } else { !mask };
            }
            letter if is_adding => bits |= permission_bits(letter, old_bits, search_bits)? & mask,
            letter => bits &= !(permission_bits(letter, old_bits, search_bits)? & mask),
        }
    }
    Some(bits)
}

/// Returns the bits that a clause may change, given the letters before its operator.
fn user_mask(users: &str) -> Option<u32> {
    if users.is_empty() {
        return Some(ALL_BITS & !UMASK);
    }

    let mut mask = 0;
    for user in users.chars() {
        mask |= match user {
            'u' => 0o4700,
            'g' => 0o2070,
            'o' => 0o1007,
            'a' => ALL_BITS,
            _ => return None,
        };
    }
    Some(mask)
}

/// Returns the bits that a letter after an operator stands for, for all users.
fn permission_bits(letter: char, old_bits: u32, search_bits: u32) -> Option<u32> {
    Some(match letter {
        'r' => 0o444,
        'w' => 0o222,
        'x' => EXECUTE_BITS,
        'X' => search_bits,
        's' => 0o6000,
        't' => 0o1000,
        // These copy the permissions that the user, the group or the others already have.
        'u' => ((old_bits >> 6) & 7) * 0o111,
        'g' => ((old_bits >> 3) & 7) * 0o111,
        'o' => (old_bits & 7) * 0o111,
        _ => return None,
    })
}
