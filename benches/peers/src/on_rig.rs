//! The workload on rig: one agent that all sessions share, streamed.

use std::{convert::Infallible, sync::Arc};

use futures::StreamExt;
use rig::{
    agent::{Agent, AgentBuilder, MultiTurnStreamItem},
    providers::openai::OpenAIConfig,
    tool::{Tool, ToolContext},
};

use crate::{DESCRIPTION, Echo, MAX_TURNS, parameters, workload::echo};

struct EchoTool;

impl Tool for EchoTool {
    const NAME: &'static str = "echo";
    type Args = Echo;
    type Output = String;
    type Error = Infallible;

    fn description(&self) -> String {
        DESCRIPTION.into()
    }

    fn parameters(&self) -> serde_json::Value {
        parameters()
    }

    async fn call(&self, _: &mut ToolContext, args: Echo) -> Result<String, Infallible> {
        Ok(echo(args.text).await)
    }
}

pub fn agent(url: &str) -> Arc<Agent> {
    let model = OpenAIConfig::new("none").with_base_url(url).client().chat("mock");
    AgentBuilder::new(model).tool(EchoTool).build().into()
}

pub async fn run(agent: Arc<Agent>, prompt: String) -> String {
    let mut items = agent.prompt(prompt).max_turns(MAX_TURNS).stream();
    loop {
        if let MultiTurnStreamItem::FinalResponse(answer) = items.next().await.unwrap().unwrap() {
            return answer.output().to_string();
        }
    }
}
