//! A single request that is not part of a claim, answered within the request timeout.

use super::answers::DueAnswer;
use super::command::{Answer, matters};
use super::context::Context;
use super::input::Input;
use super::pending::PendingRequest;
use crate::error::Error;
use crate::protocol::{Op, Response};
use crate::time::Time;

#[cfg_attr(test, derive(Debug))]
pub(super) struct Query {
    op: Box<Op>,
    answer_to: Option<Answer<Response>>,
    started: Time,
    last_error: Option<Error>,
}

impl Query {
    pub(super) fn new(op: Box<Op>, answer_to: Answer<Response>, started: Time) -> Self {
        Self {
            op,
            answer_to: Some(answer_to),
            started,
            last_error: None,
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
        let outcome = match input {
            Some(Input::Outcome(outcome)) => Some(outcome.into_parts()),
            _ => None,
        };
        let answer = match outcome {
            Some((Err(error), true)) if error.is_outage() => {
                self.last_error = Some(error);
                return self.step(None, request, cx);
            }
            // A server that cannot be reached at all is reported at once.
            Some((answer, _)) => answer,
            None if cx.now >= give_up || cx.client.is_closing() && !self.matters() => {
                let was_never_sent = !request.is_out() && cx.now >= give_up;
                request.withdraw(cx);
                let error = self.last_error.take();
                let error = error.or_else(|| was_never_sent.then(Error::overloaded));
                Err(error.unwrap_or_else(|| Error::unanswered(cx.request_timeout())))
            }
            None => {
                if cx.now >= request.next() {
                    cx.client.inserts.prepare_retry(request.id, &mut self.op);
                    request.send(cx, self.started, Op::clone(&self.op));
                }
                return Some(give_up.min(request.next()));
            }
        };
        cx.client.inserts.end(&self.op);
        cx.answer(DueAnswer::Queried(self.answer_to.take()?, answer));
        None
    }

    fn matters(&self) -> bool {
        (self.answer_to.as_ref()).is_some_and(|it| matters(&self.op, it))
    }
}
