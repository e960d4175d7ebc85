//! Reads a process's output as text, in bounded memory.

use tokio::io::{AsyncRead, AsyncReadExt};

use crate::bound::Excerpt;

const READ_BYTES: usize = 16 * 1024;

/// Reads `pipe` to its end. Bytes that are no UTF-8 become U+FFFD.
pub(super) async fn capture(
    pipe: Option<impl AsyncRead + Unpin>,
    kept: &mut Excerpt,
    stream: impl Fn(&str),
) {
    let Some(mut pipe) = pipe else { return };
    let mut bytes = Vec::with_capacity(READ_BYTES);
    loop {
        let ended = !matches!(pipe.read_buf(&mut bytes).await, Ok(1..));
        let whole = if ended { bytes.len() } else { bytes.len() - unfinished(&bytes) };
        let text = String::from_utf8_lossy(&bytes[..whole]);
        kept.push(&text);
        stream(&text);
        bytes.drain(..whole);
        if ended {
            return;
        }
    }
}

/// How many bytes at the end begin a character that the next read may finish.
fn unfinished(bytes: &[u8]) -> usize {
    let is_start = |count: &usize| {
        let rest = str::from_utf8(&bytes[bytes.len() - count..]);
        rest.is_err_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
    };
    (1..=bytes.len().min(3)).find(is_start).unwrap_or(0)
}

/// Both streams in `limit` bytes together. What one does not need goes to the other.
pub(super) fn share(first: &Excerpt, second: &Excerpt, limit: usize) -> (String, String) {
    let room = |other: &Excerpt| limit - other.len().min(limit / 2);
    (first.within(room(second)), second.within(room(first)))
}
