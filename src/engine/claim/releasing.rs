//! A claim that is giving up its grant or its place in the queue.

use tokio::sync::oneshot;
use tracing::Level;

use super::{AcquireSender, Common, Input, Phase, Releaser, Tick};
use crate::engine::deadline::Deadline;
use crate::engine::pending::World;
use crate::net::Outcome;
use crate::protocol::{CacheOp, ClaimOp, Lock, NewEntry, Op, Response};
use crate::time::Time;
use crate::{Error, ErrorKind, LossReason};

pub(super) struct Releasing {
    token: Option<u64>,
    listener: Option<oneshot::Sender<Result<(), Error>>>,
    /// What to store as it releases.
    draft: Option<Box<NewEntry>>,
    /// Until when the key is to stay.
    kept_until: Time,
    /// A seeker that hears of its error when the release has ended, or at the latest by then.
    owed: Option<Box<(AcquireSender, Error, Time)>>,
    started: Time,
    /// The lease's deadline, up to which a missing key can only have been deleted.
    deadline: Time,
    /// When the TTL has done the job, and trying further has no point.
    futile_from: Time,
    progress: Progress,
    trouble: Option<Error>,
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
}

impl Releasing {
    pub(super) fn of_holder(
        token: u64,
        term: &Deadline,
        releaser: Option<Releaser>,
        common: &mut Common,
        world: &World<'_>,
    ) -> Self {
        let (listener, draft) = releaser.map(|it| (it.answer, it.draft)).unzip();
        Self {
            token: Some(token),
            listener,
            draft: draft.flatten(),
            kept_until: term.kept_until(),
            deadline: term.deadline(),
            ..Self::of_seeker(true, common, world)
        }
    }

    pub(super) fn of_seeker(left_a_trace: bool, common: &mut Common, world: &World<'_>) -> Self {
        common.request.schedule(world.now);
        Self {
            token: None,
            listener: None,
            draft: None,
            kept_until: Time::ZERO,
            owed: None,
            started: world.now,
            deadline: Time::ZERO,
            futile_from: world.now + common.options.lock.ttl,
            progress: match (common.request.is_out(), left_a_trace) {
                (true, false) => Progress::AwaitingOnlyAcquire,
                (true, true) => Progress::AwaitingEarlier,
                (false, _) => Progress::Releasing,
            },
            trouble: None,
        }
    }

    pub(super) fn owing(self, answer_to: Option<AcquireSender>, error: Error, by: Time) -> Self {
        let owed = answer_to.map(|answer_to| Box::new((answer_to, error, by)));
        Self { owed, ..self }
    }

    pub(super) fn handle(
        &mut self,
        input: Input,
        common: &mut Common,
        world: &World<'_>,
    ) -> Option<Phase> {
        let (reply, may_have_run) = match input {
            Input::Outcome(Outcome::Answered { reply, .. }) => (Ok(reply), true),
            Input::Outcome(Outcome::Failed {
                error,
                may_have_run,
            }) => (Err(error), may_have_run),
            _ => return None,
        };
        let answer = match (self.progress, reply) {
            (Progress::AwaitingOnlyAcquire, Ok(Response::Busy)) => Ok(()),
            (Progress::AwaitingOnlyAcquire, _) if !may_have_run => Ok(()),
            (Progress::AwaitingOnlyAcquire | Progress::AwaitingEarlier, reply) => {
                // A renewal that found the key gone is proof that the release cannot give.
                if let Ok(Response::Found(false)) = reply {
                    self.answer(Err(self.missing(world)), common);
                }
                self.progress = Progress::Releasing;
                self.futile_from = world.now + common.options.lock.ttl;
                common.request.schedule(world.now);
                return None;
            }
            (_, Ok(Response::Found(true))) => Ok(()),
            (Progress::Repeating, Ok(_)) if world.now < self.deadline => Ok(()),
            (_, Ok(_)) => Err(self.missing(world)),
            (_, Err(error)) => return self.on_failure(error, may_have_run, common, world),
        };
        let token = self.token;
        (common.trace).log(Level::DEBUG, move || tracing::debug!(token, "released"));
        self.answer(answer, common);
        Some(Phase::Done)
    }

    fn on_failure(
        &mut self,
        error: Error,
        may_have_run: bool,
        common: &Common,
        world: &World<'_>,
    ) -> Option<Phase> {
        let (kind, stores) = (error.kind(), self.draft.is_some());
        self.trouble = Some(error);
        match kind {
            // Callers take a confirmed store as proof that nothing revoked the load.
            ErrorKind::Unavailable if stores || !may_have_run => {}
            ErrorKind::Unavailable => self.progress = Progress::Repeating,
            // Its caller need not wait while the server gets its replicas or its disk back.
            ErrorKind::Refused if !stores => self.answer(Err(self.unconfirmed(world)), common),
            _ => return Some(self.give_up(common, world)),
        }
        None
    }

    pub(super) fn tick(&mut self, common: &mut Common, world: &mut World<'_>) -> Tick {
        let now = world.now;
        let answer_by = self.started + world.request_timeout;
        if now >= self.futile_from || world.closing && now >= answer_by {
            common.request.withdraw(world);
            // A request that is out may yet reach a frozen server, and need cleaning up after.
            if !common.request.is_out() || world.closing && now >= answer_by {
                return Tick::Become(self.give_up(common, world));
            }
        }
        let answer_by = (self.owed.as_ref()).map_or(answer_by, |owed| answer_by.min(owed.2));
        if now >= answer_by && (self.listener.is_some() || self.owed.is_some()) {
            self.answer(Err(self.unconfirmed(world)), common);
        }
        if now >= common.request.next() {
            let op = self.request(&common.options.lock, now);
            common.request.send(world, self.started, op);
        }
        let ahead = [answer_by, self.futile_from]
            .into_iter()
            .filter(|&at| at > now);
        Tick::Sleep(ahead.fold(common.request.next(), Time::min))
    }

    fn request(&self, lock: &Lock, now: Time) -> Op {
        let lock = lock.clone();
        match (self.token, self.draft.clone()) {
            (Some(token), Some(draft)) => Op::Cache(CacheOp::Store { lock, token, draft }),
            (Some(token), None) if now < self.kept_until => {
                let ms = self.kept_until.since(now).as_millis() as u32 + 1;
                Op::Claim(lock, ClaimOp::Linger { token, ms })
            }
            (token, _) => Op::Claim(lock, ClaimOp::Release { token }),
        }
    }

    fn give_up(&mut self, common: &Common, world: &World<'_>) -> Phase {
        let error = self.unconfirmed(world);
        if let Some(token) = self.token {
            let (key, error) = (common.options.lock.key.clone(), error.clone());
            common.trace.log(Level::WARN, move || {
                tracing::warn!(lock = key.name(), token, %error, "release failed");
            });
        }
        self.answer(Err(error), common);
        Phase::Done
    }

    fn missing(&self, world: &World<'_>) -> Error {
        Error::lost(match world.now < self.deadline {
            true => LossReason::Vanished,
            false => LossReason::Expired,
        })
    }

    fn unconfirmed(&self, world: &World<'_>) -> Error {
        let waited = world.now.since(self.started).min(world.request_timeout);
        (self.trouble.clone())
            .unwrap_or_else(|| Error::unanswered(waited))
            .leading_to(
                "the outcome of the release is unknown, so the key may stay until its TTL ends",
            )
    }

    fn answer(&mut self, answer: Result<(), Error>, common: &Common) {
        if let Some((answer_to, error, _)) = self.owed.take().map(|owed| *owed) {
            let _ = answer_to.send(Err(error.about(common.options.name())));
        }
        if let Some(listener) = self.listener.take() {
            let _ = listener.send(answer.map_err(|error| error.about(common.options.name())));
        }
    }
}
