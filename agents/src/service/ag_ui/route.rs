//! Handles a request: finds its thread, sends what is new, and starts the stream.

use std::collections::HashSet;

use aide::{OperationInput, generate::GenContext, openapi::Operation, operation::ParamLocation};
use axum::{
    Extension,
    extract::{FromRequestParts, State},
    http::request::Parts,
};
use haltable::{RunId, store::SessionInfo};
use schemars::json_schema;

use super::{
    attendance::Attendance,
    commands::{Sent, Submission},
    conversation::Conversation,
    follower::{Follower, Gaps, Start},
    history::History,
    ids,
    input::{Role, RunAgentInput},
    output::OutputKind,
    seen::Seen,
    stream::RunStream,
    thread::Thread,
    translator::{Scope, Translator},
    waits::Waits,
    writer::Writer,
};
use crate::{
    host::{
        backend::SubscribeOptions,
        error::{ApiError, ErrorCode},
        user::User,
    },
    service::{
        admission::SubscriberPermit,
        extract::{AnySession, JsonBody, path_parameter},
        openapi::add_properties,
        state::AppState,
    },
};

/// The agent that the path names.
pub struct PathAgent(String);

impl FromRequestParts<AppState> for PathAgent {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &AppState) -> Result<Self, ApiError> {
        let name: String = path_parameter(parts, "agent").await.unwrap_or_default();
        match state.host.find_agent(&name) {
            Ok(_) => Ok(Self(name)),
            Err(error) => Err(ApiError::new(ErrorCode::NotFound, error.to_string())),
        }
    }
}

impl OperationInput for PathAgent {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        let schema =
            json_schema!({"properties": {"agent": {"type": "string"}}, "required": ["agent"]});
        add_properties(context, operation, ParamLocation::Path, schema);
    }
}

pub async fn run_agent(
    State(state): State<AppState>,
    Extension(user): Extension<User>,
    PathAgent(agent): PathAgent,
    JsonBody(input): JsonBody<RunAgentInput>,
) -> Result<RunStream, ApiError> {
    if state.host.draining.is_cancelled() {
        return Err(ApiError::draining());
    }
    let permit = SubscriberPermit::take(&state.host, &user)?;
    let (thread_id, run_id) = (input.thread_id.clone(), input.run_id.clone());

    let thread = Thread::new(&state, &user, &agent, &input)?;
    let tools = input.client_tools();
    let has_prompt = input.messages.iter().any(|message| message.role == Role::User);
    let AnySession { info, meta } = match thread.find().await? {
        Some(session) if input.only_watches() || session.meta.tools == tools => session,
        None if !has_prompt => {
            return Ok(RunStream::new(thread_id, run_id, None, permit).finished());
        }
        None if is_answered(&input) => {
            let message = "this thread has been deleted; send a new message to begin it anew";
            return Err(ApiError::new(ErrorCode::NotFound, message));
        }
        _ => thread.save(tools).await?,
    };

    let stream = RunStream::new(thread_id, run_id, Some(info.id), permit);
    let client_tools = meta.tools.into_iter().map(|tool| tool.name).collect();
    let (follower, attendance) = start(state, user, info, input, client_tools).await?;
    Ok(stream.following(follower, attendance))
}

/// Whether the service has replied to the request's last user message.
fn is_answered(input: &RunAgentInput) -> bool {
    let mut later = input.messages.iter().rev().take_while(|message| message.role != Role::User);
    later.any(|message| message.role == Role::Assistant && ids::is_made_by_service(&message.id))
}

async fn start(
    state: AppState,
    user: User,
    info: SessionInfo,
    input: RunAgentInput,
    mut client_tools: HashSet<String>,
) -> Result<(Follower, Attendance), ApiError> {
    let history = History::read(&state.host, &user, &info).await?;
    let waits = Waits::among(history.snapshot.open_calls());
    let new_messages = history.new_messages(&input, &user)?;
    let seen = Seen::new(&history, &input, &new_messages, &user);

    // The subscription comes before the commands, so that it has their first deltas.
    let cursor = history.snapshot.cursor();
    let read_lock = state.host.account(&user.name).read_lock.clone();
    let options = SubscribeOptions { cursor, with_prompts: true, read_lock };
    let events = state.backend.subscribe(&info, options).await?;

    let submission = Submission {
        state: &state,
        user: &user,
        info: &info,
        input: &input,
        history: &history,
        seen: &seen,
        waits: &waits,
    };
    let sent = submission.send(&new_messages).await?;

    let unfinished = history.progress.unfinished_runs();
    let run = sent.new_run.or(unfinished.last().copied()).or_else(|| seen.latest_run(&history));
    let runs = attended_runs(&unfinished, &sent, &seen, &waits);
    let attendance = Attendance::new(state.clone(), user.clone(), info.clone(), runs);

    let scope = match seen.cursor {
        Some(seen) => Scope::After(seen),
        None if input.only_watches() => Scope::All,
        None => {
            sent.new_run.filter(|_| !sent.has_answered).map_or(Scope::After(cursor), Scope::Run)
        }
    };
    // A call may wait for a tool that the front end no longer declares.
    let client_calls = waits.calls.iter().filter(|open| open.client);
    client_tools.extend(client_calls.map(|open| open.call.tool.to_string()));

    let conversation = Conversation::new(input.messages.iter().cloned());
    let writer = Writer::new(conversation, seen.has_whole_thread);
    let mut translator = Translator::new(writer, scope, seen.foreign_runs, client_tools);
    for warning in &sent.warnings {
        translator.writer.emit_for_thread(OutputKind::warning(warning));
    }
    let joined_late = history.progress.runs_without_outcome().filter(|_| !waits.block_the_run);
    let gaps = Gaps::new(&history.events, joined_late.collect());
    translator.catch_up(history.events);

    let start = Start { events, cursor, gaps, run };
    Ok((Follower::new(state.host, user, info, translator, start), attendance))
}

/// Returns the runs that the client stops by leaving: those that it has started or answered.
fn attended_runs(unfinished: &[RunId], sent: &Sent, seen: &Seen, waits: &Waits) -> Vec<RunId> {
    let mut runs = Vec::new();
    if waits.block_the_run && !sent.has_answered {
        return runs;
    }
    // The runs ahead of a new one are other requests'.
    if sent.new_run.is_none() || sent.has_answered {
        let answered = unfinished.first().filter(|_| sent.has_answered);
        let is_attended = |run: &&RunId| Some(*run) == answered || seen.own_runs.contains(run);
        runs.extend(unfinished.iter().filter(is_attended));
    }
    runs.extend(sent.new_run);
    runs
}
