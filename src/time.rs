//! Moments on a client's clock, as plain values.

use std::ops::{Add, Sub};
use std::time::Duration;

/// A moment on a monotonic clock. Arithmetic saturates, so no duration can overflow it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Time(u64);

impl Time {
    pub(crate) const ZERO: Self = Self(0);
    pub(crate) const NEVER: Self = Self(u64::MAX);

    /// How long after `earlier` this is, or zero.
    pub(crate) fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }

    /// The last multiple of `step` at or before this moment.
    pub(crate) fn floor(self, step: Duration) -> Self {
        Self(self.0 - self.0 % nanos(step).max(1))
    }
}

/// A duration in half the room, for what each held lock keeps. It saturates as [`Time`] does.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PackedDuration(u64);

impl PackedDuration {
    pub(crate) fn get(self) -> Duration {
        Duration::from_nanos(self.0)
    }
}

impl From<Duration> for PackedDuration {
    fn from(duration: Duration) -> Self {
        Self(nanos(duration))
    }
}

fn nanos(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(nanos(duration)))
    }
}

impl Sub<Duration> for Time {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(nanos(duration)))
    }
}
