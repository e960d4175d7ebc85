//! Whether there is a terminal, and putting it back as it was.

use std::{
    io::{IsTerminal, Write, stderr, stdin},
    sync::LazyLock,
};

use rustix::{
    process::getpgrp,
    termios::{LocalModes, OptionalActions, Termios, tcgetattr, tcgetpgrp, tcsetattr},
};

/// Whether a person can be asked: there is a terminal to read and to write, and it is ours.
pub fn is_attended() -> bool {
    static ATTENDED: LazyLock<bool> =
        LazyLock::new(|| stdin().is_terminal() && stderr().is_terminal() && !in_background());
    *ATTENDED
}

/// A background job that sets the terminal's mode, or reads from it, is stopped.
pub fn in_background() -> bool {
    tcgetpgrp(stdin()).is_ok_and(|foreground| foreground != getpgrp())
}

/// Puts the terminal's mode back when it is dropped.
pub struct SavedMode(pub Termios);

impl SavedMode {
    pub fn save() -> Option<Self> {
        is_attended().then(|| tcgetattr(stdin()).ok().map(Self))?
    }
}

impl Drop for SavedMode {
    fn drop(&mut self) {
        let changed = tcgetattr(stdin()).ok().filter(|now| now.local_modes != self.0.local_modes);
        if let Some(now) = changed.filter(|_| !in_background()) {
            let _ = tcsetattr(stdin(), OptionalActions::Now, &self.0);
            // The line editor was reading. It has turned bracketed paste on, and left its line open.
            if !now.local_modes.contains(LocalModes::ISIG) {
                let _ = stderr().write_all(b"\x1b[?2004l\n");
            }
        }
    }
}
