//! Prints what has come of each session, and sums that up.

use haltable::testing::Difference;
use serde_json::{Value, json};

use super::{player::Played, recordings::Recording};
use crate::{
    commands::OutputFormat,
    exit::{CliError, Exit},
    session::saved::agent_of,
    stdio::{console::Console, escape::one_line},
    ui::wording::{counted, key_of},
};

pub struct Report<'a> {
    format: OutputFormat,
    /// Whether the command names one session, which then needs no heading.
    is_single: bool,
    console: &'a Console,
    same: usize,
    different: usize,
    /// The sessions that could not be replayed.
    failed: usize,
    /// The sessions that are the same only since their settings last changed.
    same_since_change: usize,
}

impl<'a> Report<'a> {
    pub fn new(format: OutputFormat, is_single: bool, console: &'a Console) -> Self {
        Self { format, is_single, console, same: 0, different: 0, failed: 0, same_since_change: 0 }
    }

    pub async fn add(&mut self, recording: &Recording, played: Result<Played, CliError>) {
        let has_earlier_settings = played.as_ref().is_ok_and(|it| it.has_earlier_settings);
        let outcome = played.map(|played| played.difference);
        match outcome {
            Ok(None) => {
                self.same += 1;
                self.same_since_change += usize::from(has_earlier_settings);
            }
            Ok(Some(_)) => self.different += 1,
            Err(_) => self.failed += 1,
        }
        match outcome {
            _ if self.format == OutputFormat::Json => {
                let mut line = session_json(recording, &outcome);
                line["earlier_settings"] = has_earlier_settings.into();
                self.console.out(format!("{line}\n")).await;
            }
            Ok(None) => {}
            Ok(Some(difference)) if self.is_single => {
                self.console.out(format!("{difference}\n")).await
            }
            Ok(Some(difference)) => {
                self.console.out(format!("== {}\n{difference}\n\n", heading(recording))).await;
            }
            // The error of a file that cannot be read names that file.
            Err(error) if recording.file.is_some() && recording.snapshot.is_err() => {
                self.print_error(&error.message).await;
            }
            Err(error) => {
                self.print_error(&format!("{}: {}", heading(recording), error.message)).await
            }
        }
    }

    /// Prints the summary, and returns the exit code. A rule for a tool that no session has is
    /// probably misspelt, and must not pass for one that changes nothing.
    pub async fn sum_up(&self, unknown_rule: Option<&str>) -> Result<Exit, CliError> {
        let unknown_rule = unknown_rule.filter(|_| self.same + self.different > 0);
        if let Some(name) = unknown_rule {
            let message =
                format!("a rule names `{name:.80}`, but no replayed session has such a tool");
            self.print_error(&format!("{message}; check its spelling")).await;
        }

        let is_empty = self.same + self.different + self.failed == 0;
        if is_empty {
            self.print_error("no stored session was found; check the options that choose them")
                .await;
        }

        if self.format == OutputFormat::Json || !self.is_single {
            self.print_summary(false).await;
        } else if self.same == 1 && unknown_rule.is_none() {
            let line = match self.same_since_change {
                0 => "Nothing differs.\n",
                _ => {
                    "Nothing differs, except in runs from before the session's settings last changed.\n"
                }
            };
            self.console.out(line.into()).await;
        }
        Ok(if self.different > 0 {
            Exit::Failed
        } else if self.failed > 0 || is_empty || unknown_rule.is_some() {
            Exit::Usage
        } else {
            Exit::Success
        })
    }

    /// Prints the summary of the sessions that were replayed before a signal came.
    pub async fn sum_up_interrupted(&self) {
        self.print_summary(true).await;
    }

    async fn print_summary(&self, is_interrupted: bool) {
        let Self { same, different, failed, .. } = *self;
        let sessions = same + different + failed;
        let line = match self.format {
            OutputFormat::Json => json!({
                "type": "summary",
                "sessions": sessions,
                "same": same,
                "different": different,
                "failed": failed,
                "interrupted": is_interrupted,
            })
            .to_string(),
            OutputFormat::Text => format!(
                "{}{}: {same} the same{}, {different} different{}.",
                if is_interrupted { "Interrupted after " } else { "" },
                counted(sessions, "session"),
                match self.same_since_change {
                    0 => String::new(),
                    count => format!(" ({count} only since their settings last changed)"),
                },
                if failed > 0 { format!(", {failed} not replayed") } else { String::new() },
            ),
        };
        self.console.out(line + "\n").await;
    }

    /// Goes through the console's queue, so that the error keeps its place among the differences.
    async fn print_error(&self, message: &str) {
        self.console.err(format!("haltable: {}\n", one_line(message))).await;
    }
}

/// Names a session by its file, or else by its key with its user and its agent.
fn heading(recording: &Recording) -> String {
    let text = match (&recording.file, &recording.snapshot, recording.stored_as) {
        (Some(file), ..) => file.display().to_string(),
        (None, Ok(snapshot), _) => {
            let info = snapshot.info();
            let user = info.user.iter().map(|user| format!(", user {user}"));
            let agent = agent_of(info).map(|agent| format!(", agent {agent}"));
            format!("session {}{}", key_of(info), user.chain(agent).collect::<String>())
        }
        (None, Err(_), id) => id.map(|id| format!("session {id}")).unwrap_or_default(),
    };
    one_line(&text)
}

fn session_json(recording: &Recording, outcome: &Result<Option<Difference>, CliError>) -> Value {
    let info = recording.snapshot.as_ref().ok().map(|snapshot| snapshot.info());
    let (result, difference, error) = match outcome {
        Ok(None) => ("same", None, None),
        Ok(Some(difference)) => ("different", Some(difference_json(difference)), None),
        Err(error) => ("failed", None, Some(&error.message)),
    };
    json!({
        "type": "session",
        "file": recording.file.as_ref().map(|file| file.to_string_lossy()),
        "id": info.map(|info| info.id).or(recording.stored_as),
        "name": info.and_then(|info| info.name.as_ref()),
        "user": info.and_then(|info| info.user.as_ref()),
        "agent": info.and_then(agent_of),
        "result": result,
        "difference": difference,
        "error": error,
    })
}

fn difference_json(difference: &Difference) -> Value {
    json!({
        "kind": difference.kind(),
        "summary": difference.summary(),
        "run": difference.run(),
        "agents": difference.agents(),
        "tool": difference.tool(),
        "call": difference.call().map(|call| call.id),
        "arguments": difference.call().map(|call| &call.arguments),
        "old_status": difference.old_status(),
        "new_status": difference.new_status(),
        "recorded": difference.recorded(),
        "replayed": difference.replayed(),
    })
}
