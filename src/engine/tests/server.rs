//! A store that runs the real scripts on a clock of its own, and what its keys say.

use std::time::Duration;

use fastrand::Rng;

use super::coverage::{Coverage, Fault};
use super::keys::{Entry, Name, NameState};
use crate::memory::store::{Frame, Store};
use crate::protocol::tests::seeds::RngExt;
use crate::protocol::tests::wire;
use crate::protocol::{Keyspace, Request, RequestError, Response};
use crate::time::Time;

const DAY_MICROS: u64 = 24 * 60 * 60 * 1_000_000;
/// A date in 2027. Tokens are times, and so have as many digits as real ones.
const EPOCH_MICROS: u64 = 1_800_000_000_000_000;
const EXACT: u64 = 1_000_000;

pub(super) struct Server {
    pub(super) store: Store,
    names: Vec<Name>,
    /// What the store had for each name after its last change.
    pub(super) states: Vec<NameState>,
    /// What its clock shows, in µs, when the clients' shows zero.
    clock_offset: u64,
    /// Its µs in a million of the clients'.
    clock_rate: u64,
    /// The latest time that the store has been told.
    pub(super) store_time: Time,
}

impl Server {
    /// One that has been up for at least a day.
    pub(super) fn new(rng: &mut Rng, names: &[Name], coverage: &mut Coverage) -> Self {
        let spread = rng.pick(&[1_000, 3_000_000, DAY_MICROS]);
        let clock_rate = rng.pick(&[990_000, EXACT, 1_004_321, 1_010_000]);
        match clock_rate {
            ..EXACT => coverage.inject(Fault::SlowClock),
            EXACT => {}
            _ => coverage.inject(Fault::FastClock),
        }
        let mut store = Store::default();
        store.advance(Duration::from_micros(EPOCH_MICROS - DAY_MICROS));
        Self {
            store,
            names: names.to_vec(),
            states: vec![NameState::default(); names.len()],
            clock_offset: EPOCH_MICROS + rng.u64(..spread),
            clock_rate,
            store_time: Time::ZERO,
        }
    }

    pub(super) fn micros(&self, at: Time) -> u64 {
        self.clock_offset + at.since(Time::ZERO).as_nanos() as u64 * self.clock_rate / 1_000_000_000
    }

    pub(super) fn ms(&self, at: Time) -> u64 {
        self.micros(at) / 1000
    }

    /// The longest that the server takes to count this time off.
    pub(super) fn at_most(&self, time: Duration) -> Duration {
        time * EXACT as u32 / self.clock_rate.min(EXACT) as u32
    }

    pub(super) fn advance(&mut self, now: Time) {
        self.store_time = self.store_time.max(now);
        self.store.advance(Duration::from_micros(self.micros(now)));
    }

    /// Runs a batch as one command.
    pub(super) fn serve(
        &mut self,
        now: Time,
        client: &Keyspace,
        batch: &[Request],
    ) -> Vec<Result<Response, RequestError>> {
        self.advance(now);
        let replies = wire::run_batch(&mut self.store, client, batch);
        self.read_keys();
        replies
    }

    /// Runs a command of the simulation's own. One that changes a lock needs [`Self::read_keys`].
    pub(super) fn execute(&mut self, words: &[&str]) -> Frame {
        wire::execute(&mut self.store, 0, words)
    }

    pub(super) fn read_keys(&mut self) {
        let now = self.ms(self.store_time);
        for (name, state) in self.names.iter().zip(&mut self.states) {
            *state = name.read(&mut self.store, now);
        }
    }

    /// The grants of a name that last beyond `at`.
    pub(super) fn holders(&self, name: usize, at: Time) -> impl Iterator<Item = &Entry> + Clone {
        let now = self.ms(at);
        (self.states[name].holders.iter()).filter(move |entry| entry.expiry > now)
    }

    pub(super) fn waiters(&self, name: usize, at: Time) -> impl Iterator<Item = &Entry> + Clone {
        let now = self.ms(at);
        (self.states[name].waiters.iter()).filter(move |entry| entry.gone_at > now)
    }
}
