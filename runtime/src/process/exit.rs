//! The result of running a command, and the ways in which that can fail.

use std::{ffi::OsString, io};

use crate::{recording::Recording, text::secret::masked};

/// How a command ended. All of its processes are gone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Exit {
    /// The standard output. The two streams are truncated to fit the call's output limit together.
    pub stdout: String,
    /// The standard error.
    pub stderr: String,
    /// The exit code, or 128 plus the number of the signal that ended the command.
    pub code: i32,
    /// How many processes the command left running when it exited. They have been ended.
    pub left_running: usize,
    /// How a model is shown each of the two streams, where that differs from the stream.
    shown: [Option<Box<Shown>>; 2],
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Shown {
    /// The stream as it was captured. A driver may change it afterwards.
    captured: String,
    text: String,
}

impl Exit {
    /// The code of a stopped command whose own exit code is not known.
    pub(super) const NO_CODE: i32 = -1;

    /// Creates an exit with these streams, for drivers that run their commands elsewhere.
    pub fn new(code: i32, stdout: impl Into<String>, stderr: impl Into<String>) -> Self {
        Self { stdout: stdout.into(), stderr: stderr.into(), code, ..Self::default() }
    }

    /// Whether the exit code is 0.
    pub fn success(&self) -> bool {
        self.code == 0
    }

    /// Returns the text for a model: stdout, followed by anything unusual, which is stderr, an exit
    /// code or leftover processes. It has no colours, and only the last frame of a progress bar.
    ///
    /// ```
    /// let exit = haltable::process::Exit::new(1, "50%\r100%\n", "");
    /// assert_eq!(exit.text(), "100%\n[exit code 1]");
    /// ```
    pub fn text(&self) -> String {
        let mut text = show(&self.stdout, self.shown[0].as_deref());
        let mut add = |part: String| {
            if !text.is_empty() && !text.ends_with('\n') {
                text.push('\n');
            }
            text += &part;
        };

        let stderr = show(&self.stderr, self.shown[1].as_deref());
        if !stderr.is_empty() {
            add(format!("[stderr]\n{stderr}"));
        }
        if !self.success() {
            add(format!("[exit code {}]", self.code));
        }
        match self.left_running {
            0 => {}
            1 => add("[1 process was left running, and has been ended]".into()),
            count => add(format!("[{count} processes were left running, and have been ended]")),
        }
        text
    }

    /// Sets what a model is shown of stdout and of stderr.
    pub(super) fn shown_as(self, [stdout, stderr]: [String; 2]) -> Self {
        let shown = [(&self.stdout, stdout), (&self.stderr, stderr)].map(|(captured, text)| {
            (*captured != text).then(|| Box::new(Shown { captured: captured.clone(), text }))
        });
        Self { shown, ..self }
    }
}

/// Returns a stream as a model is shown it. If a driver has done more than append to the stream, as
/// when it redacts something, the captured text must not be used.
fn show(stream: &str, shown: Option<&Shown>) -> String {
    if has_cr_line_endings(stream) {
        return stream.into();
    }
    let known = shown.and_then(|shown| Some((&*shown.text, stream.strip_prefix(&shown.captured)?)));
    let (start, rest) = known.unwrap_or(("", stream));
    let mut recording = Recording::new(usize::MAX, None);
    recording.push(&masked(rest));
    start.to_owned() + &recording.show(usize::MAX)
}

/// Why a command did not run to its end.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ProcessError {
    /// There is no such program.
    #[error("`{}` was not found; install it, or add its folder to PATH", .0.display())]
    NotFound(OsString),
    /// The program could not be started.
    #[error("the command could not be started: {0}")]
    Spawn(#[source] io::Error),
    /// The call was cancelled or timed out. The [`Exit`] holds the command's output until then.
    #[error("the command was stopped")]
    Stopped(Exit),
    /// An [isolated](super::Isolated) function needed more memory than this many bytes.
    #[error("the work needed more than its {} MiB of memory", .0 >> 20)]
    OutOfMemory(u64),
    /// An isolated function's process ended before the function returned. The text says how.
    #[error("the process that did the work crashed: {0}")]
    Crashed(String),
    /// The reaper killed the command, because the host is a cluster worker that stopped responding.
    #[error("the command was killed midway, because its host had stopped responding")]
    HostFrozen,
    /// The reaper was killed, so some of the command's processes may still be running.
    #[error("the process that watched over the command was killed")]
    Lost,
}

impl ProcessError {
    /// The error of a stopped call whose process has no exit code and no output to report.
    pub(super) fn stopped_without_output() -> Self {
        Self::Stopped(Exit::new(Exit::NO_CODE, "", ""))
    }
}

/// Whether a stream's carriage returns end lines, as in the files of some spreadsheets. The frames
/// of a progress bar would have the same words, or other control characters.
fn has_cr_line_endings(stream: &str) -> bool {
    if stream.contains(['\x08', '\x1b']) {
        return false;
    }
    if !stream.contains('\n') {
        return starts_with_unlike_lines(stream);
    }
    // Progress bars are far more common among other lines, so there it takes the columns of a table.
    let mut parts = stream.lines().filter(|part| part.contains('\r')).peekable();
    parts.peek().is_some() && parts.all(|part| starts_with_unlike_lines(part) && is_table(part))
}

/// Whether the first two lines that end in a CR have different words.
fn starts_with_unlike_lines(text: &str) -> bool {
    let letters = |line: &str| line.chars().filter(|c| c.is_alphabetic()).collect::<String>();
    let mut lines = text.split('\r');
    lines
        .next()
        .zip(lines.next())
        .is_some_and(|(first, second)| !first.is_empty() && letters(first) != letters(second))
}

/// Whether all lines that end in a CR have one of the usual delimiters, and the first two equally
/// often. A comma before a space is that of a sentence.
fn is_table(text: &str) -> bool {
    [",", ";", "\t"].into_iter().any(|delimiter| {
        let count = |line: &str| {
            line.split(delimiter).skip(1).filter(|cell| !cell.starts_with(' ')).count()
        };
        let counts: Vec<_> = text.split('\r').map(count).collect();
        let ended = &counts[..counts.len() - 1];
        counts[0] == counts[1] && !ended.contains(&0)
    })
}
