//! Offers a whole agent as one tool.

use std::sync::Arc;

use futures::{StreamExt, stream::FuturesUnordered};
use haltable::{
    Agent, ApprovalRequest, Approver, Command, DynTool, EventKind, Run, RunStatus, Session,
    model::{Message, Role},
    tool::{Arguments, Chunk, ParamType, Progress},
};
use rmcp::model::CallToolResult;
use serde_json::Value;

use super::{
    call::CallLink,
    results::{self, error_result, not_started},
};
use crate::mcp::McpError;

const DEFAULT_DESCRIPTION: &str = "An agent. Give it a task, and it answers with the result.";

/// An agent to offer, with the name and the description of its tool.
#[derive(Debug)]
pub(super) struct OfferedAgent {
    pub name: String,
    pub description: String,
    pub agent: Agent,
}

pub(super) struct AgentTool {
    /// The tool, which only describes and validates calls. If it ran the agent, that would be
    /// abandoned after a tool's grace period, which may be less than the agent's own calls need.
    pub tool: DynTool,
    agent: Agent,
}

impl AgentTool {
    pub fn new(OfferedAgent { name, description, agent }: OfferedAgent) -> Result<Self, McpError> {
        let tool = DynTool::declare(name, async |_: Arguments| Ok(()))
            .description(if description.is_empty() { DEFAULT_DESCRIPTION } else { &description })
            .param("task", ParamType::String, "All that it needs to know: it sees nothing else.")
            .build()
            .map_err(|error| McpError(error.to_string()))?;
        Ok(Self { tool, agent })
    }

    pub fn output_schema(&self) -> Option<&Value> {
        self.agent.answer_schema()
    }

    /// Runs the agent in a new session, and returns its answer or the reason why there is none. By
    /// then, all of its work has ended.
    pub async fn run(self: Arc<Self>, arguments: Value, link: CallLink) -> CallToolResult {
        let execution = match self.tool.execution(arguments) {
            Ok(execution) => execution,
            Err(invalid) => return error_result(invalid.to_string()),
        };
        if link.token.is_cancelled() {
            return not_started();
        }

        let session = self.agent.with_approver(link.approver.clone()).spawn();
        let mut run = session.run(execution.arguments()["task"].as_str().unwrap_or_default());
        if link.token.run_until_cancelled(self.watch(&session, &mut run, &link)).await.is_none() {
            run.cancel();
        }
        let outcome = run.await;
        let transcript = session.transcript().await.unwrap_or_default();
        session.close().await;

        let mut outcome = match outcome {
            Ok(outcome) => outcome,
            Err(error) => return error_result(format!("The agent failed: {error}")),
        };
        // Models often state their findings beside a last call, and then end with an empty reply.
        if outcome.status == RunStatus::Completed && outcome.text.trim().is_empty() {
            let replies = transcript.iter().filter(|message| message.role() == Role::Assistant);
            let texts: Vec<_> =
                replies.map(Message::text).filter(|text| !text.trim().is_empty()).collect();
            outcome.text = texts.join("\n\n");
        }
        results::of_run(outcome)
    }

    /// Reports the run's calls and their output as progress, until the run ends.
    async fn watch(&self, session: &Session, run: &mut Run, link: &CallLink) {
        let mut deciding = FuturesUnordered::new();
        loop {
            let event = tokio::select! {
                event = run.next_event() => event,
                Some(()) = deciding.next() => continue,
            };
            let Some(event) = event else { return };
            let chunk = match event.kind {
                EventKind::CallStarted { call, .. } => {
                    Chunk::Progress(Progress::new(format!("Calling {}", call.tool)))
                }
                // The percentage is dropped, because that of one call says nothing of the whole task.
                EventKind::CallOutput { chunk: Chunk::Progress(progress), .. } => {
                    Chunk::Progress(Progress::new(progress.message))
                }
                EventKind::CallOutput { chunk, .. } => chunk,
                // An agent that approves all has no approver, yet waits where a role is needed.
                EventKind::ApprovalRequested { call, question, roles, .. }
                    if self.agent.approves_all() =>
                {
                    let mut request = ApprovalRequest::new(call);
                    (request.question, request.roles) = (question, roles);
                    deciding.push(decide_by_command(session, request, link));
                    continue;
                }
                _ => continue,
            };
            link.report(chunk).await;
        }
    }
}

async fn decide_by_command(session: &Session, mut request: ApprovalRequest, link: &CallLink) {
    let call = request.call.id;
    request.preview = session.preview(call).await.unwrap_or_default();
    let command = Command::answer(call, link.approver.decide(request).await);
    // The command is refused if the call has ended meanwhile.
    let _ = session.send(command).await;
}
