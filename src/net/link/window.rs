//! How many bytes a connection may have in flight.
//!
//! What has been written cannot be overtaken or taken back, and fills buffers that other connections
//! share. So the window is what the network and the server get through in two bare round trips and
//! a little more: enough to keep them busy. The rest waits in the backlog.

use std::time::Duration;

use crate::net::backlog::Load;
use crate::protocol::Traffic;
use crate::time::Time;

const LEAST: usize = 1 << 10;
const INITIAL: usize = 64 << 10;
const MOST: usize = 8 << 20;
/// After this long without a reply, what was learned may no longer hold.
const STALE_AFTER: Duration = Duration::from_secs(1);
/// A large value that takes longer than this says more of its size than of the distance.
const LONG_TRIP: Duration = Duration::from_millis(100);

pub(super) struct Window {
    size: usize,
    /// How long a request may wait behind others that are in flight.
    slack: Duration,
    /// How long a write takes with nothing ahead of it.
    round_trip: Duration,
    /// The last such write: how long it took, and when it was answered.
    last_bare: (Duration, Time),
    /// All the bytes that have been answered.
    delivered: u64,
    answered_at: Time,
}

impl Window {
    pub(super) fn new(traffic: Traffic) -> Self {
        Self {
            size: INITIAL,
            slack: Duration::from_millis(match traffic {
                Traffic::Control => 10,
                Traffic::Bulk => 30,
            }),
            round_trip: Duration::ZERO,
            last_bare: (Duration::ZERO, Time::ZERO),
            delivered: 0,
            answered_at: Time::ZERO,
        }
    }

    /// For a new connection, whose `handshake` took at least one round trip.
    pub(super) fn restart(&mut self, handshake: Duration) {
        self.round_trip = handshake.min(LONG_TRIP);
        (self.size, self.last_bare.0) = (INITIAL, handshake);
    }

    pub(super) fn size(&mut self, now: Time) -> usize {
        if now > self.answered_at + self.round_trip + STALE_AFTER {
            self.size = self.size.min(INITIAL);
        }
        self.size
    }

    /// What to give [`Self::on_reply`] for a write that goes out now.
    pub(super) fn mark(&self) -> u64 {
        self.delivered
    }

    pub(super) fn on_reply(&mut self, write: Load, mark: u64, sent: Time, now: Time) {
        (self.delivered, self.answered_at) = (self.delivered + write.bytes as u64, now);
        // The write itself, and all that was ahead of it.
        let (carried, took) = ((self.delivered - mark) as usize, now.since(sent));
        self.round_trip = self.round_trip.min(took);
        // Each of the three priorities may have a write out, however small the window.
        let was_bare = match self.size {
            LEAST => carried <= 3 * write.bytes.max(LEAST),
            _ => carried == write.bytes,
        };
        if was_bare && write.bytes <= LEAST {
            self.on_bare_trip(took, sent, now);
        } else if was_bare && write.requests == 1 {
            self.on_bare_trip(took.min(LONG_TRIP), sent, now);
        }

        let goal = 2 * self.round_trip + self.slack;
        let fitting = (carried as f64 * goal.div_duration_f64(took)) as usize;
        if took <= goal {
            self.size = self.size.max(fitting.min(2 * carried)).min(MOST);
        } else {
            self.size = self.size.min(fitting).max(LEAST);
        }
    }

    /// It takes two in a row to raise the estimate, since one may have met a stall.
    fn on_bare_trip(&mut self, took: Duration, sent: Time, now: Time) {
        if sent < self.last_bare.1 {
            return;
        }
        let round_trip = took.min(self.last_bare.0);
        // The window has shrunk for what turns out to be distance, and would be slow to grow again.
        if round_trip > (2 * self.round_trip).max(LONG_TRIP / 2) {
            self.size = self.size.max(INITIAL);
        }
        (self.round_trip, self.last_bare) = (round_trip, (took, now));
    }
}
