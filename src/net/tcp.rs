//! A TCP connection that ends if its address turns out not to be its host's.

use std::io;
use std::ops::Deref;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::reserve::RefillOnDrop;
use super::socket::Activity;

pub(super) struct HostStream {
    tcp: TcpStream,
    /// After `tcp`, so that it finds that one's descriptor free.
    _refill: RefillOnDrop,
    /// Says whether the host still has this address, if that was not known when it was dialled.
    pub(super) confirmation: Option<BoxFuture<'static, bool>>,
    is_outdated: bool,
    activity: Option<Activity>,
}

impl HostStream {
    pub(super) fn new(tcp: TcpStream, refill: RefillOnDrop) -> Self {
        Self {
            tcp,
            _refill: refill,
            confirmation: None,
            is_outdated: false,
            activity: None,
        }
    }

    /// Lets callers' threads read it.
    pub(super) fn allow_blocking(&mut self, activity: &Activity) {
        activity.blocking().make_available();
        self.activity = Some(activity.clone());
    }
}

impl Deref for HostStream {
    type Target = TcpStream;

    fn deref(&self) -> &TcpStream {
        &self.tcp
    }
}

impl AsyncRead for HostStream {
    /// Even an idle connection is being read, so this is where it learns of a late answer.
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if let Some(blocking) = self.activity.as_ref().map(Activity::blocking)
            && blocking.is_on()
        {
            return match self.confirmation.is_none() && !self.is_outdated {
                true => blocking.read(&self.tcp, buffer),
                false => Poll::Pending,
            };
        }
        if let Some(confirmation) = &mut self.confirmation
            && let Poll::Ready(is_confirmed) = confirmation.poll_unpin(cx)
        {
            (self.confirmation, self.is_outdated) = (None, !is_confirmed);
        }
        if self.is_outdated {
            let cause = "the host name no longer has this address";
            return Poll::Ready(Err(io::Error::new(io::ErrorKind::ConnectionAborted, cause)));
        }
        Pin::new(&mut self.tcp).poll_read(cx, buffer)
    }
}

impl AsyncWrite for HostStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.tcp).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffers: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.tcp).poll_write_vectored(cx, buffers)
    }

    fn is_write_vectored(&self) -> bool {
        self.tcp.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tcp).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tcp).poll_shutdown(cx)
    }
}
