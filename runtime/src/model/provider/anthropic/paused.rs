//! Makes the replies of a paused turn acceptable as input.

use std::{borrow::Cow, collections::HashSet};

use serde_json::Value;

use crate::{
    model::provider::{encode, endpoint::Endpoint},
    protocol::{Message, Part, Role},
};

pub(crate) fn mend_paused_turns(messages: &mut Cow<'_, [Message]>, endpoint: &Endpoint) {
    remove_unpaired_blocks(messages, endpoint);
    trim_continued_text(messages);
}

/// Removes the calls of the server's own tools that a cancel has left without a result, and the
/// results that a compaction has left without a call.
fn remove_unpaired_blocks(messages: &mut Cow<'_, [Message]>, endpoint: &Endpoint) {
    let parts = messages.iter().flat_map(Message::parts);
    let mut unpaired = HashSet::new();
    for id in parts.filter_map(|part| call_id(encode::own_opaque_data(part, endpoint)?)) {
        if !unpaired.remove(id) {
            unpaired.insert(id.to_owned());
        }
    }
    if unpaired.is_empty() {
        return;
    }

    // A call in the current turn is still to be run.
    let turn_start = messages.iter().rposition(|message| message.role() == Role::User).unwrap_or(0);
    for (position, message) in messages.to_mut().iter_mut().enumerate() {
        *message = message.without_opaque_parts(|opaque| {
            let block = opaque.data();
            let is_pending = position >= turn_start && block["tool_use_id"].is_null();
            !is_pending && call_id(block).is_some_and(|id| unpaired.contains(id))
        });
    }
}

/// Returns the id of the call that a block makes or answers.
fn call_id(block: &Value) -> Option<&str> {
    let is_call = block["type"].as_str()?.ends_with("_tool_use");
    block[if is_call { "id" } else { "tool_use_id" }].as_str()
}

/// Trims the end of each text that the model goes on from, because the provider refuses a request
/// that ends in white space. Later requests trim it too, so that their start stays the same.
fn trim_continued_text(messages: &mut Cow<'_, [Message]>) {
    let is_reply = |message: &Message| message.role() == Role::Assistant;
    for position in 0..messages.len() {
        let message = &messages[position];
        if is_reply(message)
            && messages.get(position + 1).is_none_or(is_reply)
            && let [earlier @ .., Part::Text(text)] = message.parts()
            && text.ends_with(char::is_whitespace)
        {
            let parts = [earlier, &[Part::Text(text.trim_end().into())]].concat();
            messages.to_mut()[position] = Message::new(Role::Assistant, parts);
        }
    }
}
