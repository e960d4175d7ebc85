//! The ids under which earlier calls are sent. They replace the provider's ids, which may be empty
//! or used twice.

use std::collections::HashMap;

use serde::{Serialize, Serializer};

use crate::{
    model::provider::{endpoint::Endpoint, family::Family},
    protocol::{CallId, Message},
};

/// A call's id as it is sent.
#[derive(Clone, Copy)]
pub(crate) enum WireId<'a> {
    /// Nine letters and digits, the only form that Mistral accepts. They hold 53 of the id's random
    /// bits.
    Short(CallId),
    /// `functions.TOOL:NUMBER`, which counts the conversation's calls from 0. Kimi's template shows
    /// a call by its id alone, and other ids teach the model to write calls that no parser reads.
    Numbered { tool: &'a str, number: usize },
}

impl Serialize for WireId<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Short(call) => {
                serializer.serialize_str(str::from_utf8(&short_id(*call)).unwrap_or_default())
            }
            Self::Numbered { tool, number } => {
                serializer.collect_str(&format_args!("functions.{tool}:{number}"))
            }
        }
    }
}

fn short_id(call: CallId) -> [u8; 9] {
    const BASE_62: &[u8] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

    let (_, mut bits) = call.uuid().as_u64_pair();
    let mut id = [0; 9];
    for digit in &mut id {
        *digit = BASE_62[(bits % 62) as usize];
        bits /= 62;
    }
    id
}

/// The ids of all the calls in one request.
pub(crate) struct WireIds<'a> {
    numbered: HashMap<CallId, WireId<'a>>,
}

impl<'a> WireIds<'a> {
    pub fn new(messages: &'a [Message], endpoint: &Endpoint) -> Self {
        let mut numbered = HashMap::new();
        if are_numbered(endpoint) {
            for (number, call) in messages.iter().flat_map(Message::calls).enumerate() {
                numbered.insert(call.id, WireId::Numbered { tool: super::tool_name(call), number });
            }
        }
        Self { numbered }
    }

    pub fn get(&self, call: CallId) -> WireId<'a> {
        self.numbered.get(&call).copied().unwrap_or(WireId::Short(call))
    }
}

/// Returns whether a call's id depends on the calls before it.
pub(crate) fn are_numbered(endpoint: &Endpoint) -> bool {
    endpoint.family == Family::Kimi
}
