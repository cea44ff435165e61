//! Lets the claims of one owner share a grant.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::{Arc, MutexGuard, PoisonError, Weak};

use tokio::sync::Notify;

use crate::error::Error;
use crate::protocol::Key;
use crate::raw_guard::RawGuard;

/// One owner's grants, by key.
#[derive(Debug, Default)]
pub(crate) struct OwnerGuards {
    held: std::sync::Mutex<HashMap<Arc<str>, Weak<RawGuard>>>,
    granted: Notify,
}

impl OwnerGuards {
    /// Shares the owner's grant if there is one, and otherwise makes the `claim`. If another of the
    /// owner's claims is granted first, this one is dropped for a share of that.
    pub(super) async fn enter(
        &self,
        key: &Key,
        claim: impl Future<Output = Result<Option<RawGuard>, Error>>,
    ) -> Result<Option<Arc<RawGuard>>, Error> {
        let key = key.text();
        let mut claim = pin!(claim);
        loop {
            let granted = self.granted.notified();
            if let Some(guard) = self.share(key)? {
                return Ok(Some(guard));
            }
            tokio::select! {
                biased;
                () = granted => {}
                guard = &mut claim => return match guard? {
                    Some(guard) => Ok(Some(self.record(key, guard))),
                    None => self.share(key),
                },
            }
        }
    }

    fn share(&self, key: &str) -> Result<Option<Arc<RawGuard>>, Error> {
        let guard = self.table().get(key).and_then(Weak::upgrade);
        guard.map(|it| it.lease.check().map(|()| it)).transpose()
    }

    fn record(&self, key: &Arc<str>, guard: RawGuard) -> Arc<RawGuard> {
        let guard = Arc::new(guard);
        let mut table = self.table();
        if table.len() == table.capacity() {
            table.retain(|_, guard| guard.strong_count() > 0);
            // Without room to spare, a table of live grants would be swept at every entry.
            let live = table.len();
            table.reserve(live);
        }
        table.insert(key.clone(), Arc::downgrade(&guard));
        drop(table);
        self.granted.notify_waiters();
        guard
    }

    fn table(&self) -> MutexGuard<'_, HashMap<Arc<str>, Weak<RawGuard>>> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
