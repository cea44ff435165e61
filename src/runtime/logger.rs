//! Calls the application's `tracing` subscriber on behalf of the client's thread.
//!
//! A subscriber may block, on a full pipe or a locked stderr, and renewals must not wait for it. So
//! that thread hands its events to a second one, which starts when there is first something to log.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use tracing::level_filters::LevelFilter;
use tracing::{Dispatch, Level, Span, dispatcher};

/// Events beyond this many are dropped while the subscriber is behind.
const MAX_BACKLOG: usize = 10_000;
/// How long a client that stops waits for its last events to be written.
const LAST_FLUSH: Duration = Duration::from_millis(100);

type LogJob = Box<dyn FnOnce() + Send>;

thread_local! {
    static LOGGER: RefCell<Option<Logger>> = const { RefCell::new(None) };
}

struct Logger {
    jobs: Sender<LogJob>,
    backlog: Arc<AtomicUsize>,
    dropped: usize,
    /// Disconnects when the thread has done its last job.
    done: Receiver<()>,
}

impl Logger {
    fn start() -> Self {
        let ((jobs, inbound), (working, done)) = (channel::<LogJob>(), channel());
        let backlog = Arc::new(AtomicUsize::new(0));
        let left = backlog.clone();
        // Without the thread, jobs are dropped, which is all that could be done with them.
        let _ = std::thread::Builder::new()
            .name("leasehold-log".into())
            .spawn(move || {
                for job in inbound {
                    job();
                    left.fetch_sub(1, Relaxed);
                }
                drop(working);
            });
        Self {
            jobs,
            backlog,
            dropped: 0,
            done,
        }
    }

    fn push(&self, job: impl FnOnce() + Send + 'static) {
        self.backlog.fetch_add(1, Relaxed);
        let _ = self.jobs.send(Box::new(job));
    }
}

fn with_logger(act: impl FnOnce(&mut Logger)) {
    LOGGER.with_borrow_mut(|logger| act(logger.get_or_insert_with(Logger::start)));
}

fn is_enabled(level: Level) -> bool {
    level <= LevelFilter::current()
}

/// Logs something about the client as a whole. `event` is one call of `tracing`, at `level`.
pub(crate) fn log(level: Level, event: impl FnOnce() + Send + 'static) {
    if is_enabled(level) {
        write(dispatcher::get_default(Dispatch::clone), event);
    }
}

fn write(dispatch: Dispatch, event: impl FnOnce() + Send + 'static) {
    with_logger(|logger| {
        if logger.backlog.load(Relaxed) >= MAX_BACKLOG {
            logger.dropped += 1;
            return;
        }
        let dropped = std::mem::take(&mut logger.dropped);
        logger.push(move || {
            dispatcher::with_default(&dispatch, || {
                if dropped > 0 {
                    tracing::warn!(
                        dropped,
                        "events were dropped while the subscriber was behind"
                    );
                }
                event();
            });
        });
    });
}

/// Ends this thread's logger.
pub(super) fn flush() {
    if let Some(Logger { jobs, done, .. }) = LOGGER.take() {
        drop(jobs);
        let _ = done.recv_timeout(LAST_FLUSH);
    }
}

/// A claim's span and its caller's subscriber, which the client's thread would not otherwise have.
pub(super) struct Trace {
    span: Span,
    dispatch: Dispatch,
}

impl Trace {
    pub(super) fn under_caller(lock: &str) -> Self {
        Self {
            span: tracing::debug_span!("claim", lock).or_current(),
            dispatch: dispatcher::get_default(Dispatch::clone),
        }
    }

    /// As [`log`], inside the claim's span.
    pub(super) fn log(&self, level: Level, event: impl FnOnce() + Send + 'static) {
        if is_enabled(level) {
            let span = self.span.clone();
            write(self.dispatch.clone(), move || span.in_scope(event));
        }
    }

    /// Closing a span calls the subscriber too.
    pub(super) fn close(&mut self) {
        if !self.span.is_disabled() {
            let span = std::mem::replace(&mut self.span, Span::none());
            with_logger(|logger| logger.push(move || drop(span)));
        }
    }
}
