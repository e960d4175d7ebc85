//! The instructions of a lead agent that has none of its own.

use std::{env::consts::OS, path::Path};

use haltable::visible;

const WITH_TOOLS: &str = "Use your tools to find things out, and do not guess. Read a file before \
    you change it, change only what the task needs, and check the result. If a call is denied, do \
    not work around it. ";

/// Returns the default prompt, which is short enough for a small model. It names the `folder` if one
/// is given. The runtime adds the date.
pub fn default_prompt(folder: Option<&Path>, has_tools: bool) -> String {
    let system = match OS {
        "linux" => "Linux",
        "macos" => "macOS",
        other => other,
    };
    let place = match folder {
        Some(folder) => {
            format!("the folder {}", visible(&folder.to_string_lossy()).replace('\n', r"\n"))
        }
        None => "the user's folder".into(),
    };
    let method = if has_tools { WITH_TOOLS } else { "" };
    format!(
        "You are an assistant that works in {place}, on {system}. Give paths relative to that \
         folder. {method}Answer briefly, and say so if something failed."
    )
}
