//! The caller's end of a claim, whose drop ends it.

use std::sync::Arc;

use scopeguard::ScopeGuard;
use tokio::sync::oneshot;

use super::claim::Releaser;
use super::registry::Command;
use super::{LeaseState, LockOptions, Watchdog};
use crate::protocol::{Id, NewEntry};
use crate::time::Time;
use crate::{Error, LossReason};

/// Ends a claim when it is dropped, and keeps the watchdog alive until then.
pub(super) type Tether = ScopeGuard<(Arc<Watchdog>, Id), fn((Arc<Watchdog>, Id))>;

pub(super) fn tether(watchdog: Arc<Watchdog>, id: Id) -> Tether {
    scopeguard::guard((watchdog, id), |(watchdog, id)| {
        watchdog.send(Command::End(id, None));
    })
}

/// A grant, held until this is released or dropped.
#[derive(Debug)]
pub(crate) struct RawGuard {
    /// Dropped first, so that the lease has ended before the key can go.
    tenure: ScopeGuard<Arc<LeaseState>, fn(Arc<LeaseState>)>,
    tether: Tether,
}

impl RawGuard {
    pub(super) fn new(tenure: Arc<LeaseState>, tether: Tether, options: &LockOptions) -> Self {
        if !options.min_hold.is_zero() {
            tenure.update(|term| term.keep(options, Time::now()));
        }
        let tenure = scopeguard::guard(
            tenure,
            (|tenure| _ = tenure.release()) as fn(Arc<LeaseState>),
        );
        Self { tenure, tether }
    }

    /// Makes grants stand and fall together, with the limits of `options` counted from now.
    pub(crate) fn unite(holds: &[Self], options: &LockOptions) {
        LeaseState::unite(&holds.iter().map(Self::tenure).collect::<Vec<_>>(), options);
        for (watchdog, id) in holds.iter().map(|hold| &*hold.tether) {
            watchdog.send(Command::Review(*id));
        }
    }

    pub(crate) fn tenure(&self) -> &Arc<LeaseState> {
        &self.tenure
    }

    /// Releases the grant. That of a cache load stores its `draft` in the same step.
    pub(crate) async fn release(self, draft: Option<Box<NewEntry>>) -> Result<(), Error> {
        let tenure = ScopeGuard::into_inner(self.tenure);
        let reason = tenure.release();
        let (watchdog, id) = ScopeGuard::into_inner(self.tether);
        let (answer, answered) = oneshot::channel();
        watchdog.send(Command::End(id, Some(Releaser { answer, draft })));
        match reason {
            LossReason::Released => {
                let closed = |_| Err(Error::closed().about(tenure.key.name()));
                return answered.await.unwrap_or_else(closed);
            }
            // The server is out of reach or the key is gone, so there is nothing to wait for.
            LossReason::Expired | LossReason::Vanished => {}
            _ => _ = answered.await,
        }
        Err(tenure.error(reason))
    }
}
