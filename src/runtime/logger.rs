//! Calls the application's `tracing` subscriber on behalf of the client's thread.
//!
//! A subscriber may block, on a full pipe or a locked stderr, or panic, and renewals must not suffer.
//! So that thread hands its events to a second one, which starts when there is first something to
//! log. Cloning or dropping a span runs a subscriber's code too, and so can dropping a `Dispatch`.

use std::cell::RefCell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tracing::dispatcher::{self, DefaultGuard, WeakDispatch};
use tracing::level_filters::LevelFilter;
use tracing::subscriber::NoSubscriber;
use tracing::{Dispatch, Level, Span};

use super::pool::contain;

/// While this many jobs wait for the subscriber, events are dropped and new claims get no span. Only
/// the spans of claims that were open by then can still join the backlog.
const MAX_BACKLOG: usize = 10_000;
/// How long a client that stops waits for its last events to be written.
const LAST_FLUSH: Duration = Duration::from_millis(100);

/// Where `tracing` keeps the default of a thread that has set none. That one is never dropped.
static GLOBAL_ADDRESS: AtomicUsize = AtomicUsize::new(0);

type LogJob = Box<dyn FnOnce() + Send>;

thread_local! {
    static LOGGER: RefCell<Option<SharedLogger>> = const { RefCell::new(None) };
}

/// How many jobs wait for one client's logging thread.
#[derive(Clone, Debug, Default)]
pub(super) struct LogBacklog(Arc<AtomicUsize>);

impl LogBacklog {
    fn is_full(&self) -> bool {
        self.0.load(Relaxed) >= MAX_BACKLOG
    }
}

struct Logger {
    /// Where the events about the client as a whole go.
    client: LogTarget,
    backlog: LogBacklog,
    dropped: usize,
    /// The thread's jobs, and a channel that disconnects when it has done the last.
    thread: Option<(Sender<LogJob>, Receiver<()>)>,
}

impl Logger {
    fn start_thread(&self) -> Option<(Sender<LogJob>, Receiver<()>)> {
        let ((jobs, inbound), (working, done)) = (channel::<LogJob>(), channel());
        let backlog = self.backlog.clone();
        let thread = std::thread::Builder::new().name("leasehold-log".into());
        let started = thread.spawn(move || {
            find_global();
            for job in inbound {
                contain(job);
                backlog.0.fetch_sub(1, Relaxed);
            }
            drop(working);
        });
        started.ok().map(|_| (jobs, done))
    }

    /// Gives the job back if the process is out of threads.
    fn push(&mut self, job: LogJob) -> Result<(), LogJob> {
        self.thread = self.thread.take().or_else(|| self.start_thread());
        let Some((jobs, _)) = &self.thread else {
            return Err(job);
        };
        self.backlog.0.fetch_add(1, Relaxed);
        jobs.send(job).map_err(|unsent| unsent.0)
    }

    fn write(&mut self, target: LogTarget, event: impl FnOnce() + Send + 'static) {
        let dropped = self.dropped;
        let job = move || {
            if dropped > 0 {
                let message = "events were dropped while the subscriber was behind";
                target.call(|| tracing::warn!(dropped, "{message}"));
            }
            target.call(event);
        };
        let is_queued = !self.backlog.is_full() && self.push(Box::new(job)).is_ok();
        self.dropped = if is_queued { 0 } else { dropped + 1 };
    }
}

/// A client's logger, for the threads that take its turns.
#[derive(Clone)]
pub(super) struct SharedLogger(Arc<Mutex<Logger>>);

impl SharedLogger {
    pub(super) fn of_this_thread() -> Option<Self> {
        LOGGER.try_with(|logger| logger.borrow().clone()).ok()?
    }

    /// Has this thread log as the client's does, until the result is dropped. One that is exiting cannot.
    pub(super) fn enter(&self) -> Option<impl Sized + use<>> {
        let before = LOGGER.try_with(|it| it.replace(Some(self.clone()))).ok()?;
        Some(scopeguard::guard(before, |before| LOGGER.set(before)))
    }

    fn lock(&self) -> MutexGuard<'_, Logger> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn with_logger(act: impl FnOnce(&mut Logger)) {
    let _ = LOGGER.try_with(|logger| logger.borrow().as_ref().map(|it| act(&mut it.lock())));
}

fn is_enabled(level: Level) -> bool {
    level <= LevelFilter::current()
}

fn address(dispatch: &Dispatch) -> usize {
    std::ptr::from_ref(dispatch).addr()
}

/// To be called on a thread that has set no default.
fn find_global() {
    GLOBAL_ADDRESS.store(dispatcher::get_default(address), Relaxed);
}

/// Makes this a client's thread, whose [`log`] goes to `client`. Dropping the result flushes it.
pub(super) fn install(client: Trace, backlog: LogBacklog) -> impl Sized {
    find_global();
    let logger = Logger {
        client: client.0.clone(),
        backlog,
        dropped: 0,
        thread: None,
    };
    LOGGER.set(Some(SharedLogger(Arc::new(Mutex::new(logger)))));
    scopeguard::guard(client, |client| {
        with_logger(|logger| logger.client = LogTarget::Global);
        drop(client);
        if let Some((jobs, done)) = LOGGER.take().and_then(|logger| logger.lock().thread.take()) {
            drop(jobs);
            let _ = done.recv_timeout(LAST_FLUSH);
        }
    })
}

/// Keeps the global subscriber from hearing what a dependency such as rustls logs on this thread.
///
/// It waits until there is a subscriber, since a default turns off `tracing`'s fallback to `log`.
/// Under `tokio_unstable`, tokio's own spans would be disabled here for the whole process.
#[allow(unexpected_cfgs)]
pub(super) fn mute_dependencies() -> Option<DefaultGuard> {
    (is_enabled(Level::ERROR) && !cfg!(tokio_unstable)).then(|| {
        find_global();
        dispatcher::set_default(&Dispatch::none())
    })
}

/// Logs something about the client as a whole. `event` is one call of `tracing`, at `level`.
pub(crate) fn log(level: Level, event: impl FnOnce() + Send + 'static) {
    write(level, None, event);
}

/// A client that is a task of the application's has no logger, and calls the subscriber itself.
fn write(level: Level, target: Option<&LogTarget>, event: impl FnOnce() + Send + 'static) {
    if !is_enabled(level) {
        return;
    }
    let mut unsent = Some(event);
    with_logger(|logger| {
        if let Some(event) = unsent.take() {
            logger.write(target.unwrap_or(&logger.client).clone(), event);
        }
    });
    if let Some(event) = unsent {
        target.unwrap_or(&LogTarget::Global).call(event);
    }
}

/// Cloning this runs no code of the subscriber's, and nor does dropping it before its [`Trace`].
#[derive(Clone)]
enum LogTarget {
    Global,
    Scoped(Arc<LogScope>),
}

enum LogScope {
    Open(Span, Dispatch),
    /// A subscriber that was behind, and so is owed no closing.
    Weak(WeakDispatch),
}

impl LogTarget {
    fn call(&self, event: impl FnOnce()) {
        let Self::Scoped(scope) = self else {
            return contain(event);
        };
        match &**scope {
            LogScope::Weak(weak) => {
                if let Some(dispatch) = weak.upgrade() {
                    dispatcher::with_default(&dispatch, || contain(event));
                }
            }
            // A guard would exit the span during a panic, where a second one aborts the process.
            LogScope::Open(span, dispatch) => dispatcher::with_default(dispatch, || {
                contain(|| _ = span.with_subscriber(|(id, it)| it.enter(id)));
                contain(event);
                contain(|| _ = span.with_subscriber(|(id, it)| it.exit(id)));
            }),
        }
    }
}

/// A caller's subscriber and span, which the client's thread would not otherwise have.
#[derive(Clone)]
pub(super) struct Trace(LogTarget);

impl Trace {
    pub(super) fn of_client() -> Self {
        Self::new(Span::none())
    }

    pub(super) fn of_claim(lock: &str, backlog: &LogBacklog) -> Self {
        match backlog.is_full() {
            true => {
                let weak = LogScope::Weak(dispatcher::get_default(Dispatch::downgrade));
                Self(LogTarget::Scoped(Arc::new(weak)))
            }
            false => Self::new(tracing::debug_span!("claim", lock).or_current()),
        }
    }

    fn new(span: Span) -> Self {
        let is_global = |it: &Dispatch| address(it) == GLOBAL_ADDRESS.load(Relaxed);
        if span.is_disabled() && dispatcher::get_default(is_global) {
            return Self(LogTarget::Global);
        }
        let dispatch = dispatcher::get_default(Dispatch::clone);
        if span.is_disabled() && !is_enabled(Level::ERROR) && dispatch.is::<NoSubscriber>() {
            return Self(LogTarget::Global);
        }
        Self(LogTarget::Scoped(Arc::new(LogScope::Open(span, dispatch))))
    }

    /// As [`log`], inside the span.
    pub(super) fn log(&self, level: Level, event: impl FnOnce() + Send + 'static) {
        write(level, Some(&self.0), event);
    }
}

impl Drop for Trace {
    /// Closes the span after its events, and under its own subscriber: a registry closes the span's
    /// parent through the default one.
    fn drop(&mut self) {
        let LogTarget::Scoped(scope) = std::mem::replace(&mut self.0, LogTarget::Global) else {
            return;
        };
        let LogScope::Open(_, dispatch) = &*scope else {
            return;
        };
        let dispatch = dispatch.clone();
        let close: LogJob = Box::new(move || {
            dispatcher::with_default(&dispatch, || contain(|| drop(scope)));
        });
        let mut unsent = Some(close);
        with_logger(|logger| unsent = unsent.take().and_then(|job| logger.push(job).err()));
        unsent.into_iter().for_each(contain);
    }
}
