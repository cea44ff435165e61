//! The watchdog, which owns every claim of a client from its first request to its release.
//!
//! It runs on a thread of its own, so nothing that the application does to its runtime can delay a
//! renewal or a release. It also keeps every deadline, so the callers' futures need no timer.

mod claim;
mod deadline;
mod gate;
mod hold;
mod lease;
mod pending;
mod query;
mod registry;
mod spin;
#[cfg(test)]
mod tests;
mod thread;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use scopeguard::ScopeGuard;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use self::claim::NewClaim;
use self::registry::{Command, Registry};
use crate::logger::Trace;
use crate::net::Transport;
use crate::protocol::{Op, Response};
use crate::{Error, ErrorKind};

pub(crate) use claim::{Acquisition, Wait};
pub(crate) use deadline::{LockOptions, check_ttl};
pub(crate) use hold::RawGuard;
pub(crate) use lease::LeaseState;

/// The longest that dropping the last handle blocks.
const LAST_FLUSH: Duration = Duration::from_secs(1);

/// The handle to a watchdog. Dropping it flushes the pending releases and stops the thread.
#[derive(Debug)]
pub(crate) struct Watchdog {
    commands: mpsc::UnboundedSender<Command>,
    next_id: AtomicU64,
    longest_lease: Duration,
    stopped: CancellationToken,
    /// Disconnects when the thread has stopped, for a waiter with no runtime.
    exited: Mutex<std::sync::mpsc::Receiver<()>>,
    thread: std::thread::ThreadId,
}

impl Watchdog {
    pub(crate) fn start(
        transport: Box<dyn Transport>,
        request_timeout: Duration,
    ) -> Result<Arc<Self>, Error> {
        let (commands, inbound) = mpsc::unbounded_channel();
        let (exit, exited) = std::sync::mpsc::channel();
        let stopped = CancellationToken::new();
        let signals = (stopped.clone().drop_guard(), exit);
        let longest_lease = transport.longest_lease();
        let registry = Registry::new(transport, request_timeout);
        let spawned = thread::spawn(registry, inbound, || drop(signals));
        let thread = spawned.map_err(|error| {
            let cause = format!("cannot start the client's thread: {error}");
            let remedy = "raise the process's limits, or share one client";
            Error::new(ErrorKind::Unavailable, cause, remedy).caused_by(error)
        })?;
        Ok(Arc::new(Self {
            commands,
            next_id: AtomicU64::new(1),
            longest_lease,
            stopped,
            exited: Mutex::new(exited),
            thread,
        }))
    }

    /// Asks for a lock. Dropping the future ends the claim.
    pub(crate) async fn claim(
        self: &Arc<Self>,
        options: &LockOptions,
        wait: Wait,
    ) -> Result<Acquisition<RawGuard>, Error> {
        options.check()?;
        options.check_within(self.longest_lease)?;
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let (answer_to, answer) = oneshot::channel();
        self.send(Command::Claim(Box::new(NewClaim {
            id,
            options: options.clone(),
            wait,
            answer_to,
            trace: Trace::under_caller(options.name()),
        })));
        let tether = hold::tether(self.clone(), id);
        let closed = |_| Err(Error::closed().about(options.name()));
        let over = match answer.await.unwrap_or_else(closed) {
            Ok(Acquisition::Granted(tenure)) => {
                return Ok(Acquisition::Granted(RawGuard::new(tenure, tether, options)));
            }
            Ok(Acquisition::Busy) => Ok(Acquisition::Busy),
            Ok(Acquisition::Cached { entry, sent }) => Ok(Acquisition::Cached { entry, sent }),
            Err(error) => Err(error),
        };
        ScopeGuard::into_inner(tether);
        over
    }

    /// As [`Self::claim`], for a lock that is not a cache's: `None` if it stayed busy.
    pub(crate) async fn lock(
        self: &Arc<Self>,
        options: &LockOptions,
        wait: Wait,
    ) -> Result<Option<RawGuard>, Error> {
        self.claim(options, wait).await.map(Acquisition::granted)
    }

    pub(crate) async fn query(&self, op: Op) -> Result<Response, Error> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let (asker, answer) = oneshot::channel();
        self.send(Command::Query(id, Box::new(op), asker));
        answer.await.unwrap_or_else(|_| Err(Error::closed()))
    }

    /// Runs `work` on the client's thread, so that the caller needs no runtime. Dropping the future
    /// stops it.
    pub(crate) async fn host<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Result<T, Error> {
        let (mut asker, answer) = oneshot::channel();
        self.send(Command::Host(Box::pin(async move {
            tokio::select! {
                output = work => drop(asker.send(output)),
                () = asker.closed() => {}
            }
        })));
        answer.await.map_err(|_| Error::closed())
    }

    /// Drops `work` once the `limit` has passed on the watchdog's timer, so that the caller needs
    /// none. After a shutdown there is no limit.
    #[cfg(feature = "cache")]
    pub(crate) async fn within<T>(
        &self,
        limit: Option<Duration>,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        use crate::time::Time;

        let Some(limit) = limit else {
            return Some(work.await);
        };
        // Read here, since the work is polled first and may block.
        let ends = Time::now() + limit;
        let timer = self.host(async move { tokio::time::sleep(ends.since(Time::now())).await });
        tokio::select! {
            biased;
            output = work => Some(output),
            Ok(()) = timer => None,
        }
    }

    pub(crate) async fn shutdown(&self) {
        self.send(Command::Shutdown(Duration::MAX));
        self.stopped.cancelled().await;
    }

    /// A command for a thread that has stopped is dropped, which its listener hears as `Closed`.
    fn send(&self, command: Command) {
        let _ = self.commands.send(command);
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.send(Command::Shutdown(LAST_FLUSH * 9 / 10));
        // A waker that owns the last handle may be dropped on the thread itself.
        if std::thread::current().id() != self.thread {
            let exited = self
                .exited
                .get_mut()
                .unwrap_or_else(PoisonError::into_inner);
            let _ = exited.recv_timeout(LAST_FLUSH);
        }
    }
}
