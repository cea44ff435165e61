//! Following one lease into the history.

use std::ops::Deref;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use futures_util::FutureExt;

use super::History;
use super::log::{self, Grant, Record};
use crate::{Error, Lease, LockGuard};

const LOOK_EVERY: Duration = Duration::from_millis(5);

/// A [`LockGuard`] whose lease is being recorded in a [`History`]. Dropping it releases the lock.
///
/// The lease is looked at when it starts, when it ends, and every 5 ms in between by a thread that
/// each hold has to itself.
#[derive(Debug)]
#[must_use = "the lock is released when this is dropped"]
pub struct Hold {
    // First, so that the last look comes before the release.
    watch: Watch,
    guard: LockGuard,
}

impl Hold {
    pub(super) fn new(history: History, guard: LockGuard, grant: Grant) -> Self {
        let state = Mutex::new(State { grant, over: false });
        let observer = Arc::new(Observer {
            history,
            lease: guard.lease(),
            state,
        });
        observer.look(false);
        let (stop, stopped) = mpsc::channel();
        let background = Arc::clone(&observer);
        thread::spawn(move || {
            while stopped.recv_timeout(LOOK_EVERY) == Err(RecvTimeoutError::Timeout) {
                background.look(false);
            }
        });
        Self {
            watch: Watch {
                observer,
                _stop: stop,
            },
            guard,
        }
    }

    /// Awaits a write to the resource that the lock protects, and records it under this grant's
    /// token: as accepted if it gives `Ok`, or else as refused.
    pub async fn write<T, E>(&self, write: impl Future<Output = Result<T, E>>) -> Result<T, E> {
        let began = log::now();
        let result = write.await;
        let (ended, accepted) = (log::now(), result.is_ok());
        let observer = &self.watch.observer;
        let Grant {
            who, name, token, ..
        } = observer.state().grant.clone();
        let write = log::Write {
            who,
            name,
            token,
            began,
            ended,
            accepted,
        };
        observer.history.append(Record::Write(write));
        result
    }

    /// Ends the record, then calls [`LockGuard::release`].
    pub async fn release(self) -> Result<(), Error> {
        drop(self.watch);
        self.guard.release().await
    }
}

impl Deref for Hold {
    type Target = LockGuard;

    fn deref(&self) -> &LockGuard {
        &self.guard
    }
}

#[derive(Debug)]
struct Watch {
    observer: Arc<Observer>,
    _stop: mpsc::Sender<()>,
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.observer.look(true);
    }
}

#[derive(Debug)]
struct Observer {
    history: History,
    lease: Lease,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    grant: Grant,
    over: bool,
}

impl Observer {
    fn state(&self) -> std::sync::MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Goes on looking after a loss, so that a lease that comes back to life is caught overlapping.
    fn look(&self, last: bool) {
        let mut state = self.state();
        if state.over {
            return;
        }
        state.over = last;
        let before = log::now();
        if self.lease.is_held() {
            state.grant.held = Some(before);
        } else if state.grant.lost.is_none() {
            let reason = self.lease.lost().now_or_never();
            let reason = reason.map_or_else(String::new, |reason| format!("{reason:?}"));
            state.grant.lost = Some((log::now(), reason));
        } else {
            return;
        }
        self.history.append(Record::Grant(state.grant.clone()));
    }
}
