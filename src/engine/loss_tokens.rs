//! The cancellation tokens that a lease has given to the application.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio_util::sync::CancellationToken;

/// How many of a lease's tokens are cancelled apart, so that a waker of one cannot hold up another.
const SEPARATE_TOKENS: usize = 16;

/// Cancelling a token runs whatever waits for it, so that is left to another thread.
pub(crate) struct LossTokens {
    /// The parents of those tokens, and how many tokens there have been.
    parents: Mutex<(Vec<CancellationToken>, usize)>,
    /// Has a parent cancelled, without waiting for that.
    cancel: AssertUnwindSafe<Box<dyn Fn(CancellationToken) + Send + Sync>>,
}

impl LossTokens {
    pub(crate) fn new(cancel: impl Fn(CancellationToken) + Send + Sync + 'static) -> Box<Self> {
        Box::new(Self {
            parents: Mutex::default(),
            cancel: AssertUnwindSafe(Box::new(cancel)),
        })
    }

    /// A child leaves its parent when it is dropped, so tokens can be asked for without end.
    pub(crate) fn issue(&self) -> CancellationToken {
        let (parents, issued) = &mut *self.lock();
        if parents.len() < SEPARATE_TOKENS {
            parents.push(CancellationToken::new());
        }
        *issued += 1;
        parents[(*issued - 1) % parents.len()].child_token()
    }

    pub(super) fn cancel_all(&self) {
        self.parents().into_iter().for_each(&*self.cancel);
    }

    pub(crate) fn parents(&self) -> Vec<CancellationToken> {
        self.lock().0.clone()
    }

    /// Leaves the tokens issued so far to the caller.
    pub(crate) fn take_parents(&self) -> Vec<CancellationToken> {
        std::mem::take(&mut *self.lock()).0
    }

    fn lock(&self) -> MutexGuard<'_, (Vec<CancellationToken>, usize)> {
        self.parents.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for LossTokens {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LossTokens").finish_non_exhaustive()
    }
}
