//! What the loads need of a library.

use anyhow::Result;

/// A connected client of one library, for one kind of lock. To a cache, locking is a lookup.
pub trait LockClient: Send + Sync + 'static {
    /// A handle on one name. Each task makes its own, once.
    type Lock: Send + Sync;
    type Guard: Send + 'static;

    fn handle(&self, name: String) -> Result<Self::Lock>;

    /// Waits for the grant.
    fn lock(&self, lock: &Self::Lock) -> impl Future<Output = Result<Self::Guard>> + Send;

    /// Waits until the server has confirmed the release.
    fn release(&self, guard: Self::Guard) -> impl Future<Output = Result<()>> + Send;

    /// Starts renewing, if the library leaves that to its user.
    fn keep(&self, _guard: &mut Self::Guard) {}

    /// Whether the library has told the holder that the lock is lost.
    fn is_lost(guard: &Self::Guard) -> bool;

    /// The holder's letter in the journal. `None` for a mutex, which has a counter instead.
    fn letter(_guard: &Self::Guard) -> Option<u8> {
        None
    }

    /// How often a cache has called its loader.
    fn loads(&self) -> u64 {
        0
    }
}
