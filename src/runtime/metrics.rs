//! What is reported through the `metrics` crate. Without that feature, every report is empty.

#![cfg_attr(not(feature = "metrics"), allow(unused, dead_code))]

use crate::engine::{Acquisition, ClaimEvent};
use crate::error::{Error, ErrorKind, LossReason};
use crate::protocol::{ClaimKind, Lock};

/// Which labels a client's metrics have.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Metrics {
    /// Whether the lock's name is one.
    pub(crate) by_name: bool,
}

impl Metrics {
    #[inline]
    pub(super) fn report(self, lock: &Lock, event: ClaimEvent<'_>) {
        #[cfg(feature = "metrics")]
        {
            use ::metrics::{Label, counter, gauge, histogram};

            let labels = |extra: Option<(&'static str, &'static str)>| {
                let kind = lock.kind.properties().metric;
                let mut labels = vec![Label::from_static_parts("kind", kind)];
                // A load's name is a cache key, of which there is no end.
                if self.by_name && lock.kind != ClaimKind::Load {
                    labels.push(Label::new("lock", lock.key.name().to_owned()));
                }
                labels.extend(extra.map(|(key, value)| Label::from_static_parts(key, value)));
                labels
            };
            match event {
                ClaimEvent::Waited(outcome, time) => {
                    if let Ok(Acquisition::Granted(_)) = outcome {
                        gauge!("leasehold_locks_held", labels(None)).increment(1);
                    }
                    let labels = labels(Some(("outcome", outcome_label(outcome))));
                    histogram!("leasehold_wait_seconds", labels).record(time);
                }
                ClaimEvent::Ended(_, reason, held) => {
                    gauge!("leasehold_locks_held", labels(None)).decrement(1);
                    histogram!("leasehold_hold_seconds", labels(None)).record(held);
                    if let Some(reason) = loss_label(reason) {
                        let labels = labels(Some(("reason", reason)));
                        counter!("leasehold_losses_total", labels).increment(1);
                    }
                }
                ClaimEvent::Renewed(took, left) => {
                    histogram!("leasehold_renewal_seconds", labels(None)).record(took);
                    histogram!("leasehold_renewal_margin_seconds", labels(None)).record(left);
                }
                ClaimEvent::RenewalFailed(..) => {
                    counter!("leasehold_renewal_failures_total", labels(None)).increment(1);
                }
                _ => {}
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

fn outcome_label(outcome: Result<&Acquisition, &Error>) -> &'static str {
    match outcome {
        Ok(Acquisition::Granted(_)) => "granted",
        Ok(Acquisition::Busy) => "busy",
        Ok(Acquisition::Unneeded(..)) => "cached",
        Err(error) if error.kind() == ErrorKind::Closed => "cancelled",
        Err(_) => "failed",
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
