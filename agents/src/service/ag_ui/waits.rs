//! The calls that wait for the front end: as interrupts, or as calls of its own tools.

use std::{collections::HashMap, sync::Arc};

use haltable::{
    __private::format_time, CallStage, Command, Decision, OpenCall, store::SessionInfo,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    input::{Message, ResumeEntry, ResumeStatus, Role, RunAgentInput},
    output::Interrupt,
    progress::Progress,
    prompt::Content,
};
use crate::{
    host::{client_tool::OversizedSchema, error::ApiError, session_host::SessionHost, user::User},
    service::admission::check_may_approve,
};

const DISMISSED: &str = "The user has dismissed this without an answer.";
const PASSED_OVER: &str = "The user has sent a new message instead, so this call has no result.";

pub struct Waits {
    /// The calls that wait for an approval, an answer or the front end's result, at any depth.
    pub calls: Vec<OpenCall>,
    /// Whether the run can do nothing until one of them is answered.
    pub block_the_run: bool,
}

/// The commands for the answers in a request, each with its idempotency key.
#[derive(Default)]
pub struct Answers {
    pub commands: Vec<(String, Command)>,
    pub warnings: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct ApprovalAnswer {
    approved: bool,
    edited_args: Option<serde_json::Map<String, Value>>,
    always: Option<bool>,
    reason: Option<String>,
}

impl Waits {
    pub fn among(open_calls: Vec<OpenCall>) -> Self {
        let mut calls = Vec::new();
        let block_the_run = collect(open_calls, &mut calls);
        Self { calls, block_the_run }
    }

    /// Finds the request's answers to these calls. Nothing else in a request can give a call its
    /// result or its approval.
    pub fn answers(
        &self,
        input: &RunAgentInput,
        progress: &Progress,
        user: &User,
        has_new_message: bool,
    ) -> Result<Answers, ApiError> {
        let results: HashMap<&str, &Message> = (input.messages.iter())
            .filter(|message| message.role == Role::Tool)
            .filter_map(|message| Some((message.tool_call_id.as_deref()?, message)))
            .collect();
        let mut entries: HashMap<&str, &ResumeEntry> = HashMap::new();
        for entry in input.resume() {
            if entries.insert(&entry.interrupt_id, entry).is_some() {
                let id = &entry.interrupt_id;
                let message = format!("`resume` answers `{id:.80}` twice; keep one entry");
                return Err(ApiError::invalid_request(message));
            }
        }

        let mut answers = Answers::default();
        for open in &self.calls {
            let call = open.call.id;
            let id = progress.interrupt_id(call);
            let command = if !open.client {
                let Some(entry) = entries.remove(&*id) else { continue };
                answer_interrupt(open, entry, user)?
            } else if let Some(message) = results.get(&*call.to_string()) {
                Command::result(call, read_result(message, &mut answers.warnings)?)
            } else if has_new_message {
                Command::result(call, Err(PASSED_OVER.into()))
            } else {
                continue;
            };
            answers.commands.push((format!("ag-ui:{id}"), command));
        }

        answers.warnings.extend(entries.into_keys().map(|id| {
            format!("The interrupt `{id:.80}` is not open, so its answer has no effect.")
        }));
        Ok(answers)
    }

    /// Describes the calls that wait for an approval or an answer.
    pub async fn interrupts(
        &self,
        host: &Arc<SessionHost>,
        info: &SessionInfo,
        progress: &Progress,
    ) -> Vec<Interrupt> {
        // A nested call brings its own tool, which may not be the agent's of the same name.
        let has_preview = |open: &OpenCall| !open.client && open.question.is_none() && !open.nested;
        let mut agent = None;
        if self.calls.iter().any(has_preview) {
            agent = host.build_agent(info, OversizedSchema::DisableTool).await.ok();
        }

        let mut interrupts = Vec::new();
        for open in &self.calls {
            let preview = match &agent {
                _ if open.client => continue,
                Some(agent) if has_preview(open) => agent.preview(&open.call).await,
                _ => None,
            };
            interrupts.push(interrupt(open, preview, progress));
        }
        interrupts
    }
}

/// Adds the calls that wait to `waiting`. Returns whether there is one, and no other call is at work.
fn collect(calls: Vec<OpenCall>, waiting: &mut Vec<OpenCall>) -> bool {
    let count = waiting.len();
    let mut is_at_work = false;
    for open in calls {
        match open.stage {
            _ if open.background => {}
            CallStage::Background | CallStage::Queued => {}
            CallStage::Waiting | CallStage::Question => waiting.push(open),
            _ if open.client => waiting.push(open),
            _ => is_at_work |= !collect(open.calls, waiting),
        }
    }
    waiting.len() > count && !is_at_work
}

fn interrupt(open: &OpenCall, preview: Option<String>, progress: &Progress) -> Interrupt {
    let call = &open.call;
    let (reason, response_schema) = match &open.schema {
        _ if open.stage == CallStage::Waiting => ("tool_call", approval_schema(open)),
        _ if !open.choices.is_empty() => {
            ("input_required", json!({"type": "string", "enum": open.choices}))
        }
        Some(schema @ Value::Object(_)) => ("input_required", schema.clone()),
        _ => ("input_required", json!({"type": "string"})),
    };
    Interrupt {
        id: progress.interrupt_id(call.id),
        reason,
        message: open.question.clone().unwrap_or_else(|| format!("Allow `{}`?", call.tool)),
        tool_call_id: Some(call.id),
        response_schema,
        expires_at: open.expires.map(format_time),
        subagent_run_id: progress.delegation(open.run).map(|_| open.run),
        metadata: json!({
            "tool": call.tool,
            "arguments": call.arguments,
            "roles": open.roles,
            "preview": preview,
        }),
    }
}

fn approval_schema(open: &OpenCall) -> Value {
    let mut properties = json!({
        "approved": {"type": "boolean"},
        "reason": {"type": "string", "description": "What the model is told of a refusal."},
    });
    // A tool that asks in mid-call has its arguments already.
    if open.question.is_none() {
        let description = "Arguments to run in place of the model's.";
        properties["editedArgs"] = json!({"type": "object", "description": description});
        if let Some(scope) = &open.always {
            let description = format!("Also allows {scope} for the rest of the thread.");
            properties["always"] = json!({"type": "boolean", "description": description});
        }
    }
    json!({"type": "object", "properties": properties, "required": ["approved"], "additionalProperties": false})
}

fn answer_interrupt(
    open: &OpenCall,
    entry: &ResumeEntry,
    user: &User,
) -> Result<Command, ApiError> {
    let call = open.call.id;
    if entry.status == ResumeStatus::Cancelled {
        return Ok(Command::answer(call, Decision::Deny(DISMISSED.into())));
    }
    if open.stage == CallStage::Question {
        return Ok(Command::answer_question(call, open.number, Ok(entry.payload.clone())));
    }

    let invalid = |cause: &str| {
        ApiError::invalid_request(format!(
            "the `payload` for `{}` cannot be used: {cause:.200}; send one such as {{\"approved\": true}}",
            entry.interrupt_id
        ))
    };
    // Unknown fields are refused, because a misspelt `editedArgs` must not approve the original.
    let answer =
        ApprovalAnswer::deserialize(&entry.payload).map_err(|error| invalid(&error.to_string()))?;
    let decision = match (answer.edited_args, answer.always.unwrap_or(false)) {
        _ if !answer.approved => Decision::Deny(answer.reason.unwrap_or_default()),
        (None, false) => Decision::Approve,
        (None, true) => Decision::ApproveAlways(None),
        (Some(arguments), false) => Decision::ApproveWith(arguments.into()),
        (Some(_), true) => return Err(invalid("`always` cannot go with `editedArgs`")),
    };
    if answer.approved {
        check_may_approve(user, open)?;
    }
    Ok(Command::answer(call, decision))
}

fn read_result(
    message: &Message,
    warnings: &mut Vec<String>,
) -> Result<Result<Value, String>, ApiError> {
    let mut content = Content::of(&[message])?;
    if !content.images.is_empty() {
        content.leave_out("the result of a front end's tool can only be text");
    }
    warnings.append(&mut content.warnings);

    let text = content.text;
    Ok(match message.error.as_deref() {
        None | Some("") => Ok(text.into()),
        Some(error) if text.is_empty() || text == error => Err(error.into()),
        Some(error) => Err(format!("{error}\n{text}")),
    })
}
