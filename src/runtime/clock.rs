//! The clock that a client keeps its deadlines on.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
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
    /// That of the application's runtime, which a test can pause.
    Tokio(Arc<TokioClock>),
}

#[derive(Debug)]
pub(crate) struct TokioClock {
    runtime: Handle,
    origin: Instant,
    /// Each puts it a nanosecond ahead.
    ticks: AtomicU64,
}

impl Clock {
    pub(crate) const SYSTEM: Self = Self::Plain(system_time);

    /// The clock of the runtime that the caller is in, if it is in one.
    pub(crate) fn of_runtime() -> Option<Self> {
        Some(Self::Tokio(Arc::new(TokioClock {
            runtime: Handle::try_current().ok()?,
            origin: Instant::now(),
            ticks: AtomicU64::new(0),
        })))
    }

    pub(crate) fn now(&self) -> Time {
        match self {
            Self::Plain(read) => Time::ZERO + read(),
            Self::Tokio(clock) => {
                let ahead = HEADROOM + Duration::from_nanos(clock.ticks.load(SeqCst));
                Time::ZERO + ahead + clock.elapsed()
            }
        }
    }

    /// As [`now`](Self::now), but later than every earlier reading even if the clock stands still.
    /// It is for a time that must tell what came before it from what came after.
    #[cfg(feature = "cache")]
    pub(crate) fn tick(&self) -> Time {
        if let Self::Tokio(clock) = self {
            clock.ticks.fetch_add(1, SeqCst);
        }
        self.now()
    }

    /// The runtime that a client on this clock must run on, so that the clock waits for it.
    pub(super) fn runtime(&self) -> Option<&Handle> {
        match self {
            Self::Plain(_) => None,
            Self::Tokio(clock) => Some(&clock.runtime),
        }
    }
}

impl TokioClock {
    /// A lease may be asked, and a guard dropped, on any thread.
    fn elapsed(&self) -> Duration {
        let _entered = match Handle::try_current() {
            // Entering would panic inside a `spawn` that drops its future, as one does at shutdown.
            Ok(current) if current.id() == self.runtime.id() => None,
            // Tokio's clock panics on a thread that is exiting.
            Err(it) if it.is_thread_local_destroyed() => return self.origin.into_std().elapsed(),
            _ => Some(self.runtime.enter()),
        };
        self.origin.elapsed()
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
