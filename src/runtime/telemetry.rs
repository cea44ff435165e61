//! Turns a claim's events into logs and metrics.

use tracing::Level;

use super::logger::Trace;
use super::metrics::Metrics;
use crate::engine::{Acquisition, ClaimEvent, Observer};
use crate::error::{Error, LossReason};
use crate::protocol::Lock;

pub(super) struct Telemetry(pub(super) Trace, pub(super) Metrics);

impl Observer for Telemetry {
    #[inline]
    fn observe(&self, lock: &Lock, event: ClaimEvent<'_>) {
        let Self(trace, metrics) = self;
        metrics.report(lock, event);
        let warn = |token: u64, error: &Error, message: &'static str| {
            let (key, error) = (lock.key.clone(), error.clone());
            let event = move || tracing::warn!(lock = key.name(), token, %error, "{message}");
            trace.log(Level::WARN, event);
        };
        match event {
            ClaimEvent::Waiting(position) => {
                trace.log(Level::DEBUG, move || tracing::debug!(position, "waiting"));
            }
            ClaimEvent::Waited(Ok(Acquisition::Granted(lease)), _) => {
                let token = lease.token;
                trace.log(Level::DEBUG, move || tracing::debug!(token, "granted"));
            }
            ClaimEvent::Released(token) => {
                trace.log(Level::DEBUG, move || tracing::debug!(token, "released"));
            }
            ClaimEvent::RenewalFailed(Some(token), error) => {
                warn(token, error, "renewal failed; retrying")
            }
            ClaimEvent::ReleaseFailed(token, error) => warn(token, error, "release failed"),
            ClaimEvent::Ended(Some(token), reason, _) if reason != LossReason::Released => {
                let key = lock.key.clone();
                trace.log(Level::WARN, move || {
                    tracing::warn!(lock = key.name(), token, ?reason, "lease lost: {reason}");
                });
            }
            _ => {}
        }
    }

    fn close(&mut self) {
        self.0.close();
    }
}
