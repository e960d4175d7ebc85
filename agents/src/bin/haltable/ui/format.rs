//! Formats calls, requests for approval and outcomes for a person.

use std::time::Duration;

use haltable::{Limit, Outcome, RunCause, RunStatus, Usage, model::ToolCall};
use haltable_agents::__private::{FilePatch, Patch};
use serde_json::Value;

use super::style::{Line, Style, truncate};
use crate::{
    stdio::escape::one_line,
    ui::{changes, wording::counted},
};

const SUMMARY_COLUMNS: usize = 60;
const DETAIL_COLUMNS: usize = 160;

/// Formats a call as its tool and the start of its arguments.
pub fn summary(call: &ToolCall) -> String {
    let mut words = vec![excerpt(&call.tool, SUMMARY_COLUMNS)];
    for (name, value) in arguments(call) {
        match value {
            Value::Bool(false) => {}
            // A bare `true` would say nothing, so a flag is shown by its name.
            Value::Bool(true) => words.push(excerpt(name, SUMMARY_COLUMNS)),
            value => words.push(excerpt(&unquoted(value), SUMMARY_COLUMNS)),
        }
    }
    truncate(&words.join(" "), SUMMARY_COLUMNS)
}

/// Returns the start of a text of any length, on one line of at most `width` columns.
pub fn excerpt(text: &str, width: usize) -> String {
    let text = text.trim_start();
    // Cut a huge text before escaping it. A character has at most 4 bytes, and one extra character
    // lets `truncate` see that there is more.
    let start = &text[..text.ceil_char_boundary(4 * width + 4)];
    truncate(&one_line(start), width)
}

/// Returns as much of a text as a remark about it shows.
pub fn detail(text: &str) -> String {
    excerpt(text, DETAIL_COLUMNS)
}

/// Says why a run has started, unless the screen shows that already or the next event says more.
pub fn cause(cause: RunCause) -> Option<Line> {
    let source = match cause {
        RunCause::Event => "an outside event",
        RunCause::Message => "a message from another session",
        RunCause::Background => "the end of a background call",
        _ => return None,
    };
    Some((Style::Bold, format!("◷ Woken by {source}.")))
}

pub fn woken_by_schedule(text: &str) -> Line {
    (Style::Bold, format!("◷ Woken by a schedule: {}", detail(text)))
}

pub fn duration(time: Duration) -> String {
    match time.as_secs() {
        ..10 => format!("{:.1}s", time.as_secs_f64()),
        seconds @ ..60 => format!("{seconds}s"),
        seconds => format!("{}m{:02}s", seconds / 60, seconds % 60),
    }
}

/// Formats everything that a call would do. A preview takes the place of long arguments.
///
/// Each line from the model or the tool starts with `│`, so that it cannot be mistaken for the
/// program's own output. `breadcrumbs` names the sub-agents above the call, as in `chief › `.
pub fn approval_request(
    number: usize,
    breadcrumbs: &str,
    call: &ToolCall,
    question: Option<&str>,
    preview: Option<&str>,
) -> Vec<Line> {
    let heading = format!("? [{number}] {breadcrumbs}{} needs approval", call.tool);
    let details = request_details(call, question, preview).into_iter();
    let quoted = details.map(|(style, line)| (style, format!("│ {line}")));
    [(Style::Bold, heading)].into_iter().chain(quoted).collect()
}

/// Returns the lines of a request for approval that come from the model or the tool.
pub fn request_details(
    call: &ToolCall,
    question: Option<&str>,
    preview: Option<&str>,
) -> Vec<Line> {
    let mut lines = Vec::new();
    let mut add = |style: Style, text: &str| {
        lines.extend(text.split('\n').map(|line| (style, line.to_owned())));
    };

    for (name, value) in arguments(call) {
        let text = unquoted(value);
        let is_multiline = text.contains('\n');
        let argument = if preview.is_some() && (is_multiline || text.len() > DETAIL_COLUMNS) {
            format!("{name}: {}", excerpt(&text, SUMMARY_COLUMNS))
        } else if is_multiline {
            format!("{name}:\n  {}", text.replace('\n', "\n  "))
        } else {
            format!("{name}: {text}")
        };
        add(Style::Plain, &argument);
    }
    for line in preview.unwrap_or_default().split_terminator('\n') {
        add(diff_style(line), line);
    }
    if let Some(question) = question {
        add(Style::Bold, question);
    }
    lines
}

pub fn diff_style(line: &str) -> Style {
    match line.as_bytes() {
        [b'+', ..] => Style::Green,
        [b'-', ..] => Style::Red,
        [b'@', ..] => Style::Dim,
        _ => Style::Plain,
    }
}

/// Formats what a run has changed. As in a request for approval, a file's lines start with `│`.
pub fn patch(patch: &Patch) -> Vec<Line> {
    let mut lines: Vec<_> = patch.files.iter().flat_map(file_patch).collect();
    if patch.unlisted_files > 0 {
        lines.push((
            Style::Yellow,
            format!("Not shown: {}.", counted(patch.unlisted_files, "more file")),
        ));
    } else if lines.is_empty() {
        lines.push((Style::Plain, "It has changed no file.".into()));
    }
    lines
}

fn file_patch(file: &FilePatch) -> Vec<Line> {
    let note = if file.diff.is_none() { ", no text to show" } else { "" };
    let heading = format!("{} ({}{note})", changes::path(&file.path), file.change);
    let mut lines = vec![(Style::Bold, heading)];
    for line in file.diff.as_deref().unwrap_or_default().split_terminator('\n') {
        lines.push((diff_style(line), format!("│ {line}")));
    }
    if file.omitted_lines > 0 {
        lines.push((
            Style::Yellow,
            format!("Not shown: {}.", counted(file.omitted_lines, "more line")),
        ));
    }
    lines
}

pub fn approval_prompt(number: usize) -> String {
    format!("Allow [{number}]? [y/N] ")
}

pub fn discarded_attempt(reason: &str, wait: Duration) -> String {
    if wait.is_zero() {
        format!("Discarded: {reason}")
    } else {
        format!("Trying again in {}: {reason}", duration(wait))
    }
}

pub fn compaction(summarised: usize) -> Line {
    let how = if summarised == 0 {
        "results were shortened".into()
    } else {
        format!("{summarised} messages were summarised")
    };
    (Style::Dim, format!("The context was nearly full, so {how}."))
}

pub fn halt(message: &str) -> Line {
    (Style::Red, format!("Halted: {}", one_line(message)))
}

/// Formats how a run ended. The error of a failed run is left out, since the program reports it.
pub fn outcome(outcome: &Outcome) -> Vec<Line> {
    let mut lines = unsent(outcome);
    lines.extend(ending(outcome));
    lines.extend(withdrawn(outcome));
    if outcome.usage.total_tokens() > 0 {
        lines.push((Style::Dim, usage(&outcome.usage)));
    }
    lines
}

pub fn unsent(outcome: &Outcome) -> Vec<Line> {
    let line = |text: &String| (Style::Yellow, format!("Not sent: {}", one_line(text)));
    outcome.unsent.iter().map(line).collect()
}

/// Says why a run has ended, unless it has completed or failed.
pub fn ending(outcome: &Outcome) -> Option<Line> {
    let text = match outcome.status {
        RunStatus::Cancelled => "Cancelled.".into(),
        RunStatus::Waiting => format!("{} `haltable resume` asks again.", outcome.text),
        RunStatus::Halted => return Some(halt(&outcome.text)),
        RunStatus::Limit if outcome.limit == Some(Limit::OutputTokens) => {
            "The answer was cut at the model's token limit.".into()
        }
        RunStatus::Limit => one_line(&outcome.text),
        _ => return None,
    };
    Some((Style::Yellow, text))
}

/// Lists the schedules that a run's stop has ended, and the messages that it could not call back.
pub fn withdrawn(outcome: &Outcome) -> Vec<Line> {
    let mut lines = Vec::new();
    for schedule in &outcome.withdrawn {
        lines.push((Style::Yellow, format!("◷ Withdrawn: {}", detail(&schedule.text))));
    }
    for name in &outcome.not_recalled {
        let text = format!("The message to {} could not be called back.", detail(name));
        lines.push((Style::Yellow, text));
    }
    lines
}

pub fn usage(usage: &Usage) -> String {
    let share =
        |tokens, kind| if tokens > 0 { format!(" ({tokens} {kind})") } else { String::new() };
    format!(
        "Tokens: {}{} in{}, {} out{}{}",
        if usage.incomplete { "at least " } else { "" },
        usage.input_tokens,
        share(usage.cached_tokens, "cached"),
        usage.output_tokens,
        share(usage.reasoning_tokens, "reasoning"),
        usage.cost.map(|cost| format!(". Cost: {cost:.4}")).unwrap_or_default(),
    )
}

fn arguments(call: &ToolCall) -> impl Iterator<Item = (&String, &Value)> {
    call.arguments.as_object().into_iter().flatten()
}

/// Returns a string as it is, and any other value as JSON.
fn unquoted(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}
