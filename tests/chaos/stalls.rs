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
    let after = meter.read();
    let waits = pids.iter().flat_map(|&pid| after.waits_since(&before, pid));
    (result, after.late - before.late + waits.sum())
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
    waits: HashMap<(u32, PathBuf), Duration>,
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
            waits: waits(&self.pids),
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
    /// Counts only the thread of each process that waited longest. A request passes through one or
    /// two of them, and under load the sum over all would excuse anything.
    pub fn worst_threads_since(&self, earlier: &Self, pids: &[u32]) -> Duration {
        let worst = |&pid: &u32| self.waits_since(earlier, pid).max();
        self.late - earlier.late + pids.iter().filter_map(worst).sum()
    }

    fn waits_since(&self, earlier: &Self, pid: u32) -> impl Iterator<Item = Duration> {
        let threads = self.waits.iter().filter(move |((of, _), _)| *of == pid);
        threads.map(|(thread, total)| {
            total.saturating_sub(earlier.waits.get(thread).copied().unwrap_or_default())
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

/// The time that each thread has spent waiting for a core.
fn waits(pids: &[u32]) -> HashMap<(u32, PathBuf), Duration> {
    let wait = |(pid, thread): (u32, PathBuf)| {
        let counters = fs::read_to_string(thread.join("schedstat")).ok()?;
        let nanos = counters.split(' ').nth(1)?.parse().ok()?;
        Some(((pid, thread), Duration::from_nanos(nanos)))
    };
    pids.iter()
        .flat_map(|&pid| threads(pid).map(move |thread| (pid, thread)))
        .filter_map(wait)
        .collect()
}
