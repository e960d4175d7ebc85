//! Reads stdin line by line, when no person is there.

use std::io::{self, BufRead, Read, stdin};

use tokio::task::{JoinHandle, spawn_blocking};

use crate::{exit::CliError, stdio::keys::MAX_MESSAGE_BYTES};

#[derive(Default)]
pub struct StdinLines {
    /// The read that is in progress, which cannot be interrupted.
    reading: Option<JoinHandle<io::Result<Option<String>>>>,
}

impl StdinLines {
    /// Returns the next line, or `None` at the end of the input. This method is cancel safe.
    pub async fn next(&mut self) -> Result<Option<String>, CliError> {
        let line = self.reading.get_or_insert_with(|| spawn_blocking(read_line)).await;
        self.reading = None;
        line.unwrap_or_else(|error| Err(error.into()))
            .map_err(|error| CliError::failed(format!("the input cannot be read: {error}")))
    }
}

fn read_line() -> io::Result<Option<String>> {
    let mut line = Vec::new();
    stdin().lock().take(MAX_MESSAGE_BYTES as u64 + 1).read_until(b'\n', &mut line)?;
    if line.len() > MAX_MESSAGE_BYTES {
        let limit = MAX_MESSAGE_BYTES >> 20;
        return Err(io::Error::other(format!("a line is over {limit} MiB; put it in a file")));
    }

    let is_utf8 = |line: &&str| !line.contains('\0');
    let line = str::from_utf8(&line).ok().filter(is_utf8);
    let line = line.ok_or_else(|| io::Error::other("it is not UTF-8 text; convert it to that"))?;
    let text = line.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    Ok((!line.is_empty()).then(|| text.into()))
}
