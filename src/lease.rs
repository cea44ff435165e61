//! A holder's view of its grant.

use std::fmt;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use crate::engine::{Deadline, LeaseState, LossTokens};
use crate::error::{Error, LossReason};
use crate::runtime::{ThreadState, Watchdog, contain};
use crate::time::Time;

/// The longest that a caller who has seen a loss waits for the lease's tokens to show it too.
const TOKEN_WAIT: Duration = Duration::from_secs(1);

/// Says whether a lock is still held, without holding it.
///
/// Hand clones to the tasks and threads that do the work. A `Lease` keeps neither the lock nor the
/// client alive: once its guard is gone, it reports [`LossReason::Released`]. No method does I/O.
#[derive(Clone)]
pub struct Lease {
    pub(crate) state: Arc<LeaseState>,
    pub(crate) thread: Arc<ThreadState>,
    pub(crate) watchdog: Weak<Watchdog>,
}

impl Lease {
    /// The name of the lock, without the client's prefix.
    pub fn name(&self) -> &str {
        self.state.key().name()
    }

    /// A number above that of every earlier grant of this name.
    ///
    /// No lease can stop a paused process from waking up and writing. Send the token with each
    /// write, and have the resource refuse one below the highest that it has seen, as a
    /// [fence](crate::sql) does. Tokens are below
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
        self.update(Deadline::remaining).unwrap_or_default()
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
                None => _ = self.thread.wait(pin!(self.state.lost().cancelled())).await,
            }
        }
    }

    /// A token that is cancelled when the lease ends. Cancelling it does not touch the lock.
    pub fn cancellation_token(&self) -> CancellationToken {
        let new_tokens = || {
            let thread = self.thread.clone();
            LossTokens::new(move |token| thread.cancel_in_pool(token))
        };
        let token = match self.is_held() {
            true => self.state.token_slot().get_or_init(new_tokens).issue(),
            false => CancellationToken::new(),
        };
        // A loss may have come too early to find this token.
        if self.update(|it, now| it.loss(now).is_none()) != Some(true) {
            token.cancel();
        }
        token
    }

    /// Reports progress, which starts the [`idle_timeout`](crate::Mutex::idle_timeout) afresh.
    pub fn touch(&self) {
        if !self.thread.is_forked() {
            self.state.touch(self.thread.clock.now());
        }
    }

    pub(crate) fn loss(&self) -> Option<LossReason> {
        let Some(loss) = self.update(Deadline::loss) else {
            return Some(LossReason::Shutdown);
        };
        let reason = loss?.reason;
        self.wait_for_tokens();
        Some(reason)
    }

    /// Whoever sees a loss expects the tokens to be cancelled. They are before their wakers run, so
    /// this waits only for a thread of the pool to start on them.
    fn wait_for_tokens(&self) {
        let Some(tokens) = self.state.tokens() else {
            return;
        };
        let (parents, started) = (tokens.parents(), Instant::now());
        while !parents.iter().all(CancellationToken::is_cancelled) {
            if started.elapsed() > TOKEN_WAIT {
                return cancel_here(tokens.take_parents());
            }
            std::thread::sleep(Duration::from_micros(50));
        }
    }

    /// Fails if the lease has ended.
    pub(crate) fn check(&self) -> Result<(), Error> {
        self.loss().map_or(Ok(()), |it| Err(self.error(it)))
    }

    /// Fails if others may hold the lock at the same time, so that this grant protects no write.
    pub(crate) fn check_exclusive(&self) -> Result<(), Error> {
        if self.state.kind().properties().is_exclusive {
            return Ok(());
        }
        let cause = "readers and holders of permits overlap, so their leases protect no write";
        Err(Error::invalid(cause, "use a mutex or a write guard").about(self.name()))
    }

    pub(crate) fn error(&self, reason: LossReason) -> Error {
        let error = match self.thread.failure() {
            Some(failure) if self.thread.is_forked() => failure,
            Some(failure) if reason == LossReason::Shutdown => failure.into_loss(),
            _ => return self.state.error(reason),
        };
        error.about(self.name())
    }

    /// Ends the lease because its holder is done, and says why it really ended.
    pub(crate) fn end(&self, why: LossReason) -> LossReason {
        let tokens = self.state.tokens().filter(|_| !self.thread.is_forked());
        // The holder cancels its own tokens, which spares a release the trip to another thread.
        let tokens = tokens.map(|it| it.take_parents()).unwrap_or_default();
        let reason = self.update(|it, now| it.lose(now, why).reason);
        cancel_here(tokens);
        reason.unwrap_or(LossReason::Shutdown)
    }

    /// Whether the lease is lost and the work has had its time to wind down.
    pub(crate) fn must_stop(&self) -> bool {
        self.update(|it, now| it.loss(now).is_some_and(|loss| now >= loss.stop_by)) != Some(false)
    }

    /// Gives `None` in a forked child, where the lease is the parent's.
    fn update<T>(&self, change: impl FnOnce(&mut Deadline, Time) -> T) -> Option<T> {
        let now = (!self.thread.is_forked()).then(|| self.thread.clock.now())?;
        Some(self.state.update(now, |deadline| change(deadline, now)))
    }

    pub(crate) fn describe(&self, what: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct(what);
        fields
            .field("name", &self.state.key().name())
            .field("fencing_token", &self.state.token)
            .field("lost", &self.loss());
        if let Some(failure) = self.thread.failure() {
            fields.field("client", &failure.cause_text());
        }
        fields.finish()
    }
}

fn cancel_here(tokens: Vec<CancellationToken>) {
    tokens.iter().for_each(|token| contain(|| token.cancel()));
}

impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.describe("Lease", f)
    }
}
