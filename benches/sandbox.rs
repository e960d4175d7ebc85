//! What a container adds to a call of `eval_tool`. See docs/benchmarks.md.

mod eval_call;
mod measure;

use eval_call::time_eval_call;
use haltable::{Agent, model::ScriptedModel, tool::IntoTool};
use haltable_tools::eval::{ContainerEval, EvalTool};
use measure::spread;

/// The image that `scripts/services/docker` builds.
const IMAGE: &str = "haltable-test-python";
const WARM_CALLS: usize = 101;
const SESSIONS: usize = 11;

fn agent(tool: impl IntoTool) -> Agent {
    Agent::builder(ScriptedModel::new([])).tool(tool).approve_all().build().unwrap()
}

async fn first_calls(agent: &Agent) -> Vec<f64> {
    let mut times = Vec::new();
    for _ in 0..SESSIONS {
        let session = agent.toolbox();
        times.push(time_eval_call(&session).await);
        session.close().await;
    }
    times
}

async fn warm_calls(agent: &Agent) -> Vec<f64> {
    let session = agent.toolbox();
    let mut times = Vec::new();
    time_eval_call(&session).await;
    for _ in 0..WARM_CALLS {
        times.push(time_eval_call(&session).await);
    }
    session.close().await;
    times
}

fn report(what: &str, samples: Vec<f64>) {
    println!("| {what} | {} |", spread(&samples, 0));
}

#[tokio::main]
async fn main() {
    let folder = tempfile::tempdir().unwrap();
    let driver = ContainerEval::new(IMAGE, folder.path());
    if let Err(why) = driver.check().await {
        return eprintln!("Skipped, until scripts/services/docker has been run: {why}");
    }
    let contained = agent(EvalTool::with_driver(driver));
    report("On the host", warm_calls(&agent(EvalTool::new(folder.path()))).await);
    report("In a warm container", warm_calls(&contained).await);
    report("A session's first, which starts the container", first_calls(&contained).await);
}
