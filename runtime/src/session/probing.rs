//! What a crash test needs from a session, beyond what a host can do.

use super::{handle::Session, messages::SessionMsg};
use crate::machine::Input;

impl Session {
    /// Gives the machine an input, such as a halt, as one of the session's own tasks would.
    pub(crate) fn inject(&self, input: Input) {
        self.shared().send(SessionMsg::Input(input));
    }

    /// Waits until no request or call is in progress that will end by itself.
    pub(crate) async fn rested(&self) {
        self.shared().drained().await;
    }
}
