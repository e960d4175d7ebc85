//! `--json`: events on stdout and commands on stdin, one a line.

use std::{
    collections::HashSet,
    io::{self, BufRead, Read},
    pin::pin,
};

use haltable::{CallId, Command, Decision, Event, EventKind, Events, RunId, RunStatus, Session};
use tokio::sync::mpsc;

use crate::{console::Console, exit::Exit, signals::Signals};

/// The longest command: a prompt of the largest size, with room for its escapes.
const MAX_LINE_BYTES: usize = 32 << 20;
const NOBODY_TO_ASK: &str = "It needs approval, and there is nobody to ask.";

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// Any number of runs, until stdin ends.
    Chat,
    /// The one run that has been started.
    Run,
    /// As `Run`, with only the call's questions printed.
    Call,
}

/// Serves the session until it is over, and gives the status of its last run.
pub async fn serve(
    session: &Session,
    events: Events,
    run: Option<RunId>,
    mode: Mode,
    console: &Console,
    signals: &Signals,
) -> Result<Option<RunStatus>, Exit> {
    let pipe = Pipe { session, console, run, mode, asking: HashSet::new(), listening: true };
    signals.guard(pipe.relay(events), session.close()).await
}

pub async fn print(console: &Console, event: &Event) {
    // An event holds only strings, numbers and JSON values, so this cannot fail.
    console.out(serde_json::to_string(event).unwrap_or_default() + "\n").await;
}

struct Pipe<'a> {
    session: &'a Session,
    console: &'a Console,
    /// The only run, which no steer may outlast.
    run: Option<RunId>,
    mode: Mode,
    /// Calls that wait for an answer.
    asking: HashSet<CallId>,
    /// Stdin has not ended.
    listening: bool,
}

impl Pipe<'_> {
    async fn relay(mut self, mut events: Events) -> Option<RunStatus> {
        let (session, console) = (self.session, self.console);
        let (mut commands, mut status) = (read_commands(), None);
        let mut finish = pin!(async {
            session.idle().await;
            session.close().await;
            std::future::pending().await
        });
        loop {
            tokio::select! {
                command = commands.recv(), if self.listening => self.command(command).await,
                () = &mut finish, if !self.listening => {}
                // Only when there is room, so that commands are heard while stdout is not read.
                event = async { console.ready().await; events.next().await } => {
                    let Some(event) = event else { return status };
                    self.event(&event).await;
                    if let EventKind::RunFinished(outcome) = event.kind {
                        status = Some(outcome.status);
                        if self.mode != Mode::Chat {
                            return status;
                        }
                    }
                }
            }
            if !self.listening {
                for call in self.asking.drain() {
                    // It may have been answered or cancelled meanwhile.
                    let _ = session
                        .send(Command::answer(call, Decision::Deny(NOBODY_TO_ASK.into())))
                        .await;
                }
            }
        }
    }

    async fn command(&mut self, command: Option<Result<Command, String>>) {
        let fault = match command {
            None => return self.listening = false,
            Some(Ok(Command::Prompt { .. })) if self.mode != Mode::Chat => {
                "this is a single run; use `haltable chat --json` for more prompts".into()
            }
            Some(Ok(Command::Steer { text, run: None, .. })) if let Some(run) = self.run => {
                match self.session.send(Command::steer_run(run, text)).await {
                    Ok(_) => return,
                    Err(_) => "the run is over, so the steer was not sent".into(),
                }
            }
            Some(Ok(command)) => match self.session.send(command).await {
                Ok(_) => return,
                Err(error) => error.to_string(),
            },
            Some(Err(fault)) => fault,
        };
        print(self.console, &Event::error(fault)).await;
    }

    async fn event(&mut self, event: &Event) {
        let asks = match &event.kind {
            EventKind::ApprovalRequested { call, .. } => Some(call.id),
            EventKind::CallFinished { call, .. } => {
                self.asking.remove(&call.id);
                None
            }
            _ => None,
        };
        self.asking.extend(asks);
        if self.mode != Mode::Call || asks.is_some() {
            print(self.console, event).await;
        }
    }
}

/// Reads stdin on a thread of its own, which nothing waits for at the exit.
fn read_commands() -> mpsc::Receiver<Result<Command, String>> {
    let (sender, commands) = mpsc::channel(1);
    std::thread::spawn(move || {
        let mut stdin = io::stdin().lock();
        loop {
            let mut line = Vec::new();
            let command = match stdin
                .by_ref()
                .take(MAX_LINE_BYTES as u64)
                .read_until(b'\n', &mut line)
            {
                Ok(0) | Err(_) => return,
                Ok(MAX_LINE_BYTES) if !line.ends_with(b"\n") => {
                    let _ = stdin.skip_until(b'\n');
                    Err(format!("the command is over the limit of {} MiB", MAX_LINE_BYTES >> 20))
                }
                Ok(_) => match line
                    .strip_prefix("\u{feff}".as_bytes())
                    .unwrap_or(&line)
                    .trim_ascii()
                {
                    [] => continue,
                    line => serde_json::from_slice(line).map_err(|error| {
                        format!("the line is no command: {error:.500}", error = error.to_string())
                    }),
                },
            };
            if sender.blocking_send(command).is_err() {
                return;
            }
        }
    });
    commands
}
