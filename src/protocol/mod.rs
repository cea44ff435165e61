//! Format version 1: the keys, scripts and messages described in `docs/protocol.md`. No I/O.

mod abilities;
mod batch;
#[cfg_attr(not(feature = "cache"), allow(dead_code))]
mod cache;
mod command;
mod error;
mod exchange;
mod guarded;
mod keys;
mod kind;
mod message;
mod owner;
mod placement;
mod probe;
mod recipes;
mod redisson;
mod request;
mod script;
mod search;
mod status;
#[cfg(test)]
pub(crate) mod tests;

pub(crate) use abilities::{ability_probes, check_abilities};
pub(crate) use batch::Batch;
pub(crate) use cache::SizeClass;
#[cfg(feature = "cache")]
pub(crate) use cache::{CacheEntry, NewEntry};
pub(crate) use error::{Recovery, Redirect, RequestError, is_unknown_command};
pub(crate) use exchange::{Event, Outcome, Request, RequestTag};
pub(crate) use guarded::{GuardedCommands, GuardedTry, HeldGrant, Receipt};
#[cfg(feature = "cache")]
pub(crate) use keys::MAX_NAME_BYTES;
pub(crate) use keys::{Id, Key, Keyspace, MAX_TOKEN};
pub(crate) use kind::{ClaimKind, Lock};
pub(crate) use message::{Handoff, Message};
pub(crate) use owner::Attempt;
pub(crate) use placement::{Placement, PlacementProbe, Sighting};
pub(crate) use probe::Probes;
pub(crate) use recipes::{CANDIDATE_PERMITS, OFFERED_PERMITS, RunRecord, Share, split_value};
pub(crate) use redisson::may_be_sharded;
pub(crate) use request::{ClaimOp, Op, Priority, QueueEntry, QuorumOp, Replay, Response, Vote};
pub(crate) use request::{Payload, Traffic};
pub(crate) use script::Script;
pub(crate) use search::{Search, is_ours, peek};
pub(crate) use status::RawStatus;
