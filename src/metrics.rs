//! What is reported through the `metrics` crate. Without that feature, every report is empty.

#![cfg_attr(not(feature = "metrics"), allow(unused_variables, dead_code))]

use std::time::Duration;

use crate::LossReason;
use crate::protocol::{ClaimKind, Lock};

/// Something that happened to a claim.
#[derive(Clone, Copy)]
pub(crate) enum Report {
    /// Its search ended in this way, after this long.
    Waited(&'static str, Duration),
    Granted,
    /// Its lease ended for this reason, after this long.
    Ended(LossReason, Duration),
    /// A renewal took this long, and came when the lease had this much left.
    Renewed {
        took: Duration,
        left: Duration,
    },
    RenewalFailed,
}

/// Which labels a client's metrics have.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Metrics {
    /// Whether the lock's name is one.
    pub(crate) by_name: bool,
}

impl Metrics {
    #[inline]
    pub(crate) fn report(self, lock: &Lock, report: Report) {
        #[cfg(feature = "metrics")]
        {
            use ::metrics::{Label, counter, gauge, histogram};

            let labels = |extra: Option<(&'static str, &'static str)>| {
                let mut labels = vec![Label::from_static_parts("kind", kind_label(lock.kind))];
                // A load's name is a cache key, of which there is no end.
                if self.by_name && lock.kind != ClaimKind::Load {
                    labels.push(Label::new("lock", lock.key.name().to_owned()));
                }
                labels.extend(extra.map(|(key, value)| Label::from_static_parts(key, value)));
                labels
            };
            match report {
                Report::Waited(outcome, time) => {
                    let labels = labels(Some(("outcome", outcome)));
                    histogram!("leasehold_wait_seconds", labels).record(time);
                }
                Report::Granted => gauge!("leasehold_locks_held", labels(None)).increment(1),
                Report::Ended(reason, time) => {
                    gauge!("leasehold_locks_held", labels(None)).decrement(1);
                    histogram!("leasehold_hold_seconds", labels(None)).record(time);
                    if let Some(reason) = loss_label(reason) {
                        let labels = labels(Some(("reason", reason)));
                        counter!("leasehold_losses_total", labels).increment(1);
                    }
                }
                Report::Renewed { took, left } => {
                    histogram!("leasehold_renewal_seconds", labels(None)).record(took);
                    histogram!("leasehold_renewal_margin_seconds", labels(None)).record(left);
                }
                Report::RenewalFailed => {
                    counter!("leasehold_renewal_failures_total", labels(None)).increment(1);
                }
            }
        }
    }
}

/// Counts a call that asked a cache for a value.
#[cfg(feature = "cache")]
#[inline]
pub(crate) fn report_cache_request(cache: &std::sync::Arc<str>, outcome: &'static str) {
    #[cfg(feature = "metrics")]
    {
        let cache = ::metrics::SharedString::from(cache.clone());
        ::metrics::counter!("leasehold_cache_requests_total", "cache" => cache, "outcome" => outcome)
            .increment(1);
    }
}

fn kind_label(kind: ClaimKind) -> &'static str {
    match kind {
        ClaimKind::Mutex => "mutex",
        ClaimKind::Read | ClaimKind::ReadBeside { .. } => "read",
        ClaimKind::Write => "write",
        ClaimKind::Permits { .. } => "semaphore",
        ClaimKind::Redisson => "redisson",
        ClaimKind::Load => "cache_load",
    }
}

fn loss_label(reason: LossReason) -> Option<&'static str> {
    match reason {
        LossReason::Expired => Some("expired"),
        LossReason::Vanished => Some("vanished"),
        LossReason::MaxHold => Some("max_hold"),
        LossReason::Idle => Some("idle"),
        LossReason::Shutdown => Some("shutdown"),
        LossReason::Released => None,
    }
}
