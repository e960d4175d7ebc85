//! Reads a program's messages from stdin, one a line.

use std::io::{self, BufRead, Read};

use tokio::sync::mpsc;

/// Parses each line that is not blank, on a thread of its own, which the exit does not wait for.
/// `parse` gets `None` for a line that is over the limit.
pub fn read<T: Send + 'static>(
    max_bytes: usize,
    parse: fn(Option<&[u8]>) -> T,
) -> mpsc::Receiver<T> {
    let (sender, messages) = mpsc::channel(1);
    std::thread::spawn(move || {
        let mut stdin = io::stdin().lock();
        while let Some(message) = read_one(&mut stdin, max_bytes, parse) {
            if sender.blocking_send(message).is_err() {
                return;
            }
        }
    });
    messages
}

/// Returns `None` at the end of the input.
fn read_one<T>(
    input: &mut impl BufRead,
    max_bytes: usize,
    parse: fn(Option<&[u8]>) -> T,
) -> Option<T> {
    loop {
        let mut line = Vec::new();
        let length = input.by_ref().take(max_bytes as u64).read_until(b'\n', &mut line).ok()?;
        if length == 0 {
            return None;
        }
        if length == max_bytes && !line.ends_with(b"\n") {
            let _ = input.skip_until(b'\n');
            return Some(parse(None));
        }

        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
        if !line.is_empty() {
            return Some(parse(Some(line)));
        }
    }
}
