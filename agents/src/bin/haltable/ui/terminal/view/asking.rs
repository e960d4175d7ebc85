//! Shows the terminal's own questions, such as those of `/rewind`, between runs.

use super::View;
use crate::{
    stdio::keys::Key,
    ui::terminal::{editor::Request, style::Style},
};

impl View {
    pub async fn draw_question(&mut self, question: &str) {
        self.screen.draw_status(self.editor.layout(question, self.screen.size())).await;
    }

    /// Handles a key. Once that ends the question, it returns the answer, or `None` for no answer.
    pub fn press_in_question(&mut self, key: Key) -> Option<Option<String>> {
        match self.editor.press(key, &self.commands)? {
            Request::Submit(entry) => Some(Some(entry.text.trim().into())),
            Request::Escape | Request::End => Some(None),
            Request::ClearScreen | Request::TooLong => None,
        }
    }

    pub async fn end_question(&mut self, question: &str, answer: Option<&str>) {
        self.editor.take();
        self.print(&[(Style::Bold, format!("{question}{}", answer.unwrap_or_default()))]).await;
    }
}
