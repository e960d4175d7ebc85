//! Detects the terminal, and restores its mode.

use std::{
    env,
    io::{IsTerminal, Write, stderr, stdin},
    sync::{
        LazyLock,
        atomic::{AtomicBool, Ordering},
        mpsc,
    },
    thread,
    time::Duration,
};

use rustix::{
    process::getpgrp,
    termios::{OptionalActions, Termios, tcgetattr, tcgetpgrp, tcsetattr},
};

/// How long a terminal that takes no output may delay a change of its mode.
const WRITE_TIMEOUT: Duration = Duration::from_millis(200);

/// Whether a person can be asked: stdin and stderr are a terminal, and the program is in its foreground.
pub fn is_attended() -> bool {
    static ATTENDED: LazyLock<bool> =
        LazyLock::new(|| stdin().is_terminal() && stderr().is_terminal() && !in_background());
    *ATTENDED
}

/// Whether the program is a background job. Such a job is stopped if it sets the terminal's mode or
/// reads from it.
pub fn in_background() -> bool {
    tcgetpgrp(stdin()).is_ok_and(|foreground| foreground != getpgrp())
}

/// Whether stderr is a terminal that understands escape sequences.
pub fn supports_escapes() -> bool {
    stderr().is_terminal() && env::var_os("TERM").is_none_or(|name| name != "dumb")
}

/// Whether the terminal marks the start and the end of what is pasted.
#[derive(PartialEq)]
pub enum BracketedPaste {
    On,
    Off,
}

pub fn set_bracketed_paste(setting: BracketedPaste) {
    static IS_ON: AtomicBool = AtomicBool::new(false);
    if !supports_escapes() || in_background() {
        return;
    }
    IS_ON.store(setting == BracketedPaste::On, Ordering::SeqCst);

    // A thread does the write, which blocks on a stalled terminal and must delay neither a cancel
    // nor the exit. A write that gets through late sends the latest setting.
    let (written, done) = mpsc::channel();
    let _ = thread::Builder::new().spawn(move || {
        let mut terminal = stderr().lock();
        let sequence = if IS_ON.load(Ordering::SeqCst) { b"\x1b[?2004h" } else { b"\x1b[?2004l" };
        let _ = terminal.write_all(sequence);
        let _ = written.send(());
    });
    let _ = done.recv_timeout(WRITE_TIMEOUT);
}

/// Restores the terminal's mode when it is dropped.
pub struct SavedMode {
    pub termios: Termios,
}

impl SavedMode {
    pub fn save() -> Option<Self> {
        if !is_attended() {
            return None;
        }
        Some(Self { termios: tcgetattr(stdin()).ok()? })
    }
}

impl Drop for SavedMode {
    fn drop(&mut self) {
        let Ok(current) = tcgetattr(stdin()) else { return };
        if current.local_modes == self.termios.local_modes || in_background() {
            return;
        }
        let _ = tcsetattr(stdin(), OptionalActions::Now, &self.termios);
    }
}
