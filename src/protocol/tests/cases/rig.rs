//! A store, some clients, and their claims on one name.

use std::time::Duration;

use uuid::Uuid;

use crate::error::Error;
use crate::memory::store::{Frame, Store};
use crate::protocol::tests::wire;
use crate::protocol::{ClaimKind, ClaimOp, Id, Key, Keyspace, Lock, Op, Request, Response};

pub(super) const NAME: &str = "job";
const START: Duration = Duration::from_secs(1_800_000_000);
const CLIENTS: u64 = 12;

#[derive(Clone, Debug)]
pub(super) struct Claim {
    pub(super) client: usize,
    pub(super) id: Id,
    pub(super) lock: Lock,
}

/// The claims that have had each kind of message.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Told {
    pub(super) grants: Vec<Id>,
    pub(super) checks: Vec<Id>,
}

pub(super) fn ids<'a>(claims: impl IntoIterator<Item = &'a Claim>) -> Vec<Id> {
    claims.into_iter().map(|claim| claim.id).collect()
}

pub(super) fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub(super) struct Rig {
    pub(super) store: Store,
    /// All listen at first.
    pub(super) clients: Vec<Keyspace>,
    /// Of the claims that are made from now on.
    pub(super) key: Key,
    pub(super) kind: ClaimKind,
    now: Duration,
    last_id: Id,
}

impl Rig {
    pub(super) fn new(kind: ClaimKind) -> Self {
        let client = |id| Keyspace::new("", Uuid::from_u64_pair(id, id), (1, "host", "")).unwrap();
        let clients = Vec::from_iter((1..=CLIENTS).map(client));
        let mut rig = Self {
            store: Store::default(),
            key: clients[0].key(NAME),
            clients,
            kind,
            now: START,
            last_id: 0,
        };
        rig.pass(0);
        (0..rig.clients.len()).for_each(|client| rig.connect(client));
        rig
    }

    pub(super) fn connect(&mut self, client: usize) {
        let inbox = self.clients[client].inbox();
        wire::execute(&mut self.store, client as u64, &["SUBSCRIBE", &inbox]);
    }

    pub(super) fn disconnect(&mut self, client: usize) {
        self.store.disconnect(client as u64);
    }

    pub(super) fn pass(&mut self, time: u64) {
        self.now += ms(time);
        self.store.advance(self.now);
    }

    pub(super) fn step_back(&mut self, time: u64) {
        self.now -= ms(time);
        self.store.set_clock_back(ms(time));
    }

    pub(super) fn redis(&mut self, words: &[&str]) -> Frame {
        wire::execute(&mut self.store, 0, words)
    }

    pub(super) fn number(&mut self, words: &[&str]) -> i64 {
        match self.redis(words) {
            Frame::Integer(number) => number,
            other => panic!("{words:?} gives {other:?}"),
        }
    }

    pub(super) fn queue_key(&self) -> String {
        let role = self.kind.properties().queue;
        self.clients[0].helper(role, &self.key).to_string()
    }

    /// Living, dead or set aside.
    pub(super) fn waiters(&mut self) -> i64 {
        self.number(&["ZCOUNT", &self.queue_key(), "0", "+inf"])
    }

    pub(super) fn set_aside(&mut self) -> i64 {
        self.number(&["ZCOUNT", &self.queue_key(), "9007199254740992", "+inf"])
    }

    /// Of a shared lock, living or dead.
    pub(super) fn holders(&mut self) -> i64 {
        self.number(&["ZCOUNT", NAME, "1", "+inf"])
    }

    /// Takes the messages that clients have heard.
    pub(super) fn told(&mut self) -> Told {
        let mut told = Told::default();
        for (_, message) in wire::take_messages(&mut self.store) {
            match message.handoff {
                Some(_) => told.grants.push(message.id),
                None => told.checks.push(message.id),
            }
        }
        told
    }

    pub(super) fn claim(&mut self, client: usize, ttl: u64) -> Claim {
        self.last_id += 1;
        let (key, kind, ttl) = (self.key.clone(), self.kind, ms(ttl));
        let (id, lock) = (self.last_id, Lock { key, kind, ttl });
        Claim { client, id, lock }
    }

    /// Sends one command for claims of one client.
    pub(super) fn batch(&mut self, claims: &[Claim], op: ClaimOp) -> Vec<Result<Response, Error>> {
        let ops = claims
            .iter()
            .map(|it| (it.id, Op::Claim(it.lock.clone(), op)));
        self.run(claims[0].client, ops, false)
    }

    pub(super) fn run(
        &mut self,
        client: usize,
        ops: impl IntoIterator<Item = (Id, Op)>,
        is_retry: bool,
    ) -> Vec<Result<Response, Error>> {
        let requests = Vec::from_iter(ops.into_iter().map(|(id, op)| {
            let mut request = Request::unowned(op, Duration::ZERO);
            (request.tag.id, request.is_retry) = (id, is_retry);
            request
        }));
        let replies = wire::run_batch(&mut self.store, &self.clients[client], &requests);
        Vec::from_iter(replies.into_iter().map(|it| it.map_err(|it| it.error)))
    }

    /// Sends a request in a claim's name.
    pub(super) fn send(&mut self, claim: &Claim, op: Op) -> Result<Response, Error> {
        self.run(claim.client, [(claim.id, op)], false).remove(0)
    }

    #[track_caller]
    pub(super) fn ask(&mut self, claim: &Claim, op: ClaimOp) -> Response {
        self.send(claim, Op::Claim(claim.lock.clone(), op)).unwrap()
    }

    /// What a new claim that does not wait is told.
    pub(super) fn try_lock(&mut self) -> Result<Response, Error> {
        let claim = self.claim(0, 9000);
        (self.batch(&[claim], ClaimOp::Acquire { wait: false })).remove(0)
    }

    /// It must be granted. Gives its token.
    #[track_caller]
    pub(super) fn take(&mut self, claim: &Claim) -> u64 {
        match self.ask(claim, ClaimOp::Acquire { wait: true }) {
            Response::Granted { token } => token,
            other => panic!("{} is told {other:?}", claim.id),
        }
    }

    /// It must be queued. Gives the ms after which it is to check in.
    #[track_caller]
    pub(super) fn wait(&mut self, claim: &Claim) -> u64 {
        match self.ask(claim, ClaimOp::Acquire { wait: true }) {
            Response::Queued(entry) => entry.check_in.as_millis() as u64,
            other => panic!("{} is told {other:?}", claim.id),
        }
    }

    /// Gives up its grant or its place, and says whether it had a grant.
    #[track_caller]
    pub(super) fn leave(&mut self, claim: &Claim) -> bool {
        self.ask(claim, ClaimOp::Release { token: None }) == Response::Found(true)
    }

    #[track_caller]
    pub(super) fn holder(&mut self, client: usize, ttl: u64) -> Claim {
        let claim = self.claim(client, ttl);
        self.take(&claim);
        claim
    }

    #[track_caller]
    pub(super) fn waiter(&mut self, client: usize, ttl: u64) -> Claim {
        let claim = self.claim(client, ttl);
        self.wait(&claim);
        claim
    }

    /// New claims that ask together, and hold or wait as it comes.
    pub(super) fn crowd(&mut self, client: usize, ttl: u64, count: usize) -> Vec<Claim> {
        let claims = Vec::from_iter((0..count).map(|_| self.claim(client, ttl)));
        let replies = self.batch(&claims, ClaimOp::Acquire { wait: true });
        assert!(replies.iter().all(Result::is_ok));
        claims
    }
}
