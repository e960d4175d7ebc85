//! Takes the terminal's keyboard over, and gives it back.

use std::{
    future::pending,
    io::{self, stdin},
    os::fd::AsFd,
};

use rustix::{
    io::ioctl_fionread,
    process::Signal,
    termios::{InputModes, LocalModes, OptionalActions, SpecialCodeIndex, tcsetattr},
};
use tokio::{
    io::Interest,
    net::unix::pipe::Receiver,
    signal::unix::{self, SignalKind},
    time::{Instant, sleep_until},
};

use crate::stdio::{
    job_control::suspend_job,
    keys::{Key, KeyParser},
    tty::{BracketedPaste, SavedMode, in_background, set_bracketed_paste},
};

/// POSIX's `_POSIX_VDISABLE`, which leaves a special character without a key.
const NO_KEY: u8 = if cfg!(target_os = "linux") { 0 } else { 0xff };

pub enum TerminalEvent {
    Key(Key),
    /// The window has another size, or the shell has had the terminal.
    Disturbed,
    /// The terminal has gone. No event follows.
    Closed,
}

/// Reads keys as they are pressed, without echo. Ctrl-C still sends its signal, so that it works
/// while the terminal takes no output.
pub struct Keyboard(Option<Device>);

struct Device {
    saved: SavedMode,
    /// Stdin, used only to wait for input. The shell shares it, so it cannot be made non-blocking.
    stdin: Receiver,
    continued: unix::Signal,
    resized: unix::Signal,
    parser: KeyParser,
    /// How many of the next bytes were typed before the keyboard was taken over.
    typed_ahead: usize,
}

impl Keyboard {
    /// Starts reading keys. Without a terminal, no event ever comes.
    pub fn open() -> Self {
        Self(Device::open())
    }

    pub fn is_open(&self) -> bool {
        self.0.is_some()
    }

    /// Whether keys have been pressed that have yet to be read.
    pub fn has_unread_keys(&self) -> bool {
        self.is_open() && !in_background() && ioctl_fionread(stdin()).is_ok_and(|bytes| bytes > 0)
    }

    /// Waits for the next event. This method is cancel safe.
    pub async fn next(&mut self) -> TerminalEvent {
        let Some(device) = &mut self.0 else { return pending().await };
        device.next().await.unwrap_or_else(|_| {
            self.0 = None;
            TerminalEvent::Closed
        })
    }

    /// Hands the terminal to the shell, and blocks until the job is continued.
    pub fn suspend(&self) {
        if let Some(device) = &self.0 {
            set_bracketed_paste(BracketedPaste::Off);
            let _ = tcsetattr(stdin(), OptionalActions::Now, &device.saved.termios);
            suspend_job();
            device.enter_key_mode();
        }
    }
}

impl Device {
    fn open() -> Option<Self> {
        let saved = SavedMode::save()?;
        let descriptor = stdin().as_fd().try_clone_to_owned().ok()?;
        let mut device = Self {
            saved,
            stdin: Receiver::from_owned_fd_unchecked(descriptor).ok()?,
            continued: unix::signal(SignalKind::from_raw(Signal::CONT.as_raw())).ok()?,
            resized: unix::signal(SignalKind::window_change()).ok()?,
            parser: KeyParser::new(),
            typed_ahead: 0,
        };
        device.enter_key_mode();
        device.typed_ahead = ioctl_fionread(stdin()).ok()?.try_into().ok()?;
        Some(device)
    }

    /// Has the terminal send each key at once, without echo.
    fn enter_key_mode(&self) {
        let mut mode = self.saved.termios.clone();
        mode.local_modes -= LocalModes::ICANON | LocalModes::ECHO | LocalModes::IEXTEN;
        // Enter could otherwise not be told from Ctrl-J.
        mode.input_modes -= InputModes::ICRNL;
        // Ctrl-Z is read as a key, so that the terminal can be put back before the program stops.
        mode.special_codes[SpecialCodeIndex::VSUSP] = NO_KEY;
        mode.special_codes[SpecialCodeIndex::VMIN] = 1;
        mode.special_codes[SpecialCodeIndex::VTIME] = 0;
        if !in_background() {
            let _ = tcsetattr(stdin(), OptionalActions::Now, &mode);
        }
        set_bracketed_paste(BracketedPaste::On);
    }

    async fn next(&mut self) -> io::Result<TerminalEvent> {
        loop {
            if let Some(key) = self.parser.pop() {
                return Ok(TerminalEvent::Key(key));
            }
            let deadline = self.parser.deadline();
            tokio::select! {
                biased;
                _ = self.continued.recv() => {
                    self.enter_key_mode();
                    self.read()?;
                    return Ok(TerminalEvent::Disturbed);
                }
                _ = self.resized.recv() => return Ok(TerminalEvent::Disturbed),
                ready = self.stdin.ready(Interest::READABLE) => {
                    if ready?.is_read_closed() {
                        return Err(io::ErrorKind::UnexpectedEof.into());
                    }
                    self.read()?;
                }
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {
                    self.parser.settle();
                }
            }
        }
    }

    /// Passes the input that waits, if any, to the parser.
    fn read(&mut self) -> io::Result<()> {
        let mut buffer = [0; 4096];
        let read = self.stdin.try_io(|| {
            if in_background() || ioctl_fionread(stdin())? == 0 {
                return Err(io::ErrorKind::WouldBlock.into());
            }
            Ok(rustix::io::read(stdin(), &mut buffer)?)
        });
        let bytes = match read {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(()),
            read => &mut buffer[..read?],
        };

        // In the shell's mode, the terminal has turned each Enter into a line feed.
        for byte in bytes.iter_mut().take(self.typed_ahead).filter(|byte| **byte == b'\n') {
            *byte = b'\r';
        }
        self.typed_ahead = self.typed_ahead.saturating_sub(bytes.len());
        self.parser.push(bytes);
        Ok(())
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        set_bracketed_paste(BracketedPaste::Off);
    }
}
