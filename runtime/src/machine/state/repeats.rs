//! Counts successful calls, in order to notice a model that keeps getting the same result.

use std::sync::Arc;

use crate::{
    protocol::{CallStatus, Image, Message, ToolCall},
    text::pointer,
};

/// How many calls are remembered.
const MAX_CALLS: usize = 32;

/// What is added to the result of a call that keeps giving the same one.
pub(crate) const SAME_RESULT_WARNING: &str = "\n\nThis very call keeps giving the same result. \
    Unless you are waiting for it to change, do something else.";

/// The latest successful calls, the newest first.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct RepeatedResults {
    calls: Vec<KnownResult>,
}

#[derive(Debug, PartialEq)]
struct KnownResult {
    call: ToolCall,
    output: Arc<str>,
    images: Vec<Image>,
    /// The number of replies in which the call has had this result, since the model last got a
    /// result that was new to it.
    count: u32,
}

impl RepeatedResults {
    /// Returns how often a call with the same tool and arguments has had this result.
    pub fn count(&self, call: &ToolCall, output: &str, images: &[Image]) -> u32 {
        let known = self.calls.iter().find(|known| known.is_of(call));
        known.filter(|known| known.has(output, images)).map_or(0, |known| known.count)
    }

    /// Counts the successes of a finished batch.
    pub fn add_batch<'a>(&mut self, batch: impl Iterator<Item = (&'a ToolCall, &'a Message)>) {
        let mut latest = Vec::new();
        let mut has_progress = false;
        for (call, message) in batch.take(MAX_CALLS) {
            let Some(result) = message.result() else { continue };
            if result.status != CallStatus::Ok {
                continue;
            }

            let images: Vec<_> = message.images().cloned().collect();
            let known = self.calls.iter().find(|known| known.is_of(call));
            // The warning has changed the output, but is added only to a result that is the same.
            let was_warned = result.output.ends_with(SAME_RESULT_WARNING);
            let (output, count) = match known {
                Some(known) if was_warned || known.has(&result.output, &images) => {
                    (known.output.clone(), known.count + 1)
                }
                _ => {
                    has_progress = true;
                    (result.output.clone(), 1)
                }
            };
            latest.push(KnownResult { call: call.clone(), output, images, count });
        }

        // After progress it makes sense to look at things again. The results are kept, so that a
        // cycle of several calls is not taken for progress.
        if has_progress {
            for known in &mut self.calls {
                known.count = 0;
            }
        }
        self.calls.retain(|known| !latest.iter().any(|new| new.is_of(&known.call)));
        latest.append(&mut self.calls);
        latest.truncate(MAX_CALLS);
        self.calls = latest;
    }
}

impl KnownResult {
    fn is_of(&self, call: &ToolCall) -> bool {
        self.call.tool == call.tool && self.call.arguments == call.arguments
    }

    fn has(&self, output: &str, images: &[Image]) -> bool {
        pointer::are_alike(&self.output, output) && self.images == images
    }
}
