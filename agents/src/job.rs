//! What both front ends are given.

use haltable::Session;

use crate::{console::Console, signals::Signals};

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// Any number of runs, until stdin ends.
    Chat,
    /// The run that has been started, and any that an earlier process queued behind it.
    Run,
    /// As `Run`, with only the call's questions shown.
    Call,
}

#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub session: &'a Session,
    pub console: &'a Console,
    pub signals: &'a Signals,
    pub mode: Mode,
    /// With nobody to ask, an approval stays pending rather than being denied.
    pub can_wait: bool,
}

impl Job<'_> {
    /// Closes the session when its runs are over, or with `or_waiting` when one waits for approval.
    pub async fn close_when_done(self, or_waiting: bool) {
        if or_waiting {
            let _ = self.session.settled().await;
        } else {
            self.session.idle().await;
        }
        self.session.close().await;
    }

    /// Closes the session now. Closing alone would keep a run that waits for approval, which is
    /// right only for one that an earlier process left.
    pub async fn abort(self, run_is_ours: bool) {
        if run_is_ours {
            self.session.cancel();
        }
        self.session.close().await;
    }
}
