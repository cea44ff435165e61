//! Following a guard's leases into the history.

use std::ops::Deref;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use futures_util::FutureExt;

use super::History;
use super::log::{self, Grant, Record, Share, Time};
use crate::{Error, Lease, LockGuard, MultiGuard, RwLock};

const LOOK_EVERY: Duration = Duration::from_millis(5);

/// A [`LockGuard`] or a [`MultiGuard`] that is being recorded in a [`History`]. Dropping it releases
/// the lock.
///
/// Each lease is looked at when it starts, when it ends, and every 5 ms in between by a thread that
/// each hold has to itself.
#[derive(Debug)]
#[must_use = "the lock is released when this is dropped"]
pub struct Hold<G = LockGuard> {
    // First, so that the last look comes before the release.
    watch: Watch,
    guard: G,
}

impl<G> Hold<G> {
    /// Awaits a write to the resource that the lock protects, and records it under this grant's
    /// token, or under each of a multi-lock's: as accepted if it gives `Ok`, or else as refused.
    pub async fn write<T, E>(&self, write: impl Future<Output = Result<T, E>>) -> Result<T, E> {
        let began = log::now();
        let result = write.await;
        let (ended, accepted) = (log::now(), result.is_ok());
        for observer in self.watch.observers.iter() {
            let grant = observer.state().grant.clone();
            observer.history.append(Record::Write(log::Write {
                who: grant.who,
                name: grant.name,
                token: grant.token,
                began,
                ended,
                accepted,
                fenced: grant.share == Share::All,
            }));
        }
        result
    }
}

impl Hold {
    pub(super) async fn take<E>(
        history: &History,
        who: &str,
        name: &str,
        share: Share,
        acquire: impl Future<Output = Result<LockGuard, E>>,
    ) -> Result<Self, E> {
        let asked = log::now();
        let guard = acquire.await?;
        let observer = Observer::new(history, who, name, share, asked, guard.lease());
        let watch = Watch::new([observer]);
        Ok(Self { watch, guard })
    }

    /// Ends the record of a write guard, calls [`RwLock::downgrade`], and records the read guard.
    pub async fn downgrade(self, lock: &RwLock) -> Result<Self, Error> {
        let observer = &self.watch.observers[0];
        let (history, writer) = (observer.history.clone(), observer.state().grant.clone());
        drop(self.watch);
        let share = Share::Read {
            after: Some(writer.token),
        };
        Self::take(
            &history,
            &writer.who,
            &writer.name,
            share,
            lock.downgrade(self.guard),
        )
        .await
    }

    /// Ends the record, then calls [`LockGuard::release`].
    pub async fn release(self) -> Result<(), Error> {
        drop(self.watch);
        self.guard.release().await
    }
}

impl Hold<MultiGuard> {
    pub(super) async fn take_all<E>(
        history: &History,
        who: &str,
        acquire: impl Future<Output = Result<MultiGuard, E>>,
    ) -> Result<Self, E> {
        let asked = log::now();
        let guard = acquire.await?;
        let observe = |lease: &Lease| {
            Observer::new(history, who, lease.name(), Share::All, asked, lease.clone())
        };
        let watch = Watch::new(guard.leases().iter().map(observe));
        Ok(Self { watch, guard })
    }

    /// Ends the record, then calls [`MultiGuard::release`].
    pub async fn release(self) -> Result<(), Error> {
        drop(self.watch);
        self.guard.release().await
    }
}

impl<G> Deref for Hold<G> {
    type Target = G;

    fn deref(&self) -> &G {
        &self.guard
    }
}

#[derive(Debug)]
struct Watch {
    observers: Arc<[Observer]>,
    _stop: mpsc::Sender<()>,
}

impl Watch {
    fn new(observers: impl IntoIterator<Item = Observer>) -> Self {
        let observers: Arc<[Observer]> = observers.into_iter().collect();
        let background = Arc::clone(&observers);
        let look = move || background.iter().for_each(|observer| observer.look(false));
        look();
        let (stop, stopped) = mpsc::channel();
        thread::spawn(move || {
            while stopped.recv_timeout(LOOK_EVERY) == Err(RecvTimeoutError::Timeout) {
                look();
            }
        });
        Self {
            observers,
            _stop: stop,
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.observers
            .iter()
            .for_each(|observer| observer.look(true));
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
    fn new(
        history: &History,
        who: &str,
        name: &str,
        share: Share,
        asked: Time,
        lease: Lease,
    ) -> Self {
        let grant = Grant {
            who: who.to_owned(),
            name: name.to_owned(),
            token: lease.fencing_token(),
            share,
            asked,
            granted: log::now(),
            held: None,
            lost: None,
        };
        Self {
            history: history.clone(),
            lease,
            state: Mutex::new(State { grant, over: false }),
        }
    }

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
