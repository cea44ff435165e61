//! The guard that holds a lock.

use std::fmt;
use std::future::poll_fn;
use std::ops::Deref;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio_util::sync::CancellationToken;

use crate::error::{Error, LossReason};
use crate::guarded::Guarded;
use crate::lease::Lease;
use crate::protocol::Op;
use crate::raw_guard::RawGuard;

/// Holds a lock, which the client's watchdog renews until the guard is dropped or released.
///
/// The guard can be dropped anywhere: on any thread, in a panic, with no runtime. That starts the
/// release and does not wait for it, unless the guard is the last thing that keeps its client
/// alive. Then it blocks until the release is confirmed, for a second at most.
/// [`Client`](crate::Client#dropping-the-last-handle) shows how to avoid that.
#[must_use = "the lock is released as soon as the guard is dropped"]
pub struct LockGuard {
    raw: GuardShare,
}

enum GuardShare {
    Whole(RawGuard),
    /// One of the nested guards of an [`Owner`](crate::Owner).
    Nested(Arc<RawGuard>),
}

impl Deref for GuardShare {
    type Target = RawGuard;

    fn deref(&self) -> &RawGuard {
        match self {
            Self::Whole(raw) => raw,
            Self::Nested(raw) => raw,
        }
    }
}

impl LockGuard {
    pub(crate) fn new(raw: RawGuard) -> Self {
        let raw = GuardShare::Whole(raw);
        Self { raw }
    }

    pub(crate) fn nested(raw: Arc<RawGuard>) -> Self {
        let raw = GuardShare::Nested(raw);
        Self { raw }
    }

    /// The name of the lock, without the client's prefix.
    pub fn name(&self) -> &str {
        self.raw.lease.name()
    }

    /// A number above that of every earlier grant of this name. See [`Lease::fencing_token`].
    pub fn fencing_token(&self) -> u64 {
        self.raw.lease.fencing_token()
    }

    /// Whether the lock is held now, by the clock and with no I/O. Once false, it stays false.
    pub fn is_held(&self) -> bool {
        self.raw.lease.is_held()
    }

    /// How long the lease would last if it were never renewed or touched again. Zero once it is lost.
    pub fn remaining(&self) -> Duration {
        self.raw.lease.remaining()
    }

    /// Waits until the lease is lost, and says why.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future changes nothing, so it can be a branch of `select!` in a loop.
    pub async fn lost(&self) -> LossReason {
        self.lease().lost().await
    }

    /// A token that is cancelled when the lease ends. Cancelling it does not touch the lock.
    pub fn cancellation_token(&self) -> CancellationToken {
        self.lease().cancellation_token()
    }

    /// Reports progress, which starts the [`idle_timeout`](crate::Mutex::idle_timeout) afresh.
    pub fn touch(&self) {
        self.raw.lease.touch();
    }

    /// A view of this grant that can be cloned and sent to whatever does the work.
    pub fn lease(&self) -> Lease {
        self.raw.lease.clone()
    }

    /// Starts a list of Redis commands that run only if this grant still stands.
    pub fn guarded(&self) -> Guarded {
        self.raw.lease.guarded()
    }

    /// Releases the lock and waits for the server to confirm it.
    ///
    /// # Errors
    ///
    /// [`Lost`](crate::ErrorKind::Lost) if the lock was not held throughout.
    /// [`Unavailable`](crate::ErrorKind::Unavailable) if there is no answer within the request
    /// timeout. The client then goes on trying until the TTL has freed the key anyway.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future is the same as dropping the guard.
    pub async fn release(self) -> Result<(), Error> {
        self.release_with(None).await
    }

    /// Releases it by a request that also writes, if one is given.
    pub(crate) async fn release_with(self, write: Option<Box<Op>>) -> Result<(), Error> {
        let still_held = self.raw.lease.check();
        match self.into_raw() {
            Some(last) => last.release(write).await,
            None => still_held,
        }
    }

    /// Gives `None` if other guards share the grant.
    pub(crate) fn into_raw(self) -> Option<RawGuard> {
        match self.raw {
            GuardShare::Whole(raw) => Some(raw),
            GuardShare::Nested(raw) => Arc::into_inner(raw),
        }
    }

    /// Runs `work` while the lock is held, then releases it.
    ///
    /// If the lease is lost, the work is told through its [`Lease`] and is polled for half the grace
    /// more, so that it can cancel its query. Then it is dropped. If the key may already be
    /// another's, as after a long pause, it is dropped at once. Work that must clean up even then
    /// should `select!` on [`lost`](Self::lost) instead.
    ///
    /// # Work on other tasks and threads
    ///
    /// **The lock covers only the work's own future.** A task or a `spawn_blocking` that it started
    /// goes on when that future ends or is dropped, and may then write with the lock released.
    /// Awaiting the task does not help, since `run` itself may be dropped. Move the guard into the
    /// task instead, and have the task ask whether it still holds the lock:
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let server = leasehold::testing::Server::start()?;
    /// # let client = leasehold::Client::connect(server.url()).await?;
    /// # fn write_batch(_: u32, _: u64) {}
    /// let guard = client.mutex("export").lock().await?;
    /// let export = tokio::task::spawn_blocking(move || {
    ///     for batch in (0..100).take_while(|_| guard.is_held()) {
    ///         write_batch(batch, guard.fencing_token());
    ///     }
    ///     leasehold::block_on(guard.release()) // an error if it was cut short
    /// });
    /// export.await??;
    /// # Ok(()) }
    /// ```
    ///
    /// # Keeping the result of a lost lease
    ///
    /// If the lease turns out to be lost when the work has finished, the work's output is dropped.
    /// Where that output says what has been done, as a receipt does, keep it outside the work:
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let server = leasehold::testing::Server::start()?;
    /// # let client = leasehold::Client::connect(server.url()).await?;
    /// # async fn charge() -> u32 { 7 }
    /// let (guard, mut receipt) = (client.mutex("invoice:7").lock().await?, None);
    /// let held = guard.run(async |_| receipt = Some(charge().await)).await;
    /// if let (Err(error), Some(receipt)) = (held, receipt) {
    ///     eprintln!("charge {receipt} was made, perhaps beside another: {error}");
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Lost`](crate::ErrorKind::Lost) if the lease ended before the work did, or at the same
    /// moment. Work that ended inside the lease returns its value even if the release is unconfirmed.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the work, then the guard.
    pub async fn run<F, Fut>(self, work: F) -> Result<Fut::Output, Error>
    where
        F: FnOnce(Lease) -> Fut,
        Fut: Future,
    {
        let lease = self.lease();
        let work = || work(lease.clone());
        run(std::slice::from_ref(&lease), work, self.release()).await
    }
}

/// Runs `work` for as long as all the `leases` allow, then `release`.
pub(crate) async fn run<Fut: Future>(
    leases: &[Lease],
    work: impl FnOnce() -> Fut,
    release: impl Future<Output = Result<(), Error>>,
) -> Result<Fut::Output, Error> {
    unless_vanished(work_under(leases, work).await, release.await)
}

/// Runs `work` for as long as all the `leases` allow, and fails unless they outlast it.
pub(crate) async fn work_under<Fut: Future>(
    leases: &[Lease],
    work: impl FnOnce() -> Fut,
) -> Result<Fut::Output, Error> {
    let check = || leases.iter().try_for_each(Lease::check);
    let output = match check() {
        Ok(()) => until_time_is_up(leases, work()).await,
        Err(_) => None,
    };
    // Work is only ever dropped or left unstarted after a loss.
    check().and_then(|()| output.ok_or_else(Error::closed))
}

/// The work's output, unless the release has shown that it was not protected.
pub(crate) fn unless_vanished<T>(
    output: Result<T, Error>,
    released: Result<(), Error>,
) -> Result<T, Error> {
    match (output, released) {
        (Ok(_), Err(error)) if error.loss_reason() == Some(LossReason::Vanished) => Err(error),
        (output, _) => output,
    }
}

async fn until_time_is_up<T>(leases: &[Lease], work: impl Future<Output = T>) -> Option<T> {
    // The watchdog keeps the time, so this needs no timer of the caller's.
    let alarms = leases
        .iter()
        .map(|lease| lease.state.time_is_up().notified());
    let (mut work, mut alarms) = (pin!(work), alarms.collect::<FuturesUnordered<_>>());
    let mut shield = leases[0].thread.shield();
    poll_fn(|cx| {
        // The clock is asked too: after a pause, this task may run before the watchdog does.
        if leases.iter().any(Lease::must_stop)
            || shield.poll(cx, |cx| alarms.poll_next_unpin(cx)).is_ready()
        {
            return Poll::Ready(None);
        }
        work.as_mut().poll(cx).map(Some)
    })
    .await
}

impl fmt::Debug for LockGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lease().describe("LockGuard", f)
    }
}
