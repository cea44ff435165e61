//! The kinds of lock, and everything that differs between them outside their Lua modules.

use std::time::Duration;

use super::keys::Key;
use super::recipes::CANDIDATE_PERMITS;
use super::redisson;
use super::script::{Script, claim_script, script};

/// The longest that an entry in a queue outlives its waiter. `queue.lua` has the same figure.
const MAX_WAITING_LEASE: Duration = Duration::from_secs(10);
pub(super) const QUEUE: &str = "queue";
pub(super) const LOAD_QUEUE: &str = "load-queue";

// The common kinds have scripts of their own, with quick paths. The others go by each owner's kind.
static MUTEX_ACQUIRE: &Script = claim_script!("mutex_acquire", "quick_token", "plain", "mutex");
static MUTEX_RENEW: &Script = script!("mutex_renew");
static MUTEX_RELEASE: &Script = claim_script!("mutex_release", "plain", "mutex");
static SHARED_ACQUIRE: &Script = claim_script!("shared_acquire", "quick_token", "shared");
static SHARED_RELEASE: &Script = claim_script!("shared_release", "shared");
static LOAD_ACQUIRE: &Script = claim_script!("cache_acquire", "mutex", "entry");
static ACQUIRE: &Script = claim_script!("acquire", "mutex", "shared", "redisson");
static RENEW: &Script = script!("renew", "call", "time", "owner", "shared", "redisson");
static RELEASE: &Script = claim_script!("release", "mutex", "shared", "redisson");
pub(super) static LINGER: &Script = claim_script!("linger", "mutex", "shared", "redisson");
#[rustfmt::skip]
pub(super) static STATUS: &Script =
    script!("inspect_status", "call", "time", "owner", "foreign", "look", "queue", "redisson");
pub(super) static BREAK: &Script =
    claim_script!("inspect_break", "look", "mutex", "shared", "redisson");

/// The queues that the waiters for one name can be in, in the order of the inspection scripts' keys.
pub(super) const LOCK_QUEUES: [&str; 2] = [QUEUE, redisson::QUEUE];

/// Who a grant excludes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ClaimKind {
    Mutex,
    /// A mutex whose grant serves up to this many of the client's claims in turn.
    LocalTurns {
        turns: u32,
    },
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
    Redisson,
    /// A mutex that publishes its key's value, and whose grants and releases are announced.
    Candidate,
    /// A mutex that takes the place of the grant with this token, which is on offer.
    Accept {
        token: u64,
    },
    /// A place in a group that shares so many partitions.
    Member {
        partitions: u32,
    },
    /// The right to load a cache entry: a mutex that is not needed once the entry is there.
    #[cfg_attr(not(feature = "cache"), allow(dead_code))]
    Load,
}

pub(crate) struct KindProperties {
    #[cfg_attr(not(feature = "metrics"), allow(dead_code))]
    pub(crate) metric: &'static str,
    /// Whether its holder is the only one.
    pub(crate) is_exclusive: bool,
    pub(super) acquire: &'static Script,
    pub(super) renew: &'static Script,
    pub(super) release: &'static Script,
    /// What its queue's key is called.
    pub(super) queue: &'static str,
    /// Names the channel on which another library announces a release, if one does.
    pub(crate) release_channel: Option<fn(&Key) -> String>,
    /// What the error calls it on a quorum, which serves only mutexes.
    pub(crate) called: &'static str,
}

impl ClaimKind {
    #[inline]
    #[rustfmt::skip]
    pub(crate) fn properties(self) -> KindProperties {
        match self {
            Self::Mutex | Self::LocalTurns { .. } => KindProperties {
                metric: "mutex", is_exclusive: true, acquire: MUTEX_ACQUIRE, renew: MUTEX_RENEW, release: MUTEX_RELEASE,
                queue: QUEUE, release_channel: None, called: "a mutex",
            },
            Self::Read => KindProperties {
                metric: "read", is_exclusive: false, acquire: SHARED_ACQUIRE, renew: RENEW, release: SHARED_RELEASE,
                queue: QUEUE, release_channel: None, called: "a read-write lock",
            },
            Self::ReadBeside { .. } => KindProperties {
                metric: "read", is_exclusive: false, acquire: ACQUIRE, renew: RENEW, release: SHARED_RELEASE,
                queue: QUEUE, release_channel: None, called: "a read-write lock",
            },
            Self::Write => KindProperties {
                metric: "write", is_exclusive: true, acquire: SHARED_ACQUIRE, renew: RENEW, release: SHARED_RELEASE,
                queue: QUEUE, release_channel: None, called: "a read-write lock",
            },
            Self::Permits { .. } => KindProperties {
                metric: "semaphore", is_exclusive: false, acquire: SHARED_ACQUIRE, renew: RENEW, release: SHARED_RELEASE,
                queue: QUEUE, release_channel: None, called: "a semaphore",
            },
            Self::Redisson => KindProperties {
                metric: "redisson", is_exclusive: true, acquire: ACQUIRE, renew: RENEW, release: RELEASE,
                queue: redisson::QUEUE, release_channel: Some(redisson::release_channel), called: "a Redisson lock",
            },
            Self::Candidate => KindProperties {
                metric: "election", is_exclusive: true, acquire: ACQUIRE, renew: MUTEX_RENEW, release: RELEASE,
                queue: QUEUE, release_channel: None, called: "an election",
            },
            Self::Accept { .. } => KindProperties {
                metric: "mutex", is_exclusive: true, acquire: ACQUIRE, renew: MUTEX_RENEW, release: MUTEX_RELEASE,
                queue: QUEUE, release_channel: None, called: "a transfer",
            },
            Self::Member { .. } => KindProperties {
                metric: "member", is_exclusive: false, acquire: ACQUIRE, renew: RENEW, release: RELEASE,
                queue: QUEUE, release_channel: None, called: "a group of partitions",
            },
            Self::Load => KindProperties {
                metric: "cache_load", is_exclusive: true, acquire: LOAD_ACQUIRE, renew: MUTEX_RENEW, release: MUTEX_RELEASE,
                queue: LOAD_QUEUE, release_channel: None, called: "the cache",
            },
        }
    }

    /// How many claims one grant can serve.
    pub(crate) fn turns(self) -> u32 {
        match self {
            Self::LocalTurns { turns } => turns,
            _ => 1,
        }
    }

    /// Whether it is what `Client::mutex` gives.
    pub(crate) fn is_plain_mutex(self) -> bool {
        matches!(self, Self::Mutex | Self::LocalTurns { .. })
    }

    /// Writes the `kind:permits:` of an owner.
    pub(super) fn write_in_owner(self, text: &mut String) {
        let (mut size, mut permits) = (itoa::Buffer::new(), itoa::Buffer::new());
        let [kind, size, permits] = match self {
            Self::Mutex | Self::Accept { .. } | Self::Load => ["mutex", "", "1"],
            Self::LocalTurns { turns } => ["mutex", "", permits.format(turns)],
            Self::Candidate => ["mutex", "", CANDIDATE_PERMITS],
            Self::Member { partitions } => ["partitions/", size.format(partitions), "1"],
            Self::Read | Self::ReadBeside { .. } => ["rwlock", "", "1"],
            Self::Write => ["rwlock", "", "4294967296"],
            Self::Permits { count, limit } => {
                ["semaphore/", size.format(limit), permits.format(count)]
            }
            Self::Redisson => ["redisson", "", "1"],
        };
        text.extend([kind, size, ":", permits, ":"]);
    }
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
