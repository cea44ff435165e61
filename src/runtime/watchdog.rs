//! The handle through which every other thread reaches the client's.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::clock::Clock;
use super::logger::Trace;
use super::metrics::Metrics;
use super::telemetry::Telemetry;
use super::thread::{Driver, ThreadCommand};
use super::transport::Transport;
use crate::engine::{Acquisition, Command, Engine, EngineOptions, LeaseState, LockOptions};
use crate::engine::{NewClaim, Release, Wait};
use crate::error::{Error, ErrorKind};
use crate::protocol::{Id, Op, Response};

/// The longest that dropping the last handle blocks.
const LAST_FLUSH: Duration = Duration::from_secs(1);

/// A client's thread. Dropping this flushes the pending releases and stops the thread.
#[derive(Debug)]
pub(crate) struct Watchdog {
    pub(crate) clock: Clock,
    /// The longest that a key may be given to live.
    pub(crate) max_ttl: Duration,
    metrics: Metrics,
    commands: mpsc::UnboundedSender<ThreadCommand>,
    next_id: AtomicU64,
    stopped: CancellationToken,
    /// Disconnects when the thread has stopped, for a waiter with no runtime.
    exited: Mutex<std::sync::mpsc::Receiver<()>>,
    thread: std::thread::ThreadId,
}

impl Watchdog {
    pub(crate) fn start(
        options: EngineOptions,
        transports: Vec<Box<dyn Transport>>,
        clock: Clock,
        metrics: Metrics,
    ) -> Result<Arc<Self>, Error> {
        let (commands, inbound) = mpsc::unbounded_channel();
        let (exit, exited) = std::sync::mpsc::channel();
        let stopped = CancellationToken::new();
        let signals = (stopped.clone().drop_guard(), exit);
        let max_ttl = (options.redlock.as_ref()).map_or(Duration::MAX, |it| it.max_ttl);
        let engine = Engine::new(options);
        let driver = Driver {
            engine,
            transports,
            clock,
        };
        let thread = driver.spawn(inbound, || drop(signals)).map_err(|error| {
            let cause = format!("cannot start the client's thread: {error}");
            let remedy = "raise the process's limits, or share one client";
            Error::new(ErrorKind::Unavailable, cause, remedy).caused_by(error)
        })?;
        Ok(Arc::new(Self {
            clock,
            max_ttl,
            metrics,
            commands,
            next_id: AtomicU64::new(1),
            stopped,
            exited: Mutex::new(exited),
            thread,
        }))
    }

    /// Makes a claim with options that have been checked. Dropping the future ends it.
    pub(crate) async fn acquire<T>(
        self: &Arc<Self>,
        options: &LockOptions,
        wait: Wait,
        guard: impl FnOnce(Arc<LeaseState>, ClaimHandle) -> T,
    ) -> Result<Acquisition<T>, Error> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let (answer_to, answer) = oneshot::channel();
        let telemetry = Telemetry(Trace::under_caller(options.name()), self.metrics);
        let claim = NewClaim {
            id,
            options: options.clone(),
            wait,
            answer_to,
        };
        self.send(Command::Acquire(Box::new((claim, telemetry))));
        let mut handle = ClaimHandle(self.clone(), Some(id));
        let closed = |_| Err(Error::closed().about(options.name()));
        let over = match answer.await.unwrap_or_else(closed) {
            Ok(Acquisition::Granted(lease)) => {
                return Ok(Acquisition::Granted(guard(lease, handle)));
            }
            Ok(Acquisition::Busy) => Ok(Acquisition::Busy),
            Ok(Acquisition::Unneeded(reply, sent)) => Ok(Acquisition::Unneeded(reply, sent)),
            Err(error) => Err(error),
        };
        handle.1 = None;
        over
    }

    pub(crate) async fn query(&self, op: Op) -> Result<Response, Error> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let (answer_to, answer) = oneshot::channel();
        self.send(Command::Query(id, Box::new(op), answer_to));
        answer.await.unwrap_or_else(|_| Err(Error::closed()))
    }

    /// Runs `work` on the client's thread, so that the caller needs no runtime. Dropping the future
    /// stops it.
    pub(crate) async fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Result<T, Error> {
        let (mut answer_to, answer) = oneshot::channel();
        let task = Box::pin(async move {
            tokio::select! {
                output = work => drop(answer_to.send(output)),
                () = answer_to.closed() => {}
            }
        });
        let _ = self.commands.send(ThreadCommand::Spawn(task));
        answer.await.map_err(|_| Error::closed())
    }

    /// Drops `work` once the `limit` has passed on the client's thread, so that the caller needs no
    /// timer. After a shutdown there is no limit.
    #[cfg(feature = "cache")]
    pub(crate) async fn timeout<T>(
        &self,
        limit: Option<Duration>,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let Some(limit) = limit else {
            return Some(work.await);
        };
        // Read here, since the work is polled first and may block.
        let (clock, ends) = (self.clock, self.clock.now() + limit);
        let timer = self.spawn(async move { tokio::time::sleep(ends.since(clock.now())).await });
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
    fn send(&self, command: Command<Telemetry>) {
        let _ = self.commands.send(ThreadCommand::Engine(command));
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.send(Command::Shutdown(LAST_FLUSH * 9 / 10));
        // A waker that owns the last handle may be dropped on the thread itself.
        if std::thread::current().id() != self.thread {
            let exited = self.exited.get_mut();
            let _ = (exited.unwrap_or_else(PoisonError::into_inner)).recv_timeout(LAST_FLUSH);
        }
    }
}

/// Ends a claim when it is dropped, unless that is over, and keeps the watchdog alive until then.
#[derive(Debug)]
pub(crate) struct ClaimHandle(Arc<Watchdog>, Option<Id>);

impl ClaimHandle {
    pub(crate) fn limits_changed(&self) {
        (self.1.iter()).for_each(|&id| self.0.send(Command::LimitsChanged(id)));
    }

    pub(crate) fn end(&mut self, release: Option<Release>) {
        if let Some(id) = self.1.take() {
            self.0.send(Command::End(id, release));
        }
    }
}

impl Drop for ClaimHandle {
    fn drop(&mut self) {
        self.end(None);
    }
}
