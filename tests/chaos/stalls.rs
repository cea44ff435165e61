//! Measures how long the machine kept processes from running, so that no margin has to guess it.
//!
//! Linux counts the time that each thread has waited for a core. A pause of the whole machine or
//! container does not show there, but it makes a sleeping thread wake late.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{fs, thread};

const BEAT: Duration = Duration::from_millis(20);
/// A timer is this late on an idle machine too.
const TIMER_SLACK: Duration = Duration::from_millis(1);

/// Runs `work`, and returns the sum of all stalls meanwhile. Stalls can coincide, so the sum is at
/// least the delay that they caused.
pub fn during<T>(pids: &[u32], work: impl FnOnce() -> T) -> (T, Duration) {
    let meter = Meter::start(pids);
    let before = meter.read();
    let result = work();
    (result, meter.read().all_since(&before, pids))
}

pub struct Meter {
    pids: Vec<u32>,
    heartbeat: Arc<Mutex<Heartbeat>>,
    _stop: mpsc::Sender<()>,
}

struct Heartbeat {
    last: Instant,
    late: Duration,
}

/// The stalls up to one moment.
pub struct Reading {
    pub at: Instant,
    late: Duration,
    /// By process and thread.
    threads: HashMap<(u32, PathBuf), ThreadTimes>,
}

#[derive(Clone, Copy, Default)]
struct ThreadTimes {
    ran: Duration,
    /// For a core.
    waited: Duration,
}

impl Meter {
    pub fn start(pids: &[u32]) -> Self {
        let (stop, stopped) = mpsc::channel();
        let heartbeat = Arc::new(Mutex::new(Heartbeat {
            last: Instant::now(),
            late: Duration::ZERO,
        }));
        let shared = heartbeat.clone();
        thread::spawn(move || {
            while stopped.recv_timeout(BEAT) == Err(RecvTimeoutError::Timeout) {
                shared.lock().unwrap().beat();
            }
        });
        Self {
            pids: pids.to_vec(),
            heartbeat,
            _stop: stop,
        }
    }

    pub fn read(&self) -> Reading {
        // After a pause, this thread may run before the heartbeat's does.
        let late = self.heartbeat.lock().unwrap().beat();
        Reading {
            at: Instant::now(),
            late,
            threads: thread_times(&self.pids),
        }
    }
}

impl Heartbeat {
    fn beat(&mut self) -> Duration {
        let previous = std::mem::replace(&mut self.last, Instant::now());
        self.late += (self.last - previous).saturating_sub(BEAT + TIMER_SLACK);
        self.late
    }
}

impl Reading {
    pub fn all_since(&self, earlier: &Self, pids: &[u32]) -> Duration {
        let waits = self.times_since(earlier, pids).map(|it| it.waited);
        self.late - earlier.late + waits.sum()
    }

    /// The worst stall since a reading of a moment ago. A thread that slept for most of that time
    /// was keeping up with its work, so its waits, however many, held no request up for long.
    pub fn worst_since(&self, earlier: &Self, pids: &[u32]) -> Duration {
        let heartbeat = ThreadTimes {
            ran: Duration::ZERO,
            waited: self.late - earlier.late,
        };
        let all = self.times_since(earlier, pids).chain([heartbeat]);
        let behind = all.filter(|it| it.ran + it.waited >= (self.at - earlier.at) / 2);
        behind.map(|it| it.waited).max().unwrap_or_default()
    }

    fn times_since(&self, earlier: &Self, pids: &[u32]) -> impl Iterator<Item = ThreadTimes> {
        let threads = self
            .threads
            .iter()
            .filter(|((pid, _), _)| pids.contains(pid));
        threads.map(|(thread, now)| {
            let before = earlier.threads.get(thread).copied().unwrap_or_default();
            ThreadTimes {
                ran: now.ran.saturating_sub(before.ran),
                waited: now.waited.saturating_sub(before.waited),
            }
        })
    }
}

/// Empty on a system without `/proc`.
pub fn threads(pid: u32) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(format!("/proc/{pid}/task"))
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
}

fn thread_times(pids: &[u32]) -> HashMap<(u32, PathBuf), ThreadTimes> {
    let read = |(pid, thread): (u32, PathBuf)| {
        let counters = fs::read_to_string(thread.join("schedstat")).ok()?;
        let mut times = (counters.split(' ')).map(|it| it.parse().ok().map(Duration::from_nanos));
        let (ran, waited) = (times.next()??, times.next()??);
        Some(((pid, thread), ThreadTimes { ran, waited }))
    };
    pids.iter()
        .flat_map(|&pid| threads(pid).map(move |thread| (pid, thread)))
        .filter_map(read)
        .collect()
}
