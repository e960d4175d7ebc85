//! An Xvfb of the test's own, with real windows on it.

use std::process::Stdio;

use haltable_tools::computer::{ComputerTool, X11Computer};
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    net::unix::pipe,
    process::{Child, Command},
    sync::mpsc,
    time::timeout,
};
use x11rb::{
    COPY_DEPTH_FROM_PARENT, COPY_FROM_PARENT,
    connection::Connection,
    protocol::{Event, xproto::*},
    rust_connection::RustConnection,
};

use crate::support::TEST_TIMEOUT;

pub struct Xvfb {
    /// Of the form that never falls back on TCP.
    pub name: String,
    pub number: u32,
    server: Child,
}

impl Xvfb {
    pub async fn start() -> Self {
        Self::with_screen("400x300x24").await
    }

    /// Xvfb would itself pick the lowest free number, and so one that another test has just left.
    pub async fn with_screen(screen: &str) -> Self {
        for _ in 0..10 {
            if let Some(xvfb) = Self::at(fastrand::u32(1000..50_000), screen).await {
                return xvfb;
            }
        }
        panic!("Xvfb does not start");
    }

    async fn at(number: u32, screen: &str) -> Option<Self> {
        let mut server = Command::new("Xvfb")
            .arg(format!(":{number}"))
            .args(["-displayfd", "1", "-noreset", "-nolisten", "tcp", "-screen", "0", screen])
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(server.stdout.take().unwrap()).lines();
        let xvfb = Self { name: format!("unix/:{number}"), number, server };
        timeout(TEST_TIMEOUT, lines.next_line()).await.unwrap().unwrap().map(|_| xvfb)
    }

    pub async fn stop(&mut self) {
        self.terminate();
        self.server.wait().await.unwrap();
    }

    pub async fn restart(&mut self, screen: &str) {
        self.stop().await;
        *self = Self::at(self.number, screen).await.unwrap();
    }

    /// SIGKILL would leave its socket behind.
    fn terminate(&self) {
        if let Some(pid) = self.server.id().and_then(|id| Pid::from_raw(id as i32)) {
            let _ = kill_process(pid, Signal::TERM);
        }
    }

    pub fn tool(&self) -> ComputerTool {
        ComputerTool::with_driver(X11Computer::new().display(&self.name))
    }

    /// How many keys are down, and the state of the buttons and modifiers.
    pub fn held(&self) -> (u32, u16) {
        let (connection, root) = self.connect();
        let keys = connection.query_keymap().unwrap().reply().unwrap().keys;
        let pointer = connection.query_pointer(root).unwrap().reply().unwrap();
        (keys.iter().map(|bits| bits.count_ones()).sum(), pointer.mask.into())
    }

    /// A window of 200 by 100 at (50, 40), filled with `pixel`.
    pub fn window(&self, pixel: u32) -> Events {
        let (connection, root) = self.connect();
        let window = connection.generate_id().unwrap();
        let events = EventMask::KEY_PRESS
            | EventMask::BUTTON_PRESS
            | EventMask::BUTTON_RELEASE
            | EventMask::BUTTON_MOTION;
        let values = CreateWindowAux::new().background_pixel(pixel).event_mask(events);
        let depth = COPY_DEPTH_FROM_PARENT;
        let class = WindowClass::INPUT_OUTPUT;
        connection
            .create_window(
                depth,
                window,
                root,
                50,
                40,
                200,
                100,
                0,
                class,
                COPY_FROM_PARENT,
                &values,
            )
            .unwrap();
        connection.map_window(window).unwrap().check().unwrap();
        Events::of(connection)
    }

    /// An xterm at the top left, which passes on each line that is typed into it.
    pub async fn terminal(&self) -> Terminal {
        let (connection, root) = self.connect();
        let watch = ChangeWindowAttributesAux::new().event_mask(EventMask::SUBSTRUCTURE_NOTIFY);
        connection.change_window_attributes(root, &watch).unwrap().check().unwrap();
        let mut events = Events::of(connection);

        let folder = tempfile::tempdir().unwrap();
        let fifo = folder.path().join("typed");
        assert!(Command::new("mkfifo").arg(&fifo).status().await.unwrap().success());
        let typed = pipe::OpenOptions::new().read_write(true).open_receiver(&fifo).unwrap();
        let xterm = Command::new("xterm")
            .args([
                "-u8",
                "-geometry",
                "60x20+0+0",
                "-e",
                "sh",
                "-c",
                "exec > typed; echo ready; exec cat",
            ])
            .envs([("DISPLAY", &*self.name), ("LC_ALL", "C.UTF-8")])
            .current_dir(&folder)
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let mut terminal = Terminal { typed, _xterm: xterm, _folder: folder };
        terminal.expect("ready\n").await;
        events.next(|event| matches!(event, Event::MapNotify(_)).then_some(())).await;
        terminal
    }

    fn connect(&self) -> (RustConnection, Window) {
        let (connection, screen) = RustConnection::connect(Some(&self.name)).unwrap();
        let root = connection.setup().roots[screen].root;
        (connection, root)
    }
}

impl Drop for Xvfb {
    fn drop(&mut self) {
        self.terminate();
    }
}

/// What a window is sent.
pub struct Events(mpsc::UnboundedReceiver<Event>);

impl Events {
    fn of(connection: RustConnection) -> Self {
        let (sender, events) = mpsc::unbounded_channel();
        std::thread::spawn(move || {
            while connection.wait_for_event().is_ok_and(|event| sender.send(event).is_ok()) {}
        });
        Self(events)
    }

    /// Reads events until `pick` takes one.
    pub async fn next<T>(&mut self, pick: impl Fn(Event) -> Option<T>) -> T {
        loop {
            if let Some(picked) = pick(timeout(TEST_TIMEOUT, self.0.recv()).await.unwrap().unwrap())
            {
                return picked;
            }
        }
    }

    /// The next presses and releases of buttons, each with its place in the window.
    pub async fn buttons(&mut self, count: usize) -> String {
        let describe = |event| {
            let (sign, event) = match event {
                Event::ButtonPress(event) => ('+', event),
                Event::ButtonRelease(event) => ('-', event),
                _ => return None,
            };
            let ctrl = if event.state.contains(KeyButMask::CONTROL) { "^" } else { "" };
            Some(format!("{sign}{ctrl}{}@{},{} ", event.detail, event.event_x, event.event_y))
        };
        let mut text = String::new();
        for _ in 0..count {
            text += &self.next(describe).await;
        }
        text
    }
}

pub struct Terminal {
    typed: pipe::Receiver,
    _xterm: Child,
    _folder: tempfile::TempDir,
}

impl Terminal {
    /// Asserts that these lines come next.
    pub async fn expect(&mut self, lines: &str) {
        let mut typed = Vec::new();
        while typed.iter().filter(|byte| **byte == b'\n').count() < lines.lines().count() {
            timeout(TEST_TIMEOUT, self.typed.read_buf(&mut typed)).await.unwrap().unwrap();
        }
        assert_eq!(String::from_utf8_lossy(&typed), lines);
    }
}
