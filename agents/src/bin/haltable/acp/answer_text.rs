//! Streams the model's text to an editor, which cannot take any of it back.

use std::mem;

use super::updates::Updates;
use crate::stdio::escape::one_line;

#[derive(Default)]
pub struct AnswerText {
    /// What the editor has of the current reply.
    shown: String,
    /// Whether the next delta repeats the reply from its start.
    is_repeating: bool,
}

impl AnswerText {
    /// Sends a delta, before which the reply had `offset` bytes.
    pub fn push(&mut self, updates: &Updates, mut text: &str, offset: usize) {
        if mem::take(&mut self.is_repeating)
            && let Some(rest) = text.strip_prefix(&self.shown)
        {
            text = rest;
        } else if offset == 0 && !self.shown.is_empty() {
            updates.text("\n\n");
            self.shown.clear();
        }
        updates.text(text);
        self.shown += text;
    }

    /// Prepares for a new subscription, which starts with all of the current reply.
    pub fn expect_repeat(&mut self) {
        self.is_repeating = true;
    }

    /// Marks the reply so far as void, and returns whether the editor had any of it.
    pub fn discard(&mut self, updates: &Updates, reason: &str) -> bool {
        let shown = self.end_reply();
        if shown.lines().filter(|line| line.starts_with("```")).count() % 2 == 1 {
            updates.text("\n```");
        }
        if !shown.is_empty() {
            updates.say(&format!("[The text above was discarded: {}]", one_line(reason)));
        }
        !shown.is_empty()
    }

    /// Returns the text of the reply that has ended.
    pub fn end_reply(&mut self) -> String {
        mem::take(self).shown
    }
}
