//! Every kind of request, how each is to be treated, and what a server can answer.

use std::mem::discriminant;
use std::sync::Arc;
use std::time::Duration;

use super::cache::{CacheEntry, NewEntry, SizeClass};
use super::guarded::{GuardedTry, HeldGrant, Receipt};
use super::keys::Key;
use super::kind::{self, ClaimKind, Lock};
use super::owner::Attempt;
use super::recipes::{RawLeader, RunRecord, Share};
use super::script::{Script, claim_script, script};
use super::status::RawStatus;

#[derive(Clone, Debug)]
#[cfg_attr(not(feature = "cache"), allow(dead_code))]
pub(crate) enum Op {
    Ping,
    /// Has the server of this key publish to the client's own inbox.
    Echo(Key),
    Claim(Lock, ClaimOp),
    Quorum(Lock, QuorumOp, Attempt),
    /// Reads a lock's holders and waiters.
    Status(Key),
    /// Releases the grant that has this token on its holder's behalf.
    Break(Key, u64),
    /// A plain `MGET`, which cannot tell whether an entry is stale.
    CacheGet(Key),
    /// Reads an entry, and has the server compare it with its clock.
    CacheGetFresh(Key),
    /// Reads at least one entry of one cache, as either of those does: the latter with `true`. That
    /// may answer for only the first keys. On a server that keeps slots apart, it fails.
    CacheGetPage(Arc<[Key]>, bool),
    /// Stores the entry if the load's grant with this token is still there, and releases that.
    CacheStore(Lock, u64, NewEntry),
    /// Stores the entry, and revokes any load of it.
    CachePut(Key, NewEntry),
    /// Removes this very entry.
    CacheEvict(Key, CacheEntry),
    /// Runs the user's commands if this grant is still there.
    GuardedRun(Box<HeldGrant>, GuardedTry),
    /// Gives the receipt of a try under the lock with this key, or else voids the try.
    GuardedResolve(Key, GuardedTry),
    /// Frees the replies in a receipt, which have arrived.
    GuardedForget(Key, GuardedTry),
    /// Says whether anybody waits for a lock of this kind.
    Waiters(Key, ClaimKind),
    /// Reads an election's grant.
    Leader(Key),
    /// Reads the record of the job with this lock and period. With `true`, as a new call of the job.
    OnceAsk(Key, Duration, bool),
    /// If this grant is still there, records a success of the job with this period that began at this
    /// time, and releases the grant.
    OnceDone(Box<HeldGrant>, Duration, u64),
    /// Puts this grant on offer for so long, in place of releasing it.
    Offer(Box<HeldGrant>, Duration),
    /// Gives the share of the member with this token, in a group of so many partitions.
    Plan(Key, u64, u32),
}

/// One request in a claim's life.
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

/// What one server of a quorum is asked. Each is safe to run after those of a later [`Attempt`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum QuorumOp {
    /// Takes the key with a token of the server's own, unless it started less than `max_ttl` ago.
    Vote { max_ttl: Duration },
    /// Writes the agreed token back to the owner's key, unless that has a higher one.
    Seal { token: u64 },
    /// Gives the owner's key this token, and `lease` to live.
    Renew { token: u64, lease: Duration },
    /// Creates a holder's key, if there is none.
    Restore { token: u64 },
    /// Deletes the owner's key, whatever its token.
    Release,
}

/// Which of a server's two connections a request takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Traffic {
    /// It and its reply are always small.
    Control,
    /// It or its reply may be large. With [`Priority::Low`] it is refused when it could not be
    /// answered within the request timeout.
    Bulk,
}

/// About how many bytes a request puts on the network.
#[derive(Clone, Copy)]
pub(crate) struct Payload {
    /// Those of the request, and of a reply that has no data.
    pub(crate) bytes: usize,
    /// Set if the reply may have data: a cache's entry, or the replies of guarded commands.
    pub(crate) reads: Option<SizeClass>,
    /// How many times it may have such data.
    pub(crate) count: usize,
}

/// Which requests of a connection go out first: those that a lease depends on, then releases and
/// others that must not be refused, then the rest.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Priority {
    High,
    Medium,
    Low,
}

/// Whether and why a request may be sent again when its outcome is unknown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Replay {
    /// It changes nothing, so it may also be dropped once nobody waits for it.
    ReadOnly,
    /// It is safe to run twice.
    Idempotent,
    /// A late copy would undo later writes, so a retry leaves a receipt that voids the others. The
    /// script's last key is that receipt, and its first argument says whether to write it.
    WithReceipt,
    /// It may not. Its sender needs to know when the server has turned it down without running it.
    Never,
}

/// Requests of a kind share a command if these match: a name, and what the command has only once.
type BatchKey = (&'static str, Option<ClaimKind>, Duration);

pub(crate) struct Properties {
    /// `None` for a plain command.
    pub(super) script: Option<&'static Script>,
    /// `None` if it always has a command to itself.
    batch: Option<BatchKey>,
    pub(crate) traffic: Traffic,
    pub(crate) priority: Priority,
    pub(crate) replay: Replay,
    /// Whether a lease or a write that rests on its reply needs `min_replicas` to confirm it.
    pub(crate) waits_for_replicas: bool,
    /// What the error calls it on a quorum, which serves only pings and mutexes.
    pub(crate) called: &'static str,
}

static QUORUM_KEEP: &Script = script!("quorum_keep", "attempt");

impl Op {
    /// The one place that says how a kind of request is treated. It has no default, on purpose.
    #[inline(always)]
    #[rustfmt::skip]
    pub(crate) fn properties(&self) -> Properties {
        use {Priority::*, Replay::*, Traffic::*};

        const ANY_TTL: Duration = Duration::ZERO;
        match self {
            Self::Ping => Properties {
                script: None, batch: Some(("ping", None, ANY_TTL)),
                traffic: Control, priority: Low, replay: ReadOnly, waits_for_replicas: false, called: "a ping",
            },
            Self::Echo(_) => Properties {
                script: Some(script!("echo")), batch: None,
                traffic: Control, priority: Medium, replay: Idempotent, waits_for_replicas: false, called: "a message",
            },
            &Self::Claim(Lock { kind, ttl, .. }, op) => {
                // Readers and writers differ only in their owners.
                let alike = if kind == ClaimKind::Write { ClaimKind::Read } else { kind };
                let (of_kind, key) = (kind.properties(), |name, ttl| Some((name, Some(alike), ttl)));
                let (script, batch, traffic, priority, waits_for_replicas) = match op {
                    // It also reads its cache entry, which may be large.
                    ClaimOp::Acquire { .. } if kind == ClaimKind::Load => (of_kind.acquire, None, Bulk, Medium, true),
                    ClaimOp::Acquire { wait: true } => (of_kind.acquire, key("wait", ttl), Control, Low, true),
                    ClaimOp::Acquire { wait: false } => (of_kind.acquire, key("try", ttl), Control, Low, true),
                    ClaimOp::Renew { .. } => (of_kind.renew, key("renew", ttl), Control, High, true),
                    ClaimOp::Linger { .. } => (kind::LINGER, None, Control, Low, false),
                    ClaimOp::Release { .. } => (of_kind.release, key("release", ANY_TTL), Control, Medium, false),
                };
                Properties {
                    script: Some(script), batch,
                    traffic, priority, replay: Idempotent, waits_for_replicas, called: of_kind.called,
                }
            }
            &Self::Quorum(Lock { ttl, .. }, op, _) => {
                let (script, name, ttl, priority) = match op {
                    QuorumOp::Vote { .. } => (script!("quorum_vote", "attempt", "call", "time", "foreign", "mutex"), "vote", ttl, Low),
                    QuorumOp::Seal { .. } => (QUORUM_KEEP, "seal", ttl, High),
                    QuorumOp::Renew { lease, .. } => (QUORUM_KEEP, "renew", lease, High),
                    QuorumOp::Restore { .. } => (QUORUM_KEEP, "restore", ttl, High),
                    QuorumOp::Release => (script!("quorum_release", "attempt"), "release", ANY_TTL, Medium),
                };
                Properties {
                    script: Some(script), batch: Some((name, None, ttl)),
                    traffic: Control, priority, replay: Idempotent, waits_for_replicas: false, called: "a round",
                }
            }
            Self::Status(_) => Properties {
                script: Some(kind::STATUS), batch: None,
                traffic: Bulk, priority: Medium, replay: ReadOnly, waits_for_replicas: false, called: "a status of one server",
            },
            Self::Break(..) => Properties {
                script: Some(kind::BREAK), batch: None,
                traffic: Control, priority: Low, replay: Idempotent, waits_for_replicas: false, called: "a break on one server",
            },
            Self::CacheGet(_) => Properties {
                script: None, batch: Some(("get", None, ANY_TTL)),
                traffic: Bulk, priority: Low, replay: ReadOnly, waits_for_replicas: false, called: "the cache",
            },
            Self::CacheGetFresh(_) => Properties {
                script: Some(script!("cache_read", "call", "time", "entry")), batch: Some(("get fresh", None, ANY_TTL)),
                traffic: Bulk, priority: Low, replay: ReadOnly, waits_for_replicas: false, called: "the cache",
            },
            Self::CacheGetPage(_, asks_clock) => Properties {
                script: asks_clock.then_some(script!("cache_page", "call", "time", "entry")), batch: None,
                traffic: Bulk, priority: Low, replay: ReadOnly, waits_for_replicas: false, called: "the cache",
            },
            // The load's lease is not renewed while its store is out.
            Self::CacheStore(..) => Properties {
                script: Some(claim_script!("cache_store", "mutex", "entry")), batch: None,
                traffic: Bulk, priority: High, replay: Idempotent, waits_for_replicas: false, called: "the cache",
            },
            Self::CachePut(_, entry) => Properties {
                script: Some(script!("cache_put", "call", "time", "owner", "entry", "rights")), batch: None,
                traffic: if entry.value.is_some() { Bulk } else { Control },
                priority: Low, replay: WithReceipt, waits_for_replicas: false, called: "the cache",
            },
            Self::CacheEvict(..) => Properties {
                script: Some(script!("cache_evict")), batch: None,
                traffic: Bulk, priority: Low, replay: Idempotent, waits_for_replicas: false, called: "the cache",
            },
            Self::GuardedRun(..) => Properties {
                script: Some(script!("guarded_run", "call", "time", "owner", "shared", "redisson")), batch: None,
                traffic: Bulk, priority: Low, replay: Never, waits_for_replicas: true, called: "a guarded command",
            },
            Self::GuardedResolve(..) => Properties {
                script: Some(script!("guarded_resolve")), batch: None,
                traffic: Bulk, priority: Medium, replay: Idempotent, waits_for_replicas: true, called: "a guarded command",
            },
            Self::GuardedForget(..) => Properties {
                script: Some(script!("guarded_forget")), batch: None,
                traffic: Bulk, priority: Medium, replay: Idempotent, waits_for_replicas: false, called: "a guarded command",
            },
            Self::Waiters(..) => Properties {
                script: Some(script!("waiters", "call", "time", "owner", "queue")), batch: Some(("waiters", None, ANY_TTL)),
                traffic: Control, priority: Low, replay: ReadOnly, waits_for_replicas: false, called: "a look at a queue",
            },
            Self::Leader(_) => Properties {
                script: Some(script!("leader")), batch: None,
                traffic: Control, priority: Low, replay: ReadOnly, waits_for_replicas: false, called: "an election",
            },
            Self::OnceAsk(..) => Properties {
                script: Some(script!("once_ask", "call", "time", "record")), batch: None,
                traffic: Control, priority: Low, replay: Idempotent, waits_for_replicas: false, called: "a job's record",
            },
            // The lease is not renewed while this is out, or the next.
            Self::OnceDone(..) => Properties {
                script: Some(claim_script!("once_done", "mutex", "record")), batch: None,
                traffic: Control, priority: High, replay: Idempotent, waits_for_replicas: true, called: "a job's record",
            },
            Self::Offer(..) => Properties {
                script: Some(claim_script!("offer", "mutex")), batch: None,
                traffic: Control, priority: High, replay: Idempotent, waits_for_replicas: true, called: "a transfer",
            },
            Self::Plan(..) => Properties {
                script: Some(script!("plan", "call", "time", "owner")), batch: None,
                traffic: Control, priority: Low, replay: Idempotent, waits_for_replicas: false, called: "a group of partitions",
            },
        }
    }

    /// The key that decides which server, and which slot, the request goes to.
    pub(crate) fn key(&self) -> Option<&Key> {
        match self {
            Self::Ping => None,
            Self::Claim(lock, _) | Self::Quorum(lock, ..) | Self::CacheStore(lock, ..) => {
                Some(&lock.key)
            }
            Self::Echo(key) | Self::Status(key) | Self::Break(key, _) => Some(key),
            Self::CacheGet(key) | Self::CacheGetFresh(key) => Some(key),
            Self::CacheGetPage(keys, _) => keys.first(),
            Self::CachePut(key, _) | Self::CacheEvict(key, _) => Some(key),
            Self::GuardedRun(grant, _) | Self::Offer(grant, _) => Some(&grant.lock.key),
            Self::Waiters(key, _) | Self::Leader(key) | Self::OnceAsk(key, ..) => Some(key),
            Self::Plan(key, ..) => Some(key),
            Self::OnceDone(grant, ..) => Some(&grant.lock.key),
            Self::GuardedResolve(key, _) | Self::GuardedForget(key, _) => Some(key),
        }
    }

    pub(crate) fn payload(&self) -> Payload {
        /// An owner, and what a helper key has besides the name.
        const OF_CLAIM: usize = 128;
        const OF_STATUS: usize = 16 << 10;

        let key = self.key().map_or(0, |key| key.text().len());
        let class_of = |it: &GuardedTry| Some(it.commands.size_class());
        let mut count = 1;
        let (bytes, reads) = match self {
            Self::Claim(lock, ClaimOp::Acquire { .. }) if lock.kind == ClaimKind::Load => {
                (3 * key + OF_CLAIM, Some(SizeClass::of(&lock.key)))
            }
            Self::Claim(lock, _) => (2 * key + OF_CLAIM + lock.key.value().len(), None),
            Self::Ping | Self::Echo(_) | Self::Quorum(..) | Self::Break(..) | Self::Offer(..) => {
                (2 * key + OF_CLAIM, None)
            }
            Self::Waiters(..) | Self::Leader(_) | Self::OnceAsk(..) => (key + OF_CLAIM, None),
            Self::OnceDone(..) | Self::Plan(..) => (3 * key + 2 * OF_CLAIM, None),
            Self::Status(_) => (OF_STATUS, None),
            Self::CacheGet(entry) | Self::CacheGetFresh(entry) => {
                (key + 16, Some(SizeClass::of(entry)))
            }
            Self::CacheGetPage(keys, _) => {
                count = keys.len();
                ((key + 16) * count, keys.first().map(SizeClass::of))
            }
            Self::CacheStore(.., entry) | Self::CachePut(_, entry) => {
                let value = entry.value.as_ref().map_or(0, |value| value.len());
                (4 * key + OF_CLAIM + value, None)
            }
            Self::CacheEvict(_, entry) => (key + entry.text().len(), None),
            Self::GuardedRun(_, it) => (key + 2 * OF_CLAIM + it.commands.size(), class_of(it)),
            Self::GuardedResolve(_, it) => (OF_CLAIM, class_of(it)),
            Self::GuardedForget(..) => (OF_CLAIM, None),
        };
        Payload {
            bytes,
            reads,
            count,
        }
    }

    /// Whether one command can carry both, slots aside.
    pub(crate) fn batches_with(&self, other: &Self) -> bool {
        let batch = self.properties().batch;
        let is_same_kind = discriminant(self) == discriminant(other);
        is_same_kind && batch.is_some() && batch == other.properties().batch
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Response {
    Pong,
    Granted {
        token: u64,
    },
    /// The tokens of its later local turns are reserved too.
    GrantedTurns {
        token: u64,
    },
    Busy,
    /// The lock may prove free once more of its expired holders have been removed.
    Undecided,
    Queued(QueueEntry),
    /// Whether what the request was about, such as a grant, was still there.
    Found(bool),
    Status(Box<RawStatus>),
    /// To a read of the cache, or to a claim on a load that is not needed.
    Entry(Option<CacheEntry>),
    Entries(Vec<Option<CacheEntry>>),
    /// From one server of a quorum, with a number that tells its process from any other.
    Vote(u64, Vote),
    Guarded(Box<Receipt>),
    Leader(Box<RawLeader>),
    Record(Box<RunRecord>),
    Share(Box<Share>),
}

impl Response {
    /// The size of the cache's entries or of the user's replies in it, which is 0 for a miss.
    pub(crate) fn data_bytes(&self) -> Option<usize> {
        match self {
            Self::Entry(entry) => Some(entry.as_ref().map_or(0, CacheEntry::size)),
            Self::Entries(entries) => Some(entries.iter().flatten().map(CacheEntry::size).sum()),
            Self::Guarded(receipt) => Some(receipt.size()),
            _ => None,
        }
    }

    /// Whether it says that the claim has its grant, or has used it.
    pub(crate) fn confirms_grant(&self) -> bool {
        match self {
            Self::Granted { .. } | Self::GrantedTurns { .. } | Self::Found(true) => true,
            Self::Guarded(receipt) => receipt.has_succeeded(),
            Self::Pong | Self::Busy | Self::Queued(_) | Self::Found(false) => false,
            Self::Undecided | Self::Status(_) | Self::Vote(..) => false,
            Self::Entry(_)
            | Self::Entries(_)
            | Self::Leader(_)
            | Self::Record(_)
            | Self::Share(_) => false,
        }
    }
}

/// A waiter's entry in the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct QueueEntry {
    /// New for each entry into the queue.
    pub(crate) ticket: u64,
    /// 1 for the first in line.
    pub(crate) position: u32,
    /// The soonest that the waiter's turn could come with no message to say so.
    pub(crate) check_in: Duration,
}

/// A server's answer to [`QuorumOp::Vote`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Vote {
    Granted {
        token: u64,
    },
    /// `holder` is the same on every server for the same owner.
    Busy {
        holder: u64,
    },
    /// The key is free, but the server may have forgotten it.
    Young {
        seconds_left: u64,
    },
}
