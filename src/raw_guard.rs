//! The caller's end of a claim, on which the public guards and a cache's load are built.

use std::sync::Arc;

use crate::engine::{Acquisition, LeaseState, LockOptions, Wait};
use crate::error::{Error, LossReason};
use crate::lease::Lease;
use crate::protocol::Op;
use crate::runtime::{ClaimHandle, Watchdog};

/// A grant, held until this is released or dropped.
#[derive(Debug)]
pub(crate) struct RawGuard {
    pub(crate) lease: Lease,
    claim: ClaimHandle,
}

impl RawGuard {
    /// Asks for a lock with options that have been checked. Dropping the future ends the claim.
    pub(crate) async fn acquire(
        watchdog: &Arc<Watchdog>,
        options: &Arc<LockOptions>,
        wait: Wait,
    ) -> Result<Acquisition<Self>, Error> {
        let guard = |state: Arc<LeaseState>, claim| {
            if !options.limits().min_hold.is_zero() {
                state.start_min_hold(options, watchdog.now());
            }
            let lease = Lease {
                state,
                thread: watchdog.state.clone(),
                watchdog: Arc::downgrade(watchdog),
            };
            Self { lease, claim }
        };
        watchdog.acquire(options, wait, guard).await
    }

    /// Makes it keep another handle of the same client, in place of the one that it was claimed by.
    pub(crate) fn moved_to(mut self, watchdog: &Arc<Watchdog>) -> Self {
        self.lease.watchdog = Arc::downgrade(watchdog);
        self.claim.move_to(watchdog);
        self
    }

    /// Makes grants stand and fall together, with the limits of `options` counted from now.
    pub(crate) fn join(guards: &[Self], options: &LockOptions) {
        if guards[0].lease.thread.is_forked() {
            return;
        }
        let states: Vec<_> = guards.iter().map(|guard| &guard.lease.state).collect();
        LeaseState::join(&states, options, guards[0].lease.thread.clock.now());
        guards.iter().for_each(|guard| guard.claim.limits_changed());
    }

    /// Releases the grant, by a request that also writes if one is given.
    pub(crate) fn release(
        self,
        with_write: Option<Box<Op>>,
    ) -> impl Future<Output = Result<(), Error>> {
        self.end(LossReason::Released, with_write)
    }

    /// The same, for a reason that the holder gives. A lease that is lost is not offered.
    pub(crate) async fn end(
        mut self,
        why: LossReason,
        with_write: Option<Box<Op>>,
    ) -> Result<(), Error> {
        let lease = &self.lease;
        let reason = lease.end(why);
        let with_write = with_write.filter(|_| reason == why || why == LossReason::Released);
        let answer = self.claim.release(with_write);
        match reason {
            _ if reason == why => return answer.await.map_err(|it| it.about(lease.name()))?,
            // The server is out of reach or the key is gone, so there is nothing to wait for.
            LossReason::Expired | LossReason::Vanished => {}
            _ => _ = answer.await,
        }
        Err(lease.error(reason))
    }
}

impl Drop for RawGuard {
    /// The lease ends before the claim does, and so before the key can go.
    fn drop(&mut self) {
        if !self.claim.has_ended() {
            self.lease.end(LossReason::Released);
        }
    }
}
