//! Gets a connection as soon as one can be had.
//!
//! An attempt that began during an outage may hang long after it, and one on a slow link needs all
//! its time. So two run side by side: the older is left to finish, and the newer is restarted often.

use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::endpoint::{Connection, Endpoint};
use crate::error::Error;
use crate::time::Time;

struct Dial {
    number: u64,
    started: Time,
    result: BoxFuture<'static, Result<Connection, Error>>,
}

/// A failure comes with the number of its attempt.
type Dialed = Result<Connection, (Error, u64)>;

pub(super) struct Dialer {
    endpoint: Endpoint,
    attempts: Vec<Dial>,
    attempts_started: u64,
    /// When the latest attempt began.
    last_started: Option<Time>,
    /// The least time that a connection has taken to open.
    quickest: Option<Duration>,
    /// The last attempt to end was a failure.
    has_failed: bool,
}

impl Dialer {
    pub(super) fn new(mut endpoint: Endpoint) -> Self {
        endpoint.resolver.keep_spares();
        Self {
            endpoint,
            attempts: Vec::new(),
            attempts_started: 0,
            last_started: None,
            quickest: None,
            has_failed: false,
        }
    }

    /// Dials for requests of the given `timeout`. The pace does not slow as an outage goes on,
    /// since a lease is saved by the attempts nearest its deadline.
    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        now: Time,
        timeout: Duration,
    ) -> Poll<Dialed> {
        if let Poll::Ready(result) = self.poll_attempts(cx, now) {
            return Poll::Ready(result);
        }
        if now < self.next_attempt(timeout) {
            return Poll::Pending;
        }
        self.last_started = Some(now);
        self.attempts.truncate(1);
        let mut endpoint = self.endpoint.clone();
        // Well before the attempt is restarted.
        endpoint.resolver.patience = Some(timeout.min(endpoint.timeout) / 3);
        endpoint.resolver.moves_on = self.has_failed || !self.attempts.is_empty();
        self.attempts_started += 1;
        self.attempts.push(Dial {
            number: self.attempts_started,
            started: now,
            result: async move { endpoint.connect().await }.boxed(),
        });
        self.poll_attempts(cx, now)
    }

    fn poll_attempts(&mut self, cx: &mut Context<'_>, now: Time) -> Poll<Dialed> {
        for index in 0..self.attempts.len() {
            let Poll::Ready(result) = self.attempts[index].result.poll_unpin(cx) else {
                continue;
            };
            let dial = self.attempts.remove(index);
            self.has_failed = result.is_err();
            if result.is_ok() {
                let took = now.since(dial.started);
                self.quickest = Some(self.quickest.map_or(took, |least| least.min(took)));
                self.stop();
            }
            return Poll::Ready(result.map_err(|error| (error, dial.number)));
        }
        Poll::Pending
    }

    pub(super) fn stop(&mut self) {
        self.attempts.clear();
    }

    /// Whether an attempt has taken so long that another was started beside it.
    pub(super) fn is_struggling(&self) -> bool {
        self.attempts.len() > 1
    }

    pub(super) fn attempts_started(&self) -> u64 {
        self.attempts_started
    }

    /// This follows the `timeout` of the requests that wait now, not of those that dialled last.
    pub(super) fn next_attempt(&self, timeout: Duration) -> Time {
        let needed = self.quickest.unwrap_or_default().min(timeout);
        let pause = match self.attempts.last() {
            Some(it) if it.number == self.attempts_started => {
                needed.saturating_mul(2).max(timeout / 2)
            }
            _ => timeout / 8,
        };
        self.last_started.map_or(Time::ZERO, |it| it + pause)
    }
}
