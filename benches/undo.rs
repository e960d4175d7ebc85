//! What checkpoints add to a call, and how long the first one takes. See docs/benchmarks.md.

mod measure;

use std::{
    fs,
    path::Path,
    sync::atomic::{AtomicU64, Ordering},
    time::Instant,
};

use haltable::{
    Agent, DynTool, EventKind, Runtime, Session,
    model::{Role, ScriptedModel, Turn},
    store::MemoryStore,
    tool::Arguments,
};
use measure::{milliseconds, percentile, spread};
use serde_json::json;

const CALLS: usize = 21;
const FIRST_CHECKPOINTS: usize = 5;
const FILES_A_FOLDER: usize = 20;

/// A temporary folder on the disk that holds the build, since the usual one may be in memory.
fn folder() -> tempfile::TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// Starts a session in which each prompt leads to one call, which has `root` and rewrites `file`.
fn session(runtime: &Runtime, root: &Path, file: &Path) -> Session {
    let root = root.to_owned();
    let file = file.to_owned();
    let count = AtomicU64::new(0);
    let write = DynTool::declare("write", async move |_: Arguments| {
        Ok(fs::write(&file, count.fetch_add(1, Ordering::Relaxed).to_string())?)
    });
    let model = ScriptedModel::from_fn(|request| match request.messages.last().unwrap().role() {
        Role::User => Turn::call("write", json!({})),
        _ => Turn::text("Done."),
    });
    let agent = Agent::builder(model).tool(write.changes_files(move |_| Some(root.clone())));
    runtime.spawn(&agent.build().unwrap())
}

/// Returns how many milliseconds a run takes. Its call must list this many changes.
async fn time_run(session: &Session, changes: Option<usize>) -> f64 {
    let started = Instant::now();
    let mut run = session.run("Go.");
    while let Some(event) = run.next_event().await {
        if let EventKind::CallFinished { result, .. } = event.kind {
            assert_eq!(result.changes.map(|files| files.len()), changes);
        }
    }
    milliseconds(started.elapsed())
}

async fn time_calls(runtime: Runtime, root: &Path, changes: Option<usize>) -> Vec<f64> {
    let session = session(&runtime, root, &root.join("changed"));
    time_run(&session, changes).await;
    let mut times = Vec::new();
    for _ in 0..CALLS {
        times.push(time_run(&session, changes).await);
    }
    times
}

async fn added_to_a_call(files: usize) {
    let root = folder();
    fs::write(root.path().join(".gitignore"), "/target\n*.log\nnode_modules/\n").unwrap();
    for number in 0..files {
        let leaf = number / FILES_A_FOLDER;
        let folder = root.path().join(format!("{}/{leaf}", leaf / FILES_A_FOLDER));
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join(format!("file_{number}.rs")), format!("{number:1000}")).unwrap();
    }

    let copies = folder();
    let runtime = || Runtime::with_store(MemoryStore::default());
    let without = percentile(&time_calls(runtime(), root.path(), None).await, 50);
    let with = time_calls(runtime().checkpoints(copies.path()), root.path(), Some(1)).await;
    let added: Vec<_> = with.iter().map(|time| time - without).collect();
    println!("Added to a call in a root of {files} files, ms: {}", spread(&added, 1));
}

async fn first_checkpoint() {
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let mut times = Vec::new();
    for _ in 0..FIRST_CHECKPOINTS {
        let scratch = tempfile::tempdir().unwrap();
        let copies = folder();
        let runtime = Runtime::with_store(MemoryStore::default()).checkpoints(copies.path());
        let session = session(&runtime, repository, &scratch.path().join("elsewhere"));
        times.push(time_run(&session, Some(0)).await);
    }
    println!("The first checkpoint of this repository, ms: {}", spread(&times, 0));
}

#[tokio::main]
async fn main() {
    first_checkpoint().await;
    for files in [10_000, 100_000] {
        added_to_a_call(files).await;
    }
}
