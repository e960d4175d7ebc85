//! A root with checkpoints, in which a scripted agent runs whatever its prompt says.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    path::{Path, PathBuf},
};

use haltable::{
    Agent, AgentBuilder, CallResult, EventKind, Run, RunId, Runtime, Session,
    model::{Request, Role, ScriptedModel, Turn},
    store::MemoryStore,
};
use haltable_tools::{disk::DiskTool, eval::EvalTool};
use serde_json::{Value, json};

use super::{probe::batch, program::TestHome};

pub struct Project {
    pub home: TestHome,
    pub runtime: Runtime,
    pub model: ScriptedModel,
}

impl Project {
    /// Creates a root with these files, each given as its path and its text.
    pub fn new(files: &[(&str, &str)]) -> Self {
        let home = TestHome::new();
        for (path, text) in files {
            home.write(path, text);
        }
        let runtime =
            Runtime::with_store(MemoryStore::default()).checkpoints(home.path().join("undo"));
        Self { home, runtime, model: ScriptedModel::from_fn(do_as_told) }
    }

    pub fn agent(&self) -> AgentBuilder {
        let root = self.home.root();
        let agent = Agent::builder(self.model.clone()).tool(EvalTool::new(&root));
        agent.tool(DiskTool::new(&root)).approve_all()
    }

    pub fn session(&self) -> Session {
        self.runtime.spawn(&self.agent().build().unwrap())
    }

    pub fn tree(&self) -> Tree {
        tree(&self.home.root())
    }

    /// The contents of all files in the checkpoints' folder, other than its `.gitignore`.
    pub fn stored(&self) -> Vec<Vec<u8>> {
        let mut files = tree(&self.home.path().join("undo"));
        files.remove(Path::new(".gitignore"));
        let files = files.into_values();
        files.filter(|(mode, _)| mode & 0o170000 == 0o100000).map(|(_, bytes)| bytes).collect()
    }

    pub fn has_copy(&self, text: &str) -> bool {
        self.stored().iter().any(|bytes| String::from_utf8_lossy(bytes).contains(text))
    }
}

/// Answers a prompt from [`calls`] with those calls, and anything else with a text.
fn do_as_told(request: Request<'_>) -> Turn {
    let last = request.messages.last().filter(|message| message.role() == Role::User);
    match last.and_then(|prompt| serde_json::from_str::<(String, Value)>(&prompt.text()).ok()) {
        Some((tool, calls)) => batch(&tool, calls),
        None => Turn::text("Done."),
    }
}

/// The prompt that makes the model call `tool` once for each item of the JSON array `arguments`.
pub fn calls(tool: &str, arguments: Value) -> String {
    json!([tool, arguments]).to_string()
}

/// The prompt that makes the model run shell code.
pub fn sh(code: &str) -> String {
    calls("eval_tool", json!([{"action": "shell", "code": code}]))
}

/// Awaits a run, and returns its id and the results of its calls at any depth.
pub async fn finish(mut run: Run) -> (RunId, Vec<CallResult>) {
    let mut results = Vec::new();
    while let Some(event) = run.next_event().await {
        if let EventKind::CallFinished { result, .. } = event.kind {
            results.push(result);
        }
    }
    let id = run.id();
    run.await.unwrap();
    (id, results)
}

/// Lists a result's changes, each as `CHANGE PATH`.
pub fn changes(result: &CallResult) -> Vec<String> {
    let changes = result.changes.as_ref().expect("the call had no checkpoint");
    changes.iter().map(|each| format!("{} {}", each.change, each.path)).collect()
}

/// The mode, with the kind, and the contents or the target of everything in a folder.
pub type Tree = BTreeMap<PathBuf, (u32, Vec<u8>)>;

pub fn tree(root: &Path) -> Tree {
    let mut tree = Tree::new();
    let mut folders = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten() {
            let path = entry.unwrap().path();
            let metadata = fs::symlink_metadata(&path).unwrap();
            let contents = if metadata.is_symlink() {
                fs::read_link(&path).unwrap().as_os_str().as_bytes().to_vec()
            } else if metadata.is_dir() {
                folders.push(path.clone());
                Vec::new()
            } else {
                fs::read(&path).unwrap()
            };
            let mode = metadata.permissions().mode();
            tree.insert(path.strip_prefix(root).unwrap().to_owned(), (mode, contents));
        }
    }
    tree
}
