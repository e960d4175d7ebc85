//! Why code could not be run in the sandbox.

use std::{io, path::PathBuf};

use haltable::{
    process::{Exit, ProcessError},
    tool::Cancelled,
};

/// The exit code of a stopped call whose code never started.
const NO_CODE: i32 = -1;

#[derive(Debug, thiserror::Error)]
pub(super) enum ConfineError {
    #[error(
        "the sandbox needs bubblewrap, and there is no `bwrap` on PATH outside the root folder; \
         install it, for example with `apt install bubblewrap`"
    )]
    NoBubblewrap,
    #[error("this bubblewrap is too old for the sandbox ({0}); update it to 0.10 or later")]
    OldBubblewrap(String),
    #[error(
        "bubblewrap could not build the sandbox ({0}). It needs user namespaces. On Ubuntu 24.04 or \
         later, give bwrap an AppArmor profile with the rule `userns,`. In Docker, start the \
         container with `--security-opt seccomp=unconfined --security-opt apparmor=unconfined \
         --security-opt systempaths=unconfined`"
    )]
    Barred(String),
    #[error("the sandbox works only on x86-64, AArch64 and RISC-V; use a container instead")]
    Architecture,
    #[error("the folder {} cannot be opened: {source}", path.display())]
    Folder { path: PathBuf, source: io::Error },
    #[error("the sandbox would confine nothing if it had {}; name a narrower folder", .0.display())]
    TooWide(PathBuf),
    #[error(
        "{} is a link in the root folder, which the code could change; name the folder that it \
         leads to",
        .0.display()
    )]
    LinkInRoot(PathBuf),
    #[error(
        "the sandbox would hold more than {limit} {what}; name a narrower folder, or remove some"
    )]
    TooMany { limit: usize, what: &'static str },
    #[error("the sandbox could not be prepared: {0}")]
    Io(#[from] io::Error),
    #[error(transparent)]
    Process(#[from] ProcessError),
}

impl From<Cancelled> for ConfineError {
    fn from(_: Cancelled) -> Self {
        Self::Process(ProcessError::Stopped(Exit::new(NO_CODE, "", "")))
    }
}

impl From<ConfineError> for ProcessError {
    fn from(error: ConfineError) -> Self {
        match error {
            ConfineError::Process(error) => error,
            error => Self::Spawn(io::Error::other(error.to_string())),
        }
    }
}
