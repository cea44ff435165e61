//! What a test can ask of a peer. Both compile this file.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The prefix that the documented ACL rule is written for.
pub const PREFIX: &str = "shop:";

/// How many permits every semaphore has.
pub const PERMITS: u32 = 3;

/// A request's number, by which later requests refer to it and to its guard.
pub type Id = usize;

/// The peer's one argument.
#[derive(Clone, Serialize, Deserialize)]
pub struct Settings {
    pub url: String,
    pub label: String,
    pub request_timeout: Duration,
    /// The TTL of a cache's loads, and a quorum's `max_ttl`.
    pub long_ttl: Duration,
    pub min_replicas: u32,
    pub sentinel_login: Option<(String, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Mutex,
    Read,
    Write,
    Permits(u32),
    /// Takes the name and its [`sibling`].
    Multi,
    /// A mutex of the peer's one owner.
    Owned,
    Redisson,
}

/// A multi-lock's second name, which sorts after the first.
pub fn sibling(name: &str) -> String {
    format!("{name}-sibling")
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lock {
    pub kind: Kind,
    pub name: String,
    pub ttl: Duration,
    pub min_hold: Duration,
}

/// What to put in the cache: a value, or `None` for a row that does not exist.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Row {
    pub key: String,
    pub value: Option<String>,
    pub fresh_for: Duration,
    pub stale_for: Duration,
}

/// A request that fails is answered with `{"error": its kind}`.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Ping,
    /// Drops the future of an earlier request.
    Cancel(Id),

    /// Answered with the tokens, one for each name.
    Lock(Lock),
    /// Answered with the tokens, or with null if the lock is busy.
    TryLock(Lock),
    /// Answered with the read guard's tokens.
    Downgrade(Id, Lock),
    Release(Id),
    IsHeld(Id),
    /// Answered with the reason, once the lease has ended.
    Lost(Id),

    Get(String),
    Insert(Row),
    Invalidate(String),
    /// `get_or_load`. Answered with the value, and whether this call's loader ran.
    Load(Row),
    /// The same, with a loader that waits for `FinishLoad`.
    SlowLoad(Row),
    /// `get_or_refresh`, with a loader that waits for `FinishLoad`. Answered with the value.
    SlowRefresh(Row),
    /// Answered once a slow loader has started.
    AwaitLoad,
    FinishLoad,

    Status(String),
    List(String),
    Break(String, u64),
}
