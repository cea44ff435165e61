//! A call of guarded commands, which must run once although its requests and replies can be lost.
//!
//! 1. Each try is sent once. If it runs, it leaves a receipt with its replies.
//! 2. A try whose outcome is unknown is *resolved*: the server gives its receipt, or else voids it.
//!    That is safe to repeat. Only then can another try follow, so at most one ever runs.
//! 3. A receipt is kept for longer than the call may take. A missing one thus means "did not run",
//!    unless this process has been paused for so long that it may have expired, or the server evicts.
//! 4. Large replies are removed from their receipt once they have arrived.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::command::{Answer, NewGuarded};
use super::context::Context;
use super::deadline::{Deadline, expiry};
use super::input::Input;
use super::lease::LeaseState;
use super::pending::PendingRequest;
use crate::error::{Error, ErrorKind, LossReason};
use crate::protocol::{GuardedTry, Id, Op, Outcome, Receipt, Response};
use crate::reply::Reply;
use crate::time::Time;

/// How long a receipt outlasts the call.
const MARGIN: Duration = Duration::from_secs(2);
/// Bounds the receipts' memory, whatever the request timeout is.
const MAX_KEEP: Duration = Duration::from_secs(120);
/// Replies of up to this size are not worth a request to free them.
const SMALL_BYTES: usize = 1 << 10;
/// Each void try leaves a key. A request that is lost this often is what breaks the connection.
const MAX_VOID_TRIES: u32 = 5;

type Replies = Result<Vec<Reply>, Error>;

#[cfg_attr(test, derive(Debug))]
pub(super) struct GuardedCall {
    lease: Arc<LeaseState>,
    current: GuardedTry,
    answer_to: Option<Answer<Vec<Reply>>>,
    started: Time,
    /// When the current try went out, unless it is known not to have run.
    in_doubt_since: Option<Time>,
    is_resolving: bool,
    void_tries: u32,
    has_large_receipt: bool,
    last_error: Option<Error>,
    /// The current try has run on the primary, and this is why that does not count yet.
    shortfall: Option<Error>,
    /// The claim that has yet to hear that its grant is gone.
    pub(super) to_tell: Option<Id>,
}

impl GuardedCall {
    pub(super) fn new(new: NewGuarded, started: Time) -> Self {
        Self {
            lease: new.lease,
            current: GuardedTry {
                commands: new.commands,
                number: 0,
                keep: MARGIN,
            },
            answer_to: Some(new.answer_to),
            started,
            in_doubt_since: None,
            is_resolving: false,
            void_tries: 0,
            has_large_receipt: false,
            last_error: None,
            shortfall: None,
            to_tell: None,
        }
    }

    /// Applies the input, does what is due, and says when to come back unless it is done.
    pub(super) fn step(
        &mut self,
        input: Option<Input>,
        request: &mut PendingRequest,
        cx: &mut Context<'_>,
    ) -> Option<Time> {
        let give_up = self.started + cx.request_timeout();
        if self.answer_to.is_none() {
            return self.forget(request, cx);
        }
        let answer = match input {
            Some(Input::Outcome(outcome)) => self.on_outcome(outcome, request, cx.now),
            _ => None,
        };
        let answer =
            answer.or_else(
                || match cx.now >= give_up || self.void_tries == MAX_VOID_TRIES {
                    true => Some(Err(self.give_up(request, cx))),
                    false if cx.now >= request.next() => self.send(request, cx).err().map(Err),
                    false => None,
                },
            );
        let Some(answer) = answer else {
            return Some(give_up.min(request.next()));
        };
        let _ = self.answer_to.take()?.send(answer);
        self.has_large_receipt.then_some(())?;
        let forget = Op::GuardedForget(self.lease.key().clone(), self.current.clone());
        request.send(cx, cx.now, forget);
        self.started = cx.now;
        Some(cx.now + cx.request_timeout())
    }

    /// Waits for the one request that frees the receipt. If that fails, the receipt expires.
    fn forget(&self, request: &mut PendingRequest, cx: &mut Context<'_>) -> Option<Time> {
        let give_up = self.started + cx.request_timeout();
        if cx.now >= give_up || cx.client.is_closing() {
            request.withdraw(cx);
            return None;
        }
        request.is_out().then_some(give_up)
    }

    fn send(&mut self, request: &mut PendingRequest, cx: &mut Context<'_>) -> Result<(), Error> {
        self.is_resolving = self.in_doubt_since.is_some();
        let op = if self.is_resolving {
            Op::GuardedResolve(self.lease.key().clone(), self.current.clone())
        } else if let Some(reason) = self.lease.loss(cx.now) {
            return Err(Error::lost(reason));
        } else if self.answer_to.as_ref().is_none_or(Answer::is_closed) {
            return Err(Error::closed());
        } else {
            self.current.number += 1;
            self.current.keep = cx.request_timeout().min(MAX_KEEP) + MARGIN;
            self.in_doubt_since = Some(cx.now);
            self.lease.open_tries().fetch_add(1, Relaxed);
            Op::GuardedRun(Box::new(self.lease.grant()), self.current.clone())
        };
        request.send(cx, self.started, op);
        Ok(())
    }

    fn on_outcome(
        &mut self,
        outcome: Outcome,
        request: &mut PendingRequest,
        now: Time,
    ) -> Option<Replies> {
        let receipt = match outcome.into_parts() {
            (Ok(Response::Guarded(receipt)), _) => *receipt,
            (result, may_have_run) => {
                let error = result.err().unwrap_or_else(Error::malformed_reply);
                self.in_doubt_since
                    .take_if(|_| !may_have_run && !self.is_resolving);
                if self.in_doubt_since.is_none() && !error.is_outage() {
                    return Some(Err(error));
                }
                match error.kind() {
                    ErrorKind::NotReplicated => self.shortfall = Some(error),
                    _ => self.last_error = Some(error),
                }
                return None;
            }
        };
        if !matches!(receipt, Receipt::MaybeEvicted | Receipt::Refused) {
            self.lease.open_tries().fetch_sub(1, Relaxed);
        }
        self.has_large_receipt = receipt.size() > SMALL_BYTES;
        Some(match receipt {
            Receipt::Ran(replies, None) => Ok(replies),
            Receipt::Ran(replies, Some(complaint)) => {
                Err(self.current.commands.failure(replies, &complaint))
            }
            Receipt::RanUnrecorded => Err(Error::outcome_unknown(
                "the commands were run, but their replies were lost, and were too large to keep",
            )),
            Receipt::MaybeEvicted => Err(Error::outcome_unknown(
                "no reply came, and the server evicts keys, so it may have dropped their receipt",
            )),
            Receipt::Refused => {
                let lose = |it: &mut Deadline| it.lose_at_once(now, LossReason::Vanished);
                if self.lease.loss(now).is_none() {
                    self.lease.update(now, lose);
                    self.to_tell = Some(self.lease.id);
                }
                Err(Error::lost(LossReason::Vanished))
            }
            Receipt::Void => {
                let sent = self.in_doubt_since.take()?;
                if now < expiry(sent, self.current.keep) {
                    (self.shortfall, self.void_tries) = (None, self.void_tries + 1);
                    request.schedule(now);
                    return None;
                }
                Err(Error::outcome_unknown("their receipt may have expired"))
            }
        })
    }

    fn give_up(&mut self, request: &mut PendingRequest, cx: &mut Context<'_>) -> Error {
        let was_out = request.is_out();
        request.withdraw(cx);
        let was_unsent = was_out && !request.is_out() && !self.is_resolving;
        let error = self.last_error.take();
        let error = error.unwrap_or_else(|| match self.current.number {
            0 => Error::overloaded(),
            _ => Error::unanswered(cx.request_timeout()),
        });
        match self.shortfall.take() {
            Some(shortfall) => shortfall
                .leading_to("the commands ran on the primary, and a failover could undo them")
                .after_running(),
            None if self.in_doubt_since.is_some() && !was_unsent => {
                Error::outcome_unknown(error.cause_text()).caused_by(error)
            }
            None => error.leading_to("the commands did not run"),
        }
    }
}
