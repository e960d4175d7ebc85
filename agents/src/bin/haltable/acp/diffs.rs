//! Shows the changes of `disk_tool` as the protocol's diffs, which have an old and a new text.

use std::path::Path;

use agent_client_protocol::v1::schema::{Diff, ToolCallContent};
use haltable::{CallResult, ChangeKind, model::ToolCall};
use serde_json::Value;

/// Returns one diff for each hunk of a unified diff, or `None` for a text that is no whole diff.
pub fn from_unified(path: &Path, unified: &str) -> Option<Vec<ToolCallContent>> {
    let (header, body) = unified.split_at(unified.find("\n@@ ")? + 1);
    let is_new_file = header.strip_prefix("--- ")?.starts_with("/dev/null\n");

    let mut hunks: Vec<(String, String)> = Vec::new();
    let mut lines = body.split_inclusive('\n').peekable();
    while let Some(mut line) = lines.next() {
        if line.starts_with("@@ ") {
            hunks.push(Default::default());
            continue;
        }
        if lines.next_if(|next| next.starts_with("\\ No newline")).is_some() {
            line = line.trim_end_matches('\n');
        }
        let (old, new) = hunks.last_mut()?;
        match line.split_at_checked(1)? {
            ("-", text) => old.push_str(text),
            ("+", text) => new.push_str(text),
            (" ", text) => {
                old.push_str(text);
                new.push_str(text);
            }
            _ => return None,
        }
    }

    let diff = |(old, new): (String, String)| {
        ToolCallContent::Diff(Diff::new(path, new).old_text((!is_new_file).then_some(old)))
    };
    Some(hunks.into_iter().map(diff).collect())
}

/// Returns what the arguments tell of a finished call's change. The journal keeps no diffs.
pub fn from_arguments(path: &Path, call: &ToolCall, result: &CallResult) -> Vec<ToolCallContent> {
    let arguments = &*call.arguments;
    let mut changes = result.changes.as_deref().unwrap_or_default().iter();
    let has_added_file = changes.any(|file| file.change == ChangeKind::Added);
    let new_file = || Diff::new(path, arguments["text"].as_str().unwrap_or_default());
    let replacement = |edit: &Value| {
        let old = edit["old_text"].as_str().filter(|old| !old.is_empty())?;
        Some(Diff::new(path, edit["new_text"].as_str()?).old_text(old.to_owned()))
    };

    let diffs = match arguments["action"].as_str() {
        Some("file_create") => vec![new_file()],
        Some("file_write") if has_added_file => vec![new_file()],
        Some("file_replace") => {
            let edits = arguments["edits"].as_array().into_iter().flatten();
            edits.chain([arguments]).filter_map(replacement).collect()
        }
        _ => Vec::new(),
    };
    diffs.into_iter().map(ToolCallContent::Diff).collect()
}
