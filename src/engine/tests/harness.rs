//! What a test puts around an engine in place of the runtime.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;

use crate::engine::{ClaimEvent, EngineOptions, Observer, Outbox, Redlock};
use crate::protocol::{Id, Key, Lock, Request, RequestTag};

pub(super) struct NoObserver;

impl Observer for NoObserver {
    fn observe(&self, _: &Lock, _: ClaimEvent<'_>) {}
}

pub(super) fn options(
    request_timeout: Duration,
    redlock: Option<Redlock>,
    max_waiters: usize,
    seed: u64,
) -> EngineOptions {
    EngineOptions {
        request_timeout,
        trusts_handoffs: true,
        max_waiters,
        redlock,
        rng: Rng::with_seed(seed),
    }
}

/// An outbox whose other end is the test. Each item has its server's index.
#[derive(Default)]
pub(super) struct TestOutbox {
    /// Made in the engine's current step.
    pub(super) fresh: Vec<(usize, Request)>,
    pub(super) unsent: Vec<(usize, Request)>,
    /// The claims that are owed an outcome.
    pub(super) out: BTreeSet<(usize, Id)>,
    pub(super) reconnects: Vec<usize>,
    /// The channels that the engine wants, and whether each is subscribed to yet.
    pub(super) channels: BTreeMap<String, bool>,
}

impl Outbox for TestOutbox {
    fn send(&mut self, server: usize, request: Request) {
        let id = request.tag.id;
        assert!(self.out.insert((server, id)), "{id} has two requests out");
        self.fresh.push((server, request));
    }

    fn withdraw(&mut self, server: usize, tag: RequestTag) -> bool {
        let before = self.fresh.len() + self.unsent.len();
        for requests in [&mut self.fresh, &mut self.unsent] {
            requests.retain(|(to, request)| (*to, request.tag) != (server, tag));
        }
        let found = self.fresh.len() + self.unsent.len() < before;
        found && self.out.remove(&(server, tag.id))
    }

    fn reconnect(&mut self, server: usize) {
        self.reconnects.push(server);
    }

    fn subscribe(&mut self, _: &Key, channel: &str) -> bool {
        *self.channels.entry(channel.to_owned()).or_default()
    }

    fn unsubscribe(&mut self, channel: &str) {
        self.channels.remove(channel);
    }
}
