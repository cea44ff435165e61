//! The watchdog, which owns every claim of a client from its first request to its release.
//!
//! It runs on a thread of its own, so nothing that the application does to its runtime can delay a
//! renewal or a release. It also keeps every deadline, so the callers' futures need no timer.

mod claim;
mod errand;
mod gate;
mod query;
mod registry;
mod tenure;
mod term;
#[cfg(test)]
mod tests;
mod thread;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use scopeguard::ScopeGuard;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use self::claim::{NewClaim, Trace};
use self::registry::{Command, Registry};
use crate::protocol::{Id, Op, Reply};
use crate::transport::Transport;
use crate::{Error, ErrorKind, LossReason};

pub(crate) use claim::Wait;
pub(crate) use tenure::Tenure;
pub(crate) use term::{Spec, check_ttl};

/// The longest that dropping the last handle blocks.
const LAST_FLUSH: Duration = Duration::from_secs(1);

/// The handle to a watchdog. Dropping it flushes the pending releases and stops the thread.
#[derive(Debug)]
pub(crate) struct Watchdog {
    commands: mpsc::UnboundedSender<Command>,
    next_id: AtomicU64,
    stopped: CancellationToken,
    /// Disconnects when the thread has stopped, for a waiter with no runtime.
    exited: Mutex<std::sync::mpsc::Receiver<()>>,
    thread: std::thread::ThreadId,
}

/// Ends a claim when it is dropped, and keeps the watchdog alive until then.
type Tether = ScopeGuard<(Arc<Watchdog>, Id), fn((Arc<Watchdog>, Id))>;

/// A grant, held until this is released or dropped.
pub(crate) struct Hold {
    /// Dropped first, so that the lease has ended before the key can go.
    tenure: ScopeGuard<Arc<Tenure>, fn(Arc<Tenure>)>,
    tether: Tether,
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
        let registry = Registry::new(transport, request_timeout);
        let thread = thread::spawn(registry, inbound, || drop(signals)).map_err(|error| {
            let cause = format!("cannot start the client's thread: {error}");
            let remedy = "raise the process's limits, or share one client";
            Error::new(ErrorKind::Unavailable, cause, remedy).caused_by(error)
        })?;
        Ok(Arc::new(Self {
            commands,
            next_id: AtomicU64::new(1),
            stopped,
            exited: Mutex::new(exited),
            thread: thread.thread().id(),
        }))
    }

    /// Takes a lock, or gives `None` if it stayed busy. Dropping the future ends the claim.
    pub(crate) async fn claim(
        self: &Arc<Self>,
        spec: &Spec,
        wait: Wait,
    ) -> Result<Option<Hold>, Error> {
        spec.check()?;
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let (seeker, answer) = oneshot::channel();
        self.send(Command::Claim(Box::new(NewClaim {
            id,
            spec: spec.clone(),
            wait,
            seeker,
            trace: Trace::under_caller(spec),
        })));
        let tether: Tether = scopeguard::guard((self.clone(), id), |(watchdog, id)| {
            watchdog.send(Command::End(id, None));
        });
        let closed = |_| Err(Error::closed().about(spec.name()));
        match answer.await.unwrap_or_else(closed) {
            Ok(Some(tenure)) => Ok(Some(Hold {
                tenure: scopeguard::guard(tenure, |tenure| _ = tenure.release()),
                tether,
            })),
            over => {
                ScopeGuard::into_inner(tether);
                over.map(|_| None)
            }
        }
    }

    pub(crate) async fn query(&self, op: Op) -> Result<Reply, Error> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let (asker, answer) = oneshot::channel();
        self.send(Command::Query(id, Box::new(op), asker));
        answer.await.unwrap_or_else(|_| Err(Error::closed()))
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

impl Hold {
    pub(crate) fn tenure(&self) -> &Arc<Tenure> {
        &self.tenure
    }

    pub(crate) async fn release(self) -> Result<(), Error> {
        let tenure = ScopeGuard::into_inner(self.tenure);
        let reason = tenure.release();
        let (watchdog, id) = ScopeGuard::into_inner(self.tether);
        let (releaser, answer) = oneshot::channel();
        watchdog.send(Command::End(id, Some(releaser)));
        match reason {
            LossReason::Released => {
                let closed = |_| Err(Error::closed().about(tenure.key.name()));
                return answer.await.unwrap_or_else(closed);
            }
            // The server is out of reach or the key is gone, so there is nothing to wait for.
            LossReason::Expired | LossReason::Vanished => {}
            _ => _ = answer.await,
        }
        Err(tenure.error(reason))
    }
}
