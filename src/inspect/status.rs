//! The description of one lock.

use std::time::Duration;

/// One lock at one moment, from [`Client::status`](crate::Client::status).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LockStatus {
    /// Without the client's prefix.
    pub name: String,
    /// What it is held as or, with no holder, waited for as. `None` if it is free.
    pub kind: Option<LockKind>,
    /// At most 100 of the holders, the oldest first.
    pub holders: Vec<Holder>,
    /// How many hold it in all.
    pub holder_count: usize,
    /// At most the first 100 waiters, in the order in which they will be served. Those of other
    /// libraries are not known.
    pub waiters: Vec<Waiter>,
    /// How many wait in all.
    pub waiter_count: usize,
}

/// The kinds of lock that a name can be in use as.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LockKind {
    /// A [`Mutex`](crate::Mutex), alone or as part of a multi-lock.
    Mutex,
    /// An [`RwLock`](crate::RwLock).
    RwLock,
    /// A [`Semaphore`](crate::Semaphore).
    Semaphore {
        /// How many it has in all.
        permits: u32,
    },
    /// Redisson's lock, whether Java or [leasehold](crate::Client::redisson_lock) took it.
    Redisson,
    /// Any other string with a TTL, as `SET key id NX PX` makes.
    Foreign,
}

/// How much of a lock is held or wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Access {
    /// All of it.
    Exclusive,
    /// A reader's share.
    Shared,
    /// This many of a semaphore's permits.
    Permits(u32),
}

/// One grant.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holder {
    /// Not known for a Redisson lock or a foreign one, whose formats have no room for it.
    pub process: Option<Process>,
    /// How much it holds.
    pub access: Access,
    /// Its fencing token. Another library's holder has none.
    pub token: Option<u64>,
    /// The time since the grant. It is read from the token, so it is too short if the server's
    /// clock has been set back.
    pub held_for: Option<Duration>,
    /// How long the grant lasts if it is not renewed. `None` if its TTL has been removed.
    pub ttl_left: Option<Duration>,
}

/// One place in the queue.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Waiter {
    /// Who waits. One that has died is shown for up to 10 s more.
    pub process: Process,
    /// How much it wants.
    pub access: Access,
    /// The time since it joined the queue.
    pub waited: Duration,
}

/// What a client says of itself. Escape the text before showing it on a terminal.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Process {
    /// Its machine's host name.
    pub host: String,
    /// Its process id there.
    pub pid: u32,
    /// Its [label](crate::ClientBuilder::label).
    pub label: Option<String>,
    /// Whether it is the client that asked, or a clone of it.
    pub is_this_client: bool,
}
