//! Makes single requests to a model, without a session.

use haltable::{
    CallStatus, DynTool,
    model::{
        Anthropic, Deltas, Message, Model, ModelBuilder, OpenAi, Part, Recording, Reply, Request,
        Role, ToolResult,
    },
    tool::Arguments,
};
use serde_json::Value;

use crate::support::server::Server;

pub fn openai_named(server: &Server, name: &str) -> ModelBuilder<OpenAi> {
    OpenAi::builder(name).base_url(&server.url)
}

pub fn anthropic_named(server: &Server, name: &str) -> ModelBuilder<Anthropic> {
    Anthropic::builder(name).base_url(&server.url)
}

pub fn tool(name: &str, schema: Value) -> DynTool {
    DynTool::declare(name, async |_: Arguments| Ok(())).parameters(schema).build().unwrap()
}

pub async fn respond(model: &impl Model, request: Request<'_>) -> (Reply, Recording) {
    let (reply, streamed) =
        Deltas::record(async |deltas| model.respond(request, deltas).await).await;
    (reply.unwrap(), streamed)
}

/// Returns the reply to a first prompt.
pub async fn ask(model: ModelBuilder<impl Model>) -> (Reply, Recording) {
    respond(&model.build().unwrap(), Request::new(&[Message::user("Go.")])).await
}

/// Appends a reply to a conversation, with a result for each of its calls.
pub fn append(messages: &mut Vec<Message>, reply: &Reply) {
    let message = Message::new(Role::Assistant, reply.parts());
    messages.push(message.clone());
    for call in message.calls() {
        let result = ToolResult::new(call.id, CallStatus::Ok, "Fine.");
        messages.push(Message::new(Role::Tool, [Part::Result(result)]));
    }
}

pub fn last_body(server: &Server) -> Value {
    server.requests().pop().unwrap().body
}
