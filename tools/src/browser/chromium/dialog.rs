//! Decides which of a page's dialogs wait for the model, and answers the others at once.

use serde_json::Value;

/// A page that opens more dialogs than this during one action is taken to open them without end.
const MAX_DIALOGS: usize = 100;

/// Which dialogs stay open. An alert never does, because it asks nothing.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Hold {
    #[default]
    None,
    /// The question whether to leave the page does not, because a visit is the answer to it.
    ExceptLeaving,
    All,
}

#[derive(Default)]
pub(super) struct Dialogs {
    pub hold: Hold,
    /// The dialog that blocks the page until it is answered.
    pub open: Option<Dialog>,
    /// How many dialogs have opened since the current action began.
    pub count: usize,
}

pub(super) struct Dialog {
    /// `alert`, `confirm`, `prompt` or `beforeunload`.
    kind: String,
    message: String,
    /// The text that a prompt proposes.
    pub proposal: String,
}

impl Dialogs {
    /// Takes in a dialog that has opened, and returns it if it is to get its default answer now.
    pub fn receive(&mut self, event: &Value) -> Option<Dialog> {
        let text = |key: &str| format!("{:.2000}", event[key].as_str().unwrap_or_default());
        let dialog = Dialog {
            kind: text("type"),
            message: text("message"),
            proposal: text("defaultPrompt"),
        };
        self.count += 1;

        let is_held = match dialog.kind.as_str() {
            "confirm" | "prompt" => self.hold != Hold::None,
            "beforeunload" => self.hold == Hold::All,
            _ => false,
        };
        if !is_held {
            return Some(dialog);
        }
        self.open = Some(dialog);
        None
    }

    pub fn are_endless(&self) -> bool {
        self.count > MAX_DIALOGS
    }
}

impl Dialog {
    /// Whether the dialog is accepted if the model does not answer. Only the question whether to
    /// leave the page is, because leaving is what the action was for.
    pub fn default_answer(&self) -> bool {
        self.asks_to_leave()
    }

    pub fn note_while_open(&self) -> String {
        if self.asks_to_leave() {
            return "A dialog asks whether to leave the page, whose changes may be lost. Answer with \
                the action `dialog`, or else the page is left."
                .into();
        }
        format!(
            "A {} dialog is open. Answer with the action `dialog`, or else it is dismissed. It says: {}",
            self.kind, self.message
        )
    }

    pub fn note_on_answer(&self, is_accepted: bool) -> String {
        let outcome = if is_accepted { "accepted" } else { "dismissed" };
        let message = if self.asks_to_leave() { "Leave this page?" } else { &self.message };
        format!("A dialog was {outcome}: {message}")
    }

    fn asks_to_leave(&self) -> bool {
        self.kind == "beforeunload"
    }
}
