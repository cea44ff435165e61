//! Refuses the bulk requests that could not be answered within the request timeout.
//!
//! Sent anyway, they would take the link from those that can. The forecast leans towards serving:
//! it uses the best recent rate, and needs both the count and the bytes to say that it is too late.

use std::collections::VecDeque;
use std::time::Duration;

use crate::error::{Error, ErrorKind};
use crate::net::backlog::{Backlog, Load, QueuedRequest};
use crate::time::Time;

/// These hold while no rate is known, as in an outage.
const MAX_QUEUED_REQUESTS: usize = 1_000_000;
const MAX_QUEUED_UPLOADS: usize = 1 << 30;
/// How many periods the rate is taken from. Each is at least a sixteenth of the request timeout.
const PERIODS: usize = 4;

/// What was answered, and for how long the connection was at work on it.
type Period = (Load, Duration);

pub(super) struct Admission {
    request_timeout: Duration,
    current: Period,
    past: VecDeque<Period>,
    answered_at: Time,
    refused_at: Option<Time>,
}

impl Admission {
    pub(super) fn new(request_timeout: Duration) -> Self {
        Self {
            request_timeout,
            current: Period::default(),
            past: VecDeque::new(),
            answered_at: Time::ZERO,
            refused_at: None,
        }
    }

    pub(super) fn on_reply(&mut self, write: Load, sent: Time, now: Time) {
        self.current.0 = self.current.0 + write;
        self.current.1 += now.since(sent.max(self.answered_at));
        self.answered_at = now;
        if self.current.1 > self.request_timeout / 16 {
            self.past.truncate(PERIODS - 1);
            self.past.push_front(std::mem::take(&mut self.current));
        }
    }

    pub(super) fn forget(&mut self) {
        self.current = Period::default();
        self.past.clear();
    }

    /// Takes out a request that is to be refused. `oldest_sent` is that of the writes in flight.
    pub(super) fn excess(
        &mut self,
        backlog: &mut Backlog,
        oldest_sent: Option<Time>,
        now: Time,
    ) -> Option<QueuedRequest> {
        let (queued, in_flight) = (backlog.queued(), backlog.in_flight());
        let timeout = self.request_timeout;
        // With no line, the rate is that of the callers and not of the link.
        if queued.requests == 0 && self.refused_at.is_none_or(|at| now > at + timeout) {
            self.forget();
        }
        let (oldest, newest) = backlog.refusable()?;
        let is_full =
            queued.requests > MAX_QUEUED_REQUESTS || backlog.uploads() > MAX_QUEUED_UPLOADS;
        // A request that has the link to itself is always tried.
        let can_tell = self.past.len() > 1 && queued.requests + in_flight.requests > 1;
        let is_late = |request: &QueuedRequest, load, margin| {
            let began = oldest_sent.map_or(now, |sent| sent.max(self.answered_at));
            let free_at = now.max(began + self.time_for(in_flight));
            free_at + self.time_for(load) + margin > request.request.tag.due + timeout
        };
        let refused = if is_full || can_tell && is_late(newest, queued, timeout / 6) {
            newest
        } else if can_tell && is_late(oldest, oldest.load(), timeout / 16) {
            oldest
        } else {
            return None;
        };
        self.refused_at = Some(now);
        backlog.remove(refused.request.tag)
    }

    fn time_for(&self, load: Load) -> Duration {
        let times = self.past.iter().map(|(answered, took)| {
            let by_count = load.requests as f64 / answered.requests as f64;
            let by_bytes = load.bytes as f64 / answered.bytes as f64;
            let seconds = took.as_secs_f64() * by_count.min(by_bytes);
            Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
        });
        times.min().unwrap_or_default()
    }

    pub(super) fn refusal(&self) -> Error {
        let cause = format!(
            "the link to the server is overloaded, and could not have answered within {:?}",
            self.request_timeout
        );
        let remedy = "ask for less at a time, or try again later";
        Error::new(ErrorKind::Unavailable, cause, remedy)
    }
}
