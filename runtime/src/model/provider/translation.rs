//! Translates a conversation for one model before it is encoded, and translates the reply back.
//!
//! What is done here depends on the whole request, whereas an encoder sees one message at a time
//! and caches the result. A message that must change is replaced by a copy for this request, so its
//! cached encoding stays right.

use std::borrow::Cow;

use super::{
    anthropic,
    client::ModelClient,
    encode::{binding::Binding, names::Renaming},
    settings::WireFormat,
};
use crate::{
    error::ModelError,
    model::{Deltas, Reply, Request, ToolChoice},
    protocol::Message,
};

const FORCED_CALL_WARNING: &str = "The model cannot be forced to call a tool while it has a \
    thinking budget, so it is left to choose. To force the call, remove the budget.";

pub(super) async fn respond(
    client: &ModelClient,
    mut request: Request<'_>,
    deltas: &mut Deltas<'_>,
) -> Result<Reply, ModelError> {
    let endpoint = &client.endpoint;

    // The choice gives way rather than the budget, because a turn that begins without thinking
    // must also go on without it.
    if request.tool_choice.forces_call() && endpoint.thinking_budget.is_some() {
        deltas.warning(FORCED_CALL_WARNING);
        request.tool_choice = &ToolChoice::Auto;
    }

    let binding = Binding::new(request, endpoint);
    let renaming = Renaming::new(request.tools, endpoint);
    let mut messages = Cow::<[Message]>::Borrowed(request.messages);
    if let Some(binding) = &binding {
        binding.remove_stale_thinking(&mut messages);
    }
    renaming.rename_calls(&mut messages);
    if endpoint.format == WireFormat::Messages {
        anthropic::mend_paused_turns(&mut messages, endpoint);
    }

    let mut reply = client.respond(Request { messages: &messages, ..request }, deltas).await?;
    renaming.restore_calls(&mut reply.parts);
    if let Some(binding) = &binding {
        binding.bind_thinking(&mut reply.parts);
    }
    Ok(reply)
}
