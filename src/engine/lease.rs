//! One grant, as its holder and the watchdog both see it.

use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};
use std::time::Duration;

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::deadline::{Deadline, LockOptions};
use crate::protocol::{ClaimKind, Id, Key};
use crate::time::Time;
use crate::{Error, LossReason};

/// Whoever first finds the lease lost, on whatever thread, records that and sends the signal.
#[derive(Debug)]
pub(crate) struct LeaseState {
    pub(super) id: Id,
    pub(crate) key: Key,
    pub(crate) kind: ClaimKind,
    pub(crate) token: u64,
    term: Mutex<Deadline>,
    lost: CancellationToken,
    time_is_up: Notify,
    /// The grants that stand and fall with this one, itself among them.
    group: OnceLock<Arc<[Weak<LeaseState>]>>,
}

impl LeaseState {
    pub(super) fn new(id: Id, options: &LockOptions, token: u64, term: Deadline) -> Self {
        Self {
            id,
            key: options.lock.key.clone(),
            kind: options.lock.kind,
            token,
            term: Mutex::new(term),
            lost: CancellationToken::new(),
            time_is_up: Notify::new(),
            group: OnceLock::new(),
        }
    }

    /// Makes one lease of several grants, with the limits of `options` counted from now.
    pub(super) fn unite(members: &[&Arc<Self>], options: &LockOptions) {
        let group: Arc<[_]> = members.iter().copied().map(Arc::downgrade).collect();
        let now = Time::now();
        for member in members {
            let _ = member.group.set(group.clone());
        }
        let loss = members.iter().find_map(|member| member.loss());
        for member in members {
            member.update(|term| match loss {
                Some(reason) => term.lose(now, reason),
                None => term.restart(options, now),
            });
        }
    }

    pub(super) fn group(&self) -> impl Iterator<Item = Arc<Self>> {
        let members = self.group.get().into_iter().flat_map(|group| group.iter());
        members.filter_map(Weak::upgrade)
    }

    pub(super) fn update<T>(&self, change: impl FnOnce(&mut Deadline) -> T) -> T {
        let (result, ended) = self.update_alone(change);
        if let Some(reason) = ended {
            for member in self.group() {
                member.update_alone(|term| term.lose(Time::now(), reason));
            }
        }
        result
    }

    /// Also says why the lease ended, if it did so in this change.
    fn update_alone<T>(&self, change: impl FnOnce(&mut Deadline) -> T) -> (T, Option<LossReason>) {
        let mut term = self.term.lock().unwrap_or_else(PoisonError::into_inner);
        let was_held = term.known_loss().is_none();
        let result = change(&mut term);
        let ended = term.known_loss().filter(|_| was_held);
        drop(term);
        if ended.is_some() {
            self.lost.cancel();
        }
        (result, ended.map(|loss| loss.reason))
    }

    pub(crate) fn loss(&self) -> Option<LossReason> {
        self.update(|term| term.loss(Time::now()))
            .map(|loss| loss.reason)
    }

    /// Fails if the lease has ended.
    pub(crate) fn check(&self) -> Result<(), Error> {
        self.loss().map_or(Ok(()), |reason| Err(self.error(reason)))
    }

    pub(crate) fn remaining(&self) -> Duration {
        self.update(|term| term.remaining(Time::now()))
    }

    pub(crate) fn touch(&self) {
        let now = Time::now();
        self.update(|term| term.touch(now));
        for member in self.group() {
            member.update(|term| term.touch(now));
        }
    }

    /// Ends the lease because its holder is done, and says why it really ended.
    pub(crate) fn release(&self) -> LossReason {
        self.update(|term| {
            term.lose(Time::now(), LossReason::Released);
            term.known_loss()
                .map_or(LossReason::Released, |loss| loss.reason)
        })
    }

    pub(crate) fn signal(&self) -> &CancellationToken {
        &self.lost
    }

    pub(crate) fn error(&self, reason: LossReason) -> Error {
        Error::lost(reason).about(self.key.name())
    }

    /// Whether the lease is lost and the work has had its time to wind down.
    pub(crate) fn must_stop(&self) -> bool {
        let now = Time::now();
        let loss = self.update(|term| term.loss(now));
        loss.is_some_and(|loss| now >= loss.stop_by)
    }

    /// Ends when [`must_stop`](Self::must_stop) has become true. The watchdog keeps the time, so
    /// this needs no timer of the caller's.
    pub(crate) async fn time_is_up(&self) {
        let notified = self.time_is_up.notified();
        if !self.must_stop() {
            notified.await;
        }
    }

    pub(super) fn call_time(&self) {
        self.time_is_up.notify_waiters();
    }
}
