//! The front door.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

#[cfg(feature = "cache")]
use serde::{Serialize, de::DeserializeOwned};

#[cfg(feature = "cache")]
use crate::cache::{Cache, CacheClient, Codec, Json};
use crate::engine::LockOptions;
use crate::error::Error;
use crate::locks::{Handle, MultiLock, Mutex, Owner, RwLock, Semaphore};
use crate::net::Topology;
use crate::protocol::{ClaimKind, Keyspace, Lock, Op};
use crate::runtime::Watchdog;

/// The way to a Redis server, and the watchdog that keeps this process's locks on it.
///
/// Make one for the process and clone it freely. Its threads and connections do not grow with the
/// number of locks, and it replaces a connection by itself when one fails.
///
/// A client does not survive a fork. In the child its calls give [`Closed`](crate::ErrorKind::Closed),
/// its leases are not held, and dropping them releases nothing. Connect a new one there.
///
/// # Dropping the last handle
///
/// Clones, lock handles, caches and guards all keep the client alive. Dropping the last of them
/// blocks its thread, for a second at most, until pending releases are confirmed. To keep that off a
/// runtime's threads, await [`shutdown`](Self::shutdown) first, which leaves the drop nothing to wait
/// for. A client in a `static` is never dropped, so it needs that call before the process exits.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = leasehold::testing::Server::start()?;
/// # let url = server.url();
/// # async fn serve(_: leasehold::Client) {}
/// let client = leasehold::Client::connect(url).await?;
/// serve(client.clone()).await; // until its requests have finished
/// client.shutdown().await;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Client {
    pub(crate) watchdog: Arc<Watchdog>,
    pub(crate) topology: Arc<Topology>,
    pub(crate) keyspace: Arc<Keyspace>,
    pub(crate) ttl: Duration,
    #[cfg(feature = "cache")]
    pub(crate) caches: Arc<CacheClient>,
}

impl Client {
    /// The mutex of this name. This does no I/O.
    ///
    /// A name is 1 to 1,024 bytes of any characters, and does not start with `leasehold:`. Its key
    /// is the client's prefix followed by the name.
    pub fn mutex(&self, name: impl AsRef<str>) -> Mutex {
        Mutex(self.handle(name.as_ref(), ClaimKind::Mutex))
    }

    /// The read-write lock of this name. This does no I/O.
    pub fn rwlock(&self, name: impl AsRef<str>) -> RwLock {
        RwLock(self.handle(name.as_ref(), ClaimKind::Read))
    }

    /// The semaphore of this name, which has `permits` in all. This does no I/O.
    pub fn semaphore(&self, name: impl AsRef<str>, permits: u32) -> Semaphore {
        let kind = ClaimKind::Permits {
            count: 1,
            limit: permits,
        };
        Semaphore(self.handle(name.as_ref(), kind), permits)
    }

    /// A lock on the mutexes of all these names at once: 1 to 1,024 different ones. This does no I/O.
    pub fn multi_lock(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> MultiLock {
        let keys = names.into_iter().map(|it| self.keyspace.key(it.as_ref()));
        MultiLock::new(self.handle("", ClaimKind::Mutex), keys)
    }

    /// A new owner, whose mutexes are re-entrant.
    pub fn owner(&self) -> Owner {
        let mut handle = self.handle("", ClaimKind::Mutex);
        handle.owner = Some(Arc::default());
        Owner(handle, self.keyspace.clone())
    }

    /// The lock that Redisson's `getLock(name)` gives a Java process. This does no I/O.
    ///
    /// Each side excludes the other, waits for it and is woken by its release. The key is the
    /// client's prefix followed by the name, so that is what Java must ask for.
    ///
    /// Java knows nothing of the queue or the token. So waiters are served in order only among
    /// leasehold's, and only their grants are fenced.
    pub fn redisson_lock(&self, name: impl AsRef<str>) -> Mutex {
        Mutex(self.handle(name.as_ref(), ClaimKind::Redisson))
    }

    /// The cache of this name, with its values as JSON. This does no I/O.
    #[cfg(feature = "cache")]
    pub fn cache<T: Serialize + DeserializeOwned>(&self, name: impl AsRef<str>) -> Cache<T> {
        self.cache_with_codec(name, Json)
    }

    /// The cache of this name, with its values as `codec` writes them. This does no I/O.
    #[cfg(feature = "cache")]
    pub fn cache_with_codec<T>(&self, name: impl AsRef<str>, codec: impl Codec<T>) -> Cache<T> {
        Cache::new(self.caches.clone(), name.as_ref(), self.ttl, codec)
    }

    /// Checks that the server answers, within the request timeout.
    pub async fn ping(&self) -> Result<(), Error> {
        self.watchdog.query(Op::Ping).await.map(drop)
    }

    /// Stops the client, for all its clones.
    ///
    /// Waiters and later calls get [`Closed`](crate::ErrorKind::Closed). Every lease ends with
    /// [`Shutdown`](crate::LossReason::Shutdown) and is no longer renewed. This waits for each guard
    /// to be dropped, for at most its grace, and for the releases, for at most the request timeout.
    /// The key of a guard that outlasts the wait stays until its TTL ends.
    pub async fn shutdown(&self) {
        self.watchdog.shutdown().await;
    }

    pub(crate) fn handle(&self, name: &str, kind: ClaimKind) -> Handle {
        let (key, ttl) = (self.keyspace.key(name), self.ttl);
        Handle {
            watchdog: self.watchdog.clone(),
            options: Arc::new(LockOptions::new(Lock { key, kind, ttl })),
            owner: None,
        }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("prefix", &self.keyspace.prefix())
            .field("ttl", &self.ttl)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use crate::testing::Server;
    use crate::{Client, ErrorKind, LossReason};

    #[tokio::test]
    async fn if_the_thread_dies_every_lease_and_call_gives_the_panics_message() {
        let server = Server::start().unwrap();
        let client = Client::builder(server.url()).request_timeout(Duration::from_secs(8));
        let client = client.connect().await.unwrap();
        let (mutex, other) = (client.mutex("job"), client.mutex("other"));
        let (guard, running) = (mutex.lock().await.unwrap(), other.lock().await.unwrap());
        let token = guard.cancellation_token();

        let (waiter, work, ()) = tokio::join!(
            biased;
            mutex.lock(),
            running.run(|_| std::future::pending::<()>()),
            async { client.watchdog.panic("out of cheese") },
        );

        assert_eq!(guard.lost().await, LossReason::Shutdown);
        assert!(token.is_cancelled());
        assert!(format!("{guard:?}").contains("out of cheese"));
        for (result, kind) in [
            (waiter.map(drop), ErrorKind::Closed),
            (work, ErrorKind::Lost),
            (guard.release().await, ErrorKind::Lost),
            (mutex.try_lock().await.map(drop), ErrorKind::Closed),
            (client.ping().await, ErrorKind::Closed),
        ] {
            let error = result.unwrap_err();
            assert_eq!(error.kind(), kind);
            assert!(error.to_string().contains("out of cheese"), "{error}");
        }
        client.shutdown().await;
    }
}
