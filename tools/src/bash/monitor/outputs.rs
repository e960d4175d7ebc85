//! Notices a command or group that reads the file to which it is redirected, under a name that is
//! known only at run time.
//!
//! bashkit writes that file when the command or group has ended, and does not announce its start. So
//! a group counts as running for as long as each command that starts is one of its own.

use std::{
    mem,
    path::{Path, PathBuf},
};

use crate::bash::lint::{Redirection, UNKNOWN};

#[derive(Default)]
pub(super) struct OutputWatch {
    redirections: Vec<WatchedRedirection>,
    /// The files that the current command names as its inputs, and has not read yet.
    operands: Vec<String>,
    /// The other files that were read since that command started. They may be the next one's stdin.
    opened: Vec<PathBuf>,
}

struct WatchedRedirection {
    redirection: Redirection,
    is_running: bool,
    /// The files that were read while it was running.
    inputs: Vec<PathBuf>,
}

impl OutputWatch {
    pub fn add(&mut self, redirection: Redirection) {
        if !self.redirections.iter().any(|watched| watched.redirection == redirection) {
            let watched = WatchedRedirection { redirection, is_running: false, inputs: Vec::new() };
            self.redirections.push(watched);
        }
    }

    /// Notes the start of a command that reads the files in `operands`.
    pub fn note_command(&mut self, name: &str, operands: Vec<String>) {
        self.operands = operands;
        let opened = mem::take(&mut self.opened);
        for WatchedRedirection { redirection, is_running, inputs } in &mut self.redirections {
            let commands = &redirection.commands;
            *is_running = commands.iter().any(|own| own == name || own.contains(UNKNOWN));
            if !*is_running || !redirection.is_group {
                inputs.clear();
            }
            if *is_running {
                let own = opened.iter().filter(|path| is_among(path, &redirection.opened));
                inputs.extend(own.cloned());
            }
        }
    }

    /// Whether the current command names the file as one of its inputs.
    pub fn is_operand(&self, path: &Path) -> bool {
        is_among(path, &self.operands)
    }

    pub fn note_read(&mut self, path: &Path) {
        let Some(index) = self.operands.iter().position(|operand| may_name(operand, path)) else {
            return self.opened.push(path.into());
        };
        self.operands.remove(index);
        for WatchedRedirection { redirection, is_running, inputs } in &mut self.redirections {
            if *is_running && is_among(path, &redirection.operands) {
                inputs.push(path.into());
            }
        }
    }

    /// Notes a write, and returns whether it is the output of a command or group that read the file.
    pub fn note_write(&mut self, path: &Path) -> bool {
        self.opened.retain(|opened| opened != path);
        // A redirection that spells the file's name out is a likelier writer than one that does not.
        let is_plain = |word: &String| !word.contains(UNKNOWN) && may_name(word, path);
        let is_plain_writer = |watched: &WatchedRedirection| {
            watched.is_running && watched.redirection.target.iter().any(is_plain)
        };
        let has_plain_writer = self.redirections.iter().any(is_plain_writer);

        let mut was_read = false;
        for watched in self
            .redirections
            .iter_mut()
            .filter(|watched| !has_plain_writer || is_plain_writer(watched))
        {
            let WatchedRedirection { redirection, inputs, .. } = watched;
            if is_among(path, &redirection.target) && !is_among(path, &redirection.inner_targets) {
                was_read |= mem::take(inputs).iter().any(|input| input == path);
            }
        }
        was_read
    }
}

fn is_among(path: &Path, words: &[String]) -> bool {
    words.iter().any(|word| may_name(word, path))
}

/// Whether a word, which may have unknown parts, can name the file. Folders are not compared.
fn may_name(word: &str, path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let word = word.rsplit('/').next().unwrap_or(word);
    match word.split_once(UNKNOWN).zip(word.rsplit_once(UNKNOWN)) {
        Some(((start, _), (_, end))) => name.starts_with(start) && name.ends_with(end),
        None => name == word,
    }
}
