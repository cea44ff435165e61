//! Measures how long the machine kept processes from running, so that no margin has to guess it.
//!
//! Linux counts the time that each thread has waited for a core. A pause of the whole machine or
//! container does not show there, but it makes a sleeping thread wake late.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{fs, thread};

const BEAT: Duration = Duration::from_millis(20);
/// A timer is this late on an idle machine too.
const TIMER_SLACK: Duration = Duration::from_millis(1);

/// Runs `work`, and returns the sum of all stalls meanwhile. Stalls can coincide, so the sum is at
/// least the delay that they caused.
pub fn during<T>(pids: &[u32], work: impl FnOnce() -> T) -> (T, Duration) {
    let before = waits(pids);
    let (stop, stopped) = mpsc::channel::<()>();
    let mut last_beat = Instant::now();
    let heartbeat = thread::spawn(move || {
        let (mut late, mut running) = (Duration::ZERO, true);
        while running {
            running = stopped.recv_timeout(BEAT) == Err(RecvTimeoutError::Timeout);
            let previous = std::mem::replace(&mut last_beat, Instant::now());
            late += (last_beat - previous).saturating_sub(BEAT + TIMER_SLACK);
        }
        late
    });
    let result = work();
    drop(stop);
    let late = heartbeat.join().expect("the heartbeat does not panic");
    let since =
        |(thread, total): (PathBuf, u64)| total.saturating_sub(*before.get(&thread).unwrap_or(&0));
    (
        result,
        late + Duration::from_nanos(waits(pids).into_iter().map(since).sum()),
    )
}

/// Empty on a system without `/proc`.
pub fn threads(pid: u32) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(format!("/proc/{pid}/task"))
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
}

/// The nanoseconds that each thread has spent waiting for a core.
fn waits(pids: &[u32]) -> HashMap<PathBuf, u64> {
    let wait = |thread: PathBuf| {
        let counters = fs::read_to_string(thread.join("schedstat")).ok()?;
        Some((thread, counters.split(' ').nth(1)?.parse().ok()?))
    };
    pids.iter()
        .flat_map(|&pid| threads(pid))
        .filter_map(wait)
        .collect()
}
