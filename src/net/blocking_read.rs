//! Reads a TCP socket on a caller's thread, with no word from the runtime that it is ready.

use std::io;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::task::Poll;

use tokio::io::ReadBuf;
use tokio::net::TcpStream;

const UNAVAILABLE: u8 = 0;
const OFF: u8 = 1;
/// Each read counts down from the first, which alone waits, to where no more are made.
const SPENT: u8 = 2;
const FIRST: u8 = SPENT + 8;

/// Says how one socket is to be read.
#[derive(Default)]
pub(super) struct BlockingRead(AtomicU8);

impl BlockingRead {
    /// Only on Linux can a wait be this short.
    pub(super) fn make_available(&self) {
        if cfg!(target_os = "linux") {
            self.0.store(OFF, Relaxed);
        }
    }

    /// Says whether the socket can be read in this way.
    pub(super) fn begin(&self) -> bool {
        (self.0.compare_exchange(OFF, FIRST, Relaxed, Relaxed)).is_ok()
    }

    pub(super) fn end(&self) {
        self.0.store(OFF, Relaxed);
    }

    pub(super) fn is_on(&self) -> bool {
        self.0.load(Relaxed) >= SPENT
    }

    /// After `Pending`, nobody is woken.
    pub(super) fn read(&self, tcp: &TcpStream, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let state = self.0.load(Relaxed);
        if matches!(state, UNAVAILABLE | OFF | SPENT) {
            return Poll::Pending;
        }
        self.0.store(state - 1, Relaxed);
        match read(tcp, buffer, state == FIRST) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Poll::Pending,
            result => Poll::Ready(result),
        }
    }
}

#[cfg(target_os = "linux")]
fn read(tcp: &TcpStream, buffer: &mut ReadBuf<'_>, waits: bool) -> io::Result<()> {
    use rustix::event::{PollFd, PollFlags, poll};

    const MOST_BYTES: usize = 4096;

    if waits {
        // The read finds out how it has ended.
        let limit = crate::runtime::CALLER_WAIT.try_into().unwrap_or_default();
        let _ = poll(&mut [PollFd::new(tcp, PollFlags::IN)], Some(&limit));
    }
    let room = buffer.initialize_unfilled_to(buffer.remaining().min(MOST_BYTES));
    let count = rustix::io::read(tcp, room)?;
    buffer.advance(count);
    Ok(())
}

#[cfg(not(target_os = "linux"))]
fn read(_: &TcpStream, _: &mut ReadBuf<'_>, _: bool) -> io::Result<()> {
    Err(io::ErrorKind::WouldBlock.into())
}
