//! The work that a session hands to tasks: a model request, and an approver's decision.

use std::sync::Arc;

use tracing::{Span, field::Empty};

use super::feed::Feed;
use crate::{
    agent::Agent,
    approval::{ApprovalRequest, Decision, DynApprover},
    context::Stop,
    error::{ModelError, ModelErrorKind},
    event::Event,
    id::{CallId, RunId},
    machine::{Input, ReplyEnd},
    message::{Message, Part, Role, ToolCall},
    model::{Deltas, Reply, Request},
    outcome::Usage,
};

/// The most calls in one reply.
const MAX_CALLS: usize = 1024;

pub(super) fn request_span(run: &Span, agent: &Agent) -> Span {
    let model = agent.0.model.name();
    tracing::info_span!(parent: run, "model_request", model, input_tokens = Empty, output_tokens = Empty)
}

/// Asks the model. It returns only when the request's future has been dropped.
pub(super) async fn request(
    agent: Agent,
    transcript: Arc<Vec<Message>>,
    feed: Arc<Feed>,
    run: RunId,
    stop: Stop,
) -> (Input, Option<ModelError>) {
    if stop.is_fired() {
        return (replied(Vec::new(), Usage::default(), ReplyEnd::Cancelled), None);
    }
    let config = &*agent.0;
    let request =
        Request { instructions: &config.instructions, messages: &transcript, tools: &config.tools };
    let publish = |kind| feed.send(Event::new(run, kind));
    let mut deltas = Deltas::new(&publish);
    let reply = stop.token().run_until_cancelled(config.model.respond(request, &mut deltas)).await;

    match reply.map(|reply| reply.and_then(within_limits)) {
        Some(Ok(Reply { parts, usage, cut })) => {
            let usage = usage.unwrap_or(Usage::UNKNOWN);
            Span::current()
                .record("input_tokens", usage.input_tokens)
                .record("output_tokens", usage.output_tokens);
            (replied(parts, usage, if cut { ReplyEnd::Cut } else { ReplyEnd::Whole }), None)
        }
        Some(Err(error)) => {
            let was_served = !deltas.text.is_empty() || error.kind() == ModelErrorKind::Interrupted;
            let usage = if was_served { Usage::UNKNOWN } else { Usage::default() };
            (replied(Vec::new(), usage, ReplyEnd::Failed(error.to_string())), Some(error))
        }
        // The user has seen this much, so the model should know that it said it.
        None => (replied(vec![Part::Text(deltas.text)], Usage::UNKNOWN, ReplyEnd::Cancelled), None),
    }
}

fn within_limits(reply: Reply) -> Result<Reply, ModelError> {
    if reply.parts.iter().filter(|part| matches!(part, Part::Call(_))).count() > MAX_CALLS {
        let message = format!("the model asked for more than {MAX_CALLS} calls in one reply");
        return Err(ModelError::new(ModelErrorKind::Malformed, message));
    }
    Ok(reply)
}

/// Makes a message that any provider takes back, whatever a `Model` gave.
fn replied(mut parts: Vec<Part>, usage: Usage, end: ReplyEnd) -> Input {
    parts.retain_mut(|part| match part {
        Part::Call(call) => {
            call.id = CallId::new();
            true
        }
        Part::Text(text) => !text.trim().is_empty(),
        Part::Result(_) => false,
        Part::Reasoning(_) => true,
    });
    let message = (!parts.is_empty()).then(|| Message::new(Role::Assistant, parts));
    Input::Replied { message, usage, end }
}

pub(super) async fn consult(
    agent: Agent,
    approver: Arc<dyn DynApprover>,
    call: ToolCall,
    question: Option<String>,
) -> Decision {
    let preview = match agent.tool(&call.tool) {
        Some(tool) if question.is_none() => tool.preview(&call.arguments).await,
        _ => None,
    };
    approver.decide(ApprovalRequest { call, question, preview }).await
}
