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

/// How things stood when a write went out.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    delivered: u64,
    /// The bytes in flight that a smaller window would have kept back.
    ahead: usize,
    waits_for_replicas: bool,
}

pub(super) struct Window {
    size: usize,
    /// How long a request may wait behind others that are in flight.
    slack: Duration,
    /// How long a write takes with nothing ahead of it.
    round_trip: Duration,
    /// The last such write: how long it took, and when it was answered.
    last_bare: (Duration, Time),
    /// How much longer it takes if the replicas have to confirm it.
    replication: Option<Duration>,
    /// The round trip is being measured afresh, so little may be in flight.
    is_probing: bool,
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
            replication: None,
            is_probing: false,
            delivered: 0,
            answered_at: Time::ZERO,
        }
    }

    /// For a new connection, whose `handshake` took at least one round trip.
    pub(super) fn restart(&mut self, handshake: Duration) {
        self.round_trip = handshake.min(LONG_TRIP);
        (self.size, self.last_bare.0, self.is_probing) = (INITIAL, handshake, false);
    }

    pub(super) fn size(&mut self, now: Time) -> usize {
        if now > self.answered_at + self.round_trip + STALE_AFTER {
            self.size = self.size.min(INITIAL);
        }
        if self.is_probing { LEAST } else { self.size }
    }

    /// Senders are giving up after this long. A round trip that was measured during a stall could be
    /// why, and a connection that is kept full would never show a shorter one.
    pub(super) fn on_flood(&mut self, patience: Duration, now: Time) {
        let is_suspect = self.round_trip > self.slack && self.goal() > patience / 2;
        self.is_probing |= is_suspect && now > self.last_bare.1 + 4 * self.goal();
    }

    /// How long a write should take when the window is full.
    fn goal(&self) -> Duration {
        2 * self.round_trip + self.slack
    }

    pub(super) fn mark(&self, ahead: usize, waits_for_replicas: bool) -> Mark {
        Mark {
            delivered: self.delivered,
            ahead,
            waits_for_replicas,
        }
    }

    pub(super) fn on_reply(&mut self, write: Load, mark: Mark, sent: Time, now: Time) {
        (self.delivered, self.answered_at) = (self.delivered + write.bytes as u64, now);
        // The write itself, and all that was ahead of it.
        let (carried, took) = ((self.delivered - mark.delivered) as usize, now.since(sent));
        // However small the window, each priority may have a write out, with one request of any size.
        let is_small = write.bytes - write.bytes / write.requests <= LEAST;
        let was_bare = match self.is_probing || self.size == LEAST {
            true => is_small && mark.ahead <= 2 * write.bytes.max(LEAST),
            false => is_small && carried == write.bytes,
        };
        self.round_trip = self.round_trip.min(took);
        let mut replication = Duration::ZERO;
        if mark.waits_for_replicas {
            let (extra, known) = (
                took - self.round_trip,
                self.replication.filter(|_| !was_bare),
            );
            replication = *self
                .replication
                .insert(known.map_or(extra, |it| it.min(extra)));
        }
        if was_bare {
            let most = if write.bytes > LEAST { LONG_TRIP } else { took };
            self.on_bare_trip((took - replication).min(most), sent, now);
        }

        let goal = self.goal() + 2 * replication;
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
        self.is_probing = false;
    }
}
