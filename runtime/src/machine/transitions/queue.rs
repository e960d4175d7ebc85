//! Messages from outside: queueing prompts and steers, importing history, and cancelling runs.

use crate::{
    journal::EntryKind,
    machine::{
        Effect, InputError, Machine, OnInterrupted,
        state::{QueuedPrompt, Stopping},
    },
    protocol::{Message, Outcome, Role, RunId, RunStatus},
};

const MIB: usize = 1 << 20;
/// The most prompts, and the most steers, that can wait in one session.
pub(crate) const MAX_WAITING: usize = 256;
/// The longest text of a prompt or steer.
const MAX_TEXT_BYTES: usize = 16 * MIB;
/// The most that the images of a prompt can take together, as `data:` URLs.
const MAX_IMAGE_BYTES: usize = 64 * MIB;

impl Machine<'_> {
    /// Queues a prompt. An interrupted run that the prompt does not end is resumed, and goes first.
    pub fn queue_prompt(
        &mut self,
        run: RunId,
        message: Message,
        on_interrupted: OnInterrupted,
    ) -> Result<(), InputError> {
        check_message(&message, self.state.queue().len())?;

        if self.state.is_interrupted()
            && on_interrupted == OnInterrupted::End
            && !self.state.holds_approval()
        {
            self.abandon_run();
        }
        self.record_for(run, EntryKind::Queued(message));
        Ok(())
    }

    /// Keeps a message for the current run's next request.
    pub fn queue_steer(&mut self, message: Message) -> Result<(), InputError> {
        let waiting = self.state.run().map_or(0, |run| run.unsent.len());
        check_message(&message, waiting)?;

        self.record(EntryKind::Steered(message));
        self.call_off_reminders();
        Ok(())
    }

    /// Adds the host's messages to the transcript, which is possible only between runs.
    pub fn import(&mut self, messages: Vec<Message>) -> Result<(), InputError> {
        if self.state.current_run().is_some() {
            return Err(InputError::SessionBusy);
        }

        self.record_for(RunId::NONE, EntryKind::Imported(messages));
        Ok(())
    }

    /// Starts a run that only summarises the conversation, which is possible only between runs.
    pub fn start_compaction(&mut self, run: RunId) -> Result<(), InputError> {
        if self.state.runs().next().is_some() {
            return Err(InputError::SessionBusy);
        }
        if self.state.history().answered_count() == 0 {
            return Err(InputError::NothingToCompact);
        }

        self.record_for(run, EntryKind::CompactionStarted);
        Ok(())
    }

    /// Cancels one run, whether it is under way or queued. The others keep their turn.
    pub fn cancel_run(&mut self, run: RunId) {
        if self.state.current_run() == Some(run) {
            self.stop_run(RunStatus::Cancelled, String::new());
        } else if let Some(queued) = self.state.queue().iter().find(|queued| queued.run == run) {
            self.emit(finish_dropped(queued));
            self.record_for(run, EntryKind::Withdrawn);
        }
    }

    /// Cancels the current run, and drops the queued prompts.
    pub fn cancel_all(&mut self) {
        self.stop_run(RunStatus::Cancelled, String::new());
        self.drop_queue();

        // Between runs, a cancel still frees the locks that open transactions hold.
        if self.state.current_run().is_none() {
            self.roll_back_transactions();
        }
    }

    /// Drops the queued prompts. If a run is stopping, its outcome lists them as unsent.
    pub fn drop_queue(&mut self) {
        if self.state.queue().is_empty() {
            return;
        }

        if let Some(Stopping { status, text }) = self.state.stopping().cloned() {
            self.transition.effects.extend(self.state.queue().iter().map(finish_dropped));
            self.record(EntryKind::Stopping { status, text, drops_queue: true });
        } else {
            let runs: Vec<_> = self.state.queue().iter().map(|queued| queued.run).collect();
            for run in runs {
                self.cancel_run(run);
            }
        }
    }
}

/// Checks that a prompt or steer can join the `waiting` ones.
fn check_message(message: &Message, waiting: usize) -> Result<(), InputError> {
    let is_user_message = message.role() == Role::User
        && message.calls().next().is_none()
        && message.result().is_none();
    let text = message.text();
    let image_bytes: usize = message.images().map(|image| image.url().len()).sum();

    if !is_user_message {
        Err(InputError::NotUserMessage)
    } else if text.trim().is_empty() {
        Err(InputError::EmptyText)
    } else if text.len() > MAX_TEXT_BYTES {
        Err(InputError::TextTooLong { max_mib: MAX_TEXT_BYTES / MIB })
    } else if image_bytes > MAX_IMAGE_BYTES {
        Err(InputError::ImagesTooLarge { max_mib: MAX_IMAGE_BYTES / MIB })
    } else if waiting >= MAX_WAITING {
        Err(InputError::QueueFull { max_messages: MAX_WAITING })
    } else {
        Ok(())
    }
}

/// Builds the effect that tells the caller of a queued prompt that its run will never start.
fn finish_dropped(queued: &QueuedPrompt) -> Effect {
    let outcome = Outcome::new(RunStatus::Cancelled, String::new());
    Effect::Finish(queued.run, Outcome { unsent: vec![queued.message.text()], ..outcome })
}
