use std::time::Duration;

use super::handle::{Handle, options};
use crate::protocol::ClaimKind;
use crate::{Error, Lease, LockGuard};

/// A lock that one holder has at a time, across all processes that use the same server and name.
///
/// Waiters are served in the order of their arrival, except on a Redlock quorum and with
/// [`local_turns`](Self::local_turns). Two calls exclude
/// each other even in one task, unless the mutex is an [`Owner`](crate::Owner)'s. A `Mutex` is only a
/// name and some options, made by [`Client::mutex`](crate::Client::mutex), so it is cheap to make and
/// to clone.
///
/// ```
/// # use std::time::Duration;
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = leasehold::testing::Server::start()?;
/// # let client = leasehold::Client::connect(server.url()).await?;
/// let report = client.mutex("report").ttl(Duration::from_secs(3));
///
/// let guard = report.lock().await?;
/// assert!(report.try_lock().await?.is_none());
///
/// drop(guard);
/// assert!(report.try_lock().await?.is_some());
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// A name or option outside its limits is [`InvalidInput`](crate::ErrorKind::InvalidInput), before
/// any I/O. A key that has no TTL, or holds data or another kind of lock, is
/// [`Conflict`](crate::ErrorKind::Conflict) and is left as it is.
///
/// # Cancel safety
///
/// Any of its futures may be dropped at any point. The caller loses its place in the queue, and a
/// grant that was on its way is released.
#[derive(Clone, Debug)]
#[must_use = "a Mutex does nothing until it is locked"]
pub struct Mutex(pub(crate) Handle);

impl Mutex {
    options!();

    /// Lets up to this many of the client's waiters take turns under one grant, before the next
    /// client's turn: 1 to 1,024. By default it is 1, which is the strict order of arrival.
    ///
    /// The lock then passes between tasks with no request, so a busy lock with short holds gets through
    /// several times as many. Each turn has its own guard, limits and higher token. Only waiters with
    /// the same TTL and number of turns share a grant, and only while all the client's waiters for
    /// the name are alike in that. It has no effect on a quorum or a Redisson lock.
    ///
    /// - **Order.** A client's own waiters keep their order, and the first stands for them in the server's
    ///   queue. A waiter there is passed by up to `turns - 1` later arrivals for each grant ahead of it,
    ///   or by `turns` if that first one gave up.
    /// - **A turn starts and ends without asking the server.** If the key is deleted, turns go on until
    ///   a renewal finds that out, and their `release` gives `Ok`. A fence or guarded commands refuse
    ///   their writes.
    /// - **[`status`](crate::Client::status)** shows the grant's first token, and not the waiters in a
    ///   client's line. [`break_grant`](crate::Client::break_grant) takes the token of any of its turns.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let server = leasehold::testing::Server::start()?;
    /// # let client = leasehold::Client::connect(server.url()).await?;
    /// let stock = client.mutex("stock").local_turns(8);
    ///
    /// let orders = (0..20).map(|_| stock.run(async |lease| lease.fencing_token()));
    /// let tokens = futures_util::future::try_join_all(orders).await?;
    /// assert!(tokens.is_sorted_by(|earlier, later| earlier < later));
    /// # Ok(()) }
    /// ```
    pub fn local_turns(mut self, turns: u32) -> Self {
        let is_quorum = self.0.watchdog.is_quorum;
        let options = self.0.options_mut();
        if turns != options.limits().local_turns {
            options.limits_mut().local_turns = turns;
        }
        if options.lock.kind.is_plain_mutex() && !is_quorum {
            options.lock.kind = match turns {
                ..=1 => ClaimKind::Mutex,
                _ => ClaimKind::LocalTurns { turns },
            };
        }
        self
    }

    /// Waits for the lock, however long others hold it.
    ///
    /// # Errors
    ///
    /// [`Unavailable`](crate::ErrorKind::Unavailable) once the server has been out of reach for
    /// one TTL.
    pub async fn lock(&self) -> Result<LockGuard, Error> {
        self.0.take(None).await
    }

    /// Waits for the lock for at most `timeout`. A timeout below 10 ms, which may be too short for
    /// any answer, starts with one attempt as [`try_lock`](Self::try_lock) does, and waits only for
    /// what is then left of it.
    ///
    /// # Errors
    ///
    /// [`Timeout`](crate::ErrorKind::Timeout) if another still holds it.
    /// [`Unavailable`](crate::ErrorKind::Unavailable) if the server never answered, or has not for
    /// the last TTL.
    pub async fn lock_timeout(&self, timeout: Duration) -> Result<LockGuard, Error> {
        self.0.take(Some(timeout)).await
    }

    /// Takes the lock if nobody holds it or waits for it, and otherwise gives `None`.
    ///
    /// # Errors
    ///
    /// [`Unavailable`](crate::ErrorKind::Unavailable) if there is no answer within the request
    /// timeout.
    pub async fn try_lock(&self) -> Result<Option<LockGuard>, Error> {
        self.0.try_take().await
    }

    /// Waits for the lock, runs `work` under it, and releases it.
    ///
    /// This is [`lock`](Self::lock) and then [`LockGuard::run`], which says what happens to the
    /// work if the lease is lost, and how to keep its output then.
    ///
    /// **A task or a `spawn_blocking` that the work starts is not covered.** The lock is released
    /// when the work's own future ends or is dropped, while such a task may still be writing. For
    /// that, [move the guard into the task](LockGuard#work-on-other-tasks-and-threads).
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let server = leasehold::testing::Server::start()?;
    /// # let client = leasehold::Client::connect(server.url()).await?;
    /// # async fn load_rows(_: u64) -> std::io::Result<usize> { Ok(3) }
    /// let load = client.mutex("nightly-load");
    /// let rows = load.run(|lease| load_rows(lease.fencing_token())).await??;
    /// # assert_eq!(rows, 3);
    /// # Ok(()) }
    /// ```
    pub async fn run<F, Fut>(&self, work: F) -> Result<Fut::Output, Error>
    where
        F: FnOnce(Lease) -> Fut,
        Fut: Future,
    {
        self.lock().await?.run(work).await
    }
}
