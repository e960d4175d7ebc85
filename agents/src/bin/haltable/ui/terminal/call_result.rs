//! Formats how a call has ended, with what the user most needs to see of it.

use std::time::Duration;

use haltable::{CallResult, CallStatus, visible};
use serde_json::Value;

use super::{
    format::{detail, diff_style, duration},
    style::{Line, Style, truncate},
};
use crate::ui::{changes, edits::ShortDiff, wording::counted};

/// How many of the files that a stopped call had changed are named.
const MAX_NAMED_CHANGES: usize = 10;
/// How many of the last lines of a failed command's stdout are shown, and how many of its stderr.
const TAIL_LINES: usize = 10;
const LINE_COLUMNS: usize = 200;

/// Formats a result. `diff` is what the call has changed, unless the user has seen that.
pub fn lines(title: &str, result: &CallResult, diff: Option<ShortDiff>) -> Vec<Line> {
    let exit_code = result.metadata.get("exit_code").filter(|code| **code != 0);
    let exit_code = exit_code.map(|code| format!("exit code {code}"));
    let (style, status) = match result.status {
        CallStatus::Ok if exit_code.is_none() => (Style::Green, None),
        CallStatus::Ok => (Style::Red, exit_code.as_deref()),
        CallStatus::Denied => (Style::Yellow, Some("denied")),
        CallStatus::Cancelled => (Style::Yellow, Some("cancelled")),
        CallStatus::TimedOut => (Style::Yellow, Some("timed out")),
        CallStatus::Halted => (Style::Red, Some("halted")),
        CallStatus::Error => (Style::Red, Some("error")),
        _ => (Style::Red, Some("unknown")),
    };
    let millis = result.metadata.get("duration_ms").and_then(Value::as_u64);
    let time = millis.map(|millis| duration(Duration::from_millis(millis)));

    let mut heading = format!("{} {title}", if status.is_none() { '✓' } else { '✗' });
    let notes: Vec<_> = [status, time.as_deref()].into_iter().flatten().collect();
    if !notes.is_empty() {
        heading += &format!(" ({})", notes.join(", "));
    }

    let mut lines = vec![(style, heading)];
    match result.status {
        CallStatus::Ok if exit_code.is_none() => lines.extend(diff.iter().flat_map(diff_lines)),
        CallStatus::Ok | CallStatus::TimedOut => lines.extend(last_lines(&result.output)),
        CallStatus::Error | CallStatus::Denied | CallStatus::Unknown => {
            lines.push((Style::Dim, format!("  {}", detail(&result.output))));
        }
        _ => {}
    }
    if !matches!(result.status, CallStatus::Ok | CallStatus::Error) {
        lines.extend(changes_so_far(result));
    }
    lines
}

/// Returns the end of a command's stdout, followed by that of its stderr.
fn last_lines(output: &str) -> Vec<Line> {
    let mut lines = Vec::new();
    for stream in output.splitn(2, "[stderr]\n") {
        let is_shown = |line: &&str| !line.trim().is_empty() && !line.starts_with("[exit code ");
        let all: Vec<_> = stream.lines().filter(is_shown).collect();
        let (earlier, last) = all.split_at(all.len().saturating_sub(TAIL_LINES));
        if !earlier.is_empty() {
            lines.push((Style::Dim, format!("  ⋮ {}", counted(earlier.len(), "earlier line"))));
        }
        // A progress bar is shown as its last frame.
        let frames = last.iter().filter_map(|line| line.trim_end().rsplit('\r').next());
        lines.extend(frames.map(|line| quoted(Style::Plain, line)));
    }
    lines
}

fn diff_lines(diff: &ShortDiff) -> Vec<Line> {
    let mut lines: Vec<_> = diff.lines.iter().map(|line| quoted(diff_style(line), line)).collect();
    if diff.omitted_lines > 0 {
        lines.push((Style::Dim, format!("  ⋮ {}", counted(diff.omitted_lines, "more line"))));
    }
    lines
}

/// Marks a line as a tool's, so that it cannot be mistaken for the program's own output.
fn quoted(style: Style, line: &str) -> Line {
    (style, format!("  │ {}", truncate(&visible(line), LINE_COLUMNS)))
}

/// Names the files that a call had changed by the time that it was stopped.
fn changes_so_far(result: &CallResult) -> Vec<Line> {
    let files = result.changes.as_deref().unwrap_or_default();
    let mut lines = Vec::new();
    for file in files.iter().take(MAX_NAMED_CHANGES) {
        lines.push((Style::Yellow, format!("  {} {}", file.change, changes::path(&file.path))));
    }
    if let rest @ 1.. = files.len() - lines.len() + result.unlisted_changes as usize {
        lines.push((Style::Yellow, format!("  and {rest} more")));
    }
    if result.overlapped && !lines.is_empty() {
        lines.push((Style::Dim, "  Other calls ran meanwhile, and may have done that.".into()));
    }
    lines
}
