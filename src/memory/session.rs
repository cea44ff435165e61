//! One connection to a store, and what its link's faults do to it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::io::{BufReader, DuplexStream};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};

use super::host::StoreHost;
use super::store::SessionId;
use crate::runtime::Watched;

/// After this long, one end of a dead connection finds out by itself. It is Redis's `tcp-keepalive`.
const KEEPALIVE: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Faults {
    pub(super) delay: Duration,
    pub(super) is_silent: bool,
    /// How often the link has been cut.
    pub(super) cuts: u64,
}

pub(super) struct Session {
    host: Arc<StoreHost>,
    id: SessionId,
    faults: Arc<Watched<Faults>>,
    /// A connection delivers nothing after a gap.
    has_lost_bytes: AtomicBool,
}

impl Session {
    /// The connection counts as open from this call, and not from the first poll.
    pub(super) fn serve(
        host: Arc<StoreHost>,
        faults: Arc<Watched<Faults>>,
        socket: DuplexStream,
    ) -> impl Future<Output = ()> {
        let ((outgoing, replies), cuts) = (mpsc::unbounded_channel(), faults.read(|it| it.cuts));
        let session = Self {
            id: host.open(outgoing),
            host,
            faults,
            has_lost_bytes: AtomicBool::new(false),
        };
        async move {
            let (requests, client) = tokio::io::split(socket);
            let traffic = async {
                tokio::select! {
                    biased;
                    _ = session.deliver(replies, client) => {}
                    _ = session.execute(BufReader::new(requests)) => {}
                }
                // A close is news too, so it does not cross a silent link.
                let passes = |it: &Faults| !it.is_silent && !session.has_lost_bytes.load(Relaxed);
                _ = timeout(KEEPALIVE, session.faults.until(passes)).await;
            };
            tokio::select! {
                biased;
                () = session.faults.until(|faults| faults.cuts != cuts) => {}
                () = traffic => {}
            }
        }
    }

    async fn execute(&self, mut requests: impl AsyncBufRead + Unpin) -> io::Result<()> {
        loop {
            let command = read_command(&mut requests).await?;
            if !self.loses_bytes() {
                self.host.execute(self.id, &command);
            }
        }
    }

    async fn deliver(
        &self,
        mut replies: mpsc::UnboundedReceiver<(Instant, Vec<u8>)>,
        mut client: impl AsyncWrite + Unpin,
    ) -> io::Result<()> {
        while let Some((sent, bytes)) = replies.recv().await {
            while let delay = self.faults.read(|it| it.delay)
                && sent.elapsed() < delay
            {
                let changed = self.faults.until(|faults| faults.delay != delay);
                _ = timeout(delay.saturating_sub(sent.elapsed()), changed).await;
            }
            if !self.loses_bytes() {
                client.write_all(&bytes).await?;
            }
        }
        Ok(())
    }

    /// Decides the fate of bytes that are about to pass.
    fn loses_bytes(&self) -> bool {
        let is_silent = self.faults.read(|it| it.is_silent);
        self.has_lost_bytes.fetch_or(is_silent, Relaxed) || is_silent
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.host.close(self.id);
    }
}

/// Reads an array of strings, which is all that a client sends.
async fn read_command(requests: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Vec<Vec<u8>>> {
    let mut command = Vec::new();
    for _ in 0..read_length(requests).await? {
        let length = read_length(requests).await?;
        let mut word = vec![0; length + 2];
        requests.read_exact(&mut word).await?;
        word.truncate(length);
        command.push(word);
    }
    Ok(command)
}

async fn read_length(requests: &mut (impl AsyncBufRead + Unpin)) -> io::Result<usize> {
    let mut line = String::new();
    requests.read_line(&mut line).await?;
    let length = line.trim_end().get(1..).and_then(|it| it.parse().ok());
    length.ok_or(io::ErrorKind::UnexpectedEof.into())
}
