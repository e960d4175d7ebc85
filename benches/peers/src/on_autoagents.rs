//! The workload on autoagents: a direct ReAct agent for each session, streamed, on one shared model.

use std::sync::Arc;

use autoagents::{
    core::{
        agent::{
            AgentBuilder, AgentDeriveT, AgentHooks, DirectAgent, memory::SlidingWindowMemory,
            prebuilt::executor::ReActAgent, task::Task,
        },
        tool::{ToolCallError, ToolRuntime, ToolT},
    },
    llm::{
        backends::openai::{OpenAI, OpenAIApiMode},
        builder::LLMBuilder,
    },
};
use futures::StreamExt;
use serde_json::Value;

use crate::{DESCRIPTION, Echo, MAX_TURNS, parameters, workload::echo};

#[derive(Debug)]
struct EchoTool;

impl ToolT for EchoTool {
    fn name(&self) -> &str {
        "echo"
    }

    fn description(&self) -> &str {
        DESCRIPTION
    }

    fn args_schema(&self) -> Value {
        parameters()
    }
}

#[async_trait::async_trait]
impl ToolRuntime for EchoTool {
    async fn execute(&self, args: Value) -> Result<Value, ToolCallError> {
        Ok(echo(serde_json::from_value::<Echo>(args)?.text).await.into())
    }
}

#[derive(Clone, Debug)]
struct Echoer;

impl AgentDeriveT for Echoer {
    type Output = String;

    fn name(&self) -> &str {
        "echoer"
    }

    fn description(&self) -> &str {
        ""
    }

    fn output_schema(&self) -> Option<Value> {
        None
    }

    fn tools(&self) -> Vec<Box<dyn ToolT>> {
        vec![Box::new(EchoTool)]
    }
}

impl AgentHooks for Echoer {}

pub fn model(url: &str) -> Arc<OpenAI> {
    let model = LLMBuilder::<OpenAI>::new().api_key("none").model("mock").base_url(url);
    model.api_mode(OpenAIApiMode::ChatCompletions).build().unwrap()
}

pub async fn run(model: Arc<OpenAI>, rounds: usize, prompt: String) -> String {
    let builder =
        AgentBuilder::<_, DirectAgent>::new(ReActAgent::with_max_turns(Echoer, MAX_TURNS));
    // It takes room for its whole window at once, so it gets no more than it needs.
    let memory = Box::new(SlidingWindowMemory::new(2 * rounds + 2));
    // The handle's channel of events is dropped, as nobody listens to ours either.
    let agent = builder.llm(model).stream(true).memory(memory).build().await.unwrap().agent;
    let outputs = agent.run_stream(Task::new(prompt)).await.unwrap();
    outputs.fold(String::new(), async |_, output| output.unwrap()).await
}
