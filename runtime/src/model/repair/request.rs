//! Applies a set of repairs to a request.

use super::images;
use crate::{
    model::{Request, ToolChoice},
    protocol::{Message, Opaque, Role},
    schema::Flavor,
    text::digest::{FNV_OFFSET_BASIS, fnv1a},
    tool::DynTool,
    transcript::{OmittedTool, Repairs},
};

/// A request with its repairs applied.
pub(super) struct RepairedRequest<'a> {
    pub repairs: Repairs,
    instructions: &'a str,
    messages: Vec<Message>,
    tools: Vec<DynTool>,
    tool_choice: &'a ToolChoice,
}

impl<'a> RepairedRequest<'a> {
    pub async fn new(request: Request<'a>, repairs: Repairs) -> Self {
        let mut messages = images::repair(request.messages, &repairs).await;
        if repairs.without_reasoning {
            remove_reasoning(&mut messages);
        }

        let tools: Vec<_> =
            request.tools.iter().filter(|tool| !is_omitted(tool, &repairs)).cloned().collect();
        let tool_choice = match request.tool_choice {
            choice if choice.forces_call() && repairs.without_forced_call => &ToolChoice::Auto,
            ToolChoice::Tool(name) if !tools.iter().any(|tool| tool.name() == name) => {
                &ToolChoice::Auto
            }
            choice => choice,
        };
        Self { repairs, instructions: request.instructions, messages, tools, tool_choice }
    }

    pub fn get(&self) -> Request<'_> {
        Request {
            instructions: self.instructions,
            messages: &self.messages,
            tools: &self.tools,
            tool_choice: self.tool_choice,
            omitted_fields: &self.repairs.fields,
            max_output_tokens: self.repairs.max_output_tokens,
        }
    }

    /// Returns whether a provider could not tell this from another repair of the same request.
    pub fn sends_the_same_as(&self, other: &Self) -> bool {
        self.repairs.fields == other.repairs.fields
            && self.repairs.max_output_tokens == other.repairs.max_output_tokens
            && self.tools.len() == other.tools.len()
            && self.tool_choice == other.tool_choice
            && self.messages == other.messages
    }
}

/// Removes the provider's own data. A paused turn at the end loses only its thinking, because the
/// model could not go on without the calls of the server's own tools.
fn remove_reasoning(messages: &mut [Message]) {
    let last_input = messages.iter().rposition(|message| message.role() != Role::Assistant);
    let (earlier, paused_turn) = messages.split_at_mut(last_input.map_or(0, |last| last + 1));
    for message in earlier {
        *message = message.without_opaque_parts(|_| true);
    }
    for message in paused_turn {
        *message = message.without_opaque_parts(Opaque::is_bound_to_history);
    }
}

/// Adds the repair that leaves out the request's tool of this name.
pub(super) fn omit_tool(repairs: &mut Repairs, request: Request<'_>, name: &str) {
    if let Some(tool) = request.tools.iter().find(|tool| tool.name() == name) {
        repairs.tools.retain(|omitted| *omitted.name != *name);
        repairs.tools.push(OmittedTool { name: name.into(), digest: digest(tool) });
    }
}

fn is_omitted(tool: &DynTool, repairs: &Repairs) -> bool {
    let is_this_tool =
        |omitted: &OmittedTool| *omitted.name == *tool.name() && omitted.digest == digest(tool);
    repairs.tools.iter().any(is_this_tool)
}

fn digest(tool: &DynTool) -> u32 {
    let description = fnv1a(FNV_OFFSET_BASIS, tool.description().as_bytes());
    fnv1a(description, tool.adapted_parameters(Flavor::Portable).get().as_bytes())
}
