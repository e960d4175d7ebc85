//! Passes a reply's pieces on to subscribers, with tagged reasoning as reasoning.

use std::time::Duration;

use super::tags::{Piece, RequestedTags, TagSplitter, text_of};
use crate::{model::Deltas, protocol::Part};

/// What a reader streams a reply into.
pub(crate) struct ReplySink<'a, 'b> {
    deltas: &'a mut Deltas<'b>,
    streamed: &'a mut StreamedText,
}

impl ReplySink<'_, '_> {
    pub fn text(&mut self, text: &str) {
        if text.is_empty() {
            return;
        }

        // Text that is held back is progress too.
        self.deltas.keep_alive();
        let StreamedText { splitter, answer } = &mut *self.streamed;
        splitter.push(text, &mut |piece| match piece {
            Piece::Reasoning(text) => self.deltas.reasoning(text),
            Piece::Answer(text) => {
                self.deltas.text(text);
                answer.push_str(text);
            }
        });
    }

    pub fn reasoning(&mut self, text: &str) {
        self.deltas.reasoning(text);
    }

    pub fn keep_alive(&mut self) {
        self.deltas.keep_alive();
    }
}

/// The state of a reply's text between two events.
#[derive(Default)]
pub(super) struct StreamedText {
    splitter: TagSplitter,
    /// What has been passed on as the answer.
    answer: String,
}

impl StreamedText {
    pub fn new(requested: RequestedTags) -> Self {
        Self { splitter: TagSplitter::new(requested), answer: String::new() }
    }

    pub fn sink<'a, 'b>(&'a mut self, deltas: &'a mut Deltas<'b>) -> ReplySink<'a, 'b> {
        ReplySink { deltas, streamed: self }
    }

    /// Brings subscribers in line with the whole reply, which alone shows what some text was.
    pub fn reconcile(mut self, parts: &[Part], deltas: &mut Deltas<'_>) {
        self.splitter.finish(&mut |piece| {
            if let Piece::Reasoning(text) = piece {
                deltas.reasoning(text);
            }
        });

        let answer: String = parts.iter().filter_map(text_of).collect();
        if let Some(rest) = answer.strip_prefix(&self.answer) {
            deltas.text(rest);
            return;
        }

        deltas.discard("some of the text was not part of the answer".into(), Duration::ZERO);
        for part in parts {
            match part {
                Part::Reasoning(text) => deltas.reasoning(text),
                Part::Text(text) => deltas.text(text),
                _ => {}
            }
        }
    }
}
