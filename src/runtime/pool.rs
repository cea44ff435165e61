//! Runs the application's code on threads that can afford to have it block or panic.
//!
//! 1. One thread runs the jobs in turn. While any are queued another watches, and joins in once it
//!    has seen one wait for `STALL`. So jobs that are slow or block bring a further thread that often,
//!    up to `MAX_THREADS`.
//! 2. Each job stands for something that the application keeps, such as a future or a token, and
//!    that bounds the queue.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

const MAX_THREADS: usize = 512;
const MAX_IDLE_THREADS: usize = 4;
const STALL: Duration = Duration::from_millis(2);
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
    /// Jobs run on the caller's thread, since a paused clock would not wait for another.
    is_inline: bool,
}

#[derive(Default)]
struct PoolState {
    jobs: VecDeque<(Instant, Box<dyn FnOnce() + Send>)>,
    threads: usize,
    /// The threads that are not running a job.
    idle: usize,
    /// One of those has been woken or spawned, and has yet to look at the jobs.
    is_summoned: bool,
    /// How many of them will look again within `STALL`.
    watching: usize,
    recent_starts: usize,
    last_start: Option<Instant>,
    is_closed: bool,
}

impl CallbackPool {
    pub(super) fn new(is_inline: bool) -> Arc<Self> {
        Arc::new(Self {
            is_inline,
            ..Self::default()
        })
    }

    pub(super) fn run(self: &Arc<Self>, job: impl FnOnce() + Send + 'static) {
        if self.is_inline {
            return contain(job);
        }
        let mut state = self.state();
        state.jobs.push_back((Instant::now(), Box::new(job)));
        self.find_thread(state);
    }

    /// Keeps no idle thread from now on. Later jobs still run.
    pub(super) fn close(&self) {
        self.state().is_closed = true;
        self.has_work.notify_all();
    }

    fn find_thread(self: &Arc<Self>, mut state: MutexGuard<'_, PoolState>) {
        let is_watched = state.watching > 0 && state.idle < state.threads;
        if state.jobs.is_empty() || state.is_summoned || is_watched {
            return;
        }
        if state.idle == 0 && state.threads >= MAX_THREADS {
            return;
        }
        state.is_summoned = true;
        if state.idle > 0 {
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
        (state.threads, state.idle, state.is_summoned) = (state.threads - 1, state.idle - 1, false);
        if state.threads == 0 {
            let jobs = std::mem::take(&mut state.jobs);
            drop(state);
            jobs.into_iter().for_each(|(_, job)| contain(job));
        }
    }

    fn work(self: Arc<Self>) {
        let (mut state, mut has_timed_out, mut has_watched) = (self.state(), false, false);
        loop {
            state.is_summoned = false;
            let is_stalled = state.jobs.front().is_some_and(|it| it.0.elapsed() >= STALL);
            if state.idle == state.threads || has_watched && is_stalled {
                while let Some((_, job)) = state.jobs.pop_front() {
                    state.idle -= 1;
                    self.find_thread(state);
                    contain(job);
                    (state, has_timed_out) = (self.state(), false);
                    state.idle += 1;
                }
            }
            let watches = !state.jobs.is_empty();
            let is_wanted = state.recent_starts > FREQUENT_STARTS && !state.is_closed;
            if !watches && (has_timed_out || !is_wanted || state.idle > MAX_IDLE_THREADS) {
                (state.threads, state.idle) = (state.threads - 1, state.idle - 1);
                return;
            }
            state.watching += usize::from(watches);
            let limit = if watches { STALL } else { KEEP_ALIVE };
            let waited = self.has_work.wait_timeout(state, limit);
            let (guard, wait) = waited.unwrap_or_else(PoisonError::into_inner);
            (state, has_timed_out) = (guard, !watches && wait.timed_out());
            has_watched = watches && wait.timed_out();
            state.watching -= usize::from(watches);
        }
    }

    fn state(&self) -> MutexGuard<'_, PoolState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::channel;

    use super::*;

    #[test]
    fn jobs_that_are_each_a_little_slow_bring_more_threads() {
        let (pool, (ran_on, threads)) = (Arc::new(CallbackPool::default()), channel());
        for ran_on in std::iter::repeat_n(ran_on, 500) {
            pool.run(move || {
                std::thread::sleep(STALL / 4);
                ran_on.send(std::thread::current().id()).unwrap();
            });
        }

        let threads = std::collections::HashSet::<_>::from_iter(threads);

        assert!(threads.len() > 3, "{} threads", threads.len());
    }
}
