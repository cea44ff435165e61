//! Following a guard's leases into the history.

use std::ops::Deref;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use futures_util::FutureExt;

use super::log::{self, GrantMode, GrantRecord, HistoryFile, LogLine, Nanos, WriteRecord};
use crate::{Error, Lease, LockGuard, MultiGuard, RwLock};

const SAMPLE_INTERVAL: Duration = Duration::from_millis(5);

/// A [`LockGuard`] or a [`MultiGuard`] that is being recorded in a [`History`](super::History).
/// Dropping it releases the lock.
///
/// Each lease is looked at when it starts, when it ends, and every 5 ms in between by a thread that
/// each hold has to itself.
#[derive(Debug)]
#[must_use = "the lock is released when this is dropped"]
pub struct Hold<G = LockGuard> {
    // First, so that the last sample comes before the release.
    sampler: Sampler,
    guard: G,
}

impl<G> Hold<G> {
    /// Awaits a write to the resource that the lock protects, and records it under this grant's
    /// token, or under each of a multi-lock's: as accepted if it gives `Ok`, or else as refused.
    pub async fn write<T, E>(&self, write: impl Future<Output = Result<T, E>>) -> Result<T, E> {
        let began = log::now();
        let result = write.await;
        let (ended, accepted) = (log::now(), result.is_ok());
        for recorder in self.sampler.recorders.iter() {
            let grant = recorder.state().grant.clone();
            recorder.history.append(LogLine::Write(WriteRecord {
                who: grant.who,
                name: grant.name,
                token: grant.token,
                began,
                ended,
                accepted,
                fenced: grant.mode == GrantMode::Exclusive,
            }));
        }
        result
    }
}

impl Hold {
    pub(super) async fn take<E>(
        history: &Arc<HistoryFile>,
        who: &str,
        name: &str,
        mode: GrantMode,
        acquire: impl Future<Output = Result<LockGuard, E>>,
    ) -> Result<Self, E> {
        let asked = log::now();
        let guard = acquire.await?;
        let recorder = LeaseRecorder::new(history, who, name, mode, asked, guard.lease());
        let sampler = Sampler::new([recorder]);
        Ok(Self { sampler, guard })
    }

    /// Ends the record of a write guard, calls [`RwLock::downgrade`], and records the read guard.
    pub async fn downgrade(self, lock: &RwLock) -> Result<Self, Error> {
        let recorder = &self.sampler.recorders[0];
        let (history, writer) = (recorder.history.clone(), recorder.state().grant.clone());
        drop(self.sampler);
        let mode = GrantMode::Read {
            after: Some(writer.token),
        };
        let acquire = lock.downgrade(self.guard);
        Self::take(&history, &writer.who, &writer.name, mode, acquire).await
    }

    /// Ends the record, then calls [`LockGuard::release`].
    pub async fn release(self) -> Result<(), Error> {
        drop(self.sampler);
        self.guard.release().await
    }
}

impl Hold<MultiGuard> {
    pub(super) async fn take_all<E>(
        history: &Arc<HistoryFile>,
        who: &str,
        acquire: impl Future<Output = Result<MultiGuard, E>>,
    ) -> Result<Self, E> {
        let asked = log::now();
        let guard = acquire.await?;
        let record = |lease: &Lease| {
            let (name, mode) = (lease.name(), GrantMode::Exclusive);
            LeaseRecorder::new(history, who, name, mode, asked, lease.clone())
        };
        let sampler = Sampler::new(guard.leases().iter().map(record));
        Ok(Self { sampler, guard })
    }

    /// Ends the record, then calls [`MultiGuard::release`].
    pub async fn release(self) -> Result<(), Error> {
        drop(self.sampler);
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
struct Sampler {
    recorders: Arc<[LeaseRecorder]>,
    _stop: mpsc::Sender<()>,
}

impl Sampler {
    fn new(recorders: impl IntoIterator<Item = LeaseRecorder>) -> Self {
        let recorders: Arc<[LeaseRecorder]> = recorders.into_iter().collect();
        let background = Arc::clone(&recorders);
        let sample = move || background.iter().for_each(|it| it.sample(false));
        sample();
        let (stop, stopped) = mpsc::channel();
        thread::spawn(move || {
            while stopped.recv_timeout(SAMPLE_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                sample();
            }
        });
        Self {
            recorders,
            _stop: stop,
        }
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        for recorder in self.recorders.iter() {
            recorder.sample(true);
        }
    }
}

#[derive(Debug)]
struct LeaseRecorder {
    history: Arc<HistoryFile>,
    lease: Lease,
    state: Mutex<RecorderState>,
}

#[derive(Debug)]
struct RecorderState {
    grant: GrantRecord,
    ended: bool,
}

impl LeaseRecorder {
    fn new(
        history: &Arc<HistoryFile>,
        who: &str,
        name: &str,
        mode: GrantMode,
        asked: Nanos,
        lease: Lease,
    ) -> Self {
        let grant = GrantRecord {
            who: who.to_owned(),
            name: name.to_owned(),
            token: lease.fencing_token(),
            mode,
            asked,
            granted: log::now(),
            held: None,
            lost: None,
        };
        Self {
            history: history.clone(),
            lease,
            state: Mutex::new(RecorderState {
                grant,
                ended: false,
            }),
        }
    }

    fn state(&self) -> std::sync::MutexGuard<'_, RecorderState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Continues after a loss, so that a lease that comes back to life is caught overlapping.
    fn sample(&self, last: bool) {
        let mut state = self.state();
        if state.ended {
            return;
        }
        state.ended = last;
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
        self.history.append(LogLine::Grant(state.grant.clone()));
    }
}
