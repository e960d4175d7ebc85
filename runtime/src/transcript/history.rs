//! The transcript, which only grows, and the view of it that the model is sent.

use std::sync::Arc;

use super::{compaction::Compaction, tokens};
use crate::{
    protocol::{Message, Part, Role, ToolResult},
    text::pointer,
};

const BLOCKED_NOTE: &str = "[This is left out, because the provider's usage policy blocked it.]";

/// A session's messages.
///
/// Clones share the lists. A request's clone is dropped before the next change, so changing a list
/// does not copy it.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct History {
    transcript: Arc<Vec<Message>>,
    /// What the model is sent, once that differs from the transcript.
    view: Option<Arc<Vec<Message>>>,
    view_starts_with_summary: bool,
    /// The latest prompt with its steers, which a summary repeats in the user's own words.
    task: Vec<Message>,
    /// The position of the latest prompt in the transcript.
    task_start: usize,
    /// The estimated size of the view.
    estimated_tokens: usize,
    /// The provider's latest count, unless the view has been edited since.
    last_count: Option<TokenCount>,
    points_to_saved_output: bool,
}

/// The size of a request with its reply, as the provider counted it and as it was estimated.
#[derive(Clone, Copy, Debug, PartialEq)]
struct TokenCount {
    counted: usize,
    estimated: usize,
}

impl History {
    pub fn transcript(&self) -> &Arc<Vec<Message>> {
        &self.transcript
    }

    /// Returns the messages that the model is sent.
    pub fn view(&self) -> &[Message] {
        self.view.as_ref().unwrap_or(&self.transcript)
    }

    /// Returns the latest prompt with its steers.
    pub fn task(&self) -> &[Message] {
        &self.task
    }

    /// Returns all that the model has said since the latest prompt, if it has said anything.
    pub fn assistant_text_since_prompt(&self) -> Option<String> {
        let texts: Vec<_> = self.transcript[self.task_start..]
            .iter()
            .filter(|message| message.role() == Role::Assistant)
            .map(Message::text)
            .filter(|text| !text.trim().is_empty())
            .collect();
        (!texts.is_empty()).then(|| texts.join("\n\n"))
    }

    /// Returns how many messages of the view come before the user's unanswered ones.
    pub fn answered_count(&self) -> usize {
        let last = self.view().iter().rposition(|message| message.role() != Role::User);
        last.map_or(0, |last| last + 1)
    }

    /// Returns the estimated size of the view.
    pub fn estimated_tokens(&self) -> usize {
        self.estimated_tokens
    }

    /// Returns the likely size of the next request, using the provider's count where there is one.
    /// `overhead` is the estimated size of the instructions and tools, which that count includes
    /// but for `new_overhead`.
    pub fn projected_tokens(&self, overhead: usize, new_overhead: usize) -> usize {
        let Some(count) = self.last_count else { return overhead + self.estimated_tokens };

        let added_since = self.estimated_tokens - count.estimated + new_overhead;
        // A server that truncates a request counts only what it kept, so the estimate sets a floor.
        count.counted.saturating_add(added_since).max(self.estimated_tokens / 2)
    }

    /// Whether the model has ever been told that it can read an output that was cut. This never
    /// turns false again, because each change of the offered tools voids a provider's cache.
    pub fn points_to_saved_output(&self) -> bool {
        self.points_to_saved_output
    }

    pub fn push(&mut self, message: Message) {
        self.points_to_saved_output |= message.parts().iter().any(|part| match part {
            Part::Result(result) => pointer::occurs_in(&result.output),
            // The result of a background call comes in a note.
            Part::Text(text) => pointer::occurs_in(text),
            _ => false,
        });
        self.estimated_tokens += tokens::of_message(&message);
        if let Some(view) = &mut self.view {
            Arc::make_mut(view).push(message.clone());
        }
        Arc::make_mut(&mut self.transcript).push(message);
    }

    pub fn extend(&mut self, messages: impl IntoIterator<Item = Message>) {
        for message in messages {
            self.push(message);
        }
    }

    /// Begins a new task, whose prompt is the next message.
    pub fn start_task(&mut self) {
        self.task.clear();
        self.task_start = self.transcript.len();
    }

    /// Adds a prompt or a steer, as part of the current task.
    pub fn push_to_task(&mut self, message: Message) {
        self.task.push(message.clone());
        self.push(message);
    }

    /// Records the provider's count for a request and reply that together make up the whole view.
    pub fn record_token_count(&mut self, tokens: u64) {
        self.last_count =
            Some(TokenCount { counted: tokens as usize, estimated: self.estimated_tokens });
    }

    pub fn compact(&mut self, compaction: &Compaction) {
        self.view_starts_with_summary |= compaction.summary.is_some();
        self.set_view(compaction.apply(self.view()));
    }

    /// Removes the user's unanswered messages from the view, so that the model never sees them.
    pub fn withhold_latest_input(&mut self) {
        // A summary is a user's message too, but it must stay.
        let kept_count = self.answered_count().max(usize::from(self.view_starts_with_summary));

        self.task.clear();
        self.set_view(self.view().iter().take(kept_count).cloned().collect());
    }

    /// Replaces each message since the latest reply with a note in the view, because a provider
    /// that has blocked one of them would block every later request too.
    pub fn replace_blocked_input(&mut self) {
        let mut view = self.view().to_vec();
        let kept_count =
            latest_reply(&view).map_or(usize::from(self.view_starts_with_summary), |last| last + 1);

        for message in view.iter_mut().skip(kept_count) {
            self.task.retain(|task| task != message);
            *message = match message.result() {
                Some(result) => {
                    let result = ToolResult { output: BLOCKED_NOTE.into(), ..result.clone() };
                    Message::tool_result(result, [])
                }
                None => Message::user(BLOCKED_NOTE),
            };
        }
        self.set_view(view);
    }

    fn set_view(&mut self, view: Vec<Message>) {
        self.estimated_tokens = tokens::of_messages(&view);
        self.last_count = None;
        self.view = Some(Arc::new(view));
    }
}

/// Returns the position of the model's latest message, if there is one.
pub(crate) fn latest_reply(messages: &[Message]) -> Option<usize> {
    messages.iter().rposition(|message| message.role() == Role::Assistant)
}
