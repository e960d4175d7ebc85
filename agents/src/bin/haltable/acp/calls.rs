//! Shows a session's calls in the editor, those of sub-agents and tools included.

use std::{collections::HashMap, mem, path::PathBuf, time::Duration};

use agent_client_protocol::v1::schema::{
    self as acp, SessionUpdate, ToolCallContent, ToolCallLocation, ToolCallStatus, ToolCallUpdate,
    ToolCallUpdateFields, ToolKind,
};
use haltable::{CallId, CallResult, ChangeKind, model::ToolCall, visible};
use serde_json::Value;
use tokio::time::Instant;

use super::{
    content::{code_block, image_block},
    diffs,
    updates::Updates,
};
use crate::ui::{context::asks_for_background, edits::Edits, format};

const DISK_TOOL: &str = "disk_tool";
/// How much of a running call's latest output is shown.
const TAIL_BYTES: usize = 16 << 10;
/// How long output is gathered before it is sent. Each update has to repeat the whole tail.
const OUTPUT_INTERVAL: Duration = Duration::from_millis(100);
/// A larger diff is not shown.
const MAX_DIFF_BYTES: usize = 1 << 20;

pub struct Calls {
    updates: Updates,
    /// The root as the editor spells it, which may be through a link.
    cwd: PathBuf,
    edits: Edits,
    /// The calls that the editor shows as unfinished.
    open: HashMap<CallId, ShownCall>,
    /// When the output that has been gathered is to be sent.
    pub output_due: Option<Instant>,
}

struct ShownCall {
    call: ToolCall,
    /// The sub-agents and tools above the call, as in `chief › worker › `.
    breadcrumbs: String,
    has_started: bool,
    tail: String,
    has_unsent_output: bool,
}

impl Calls {
    pub fn new(updates: Updates, cwd: PathBuf, edits: Edits) -> Self {
        Self { updates, cwd, edits, open: HashMap::new(), output_due: None }
    }

    /// Shows a call as pending, unless the editor has it already.
    pub fn announce(&mut self, call: &ToolCall, parent: Option<CallId>) {
        if self.open.contains_key(&call.id) {
            return;
        }
        let parent = parent.and_then(|parent| self.open.get(&parent));
        let breadcrumbs =
            parent.map(|parent| format!("{}{} › ", parent.breadcrumbs, parent.call.tool));
        let shown = ShownCall {
            call: call.clone(),
            breadcrumbs: breadcrumbs.unwrap_or_default(),
            has_started: false,
            tail: String::new(),
            has_unsent_output: false,
        };

        let mut announced = acp::ToolCall::new(call.id.to_string(), shown.title());
        announced.name = Some(call.tool.to_string());
        announced.kind = kind(call);
        announced.locations = self.named_paths(call).map(ToolCallLocation::new).collect();
        announced.raw_input = Some(Value::clone(&call.arguments));
        self.updates.send(SessionUpdate::ToolCall(announced));
        self.open.insert(call.id, shown);
    }

    pub fn start(&mut self, call: &ToolCall, parent: Option<CallId>) {
        self.announce(call, parent);
        if let Some(shown) = self.open.get_mut(&call.id) {
            shown.has_started = true;
        }
        self.update(call.id, ToolCallUpdateFields::new().status(ToolCallStatus::InProgress));
    }

    /// Describes all that a call would do, for whoever is asked to approve it.
    pub fn describe(
        &mut self,
        call: &ToolCall,
        question: Option<&str>,
        preview: Option<&str>,
    ) -> ToolCallUpdate {
        let preview = preview.map(visible);
        let diffs = self.edited_path(call).zip(preview.as_deref());
        let diffs = diffs.and_then(|(path, preview)| diffs::from_unified(&path, preview));
        // An empty preview still stands in for the long arguments, which the diffs show.
        let preview = if diffs.is_some() { Some("") } else { preview.as_deref() };
        let details = format::request_details(call, question, preview);
        let details: Vec<_> = details.iter().map(|(_, line)| visible(line)).collect();
        let mut content = vec![plain_text(&details.join("\n"))];
        content.extend(diffs.unwrap_or_default());

        let mut fields = ToolCallUpdateFields::new().kind(kind(call)).content(content);
        fields.raw_input = Some(Value::clone(&call.arguments));
        fields.locations = Some(self.named_paths(call).map(ToolCallLocation::new).collect());
        if let Some(shown) = self.open.get_mut(&call.id) {
            // Output would take the place of this description.
            shown.has_unsent_output = false;
            fields.title = Some(shown.title());
        }
        ToolCallUpdate::new(call.id.to_string(), fields)
    }

    pub fn push_output(&mut self, id: CallId, text: &str) {
        let Some(ShownCall { tail, has_unsent_output, .. }) = self.open.get_mut(&id) else {
            return;
        };
        tail.push_str(text);
        if tail.len() > 2 * TAIL_BYTES {
            *tail = end_of(tail).to_owned();
        }
        *has_unsent_output = true;
        self.output_due.get_or_insert_with(|| Instant::now() + OUTPUT_INTERVAL);
    }

    pub fn replace_output(&mut self, id: CallId, text: &str) {
        if let Some(shown) = self.open.get_mut(&id) {
            shown.tail.clear();
        }
        self.push_output(id, text);
    }

    pub fn send_output(&mut self) {
        self.output_due = None;
        let mut outputs = Vec::new();
        for (id, shown) in &mut self.open {
            if mem::take(&mut shown.has_unsent_output) {
                outputs.push((*id, plain_text(end_of(&shown.tail))));
            }
        }
        for (id, output) in outputs {
            self.update(id, ToolCallUpdateFields::new().content(vec![output]));
        }
    }

    /// Shows a call's result. Returns `false` if that is only the handle of work in the background,
    /// which leaves the call unfinished.
    pub fn show_result(
        &mut self,
        call: &ToolCall,
        parent: Option<CallId>,
        result: &CallResult,
    ) -> bool {
        self.announce(call, parent);
        // A call that waits for approval in the background gets its handle without having started.
        let is_deferred = self.open.get(&call.id).is_some_and(|shown| !shown.has_started);
        let has_handle = result.is_ok() && result.data["handle"].is_u64();
        if has_handle && (is_deferred || asks_for_background(call)) {
            return false;
        }
        self.finish(call.id, result);
        true
    }

    pub fn finish(&mut self, id: CallId, result: &CallResult) {
        let diff = self.edits.take_whole(id);
        let Some(ShownCall { call, .. }) = self.open.remove(&id) else { return };
        let has_failed =
            !result.is_ok() || result.metadata.get("exit_code").is_some_and(|code| *code != 0);

        let mut content = match (self.edited_path(&call).filter(|_| !has_failed), diff) {
            (Some(path), Some(diff)) if diff.len() <= MAX_DIFF_BYTES => {
                diffs::from_unified(&path, &diff).unwrap_or_default()
            }
            (Some(path), None) => diffs::from_arguments(&path, &call, result),
            _ => Vec::new(),
        };
        if content.is_empty() && !result.output.is_empty() {
            content.push(plain_text(&result.output));
        }
        content.extend(result.images.iter().map(|image| ToolCallContent::from(image_block(image))));

        let status = if has_failed { ToolCallStatus::Failed } else { ToolCallStatus::Completed };
        let mut fields = ToolCallUpdateFields::new().status(status).content(content);
        fields.raw_output = Some(result.data.clone()).filter(|data| !data.is_null());
        let changes = result.changes.as_deref().unwrap_or_default();
        if !changes.is_empty() && &*call.tool != DISK_TOOL {
            let existing = changes.iter().filter(|file| file.change != ChangeKind::Deleted);
            let paths = existing.map(|file| self.cwd.join(&file.path));
            fields.locations = Some(paths.map(ToolCallLocation::new).collect());
        }
        self.update(id, fields);
    }

    /// Shows a call of an earlier process as failed. Its real result comes with the next prompt.
    pub fn show_as_interrupted(&self, id: CallId) {
        let note = plain_text("The call was interrupted. It may or may not have taken effect.");
        self.update(
            id,
            ToolCallUpdateFields::new().status(ToolCallStatus::Failed).content(vec![note]),
        );
    }

    fn update(&self, id: CallId, fields: ToolCallUpdateFields) {
        let update = ToolCallUpdate::new(id.to_string(), fields);
        self.updates.send(SessionUpdate::ToolCallUpdate(update));
    }

    /// Returns the absolute paths that the arguments of one of the library's tools name.
    fn named_paths<'a>(&'a self, call: &'a ToolCall) -> impl Iterator<Item = PathBuf> + 'a {
        let has_paths = matches!(&*call.tool, DISK_TOOL | "doc_tool");
        let keys = ["path", "destination"].into_iter().filter(move |_| has_paths);
        keys.filter_map(move |key| call.arguments[key].as_str())
            .map(move |path| self.cwd.join(path).components().collect())
    }

    fn edited_path(&self, call: &ToolCall) -> Option<PathBuf> {
        self.named_paths(call).next().filter(|_| &*call.tool == DISK_TOOL)
    }
}

impl ShownCall {
    fn title(&self) -> String {
        self.breadcrumbs.clone() + &format::summary(&self.call)
    }
}

fn kind(call: &ToolCall) -> ToolKind {
    match (&*call.tool, call.arguments["action"].as_str().unwrap_or_default()) {
        (DISK_TOOL, "file_read" | "directory_list") => ToolKind::Read,
        (DISK_TOOL, "search" | "file_find") => ToolKind::Search,
        (DISK_TOOL, "file_delete" | "directory_delete") => ToolKind::Delete,
        (DISK_TOOL, "file_move" | "directory_move") => ToolKind::Move,
        (DISK_TOOL, _) => ToolKind::Edit,
        ("doc_tool" | "skill_tool", _) => ToolKind::Read,
        ("eval_tool" | "bash_tool" | "database_tool", _) => ToolKind::Execute,
        ("browser_tool" | "inspect_tool" | "extract_tool", _) => ToolKind::Fetch,
        _ => ToolKind::Other,
    }
}

fn plain_text(text: &str) -> ToolCallContent {
    code_block(text).into()
}

fn end_of(output: &str) -> &str {
    &output[output.ceil_char_boundary(output.len().saturating_sub(TAIL_BYTES))..]
}
