//! Carries out requests to undo, and finds what the calls that a crash cut off had changed.
//!
//! The session handles no other message during an undo, so no run can start in the middle of it.

use super::{Driver, commands::Requester, writer::Flush};
use crate::{
    checkpoint::UndoError,
    error::Error,
    machine::{Input, InputError, MAX_WAITING},
    protocol::{Undo, Undone},
    session::messages::ReplyTx,
};

/// An undo that waits until the store has the whole journal.
pub(super) struct PendingUndo {
    request: Undo,
    origin: UndoOrigin,
}

pub(super) enum UndoOrigin {
    /// [`Session::undo`](crate::Session::undo), which returns the report.
    Handle(ReplyTx<Undone>),
    Command(Requester),
}

impl UndoOrigin {
    fn refuse(self, error: Error) {
        match self {
            Self::Handle(reply) => _ = reply.send(Err(error)),
            Self::Command(requester) => _ = requester.reply.send(Err(error)),
        }
    }
}

impl Driver {
    pub(super) fn receive_undo(&mut self, request: Undo, origin: UndoOrigin) {
        if self.pending_undos.len() < MAX_WAITING {
            self.pending_undos.push(PendingUndo { request, origin });
        } else {
            let error = InputError::QueueFull { max_messages: MAX_WAITING };
            origin.refuse(Error::Refused(error.to_string()));
        }
    }

    pub(super) fn has_undo_to_run(&self) -> bool {
        !self.pending_undos.is_empty() && self.journal.is_idle()
    }

    pub(super) async fn run_undos(&mut self) {
        while self.has_undo_to_run() {
            let PendingUndo { request, origin } = self.pending_undos.remove(0);
            self.run_undo(request, origin).await;

            // The write is awaited here, so that a later prompt cannot overtake the next undo.
            match self.journal.flush(self.state.listed_status()) {
                Flush::Skipped => {}
                Flush::Finished(effects) => self.perform(effects),
                Flush::InProgress(write) => {
                    let effects = self.journal.finish_write(write.await);
                    self.perform(effects);
                }
            }
            self.flush_journal();
        }
    }

    async fn run_undo(&mut self, request: Undo, origin: UndoOrigin) {
        match origin {
            UndoOrigin::Handle(reply) => {
                let undone = self.restore_files(request).await;
                let result = undone.and_then(|undone| {
                    self.step(Input::Undone(Box::new(undone.clone()))).map(|()| undone)
                });
                self.reply_when_written(reply, result);
            }
            UndoOrigin::Command(requester) => {
                // A retry may have arrived while the first attempt was waiting.
                let result = match self.answer_to_retry(&requester) {
                    Some(answer) => answer,
                    None => self.restore_files(request).await.and_then(|undone| {
                        let input = Input::Undone(Box::new(undone));
                        self.step_with_receipt(input, requester.receipt).map(|()| None)
                    }),
                };
                self.reply_when_written(requester.reply, result);
            }
        }
    }

    async fn restore_files(&mut self, request: Undo) -> Result<Undone, Error> {
        self.check_accepts_work()?;
        let checkpoints = self.effects.checkpoints.clone().ok_or(UndoError::Off)?;
        let has_live_run = self.state.current_run().is_some() && !self.state.is_interrupted();
        if has_live_run || !self.hook_queue.is_empty() {
            return Err(UndoError::Busy.into());
        }
        if self.has_live_background_calls() {
            return Err(UndoError::BackgroundCall.into());
        }
        checkpoints.undo(request).await
    }
}
