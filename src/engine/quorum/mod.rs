//! Redlock: how a claim is granted, renewed and released by a majority of independent servers.
//!
//! 1. A grant or a renewal is reported only when a majority has the claim's key, and counts from the
//!    earliest send among them. Two majorities share a server, so two leases never overlap.
//! 2. A server that may have forgotten a key does not vote until every lease that rested on the key
//!    is over. For that, no lease is longer than `max_ttl`.
//! 3. A token is reported only when a majority has *sealed* it: each still had the claim's key, had
//!    drawn no higher token for it, and now has a counter at least as high. Any later grant draws
//!    from one of those counters.
//! 4. A vote says which server cast it, and a connection which server it leads to. So none counts
//!    twice for a grant or a renewal, under whatever addresses.
//!
//! [`rounds`] has what a claim's request goes through, [`tally`] counts one round, [`on_server`]
//! keeps a claim's requests to one server in order, and [`servers`] is what all claims know of them.

mod backoff;
mod on_server;
mod rounds;
mod servers;
mod tally;

pub(super) use self::backoff::Outvoted;
pub(super) use self::rounds::{Decision, Rounds};
pub(crate) use self::servers::Redlock;
pub(super) use self::servers::{QuorumContext, silence_limit};
