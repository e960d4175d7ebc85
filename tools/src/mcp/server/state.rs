//! What the server holds for one client: the tools with their state, and the open calls.

use std::{collections::HashSet, pin::pin, sync::Arc, time::Duration};

use futures::{FutureExt, future::join_all};
use haltable::{CallResult, DynTool, ExecuteContext, Toolbox, tool::Execution};
use parking_lot::Mutex;
use rmcp::{
    ErrorData,
    model::{CallToolResult, Tool},
};
use serde_json::Value;
use tokio::time::Instant;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    McpServer,
    agent_tool::AgentTool,
    call::{CallLink, CallSlots, OpenCall},
    listing, output_schema,
    results::{self, error_result},
    suspended::SuspendedCalls,
};
use crate::mcp::McpError;

pub(super) struct ServerState {
    toolboxes: Vec<Toolbox>,
    agent_tools: Vec<Arc<AgentTool>>,
    pub suspended: SuspendedCalls,
    slots: CallSlots,
    tasks: TaskTracker,
    /// Cancels all calls, now and from then on.
    pub stop: CancellationToken,
    last_used: Mutex<Instant>,
}

/// What has come of starting a call.
pub(super) enum Start {
    Started(OpenCall),
    Refused(CallToolResult),
}

impl ServerState {
    pub fn new(
        McpServer { toolboxes, agents }: McpServer,
        slots: CallSlots,
        stop: CancellationToken,
    ) -> Result<Arc<Self>, McpError> {
        let agent_tools = agents.into_iter().map(|agent| AgentTool::new(agent).map(Arc::new));
        let state = Self {
            toolboxes,
            agent_tools: agent_tools.collect::<Result<_, _>>()?,
            suspended: SuspendedCalls::new()?,
            slots,
            tasks: TaskTracker::new(),
            stop,
            last_used: Mutex::new(Instant::now()),
        };

        let mut names = HashSet::new();
        if let Some(tool) = state.list().iter().find(|tool| !names.insert(tool.name.clone())) {
            let name = &tool.name;
            return Err(McpError(format!("two tools are named `{name}`; rename one of them")));
        }
        Ok(Arc::new(state))
    }

    pub fn list(&self) -> Vec<Tool> {
        let agents =
            self.agent_tools.iter().map(|it| listing::describe(&it.tool, it.output_schema()));
        let tools = self.toolboxes.iter().flat_map(Toolbox::tools);
        let tools = tools.map(|tool| {
            let schema = tool.output_schema().map(output_schema::with_placeholder);
            listing::describe(&tool, schema.as_ref())
        });
        agents.chain(tools).collect()
    }

    /// Starts a call. `takes_any_data` says whether the client's revision allows structured content
    /// that is not an object.
    pub fn start(
        &self,
        name: &str,
        arguments: Value,
        takes_any_data: bool,
    ) -> Result<Start, ErrorData> {
        let slot = match self.slots.take() {
            Ok(slot) => slot,
            Err(message) => return Ok(Start::Refused(error_result(message))),
        };
        let token = self.stop.child_token();

        if let Some(agent) = self.agent_tools.iter().find(|agent| agent.tool.name() == name) {
            let work = |link| agent.clone().run(arguments, link);
            return Ok(Start::Started(OpenCall::start(&self.tasks, token, slot, work)));
        }

        let (toolbox, tool) = self.find_tool(name).ok_or_else(|| {
            let message = format!("There is no tool `{name:.64}`. List the tools again.");
            ErrorData::invalid_params(message, None)
        })?;
        let execution = match toolbox.execution(name, arguments) {
            Ok(execution) => execution,
            Err(invalid) => return Ok(Start::Refused(error_result(invalid.to_string()))),
        };
        let work = move |link| async move {
            let result = run(execution, link).await;
            let schema = tool.output_schema();
            results::of_call(
                result,
                schema.filter(|schema| takes_any_data || schema["type"] == "object"),
            )
        };
        Ok(Start::Started(OpenCall::start(&self.tasks, token, slot, work)))
    }

    fn find_tool(&self, name: &str) -> Option<(&Toolbox, DynTool)> {
        self.toolboxes.iter().find_map(|toolbox| {
            Some((toolbox, toolbox.tools().into_iter().find(|tool| tool.name() == name)?))
        })
    }

    pub fn mark_used(&self) {
        *self.last_used.lock() = Instant::now();
    }

    pub fn is_idle_for(&self, time: Duration) -> bool {
        self.tasks.is_empty()
            && self.suspended.is_empty()
            && self.last_used.lock().elapsed() >= time
    }

    /// Cancels the calls, waits until their work has ended, and closes the tools.
    pub async fn close(&self) {
        self.stop.cancel();
        self.suspended.cancel_all();
        self.tasks.close();
        self.tasks.wait().await;
        join_all(self.toolboxes.iter().map(Toolbox::close)).await;
    }
}

/// Runs a tool's call, and passes its output on.
async fn run(mut execution: Execution, link: CallLink) -> CallResult {
    let cx = ExecuteContext::default().with_token(&link.token).with_approver(link.approver.clone());
    let mut output = execution.output();

    let mut running = pin!(execution.run_with(&cx));
    let result = loop {
        tokio::select! {
            result = &mut running => break result,
            Some(chunk) = output.next() => link.report(chunk).await,
        }
    };
    while let Some(Some(chunk)) = output.next().now_or_never() {
        link.report(chunk).await;
    }
    result
}
