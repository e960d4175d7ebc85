//! Lets a caller other than a model use an agent's tools.

use std::sync::Arc;

use futures::future::join_all;
use serde_json::Value;
use tokio::{
    runtime::Handle,
    sync::{Mutex, Semaphore},
};

use super::config::Agent;
use crate::{
    machine::{AgentView, ToolRoute},
    pipeline::ToolboxLink,
    protocol::SessionId,
    tool::{DynTool, Execution, InvalidArguments},
};

/// An agent's own tools, under its hooks, rules and limits, for a caller other than a model.
///
/// A toolbox's calls share the tools' per-session state until it is closed or dropped. Nothing is
/// journalled. A call that needs approval asks the approver of the context with which it is run, or
/// else the agent's.
///
/// ```
/// use haltable::{Agent, CallStatus, DynTool, Rule, model::ScriptedModel, tool::Arguments};
///
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// let launch = DynTool::declare("launch", async |_: Arguments| Ok("Lift-off."));
/// let agent = Agent::builder(ScriptedModel::new([])).tool(launch).rule(Rule::deny("launch")).build()?;
///
/// let toolbox = agent.toolbox();
/// let execution = toolbox.execution("launch", serde_json::json!({}))?;
/// assert_eq!(execution.run().await.status, CallStatus::Denied);
/// toolbox.close().await;
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Toolbox {
    agent: Agent,
    session: SessionId,
    exclusive_lock: Arc<Mutex<()>>,
    slots: Arc<Semaphore>,
}

impl Agent {
    /// Returns the agent's tools, to be called without a model.
    pub fn toolbox(&self) -> Toolbox {
        let slots = self.config.policy.limits().parallel_calls.min(Semaphore::MAX_PERMITS);
        Toolbox {
            agent: self.clone(),
            session: SessionId::new(),
            exclusive_lock: Arc::default(),
            slots: Arc::new(Semaphore::new(slots)),
        }
    }
}

impl Toolbox {
    /// Returns the tools. Sub-agents and handoffs are not among them.
    pub fn tools(&self) -> Vec<DynTool> {
        let mut tools = self.agent.config.all_tools().into_owned();
        tools.retain(|tool| self.can_run(tool.name()));
        tools
    }

    /// Validates the arguments, and returns a call that can be run once.
    pub fn execution(&self, tool: &str, arguments: Value) -> Result<Execution, InvalidArguments> {
        let Some(found) = self.agent.config.declared_tool(tool).filter(|_| self.can_run(tool))
        else {
            let message = DynTool::unknown_tool_message(tool, &self.tools());
            return Err(InvalidArguments::new(tool, message));
        };
        let mut execution = found.execution(arguments)?;
        execution.extensions.insert(ToolboxLink {
            policy: self.agent.config.policy.clone(),
            session: self.session,
            exclusive_lock: self.exclusive_lock.clone(),
            slots: self.slots.clone(),
        });
        Ok(execution)
    }

    /// Closes the state that the toolbox's calls have created. Let those calls finish first.
    pub async fn close(&self) {
        join_all(self.release()).await;
    }

    /// Whether the tool's own code carries out its calls, so that they need no session.
    fn can_run(&self, tool: &str) -> bool {
        let config = &*self.agent.config;
        config.route(tool) == ToolRoute::Tool && config.structured_output_for(tool).is_none()
    }

    /// Starts to close each tool's state. That goes on even if the returned futures are dropped.
    fn release(&self) -> Vec<impl Future<Output = ()> + use<>> {
        self.tools().iter().map(|tool| tool.release(self.session)).collect()
    }
}

impl Drop for Toolbox {
    fn drop(&mut self) {
        // Closing spawns tasks, which is possible only inside a tokio runtime.
        if Handle::try_current().is_ok() {
            self.release();
        }
    }
}
