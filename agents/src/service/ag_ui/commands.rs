//! Sends a session what is new in a request: the user's message, the context, and answers.

use haltable::{Command, RunId, RunStatus, store::SessionInfo};

use super::{
    history::History,
    input::{Message, RunAgentInput},
    prompt::{Content, changed_context, idempotency_key},
    seen::Seen,
    waits::Waits,
};
use crate::{
    host::{
        backend::CommandOrigin,
        error::{ApiError, ErrorCode},
        user::User,
    },
    service::{admission::admit_run, state::AppState},
};

pub struct Submission<'a> {
    pub state: &'a AppState,
    pub user: &'a User,
    pub info: &'a SessionInfo,
    pub input: &'a RunAgentInput,
    pub history: &'a History,
    pub seen: &'a Seen,
    pub waits: &'a Waits,
}

/// What a request has set going.
#[derive(Default)]
pub struct Sent {
    pub new_run: Option<RunId>,
    /// Whether a call that waited has got its answer.
    pub has_answered: bool,
    pub warnings: Vec<String>,
}

impl Submission<'_> {
    pub async fn send(&self, new_messages: &[&Message]) -> Result<Sent, ApiError> {
        let progress = &self.history.progress;
        let answers =
            self.waits.answers(self.input, progress, self.user, !new_messages.is_empty())?;
        let mut sent = Sent { warnings: answers.warnings, ..Sent::default() };
        let context = changed_context(self.input, self.history.told_context());

        // These come before the answers, so that the model's next request has them.
        if !new_messages.is_empty() {
            self.say_latest(new_messages, context.as_deref(), &mut sent).await?;
        } else if !answers.commands.is_empty()
            && let Some(context) = context
        {
            sent.new_run = self.send_command(None, Command::steer(context)).await?;
        } else if self.has_failed() && !self.input.only_watches() {
            let _permit = admit_run(&self.state.host, self.user, self.info.id).await?;
            sent.new_run = self.send_command(None, Command::resume()).await?;
        }

        for (key, command) in answers.commands {
            match self.send_command(Some(&key), command).await {
                Ok(_) => sent.has_answered = true,
                // Once work may have started, the client needs the stream with which to stop it.
                Err(error) if sent.has_answered || !new_messages.is_empty() => {
                    sent.warnings.push(format!("An answer was not taken: {error}"));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(sent)
    }

    /// Whether the last run has failed, and the request is another try at it.
    fn has_failed(&self) -> bool {
        let progress = &self.history.progress;
        let run = progress.latest_run.filter(|run| !self.seen.foreign_runs.contains(run));
        let outcome = run.and_then(|run| progress.outcome(run));
        outcome.is_some_and(|outcome| outcome.status == RunStatus::Failed)
            && progress.unfinished_runs().is_empty()
    }

    /// Says the messages as one, or else only the last. A front end keeps a message that a hook has
    /// refused, which would otherwise have every later one refused with it.
    async fn say_latest(
        &self,
        messages: &[&Message],
        context: Option<&str>,
        sent: &mut Sent,
    ) -> Result<(), ApiError> {
        match (self.say(messages, context, sent).await, messages) {
            (Err(error), [_, .., last]) if matches!(error.code(), ErrorCode::Refused) => {
                sent.warnings.push(format!("Only the last of the new messages was sent: {error}"));
                self.say(&[*last], context, sent).await
            }
            (result, _) => result,
        }
    }

    async fn say(
        &self,
        messages: &[&Message],
        context: Option<&str>,
        sent: &mut Sent,
    ) -> Result<(), ApiError> {
        let content = Content::of(messages)?;
        let text = content.prompt_text(context)?;
        // A run that waits gets the message with its answers. A steer cannot have images.
        let command = if self.waits.calls.is_empty() || !content.images.is_empty() {
            Command::prompt_with(text, content.images)
        } else {
            Command::steer(text)
        };

        let key = messages.last().map(|last| idempotency_key(last));
        let _permit = admit_run(&self.state.host, self.user, self.info.id).await?;
        sent.new_run = self.send_command(key.as_deref(), command).await?;
        sent.warnings.extend(content.warnings);
        Ok(())
    }

    async fn send_command(
        &self,
        idempotency_key: Option<&str>,
        command: Command,
    ) -> Result<Option<RunId>, ApiError> {
        let origin = CommandOrigin { user: self.user, idempotency_key };
        self.state.backend.send(self.info, origin, command).await
    }
}
