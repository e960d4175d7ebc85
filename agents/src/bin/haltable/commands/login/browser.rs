//! Opens a web page in the user's browser.

use std::{
    env,
    os::unix::process::CommandExt,
    process::{Command, Stdio},
};

use haltable::__private::masked;

/// Starts the first of the commands in `BROWSER` that can be started, or else the desktop's own.
/// It is no error if there is none, because the user can open the page by hand.
pub fn open(url: &str) {
    let configured = env::var("BROWSER").ok().filter(|commands| !commands.is_empty());
    let commands = configured.as_deref().or(desktop_command()).unwrap_or_default();
    let _ = commands.split(':').any(|command| start(command, url).is_some());
}

fn desktop_command() -> Option<&'static str> {
    let has = |name| env::var_os(name).is_some_and(|value| !value.is_empty());
    if cfg!(target_os = "macos") {
        (!has("SSH_CONNECTION")).then_some("open")
    } else {
        (has("DISPLAY") || has("WAYLAND_DISPLAY")).then_some("xdg-open")
    }
}

/// Starts a command line, in which `%s` stands for the URL. No shell reads it.
fn start(line: &str, url: &str) -> Option<()> {
    // The path of a program may have spaces.
    let is_path = std::path::Path::new(line).is_file();
    let words: Vec<_> = if is_path { vec![line] } else { line.split_whitespace().collect() };
    let (program, args) = words.split_first()?;

    let mut command = Command::new(program);
    command.args(args.iter().map(|arg| arg.replace("%s", url)));
    command.args((!line.contains("%s")).then_some(url));
    for (name, value) in env::vars_os() {
        let value = value.to_string_lossy();
        if masked(&value) != value {
            command.env_remove(name);
        }
    }

    // In a group of its own, the browser outlives a Ctrl-C.
    command.process_group(0).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    command.spawn().ok().map(drop)
}
