//! A socket that the `redis` crate has for the login and the greeting, and that can be taken back.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::socket::Socket;

#[derive(Clone)]
pub(super) struct LentSocket(Arc<Mutex<Box<dyn Socket>>>);

impl LentSocket {
    pub(super) fn new(socket: Box<dyn Socket>) -> Self {
        Self(Arc::new(Mutex::new(socket)))
    }

    /// To its clones, the connection has closed from then on.
    pub(super) fn take_back(&self) -> Box<dyn Socket> {
        std::mem::replace(&mut self.lock(), Box::new(tokio::io::empty()))
    }

    fn lock(&self) -> MutexGuard<'_, Box<dyn Socket>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl AsyncRead for LentSocket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.lock()).poll_read(cx, buffer)
    }
}

impl AsyncWrite for LentSocket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.lock()).poll_write(cx, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.lock()).poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.lock()).poll_shutdown(cx)
    }
}
