//! Runs the application's code on threads that can afford to have it block or panic.
//!
//! 1. While a job is queued, a thread that is not running one is on its way to it. So a job that
//!    blocks delays no other, until `MAX_THREADS` do.
//! 2. Each job stands for something that the application keeps, such as a future or a token, and
//!    that bounds the queue.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

const MAX_THREADS: usize = 512;
const MAX_IDLE_THREADS: usize = 4;
const KEEP_ALIVE: Duration = Duration::from_secs(1);
/// A client that seldom has a job keeps no thread for it. Threads wait for more work only once the
/// pool has started from none this often, each time within `KEEP_ALIVE` of the one before.
const FREQUENT_STARTS: usize = 64;

/// Runs the application's code, and stops its panic here. The panic hook has reported it.
pub(crate) fn contain(code: impl FnOnce()) {
    if let Err(payload) = catch_unwind(AssertUnwindSafe(code)) {
        // The payload is the application's too, and its drop can panic in turn.
        std::mem::forget(catch_unwind(AssertUnwindSafe(|| drop(payload))));
    }
}

#[derive(Default)]
pub(super) struct CallbackPool {
    state: Mutex<PoolState>,
    has_work: Condvar,
}

#[derive(Default)]
struct PoolState {
    jobs: VecDeque<Box<dyn FnOnce() + Send>>,
    threads: usize,
    /// The threads that are not running a job.
    idle: usize,
    recent_starts: usize,
    last_start: Option<Instant>,
    is_closed: bool,
}

impl CallbackPool {
    pub(super) fn run(self: &Arc<Self>, job: impl FnOnce() + Send + 'static) {
        let mut state = self.state();
        state.jobs.push_back(Box::new(job));
        self.find_thread(state);
    }

    /// Keeps no idle thread from now on. Later jobs still run.
    pub(super) fn close(&self) {
        self.state().is_closed = true;
        self.has_work.notify_all();
    }

    fn find_thread(self: &Arc<Self>, mut state: MutexGuard<'_, PoolState>) {
        if state.jobs.is_empty() {
            return;
        }
        if state.idle > 0 || state.threads >= MAX_THREADS {
            drop(state);
            return self.has_work.notify_one();
        }
        if state.threads == 0 {
            let previous = state.last_start.replace(Instant::now());
            let is_soon = previous.is_some_and(|it| it.elapsed() < KEEP_ALIVE);
            state.recent_starts = if is_soon { state.recent_starts + 1 } else { 1 };
        }
        (state.threads, state.idle) = (state.threads + 1, state.idle + 1);
        drop(state);
        let (pool, thread) = (self.clone(), std::thread::Builder::new());
        let thread = thread.name("leasehold-call".into());
        if thread.spawn(move || pool.work()).is_err() {
            self.work_without_thread();
        }
    }

    /// The process is out of threads. A signal that is never sent is worse than the risk of waiting.
    fn work_without_thread(&self) {
        let mut state = self.state();
        (state.threads, state.idle) = (state.threads - 1, state.idle - 1);
        if state.threads == 0 {
            let jobs = std::mem::take(&mut state.jobs);
            drop(state);
            jobs.into_iter().for_each(contain);
        }
    }

    fn work(self: Arc<Self>) {
        let (mut state, mut has_timed_out) = (self.state(), false);
        loop {
            if let Some(job) = state.jobs.pop_front() {
                state.idle -= 1;
                self.find_thread(state);
                contain(job);
                (state, has_timed_out) = (self.state(), false);
                state.idle += 1;
                continue;
            }
            let is_wanted = state.recent_starts > FREQUENT_STARTS && !state.is_closed;
            if has_timed_out || !is_wanted || state.idle > MAX_IDLE_THREADS {
                (state.threads, state.idle) = (state.threads - 1, state.idle - 1);
                return;
            }
            let waited = self.has_work.wait_timeout(state, KEEP_ALIVE);
            let (guard, wait) = waited.unwrap_or_else(PoisonError::into_inner);
            (state, has_timed_out) = (guard, wait.timed_out());
        }
    }

    fn state(&self) -> MutexGuard<'_, PoolState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
