//! The interface of `--json`: events on stdout and commands on stdin, one JSON object a line.

use std::{cell::Cell, pin::pin};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesOrdered};
use haltable::{Command, Event, EventKind, Events, RunCause, RunId, RunStatus};
use serde_json::json;

use crate::{
    stdio::{console::Console, escape::one_line, json_lines},
    ui::context::{Ending, EphemeralRequests, Mode, UiContext, next_obstacle},
};

/// The size of the longest command: the largest prompt, with room for its escapes.
const MAX_LINE_BYTES: usize = 32 << 20;
const MAX_UNANSWERED_COMMANDS: usize = 64;

/// Why a line of stdin had no effect. It is reported in an `error` event.
#[derive(Debug, thiserror::Error)]
enum CommandError {
    #[error("the command is over the limit of {} MiB", MAX_LINE_BYTES >> 20)]
    TooLong,
    #[error("{0}")]
    InexactNumber(String),
    #[error("the line is no command: {:.500}", .0.to_string())]
    Malformed(serde_json::Error),
    #[error("this is a single run; use `haltable chat --json` for more")]
    SingleRun,
    #[error(transparent)]
    Session(#[from] haltable::Error),
}

/// Relays events and commands until the session is over. `run` is the run that the command has
/// started or resumed, if there is one.
pub async fn serve(context: UiContext<'_>, events: Events, run: Option<RunId>) -> Ending {
    let own_run_started = &Cell::new(false);
    let relay = Relay {
        context,
        run,
        own_run_started,
        ephemeral: EphemeralRequests::default(),
        replies: FuturesOrdered::new(),
        stdin_is_open: &Cell::new(true),
    };
    let cancel = async {
        // Closing alone keeps a run that waits for approval, which is right only for one that an
        // earlier process left.
        if run.is_some() || own_run_started.get() {
            context.session.cancel();
            // Closing would overtake the cancel, unless the session has taken that first.
            let _ = context.session.status().await;
        }
        context.session.close().await;
    };
    Ending::new(context.signals.run_or_abandon(relay.run(events), cancel).await)
}

pub async fn print(console: &Console, event: &Event) {
    // An event holds only strings, numbers and JSON values, so serialising it cannot fail.
    console.out(serde_json::to_string(event).unwrap_or_default() + "\n").await;
}

struct Relay<'a> {
    context: UiContext<'a>,
    /// The command's run, and later the one that has woken the session. No steer may outlast it. A
    /// chat has none.
    run: Option<RunId>,
    /// Whether an event has come from a run of this process.
    own_run_started: &'a Cell<bool>,
    /// The calls that are denied if stdin ends.
    ephemeral: EphemeralRequests,
    /// The session's replies to commands. They are not awaited in turn, or a slow store would hold
    /// up a cancel behind them.
    replies: FuturesOrdered<BoxFuture<'static, Result<(), CommandError>>>,
    stdin_is_open: &'a Cell<bool>,
}

impl Relay<'_> {
    /// Returns the status of the first run that did not complete, or else of one that did.
    async fn run(mut self, mut events: Events) -> Option<RunStatus> {
        let context = self.context;
        let mut status = None;
        let mut commands = json_lines::read(MAX_LINE_BYTES, parse_command);
        let mut close_when_idle = pin!(context.close_when_idle(self.stdin_is_open).fuse());
        let mut close_when_blocked = pin!(context.close_when_blocked().fuse());
        let mut obstacle = context.obstacle.clone();
        self.repeat_deferred_requests().await;

        loop {
            let stdin_is_open = self.stdin_is_open.get();
            let takes_commands = stdin_is_open && self.replies.len() < MAX_UNANSWERED_COMMANDS;
            let expects_prompts = context.mode == Mode::Chat && stdin_is_open;
            // An event is taken only when it can be printed, so that commands are still read while
            // nobody reads stdout.
            let next_event = async {
                context.console.ready().await;
                events.next().await
            };
            tokio::select! {
                command = commands.recv(), if takes_commands => match command {
                    Some(command) => self.send(command),
                    None => self.stdin_is_open.set(false),
                },
                Some(reply) = self.replies.next() => self.report(reply).await,
                () = &mut close_when_idle, if !expects_prompts => {}
                () = &mut close_when_blocked, if !stdin_is_open => {}
                message = next_obstacle(&mut obstacle) => {
                    let warning = json!({"type": "warning", "message": message});
                    context.console.out(format!("{warning}\n")).await;
                }
                event = next_event => {
                    let Some(event) = event else { break };
                    // A later run that completes does not make up for an earlier one that did not.
                    if let Some(finished) = self.handle_event(&event).await
                        && status.is_none_or(|status| status == RunStatus::Completed)
                    {
                        status = Some(finished);
                    }
                }
            }
            if !self.stdin_is_open.get() {
                self.ephemeral.deny_all(context.session);
            }
        }

        while let Some(reply) = self.replies.next().await {
            self.report(reply).await;
        }
        status
    }

    /// Prints the requests for approval that an earlier process has left in the background. No run
    /// is resumed for them, so the session does not repeat their events.
    async fn repeat_deferred_requests(&self) {
        let approvals = self.context.session.approvals().await.unwrap_or_default();
        for open in approvals.iter().filter(|open| open.background) {
            let mut event = json!({
                "type": "approval_requested",
                "call": open.call.id,
                "tool": open.call.tool,
                "arguments": open.call.arguments,
                "always": open.always,
                "background": true,
                "run": open.run,
            });
            if !open.roles.is_empty() {
                event["roles"] = json!(open.roles);
            }
            self.context.console.out(format!("{event}\n")).await;
        }
    }

    fn send(&mut self, command: Result<Command, CommandError>) {
        let sent = command
            .and_then(|command| self.confine_to_run(command))
            .map(|command| self.context.session.send(command));
        self.replies.push_back(Box::pin(async move {
            sent?.await?;
            Ok(())
        }));
    }

    /// Keeps a command from starting another run, unless this is a chat.
    fn confine_to_run(&self, command: Command) -> Result<Command, CommandError> {
        match command {
            command if self.context.mode == Mode::Chat => Ok(command),
            Command::Prompt { .. } | Command::Resume { .. } => Err(CommandError::SingleRun),
            Command::Steer { text, run: None, .. } => {
                self.run.map(|run| Command::steer_run(run, text)).ok_or(CommandError::SingleRun)
            }
            command => Ok(command),
        }
    }

    async fn report(&self, reply: Result<(), CommandError>) {
        if let Err(error) = reply {
            print(self.context.console, &Event::error(error.to_string())).await;
        }
    }

    /// Prints an event, and returns the status of the run that it ends, if any.
    async fn handle_event(&mut self, event: &Event) -> Option<RunStatus> {
        // The prompt may have resumed an earlier run, which then belongs to this process too.
        let is_own = matches!(event.kind, EventKind::RunStarted { .. })
            || self.run.is_none_or(|run| event.run == Some(run));
        if is_own {
            self.own_run_started.set(true);
        }
        if let EventKind::RunStarted { cause: Some(cause), .. } = event.kind
            && cause != RunCause::Prompt
            && self.context.mode != Mode::Chat
        {
            self.run = event.run;
        }
        self.ephemeral.observe(event, self.context.when_unattended);

        let mut status = None;
        if let EventKind::RunFinished(outcome) = &event.kind
            && event.parent.is_none()
        {
            // An interrupted run has made way for the new one. Its end is not printed, because a
            // reader would take it for the end of the new run.
            if !self.own_run_started.get() {
                for text in &outcome.unsent {
                    self.context.console.err(format!("Not sent: {}\n", one_line(text))).await;
                }
                return None;
            }
            status = Some(outcome.status);
        }

        let is_request = matches!(
            event.kind,
            EventKind::ApprovalRequested { .. } | EventKind::QuestionAsked { .. }
        );
        if self.context.mode != Mode::Call || is_request {
            print(self.context.console, event).await;
        }
        status
    }
}

fn parse_command(line: Option<&[u8]>) -> Result<Command, CommandError> {
    let line = line.ok_or(CommandError::TooLong)?;
    haltable::__private::require_exact_arguments(line)
        .map_err(|error| CommandError::InexactNumber(error.to_string()))?;
    serde_json::from_slice(line).map_err(CommandError::Malformed)
}
