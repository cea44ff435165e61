//! The one request that a claim or query has out at a time, and the pace of its retries.
//!
//! It goes to the primary as it is, or to a quorum as [`Rounds`].

use std::time::Duration;

use super::context::Context;
use super::input::Input;
use super::quorum::{Decision, Rounds};
use crate::protocol::{Id, Op, Outcome, Request, RequestTag};
use crate::time::Time;

const MIN_TIMEOUT: Duration = Duration::from_millis(10);
/// However long a caller would wait, a dead socket is not worth more than this.
const MAX_TIMEOUT: Duration = Duration::from_secs(10);

/// Retries would reorder two requests of one claim, so there is never more than one.
#[cfg_attr(test, derive(Debug))]
pub(super) struct PendingRequest {
    pub(super) id: Id,
    /// The `due` of the request that is out, if `is_out`.
    due: Time,
    is_out: bool,
    /// When the next request should go.
    next: Time,
    /// Failures since the last reply.
    failures: u16,
    timeout_micros: u32,
    /// Kept for as long as a server of the quorum may have a key or a request of this claim's.
    pub(super) rounds: Option<Box<Rounds>>,
}

impl PendingRequest {
    /// For work that must be done `within` this long. It leaves time for several attempts.
    pub(super) fn new(id: Id, within: Duration) -> Self {
        Self {
            id,
            due: Time::ZERO,
            is_out: false,
            next: Time::NEVER,
            failures: 0,
            timeout_micros: (within / 3).clamp(MIN_TIMEOUT, MAX_TIMEOUT).as_micros() as u32,
            rounds: None,
        }
    }

    /// How long a connection may stay silent over a request.
    pub(super) fn timeout(&self) -> Duration {
        Duration::from_micros(self.timeout_micros.into())
    }

    pub(super) fn is_out(&self) -> bool {
        self.is_out
    }

    /// When the next request should go, if none is out.
    pub(super) fn next(&self) -> Time {
        if self.is_out { Time::NEVER } else { self.next }
    }

    pub(super) fn schedule(&mut self, at: Time) {
        self.next = at;
    }

    pub(super) fn send(&mut self, cx: &mut Context<'_>, due: Time, op: Op) {
        (self.due, self.is_out) = (due, true);
        let request = Request {
            tag: RequestTag { due, id: self.id },
            op,
            timeout: self.timeout(),
            is_retry: self.failures > 0,
        };
        let Some(mut quorum) = cx.quorum() else {
            return cx.outbox.send(0, request);
        };
        let new = || Box::new(Rounds::new(request.clone(), quorum.redlock));
        (self.rounds.get_or_insert_with(new)).begin(request, &mut quorum);
    }

    /// Takes back the request that is out, unless its outcome has to be waited for.
    pub(super) fn withdraw(&mut self, cx: &mut Context<'_>) {
        let (due, id) = (self.due, self.id);
        let has_ended = match (&mut self.rounds, cx.quorum()) {
            (Some(rounds), Some(mut quorum)) => rounds.withdraw(&mut quorum),
            _ => self.is_out && cx.outbox.withdraw(0, RequestTag { due, id }),
        };
        self.is_out &= !has_ended;
    }

    /// Takes note that the request has ended. The first retry goes at once, since a closed socket
    /// is mended by reconnecting.
    pub(super) fn end(&mut self, outcome: &Outcome, now: Time) {
        self.is_out = false;
        if let Outcome::Answered { .. } = outcome {
            return self.failures = 0;
        }
        self.next = match self.failures {
            0 => now,
            _ => now + self.timeout() / 8,
        };
        self.failures = self.failures.saturating_add(1);
    }

    /// Takes note that a vote went to others. Unless that `resets_failures`, a retry stays one.
    pub(super) fn end_outvoted(&mut self, resets_failures: bool) {
        self.is_out = false;
        if resets_failures {
            self.failures = 0;
        }
    }

    /// Lets the rounds do what is due, and gives their decision if they have come to one.
    #[inline]
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Option<Input> {
        let mut quorum = cx.quorum()?;
        let decision = self.rounds.as_mut().and_then(|it| it.advance(&mut quorum));
        self.rounds.take_if(|rounds| rounds.wake.is_none());
        quorum.keep_dialling();
        Some(match decision? {
            Decision::Outcome(outcome) => Input::Outcome(cx.client.note(outcome)),
            Decision::Outvoted(outvoted) => {
                cx.client.last_error = None;
                Input::Outvoted(outvoted)
            }
        })
    }
}
