//! `memory_tool`: lets the model keep notes that outlast its session.

use haltable::{
    BuildError, DynTool, ExecuteContext, ToolError,
    store::{Note, Notes},
    tool::{Exposure, IntoTool, Nature, Output},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::operation_log::OperationLog;

/// The most notes that a search returns.
const MAX_RESULTS: usize = 10;
/// The most of each note that a search shows.
const MAX_EXCERPT_BYTES: usize = 2000;
/// What a search keeps free for its closing lines, and again for the marks around each note.
const RESERVED_BYTES: usize = 160;

/// Writes, reads, deletes and searches the [notes](Notes) of the session's user. It needs no
/// approval.
///
/// ```
/// use haltable::{Agent, model::ScriptedModel};
/// use haltable_tools::memory::MemoryTool;
///
/// let agent = Agent::builder(ScriptedModel::new([])).tool(MemoryTool::new()).build();
/// assert!(agent.is_ok());
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct MemoryTool;

impl MemoryTool {
    /// Creates the tool.
    pub fn new() -> Self {
        Self
    }
}

impl IntoTool for MemoryTool {
    fn into_tool(self) -> Result<DynTool, BuildError> {
        DynTool::builder(call)
            .name("memory_tool")
            .version(env!("CARGO_PKG_VERSION"))
            .exposes([Exposure::PrivateData])
            .validate(Args::validate)
            .nature(Args::nature)
            .build()
    }
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Action {
    Write,
    Read,
    Delete,
    Search,
}

/// Keeps notes from one conversation with this user to the next. Write down what you should
/// remember, and search for what you may have been told before.
#[derive(Deserialize, JsonSchema)]
struct Args {
    action: Action,
    /// A short name for the note. Writing replaces the note that has this name.
    #[schemars(extend("x-haltable-actions" = [Action::Write, Action::Read, Action::Delete]))]
    name: Option<String>,
    /// To write.
    #[schemars(extend("x-haltable-actions" = [Action::Write]))]
    text: Option<String>,
    /// Words to search for, any of which may match. Leave it out to get the newest notes.
    #[schemars(extend("x-haltable-actions" = [Action::Search]))]
    query: Option<String>,
}

impl Args {
    fn validate(&self) -> Result<(), ToolError> {
        let missing = match self.action {
            Action::Write if self.name.is_none() || self.text.is_none() => "`name` and `text`",
            Action::Read | Action::Delete if self.name.is_none() => "`name`",
            _ => return Ok(()),
        };
        Err(format!("The action {} needs {missing}.", json!(self.action)).into())
    }

    fn nature(&self) -> Nature {
        match self.action {
            Action::Read | Action::Search => Nature::reads().repeatable(),
            Action::Write => Nature::default().exclusive().repeatable(),
            Action::Delete => Nature::default().exclusive(),
        }
    }
}

async fn call(args: Args, cx: ExecuteContext) -> Result<Output, ToolError> {
    let log = OperationLog::start("memory_tool", args.action, &cx);
    let notes = cx.notes().await?;
    let name = args.name.unwrap_or_default();
    let no_such_note = || format!(r#"There is no note named {name:?}. Use "search" to find it."#);

    log.finish(match args.action {
        Action::Write => {
            notes.write(&name, &args.text.unwrap_or_default()).await?;
            Ok(Output::new(format!("The note {name:?} is written.")))
        }
        Action::Read => {
            let note = notes.read(&name).await?.ok_or_else(no_such_note)?;
            Ok(Output::new(json!(note)).text(note.text))
        }
        Action::Delete if notes.delete(&name).await? => {
            Ok(Output::new(format!("The note {name:?} is deleted.")))
        }
        Action::Delete => Err(no_such_note().into()),
        Action::Search => {
            search(&notes, &args.query.unwrap_or_default(), cx.max_output_bytes()).await
        }
    })
}

/// Lists the best matches. Notes are shortened or left out here, because the runtime would cut the
/// middle out of a result that is too long, and leave a text under the wrong name.
async fn search(notes: &Notes, query: &str, max_bytes: usize) -> Result<Output, ToolError> {
    let found = notes.search(query, MAX_RESULTS + 1).await?;
    let mut room = max_bytes.saturating_sub(RESERVED_BYTES);
    let mut shown = Vec::new();
    let mut lines = Vec::new();
    for note in found.iter().take(MAX_RESULTS) {
        let Some((excerpt, bytes)) = excerpt(note, room) else { break };
        room -= bytes;
        let is_cut = excerpt.len() < note.text.len();
        let rest = if is_cut { r#" (Use "read" for the rest.)"# } else { "" };
        lines.push(format!("- {}: {}{rest}", json!(note.name), json!(excerpt)));
        shown.push(json!({"name": note.name, "text": excerpt, "truncated": is_cut}));
    }

    if found.is_empty() {
        lines.push("No note was found. Try other words, or no `query` for the newest.".into());
    } else if shown.len() < found.len() {
        lines.push("There are more notes. Search for rarer words to find them.".into());
    }
    Ok(Output::new(json!({"notes": shown})).text(lines.join("\n")))
}

/// Returns as much of a note's text as fits in `room`, and the bytes that its line then takes.
fn excerpt(note: &Note, room: usize) -> Option<(&str, usize)> {
    let mut text = &note.text[..note.text.floor_char_boundary(MAX_EXCERPT_BYTES)];
    loop {
        let bytes = json!([note.name, text]).to_string().len() + RESERVED_BYTES;
        if bytes <= room {
            return Some((text, bytes));
        }
        if text.is_empty() {
            return None;
        }
        text = &text[..text.floor_char_boundary(text.len() / 2)];
    }
}
