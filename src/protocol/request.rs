//! What can be asked of a server.

use std::time::Duration;

use super::{Attempt, CacheOp, Key, QuorumOp};

/// Numbers a client's claims and queries. With the client's UUID it makes an owner.
pub(crate) type Id = u64;

/// The longest that an entry in a queue outlives its waiter. `queue.lua` has the same figure.
const MAX_WAITING_LEASE: Duration = Duration::from_secs(10);

/// Who a grant excludes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ClaimKind {
    Mutex,
    Read,
    Write,
    /// A reader that enters beside the write grant with this token, in order to replace it.
    ReadBeside {
        writer: u64,
    },
    /// `count` permits of a semaphore that has `limit`.
    Permits {
        count: u32,
        limit: u32,
    },
    /// Redisson's `RLock`.
    Redisson,
    /// The right to load a cache entry: a mutex that is not needed once the entry is there.
    Load,
}

/// What a claim is on.
#[derive(Clone, Debug)]
pub(crate) struct Lock {
    pub(crate) key: Key,
    pub(crate) kind: ClaimKind,
    pub(crate) ttl: Duration,
}

impl Lock {
    /// How long one request keeps a waiter in the queue.
    pub(crate) fn waiting_lease(&self) -> Duration {
        self.ttl.min(MAX_WAITING_LEASE)
    }
}

/// One request in a claim's life. Each is safe to run twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ClaimOp {
    /// Takes the lock, or finds it already granted, for a full TTL. Failing that, and if `wait`,
    /// joins the queue or stays in it.
    Acquire { wait: bool },
    /// Gives this grant a full TTL again.
    Renew { token: u64 },
    /// Renews this grant one last time, for `ms`, and so leaves its release to the server.
    Linger { token: u64, ms: u32 },
    /// Gives up this grant. With no token, gives up whatever the owner has: a place or a grant.
    Release { token: Option<u64> },
}

#[derive(Clone, Debug)]
pub(crate) enum Op {
    Ping,
    Inspect(Key, super::Inspect),
    Claim(Lock, ClaimOp),
    Cache(CacheOp),
    /// What a quorum makes of a claim's step, for one of its servers.
    Quorum(Lock, QuorumOp, Attempt),
}

impl Op {
    /// The key that decides which server, and which slot, the request goes to.
    pub(crate) fn key(&self) -> Option<&Key> {
        match self {
            Self::Ping => None,
            Self::Inspect(key, _) => Some(key),
            Self::Claim(lock, _) | Self::Quorum(lock, ..) => Some(&lock.key),
            Self::Cache(op) => Some(op.key()),
        }
    }

    /// Whether one command can carry both, slots aside.
    pub(crate) fn batches_with(&self, other: &Self) -> bool {
        let (a, a_step, b, b_step) = match (self, other) {
            (Self::Claim(a, a_step), Self::Claim(b, b_step)) => (a, a_step, b, b_step),
            (Self::Cache(a), Self::Cache(b)) => return a.batches_with(b),
            (Self::Quorum(a, x, _), Self::Quorum(b, y, _)) => {
                return a.ttl == b.ttl && x.batches_with(*y);
            }
            _ => return matches!((self, other), (Self::Ping, Self::Ping)),
        };
        a.kind == b.kind
            && match (a_step, b_step) {
                (ClaimOp::Acquire { .. }, _) if a.kind == ClaimKind::Load => false,
                (ClaimOp::Acquire { .. }, _) => a_step == b_step && a.ttl == b.ttl,
                (ClaimOp::Renew { .. }, ClaimOp::Renew { .. }) => a.ttl == b.ttl,
                (ClaimOp::Release { .. }, ClaimOp::Release { .. }) => true,
                _ => false,
            }
    }
}
