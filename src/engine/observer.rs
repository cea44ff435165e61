//! What the engine tells of a claim, for logs and metrics.

use std::time::Duration;

use crate::error::{Error, LossReason};
use crate::protocol::Lock;

/// Each claim has one, which is dropped when the claim is over.
pub(crate) trait Observer {
    fn observe(&self, lock: &Lock, event: ClaimEvent<'_>);
}

#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "metrics"), allow(dead_code))]
pub(crate) enum ClaimEvent<'a> {
    /// It has found the lock busy, and waits. A quorum has no queue, and so no position.
    Waiting {
        position: Option<u32>,
    },
    Granted {
        token: u64,
    },
    /// Its wait ended in this way, after this long.
    Waited(WaitOutcome, Duration),
    /// A renewal took this long, and came when the lease had this much left.
    Renewed {
        took: Duration,
        left: Duration,
    },
    /// `is_first` in a run of failures.
    RenewalFailed {
        token: u64,
        error: &'a Error,
        is_first: bool,
    },
    /// Its lease ended. In a group, only the first to end `is_cause`.
    Ended {
        token: u64,
        reason: LossReason,
        held: Duration,
        is_cause: bool,
    },
    Released {
        token: Option<u64>,
    },
    ReleaseFailed {
        token: u64,
        error: &'a Error,
    },
}

#[derive(Clone, Copy)]
pub(crate) enum WaitOutcome {
    Granted,
    Busy,
    Unneeded,
    Cancelled,
    Failed,
}
