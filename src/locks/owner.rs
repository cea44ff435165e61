use std::collections::HashMap;
use std::pin::pin;
use std::sync::{Arc, MutexGuard, PoisonError, Weak};

use tokio::sync::Notify;

use crate::engine::{LockOptions, RawGuard};
use crate::{Client, Error, Mutex};

/// Someone who may lock a mutex that they already hold.
///
/// Re-entry is never inferred from a thread or a task: it is granted to the mutexes of one `Owner`,
/// so pass a reference to the code that may re-enter. Nested guards share the first grant, with its
/// lease, token and options, and the last one to go releases it. Once that lease is lost, re-entry
/// fails with [`Lost`](crate::ErrorKind::Lost) until all its guards are gone.
///
/// Two tasks that use one owner do not exclude each other, which is why it is not `Clone`.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = leasehold::testing::Server::start()?;
/// # let client = leasehold::Client::connect(server.url()).await?;
/// let job = client.owner();
/// let outer = job.mutex("ledger").lock().await?;
/// let inner = job.mutex("ledger").lock().await?;
/// assert_eq!(inner.fencing_token(), outer.fencing_token());
///
/// drop(outer);
/// assert!(client.mutex("ledger").try_lock().await?.is_none());
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Owner {
    client: Client,
    guards: Arc<OwnerGuards>,
}

impl Owner {
    pub(crate) fn new(client: Client) -> Self {
        let guards = Arc::default();
        Self { client, guards }
    }

    /// The same mutex as [`Client::mutex`] gives, but re-entrant for this owner.
    pub fn mutex(&self, name: impl AsRef<str>) -> Mutex {
        let mut mutex = self.client.mutex(name);
        mutex.0.owner = Some(self.guards.clone());
        mutex
    }
}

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
        options: &LockOptions,
        claim: impl Future<Output = Result<Option<RawGuard>, Error>>,
    ) -> Result<Option<Arc<RawGuard>>, Error> {
        options.check()?;
        let key = options.lock.key.text();
        let mut claim = pin!(claim);
        loop {
            let granted = self.granted.notified();
            if let Some(hold) = self.share(key)? {
                return Ok(Some(hold));
            }
            tokio::select! {
                biased;
                () = granted => {}
                hold = &mut claim => return match hold? {
                    Some(hold) => Ok(Some(self.record(key, hold))),
                    None => self.share(key),
                },
            }
        }
    }

    fn share(&self, key: &str) -> Result<Option<Arc<RawGuard>>, Error> {
        let hold = self.table().get(key).and_then(Weak::upgrade);
        hold.map(|hold| hold.tenure().check().map(|()| hold))
            .transpose()
    }

    fn record(&self, key: &Arc<str>, hold: RawGuard) -> Arc<RawGuard> {
        let hold = Arc::new(hold);
        let mut table = self.table();
        if table.len() == table.capacity() {
            table.retain(|_, hold| hold.strong_count() > 0);
            // Without room to spare, a table of live grants would be swept at every entry.
            let live = table.len();
            table.reserve(live);
        }
        table.insert(key.clone(), Arc::downgrade(&hold));
        drop(table);
        self.granted.notify_waiters();
        hold
    }

    fn table(&self) -> MutexGuard<'_, HashMap<Arc<str>, Weak<RawGuard>>> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
