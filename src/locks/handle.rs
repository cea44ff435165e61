//! What every kind of lock has in common: its options, and the three ways to ask for it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::reentry::OwnerGuards;
use crate::engine::{LockOptions, Wait};
use crate::error::Error;
use crate::guard::LockGuard;
use crate::protocol::ClaimKind;
use crate::raw_guard::RawGuard;
use crate::runtime::Watchdog;
use crate::time::Time;

/// A timeout below this may be over before any server could answer, so it starts with one attempt
/// that has the request timeout, as a timeout of zero does.
pub(super) const SHORT_WAIT: Duration = Duration::from_millis(10);

#[derive(Clone)]
pub(crate) struct Handle {
    pub(crate) watchdog: Arc<Watchdog>,
    pub(crate) options: Arc<LockOptions>,
    /// What its owner holds, if it is re-entrant.
    pub(crate) owner: Option<Arc<OwnerGuards>>,
}

impl Handle {
    pub(crate) fn options_mut(&mut self) -> &mut LockOptions {
        Arc::make_mut(&mut self.options)
    }

    pub(crate) fn as_kind(&self, kind: ClaimKind) -> Self {
        let mut handle = self.clone();
        handle.options_mut().lock.kind = kind;
        handle
    }

    pub(crate) async fn try_take(&self) -> Result<Option<LockGuard>, Error> {
        self.ask(Wait::No).await
    }

    pub(crate) async fn take(&self, timeout: Option<Duration>) -> Result<LockGuard, Error> {
        let guard = self.ask(timeout.map_or(Wait::Forever, Wait::For)).await?;
        let waited = timeout.unwrap_or_default();
        guard.ok_or_else(|| Error::timed_out(waited).about(self.options.name()))
    }

    async fn ask(&self, wait: Wait) -> Result<Option<LockGuard>, Error> {
        self.options.check(self.watchdog.max_ttl)?;
        let claim = async {
            match wait {
                Wait::For(limit) if limit < SHORT_WAIT => Box::pin(self.claim_briefly(limit)).await,
                _ => self.claim(&self.options, wait).await,
            }
        };
        Ok(match &self.owner {
            None => claim.await?.map(LockGuard::new),
            Some(owner) => {
                let entering = Box::pin(owner.enter(&self.options.lock.key, claim));
                entering.await?.map(LockGuard::nested)
            }
        })
    }

    async fn claim_briefly(&self, limit: Duration) -> Result<Option<RawGuard>, Error> {
        let deadline = self.watchdog.now() + limit;
        match self.claim(&self.options, Wait::No).await? {
            None => self.claim_by(&self.options, deadline, true).await,
            granted => Ok(granted),
        }
    }

    /// Waits for what is left of a call's time. If the server has `answered` that call already, it is
    /// not blamed when the time runs out.
    pub(super) async fn claim_by(
        &self,
        options: &Arc<LockOptions>,
        deadline: Time,
        answered: bool,
    ) -> Result<Option<RawGuard>, Error> {
        let left = || deadline.since(self.watchdog.now());
        if answered && left().is_zero() {
            return Ok(None);
        }
        // Zero would mean one attempt, which could outlast the deadline.
        let wait = Wait::For(left().max(Duration::from_nanos(1)));
        match self.claim(options, wait).await {
            Err(error) if error.is_outage() && answered && left().is_zero() => Ok(None),
            result => result,
        }
    }

    /// Gives `None` if the lock stayed busy.
    pub(super) async fn claim(
        &self,
        options: &Arc<LockOptions>,
        wait: Wait,
    ) -> Result<Option<RawGuard>, Error> {
        let acquisition = RawGuard::acquire(&self.watchdog, options, wait).await?;
        Ok(acquisition.granted())
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, ttl) = (self.options.name(), self.options.lock.ttl);
        write!(f, "{name:?}, TTL {ttl:?}")
    }
}

/// The option methods of a lock or a recipe whose first field is its [`Handle`].
macro_rules! lease_options {
    () => {
        /// Sets how long the key outlives a holder that dies: 100 ms to 24 h, and by default the
        /// client's, which is 10 s unless set.
        ///
        /// The key is renewed every third of it. A shorter TTL frees a dead holder's lock sooner. A
        /// longer one rides out a longer outage: about 55% of the TTL, with the default grace.
        pub fn ttl(mut self, ttl: std::time::Duration) -> Self {
            self.0.options_mut().lock.ttl = ttl;
            self
        }

        /// Sets how long before the key could expire a holder that cannot renew is told: at most a
        /// third of the TTL, and by default a tenth.
        ///
        /// A longer grace gives the work more time to stop, and takes that time from the outage
        /// that the lock rides out.
        pub fn grace(mut self, grace: std::time::Duration) -> Self {
            self.0.options_mut().limits_mut().grace = Some(grace);
            self
        }

        /// Gives the lock up this long after the grant, however the work is doing. By default there
        /// is no limit, and zero is refused.
        ///
        /// The lease ends with [`MaxHold`](crate::LossReason::MaxHold) and renewal stops. The key
        /// stays until the guard is dropped or the TTL ends, so the work has time to stop.
        pub fn max_hold(mut self, limit: std::time::Duration) -> Self {
            self.0.options_mut().limits_mut().max_hold = Some(limit);
            self
        }

        /// Gives the lock up this long after the grant or the last [`touch`](crate::Lease::touch),
        /// so that work which hangs does not keep it. By default there is no limit, and zero is
        /// refused.
        ///
        /// The lease ends with [`Idle`](crate::LossReason::Idle), in the same way as for
        /// [`max_hold`](Self::max_hold).
        pub fn idle_timeout(mut self, limit: std::time::Duration) -> Self {
            self.0.options_mut().limits_mut().idle_timeout = Some(limit);
            self
        }
    };
}
pub(crate) use lease_options;

/// Those of a lock.
macro_rules! options {
    () => {
        super::handle::lease_options!();

        /// Keeps the lock for at least this long after the grant, up to 24 h, as a cooling-off time.
        /// By default it is zero. For a job that several hosts start, use
        /// [`once_per`](crate::Client::once_per), which counts only success.
        ///
        /// A release that comes sooner does not wait: it leaves the key with the rest of this time
        /// as its TTL. The key of a holder that dies still goes within its own TTL.
        pub fn min_hold(mut self, time: std::time::Duration) -> Self {
            self.0.options_mut().limits_mut().min_hold = time;
            self
        }
    };
}
pub(super) use options;
