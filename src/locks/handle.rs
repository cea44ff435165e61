//! What every kind of lock has in common: its options, and the three ways to ask for it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::watchdog::{Spec, Wait, Watchdog};
use crate::{Error, ErrorKind, LockGuard};

#[derive(Clone)]
pub(crate) struct Handle {
    pub(crate) watchdog: Arc<Watchdog>,
    pub(crate) spec: Spec,
}

impl Handle {
    pub(super) async fn try_take(&self) -> Result<Option<LockGuard>, Error> {
        let hold = self.watchdog.claim(&self.spec, Wait::No).await?;
        Ok(hold.map(LockGuard::new))
    }

    pub(super) async fn take(&self, timeout: Option<Duration>) -> Result<LockGuard, Error> {
        let wait = timeout.map_or(Wait::Forever, Wait::For);
        let hold = self.watchdog.claim(&self.spec, wait).await?;
        hold.map(LockGuard::new).ok_or_else(|| {
            let cause = format!(
                "still held by another after {:?}",
                timeout.unwrap_or_default()
            );
            let remedy = "wait longer, or try again later";
            Error::new(ErrorKind::Timeout, cause, remedy).about(self.spec.name())
        })
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}, TTL {:?}", self.spec.name(), self.spec.lock.ttl)
    }
}

/// The option methods of a lock whose first field is its [`Handle`].
macro_rules! options {
    () => {
        /// Sets how long the key outlives a holder that dies: 100 ms to 24 h, and by default the
        /// client's, which is 10 s unless set.
        ///
        /// The key is renewed every third of it. A shorter TTL frees a dead holder's lock sooner. A
        /// longer one rides out a longer outage: about 55% of the TTL, with the default grace.
        pub fn ttl(mut self, ttl: std::time::Duration) -> Self {
            self.0.spec.lock.ttl = ttl;
            self
        }

        /// Sets how long before the key could expire a holder that cannot renew is told: at most a
        /// third of the TTL, and by default a tenth.
        ///
        /// A longer grace gives the work more time to stop, and takes that time from the outage
        /// that the lock rides out.
        pub fn grace(mut self, grace: std::time::Duration) -> Self {
            self.0.spec.grace = Some(grace);
            self
        }

        /// Gives the lock up this long after the grant, however the work is doing. By default there
        /// is no limit, and zero is refused.
        ///
        /// The lease ends with [`MaxHold`](crate::LossReason::MaxHold) and renewal stops. The key
        /// stays until the guard is dropped or the TTL ends, so the work has time to stop.
        pub fn max_hold(mut self, limit: std::time::Duration) -> Self {
            self.0.spec.max_hold = Some(limit);
            self
        }

        /// Gives the lock up this long after the grant or the last [`touch`](crate::Lease::touch),
        /// so that work which hangs does not keep it. By default there is no limit, and zero is
        /// refused.
        ///
        /// The lease ends with [`Idle`](crate::LossReason::Idle), in the same way as for
        /// [`max_hold`](Self::max_hold).
        pub fn idle_timeout(mut self, limit: std::time::Duration) -> Self {
            self.0.spec.idle_timeout = Some(limit);
            self
        }
    };
}
pub(super) use options;
