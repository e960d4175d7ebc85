//! Sends a recorded request to the real model, and compares the calls that it chooses.

use serde_json::Value;

use super::{
    ReplayError,
    difference::{DifferenceKind, Finding},
    hooks::vetoed,
};
use crate::{
    agent::Agent,
    hook::{HookContext, HookPoint},
    machine::State,
    model::{Deltas, RepairLadder, Reply, Request, RequestError},
    protocol::{EventKind, Message, Part, ToolCall},
};

/// The last words of the names of arguments that hold prose, which no model writes alike twice.
const WORDING: [&str; 16] = [
    "answer",
    "body",
    "comment",
    "content",
    "contents",
    "description",
    "explanation",
    "message",
    "note",
    "query",
    "question",
    "reason",
    "summary",
    "task",
    "text",
    "title",
];

pub(super) async fn compare(
    agent: &Agent,
    state: &State,
    request: Request<'_>,
    cx: &HookContext,
    recorded: Option<&Message>,
) -> Result<Option<Finding>, ReplayError> {
    let mut reply = ask(agent, state, request).await?;
    let hooks = agent.config.policy.hooks();
    if let Err(veto) = hooks.run(HookPoint::AfterRequest(&mut reply), cx).await {
        return Ok(Some(vetoed("model's reply", "It is accepted.", &veto)));
    }

    let recorded: Vec<&ToolCall> = recorded.into_iter().flat_map(Message::calls).collect();
    let written_as_text = agent.config.answer_written_as_text(&reply);
    let calls = reply.parts.iter().filter_map(|part| match part {
        Part::Call(call) => Some(call),
        _ => None,
    });
    let old = choices(agent, recorded.iter().copied());
    let new = choices(agent, calls.chain(&written_as_text));
    if old == new {
        return Ok(None);
    }

    let show = |choices: &[String]| {
        if choices.is_empty() { "(an answer with no call)".into() } else { choices.join("\n") }
    };
    let summary = "The model now chooses other calls.";
    let finding = Finding::new(DifferenceKind::Reply, summary, show(&old), show(&new));
    let dropped = recorded.into_iter().find(|call| !new.contains(&choice(agent, call)));
    Ok(Some(match dropped {
        Some(call) => finding.of_call(call),
        None => finding,
    }))
}

/// Asks the agent's model and then its fallbacks, under its quotas.
async fn ask(agent: &Agent, state: &State, request: Request<'_>) -> Result<Reply, ReplayError> {
    let quotas = agent.config.policy.quotas();
    let publish = |_: EventKind| {};
    let mut deltas = Deltas::new(&publish);
    let mut model = &agent.config.model;
    loop {
        let mut ladder = RepairLadder::new(model, &quotas, state.models.repairs(model.id()));
        match ladder.respond(request, &mut deltas).await {
            Ok(reply) => return Ok(reply),
            Err(RequestError::Model(error)) => model = model.fall_back(error, &mut deltas)?,
            Err(RequestError::Quota(error)) => return Err(error.into()),
        }
    }
}

/// Describes calls so that neither their order nor their wording matters.
fn choices<'a>(agent: &Agent, calls: impl Iterator<Item = &'a ToolCall>) -> Vec<String> {
    let mut choices: Vec<String> = calls.map(|call| choice(agent, call)).collect();
    choices.sort();
    choices
}

fn choice(agent: &Agent, call: &ToolCall) -> String {
    let call = call.masked();
    let coerced = agent.config.tool(&call.tool).and_then(|tool| tool.validate(&call).ok());
    let mut arguments = Value::clone(&coerced.as_ref().map_or(&call, |(call, _)| call).arguments);
    drop_wording(&mut arguments);
    arguments.sort_all_objects();
    format!("{} {arguments}", call.tool)
}

fn drop_wording(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_wording),
        Value::Object(fields) => {
            fields.retain(|key, field| !field.is_null() && !is_wording(key, field));
            fields.values_mut().for_each(drop_wording);
        }
        _ => {}
    }
}

/// A single word under such a name is more likely one of a fixed set than prose.
fn is_wording(key: &str, value: &Value) -> bool {
    let last_word = key.rsplit(['_', '-']).next().unwrap_or(key).to_lowercase();
    WORDING.contains(&&*last_word)
        && value.as_str().is_some_and(|text| text.contains(char::is_whitespace))
}
