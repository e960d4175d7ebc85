//! The keyboard, while a run is under way.

use std::{
    collections::VecDeque,
    future::pending,
    io::{self, stdin},
    os::fd::AsFd,
};

use rustix::{
    process::Signal,
    termios::{LocalModes, OptionalActions, SpecialCodeIndex, tcsetattr},
};
use tokio::{
    io::Interest,
    net::unix::pipe::Receiver,
    signal::unix::{self, SignalKind},
};

use crate::stdio::tty::{SavedMode, in_background, is_attended};

#[derive(Clone, Copy, PartialEq)]
pub enum Key {
    Char(char),
    Enter,
    Backspace,
    /// Ctrl-U.
    Clear,
    /// Ctrl-D.
    End,
}

/// Keys as they are pressed, without echo. Ctrl-C and Ctrl-Z keep their signals.
pub struct Keys(Option<Keyboard>);

struct Keyboard {
    saved: SavedMode,
    /// Only waited on. It is shared with the shell, so it cannot be made non-blocking.
    stdin: Receiver,
    continued: unix::Signal,
    bytes: VecDeque<u8>,
}

impl Keys {
    /// With nobody there, no key ever comes.
    pub fn listen() -> Self {
        let open = || {
            let continued = unix::signal(SignalKind::from_raw(Signal::CONT.as_raw())).ok()?;
            let stdin = stdin()
                .as_fd()
                .try_clone_to_owned()
                .and_then(Receiver::from_owned_fd_unchecked)
                .ok()?;
            Some(Keyboard { saved: SavedMode::save()?, stdin, continued, bytes: VecDeque::new() })
        };
        Self(is_attended().then(open).flatten().inspect(Keyboard::set_mode))
    }

    /// It is safe to cancel.
    pub async fn next(&mut self) -> Key {
        loop {
            let Some(keyboard) = &mut self.0 else { return pending().await };
            if let Some(key) = decode(&mut keyboard.bytes) {
                return key;
            }
            if keyboard.fill().await.is_err() {
                self.0 = None;
                return Key::End;
            }
        }
    }
}

impl Keyboard {
    fn set_mode(&self) {
        let mut mode = self.saved.0.clone();
        mode.local_modes -= LocalModes::ICANON | LocalModes::ECHO;
        mode.special_codes[SpecialCodeIndex::VMIN] = 1;
        mode.special_codes[SpecialCodeIndex::VTIME] = 0;
        if !in_background() {
            let _ = tcsetattr(stdin(), OptionalActions::Now, &mode);
        }
    }

    async fn fill(&mut self) -> io::Result<()> {
        tokio::select! {
            ready = self.stdin.ready(Interest::READABLE) => if ready?.is_read_closed() {
                return Err(io::ErrorKind::UnexpectedEof.into());
            },
            // The shell has had the terminal in between.
            _ = self.continued.recv() => self.set_mode(),
        }
        let mut buffer = [0; 1024];
        let read = self.stdin.try_io(|| {
            if in_background() || rustix::io::ioctl_fionread(stdin())? == 0 {
                return Err(io::ErrorKind::WouldBlock.into());
            }
            Ok(rustix::io::read(stdin(), &mut buffer)?)
        });
        match read {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            read => self.bytes.extend(&buffer[..read?]),
        }
        Ok(())
    }
}

/// Takes the next key, passing over arrows and other keys that have no use here.
fn decode(bytes: &mut VecDeque<u8>) -> Option<Key> {
    loop {
        let (length, key) = match &*bytes.make_contiguous() {
            [] => return None,
            [b'\r' | b'\n', ..] => (1, Some(Key::Enter)),
            [0x7f | 0x08, ..] => (1, Some(Key::Backspace)),
            [0x15, ..] => (1, Some(Key::Clear)),
            [0x04, ..] => (1, Some(Key::End)),
            [0x1b, b'[' | b'O', rest @ ..] => (
                2 + rest.iter().position(|byte| *byte >= b'@').map_or(rest.len(), |end| end + 1),
                None,
            ),
            all => match all.utf8_chunks().next()?.valid().chars().next() {
                Some(c) => (c.len_utf8(), (!c.is_control()).then_some(Key::Char(c))),
                None => (str::from_utf8(all).err()?.error_len()?, None),
            },
        };
        bytes.drain(..length);
        if key.is_some() {
            return key;
        }
    }
}
