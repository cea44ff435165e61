//! What a client's handles and leases know of its thread. Having this keeps nothing running.

use std::any::Any;
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::Poll;

use tokio_util::sync::CancellationToken;

use super::clock::Clock;
use super::pool::CallbackPool;
use super::wakers::WakerShield;
use crate::error::Error;

pub(crate) struct ThreadState {
    pub(crate) clock: Clock,
    fork: forkguard::Guard,
    /// The message of the panic that ended the thread. It is set before the leases end.
    panic: OnceLock<String>,
    pub(super) stopped: CancellationToken,
    pub(super) pool: Arc<CallbackPool>,
}

impl ThreadState {
    pub(super) fn new(clock: Clock) -> std::io::Result<Self> {
        Ok(Self {
            fork: forkguard::Guard::try_new().map_err(std::io::Error::other)?,
            panic: OnceLock::new(),
            stopped: CancellationToken::new(),
            pool: CallbackPool::new(clock.runtime().is_some()),
            clock,
        })
    }

    /// Whether this is a child of the process that has the thread. A child must not touch what it
    /// shares with that thread: a mutex may be locked for good, and a wake would reach the parent.
    #[inline]
    pub(crate) fn is_forked(&self) -> bool {
        // A guard reports each fork only once.
        self.fork.clone().detected_fork()
    }

    pub(super) fn record_panic(&self, payload: &(dyn Any + Send)) -> &str {
        let literal = payload.downcast_ref::<&str>().copied();
        let message = literal.or(payload.downcast_ref::<String>().map(String::as_str));
        (self.panic).get_or_init(|| message.unwrap_or("no message").to_owned())
    }

    /// Why there is no thread, if that is for another reason than a shutdown.
    pub(crate) fn failure(&self) -> Option<Error> {
        match self.is_forked() {
            true => Some(Error::forked()),
            false => self.panic.get().map(|message| Error::panicked(message)),
        }
    }

    pub(crate) fn shield(&self) -> WakerShield<'_> {
        WakerShield::new(&self.pool)
    }

    /// Waits for something that the client's thread completes. Gives `None` in a forked child.
    pub(crate) fn wait<F: Future + Unpin>(
        &self,
        mut future: F,
    ) -> impl Future<Output = Option<F::Output>> {
        let mut shield = self.shield();
        poll_fn(move |cx| match self.is_forked() {
            true => Poll::Ready(None),
            false => (shield.poll(cx, |cx| Pin::new(&mut future).poll(cx))).map(Some),
        })
    }

    /// Cancels a token that the application may be waiting for, without running its wakers here.
    pub(crate) fn cancel_in_pool(&self, token: CancellationToken) {
        self.pool.run(move || token.cancel());
    }
}

impl fmt::Debug for ThreadState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ThreadState").field(&self.failure()).finish()
    }
}
