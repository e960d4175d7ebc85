//! A lead gives tasks to two sub-agents at once. One is stopped, and the rest of the tree goes on.

use haltable::model::{Reply, ScriptedModel, Turn};
use haltable::{Agent, Command, EventKind, SubAgent};
use serde_json::json;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let observer = Agent::builder(ScriptedModel::new([Turn::text("Rain in Bergen.")])).build()?;
    let forecaster = Agent::builder(ScriptedModel::new([Turn::hang("Let me think")])).build()?;

    let both = Reply::new()
        .with_call("observer", json!({"task": "Bergen, now."}))
        .with_call("forecaster", json!({"task": "Oslo, next year."}));
    let model =
        ScriptedModel::new([both.into(), Turn::text("Bergen has rain. Oslo did not answer.")]);
    let lead = Agent::builder(model)
        .sub_agent(SubAgent::new("observer", "Knows today's weather.", observer))
        .sub_agent(SubAgent::new("forecaster", "Guesses at the future.", forecaster))
        .max_tokens(100_000) // For the whole tree.
        .build()?;

    let mut run = lead.spawn().run("How is the weather in Norway?");
    while let Some(event) = run.next_event().await {
        match (event.kind, event.parent) {
            // A sub-agent's events name the call that started it, and that call can be cancelled.
            (EventKind::TextDelta { text, .. }, Some(call)) if text.contains("think") => {
                run.session().send(Command::cancel_call(call)).await?;
            }
            (EventKind::CallFinished { call, result, .. }, None) => {
                println!("  {}: {}", call.tool, result.status);
            }
            _ => {}
        }
    }
    println!("{}", run.await?.text);
    Ok(())
}
