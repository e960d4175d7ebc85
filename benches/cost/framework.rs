//! The workload on haltable, with its defaults: validation, the journal and supervision are on.

use haltable::{Agent, model::OpenAi};

/// Gives the text back.
#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Echo {
    text: String,
}

pub fn agent(url: &str) -> Agent {
    let model = OpenAi::builder("mock").base_url(url).build().unwrap();
    let echo = async |args: Echo| Ok(crate::workload::echo(args.text).await);
    Agent::builder(model).tool(echo).build().unwrap()
}

pub async fn run(agent: Agent, prompt: String) -> String {
    agent.spawn().run(prompt).await.unwrap().text
}
