//! Describes a request for the journal: the agent's setup, and what the hooks have changed.

use std::{ptr, sync::Arc};

use parking_lot::Mutex;
use uuid::Uuid;

use super::{config::AgentConfig, offer::Offer};
use crate::{
    hook::Draft,
    journal::{Edits, OfferedTool, SentRequest, Setup},
    model::{Request, ToolChoice},
    protocol::{Message, Part},
    sys::clock::to_millis,
    text::{
        digest::{FNV_OFFSET_BASIS, fnv1a},
        secret::masked,
    },
    tool::DynTool,
};

/// An agent's latest setup, which all its sessions share. A clone starts empty, because it may get
/// other tools in its place in a team.
#[derive(Default)]
pub(crate) struct SetupCache(Mutex<Option<Arc<CachedSetup>>>);

struct CachedSetup {
    /// The [identities](DynTool::identity) of the tools that the setup describes.
    tools: Vec<(Uuid, usize)>,
    digest: u32,
    setup: Arc<Setup>,
}

impl Clone for SetupCache {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl AgentConfig {
    /// Describes a request that was made from `offer`, or else from the agent's own instructions
    /// and tools. `draft` is the request as the hooks have left it.
    pub fn describe_request(
        &self,
        offer: Option<&Offer>,
        request: Request<'_>,
        draft: Option<&Draft>,
    ) -> SentRequest {
        let cached = self.cached_setup(offer);
        let edits = draft.map(|draft| edits(request, draft)).unwrap_or_default();
        SentRequest { digest: cached.digest, setup: Some(cached.setup.clone()), edits }
    }

    fn cached_setup(&self, offer: Option<&Offer>) -> Arc<CachedSetup> {
        let tools = offer.map_or(&self.tools[..], |offer| &offer.tools[..]);
        let server_instructions = offer.map_or("", |offer| &*offer.server_instructions);
        let capacity = offer.filter(|_| !self.registries.is_empty()).map(|offer| offer.capacity);

        let cached = self.setup.0.lock().clone();
        if let Some(cached) = cached
            && cached.tools.iter().copied().eq(tools.iter().map(DynTool::identity))
            && cached.setup.server_instructions == server_instructions
            && cached.setup.capacity == capacity
        {
            return cached;
        }

        let setup = Setup {
            instructions: masked(&self.instructions).into(),
            tells_date: self.date_zone.is_some(),
            server_instructions: masked(server_instructions).into(),
            tools: tools.iter().map(describe_tool).collect(),
            tool_choice: describe_choice(&self.tool_choice),
            capacity,
            has_hooks: self.policy.has_hooks(),
            tool_timeout: to_millis(self.policy.limits().call.timeout),
        };
        let cached = Arc::new(CachedSetup {
            tools: tools.iter().map(DynTool::identity).collect(),
            // A setup has only strings and numbers, so this cannot fail.
            digest: digest(&serde_json::to_string(&setup).unwrap_or_default()),
            setup: Arc::new(setup),
        });
        *self.setup.0.lock() = Some(cached.clone());
        cached
    }
}

fn describe_tool(tool: &DynTool) -> OfferedTool {
    OfferedTool {
        name: masked(tool.name()).into(),
        description: digest(tool.description()),
        parameters: digest(&tool.parameters().to_string()),
    }
}

pub(crate) fn describe_choice(choice: &ToolChoice) -> String {
    match choice {
        ToolChoice::Auto => "auto".into(),
        ToolChoice::None => "none".into(),
        ToolChoice::Required => "required".into(),
        ToolChoice::Tool(name) => format!("the tool {name}"),
    }
}

/// Writes a message as text, without the ids of its calls, which differ each time.
pub(crate) fn describe_message(message: &Message) -> String {
    let role = message.role();
    let lines = message.parts().iter().map(|part| match part {
        Part::Text(text) => format!("{role}: {text}\n"),
        Part::Reasoning(text) => format!("{role} reasons: {text}\n"),
        Part::Call(call) => format!("{role} calls {} {}\n", call.tool, call.arguments),
        Part::Result(result) => format!("{role} ({}): {}\n", result.status, result.output),
        Part::Image(image) => format!("{role}: [an image of {} bytes]\n", image.base64().len()),
        Part::Opaque(opaque) => format!("{role}: [data for {}]\n", opaque.origin()),
    });
    lines.collect()
}

fn edits(request: Request<'_>, draft: &Draft) -> Edits {
    Edits {
        instructions: (draft.instructions != request.instructions)
            .then(|| digest(&draft.instructions)),
        messages: edited_messages(request.messages, &draft.messages),
        tools: edited_tools(request.tools, &draft.tools),
        tool_choice: (draft.tool_choice != *request.tool_choice)
            .then(|| digest(&describe_choice(&draft.tool_choice))),
    }
}

/// Digests only what differs, so that a hook which changes one message costs little, and gives the
/// same digest while the conversation grows.
fn edited_messages(before: &[Message], after: &[Message]) -> Option<u32> {
    let mut changes = Vec::new();
    for (index, new) in after.iter().enumerate() {
        match before.get(index) {
            Some(old) if ptr::eq(old.parts(), new.parts()) || old == new => {}
            Some(_) => changes.push(format!("{index} {}", describe_message(new))),
            None => changes.push(describe_message(new)),
        }
    }
    if before.len() > after.len() {
        changes.push(format!("{} fewer", before.len() - after.len()));
    }
    (!changes.is_empty()).then(|| digest(&changes.concat()))
}

/// Digests the tools that were taken away or added, in any order.
fn edited_tools(before: &[DynTool], after: &[DynTool]) -> Option<u32> {
    let is_in = |tools: &[DynTool], tool: &DynTool| {
        tools.iter().any(|other| other.identity() == tool.identity())
    };
    if before.iter().map(DynTool::identity).eq(after.iter().map(DynTool::identity)) {
        return None;
    }

    let removed = before.iter().filter(|tool| !is_in(after, tool)).map(|tool| digest(tool.name()));
    let added = after.iter().filter(|tool| !is_in(before, tool));
    let added = added.map(|tool| digest(&tool.function_definition().to_string()));
    removed.chain(added).reduce(u32::wrapping_add)
}

/// Secrets are masked first, so that the digest says nothing of them, and outlasts their rotation.
fn digest(text: &str) -> u32 {
    fnv1a(FNV_OFFSET_BASIS, masked(text).as_bytes())
}
