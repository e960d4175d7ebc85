//! An error goes to the model, which carries on. A `Halt` stops the whole run, and its other calls.

use haltable::model::{Reply, ScriptedModel};
use haltable::{Agent, Halt, ToolError};
use serde_json::json;

/// Refunds an order.
#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Refund {
    euros: u32,
}

async fn refund(args: Refund) -> Result<String, ToolError> {
    if args.euros > 500 {
        return Err(Halt::new("A refund this large needs a person.").into());
    }
    Ok(format!("Refunded {} euros.", args.euros))
}

/// Waits for the customer's reply.
#[derive(serde::Deserialize, schemars::JsonSchema)]
struct AwaitReply {}

async fn await_reply(_: AwaitReply) -> Result<String, ToolError> {
    std::future::pending().await
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let both = Reply::new()
        .with_call("await_reply", json!({}))
        .with_call("refund", json!({"euros": 9000}));
    let agent =
        Agent::builder(ScriptedModel::new([both.into()])).tool(refund).tool(await_reply).build()?;

    let session = agent.spawn();
    let outcome = session.run("Refund the piano.").await?;
    println!("{}: {}", outcome.status, outcome.text);

    // Both calls have a result, so the conversation can go on.
    for result in session.transcript().await?.iter().filter_map(|message| message.result()) {
        println!("- {}", result.status);
    }
    Ok(())
}
