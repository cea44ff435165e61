//! The options that every kind of lock has, and the one place that checks them.

use std::time::Duration;

use crate::error::Error;
use crate::protocol::{ClaimKind, Lock};

const MIN_TTL: Duration = Duration::from_millis(100);
const MAX_TTL: Duration = Duration::from_secs(24 * 60 * 60);
const MAX_LOCAL_TURNS: u32 = 1024;

/// A lock, and how its holder wants to hold it. A handle, its claims and their leases share one.
#[derive(Clone, Debug)]
pub(crate) struct LockOptions {
    pub(crate) lock: Lock,
    /// Most locks have the defaults, and take no room for them.
    limits: Option<Box<HoldLimits>>,
}

#[derive(Clone, Debug)]
pub(crate) struct HoldLimits {
    pub(crate) grace: Option<Duration>,
    pub(crate) max_hold: Option<Duration>,
    pub(crate) idle_timeout: Option<Duration>,
    pub(crate) min_hold: Duration,
    /// As they were asked for. The lock's kind says whether they apply.
    pub(crate) local_turns: u32,
}

const DEFAULT_LIMITS: HoldLimits = HoldLimits {
    grace: None,
    max_hold: None,
    idle_timeout: None,
    min_hold: Duration::ZERO,
    local_turns: 1,
};

impl LockOptions {
    pub(crate) fn new(lock: Lock) -> Self {
        Self { lock, limits: None }
    }

    pub(crate) fn limits(&self) -> &HoldLimits {
        self.limits.as_deref().unwrap_or(&DEFAULT_LIMITS)
    }

    pub(crate) fn limits_mut(&mut self) -> &mut HoldLimits {
        self.limits.get_or_insert_with(|| Box::new(DEFAULT_LIMITS))
    }

    pub(crate) fn name(&self) -> &str {
        self.lock.key.name()
    }

    pub(super) fn grace(&self) -> Duration {
        self.limits().grace.unwrap_or(self.lock.ttl / 10)
    }

    /// How much of a lease must be left when its holder first sees it.
    pub(super) fn enough_to_start(&self) -> Duration {
        (self.lock.ttl - self.grace()) / 2
    }

    /// Checks the name and every option. No key may be given longer to live than `max_ttl`.
    pub(crate) fn check(&self, max_ttl: Duration) -> Result<(), Error> {
        self.lock.key.check()?;
        let limits = self.limits();
        let (ttl, grace, min_hold) = (self.lock.ttl, self.grace(), limits.min_hold);
        check_ttl(ttl).map_err(|error| error.about(self.name()))?;
        let (cause, remedy) = if grace > ttl / 3 {
            let cause = format!("the grace is {grace:?} and the TTL {ttl:?}");
            (cause, "use a grace of at most a third of the TTL")
        } else if [limits.max_hold, limits.idle_timeout].contains(&Some(Duration::ZERO)) {
            let cause = "a max_hold or idle_timeout of zero would end the lease at its grant";
            (cause.into(), "leave it unset for no limit")
        } else if min_hold > MAX_TTL {
            let cause = format!("the min_hold is {min_hold:?}");
            (cause, "use a min_hold of at most 24 h")
        } else if !(1..=MAX_LOCAL_TURNS).contains(&limits.local_turns) {
            let cause = format!("local_turns is {}", limits.local_turns);
            (cause, "use 1 to 1,024 local turns")
        } else if let ClaimKind::Permits { count, limit } = self.lock.kind
            && !(1..=limit).contains(&count)
        {
            let cause = format!("{count} permits were asked of a semaphore that has {limit}");
            (cause, "ask for at least one, and no more than it has")
        } else if ttl.max(min_hold) > max_ttl {
            let what = if min_hold > ttl { "min_hold" } else { "TTL" };
            let time = ttl.max(min_hold);
            let cause = format!("the {what} is {time:?} and the client's max_ttl {max_ttl:?}");
            (cause, "shorten it, or raise max_ttl on every client")
        } else {
            return Ok(());
        };
        Err(Error::invalid(cause, remedy).about(self.name()))
    }
}

pub(crate) fn check_ttl(ttl: Duration) -> Result<(), Error> {
    if (MIN_TTL..=MAX_TTL).contains(&ttl) {
        return Ok(());
    }
    let cause = format!("the TTL is {ttl:?}");
    Err(Error::invalid(cause, "use a TTL of 100 ms to 24 h"))
}
