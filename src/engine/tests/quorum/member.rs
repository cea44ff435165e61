//! One server of the quorum: its health, and what its restarts keep.

use std::time::Duration;

use crate::engine::tests::keys::{Entry, all_keys, expiry, text};
use crate::engine::tests::server::Server;
use crate::engine::tests::users::User;
use crate::protocol::tests::counter_key;
use crate::time::Time;

/// What a restart may keep, lose or roll back: each key, its value, and its expiry in Unix ms.
pub(super) type Data = Vec<(String, String, Option<u64>)>;

pub(super) struct Member {
    pub(super) server: Server,
    /// In whole seconds of its clock, as a server counts its uptime.
    started: u64,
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

impl Member {
    /// One that has been up for long enough to vote.
    pub(super) fn new(mut server: Server, run_id: u64) -> Self {
        server.store.run_id = run_id;
        Self {
            server,
            started: 0,
            down_until: Time::ZERO,
            frozen_until: Time::ZERO,
            slow_until: Time::ZERO,
            snapshot: Data::default(),
            lost_counter: 0,
            rolled_back: Time::ZERO,
            was_misrouted: false,
        }
    }

    pub(super) fn run_id(&self) -> u64 {
        self.server.store.run_id
    }

    pub(super) fn data(&mut self) -> Data {
        let (server, counter) = (&mut self.server, counter_key());
        let now = server.ms(server.store_time);
        let keys = all_keys(&mut server.store).into_iter().map(|key| {
            let value = text(server.execute(&["GET", &key])).unwrap();
            let expiry = (key != counter).then(|| expiry(&mut server.store, &key, now));
            (key, value, expiry.flatten())
        });
        keys.collect()
    }

    fn counter(&mut self) -> u64 {
        let counter = text(self.server.execute(&["GET", &counter_key()]));
        counter.map_or(0, |digits| digits.parse().unwrap())
    }

    /// Ends the process now. The next one starts with this `data`, `at` that time.
    pub(super) fn restart(&mut self, at: Time, run_id: u64, data: Data) {
        let counter = self.counter();
        let server = &mut self.server;
        server.store.restart_empty();
        server.store.run_id = run_id;
        server.advance(at);
        for (key, value, expiry) in data {
            server.execute(&["SET", &key, &value]);
            if let Some(expiry) = expiry {
                server.execute(&["PEXPIREAT", &key, &expiry.to_string()]);
            }
        }
        server.read_keys();
        (self.down_until, self.started) = (at, server.micros(at) / 1_000_000);
        if self.counter() < counter {
            self.lost_counter = self.lost_counter.max(counter);
        }
    }

    pub(super) fn unwell_until(&self) -> Time {
        self.down_until.max(self.frozen_until).max(self.slow_until)
    }

    /// Whether it has been up for as long as `docs/protocol.md` asks.
    pub(super) fn votes(&self, at: Time, max_ttl: Duration) -> bool {
        let wait = (max_ttl.as_millis() as u64).div_ceil(1000) + 1;
        self.server.micros(at) / 1_000_000 >= self.started + wait
    }

    /// The keys that last beyond `at`.
    pub(super) fn grants(&self, at: Time) -> impl Iterator<Item = &Entry> {
        (0..self.server.states.len()).flat_map(move |name| self.server.holders(name, at))
    }

    pub(super) fn has_key(&self, user: &User, at: Time) -> bool {
        (self.server.holders(user.name, at)).any(|grant| grant.id == user.owner.id)
    }
}
