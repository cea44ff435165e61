//! Turns a claim's events into logs and metrics.

use tracing::Level;

use super::logger::Trace;
use super::metrics::Metrics;
use crate::engine::{ClaimEvent, Observer};
use crate::error::LossReason;
use crate::protocol::Lock;

/// Made and dropped on the client's thread, whose logger it uses.
pub(super) struct Telemetry(pub(super) Trace, pub(super) Metrics);

impl Observer for Telemetry {
    #[inline]
    fn observe(&self, lock: &Lock, event: ClaimEvent<'_>) {
        let Self(trace, metrics) = self;
        metrics.report(lock, event);
        match event {
            ClaimEvent::Waiting { position } => {
                trace.log(Level::DEBUG, move || tracing::debug!(position, "waiting"));
            }
            ClaimEvent::Granted { token } => {
                trace.log(Level::DEBUG, move || tracing::debug!(token, "granted"));
            }
            ClaimEvent::Released { token } => {
                trace.log(Level::DEBUG, move || tracing::debug!(token, "released"));
            }
            ClaimEvent::RenewalFailed {
                token,
                error,
                is_first,
            } if is_first => {
                let (key, error) = (lock.key.clone(), error.clone());
                trace.log(Level::WARN, move || {
                    tracing::warn!(lock = key.name(), token, %error, "renewal failed; retrying");
                });
            }
            ClaimEvent::ReleaseFailed { token, error } => {
                let (key, error) = (lock.key.clone(), error.clone());
                trace.log(Level::WARN, move || {
                    tracing::warn!(lock = key.name(), token, %error, "release failed");
                });
            }
            ClaimEvent::Ended {
                token,
                reason,
                is_cause,
                ..
            } if is_cause && reason != LossReason::Released => {
                let key = lock.key.clone();
                trace.log(Level::WARN, move || {
                    tracing::warn!(lock = key.name(), token, ?reason, "lease lost: {reason}");
                });
            }
            _ => {}
        }
    }
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        self.0.close();
    }
}
