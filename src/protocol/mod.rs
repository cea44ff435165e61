//! Format version 1: the keys, scripts and messages described in `docs/protocol.md`. No I/O.

mod batch;
#[cfg_attr(not(feature = "cache"), allow(dead_code))]
mod cache;
mod error;
mod inspect;
mod keys;
mod probe;
mod quorum;
mod reply;
mod request;
mod script;
mod search;
#[cfg(test)]
pub(crate) mod tests;

pub(crate) use batch::Batch;
pub(crate) use cache::{CacheEntry, CacheOp, NewEntry};
pub(crate) use error::{Recovery, Redirect, RequestError};
pub(crate) use inspect::{Inspect, RawStatus};
#[cfg(feature = "cache")]
pub(crate) use keys::MAX_NAME_BYTES;
pub(crate) use keys::{Key, Keyspace};
pub(crate) use probe::Probes;
pub(crate) use quorum::{Attempt, QuorumOp, Vote};
pub(crate) use reply::{Handoff, Message, QueueEntry, Response};
pub(crate) use request::{ClaimKind, ClaimOp, Id, Lock, Op};
pub(crate) use script::Script;
pub(crate) use search::{Search, is_ours, peek};
