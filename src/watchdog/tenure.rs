//! One grant, as its holder and the watchdog both see it.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::term::Term;
use crate::clock::Time;
use crate::protocol::Key;
use crate::{Error, LossReason};

/// Whoever first finds the lease lost, on whatever thread, records that and sends the signal.
#[derive(Debug)]
pub(crate) struct Tenure {
    pub(crate) key: Key,
    pub(crate) token: u64,
    term: Mutex<Term>,
    lost: CancellationToken,
    time_is_up: Notify,
}

impl Tenure {
    pub(super) fn new(key: Key, token: u64, term: Term) -> Self {
        Self {
            key,
            token,
            term: Mutex::new(term),
            lost: CancellationToken::new(),
            time_is_up: Notify::new(),
        }
    }

    pub(super) fn update<T>(&self, change: impl FnOnce(&mut Term) -> T) -> T {
        let mut term = self.term.lock().unwrap_or_else(PoisonError::into_inner);
        let was_held = term.known_loss().is_none();
        let result = change(&mut term);
        let has_ended = was_held && term.known_loss().is_some();
        drop(term);
        if has_ended {
            self.lost.cancel();
        }
        result
    }

    pub(crate) fn loss(&self) -> Option<LossReason> {
        self.update(|term| term.loss(Time::now()))
            .map(|loss| loss.reason)
    }

    pub(crate) fn remaining(&self) -> Duration {
        self.update(|term| term.remaining(Time::now()))
    }

    pub(crate) fn touch(&self) {
        self.update(|term| term.touch(Time::now()));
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
