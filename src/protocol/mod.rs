//! Format version 1: the keys, scripts and messages described in `docs/protocol.md`. No I/O.

mod batch;
#[cfg_attr(not(feature = "cache"), allow(dead_code))]
mod cache;
mod fault;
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
pub(crate) use cache::{CacheOp, Draft, Entry};
pub(crate) use fault::{Fault, Mend, Redirect};
pub(crate) use inspect::{Inspect, Sighting};
#[cfg(feature = "cache")]
pub(crate) use keys::MAX_NAME_BYTES;
pub(crate) use keys::{Key, Space};
pub(crate) use probe::Probes;
pub(crate) use quorum::{Attempt, Motion, Vote};
pub(crate) use reply::{Handoff, Message, Place, Reply};
pub(crate) use request::{Id, Kind, Lock, Op, Step};
pub(crate) use script::Script;
pub(crate) use search::{Search, is_ours, peek};
