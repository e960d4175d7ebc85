//! Gathers a command's output as text, in bounded memory.

use std::mem;

use parking_lot::Mutex;

use super::exit::Exit;
use crate::{
    context::ExecuteContext,
    recording::Recording,
    text::{secret::StreamMask, truncate::Excerpt},
};

/// The part of the output limit that is reserved for a tool's own text around the two streams.
const FRAME_BYTES: usize = 512;

/// Streams a command's output to its call, and keeps the head and the tail for its [`Exit`].
///
/// Use this in a driver that runs its commands elsewhere. A character may be split between two
/// chunks. Bytes that are not valid UTF-8 become U+FFFD.
///
/// ```
/// let capture = haltable::process::Capture::new(&haltable::ExecuteContext::default());
/// capture.stdout(b"caf\xc3");
/// capture.stdout(b"\xa9");
/// assert_eq!(capture.finish(0).stdout, "café");
/// ```
#[derive(Debug)]
pub struct Capture {
    cx: ExecuteContext,
    limit: usize,
    stdout: Mutex<CapturedStream>,
    stderr: Mutex<CapturedStream>,
}

/// One of a command's two output streams.
#[derive(Debug)]
struct CapturedStream {
    mask: StreamMask,
    /// The text as the command wrote it.
    excerpt: Excerpt,
    /// The text as a model is shown it.
    recording: Recording,
    /// The start of a character that the next chunk may complete.
    pending: Vec<u8>,
}

impl Capture {
    /// Creates an empty capture for the call of `cx`.
    pub fn new(cx: &ExecuteContext) -> Self {
        let limit = cx.max_output_bytes().saturating_sub(FRAME_BYTES);
        Self {
            cx: cx.clone(),
            limit,
            stdout: Mutex::new(CapturedStream::new(limit, cx)),
            stderr: Mutex::new(CapturedStream::new(limit, cx)),
        }
    }

    pub(super) fn context(&self) -> &ExecuteContext {
        &self.cx
    }

    /// Adds a chunk of the command's standard output.
    pub fn stdout(&self, bytes: &[u8]) {
        self.cx.stdout(&self.stdout.lock().push(bytes));
    }

    /// Adds a chunk of the command's standard error.
    pub fn stderr(&self, bytes: &[u8]) {
        self.cx.stderr(&self.stderr.lock().push(bytes));
    }

    /// Builds the [`Exit`]. The two streams share the call's output limit, and either may use the
    /// space that the other does not need.
    pub fn finish(&self, exit_code: i32) -> Exit {
        let mut stdout = self.stdout.lock();
        let mut stderr = self.stderr.lock();
        self.cx.stdout(&stdout.flush());
        self.cx.stderr(&stderr.flush());

        let beside = |other_bytes: usize| self.limit - other_bytes.min(self.limit / 2);
        let exit = Exit::new(
            exit_code,
            stdout.excerpt.render(beside(stderr.excerpt.len())),
            stderr.excerpt.render(beside(stdout.excerpt.len())),
        );
        exit.shown_as([
            stdout.recording.show(beside(stderr.recording.len())),
            stderr.recording.show(beside(stdout.recording.len())),
        ])
    }
}

impl CapturedStream {
    fn new(limit: usize, cx: &ExecuteContext) -> Self {
        Self {
            mask: StreamMask::default(),
            excerpt: Excerpt::new(limit),
            recording: Recording::new(limit, cx.env.output_owner),
            pending: Vec::new(),
        }
    }

    /// Adds a chunk, and returns the characters that it completes.
    fn push(&mut self, bytes: &[u8]) -> String {
        self.pending.extend_from_slice(bytes);
        self.decode(self.pending.len() - incomplete_suffix_len(&self.pending))
    }

    /// Ends the stream, and returns U+FFFD if its last character is incomplete.
    fn flush(&mut self) -> String {
        let text = self.decode(self.pending.len());
        let held = mem::take(&mut self.mask).rest();
        self.record(&held);
        text
    }

    /// Moves the first `length` pending bytes into the excerpt, and returns them as text.
    fn decode(&mut self, length: usize) -> String {
        let text = String::from_utf8_lossy(self.pending.drain(..length).as_slice()).into_owned();
        let masked = self.mask.push_strict(&text);
        self.record(&masked);
        text
    }

    fn record(&mut self, masked: &str) {
        self.excerpt.push_masked(masked);
        self.recording.push(masked);
    }
}

/// How many bytes at the end start a UTF-8 character without completing it.
fn incomplete_suffix_len(bytes: &[u8]) -> usize {
    let is_incomplete = |length: &usize| {
        let suffix = str::from_utf8(&bytes[bytes.len() - length..]);
        suffix.is_err_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
    };
    (1..=bytes.len().min(3)).find(is_incomplete).unwrap_or(0)
}
