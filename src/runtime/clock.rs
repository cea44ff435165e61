//! The clock that a client keeps its deadlines on.

use std::time::Duration;

use crate::time::Time;

/// Each client has one, and nothing else in the crate tells it the time.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Clock(pub(crate) fn() -> Duration);

impl Clock {
    pub(crate) const SYSTEM: Self = Self(system_time);

    pub(crate) fn now(self) -> Time {
        Time::ZERO + self.0()
    }
}

/// The server's TTLs run on while this machine is suspended, and `Instant` does not, so this asks
/// for the clock that does.
#[cfg(any(target_os = "linux", target_os = "android", target_vendor = "apple"))]
fn system_time() -> Duration {
    use rustix::time::{ClockId, clock_gettime};

    #[cfg(target_vendor = "apple")]
    let now = clock_gettime(ClockId::Monotonic);
    #[cfg(not(target_vendor = "apple"))]
    let now = clock_gettime(ClockId::Boottime);
    Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
}

#[cfg(not(any(target_os = "linux", target_os = "android", target_vendor = "apple")))]
fn system_time() -> Duration {
    use std::{sync::LazyLock, time::Instant};

    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed()
}
