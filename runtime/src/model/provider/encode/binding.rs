//! Keeps track of the instructions and tools under which Claude thought.
//!
//! Claude's newer models refuse a thinking block if the instructions, the tools or the messages
//! before it have changed. Each block therefore records a digest of the first two. Whatever edits
//! the messages removes the blocks after the edit.

use std::borrow::Cow;

use super::ToolOffer;
use crate::{
    model::{Request, provider::endpoint::Endpoint},
    protocol::{Message, Opaque, Part},
    text::digest::{FNV_OFFSET_BASIS, fnv1a},
};

/// The instructions and tools of one request.
pub(crate) struct Binding<'a> {
    origin: &'a str,
    digest: u32,
}

impl<'a> Binding<'a> {
    /// Returns `None` if the model accepts its thinking under any instructions and tools.
    pub fn new(request: Request<'_>, endpoint: &'a Endpoint) -> Option<Self> {
        if !endpoint.binds_thinking {
            return None;
        }

        let mut digest = add_text(FNV_OFFSET_BASIS, request.instructions);
        for tool in ToolOffer::new(request, endpoint).tools {
            let texts = [&*tool.name, tool.description, tool.parameters.get()];
            digest = texts.into_iter().fold(digest, add_text);
        }
        Some(Self { origin: &endpoint.origin, digest })
    }

    /// Records in a reply's thinking that it was made under these instructions and tools.
    pub fn bind_thinking(&self, parts: &mut [Part]) {
        for part in parts {
            if let Part::Opaque(opaque) = part
                && self.is_thinking(opaque)
            {
                opaque.bind_to_setup(self.digest);
            }
        }
    }

    /// Removes the last thinking that is not known to be valid, and all thinking before it. The
    /// provider lets blocks be left out at the start, but not between others.
    pub fn remove_stale_thinking(&self, messages: &mut Cow<'_, [Message]>) {
        let is_stale = |part: &Part| match part {
            Part::Opaque(opaque) => self.is_thinking(opaque) && opaque.setup() != Some(self.digest),
            _ => false,
        };
        let last = messages.iter().rposition(|message| message.parts().iter().any(is_stale));
        let Some(last) = last else { return };

        for message in &mut messages.to_mut()[..=last] {
            *message = message.without_opaque_parts(|opaque| self.is_thinking(opaque));
        }
    }

    fn is_thinking(&self, opaque: &Opaque) -> bool {
        // In Chat Completions, OpenRouter and LiteLLM pass the blocks on in these fields.
        let fields = &opaque.data()["fields"];
        let is_relayed = fields["reasoning_details"].is_array()
            || fields["provider_specific_fields"]["thinking_blocks"].is_array();
        let is_item = opaque.data()["type"] == "reasoning";
        opaque.origin() == self.origin && (opaque.is_bound_to_history() || is_relayed || is_item)
    }
}

/// Adds a text to a digest, and ends it with a byte that no text contains.
fn add_text(digest: u32, text: &str) -> u32 {
    fnv1a(fnv1a(digest, text.as_bytes()), &[0xff])
}
