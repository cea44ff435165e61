use std::sync::Arc;

use super::handle::Handle;
use super::mutex::Mutex;
use crate::protocol::Keyspace;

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
pub struct Owner(pub(crate) Handle, pub(crate) Arc<Keyspace>);

impl Owner {
    /// The same mutex as [`Client::mutex`](crate::Client::mutex) gives, but re-entrant for this owner.
    pub fn mutex(&self, name: impl AsRef<str>) -> Mutex {
        let mut handle = self.0.clone();
        handle.options_mut().lock.key = self.1.key(name.as_ref());
        Mutex(handle)
    }
}

impl std::fmt::Debug for Owner {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Owner").field(&self.0.owner).finish()
    }
}
