//! The handle through which every other thread reaches the client's.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::clock::Clock;
use super::logger::Trace;
use super::metrics::Metrics;
use super::thread::{Command, Driver};
use super::transport::Transport;
use crate::engine::{AcquireResult, Acquisition, Engine, EngineOptions, LockOptions};
use crate::engine::{NewClaim, Release, Wait};
use crate::error::{Error, ErrorKind};
use crate::protocol::{Id, Op, Response};

/// The longest that dropping the last handle blocks.
const LAST_FLUSH: Duration = Duration::from_secs(1);

/// Dropping it flushes the pending releases and stops the thread.
#[derive(Debug)]
pub(crate) struct Watchdog {
    pub(crate) clock: Clock,
    /// The longest that a key may be given to live.
    pub(crate) max_ttl: Duration,
    commands: mpsc::UnboundedSender<Command>,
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
        let driver = Driver {
            engine: Engine::new(options),
            transports,
            clock,
            metrics,
        };
        let thread = driver.spawn(inbound, || drop(signals)).map_err(|error| {
            let cause = format!("cannot start the client's thread: {error}");
            let remedy = "raise the process's limits, or share one client";
            Error::new(ErrorKind::Unavailable, cause, remedy).caused_by(error)
        })?;
        Ok(Arc::new(Self {
            clock,
            max_ttl,
            commands,
            next_id: AtomicU64::new(1),
            stopped,
            exited: Mutex::new(exited),
            thread,
        }))
    }

    /// Makes a claim with options that have been checked. Dropping the future ends it.
    pub(crate) async fn acquire(
        self: &Arc<Self>,
        options: &LockOptions,
        wait: Wait,
    ) -> (ClaimHandle, AcquireResult) {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let ((answer_to, answer), trace) =
            (oneshot::channel(), Trace::under_caller(options.name()));
        let claim = NewClaim {
            id,
            options: options.clone(),
            wait,
            answer_to,
        };
        self.send(Command::Acquire(Box::new((claim, trace))));
        let mut handle = ClaimHandle(self.clone(), Some(id));
        let answer = (answer.await).unwrap_or_else(|_| Err(Error::closed().about(options.name())));
        // Any other answer has ended the claim.
        (handle.1).take_if(|_| !matches!(answer, Ok(Acquisition::Granted(_))));
        (handle, answer)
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
        self.send(Command::Spawn(Box::pin(async move {
            tokio::select! {
                output = work => drop(answer_to.send(output)),
                () = answer_to.closed() => {}
            }
        })));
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
    fn send(&self, command: Command) {
        let _ = self.commands.send(command);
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
    /// Tells the engine that the claim's lease has new limits.
    pub(crate) fn review(&self) {
        (self.1.iter()).for_each(|&id| self.0.send(Command::Review(id)));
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
