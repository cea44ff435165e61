//! The bandwidth that a proxy's connections share.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

/// Connections take turns of this length.
const TURN: Duration = Duration::from_millis(4);
/// How much of the time that a late timer has wasted is made up for.
const CATCH_UP: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
pub(super) enum Direction {
    Requests,
    Replies,
}

#[derive(Clone, Debug)]
pub(super) struct Throttle {
    bytes_per_second: f64,
    /// For each direction, when it will have carried all that it has been given.
    free_at: Arc<Mutex<[Instant; 2]>>,
}

impl Throttle {
    pub(super) fn new(bytes_per_second: u64) -> Self {
        Self {
            bytes_per_second: bytes_per_second as f64,
            free_at: Arc::new(Mutex::new([Instant::now(); 2])),
        }
    }

    /// The most that a connection sends in one turn.
    pub(super) fn piece_size(&self) -> usize {
        (self.bytes_per_second * TURN.as_secs_f64()).ceil() as usize
    }

    /// Takes the next turn, and says when these bytes will have passed.
    pub(super) fn reserve(&self, direction: Direction, bytes: usize) -> Instant {
        let mut free_at = self.free_at.lock().unwrap_or_else(PoisonError::into_inner);
        let free_at = &mut free_at[direction as usize];
        let takes = Duration::from_secs_f64(bytes as f64 / self.bytes_per_second);
        *free_at = (*free_at).max(Instant::now() - CATCH_UP) + takes;
        *free_at
    }
}
