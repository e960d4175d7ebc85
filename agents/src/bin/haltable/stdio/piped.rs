//! The data that is piped into `haltable run`.

use std::{
    fs::File,
    io::{self, IsTerminal, stderr, stdin},
    os::fd::AsFd,
};

use haltable_agents::__private::files::decode;
use rustix::{io::ioctl_fionread, stdio::dup2_stdin};
use tokio::task::spawn_blocking;

use super::console::print_error;
use crate::exit::CliError;

/// The size of the largest prompt.
const MAX_BYTES: usize = 16 << 20;

pub const UNREAD_NOTE: &str = "standard input has data, which is left unread; pass `-` after the \
    prompt to send it to the model, or redirect it from /dev/null";

/// The standard input that the program was started with.
pub struct PipedInput(File);

impl PipedInput {
    /// Takes standard input. If `wants_keyboard`, the terminal takes its place, so that approvals can be
    /// asked for. This must come before anything looks at standard input.
    pub fn take(wants_keyboard: bool) -> io::Result<Self> {
        let input = File::from(stdin().as_fd().try_clone_to_owned()?);
        if wants_keyboard
            && !input.is_terminal()
            && stderr().is_terminal()
            && let Ok(terminal) = File::options().read(true).write(true).open("/dev/tty")
        {
            dup2_stdin(terminal)?;
        }
        Ok(Self(input))
    }

    /// Reads the input to its end, and returns it after `prompt`, if there is one.
    pub async fn append_to(self, prompt: Option<&str>) -> Result<String, CliError> {
        if self.0.is_terminal() {
            print_error("reading standard input; end it with Ctrl-D");
        }
        let read =
            spawn_blocking(move || decode(self.0, MAX_BYTES)).await.map_err(io::Error::other)?;
        let text = read
            .map_err(|error| CliError::usage(format!("standard input cannot be read: {error}")))?;

        match (prompt, text.trim().is_empty()) {
            (None, true) => {
                Err(CliError::usage("standard input is empty; say what the agent should do"))
            }
            (None, false) => Ok(text),
            (Some(prompt), true) => {
                print_error("standard input is empty, so only the prompt is sent");
                Ok(prompt.into())
            }
            (Some(prompt), false) => Ok(format!("{prompt}\n\n{text}")),
        }
    }
}

/// Whether a pipe or a file on standard input has bytes to read. This neither waits nor reads any.
pub fn has_waiting_data() -> bool {
    !stdin().is_terminal() && ioctl_fionread(stdin()).is_ok_and(|bytes| bytes > 0)
}
