//! A holder's view of its grant.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::engine::{Deadline, LeaseState};
use crate::error::{Error, LossReason};
use crate::runtime::Clock;
use crate::time::Time;

/// Says whether a lock is still held, without holding it.
///
/// Hand clones to the tasks and threads that do the work. A `Lease` keeps neither the lock nor the
/// client alive: once its guard is gone, it reports [`LossReason::Released`]. No method does I/O.
#[derive(Clone)]
pub struct Lease {
    pub(crate) state: Arc<LeaseState>,
    pub(crate) clock: Clock,
}

impl Lease {
    /// The name of the lock, without the client's prefix.
    pub fn name(&self) -> &str {
        self.state.key.name()
    }

    /// A number above that of every earlier grant of this name.
    ///
    /// No lease can stop a paused process from waking up and writing. Send the token with each
    /// write, and have the resource refuse one below the highest that it has seen. Tokens are below
    /// 2<sup>53</sup>, so they fit a `BIGINT` and a JSON number. They are not consecutive.
    ///
    /// Readers, and holders of permits, overlap with each other, so their tokens fence nothing.
    pub fn fencing_token(&self) -> u64 {
        self.state.token
    }

    /// Whether the lock is held now. Once false, it stays false.
    ///
    /// This compares the clock with the deadline, so it is right even just after a pause of the
    /// whole process.
    pub fn is_held(&self) -> bool {
        self.loss().is_none()
    }

    /// How long the lease would last if it were never renewed or touched again. Zero once it is lost.
    pub fn remaining(&self) -> Duration {
        self.update(Deadline::remaining)
    }

    /// Waits until the lease ends, and says why.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future changes nothing, so it can be a branch of `select!` in a loop.
    pub async fn lost(&self) -> LossReason {
        loop {
            match self.loss() {
                Some(reason) => return reason,
                None => self.state.lost.cancelled().await,
            }
        }
    }

    /// A token that is cancelled when the lease ends. Cancelling it does not touch the lock.
    pub fn cancellation_token(&self) -> CancellationToken {
        // Looking at the clock sends the signal, if it is due.
        self.loss();
        self.state.lost.child_token()
    }

    /// Reports progress, which starts the [`idle_timeout`](crate::Mutex::idle_timeout) afresh.
    pub fn touch(&self) {
        self.state.touch(self.clock.now());
    }

    pub(crate) fn loss(&self) -> Option<LossReason> {
        self.state.loss(self.clock.now())
    }

    /// Fails if the lease has ended.
    pub(crate) fn check(&self) -> Result<(), Error> {
        self.loss().map_or(Ok(()), |it| Err(self.state.error(it)))
    }

    /// Ends the lease because its holder is done, and says why it really ended.
    pub(crate) fn end(&self) -> LossReason {
        self.update(|it, now| it.lose(now, LossReason::Released).reason)
    }

    /// Whether the lease is lost and the work has had its time to wind down.
    pub(crate) fn must_stop(&self) -> bool {
        self.update(|it, now| it.loss(now).is_some_and(|loss| now >= loss.stop_by))
    }

    fn update<T>(&self, change: impl FnOnce(&mut Deadline, Time) -> T) -> T {
        let now = self.clock.now();
        self.state.update(now, |deadline| change(deadline, now))
    }

    pub(crate) fn describe(&self, what: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct(what)
            .field("name", &self.state.key.name())
            .field("fencing_token", &self.state.token)
            .field("lost", &self.loss())
            .finish()
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.describe("Lease", f)
    }
}
