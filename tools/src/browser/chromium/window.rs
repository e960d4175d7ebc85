//! Whether Chromium shows its window, and what it needs for that.

use std::{env, path::PathBuf};

use haltable::process::Command;

use crate::browser::error::{BrowserError, ErrorCode};

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Window {
    #[default]
    Hidden,
    Shown,
}

impl Window {
    /// Fails if the window is to be shown, and there is no display for it.
    pub fn check(self) -> Result<(), BrowserError> {
        let has_display =
            cfg!(target_os = "macos") || is_set("DISPLAY") || is_set("WAYLAND_DISPLAY");
        if self == Self::Hidden || has_display {
            return Ok(());
        }
        let message = "The browser's window needs a display, and neither DISPLAY nor WAYLAND_DISPLAY \
            is set. Set one of them, or leave the window hidden.";
        Err(BrowserError::new(ErrorCode::Unavailable, message))
    }

    pub fn configure(self, mut command: Command) -> Command {
        if self == Self::Hidden {
            return command.args(["--headless"]);
        }
        // The key to an X display is in the user's home by default, and Chromium gets another home.
        if let Some(home) = env::var_os("HOME") {
            command = command.env("XAUTHORITY", PathBuf::from(home).join(".Xauthority"));
        }
        for name in ["DISPLAY", "XAUTHORITY", "WAYLAND_DISPLAY", "XDG_RUNTIME_DIR"] {
            command = command.inherit_env(name);
        }
        let needs_wayland = is_set("WAYLAND_DISPLAY") && !is_set("DISPLAY");
        command.args(needs_wayland.then_some("--ozone-platform=wayland"))
    }
}

fn is_set(variable: &str) -> bool {
    env::var_os(variable).is_some_and(|value| !value.is_empty())
}
