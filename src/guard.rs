//! The guard that holds a lock.

use std::fmt;
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::watchdog::{Hold, Tenure};
use crate::{Error, Lease, LossReason};

/// Holds a lock, which the client's watchdog renews until the guard is dropped or released.
///
/// The guard can be dropped anywhere: on any thread, in a panic, with no runtime. That starts the
/// release and does not wait for it, unless the guard is the last thing that keeps its client
/// alive. Then it blocks until the release is confirmed, for a second at most.
#[must_use = "the lock is released as soon as the guard is dropped"]
pub struct LockGuard {
    hold: Hold,
}

impl LockGuard {
    pub(crate) fn new(hold: Hold) -> Self {
        Self { hold }
    }

    /// A number above that of every earlier grant of this name. See [`Lease::fencing_token`].
    pub fn fencing_token(&self) -> u64 {
        self.hold.tenure().token
    }

    /// Whether the lock is held now, by the clock and with no I/O. Once false, it stays false.
    pub fn is_held(&self) -> bool {
        self.hold.tenure().loss().is_none()
    }

    /// How long the lease would last if it were never renewed or touched again. Zero once it is lost.
    pub fn remaining(&self) -> Duration {
        self.hold.tenure().remaining()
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

    /// A view of this grant that can be cloned and sent to whatever does the work.
    pub fn lease(&self) -> Lease {
        Lease(self.hold.tenure().clone())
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
        self.hold.release().await
    }

    /// Runs `work` while the lock is held, then releases it.
    ///
    /// If the lease is lost, the work is told through its [`Lease`] and is polled for half the grace
    /// more, so that it can cancel its query. Then it is dropped. If the key may already be
    /// another's, it is dropped at once.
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
        let output = match lease.is_held() {
            true => until_time_is_up(&lease.0, work(lease.clone())).await,
            false => None,
        };
        let released = self.release().await;
        match (lease.lost().await, output, released) {
            (_, _, Err(error)) if error.loss_reason() == Some(LossReason::Vanished) => Err(error),
            (LossReason::Released, Some(output), _) => Ok(output),
            (reason, ..) => Err(lease.0.error(reason)),
        }
    }
}

async fn until_time_is_up<T>(tenure: &Tenure, work: impl Future<Output = T>) -> Option<T> {
    let (mut work, mut time_is_up) = (pin!(work), pin!(tenure.time_is_up()));
    poll_fn(|cx| {
        // The clock is asked too: after a pause, this task may run before the watchdog does.
        if time_is_up.as_mut().poll(cx).is_ready() || tenure.must_stop() {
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
