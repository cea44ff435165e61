//! The clock that a client keeps its deadlines on.

use std::time::Duration;

use tokio::runtime::Handle;
use tokio::time::Instant;

use crate::time::Time;

/// So that a client can reckon back from its first moment.
const HEADROOM: Duration = Duration::from_secs(2 * 24 * 3600);

/// Each client has one, and nothing else in the crate tells it the time.
#[derive(Clone, Debug)]
pub(crate) enum Clock {
    Plain(fn() -> Duration),
    /// That of the application's runtime, which a test can pause, from this moment on.
    #[cfg_attr(not(feature = "memory"), allow(dead_code))]
    Tokio(Handle, Instant),
}

impl Clock {
    pub(crate) const SYSTEM: Self = Self::Plain(system_time);

    pub(crate) fn now(&self) -> Time {
        match self {
            Self::Plain(read) => Time::ZERO + read(),
            Self::Tokio(runtime, origin) => {
                let is_exiting =
                    Handle::try_current().is_err_and(|it| it.is_thread_local_destroyed());
                // A lease may be asked on any thread.
                let _entered = (!is_exiting).then(|| runtime.enter());
                Time::ZERO + HEADROOM + origin.elapsed()
            }
        }
    }

    /// The runtime that a client on this clock must run on, so that the clock waits for it.
    pub(super) fn runtime(&self) -> Option<&Handle> {
        match self {
            Self::Plain(_) => None,
            Self::Tokio(runtime, _) => Some(runtime),
        }
    }
}

/// Whether the current runtime's clock stands still while the real one moves. Tokio does not say.
pub(crate) fn is_tokio_paused() -> bool {
    let (before, real) = (Instant::now(), std::time::Instant::now());
    (0..10_000).any(|_| std::time::Instant::now() > real) && Instant::now() == before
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
