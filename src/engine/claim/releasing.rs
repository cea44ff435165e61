//! A claim that is giving up its grant or its place in the queue.

use super::context::ClaimContext;
use crate::engine::answers::DueAnswer;
use crate::engine::command::{Acquisition, Answer, Release};
use crate::engine::deadline::Deadline;
use crate::engine::input::Input;
use crate::engine::observer::ClaimEvent;
use crate::error::{Error, ErrorKind, LossReason};
use crate::protocol::{ClaimOp, Op, Outcome, Response};
use crate::time::Time;

#[derive(Default)]
#[cfg_attr(test, derive(Debug))]
pub(super) struct Releasing {
    token: Option<u64>,
    answer_to: Option<Answer<()>>,
    with_write: Option<Box<Op>>,
    /// Until when the key is to stay.
    kept_until: Time,
    /// A waiter that hears of its error when the release has ended, or at the latest by then.
    pub(super) failed_waiter: Option<Box<(Answer<Acquisition>, Error, Time)>>,
    started: Time,
    /// The lease's deadline, up to which a missing key can only have been deleted.
    deadline: Time,
    /// When the TTL has done the job, and trying further has no point.
    give_up: Time,
    progress: Progress,
    last_error: Option<Error>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[cfg_attr(test, derive(Debug))]
enum Progress {
    /// The only thing that the claim may have left is that of the acquire which is still out.
    AwaitingOnlyAcquire,
    /// The previous phase still has a request out.
    AwaitingEarlier,
    #[default]
    Releasing,
    /// An earlier attempt may have run, so finding nothing proves nothing.
    Repeating,
    Done,
}

impl Releasing {
    pub(super) fn of_holder(
        token: u64,
        deadline: &Deadline,
        release: Option<Release>,
        cx: &mut ClaimContext,
    ) -> Self {
        let (answer_to, with_write) = release.map(|it| (it.answer_to, it.with_write)).unzip();
        Self {
            token: Some(token),
            answer_to,
            with_write: with_write.flatten(),
            kept_until: deadline.kept_until(),
            deadline: deadline.renew_by(),
            ..Self::of_waiter(true, cx)
        }
    }

    pub(super) fn of_waiter(needs_release: bool, cx: &mut ClaimContext) -> Self {
        cx.request.schedule(cx.now);
        Self {
            started: cx.now,
            give_up: cx.now + cx.options.lock.ttl,
            progress: match (cx.request.is_out(), needs_release) {
                (true, false) => Progress::AwaitingOnlyAcquire,
                (true, true) => Progress::AwaitingEarlier,
                (false, _) => Progress::Releasing,
            },
            ..Self::default()
        }
    }

    /// Says when to come back, unless the claim is done.
    pub(super) fn step(&mut self, input: Option<Input>, cx: &mut ClaimContext) -> Option<Time> {
        // A vote that is withdrawn ends in a failure, so no claim is outvoted here.
        if let Some(Input::Outcome(outcome)) = input {
            self.on_outcome(outcome, cx);
        }
        (self.progress != Progress::Done).then(|| self.tick(cx))?
    }

    fn on_outcome(&mut self, outcome: Outcome, cx: &mut ClaimContext) {
        let (reply, may_have_run) = outcome.into_parts();
        let answer = match (self.progress, reply) {
            (Progress::AwaitingOnlyAcquire, Ok(Response::Busy)) => Ok(()),
            (Progress::AwaitingOnlyAcquire, _) if !may_have_run => Ok(()),
            (Progress::AwaitingOnlyAcquire | Progress::AwaitingEarlier, reply) => {
                // A renewal that found the key gone is proof that the release cannot give.
                if let Ok(Response::Found(false)) = reply {
                    self.answer(Err(self.missing(cx.now)), cx);
                }
                self.progress = Progress::Releasing;
                self.give_up = cx.now + cx.options.lock.ttl;
                return cx.request.schedule(cx.now);
            }
            (_, Ok(Response::Found(true))) => Ok(()),
            (Progress::Repeating, Ok(_)) if cx.now < self.deadline => Ok(()),
            (_, Ok(_)) => Err(self.missing(cx.now)),
            (_, Err(error)) => return self.on_failure(error, may_have_run, cx),
        };
        cx.report(ClaimEvent::Released(self.token));
        self.answer(answer, cx);
        self.progress = Progress::Done;
    }

    fn on_failure(&mut self, error: Error, may_have_run: bool, cx: &mut ClaimContext) {
        let (kind, writes) = (error.kind(), self.with_write.is_some());
        let is_outage = error.is_outage();
        self.last_error = Some(error);
        match kind {
            // Callers take a confirmed write as proof that nothing revoked the grant.
            _ if is_outage && (writes || !may_have_run) => {}
            _ if is_outage => self.progress = Progress::Repeating,
            // Its caller need not wait while the server gets its disk back.
            ErrorKind::Refused if !writes => self.answer(Err(self.unconfirmed(cx)), cx),
            _ => self.fail(cx),
        }
    }

    fn tick(&mut self, cx: &mut ClaimContext) -> Option<Time> {
        let (now, answer_by) = (cx.now, self.started + cx.engine.request_timeout());
        let must_stop = cx.engine.client.is_closing() && now >= answer_by;
        if now >= self.give_up || must_stop {
            cx.withdraw();
            // A request that is out may yet reach a frozen server, and need cleaning up after.
            if !cx.request.is_out() || must_stop {
                self.fail(cx);
                return None;
            }
        }
        let answer_by = (self.failed_waiter.as_ref()).map_or(answer_by, |it| answer_by.min(it.2));
        if now >= answer_by && (self.answer_to.is_some() || self.failed_waiter.is_some()) {
            self.answer(Err(self.unconfirmed(cx)), cx);
        }
        if now >= cx.request.next() {
            match (self.token, &self.with_write) {
                (_, Some(op)) => cx.request.send(cx.engine, self.started, Op::clone(op)),
                (Some(token), None) if now < self.kept_until => {
                    let ms = self.kept_until.since(now).as_millis() as u32 + 1;
                    cx.send(self.started, ClaimOp::Linger { token, ms });
                }
                (token, None) => cx.send(self.started, ClaimOp::Release { token }),
            }
        }
        let ahead = [answer_by, self.give_up].into_iter().filter(|&at| at > now);
        Some(ahead.fold(cx.request.next(), Time::min))
    }

    fn fail(&mut self, cx: &mut ClaimContext) {
        let error = &self.unconfirmed(cx);
        if let Some(token) = self.token {
            cx.report(ClaimEvent::ReleaseFailed(token, error));
        }
        self.answer(Err(error.clone()), cx);
        self.progress = Progress::Done;
    }

    fn missing(&self, now: Time) -> Error {
        Error::lost(match now < self.deadline {
            true => LossReason::Vanished,
            false => LossReason::Expired,
        })
    }

    fn unconfirmed(&self, cx: &ClaimContext) -> Error {
        let waited = cx.now.since(self.started).min(cx.engine.request_timeout());
        let error = (self.last_error.clone()).unwrap_or_else(|| Error::unanswered(waited));
        let effect =
            "the outcome of the release is unknown, so the key may stay until its TTL ends";
        error.leading_to(effect)
    }

    fn answer(&mut self, answer: Result<(), Error>, cx: &mut ClaimContext) {
        if let Some((waiter, error, _)) = self.failed_waiter.take().map(|it| *it) {
            let error = error.about(cx.options.name());
            cx.engine.answer(DueAnswer::Acquired(waiter, Err(error)));
        }
        if let Some(answer_to) = self.answer_to.take() {
            let answer = answer.map_err(|error| error.about(cx.options.name()));
            cx.engine.answer(DueAnswer::Released(answer_to, answer));
        }
    }
}
