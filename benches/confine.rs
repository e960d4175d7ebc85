//! What `--confine` adds to a call of `eval_tool`. See docs/benchmarks.md.

mod eval_call;
mod measure;

use std::{fs, path::Path};

use eval_call::time_eval_call;
use haltable::{Agent, Toolbox, model::ScriptedModel, tool::IntoTool};
use haltable_tools::eval::{ConfinedEval, EvalTool};
use measure::{percentile, spread};

const CALLS: usize = 101;
const FILES_PER_FOLDER: usize = 20;

fn toolbox(tool: impl IntoTool) -> Toolbox {
    Agent::builder(ScriptedModel::new([])).tool(tool).approve_all().build().unwrap().toolbox()
}

/// Fills a root with source files, a repository's settings and one secret file.
fn fill(root: &Path, files: usize) {
    fs::create_dir_all(root.join(".git/hooks")).unwrap();
    fs::write(root.join(".git/config"), "").unwrap();
    fs::write(root.join(".env"), "").unwrap();
    for index in 0..files {
        let number = index / FILES_PER_FOLDER;
        let folder = root.join(format!("{}/{number}", number / FILES_PER_FOLDER));
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join(format!("{index}.rs")), "").unwrap();
    }
}

#[tokio::main]
async fn main() {
    println!("| Files in the root | On the host | Confined | Added | The first confined call |");
    println!("|---|---|---|---|---|");
    for files in [0, 10_000, 100_000] {
        let root = tempfile::tempdir().unwrap();
        fill(root.path(), files);
        let on_host = toolbox(EvalTool::new(root.path()));
        let confined = toolbox(EvalTool::with_driver(ConfinedEval::new(root.path())));
        let first = time_eval_call(&confined).await;

        let mut host_times = Vec::new();
        let mut confined_times = Vec::new();
        for _ in 0..CALLS {
            host_times.push(time_eval_call(&on_host).await);
            confined_times.push(time_eval_call(&confined).await);
        }
        let added = percentile(&confined_times, 50) - percentile(&host_times, 50);
        let [host, confined] = [host_times, confined_times].map(|times| spread(&times, 1));
        println!("| {files} | {host} | {confined} | {added:.1} | {first:.0} |");
    }
}
