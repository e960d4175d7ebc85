//! A program on a real pseudo-terminal, and the screen that a person would see.

use std::{
    fs::File,
    io::{Read, Write},
    process::Command,
    sync::mpsc,
    thread,
    time::Instant,
};

use rustix::{
    fs::{Mode, OFlags},
    pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt},
    termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize},
};

use super::{TEST_TIMEOUT, program::ChildGuard};

const ROWS: u16 = 60;
const COLUMNS: u16 = 100;

/// A program that runs on a pseudo-terminal, with an emulator that keeps its screen. The emulator
/// answers no query.
pub struct Pty {
    pub program: ChildGuard,
    /// Every byte that the program has written so far.
    pub raw: Vec<u8>,
    master: File,
    output: mpsc::Receiver<Vec<u8>>,
    parser: vt100::Parser,
}

impl Pty {
    pub fn start(command: &Command) -> Self {
        let master =
            openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        tcsetwinsize(
            &master,
            Winsize { ws_row: ROWS, ws_col: COLUMNS, ws_xpixel: 0, ws_ypixel: 0 },
        )
        .unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let slave =
            rustix::fs::open(ptsname(&master, Vec::new()).unwrap(), flags, Mode::empty()).unwrap();

        // `setsid` makes it the controlling terminal, so that Ctrl-C is a signal.
        let mut session = Command::new("setsid");
        session.arg("--ctty").arg(command.get_program()).args(command.get_args());
        session.current_dir(command.get_current_dir().unwrap()).env_clear().env("TERM", "xterm");
        session.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        session.stdin(slave.try_clone().unwrap()).stdout(slave.try_clone().unwrap()).stderr(slave);
        let program = ChildGuard(session.spawn().unwrap());

        let master = File::from(master);
        let (sender, output) = mpsc::channel();
        let mut reader = master.try_clone().unwrap();
        thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(read @ 1..) = reader.read(&mut buffer) {
                if sender.send(buffer[..read].to_vec()).is_err() {
                    break;
                }
            }
        });
        Self {
            program,
            raw: Vec::new(),
            master,
            output,
            parser: vt100::Parser::new(ROWS, COLUMNS, 0),
        }
    }

    pub fn press(&mut self, keys: &str) {
        self.master.write_all(keys.as_bytes()).unwrap();
    }

    /// Pastes as a terminal does: in brackets if the program has asked for them.
    pub fn paste(&mut self, text: &str) {
        let text = text.replace('\n', "\r");
        let keys = if self.brackets_pastes() { format!("\x1b[200~{text}\x1b[201~") } else { text };
        self.press(&keys);
    }

    pub fn brackets_pastes(&self) -> bool {
        self.parser.screen().bracketed_paste()
    }

    pub fn resize(&mut self, columns: u16) {
        self.parser.screen_mut().set_size(ROWS, columns);
        let size = Winsize { ws_row: ROWS, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
        tcsetwinsize(&self.master, size).unwrap();
    }

    /// Returns the row and the column of the cursor.
    pub fn cursor(&self) -> (u16, u16) {
        self.parser.screen().cursor_position()
    }

    pub fn screen(&self) -> String {
        self.parser.screen().contents()
    }

    /// Waits until the screen meets the condition, and returns its contents.
    #[track_caller]
    pub fn wait_until(&mut self, mut condition: impl FnMut(&str) -> bool) -> String {
        let deadline = Instant::now() + TEST_TIMEOUT;
        while !condition(&self.screen()) {
            match self.output.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(bytes) if Instant::now() < deadline => self.process_output(&bytes),
                _ => panic!("the screen stayed at:\n{}", self.screen()),
            }
        }
        self.screen()
    }

    /// Waits until `text` is on the screen, and returns its contents.
    #[track_caller]
    pub fn wait_for(&mut self, text: &str) -> String {
        self.wait_until(|screen| screen.contains(text))
    }

    /// Waits until the program has written more.
    pub fn wait_for_output(&mut self) {
        let bytes = self.output.recv_timeout(TEST_TIMEOUT).expect("the program wrote nothing more");
        self.process_output(&bytes);
    }

    /// Waits until `text` is on the screen, and `chat` is between runs with an empty prompt.
    #[track_caller]
    pub fn prompt_after(&mut self, text: &str) {
        self.wait_until(|screen| screen.contains(text) && is_at_prompt(screen));
    }

    /// Types a line in `chat`, and waits until `answer` and the next prompt are below it.
    #[track_caller]
    pub fn enter(&mut self, line: &str, answer: &str) {
        self.press(line);
        self.wait_for_end(line);
        self.press("\r");
        self.wait_until(|screen| {
            let below = screen.rsplit_once(&format!("{line}\n")).unwrap_or_default().1;
            below.contains(answer) && is_at_prompt(below)
        });
    }

    /// Waits until the screen ends with `text`, and returns its contents.
    #[track_caller]
    pub fn wait_for_end(&mut self, text: &str) -> String {
        self.wait_until(|screen| screen.trim_end().ends_with(text))
    }

    /// Waits for the exit, checks that the terminal is usable again, and returns the exit code.
    #[track_caller]
    pub fn finish(&mut self) -> Option<i32> {
        while let Ok(bytes) = self.output.recv_timeout(TEST_TIMEOUT) {
            self.process_output(&bytes);
        }
        let modes = tcgetattr(&self.master).unwrap().local_modes;
        assert!(
            modes.contains(LocalModes::ECHO | LocalModes::ICANON | LocalModes::ISIG),
            "{}",
            self.screen()
        );
        assert!(!self.brackets_pastes(), "bracketed paste is left on");
        self.program.finish()
    }

    fn process_output(&mut self, bytes: &[u8]) {
        self.parser.process(bytes);
        self.raw.extend(bytes);
    }
}

fn is_at_prompt(screen: &str) -> bool {
    screen.trim_end().lines().last() == Some(">")
        && !["Ctrl-C stops the run", "Stopping."].iter().any(|hint| screen.contains(hint))
}
