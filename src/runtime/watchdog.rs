//! The handle through which every other thread reaches the client's.

use std::fmt;
use std::num::NonZero;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::oneshot::error::RecvError;
use tokio::sync::{mpsc, oneshot};
use tracing::Level;

use super::clock::Clock;
use super::driver::{Driver, ThreadCommand};
use super::listeners::{Listener, Topic};
use super::logger::Trace;
use super::metrics::Metrics;
use super::shortcut::SharedDriver;
use super::state::ThreadState;
use super::telemetry::{Reporter, Telemetry};
use super::thread::ClientTask;
use super::transport::Transport;
use crate::engine::{Acquisition, Command, EngineOptions, LeaseState, LockOptions};
use crate::engine::{NewClaim, NewGuarded, Release, Wait};
use crate::error::{Error, ErrorKind};
use crate::protocol::{GuardedCommands, Id, Key, Op, Response};
use crate::reply::Reply;
use crate::time::Time;

/// The longest that dropping the last handle blocks.
const LAST_FLUSH: Duration = Duration::from_secs(1);

type QueryAnswer = oneshot::Receiver<Result<Response, Error>>;

/// A client's thread. Dropping the one that [`start`](Self::start) made flushes the pending releases
/// and stops the thread.
pub(crate) struct Watchdog {
    /// The longest that a key may be given to live.
    pub(crate) max_ttl: Duration,
    pub(crate) is_quorum: bool,
    pub(crate) state: Arc<ThreadState>,
    reporter: Reporter,
    commands: mpsc::UnboundedSender<ThreadCommand>,
    driver: Arc<SharedDriver>,
    next_id: Arc<AtomicU64>,
    role: HandleRole,
}

enum HandleRole {
    Owner {
        /// Disconnects when the thread has stopped, for a waiter with no runtime.
        exited: Mutex<std::sync::mpsc::Receiver<()>>,
    },
    /// It is used on the client's thread, so it logs as its maker would, and records no metrics itself.
    Background(AssertUnwindSafe<Trace>),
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
        let cannot_start = |error| {
            let cause = format!("cannot start the client's thread: {error}");
            let remedy = "raise the process's limits, or share one client";
            Error::new(ErrorKind::Unavailable, cause, remedy).caused_by(error)
        };
        let state = Arc::new(ThreadState::new(clock).map_err(cannot_start)?);
        let reporter = Reporter::new(metrics, &state);
        let max_ttl = (options.redlock.as_ref()).map_or(Duration::MAX, |it| it.max_ttl);
        let is_quorum = options.redlock.is_some();
        let driver = Driver::new(options, transports, inbound, state.clone());
        let driver = Arc::new(SharedDriver::new(driver));
        let task = ClientTask {
            driver: driver.clone(),
            state: state.clone(),
            reporter: reporter.clone(),
        };
        match state.clock.runtime() {
            None => task.spawn(exit).map_err(cannot_start)?,
            Some(runtime) => task.spawn_task(runtime),
        }
        Ok(Arc::new(Self {
            max_ttl,
            state,
            reporter,
            commands,
            driver,
            is_quorum,
            next_id: Arc::new(AtomicU64::new(1)),
            role: HandleRole::Owner {
                exited: Mutex::new(exited),
            },
        }))
    }

    /// A handle for work on the client's thread, which does not keep that running.
    pub(crate) fn background(&self) -> Arc<Self> {
        Arc::new(Self {
            state: self.state.clone(),
            reporter: self.reporter.clone(),
            commands: self.commands.clone(),
            driver: self.driver.clone(),
            next_id: self.next_id.clone(),
            role: HandleRole::Background(AssertUnwindSafe(Trace::of_client())),
            ..*self
        })
    }

    fn background_trace(&self) -> Option<&Trace> {
        match &self.role {
            HandleRole::Owner { .. } => None,
            HandleRole::Background(trace) => Some(trace),
        }
    }

    /// Logs for work on the client's thread. `event` is one call of `tracing::warn`.
    pub(crate) fn warn(&self, event: impl FnOnce() + Send + 'static) {
        match self.background_trace() {
            Some(trace) => trace.log(Level::WARN, event),
            None => event(),
        }
    }

    pub(crate) fn now(&self) -> Time {
        self.state.clock.now()
    }

    /// Makes a claim with options that have been checked. Dropping the future ends it.
    pub(crate) async fn acquire<T>(
        self: &Arc<Self>,
        options: &Arc<LockOptions>,
        wait: Wait,
        guard: impl FnOnce(Arc<LeaseState>, ClaimHandle) -> T,
    ) -> Result<Acquisition<T>, Error> {
        self.check_process()
            .map_err(|it| it.about(options.name()))?;
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let (answer_to, answer) = oneshot::channel();
        let telemetry = self
            .reporter
            .observer(id, options.name(), self.background_trace());
        let claim = NewClaim {
            id,
            options: options.clone(),
            wait,
            answer_to,
        };
        self.call(Command::Acquire(claim, telemetry));
        // Dropped after the receiver, so that a claim whose end overtakes it finds nobody listening.
        let mut handle = ClaimHandle(self.clone(), NonZero::new(id));
        let answer = self.receive(answer, Some(id)).await;
        let over = match answer.unwrap_or_else(|it| Err(it.about(options.name()))) {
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
        self.finish_query(&mut self.start_query(op)).await
    }

    pub(crate) fn start_query(&self, op: Op) -> QueryAnswer {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let (answer_to, answer) = oneshot::channel();
        self.call(Command::Query(id, Box::new(op), answer_to));
        answer
    }

    pub(crate) async fn finish_query(&self, answer: &mut QueryAnswer) -> Result<Response, Error> {
        self.receive(answer, None).await?
    }

    pub(crate) async fn guarded(
        &self,
        lease: Arc<LeaseState>,
        commands: Arc<GuardedCommands>,
    ) -> Result<Vec<Reply>, Error> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let (answer_to, answer) = oneshot::channel();
        let call = NewGuarded {
            id,
            lease,
            commands,
            answer_to,
        };
        self.call(Command::Guarded(Box::new(call)));
        let stopped = |error: Error| Error::outcome_unknown(error.cause_text());
        self.receive(answer, None).await.map_err(stopped)?
    }

    /// Runs `work` on the client's thread, so that the caller needs no runtime. Dropping the future
    /// stops it.
    pub(crate) async fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Result<T, Error> {
        let (mut answer_to, answer) = oneshot::channel();
        self.detach(async move {
            tokio::select! {
                biased;
                () = answer_to.closed() => {}
                output = work => drop(answer_to.send(output)),
            }
        });
        // Dropping the receiver wakes the task.
        let mut answer = scopeguard::guard(answer, |answer| {
            if self.state.is_forked() {
                std::mem::forget(answer);
            }
        });
        self.receive(&mut *answer, None).await
    }

    /// Runs `work` on the client's thread, until it ends or the client does.
    pub(crate) fn detach(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.send_to_thread(ThreadCommand::Spawn(Box::pin(work)));
    }

    /// Starts to listen to a topic, which is about `key`.
    pub(crate) fn listen(self: &Arc<Self>, topic: Topic, key: Key) -> Listening {
        let listening = Listening(self.clone(), Listener::new(topic, key));
        listening.refresh();
        listening
    }

    /// Waits on the client's thread, from this call on, so that the caller needs no timer.
    pub(crate) fn sleep(&self, time: Duration) -> impl Future<Output = Result<(), Error>> {
        let (clock, ends) = (self.state.clock.clone(), self.now() + time);
        self.spawn(async move { tokio::time::sleep(ends.since(clock.now())).await })
    }

    /// Counts keys that a cache was asked for.
    #[cfg(feature = "cache")]
    #[cfg_attr(not(feature = "metrics"), allow(unused_variables))]
    pub(crate) fn report_cache_requests(
        &self,
        cache: &Arc<str>,
        outcome: &'static str,
        keys: usize,
    ) {
        #[cfg(feature = "metrics")]
        {
            self.reporter.samples.descriptions.give();
            super::metrics::count_cache_requests(cache, outcome, keys);
        }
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
        // Made here, since the work is polled first and may block.
        let timer = self.sleep(limit);
        tokio::select! {
            biased;
            output = work => Some(output),
            Ok(()) = timer => None,
        }
    }

    pub(crate) async fn shutdown(&self) {
        self.send(Command::Shutdown(Duration::MAX));
        if !self.state.is_forked() {
            self.state.wait(pin!(self.state.stopped.cancelled())).await;
        }
    }

    /// Fails in a child of the process that made the client.
    pub(crate) fn check_process(&self) -> Result<(), Error> {
        match self.state.is_forked() {
            true => Err(Error::forked()),
            false => Ok(()),
        }
    }

    /// Waits for the thread's answer to a command, which may be about a `claim`.
    async fn receive<T>(
        &self,
        answer: impl Future<Output = Result<T, RecvError>> + Unpin,
        claim: Option<Id>,
    ) -> Result<T, Error> {
        let Some(Ok(answer)) = self.state.wait(answer).await else {
            return Err(Box::pin(self.why_closed()).await);
        };
        if let (Some(id), HandleRole::Owner { .. }) = (claim, &self.role) {
            self.reporter.answered(id);
        }
        Ok(answer)
    }

    async fn why_closed(&self) -> Error {
        // A panic drops the answers in its way before it is caught, and later commands after that.
        let (reached, has_reached) = oneshot::channel::<()>();
        self.send_to_thread(ThreadCommand::Run(Box::new(|| drop(reached))));
        self.state.wait(has_reached).await;
        let closed = || match self.state.clock.runtime() {
            Some(_) => Error::closed_or_orphaned(),
            None => Error::closed(),
        };
        self.state.failure().unwrap_or_else(closed)
    }

    fn call(&self, command: Command<Telemetry>) {
        if let Some(command) = self.apply_here(command) {
            self.send_to_thread(ThreadCommand::Call(self.now(), command));
        }
    }

    /// Gives the command back if it is for the client's thread.
    fn apply_here(&self, command: Command<Telemetry>) -> Option<Command<Telemetry>> {
        match self.background_trace().is_none() && !self.state.is_forked() {
            true => self.driver.apply(command),
            false => Some(command),
        }
    }

    fn send(&self, command: Command<Telemetry>) {
        self.send_to_thread(ThreadCommand::Engine(command));
    }

    /// A command for a thread that is not there is dropped, which its listener hears as `Closed`.
    fn send_to_thread(&self, command: ThreadCommand) {
        if !self.state.is_forked() {
            let _ = self.commands.send(command);
            self.driver.rouse();
        }
    }

    #[cfg(test)]
    pub(crate) fn panic(&self, message: &'static str) {
        self.send_to_thread(ThreadCommand::Run(Box::new(move || panic!("{message}"))));
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        if self.state.is_forked() {
            // Dropping the last sender would wake the parent's thread.
            return std::mem::forget(self.commands.clone());
        }
        let HandleRole::Owner { exited } = &self.role else {
            return;
        };
        self.send(Command::Shutdown(LAST_FLUSH * 9 / 10));
        // Work that was spawned on the thread may own the last handle.
        if (self.driver.thread.get()).is_some_and(|it| it.id() != std::thread::current().id()) {
            let _ =
                (exited.lock().unwrap_or_else(PoisonError::into_inner)).recv_timeout(LAST_FLUSH);
        }
    }
}

impl fmt::Debug for Watchdog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Watchdog").field(&self.state).finish()
    }
}

/// Ends a claim when it is dropped, unless that is over, and keeps the watchdog alive until then.
#[derive(Debug)]
pub(crate) struct ClaimHandle(Arc<Watchdog>, Option<NonZero<Id>>);

impl ClaimHandle {
    /// Makes it keep another handle of the same thread.
    pub(crate) fn move_to(&mut self, watchdog: &Arc<Watchdog>) {
        self.0 = watchdog.clone();
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.1.is_none()
    }

    pub(crate) fn limits_changed(&self) {
        (self.1.iter()).for_each(|&id| self.0.send(Command::LimitsChanged(id.get())));
    }

    /// Ends the claim at once. The future says how its release went.
    pub(crate) fn release(
        &mut self,
        with_write: Option<Box<Op>>,
    ) -> impl Future<Output = Result<Result<(), Error>, Error>> {
        let (id, (answer_to, answer)) = (self.1.map(NonZero::get), oneshot::channel());
        self.end(Some(Release {
            answer_to,
            with_write,
        }));
        self.0.receive(answer, id)
    }

    fn end(&mut self, release: Option<Release>) {
        if let Some(id) = self.1.take() {
            let unapplied = self.0.apply_here(Command::End(id.get(), release));
            unapplied.into_iter().for_each(|it| self.0.send(it));
        }
    }
}

impl Drop for ClaimHandle {
    fn drop(&mut self) {
        self.end(None);
    }
}

/// Hears of a topic's messages until it is dropped.
pub(crate) struct Listening(Arc<Watchdog>, Arc<Listener>);

impl Listening {
    /// Has the subscription follow its key to another server, and brings [`Self::hears`] up to date.
    pub(crate) fn refresh(&self) {
        self.0
            .send_to_thread(ThreadCommand::Listen(self.1.clone(), true));
    }

    pub(crate) fn hears(&self) -> bool {
        self.1.hears()
    }

    /// Waits until a message has come since the last wait, or may have been missed.
    pub(crate) async fn news(&self) {
        self.1.news.notified().await;
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        self.0
            .send_to_thread(ThreadCommand::Listen(self.1.clone(), false));
    }
}
