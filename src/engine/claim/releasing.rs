//! A claim that is giving up its grant or its place in the queue.

use tokio::sync::oneshot;

use super::step::{AcquireSender, Common, Input, Release};
use crate::engine::context::Context;
use crate::engine::deadline::Deadline;
use crate::engine::observer::ClaimEvent;
use crate::error::{Error, ErrorKind, LossReason};
use crate::protocol::{ClaimOp, Op, Outcome, Response};
use crate::time::Time;

pub(super) struct Releasing {
    token: Option<u64>,
    answer_to: Option<oneshot::Sender<Result<(), Error>>>,
    with_write: Option<Box<Op>>,
    /// Until when the key is to stay.
    kept_until: Time,
    /// A waiter that hears of its error when the release has ended, or at the latest by then.
    failed_waiter: Option<Box<(AcquireSender, Error, Time)>>,
    started: Time,
    /// The lease's deadline, up to which a missing key can only have been deleted.
    deadline: Time,
    /// When the TTL has done the job, and trying further has no point.
    give_up: Time,
    progress: Progress,
    last_error: Option<Error>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    /// The only thing that the claim may have left is that of the acquire which is still out.
    AwaitingOnlyAcquire,
    /// The previous phase still has a request out.
    AwaitingEarlier,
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
        common: &mut Common<'_>,
        now: Time,
    ) -> Self {
        let (answer_to, with_write) = release.map(|it| (it.answer_to, it.with_write)).unzip();
        Self {
            token: Some(token),
            answer_to,
            with_write: with_write.flatten(),
            kept_until: deadline.kept_until(),
            deadline: deadline.renew_by(),
            ..Self::of_waiter(true, common, now)
        }
    }

    pub(super) fn of_waiter(needs_release: bool, common: &mut Common<'_>, now: Time) -> Self {
        common.request.schedule(now);
        Self {
            token: None,
            answer_to: None,
            with_write: None,
            kept_until: Time::ZERO,
            failed_waiter: None,
            started: now,
            deadline: Time::ZERO,
            give_up: now + common.options.lock.ttl,
            progress: match (common.request.is_out(), needs_release) {
                (true, false) => Progress::AwaitingOnlyAcquire,
                (true, true) => Progress::AwaitingEarlier,
                (false, _) => Progress::Releasing,
            },
            last_error: None,
        }
    }

    pub(super) fn then_fail(
        mut self,
        waiter: Option<AcquireSender>,
        error: Error,
        by: Time,
    ) -> Self {
        self.failed_waiter = waiter.map(|waiter| Box::new((waiter, error, by)));
        self
    }

    /// Says when to come back, unless the claim is done.
    pub(super) fn step(
        &mut self,
        input: Option<Input>,
        common: &mut Common<'_>,
        cx: &mut Context<'_>,
    ) -> Option<Time> {
        // A vote that is withdrawn ends in a failure, so no claim is outvoted here.
        if let Some(Input::Outcome(outcome)) = input {
            self.on_outcome(outcome, common, cx);
        }
        (self.progress != Progress::Done).then(|| self.tick(common, cx))?
    }

    fn on_outcome(&mut self, outcome: Outcome, common: &mut Common<'_>, cx: &Context<'_>) {
        let (reply, may_have_run) = match outcome {
            Outcome::Answered { reply, .. } => (Ok(reply), true),
            Outcome::Failed {
                error,
                may_have_run,
            } => (Err(error), may_have_run),
        };
        let answer = match (self.progress, reply) {
            (Progress::AwaitingOnlyAcquire, Ok(Response::Busy)) => Ok(()),
            (Progress::AwaitingOnlyAcquire, _) if !may_have_run => Ok(()),
            (Progress::AwaitingOnlyAcquire | Progress::AwaitingEarlier, reply) => {
                // A renewal that found the key gone is proof that the release cannot give.
                if let Ok(Response::Found(false)) = reply {
                    self.answer(Err(self.missing(cx.now)), common);
                }
                self.progress = Progress::Releasing;
                self.give_up = cx.now + common.options.lock.ttl;
                return common.request.schedule(cx.now);
            }
            (_, Ok(Response::Found(true))) => Ok(()),
            (Progress::Repeating, Ok(_)) if cx.now < self.deadline => Ok(()),
            (_, Ok(_)) => Err(self.missing(cx.now)),
            (_, Err(error)) => return self.on_failure(error, may_have_run, common, cx),
        };
        common.report(ClaimEvent::Released { token: self.token });
        self.answer(answer, common);
        self.progress = Progress::Done;
    }

    fn on_failure(
        &mut self,
        error: Error,
        may_have_run: bool,
        common: &Common<'_>,
        cx: &Context<'_>,
    ) {
        let (kind, writes) = (error.kind(), self.with_write.is_some());
        self.last_error = Some(error);
        match kind {
            // Callers take a confirmed write as proof that nothing revoked the grant.
            ErrorKind::Unavailable if writes || !may_have_run => {}
            ErrorKind::Unavailable => self.progress = Progress::Repeating,
            // Its caller need not wait while the server gets its replicas or its disk back.
            ErrorKind::Refused if !writes => self.answer(Err(self.unconfirmed(cx)), common),
            _ => self.fail(common, cx),
        }
    }

    fn tick(&mut self, common: &mut Common<'_>, cx: &mut Context<'_>) -> Option<Time> {
        let (now, answer_by) = (cx.now, self.started + cx.request_timeout());
        let must_stop = cx.is_closing() && now >= answer_by;
        if now >= self.give_up || must_stop {
            common.request.withdraw(cx);
            // A request that is out may yet reach a frozen server, and need cleaning up after.
            if !common.request.is_out() || must_stop {
                self.fail(common, cx);
                return None;
            }
        }
        let answer_by = (self.failed_waiter.as_ref()).map_or(answer_by, |it| answer_by.min(it.2));
        if now >= answer_by && (self.answer_to.is_some() || self.failed_waiter.is_some()) {
            self.answer(Err(self.unconfirmed(cx)), common);
        }
        if now >= common.request.next() {
            match (self.token, &self.with_write) {
                (_, Some(op)) => common.request.send(cx, self.started, Op::clone(op)),
                (Some(token), None) if now < self.kept_until => {
                    let ms = self.kept_until.since(now).as_millis() as u32 + 1;
                    common.send(cx, self.started, ClaimOp::Linger { token, ms });
                }
                (token, None) => common.send(cx, self.started, ClaimOp::Release { token }),
            }
        }
        let ahead = [answer_by, self.give_up].into_iter().filter(|&at| at > now);
        Some(ahead.fold(common.request.next(), Time::min))
    }

    fn fail(&mut self, common: &Common<'_>, cx: &Context<'_>) {
        let error = &self.unconfirmed(cx);
        if let Some(token) = self.token {
            common.report(ClaimEvent::ReleaseFailed { token, error });
        }
        self.answer(Err(error.clone()), common);
        self.progress = Progress::Done;
    }

    fn missing(&self, now: Time) -> Error {
        Error::lost(match now < self.deadline {
            true => LossReason::Vanished,
            false => LossReason::Expired,
        })
    }

    fn unconfirmed(&self, cx: &Context<'_>) -> Error {
        let waited = cx.now.since(self.started).min(cx.request_timeout());
        let error = (self.last_error.clone()).unwrap_or_else(|| Error::unanswered(waited));
        error.leading_to(
            "the outcome of the release is unknown, so the key may stay until its TTL ends",
        )
    }

    fn answer(&mut self, answer: Result<(), Error>, common: &Common<'_>) {
        if let Some((waiter, error, _)) = self.failed_waiter.take().map(|it| *it) {
            let _ = waiter.send(Err(error.about(common.options.name())));
        }
        if let Some(answer_to) = self.answer_to.take() {
            let _ = answer_to.send(answer.map_err(|error| error.about(common.options.name())));
        }
    }
}
