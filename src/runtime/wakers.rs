//! Keeps the application's wakers off the client's thread.
//!
//! A waker can run any code when it is woken, cloned or dropped. Those of tokio and of
//! [`block_on`](crate::block_on) only schedule a task or unpark a thread, so they are used as they
//! are. For any other the client's thread gets a relay, which has the pool do the waking.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::task::{Context, RawWakerVTable, Wake, Waker};

use super::pool::{CallbackPool, contain};

/// The executors whose wakers neither block nor panic.
#[derive(Clone, Copy)]
pub(crate) enum KnownExecutor {
    TokioTask,
    TokioMultiThreadBlockOn,
    TokioCurrentThreadBlockOn,
    BlockOn,
}

static KNOWN_VTABLES: [OnceLock<&RawWakerVTable>; 4] = [const { OnceLock::new() }; 4];

impl KnownExecutor {
    /// Learns to recognise this executor's wakers from one of them.
    pub(crate) fn learn(self, waker: &Waker) {
        KNOWN_VTABLES[self as usize].get_or_init(|| waker.vtable());
    }
}

/// Equal tables run the same code. One that the compiler has duplicated merely takes the slow way.
fn is_known(waker: &Waker) -> bool {
    (KNOWN_VTABLES.iter()).any(|known| known.get() == Some(&waker.vtable()))
}

/// Stands between one future of the application's and whatever the client's thread completes.
pub(crate) struct WakerShield<'a> {
    pool: &'a Arc<CallbackPool>,
    relay: Option<Arc<WakeRelay>>,
}

impl<'a> WakerShield<'a> {
    pub(super) fn new(pool: &'a Arc<CallbackPool>) -> Self {
        Self { pool, relay: None }
    }

    /// Calls `poll` with a waker that any thread can safely wake or drop.
    pub(crate) fn poll<T>(
        &mut self,
        cx: &mut Context<'_>,
        poll: impl FnOnce(&mut Context<'_>) -> T,
    ) -> T {
        if is_known(cx.waker()) {
            return poll(cx);
        }
        let relay = self.relay.get_or_insert_with(|| {
            let (pool, target) = (self.pool.clone(), Mutex::default());
            Arc::new(WakeRelay { pool, target })
        });
        relay.replace(Some(cx.waker().clone()));
        poll(&mut Context::from_waker(&Waker::from(relay.clone())))
    }
}

impl Drop for WakerShield<'_> {
    /// The client's thread may be the last to drop the relay.
    fn drop(&mut self) {
        if let Some(relay) = &self.relay {
            relay.replace(None);
        }
    }
}

struct WakeRelay {
    pool: Arc<CallbackPool>,
    target: Mutex<Option<Waker>>,
}

impl WakeRelay {
    /// No code of a waker runs under the lock, which the client's thread takes too.
    fn replace(&self, waker: Option<Waker>) -> Option<Waker> {
        std::mem::replace(&mut self.target(), waker)
    }

    fn target(&self) -> MutexGuard<'_, Option<Waker>> {
        self.target.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Wake for WakeRelay {
    fn wake(self: Arc<Self>) {
        match self.replace(None) {
            // A first call can be polled before the client's thread has learnt tokio's wakers.
            Some(waker) if is_known(&waker) => waker.wake(),
            // The drop comes apart, since a second panic during the first would abort the process.
            Some(waker) => self.pool.run(move || contain(|| waker.wake_by_ref())),
            None => {}
        }
    }
}
