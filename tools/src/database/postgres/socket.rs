//! The socket that tokio-postgres is given in place of its own.
//!
//! With its own socket, it would buffer a row of any size, and would not wait for the server to act
//! on a cancel request.

use std::{
    io,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    task::{Context, Poll, ready},
};

use haltable::__private::PostgresSocket;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::database::rows::MAX_FETCH_MIB;

/// Counts the bytes read since the last complete message, which bounds the size of one message.
#[derive(Clone, Default)]
pub(super) struct ByteCounter(Arc<AtomicUsize>);

/// A connection to the server. Reading fails once `counter` is over the limit, and shutting down
/// waits for the server to close its end.
pub(super) struct Socket {
    stream: PostgresSocket,
    counter: ByteCounter,
}

impl Socket {
    pub fn new(stream: PostgresSocket, counter: ByteCounter) -> Self {
        Self { stream, counter }
    }
}

impl ByteCounter {
    fn add(&self, bytes: usize) {
        self.0.fetch_add(bytes, Ordering::Relaxed);
    }

    pub fn reset(&self) {
        self.0.store(0, Ordering::Relaxed);
    }

    pub fn is_over_limit(&self) -> bool {
        self.0.load(Ordering::Relaxed) > MAX_FETCH_MIB << 20
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.counter.is_over_limit() {
            return Poll::Ready(Err(io::ErrorKind::OutOfMemory.into()));
        }
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        self.counter.add(buffer.filled().len() - before);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    /// Waits for the server to close, which it does once it has passed on a cancel request or has
    /// ended a session.
    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut bytes = [0; 512];
        loop {
            let mut buffer = ReadBuf::new(&mut bytes);
            let read = ready!(self.as_mut().poll_read(context, &mut buffer));
            if read.is_err() || buffer.filled().is_empty() {
                return Poll::Ready(Ok(()));
            }
        }
    }
}
