//! One server of the quorum: the model of its scripts, its own clock, and its health.

use std::time::Duration;

use fastrand::Rng;

use crate::engine::tests::users::User;
use crate::protocol::tests::quorum_model::{Data, Grant, QuorumModel};
use crate::protocol::tests::seeds::RngExt;
use crate::time::Time;

const DAY_MICROS: u64 = 24 * 60 * 60 * 1_000_000;

pub(super) struct Server {
    pub(super) model: QuorumModel,
    /// What its clock shows, in µs, when the clients' shows zero.
    clock_offset: u64,
    /// Its µs in a million of the clients'.
    clock_rate: u64,
    /// It refuses connections until then.
    pub(super) down_until: Time,
    /// What reaches it waits until then, attempts to connect included.
    pub(super) frozen_until: Time,
    pub(super) slow_until: Time,
    pub(super) snapshot: Data,
    /// The highest counter that a restart has lost.
    pub(super) lost_counter: u64,
    /// When it last came back from a snapshot, perhaps with keys that had been released.
    pub(super) rolled_back: Time,
    /// Its address has led elsewhere, or another's has led to it.
    pub(super) was_misrouted: bool,
}

impl Server {
    /// One that has been up for long enough to vote.
    pub(super) fn new(rng: &mut Rng, run_id: u64) -> Self {
        let spread = rng.pick(&[1_000, 3_000_000, DAY_MICROS]);
        Self {
            model: QuorumModel {
                run_id,
                ..QuorumModel::default()
            },
            clock_offset: DAY_MICROS + rng.u64(..spread),
            clock_rate: rng.pick(&[1_000_000, 1_004_321, 1_010_000]),
            down_until: Time::ZERO,
            frozen_until: Time::ZERO,
            slow_until: Time::ZERO,
            snapshot: Data::default(),
            lost_counter: 0,
            rolled_back: Time::ZERO,
            was_misrouted: false,
        }
    }

    /// In µs.
    pub(super) fn clock(&self, at: Time) -> u64 {
        self.clock_offset + at.since(Time::ZERO).as_nanos() as u64 * self.clock_rate / 1_000_000_000
    }

    /// Ends the process now. The next one starts with this `data`, `at` that time.
    pub(super) fn restart(&mut self, at: Time, run_id: u64, data: Data) {
        if data.counter < self.model.data.counter {
            self.lost_counter = self.lost_counter.max(self.model.data.counter);
        }
        self.down_until = at;
        let started = self.clock(at) / 1_000_000;
        self.model = QuorumModel {
            run_id,
            started,
            data,
        };
    }

    pub(super) fn unwell_until(&self) -> Time {
        self.down_until.max(self.frozen_until).max(self.slow_until)
    }

    pub(super) fn votes(&self, at: Time, max_ttl: Duration) -> bool {
        self.model.seconds_until_it_votes(self.clock(at), max_ttl) == 0
    }

    /// The keys that last until `at`.
    pub(super) fn grants(&self, at: Time) -> impl Iterator<Item = &Grant> {
        let clock = self.clock(at);
        self.model
            .data
            .keys
            .values()
            .filter(move |it| it.is_live(clock))
    }

    pub(super) fn has_key(&self, user: &User, at: Time) -> bool {
        self.grants(at).any(|grant| grant.owner == user.owner)
    }
}
