//! Reads a TCP socket on a caller's thread, with no word from the runtime that it is ready.

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::Poll;
use std::time::Duration;

use tokio::io::ReadBuf;
use tokio::net::TcpStream;

/// A larger reply is left to the client's thread.
const MOST_READS: u8 = 8;

/// Says how one socket is to be read.
#[derive(Default)]
pub(super) struct BlockingRead(Mutex<ReadMode>);

#[derive(Clone, Copy, Default)]
enum ReadMode {
    #[default]
    Unavailable,
    Off,
    /// Only the first read waits.
    On {
        wait: Option<Duration>,
        reads_left: u8,
    },
}

impl BlockingRead {
    pub(super) fn make_available(&self) {
        if cfg!(target_os = "linux") {
            self.end();
        }
    }

    /// Says whether the socket can be read in this way.
    pub(super) fn begin(&self, limit: Duration) -> bool {
        let (mut mode, wait, reads_left) = (self.mode(), Some(limit), MOST_READS);
        let is_available = matches!(*mode, ReadMode::Off);
        if is_available {
            *mode = ReadMode::On { wait, reads_left };
        }
        is_available
    }

    pub(super) fn end(&self) {
        *self.mode() = ReadMode::Off;
    }

    pub(super) fn is_on(&self) -> bool {
        matches!(*self.mode(), ReadMode::On { .. })
    }

    /// After `Pending`, nobody is woken.
    pub(super) fn read(&self, tcp: &TcpStream, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let wait = match &mut *self.mode() {
            ReadMode::On { wait, reads_left } if *reads_left > 0 => {
                *reads_left -= 1;
                wait.take()
            }
            _ => return Poll::Pending,
        };
        match read(tcp, buffer, wait) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Poll::Pending,
            result => Poll::Ready(result),
        }
    }

    fn mode(&self) -> MutexGuard<'_, ReadMode> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(target_os = "linux")]
fn read(tcp: &TcpStream, buffer: &mut ReadBuf<'_>, wait: Option<Duration>) -> io::Result<()> {
    use rustix::event::{PollFd, PollFlags, poll};

    const MOST_BYTES: usize = 4096;

    if let Some(limit) = wait.and_then(|it| it.try_into().ok()) {
        // The read finds out how it has ended.
        let _ = poll(&mut [PollFd::new(tcp, PollFlags::IN)], Some(&limit));
    }
    let room = buffer.initialize_unfilled_to(buffer.remaining().min(MOST_BYTES));
    let count = rustix::io::read(tcp, room)?;
    buffer.advance(count);
    Ok(())
}

#[cfg(not(target_os = "linux"))]
fn read(_: &TcpStream, _: &mut ReadBuf<'_>, _: Option<Duration>) -> io::Result<()> {
    Err(io::ErrorKind::WouldBlock.into())
}
