//! A tool that uses its context. Press Ctrl-C: it stops, cleans up, and what it did is kept.

use std::time::Duration;

use haltable::model::{ScriptedModel, Turn};
use haltable::{Agent, EventKind, ExecuteContext, ToolError, tool::Chunk};

/// Counts slowly.
#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Count {
    to: u32,
}

async fn count(args: Count, cx: ExecuteContext) -> Result<&'static str, ToolError> {
    cx.defer(async |_| println!("Cleaned up."));
    for number in 1..=args.to {
        cx.stdout(&format!("{number} "));
        cx.or_cancelled(tokio::time::sleep(Duration::from_secs(1))).await?;
    }
    Ok("Counted.")
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let ask = Turn::call("count", serde_json::json!({"to": 60}));
    let agent =
        Agent::builder(ScriptedModel::new([ask, Turn::text("Done.")])).tool(count).build()?;

    let mut run = agent.spawn().run("Count to sixty.");
    let session = run.session().clone();
    let mut ctrl_c = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::interrupt())?;
    tokio::spawn(async move {
        ctrl_c.recv().await;
        session.cancel();
    });

    while let Some(event) = run.next_event().await {
        match event.kind {
            EventKind::CallOutput { chunk: Chunk::Stdout(text), .. } => println!("{text}"),
            EventKind::CallFinished { result, .. } => println!("{}", result.output),
            _ => {}
        }
    }
    println!("The run ended as {}.", run.await?.status);
    Ok(())
}
