//! What one search covers, and the clock that all of them share.

use std::time::Duration;

use crate::time::Time;

/// The time from one instant to the next.
const STEP: Duration = Duration::from_secs(1);
/// Just under three steps. So a lease is renewed at every instant, survives missing one, and is
/// over on the client and on the server at the third.
pub(super) const TTL: Duration = Duration::from_millis(2900);
pub(super) const STEPS_IN_TTL: Instant = 3;
/// The most clients, and the most servers, that a state has room for.
pub(super) const MOST: usize = 3;

/// Counts the steps of the clock.
pub(super) type Instant = u8;

pub(super) fn time(instant: Instant) -> Time {
    Time::ZERO + STEP * instant.into()
}

/// How time may pass without waiting for one client, which is then called slow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Delay {
    None,
    /// Once, none of its packets moves until its lease or its place has run out. It may serve its
    /// timers meanwhile or not, so this is a pause as well.
    CutOff,
    /// Each of its packets and timers may be late, by any number of steps.
    Any,
}

/// Each fault that is set may happen once in a run, at any point of it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Bounds {
    /// Each calls `lock` once, for the same mutex.
    pub(super) clients: u8,
    /// More than one are a quorum.
    pub(super) servers: u8,
    /// How many instants have every order tried. One fixed order then ends the run.
    pub(super) instants: Instant,
    /// A request, a reply or a message is lost.
    pub(super) loss: bool,
    /// A request that its client has given up for lost may still run, at any later point.
    pub(super) stray: bool,
    /// The first server restarts with no data. Any of the requests on their way to it fail.
    pub(super) restart: bool,
    /// A waiter's future is dropped.
    pub(super) cancellation: bool,
    pub(super) delay: Delay,
    /// A client may hear any number of replies before it looks at its timers.
    pub(super) bursts: bool,
    /// How far the last server's clock is ahead of the others'.
    pub(super) skew: Duration,
}

impl Bounds {
    /// Two clients on a quorum of three, with no fault.
    pub(super) const QUORUM: Self = Self {
        clients: 2,
        servers: 3,
        instants: 1,
        loss: false,
        stray: false,
        restart: false,
        cancellation: false,
        delay: Delay::None,
        bursts: false,
        skew: Duration::ZERO,
    };

    /// Three clients on one server, with no fault.
    pub(super) const QUEUE: Self = Self {
        clients: 3,
        servers: 1,
        ..Self::QUORUM
    };

    pub(super) fn is_quorum(&self) -> bool {
        self.servers > 1
    }

    /// By when every run must be over: each client and a cut may cost a TTL, and a queue that
    /// holds only the dead lasts for 10 s.
    pub(super) fn last_instant(&self) -> Instant {
        self.instants + STEPS_IN_TTL * (self.clients + 1) + 11
    }
}
