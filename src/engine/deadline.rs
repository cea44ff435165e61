//! The arithmetic of a lease. Nothing here reads a clock.
//!
//! 1. The key lives at least until `expiry`, which counts from when a confirmed request was *sent*:
//!    the server can only have started the TTL later.
//! 2. The lease ends a grace before that, or earlier if one of the holder's own limits says so.
//! 3. Loss is final. Once any caller has seen it, no confirmation undoes it.

use std::time::Duration;

use super::options::LockOptions;
use crate::error::LossReason;
use crate::time::{PackedDuration, Time};

/// Covers the server's rounding to milliseconds.
const ROUNDING: Duration = Duration::from_millis(2);
/// Bounds how many renewals fall due at once.
const MAX_GRID: Duration = Duration::from_millis(50);

/// The soonest that the server can end a `lease` asked for at `sent`, if its clock runs 1% fast.
pub(super) fn expiry(sent: Time, lease: Duration) -> Time {
    sent + lease - lease / 100 - ROUNDING
}

/// When to renew something that lasts until `ends` and is renewed for `lease`: with two thirds
/// left, rounded earlier to a grid so that many renewals are ready together.
pub(super) fn renewal_due(ends: Time, lease: Duration) -> Time {
    (ends - lease * 2 / 3).floor((lease / 30).min(MAX_GRID))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Loss {
    pub(crate) reason: LossReason,
    /// Until when the work may go on winding down.
    pub(crate) stop_by: Time,
}

#[derive(Clone, Debug)]
pub(crate) struct Deadline {
    expiry: Time,
    grace: PackedDuration,
    /// Most leases have none, and take no room for them.
    limits: Option<Box<OwnLimits>>,
    loss: Option<Loss>,
}

/// What the holder's options add.
#[derive(Clone, Debug)]
struct OwnLimits {
    hold_ends: Time,
    /// Until when the key is to outlive the guard.
    kept_until: Time,
    idle_timeout: Duration,
    touched: Time,
}

impl Deadline {
    /// A lease that begins `now`, on a key that lives at least until `expiry`.
    pub(super) fn new(options: &LockOptions, now: Time, expiry: Time) -> Self {
        let asked = options.limits();
        let has_limits =
            asked.max_hold.or(asked.idle_timeout).is_some() || !asked.min_hold.is_zero();
        let limits = || OwnLimits {
            hold_ends: now + asked.max_hold.unwrap_or(Duration::MAX),
            kept_until: Time::ZERO,
            idle_timeout: asked.idle_timeout.unwrap_or(Duration::MAX),
            touched: now,
        };
        Self {
            expiry,
            grace: options.grace().into(),
            limits: has_limits.then(|| Box::new(limits())),
            loss: None,
        }
    }

    pub(super) fn expiry(&self) -> Time {
        self.expiry
    }

    /// Starts the `min_hold` of the options that it was made with.
    pub(super) fn keep(&mut self, options: &LockOptions, now: Time) {
        if let Some(limits) = &mut self.limits {
            limits.kept_until = now + options.limits().min_hold;
        }
    }

    pub(super) fn kept_until(&self) -> Time {
        self.limits.as_ref().map_or(Time::ZERO, |it| it.kept_until)
    }

    /// When the lease ends unless a renewal has been confirmed.
    pub(super) fn renew_by(&self) -> Time {
        self.expiry - self.grace.get()
    }

    /// When and why the lease ends if nothing more happens.
    pub(super) fn end(&self) -> (Time, LossReason) {
        let mut end = (self.renew_by(), LossReason::Expired);
        let Some(own) = &self.limits else { return end };
        for limit in [
            (own.hold_ends, LossReason::MaxHold),
            (own.touched + own.idle_timeout, LossReason::Idle),
        ] {
            if limit.0 < end.0 {
                end = limit;
            }
        }
        end
    }

    /// The loss as it was last seen, whatever the time is now.
    pub(super) fn known_loss(&self) -> Option<Loss> {
        self.loss
    }

    pub(crate) fn loss(&mut self, now: Time) -> Option<Loss> {
        let (ends, reason) = self.end();
        if now >= ends {
            self.record(now, reason);
        }
        self.loss
    }

    pub(crate) fn remaining(&mut self, now: Time) -> Duration {
        match self.loss(now) {
            Some(_) => Duration::ZERO,
            None => self.end().0.since(now),
        }
    }

    pub(super) fn extend(&mut self, now: Time, expiry: Time) {
        if self.loss(now).is_none() {
            self.expiry = self.expiry.max(expiry);
        }
    }

    pub(super) fn touch(&mut self, now: Time) {
        if self.loss(now).is_none()
            && let Some(limits) = &mut self.limits
        {
            limits.touched = limits.touched.max(now);
        }
    }

    /// Starts the holder's own limits afresh, as those of `options`.
    pub(super) fn restart(&mut self, options: &LockOptions, now: Time) {
        if self.loss(now).is_none() {
            *self = Self::new(options, now, self.expiry);
            self.keep(options, now);
        }
    }

    /// Ends the lease, unless it has ended already, and says how it really ended.
    pub(crate) fn lose(&mut self, now: Time, reason: LossReason) -> Loss {
        self.loss(now);
        self.record(now, reason)
    }

    /// Ends the lease, and leaves the work no time to wind down.
    pub(super) fn lose_at_once(&mut self, now: Time, reason: LossReason) {
        self.lose(now, reason);
        self.expiry = self.expiry.min(now);
        if let Some(loss) = &mut self.loss {
            loss.stop_by = loss.stop_by.min(now);
        }
    }

    fn record(&mut self, now: Time, reason: LossReason) -> Loss {
        let stop_by = self.expiry.min(now + self.grace.get() / 2);
        *self.loss.get_or_insert(Loss { reason, stop_by })
    }
}
