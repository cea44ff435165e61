//! The stream of bytes under a connection, watched to tell one that is slow from one that is silent.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::Instant;

use super::blocking_read::BlockingRead;

pub(super) trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// When the other end of one socket last sent bytes, or made room for more of ours.
#[derive(Clone)]
pub(super) struct Activity {
    opened: Instant,
    shared: Arc<SharedActivity>,
}

#[derive(Default)]
struct SharedActivity {
    /// In microseconds since it was opened.
    moved: AtomicU64,
    blocking: BlockingRead,
}

impl Activity {
    pub(super) fn new() -> Self {
        Self {
            opened: Instant::now(),
            shared: Arc::default(),
        }
    }

    pub(super) fn watch<S: Socket>(&self, socket: S) -> impl Socket + use<S> {
        WatchedSocket {
            socket,
            activity: self.clone(),
            was_full: false,
        }
    }

    /// How long ago the socket began to connect.
    pub(super) fn age(&self) -> Duration {
        self.opened.elapsed()
    }

    pub(super) fn still_for(&self) -> Duration {
        (self.age()).saturating_sub(Duration::from_micros(self.shared.moved.load(Relaxed)))
    }

    fn note(&self) {
        // On a caller's thread, tokio's clock is that of the caller's runtime.
        if !self.blocking().is_on() {
            (self.shared.moved).store(self.age().as_micros() as u64, Relaxed);
        }
    }

    pub(super) fn blocking(&self) -> &BlockingRead {
        &self.shared.blocking
    }

    /// Has the socket read on this thread, if it can be, until the result is dropped.
    pub(super) fn read_blocking(self, limit: Duration) -> Option<impl Sized> {
        (self.blocking().begin(limit)).then(|| scopeguard::guard(self, |it| it.blocking().end()))
    }
}

struct WatchedSocket<S> {
    socket: S,
    activity: Activity,
    /// A dead socket takes bytes too, until its buffer is full. Only a live one takes more then.
    was_full: bool,
}

impl<S: Socket> AsyncRead for WatchedSocket<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = Pin::new(&mut self.socket).poll_read(cx, buffer);
        if read.is_ready() {
            self.activity.note();
        }
        read
    }
}

impl<S: Socket> AsyncWrite for WatchedSocket<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.socket).poll_write(cx, bytes);
        if std::mem::replace(&mut self.was_full, written.is_pending()) && written.is_ready() {
            self.activity.note();
        }
        written
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
