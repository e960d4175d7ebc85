//! A shell that puts protected paths right if the host dies during a call.
//!
//! The shell waits for the end of a socket, whose other side the host, the reaper and the sandbox all
//! hold. It therefore acts only once the code has ended. A host that survives does the work itself.

use std::{
    io,
    os::{
        fd::OwnedFd,
        unix::{net::UnixStream, process::CommandExt},
    },
    path::Path,
    process::{Child, Command, Stdio},
    thread,
};

/// The script takes the root, the suffix for what it renames, and the three fields of each [`Duty`].
const SCRIPT: &str = r#"trap '' HUP INT TERM
while read -r _; do :; done
root=$1 suffix=$2
shift 2
enter() {
    [ "$1" = "$root" ] || enter "${1%/*}"
    [ -x "$1" ] || chmod u+rwx "$1"
}
while [ $# -gt 0 ]; do
    path=$1 top=$2 target=$3
    shift 3
    enter "${top%/*}"
    if [ "$target" ]; then
        [ "$(readlink "$path")" != "$target" ] || continue
    else
        [ -e "$path" ] || [ -L "$path" ] || [ -L "$top" ] || continue
    fi
    [ -w "${top%/*}" ] || chmod u+rwx "${top%/*}"
    mv "$top" "$top$suffix"
    [ -z "$target" ] || ln -s -- "$target" "$path"
done"#;

/// A protected path that no mount guards.
pub(super) struct Duty<'a> {
    pub path: &'a Path,
    /// What is renamed if the path has changed: itself, or the first new folder on the way to it.
    pub top: &'a Path,
    /// Where the path must lead. It is empty for a path that must not exist.
    pub target: &'a Path,
}

/// The waiting shell. If this is dropped without being dismissed, the shell does its work.
pub(super) struct Standby {
    shell: Option<Child>,
    socket: UnixStream,
}

impl Standby {
    pub fn start<'a>(
        root: &Path,
        suffix: &str,
        duties: impl Iterator<Item = Duty<'a>>,
    ) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        let shell = Command::new("/bin/sh")
            .args(["-c", SCRIPT, "sh"])
            .arg(root)
            .arg(suffix)
            .args(duties.flat_map(|duty| [duty.path, duty.top, duty.target]))
            .env_clear()
            .env("PATH", "/usr/bin:/bin:/run/current-system/sw/bin")
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        Ok(Self { shell: Some(shell), socket })
    }

    /// Returns a descriptor that keeps the shell waiting for as long as it is open.
    pub fn hold(&self) -> io::Result<OwnedFd> {
        Ok(self.socket.try_clone()?.into())
    }

    /// Ends the shell before it has done anything. This blocks.
    pub fn dismiss(mut self) {
        if let Some(mut shell) = self.shell.take() {
            let _ = shell.kill();
            let _ = shell.wait();
        }
    }
}

impl Drop for Standby {
    fn drop(&mut self) {
        if let Some(mut shell) = self.shell.take() {
            let _ = thread::Builder::new().spawn(move || shell.wait());
        }
    }
}
