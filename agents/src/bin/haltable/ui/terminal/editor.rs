//! Reads the prompts of `chat`, with line editing and a persistent history.

use std::{
    fs::DirBuilder,
    io::stdin,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use haltable_agents::__private::files::state_folder;
use parking_lot::Mutex;
use rustix::termios::{OptionalActions, SpecialCodeIndex, Termios, tcgetattr, tcsetattr};
use rustyline::{
    Behavior, Cmd, ConditionalEventHandler, Config, DefaultEditor, Event, EventContext,
    EventHandler, KeyEvent, Modifiers, RepeatCount, error::ReadlineError,
};
use tokio::task::{JoinHandle, spawn_blocking};

use crate::{
    exit::CliError,
    stdio::{
        job_control::suspend_job,
        tty::{BracketedPaste, is_attended, set_bracketed_paste},
    },
};

const HISTORY_LINES: usize = 1000;

pub struct Editor {
    editor: Arc<Mutex<DefaultEditor>>,
    history: Option<PathBuf>,
    /// The read that is in progress, which cannot be interrupted.
    reading: Option<JoinHandle<Result<EditorInput, CliError>>>,
}

pub enum EditorInput {
    Line(String),
    /// Ctrl-C.
    Interrupt,
    /// Ctrl-D, or the end of stdin.
    End,
}

impl Editor {
    /// Opens the editor. Without a terminal it reads plain lines, and keeps no history.
    pub fn open() -> Result<Self, CliError> {
        // `PreferTerm` writes to /dev/tty, so that the prompt stays out of a redirected stdout.
        let behavior = if is_attended() { Behavior::PreferTerm } else { Behavior::Stdio };
        let config = Config::builder()
            .behavior(behavior)
            .history_ignore_space(true)
            .max_history_size(HISTORY_LINES)
            .map_err(input_error)?;
        let mut editor = DefaultEditor::with_config(config.build()).map_err(input_error)?;

        if is_attended()
            && let Ok(shell_mode) = tcgetattr(stdin())
        {
            let key = char::from(shell_mode.special_codes[SpecialCodeIndex::VSUSP]);
            let handler = EventHandler::Conditional(Box::new(SuspendHandler { shell_mode }));
            editor.bind_sequence(KeyEvent::new(key, Modifiers::NONE), handler);
        }

        // A history file that cannot be read is ignored, because the chat works without it.
        let history = if is_attended() { history_file() } else { None };
        if let Some(file) = &history {
            let _ = editor.load_history(file);
        }
        Ok(Self { editor: Arc::new(Mutex::new(editor)), history, reading: None })
    }

    /// Reads a line, which starts out as `initial`. If the future is dropped, the next call goes on
    /// with the same line.
    pub async fn read(&mut self, initial: String) -> Result<EditorInput, CliError> {
        let editor = self.editor.clone();
        let history = self.history.clone();
        let read = move || read_line(&mut editor.lock(), &initial, history.as_deref());
        let input = self.reading.get_or_insert_with(|| spawn_blocking(read)).await;
        self.reading = None;
        input.map_err(input_error)?
    }
}

fn read_line(
    editor: &mut DefaultEditor,
    initial: &str,
    history: Option<&Path>,
) -> Result<EditorInput, CliError> {
    let prompt = if is_attended() { "> " } else { "" };
    let line = match editor.readline_with_initial(prompt, (initial, "")) {
        Ok(line) => line,
        Err(ReadlineError::Interrupted) => return Ok(EditorInput::Interrupt),
        Err(ReadlineError::Eof) => return Ok(EditorInput::End),
        Err(error) => return Err(input_error(error)),
    };

    if let Some(file) = history {
        let entry = haltable::__private::masked(&line);
        let _ = editor.add_history_entry(entry).and_then(|_| editor.append_history(file));
    }
    Ok(EditorInput::Line(line))
}

/// Handles Ctrl-Z. The editor's own handler would take the terminal back without waiting for the
/// program to stop.
struct SuspendHandler {
    shell_mode: Termios,
}

impl ConditionalEventHandler for SuspendHandler {
    fn handle(&self, _: &Event, _: RepeatCount, _: bool, _: &EventContext) -> Option<Cmd> {
        let editing_mode = tcgetattr(stdin()).ok()?;
        set_bracketed_paste(BracketedPaste::Off);
        let _ = tcsetattr(stdin(), OptionalActions::Now, &self.shell_mode);
        suspend_job();

        // If the shell continued the job with `bg`, this call stops it again until `fg`.
        let _ = tcsetattr(stdin(), OptionalActions::Now, &editing_mode);
        set_bracketed_paste(BracketedPaste::On);
        Some(Cmd::Repaint)
    }
}

fn history_file() -> Option<PathBuf> {
    let folder = state_folder()?;
    DirBuilder::new().recursive(true).mode(0o700).create(&folder).ok()?;
    Some(folder.join("history"))
}

fn input_error(error: impl std::fmt::Display) -> CliError {
    CliError::failed(format!("the input cannot be read: {error}"))
}
