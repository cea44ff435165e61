use std::time::Duration;

use super::handle::{Handle, options};
use crate::protocol::ClaimKind;
use crate::{Error, ErrorKind, LockGuard, LossReason};

/// A lock that any number of readers, or one writer, have at a time.
///
/// Each reader has a lease of its own, so a dead one expires while the living renew. Readers and
/// writers wait in one queue: a waiting writer holds back the readers that come after it, and
/// readers that are next to each other in the queue enter together. So a task that has a read guard
/// must not wait for a second one.
///
/// Only a write guard's token fences. The errors and cancel safety are those of
/// [`Mutex`](crate::Mutex).
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = leasehold::testing::Server::start()?;
/// # let client = leasehold::Client::connect(server.url()).await?;
/// let index = client.rwlock("search-index");
///
/// let writing = index.write().await?;
/// assert!(index.try_read().await?.is_none());
///
/// let reading = index.downgrade(writing).await?;
/// assert!(index.try_read().await?.is_some());
/// assert!(index.try_write().await?.is_none());
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use = "a RwLock does nothing until it is locked"]
pub struct RwLock(pub(crate) Handle);

impl RwLock {
    options!();

    /// Waits for a read lock, as [`Mutex::lock`](crate::Mutex::lock) does.
    pub async fn read(&self) -> Result<LockGuard, Error> {
        self.0.take(None).await
    }

    /// Waits for a read lock for at most `timeout`, as
    /// [`Mutex::lock_timeout`](crate::Mutex::lock_timeout) does.
    pub async fn read_timeout(&self, timeout: Duration) -> Result<LockGuard, Error> {
        self.0.take(Some(timeout)).await
    }

    /// Takes a read lock if no writer holds the lock or waits for it, and otherwise gives `None`.
    pub async fn try_read(&self) -> Result<Option<LockGuard>, Error> {
        self.0.try_take().await
    }

    /// Waits for the write lock, as [`Mutex::lock`](crate::Mutex::lock) does.
    pub async fn write(&self) -> Result<LockGuard, Error> {
        self.0.as_kind(ClaimKind::Write).take(None).await
    }

    /// Waits for the write lock for at most `timeout`, as
    /// [`Mutex::lock_timeout`](crate::Mutex::lock_timeout) does.
    pub async fn write_timeout(&self, timeout: Duration) -> Result<LockGuard, Error> {
        self.0.as_kind(ClaimKind::Write).take(Some(timeout)).await
    }

    /// Takes the write lock if nobody holds the lock or waits for it, and otherwise gives `None`.
    pub async fn try_write(&self) -> Result<Option<LockGuard>, Error> {
        self.0.as_kind(ClaimKind::Write).try_take().await
    }

    /// Turns a write guard of this lock into a read guard, with no moment at which another writer
    /// could enter. Readers at the front of the queue then enter too.
    ///
    /// The read guard has a new lease and token. The write guard's lease ends with
    /// [`Released`](LossReason::Released). Its [`min_hold`](Self::min_hold) still keeps others out,
    /// and the read guard has none.
    ///
    /// # Errors
    ///
    /// [`Lost`](ErrorKind::Lost) if the write lock was not held throughout, and
    /// [`InvalidInput`](ErrorKind::InvalidInput) for a guard that is not a write guard of this lock.
    /// After any error, or if the future is dropped, neither lock is held.
    pub async fn downgrade(&self, guard: LockGuard) -> Result<LockGuard, Error> {
        let lease = guard.lease();
        let writer = &lease.state;
        if writer.kind() != ClaimKind::Write
            || writer.key().text() != self.0.options.lock.key.text()
        {
            let cause = "the guard is not a write guard of this lock";
            let remedy = "downgrade a guard that its write methods gave";
            return Err(Error::invalid(cause, remedy).about(self.0.options.name()));
        }
        lease.check()?;
        let beside = ClaimKind::ReadBeside {
            writer: writer.token,
        };
        let beside = Self(self.0.as_kind(beside)).min_hold(Duration::ZERO);
        let reader = beside.try_read().await?;
        match guard.release().await {
            Err(error) if error.kind() == ErrorKind::Lost => Err(error),
            _ => reader.ok_or_else(|| writer.error(LossReason::Vanished)),
        }
    }
}
