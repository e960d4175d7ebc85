//! The workloads of benches/cost on other frameworks. `scripts/bench` runs it.

#[path = "../../measure.rs"]
mod measure;
mod on_autoagents;
mod on_rig;
#[allow(dead_code, reason = "the harness uses the rest")]
#[path = "../../cost/workload.rs"]
mod workload;

use serde_json::{Value, json};

const DESCRIPTION: &str = "Gives the text back.";
const MAX_TURNS: usize = 1000;

#[derive(serde::Deserialize)]
struct Echo {
    text: String,
}

fn parameters() -> Value {
    json!({"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]})
}

#[tokio::main]
async fn main() {
    let [peer, url, workload] = &Vec::from_iter(std::env::args().skip(1))[..] else {
        panic!("give the peer's name, the server's URL and the workload");
    };
    let workload: workload::Workload = workload.parse().unwrap();
    if peer == "rig" {
        let agent = on_rig::agent(url);
        workload.measure(|prompt| on_rig::run(agent.clone(), prompt)).await
    } else {
        let (model, rounds) = (on_autoagents::model(url), workload.rounds);
        workload.measure(|prompt| on_autoagents::run(model.clone(), rounds, prompt)).await
    }
}
