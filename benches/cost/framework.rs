//! The workload on haltable, with its defaults: validation, the journal and supervision are on.

use haltable::{Agent, model::OpenAi};

/// Gives the text back.
#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Echo {
    text: String,
}

pub fn agent(url: &str) -> Agent {
    let model = OpenAi::builder("mock").base_url(url).build().unwrap();
    Agent::builder(model).tool(async |args: Echo| Ok(crate::echo(args.text).await)).build().unwrap()
}

pub async fn run(agent: Agent, prompt: String) -> String {
    agent.spawn().run(prompt).await.unwrap().text
}
