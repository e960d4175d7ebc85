//! Asks the terminal's own questions, such as those of `/rewind`, between runs.

use super::View;
use crate::{
    stdio::signals::Signals,
    ui::terminal::{decoder::Key, input::InputLine, keys::Keys, screen::Style},
};

impl View {
    /// Reads one line of answer. Returns `None` after Ctrl-C, Ctrl-D or another signal.
    pub async fn ask_user(&mut self, question: &str, signals: &Signals) -> Option<String> {
        let mut keys = Keys::listen();
        let mut answer = InputLine::default();
        if !self.screen.redraws {
            self.screen.stream(Style::Bold, question).await;
        }

        let is_answered = loop {
            let room = self.screen.size().columns.saturating_sub(question.len() + 2);
            let line = format!("{question}{}", answer.tail(room));
            self.screen.draw_status(&[(Style::Bold, line)]).await;
            let text = match signals.unless_raised(keys.next()).await {
                Ok(Key::Char(c)) => c.to_string(),
                Ok(Key::Paste(text)) => text,
                Ok(Key::Backspace) => {
                    answer.pop();
                    continue;
                }
                Ok(Key::Clear | Key::Suspend) => {
                    answer.clear();
                    continue;
                }
                Ok(Key::Enter) => break true,
                Ok(Key::End) | Err(_) => break false,
            };
            answer.push(&text);
            self.echo(&text).await;
        };
        signals.take_interrupt();

        let answer = answer.text().trim();
        if self.screen.redraws {
            self.screen.print(&[(Style::Bold, format!("{question}{answer}"))]).await;
        }
        self.screen.end_line().await;
        is_answered.then(|| answer.into())
    }
}
