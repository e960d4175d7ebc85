//! Records an undo, and tells the model what a call had changed when a crash cut it off.
//!
//! The driver works on the files. The machine gets only the reports.

use crate::{
    journal::EntryKind,
    machine::Machine,
    protocol::{CallId, CallResult, Undone},
};

impl Machine<'_> {
    /// Records an undo. An interrupted run ends first, because its remaining calls were meant for
    /// the files as they were.
    pub fn on_undone(&mut self, undone: Box<Undone>) {
        self.interrupt_background_calls();
        if self.state.is_interrupted() {
            self.cancel_all();
            self.abandon_run();
        }
        self.record_for(undone.before, EntryKind::Undone(undone));
    }

    /// Adds the changes that the recovery has found to the result of a call that a crash cut off.
    pub fn add_recovered_changes(&self, call: CallId, result: &mut CallResult) {
        if let Some(changes) = self.recovered_changes.as_ref().and_then(|all| all.get(&call))
            && !result.has_started()
        {
            result.set_changes(changes.clone());
        }
    }
}
