//! The tool with which a model pages through, or searches, an output that it was shown cut.

use std::{
    io::{self, BufRead, BufReader, Read},
    sync::LazyLock,
};

use regex::Regex;

use super::config::AgentConfig;
use crate::{
    context::ExecuteContext,
    policy::Nature,
    recording::saved::{self, Snapshot},
    text::pointer::READ_OUTPUT_TOOL,
    tool::{DynTool, ToolError},
};

const DEFAULT_PAGE_BYTES: usize = 16 << 10;
const MIN_PAGE_BYTES: usize = 256;
/// The part of the output limit that is reserved for the notes below a page.
const RESERVED_NOTE_BYTES: usize = 384;
/// How much of a line is shown on each side of the start of a match.
const CONTEXT_BYTES: usize = 120;
/// A line longer than this is searched in pieces.
const MAX_LINE_BYTES: u64 = 1 << 20;
const NOT_SAVED: &str = "This session has no saved output with that `id`. Check the id. Saved \
    outputs do not outlast a restart, and old ones make room for new ones. If you still need this \
    one and its call is safe to repeat, make that call again.";

/// All agents share the tool, which finds its session through the call's context.
pub(super) static TOOL: LazyLock<DynTool> = LazyLock::new(|| {
    let tool = DynTool::builder(call).name(READ_OUTPUT_TOOL);
    tool.nature(|_| Nature::reads().repeatable()).build().expect("the declaration is valid")
});

/// Reads or searches an output that was cut.
#[derive(serde::Deserialize, schemars::JsonSchema)]
struct ReadOutputArgs {
    id: String,
    /// The byte to start at.
    offset: Option<usize>,
    /// How many bytes to show.
    limit: Option<usize>,
    /// A regex. Shows only the matching lines, each after its offset.
    pattern: Option<String>,
}

impl AgentConfig {
    /// Returns the tool that reads saved outputs, unless one of the agent's own has its name.
    pub fn output_reader(&self) -> Option<&'static DynTool> {
        self.declared_tool(READ_OUTPUT_TOOL).is_none().then(|| &*TOOL)
    }

    /// Whether the model may read what is cut from its results. It may not if there are hooks,
    /// because they have not seen that part.
    pub fn saves_outputs(&self) -> bool {
        !self.policy.has_hooks() && self.declared_tool(READ_OUTPUT_TOOL).is_none()
    }
}

async fn call(args: ReadOutputArgs, cx: ExecuteContext) -> Result<String, ToolError> {
    let output = cx.root_session_id().and_then(|session| saved::find(session, args.id.trim()));
    let output = output.ok_or(NOT_SAVED)?;
    let offset = args.offset.unwrap_or(0);
    if offset > output.len() {
        let length = output.len();
        return Err(format!("The output has {length} bytes, so give a smaller `offset`.").into());
    }
    let limit = args.limit.filter(|limit| *limit > 0).unwrap_or(DEFAULT_PAGE_BYTES);
    let limit = limit.min(cx.max_output_bytes() - RESERVED_NOTE_BYTES).max(MIN_PAGE_BYTES);

    let read = move |cx: &ExecuteContext| -> Result<String, ToolError> {
        let Page { mut text, next } = match args.pattern.filter(|pattern| !pattern.is_empty()) {
            Some(pattern) => search(&output, &pattern, offset, limit, cx)?,
            None => page(&output, offset, limit)?,
        };
        if !text.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
        text += &match (next, &output.loss) {
            (Some(next), _) => format!("[More follows from offset {next}, of {}.]", output.len()),
            (None, Some(loss)) => loss.clone(),
            (None, None) => "[End of the output.]".into(),
        };
        Ok(text)
    };
    cx.blocking(read).await?
}

struct Page {
    text: String,
    /// The offset at which the next page starts, if there is one.
    next: Option<usize>,
}

/// Reads up to `limit` bytes. The page ends with a whole line if that leaves it half full.
fn page(output: &Snapshot, offset: usize, limit: usize) -> io::Result<Page> {
    let mut bytes = Vec::new();
    output.reader(offset).take(limit as u64 + 1).read_to_end(&mut bytes)?;

    let starts_character = |index: &usize| bytes[*index] & 0xc0 != 0x80;
    let start = (0..bytes.len()).find(starts_character).unwrap_or(bytes.len());
    let has_more = bytes.len() > limit;
    let end = if has_more {
        let mut ends = (limit / 2..=limit).rev();
        let line_end = ends.clone().find(|end| bytes[end - 1] == b'\n');
        line_end.or_else(|| ends.find(starts_character)).unwrap_or(limit)
    } else {
        bytes.len()
    };
    let text = String::from_utf8_lossy(&bytes[start..end]).into_owned();
    Ok(Page { text, next: has_more.then_some(offset + end) })
}

/// Lists the matching lines from `offset` on. A long line gives an excerpt for each of its matches.
fn search(
    output: &Snapshot,
    pattern: &str,
    mut offset: usize,
    limit: usize,
    cx: &ExecuteContext,
) -> Result<Page, ToolError> {
    let pattern = Regex::new(pattern).map_err(|error| {
        format!("`pattern` is no valid regex. Escape what is meant literally. {error}")
    })?;
    let mut reader = BufReader::new(output.reader(offset));
    let mut text = String::new();
    let mut bytes = Vec::new();
    while reader.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes)? > 0 {
        cx.check()?;
        // Only a character that an offset or a piece's end has split can be invalid.
        for chunk in bytes.utf8_chunks() {
            let line = chunk.valid().trim_end_matches(['\r', '\n']);
            let mut shown = 0;
            while let Some(found) = pattern.find_at(line, shown) {
                let start = found.start().saturating_sub(CONTEXT_BYTES);
                let start = line.floor_char_boundary(start).max(shown);
                shown = line.ceil_char_boundary(found.start() + CONTEXT_BYTES);
                let dots = if shown < line.len() { "..." } else { "" };
                let entry = format!("{}: {}{dots}\n", offset + start, &line[start..shown]);
                if !text.is_empty() && text.len() + entry.len() > limit {
                    return Ok(Page { text, next: Some(offset + start) });
                }
                text += &entry;
                if shown == line.len() {
                    break;
                }
            }
            offset += chunk.valid().len() + chunk.invalid().len();
        }
        bytes.clear();
    }

    let text = if text.is_empty() { "[No line matches.]".into() } else { text };
    Ok(Page { text, next: None })
}
