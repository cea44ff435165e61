//! What the engine tells of a claim, for logs and metrics.

use std::time::Duration;

use super::command::Acquisition;
use crate::error::{Error, LossReason};
use crate::protocol::Lock;

/// Each claim has one.
pub(crate) trait Observer {
    fn observe(&self, lock: &Lock, event: ClaimEvent<'_>);
}

/// Each `u64` is the grant's token.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "metrics"), allow(dead_code))]
pub(crate) enum ClaimEvent<'a> {
    /// It has found the lock busy, and waits at this position. A quorum has no queue.
    Waiting(Option<u32>),
    /// Its wait ended in this way, after this long.
    Waited(Result<&'a Acquisition, &'a Error>, Duration),
    /// A renewal took the first time, and came when the lease had the second left.
    Renewed(Duration, Duration),
    /// The token is given only for the first in a run of failures.
    RenewalFailed(Option<u64>, &'a Error),
    /// Its lease ended after this long. In a group, the token is given only for the first to end.
    Ended(Option<u64>, LossReason, Duration),
    Released(Option<u64>),
    ReleaseFailed(u64, &'a Error),
}
