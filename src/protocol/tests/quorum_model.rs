//! What one server of a quorum should do: vote, keep a key, and release it.
//!
//! The scripts are tested against this. `now` is in µs on the server's clock.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use super::model::Owner;
use crate::protocol::{Attempt, Op, QuorumOp, Response, Vote};

/// What a lock's key holds.
#[derive(Clone, Copy, Debug)]
pub(super) struct Grant {
    pub(super) owner: Owner,
    pub(super) attempt: Attempt,
    pub(super) token: u64,
    /// In ms.
    pub(super) expiry: u64,
}

impl Grant {
    pub(super) fn is_live(&self, now: u64) -> bool {
        self.expiry > now / 1000
    }

    /// The same on every server, and new for each attempt.
    fn holder(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        let Owner { client, id } = self.owner;
        (client, id, format!("{:?}", self.attempt)).hash(&mut hasher);
        hasher.finish()
    }
}

#[derive(Debug, Default)]
pub(super) struct Data {
    /// May include keys that have expired.
    pub(super) keys: BTreeMap<Arc<str>, Grant>,
    pub(super) counter: u64,
}

#[derive(Debug, Default)]
pub(super) struct QuorumModel {
    pub(super) run_id: u64,
    /// In whole seconds, as a server counts its uptime.
    pub(super) started: u64,
    pub(super) data: Data,
}

impl QuorumModel {
    pub(super) fn serve(&mut self, now: u64, owner: Owner, op: &Op) -> Response {
        let &Op::Quorum(ref lock, op, attempt) = op else {
            panic!("a quorum's server was sent {op:?}");
        };
        let key = lock.key.text();
        let found = self
            .data
            .keys
            .get(key)
            .copied()
            .filter(|it| it.is_live(now));
        let own = found.filter(|it| it.owner == owner && it.attempt <= attempt);
        let grant = |token, ttl: Duration| Grant {
            owner,
            attempt,
            token,
            expiry: now / 1000 + ttl.as_millis() as u64,
        };
        let (token, ttl, is_kept) = match op {
            QuorumOp::Vote { max_ttl } => {
                let vote = match (found, own, self.seconds_until_it_votes(now, max_ttl)) {
                    (Some(rival), None, _) => Vote::Busy {
                        holder: rival.holder(),
                    },
                    (.., seconds_left @ 1..) => Vote::Young { seconds_left },
                    _ => {
                        let same = own.filter(|it| it.attempt == attempt);
                        let token = same.map_or_else(|| self.draw(now), |it| it.token);
                        self.data.keys.insert(key.clone(), grant(token, lock.ttl));
                        Vote::Granted { token }
                    }
                };
                let server = self.run_id;
                return Response::Vote(server, vote);
            }
            QuorumOp::Release => {
                return Response::Found(own.is_some() && self.data.keys.remove(key).is_some());
            }
            QuorumOp::Seal { token } => (token, lock.ttl, own.is_some_and(|it| it.token <= token)),
            QuorumOp::Renew { token, lease } => (token, lease, own.is_some()),
            QuorumOp::Restore { token } => (token, lock.ttl, own.is_some() || found.is_none()),
        };
        if is_kept {
            self.data.keys.insert(key.clone(), grant(token, ttl));
        }
        self.data.counter = self.data.counter.max(token);
        Response::Found(is_kept)
    }

    fn seconds_until_it_votes(&self, now: u64, max_ttl: Duration) -> u64 {
        let wait = (max_ttl.as_millis() as u64).div_ceil(1000) + 1;
        (self.started + wait).saturating_sub(now / 1_000_000)
    }

    fn draw(&mut self, now: u64) -> u64 {
        self.data.counter = now.max(self.data.counter + 1);
        self.data.counter
    }
}
