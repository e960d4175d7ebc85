//! How the cost of an agent grows with its tools. See docs/benchmarks.md.

mod measure;

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    thread,
    time::Duration,
};

use haltable::{
    Agent, DynTool, Rule, ToolSearch,
    model::{DynModel, OpenAi},
    tool::{Arguments, ParamType, Registry},
};
use measure::{milliseconds, spread};
use rustix::time::{ClockId, clock_gettime};
use serde_json::json;

const ROUNDS: u32 = 50;
const RUNS: usize = 9;

/// Answers each request on a connection with a call of the first tool.
fn serve(mut stream: TcpStream) -> io::Result<()> {
    let mut reader = BufReader::new(stream.try_clone()?);
    for round in 0.. {
        let mut head = String::new();
        while reader.read_line(&mut head)? > 2 {}
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let Some(length) = length else { break };
        io::copy(&mut reader.by_ref().take(length.parse().unwrap()), &mut io::sink())?;

        let function = json!({"name": "tool_0", "arguments": json!({"id": round}).to_string()});
        let delta = json!({"tool_calls": [{"index": 0, "id": "call", "function": function}]});
        let chunk =
            json!({"choices": [{"index": 0, "delta": delta, "finish_reason": "tool_calls"}]});
        let body = format!("data: {chunk}\n\ndata: [DONE]\n\n");
        let response = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.len());
        stream.write_all(response.as_bytes())?;
    }
    Ok(())
}

/// The CPU time of this thread, which runs the agent and not the server.
fn cpu() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap()
}

fn registry(tools: usize) -> Registry {
    let registry = Registry::new();
    for number in 0..tools {
        let tool = DynTool::declare(format!("tool_{number}"), async |args: Arguments| Ok(args))
            .description("Looks a record up by its id, and returns all of its fields.")
            .param("id", ParamType::Integer, "The id of the record.");
        registry.register(tool).unwrap();
    }
    registry
}

/// Returns the milliseconds that it takes to build an agent with a rule for each tool, and those of a
/// round.
async fn measure(model: &DynModel, registry: &Registry, search: ToolSearch) -> (f64, f64) {
    let start = cpu();
    let agent = Agent::builder(model.clone()).tools_from(registry).tool_search(search);
    let rules = registry.list().into_iter().map(|tool| Rule::allow(tool.name()));
    let agent =
        rules.fold(agent, |agent, rule| agent.rule(rule)).max_steps(ROUNDS).build().unwrap();
    let built = cpu();
    agent.spawn().run("Go.").await.unwrap();
    (milliseconds(built - start), milliseconds((cpu() - built) / ROUNDS))
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/v1", listener.local_addr().unwrap());
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            thread::spawn(|| serve(stream));
        }
    });
    let model = OpenAi::builder("mock").base_url(url).build().unwrap();
    let model = DynModel::new(model).context_window(10_000_000);

    println!("| Tools | Building the agent | A round that offers all | A round with the search |");
    println!("|--:|--:|--:|--:|");
    for tools in [40, 400, 4000] {
        let registry = registry(tools);
        let mut columns = [Vec::new(), Vec::new(), Vec::new()];
        for _ in 0..RUNS {
            let (building, offering) = measure(&model, &registry, ToolSearch::Never).await;
            let (_, searching) = measure(&model, &registry, ToolSearch::Always).await;
            for (column, sample) in columns.iter_mut().zip([building, offering, searching]) {
                column.push(sample);
            }
        }
        println!("| {tools} | {} |", columns.map(|samples| spread(&samples, 2)).join(" | "));
    }
}
