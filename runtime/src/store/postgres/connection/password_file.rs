//! Looks a password up in libpq's password file, whose lines are `host:port:database:user:password`.

use std::{os::unix::fs::PermissionsExt, path::Path};

use super::files::{self, FileError};

/// Returns the password of the first line that matches `login`, which is a host, a port, a database
/// and a user. The error says why there is none.
pub(super) fn find(path: &Path, login: [&str; 4]) -> Result<Vec<u8>, FileError> {
    let metadata = path.metadata().map_err(|error| FileError::unreadable(path, error))?;
    if !metadata.is_file() {
        return Err(FileError::new(path, "is not a plain file"));
    }
    if metadata.permissions().mode() & 0o077 != 0 {
        let problem = "is ignored, because others have access to it; run `chmod 600` on it";
        return Err(FileError::new(path, problem));
    }

    let bytes = files::read(path)?;
    let mut entries = files::lines(&bytes).filter(|line| !line.starts_with(b"#"));
    match entries.find_map(|line| password_in(line, login)) {
        Some(password) if !password.is_empty() => Ok(password),
        _ => Err(FileError::new(path, format!("has no password for `{}`", login.join(":")))),
    }
}

fn password_in(mut line: &[u8], login: [&str; 4]) -> Option<Vec<u8>> {
    for wanted in login {
        line = match line.strip_prefix(b"*:") {
            Some(rest) => rest,
            None => skip_field(line, wanted.as_bytes())?,
        };
    }

    let mut password = Vec::new();
    while let Some((byte, rest)) = split_byte(line).filter(|_| line[0] != b':') {
        password.push(byte);
        line = rest;
    }
    Some(password)
}

/// Returns what follows the first field, if that is `wanted`. As in libpq, the colons of an IPv6
/// address match even without backslashes.
fn skip_field<'a>(mut line: &'a [u8], wanted: &[u8]) -> Option<&'a [u8]> {
    for expected in wanted {
        (_, line) = split_byte(line).filter(|(byte, _)| byte == expected)?;
    }
    line.strip_prefix(b":")
}

/// Splits off the first byte, which a backslash may escape.
fn split_byte(text: &[u8]) -> Option<(u8, &[u8])> {
    match text {
        [b'\\', byte, rest @ ..] | [byte, rest @ ..] => Some((*byte, rest)),
        [] => None,
    }
}
