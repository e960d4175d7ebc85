//! Shortens the messages that the model is sent.
//!
//! There are three steps, each taken only if those before it were not enough: old results are
//! elided, the start of the conversation is summarised, and the remaining results are truncated.
//! All sizes here are in the estimated tokens of [`tokens`], unless their names say bytes.

use serde::{Deserialize, Serialize};

use super::{
    latest_reply,
    tokens::{self, BYTES_PER_TOKEN},
};
use crate::{
    protocol::{Message, Opaque, Role, ToolResult},
    text::truncate,
};

const ELIDED_OUTPUT: &str = "[This call ran, but its result was removed to save space.]";
/// No result is truncated to less than this, and a shorter one is not worth eliding.
const MIN_RESULT_BYTES: usize = 200;
/// Fewer tokens than this are not worth summarising, because a summary takes tokens too.
const MIN_SUMMARISED_TOKENS: usize = 64;

/// One edit of the messages that the model is sent. Positions are indices into those messages.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Compaction {
    /// The results before this position are elided.
    pub elide_before: usize,
    /// The messages before this position are replaced by the summary. It is never the position of a
    /// result, so no call is parted from its result.
    pub keep_from: usize,
    pub summary: Option<Message>,
    /// The remaining results are truncated to this many bytes.
    pub result_bytes: Option<usize>,
}

impl Compaction {
    /// Plans how to bring `messages` down to about half of `token_budget`, or returns `None` if
    /// nothing useful can be done.
    ///
    /// The caller adds the summary, which repeats the messages of `task`. `is_urgent` means that
    /// the provider has already refused the messages as too long.
    pub fn plan(
        messages: &[Message],
        token_budget: usize,
        task: &[Message],
        is_urgent: bool,
    ) -> Option<Self> {
        let sizes = messages.iter().map(tokens::of_message).collect();
        let mut planner = Planner { messages, sizes, token_budget, is_urgent };

        let elide_before = planner.elide_old_results();
        let keep_from = planner.choose_summary_end(task);
        let result_bytes = planner.choose_result_limit(elide_before, keep_from);

        let plan = Self { elide_before, keep_from, summary: None, result_bytes };
        (plan != Self::default()).then_some(plan)
    }

    /// Returns the messages as they are after this edit.
    pub fn apply(&self, messages: &[Message]) -> Vec<Message> {
        let kept_count = messages.len().saturating_sub(self.keep_from);
        let mut compacted = Vec::with_capacity(kept_count + 1);
        if let Some(summary) = &self.summary {
            compacted.push(summary.clone());
        }

        let mut has_history_changed = self.keep_from > 0;
        for (position, message) in messages.iter().enumerate().skip(self.keep_from) {
            if let Some(shortened) = self.shorten(position, message) {
                compacted.push(shortened);
                has_history_changed = true;
            } else if has_history_changed {
                compacted.push(message.without_opaque_parts(Opaque::is_bound_to_history));
            } else {
                compacted.push(message.clone());
            }
        }
        compacted
    }

    /// Returns the message elided or truncated, if it is a result that this edit changes.
    fn shorten(&self, position: usize, message: &Message) -> Option<Message> {
        if position < self.elide_before
            && let Some(elided) = elide(message)
        {
            return Some(elided);
        }

        let limit = self.result_bytes?;
        let is_too_long = message.result()?.output.len() > limit;
        is_too_long.then(|| message.map_text(|text| truncate::shorten(text, limit).into()))
    }
}

/// Works out the three steps of a [`Compaction`].
struct Planner<'a> {
    messages: &'a [Message],
    /// The size of each message, after any elision so far.
    sizes: Vec<usize>,
    token_budget: usize,
    is_urgent: bool,
}

impl Planner<'_> {
    /// The size to aim for. Half of the budget leaves room for the conversation to grow again.
    fn target(&self) -> usize {
        self.token_budget / 2
    }

    /// Elides results, oldest first, until the target is met. Returns the position after the last.
    fn elide_old_results(&mut self) -> usize {
        // The results after the latest reply must stay, because the model has not seen them.
        let latest_reply = latest_reply(self.messages).unwrap_or(0);

        let mut total: usize = self.sizes.iter().sum();
        let mut elide_before = 0;
        for (position, message) in self.messages[..latest_reply].iter().enumerate() {
            if total <= self.target() {
                break;
            }
            let Some(elided) = elide(message) else { continue };

            let elided_size = tokens::of_message(&elided);
            total = total + elided_size - self.sizes[position];
            self.sizes[position] = elided_size;
            elide_before = position + 1;
        }
        elide_before
    }

    /// Returns the position up to which the messages are summarised, or 0 for no summary.
    fn choose_summary_end(&self, task: &[Message]) -> usize {
        let total: usize = self.sizes.iter().sum();
        if total <= self.target() {
            return 0;
        }

        // Keep the longest tail that fits a quarter of the budget, or else the shortest possible
        // one.
        let mut keep_from = 0;
        let mut tail_size = total;
        for (position, message) in self.messages.iter().enumerate() {
            if message.role() != Role::Tool {
                keep_from = position;
                if tail_size <= self.token_budget / 4 {
                    break;
                }
            }
            tail_size -= self.sizes[position];
        }

        let head_size: usize = self.sizes[..keep_from].iter().sum();
        if head_size >= self.min_size_to_summarise(keep_from, task) { keep_from } else { 0 }
    }

    /// Returns the least size that the messages before `keep_from` need to be worth a summary.
    fn min_size_to_summarise(&self, keep_from: usize, task: &[Message]) -> usize {
        if self.is_urgent {
            return MIN_SUMMARISED_TOKENS;
        }

        // A summary may take an eighth of the budget, and it repeats the task. To summarise little
        // more than that would gain nothing, and the next request would ask for a summary again.
        let tail = &self.messages[keep_from..];
        let repeated_task: usize =
            task.iter().filter(|message| !tail.contains(message)).map(tokens::of_message).sum();
        MIN_SUMMARISED_TOKENS.max(self.token_budget / 4) + repeated_task.min(self.target())
    }

    /// Returns the bytes to which each remaining result is truncated, if they are too long
    /// together.
    fn choose_result_limit(&self, elide_before: usize, keep_from: usize) -> Option<usize> {
        let lengths: Vec<_> = self.messages[keep_from.max(elide_before)..]
            .iter()
            .filter_map(Message::result)
            .map(|result| result.output.len())
            .collect();
        let total_bytes: usize = lengths.iter().sum();

        // Only the provider's refusal makes the latest results give way to the text around them.
        let mut available = self.target();
        if self.is_urgent {
            let kept_size: usize = self.sizes[keep_from..].iter().sum();
            let other_text = kept_size.saturating_sub(total_bytes / BYTES_PER_TOKEN);
            available = available.saturating_sub(other_text);
        }
        let available_bytes = available * BYTES_PER_TOKEN;
        if total_bytes <= available_bytes {
            return None;
        }

        let limit = MIN_RESULT_BYTES.max(available_bytes * 3 / 4 / lengths.len());
        lengths.iter().any(|length| *length > limit).then_some(limit)
    }
}

/// Returns a result with a note in place of its output and images, if that saves enough.
fn elide(message: &Message) -> Option<Message> {
    let result = message.result()?;
    let has_images = message.parts().len() > 1;
    if result.output.len() <= MIN_RESULT_BYTES && !has_images {
        return None;
    }

    let elided = ToolResult { output: ELIDED_OUTPUT.into(), ..result.clone() };
    Some(Message::tool_result(elided, []))
}
