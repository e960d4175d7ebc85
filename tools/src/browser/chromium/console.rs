//! Keeps the errors of a page's console.

use std::{collections::VecDeque, mem};

use serde_json::Value;

use crate::browser::{policy::redact::Redactor, truncate::truncate_with_ellipsis};

const MAX_ERRORS: usize = 50;
/// How much of an error is kept. It is more than is shown, because redaction needs whole secrets.
const MAX_KEPT_CHARACTERS: usize = 8000;
const MAX_SHOWN_BYTES: usize = 600;

/// The latest errors, oldest first.
#[derive(Default)]
pub(super) struct Console {
    errors: VecDeque<String>,
    dropped: usize,
    /// The first of the scripts' errors that no note has mentioned yet.
    first_unreported: Option<String>,
    unreported: usize,
}

impl Console {
    /// Records the event if it reports an error.
    pub fn record_event(&mut self, method: &str, event: &Value) {
        let error = match method {
            "Runtime.consoleAPICalled" if event["type"] == "error" || event["type"] == "assert" => {
                let arguments = event["args"].as_array().into_iter().flatten();
                arguments.map(describe_value).collect::<Vec<_>>().join(" ")
            }
            "Runtime.exceptionThrown" => describe_exception(&event["exceptionDetails"]),
            // The browser asks for an icon by itself, so a missing one is no fault of the page.
            "Log.entryAdded" if event["entry"]["level"] == "error" => {
                let url = text(&event["entry"]["url"]);
                if url.ends_with("/favicon.ico") {
                    return;
                }
                format!("{} {url}", text(&event["entry"]["text"]))
            }
            _ => return,
        };
        let error = format!("{:.MAX_KEPT_CHARACTERS$}", error.trim());

        // A failed request gets no note, because a policy makes many of those fail.
        if method != "Log.entryAdded" {
            self.unreported += 1;
            self.first_unreported.get_or_insert_with(|| error.clone());
        }
        if self.errors.len() == MAX_ERRORS {
            self.errors.pop_front();
            self.dropped += 1;
        }
        self.errors.push_back(error);
    }

    /// Returns a note on the errors that scripts have had since the last note.
    pub fn take_note(&mut self) -> Option<String> {
        let first = self.first_unreported.take()?;
        Some(match mem::take(&mut self.unreported) {
            1 => format!("The console has a new error: {first}"),
            count => format!("The console has {count} new errors. The first is: {first}"),
        })
    }

    pub fn list(&self, redactor: &Redactor) -> String {
        if self.errors.is_empty() {
            return "The console has no errors.".into();
        }
        let mut lines = Vec::from(self.errors.clone());
        for line in &mut lines {
            redactor.redact_text(line);
            truncate_with_ellipsis(line, MAX_SHOWN_BYTES);
        }
        if self.dropped > 0 {
            lines.insert(0, format!("[{} earlier errors are left out.]", self.dropped));
        }
        lines.join("\n")
    }
}

fn describe_exception(details: &Value) -> String {
    let mut error = format!("{} {}", text(&details["text"]), describe_value(&details["exception"]));
    // A syntax error, or a thrown value that is no `Error`, has no stack that says where it was.
    if !error.contains("\n    at ")
        && let (Some(url), Some(line)) = (details["url"].as_str(), details["lineNumber"].as_u64())
    {
        error += &format!("\n    at {url}:{}", line.saturating_add(1));
    }
    error
}

/// Formats a value of the page much as the console does.
fn describe_value(value: &Value) -> String {
    if value["subtype"] != "error"
        && let Some(properties) = value["preview"]["properties"].as_array()
    {
        let describe = |field: &Value| format!("{}: {}", text(&field["name"]), field["value"]);
        return format!("{{{}}}", properties.iter().map(describe).collect::<Vec<_>>().join(", "));
    }
    match (value["description"].as_str(), value.get("value")) {
        (Some(description), _) => description.into(),
        (None, Some(Value::String(string))) => string.clone(),
        (None, Some(other)) => other.to_string(),
        (None, None) => text(&value["type"]).into(),
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
