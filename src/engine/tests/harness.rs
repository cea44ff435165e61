//! What a test puts around an engine in place of the runtime.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;

use crate::engine::{ClaimEvent, Engine, EngineOptions, Observer, Outbox, Redlock};
use crate::protocol::{Id, Key, Lock, Request, RequestTag};

pub(super) struct NoObserver;

impl Observer for NoObserver {
    fn observe(&self, _: &Lock, _: ClaimEvent<'_>) {}
}

pub(super) fn engine(
    request_timeout: Duration,
    redlock: Option<Redlock>,
    max_waiters: usize,
    seed: u64,
) -> Engine<NoObserver> {
    Engine::new(EngineOptions {
        request_timeout,
        trusts_handoffs: true,
        max_waiters,
        redlock,
        rng: Rng::with_seed(seed),
    })
}

/// An outbox whose other end is the test. Each item has its server's index.
#[derive(Default)]
pub(super) struct TestOutbox {
    /// Made in the engine's current step.
    pub(super) fresh: Vec<(usize, Request)>,
    pub(super) unsent: Vec<(usize, Request)>,
    /// The claims that are owed an outcome.
    pub(super) out: Vec<(usize, Id)>,
    pub(super) reconnects: Vec<usize>,
    /// The channels that the engine wants, and whether each is subscribed to yet.
    pub(super) channels: BTreeMap<String, bool>,
}

impl Outbox for TestOutbox {
    fn send(&mut self, server: usize, request: Request) {
        let id = request.tag.id;
        assert!(
            !self.out.contains(&(server, id)),
            "{id} has two requests out"
        );
        self.out.push((server, id));
        self.fresh.push((server, request));
    }

    fn withdraw(&mut self, server: usize, tag: RequestTag) -> bool {
        let before = self.fresh.len() + self.unsent.len();
        for requests in [&mut self.fresh, &mut self.unsent] {
            requests.retain(|(to, request)| (*to, request.tag) != (server, tag));
        }
        let found = self.fresh.len() + self.unsent.len() < before;
        self.out.retain(|&out| !found || out != (server, tag.id));
        found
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
