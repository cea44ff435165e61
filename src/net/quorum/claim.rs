//! The rounds that a claim's requests go through. A round asks every server the same thing.
//!
//! ```text
//! acquire:  Vote ──▶ Seal ──▶ granted
//!           ▲ └───────┴──▶ Sweep ──▶ busy, or failed
//!           └─── Pause ◀─────┘ after a split vote
//! ```
//!
//! 1. An acquire that is not granted removes its keys before it has its outcome. A server that is
//!    too slow for that gets its release later, so the watchdog never has to clean up.
//! 2. Each vote begins a new attempt, and no request touches the key of a later one. So a release
//!    that was given up with its connection does no harm, however late it arrives.
//! 3. A key is restored only on the strength of a majority in the same round, a seal or a renewal,
//!    and before the lease's deadline. The next request ends that.
//! 4. A key that seals has a token at least as high as the one that its server drew, so sealing the
//!    same token again is as safe as the first time.

use std::time::Duration;

use super::member::{Member, allowance};
use super::pace;
use super::seat::Seat;
use super::tally::Tally;
use crate::Error;
use crate::net::{Event, Outcome, Request};
use crate::protocol::{Attempt, ClaimOp, Op, QueueEntry, QuorumOp, Response};
use crate::time::Time;

/// How often an acquire that does not wait tries again when nobody has won.
const REVOTES: u8 = 3;

/// What a claim needs of the world for one step.
pub(super) struct World<'a> {
    pub(super) now: Time,
    pub(super) members: &'a mut [Member],
    pub(super) max_ttl: Duration,
    pub(super) last_attempt: &'a mut Attempt,
    pub(super) events: &'a mut Vec<Event>,
}

enum Stage {
    /// The request has had its outcome.
    Idle,
    Vote,
    Seal(u64),
    /// Removing the keys of an attempt, to go on to this.
    Sweep(Box<Stage>),
    Pause(Time),
    /// A ping, a renewal or a holder's release, which take one round.
    Confirm,
    Report(Outcome),
}

pub(super) struct Claim {
    /// The watchdog's latest.
    request: Request,
    attempt: Attempt,
    stage: Stage,
    seats: Box<[Seat]>,
    /// What the latest round asks, unless it is a ping.
    motion: Option<QuorumOp>,
    round_began: Time,
    /// When to ask again the servers that have failed in it.
    retry_at: Time,
    /// From when, and until when, to restore the key where the round found none.
    restore_at: Time,
    restore_until: Time,
    /// Until when a seal waits for a slow voter, going by how long the vote took.
    seal_until: Time,
    /// When its keys will have expired, if nothing more is sent.
    forget_at: Time,
    /// The token that a majority has sealed.
    sealed: Option<u64>,
    revotes: u8,
    pub(super) timer: Time,
}

impl Claim {
    pub(super) fn new(request: Request, size: usize, attempt: Attempt) -> Self {
        Self {
            request,
            attempt,
            stage: Stage::Idle,
            seats: (0..size).map(|_| Seat::default()).collect(),
            motion: None,
            round_began: Time::ZERO,
            retry_at: Time::NEVER,
            restore_at: Time::ZERO,
            restore_until: Time::ZERO,
            seal_until: Time::ZERO,
            forget_at: Time::ZERO,
            sealed: None,
            revotes: 0,
            timer: Time::NEVER,
        }
    }

    pub(super) fn begin(&mut self, request: Request, world: &mut World<'_>) {
        self.request = request;
        let Op::Claim(lock, step) = &self.request.op else {
            return self.open(Stage::Confirm, None, world);
        };
        let renew = |token, lease| QuorumOp::Renew { token, lease };
        let motion = match *step {
            ClaimOp::Acquire { .. } => {
                return match self.sealed {
                    Some(token) => self.seal(token, world),
                    None => self.vote(world),
                };
            }
            ClaimOp::Release { token: None } => {
                let done = answer(Response::Found(true), world.now);
                return self.sweep(Stage::Report(done), world);
            }
            ClaimOp::Release { token: Some(_) } => QuorumOp::Release,
            ClaimOp::Renew { token } => renew(token, lock.ttl),
            ClaimOp::Linger { token, ms } => renew(token, Duration::from_millis(ms.into())),
        };
        self.open(Stage::Confirm, Some(motion), world);
    }

    /// Stops waiting for a majority. An acquire still gets an outcome, once it has cleaned up.
    pub(super) fn withdraw(&mut self, world: &mut World<'_>) -> bool {
        let withdrawn = || Stage::Report(failure(Error::unavailable("the request was withdrawn")));
        match &mut self.stage {
            Stage::Confirm => {
                self.stage = Stage::Idle;
                self.retract(self.motion == Some(QuorumOp::Release), world);
                return true;
            }
            Stage::Vote | Stage::Seal(_) | Stage::Pause(_) => self.sweep(withdrawn(), world),
            Stage::Sweep(next) => **next = withdrawn(),
            Stage::Idle | Stage::Report(_) => {}
        }
        false
    }

    pub(super) fn hear(&mut self, index: usize, outcome: Outcome, world: &mut World<'_>) {
        // The request may only just have run. A retry that cannot create a key prolongs nothing.
        if matches!(outcome, Outcome::Answered { .. }) || self.seats[index].may_be_creating_key() {
            self.forget_at = world.now + self.ttl();
        }
        let seat = &mut self.seats[index];
        let was_restoring = seat.is_restoring();
        seat.hear(outcome, &mut world.members[index], world.now);
        if seat.can_retry(self.motion) {
            self.retry_at = self.retry_at.min(world.now + allowance(&self.request));
        }
        // A waiter takes each free server for a moment whenever it tries.
        if was_restoring && seat.lacks_key() {
            self.restore_at = world.now + pace::after_refusal(world.now.since(self.round_began));
        }
        // A server may have gone from one address to another within the attempt.
        let voter = seat.granted_by;
        if self
            .seats
            .iter()
            .filter(|it| it.granted_by == voter)
            .count()
            > 1
        {
            self.seats[index].granted_by = None;
        }
        // Or since it, and a renewal's reply does not say who gave it.
        let process = self.seats[index].confirmed_by();
        let is_same = |seat: &&Seat| seat.confirmed_by() == process;
        if process.is_some() && self.seats.iter().filter(is_same).count() > 1 {
            let error = Error::unavailable("its server has answered at another address");
            self.seats[index].outcome = Some(failure(error));
        }
    }

    /// Does what is due, and says when to come back unless there is nothing left to remember.
    pub(super) fn advance(&mut self, world: &mut World<'_>) -> Option<Time> {
        while self.settle(world) {}
        self.restore(world);
        if world.now >= self.retry_at {
            self.retry(world);
        }
        let wake = match self.stage {
            Stage::Pause(until) => until,
            Stage::Idle if world.now >= self.forget_at => {
                // A release stays in line behind a request that a frozen server has yet to run.
                for (seat, member) in self.seats.iter_mut().zip(&mut *world.members) {
                    seat.lapse(member);
                }
                return (!self.seats.iter().all(Seat::is_idle)).then_some(Time::NEVER);
            }
            Stage::Idle => {
                let is_clear = |seat: &Seat| seat.is_idle() && !seat.may_have_key();
                if self.seats.iter().all(is_clear) {
                    return None;
                }
                self.forget_at
            }
            _ => self.awaited_until(world).unwrap_or(Time::NEVER),
        };
        let ahead = [self.restore_at, self.seal_until].into_iter();
        Some((ahead.filter(|&at| at > world.now)).fold(wake.min(self.retry_at), Time::min))
    }

    /// Moves on to the next stage if this one is over, and says whether it was.
    fn settle(&mut self, world: &mut World<'_>) -> bool {
        let has_heard_enough = self.awaited_until(world).is_none();
        let tally = Tally(self.seats.iter().map(|seat| seat.outcome.as_ref()));
        let gives_up = tally.is_quorate() && !self.waits_for_slow_servers(world.now);
        let is_lost = has_heard_enough && (gives_up || !tally.is_within_reach());
        let shortfall = || tally.shortfall(world.members.iter().map(|member| &*member.address));
        match std::mem::replace(&mut self.stage, Stage::Idle) {
            Stage::Vote if tally.carried().is_some() => {
                self.seal(tally.highest_token().unwrap_or_default(), world);
            }
            Stage::Vote if tally.is_taken() || has_heard_enough && tally.is_contested() => {
                let next = self.after_busy(tally.is_split(), world.now);
                self.sweep(next, world);
            }
            Stage::Seal(token) if tally.carried().is_some() => {
                let sent = tally.carried().unwrap_or(Time::ZERO);
                self.sealed = Some(token);
                self.restore_until = sent + self.ttl() / 2;
                self.stage = Stage::Report(answer(Response::Granted { token }, sent));
            }
            Stage::Vote | Stage::Seal(_) if is_lost => {
                self.sweep(Stage::Report(failure(shortfall())), world);
            }
            Stage::Confirm if tally.carried().is_some() || tally.is_refuted() || is_lost => {
                let outcome = match (tally.carried(), self.motion) {
                    (Some(sent), None) => answer(Response::Pong, sent),
                    (Some(sent), _) => answer(Response::Found(true), sent),
                    _ if tally.is_refuted() => answer(Response::Found(false), self.round_began),
                    // A majority is rid of the key, and nothing says that the lock was lost.
                    (_, Some(QuorumOp::Release)) if tally.is_quorate() => {
                        answer(Response::Found(true), self.round_began)
                    }
                    (_, motion) => Outcome::Failed {
                        error: shortfall(),
                        may_have_run: motion.is_some(),
                    },
                };
                if let (Some(sent), Op::Claim(lock, ClaimOp::Renew { .. })) =
                    (tally.carried(), &self.request.op)
                {
                    // A renewal is due by its lease's deadline.
                    self.restore_until = (sent + lock.ttl / 2).min(self.request.tag.due);
                }
                // A late answer to a renewal is still of use: it shows where to restore.
                if !matches!(self.motion, Some(QuorumOp::Renew { .. })) {
                    self.retract(true, world);
                }
                self.stage = Stage::Report(outcome);
            }
            Stage::Sweep(next) if has_heard_enough && self.is_mostly_swept() => self.stage = *next,
            Stage::Pause(until) if world.now >= until => self.vote(world),
            Stage::Report(outcome) => {
                (world.events).push(Event::Outcome(self.request.tag.id, outcome));
            }
            stage => {
                self.stage = stage;
                return false;
            }
        }
        true
    }

    /// Whether a round that most servers have answered stays open for one that could carry it.
    /// Starting over would discard that server's answer every time. Only a first acquire does so,
    /// so that its sender learns what the others said.
    fn waits_for_slow_servers(&self, now: Time) -> bool {
        match self.motion {
            Some(QuorumOp::Vote { .. }) => self.request.is_retry,
            Some(QuorumOp::Seal { .. }) => {
                let may_seal = |seat: &Seat| seat.outcome.is_none() && seat.granted_by.is_some();
                self.request.is_retry && now < self.seal_until && self.seats.iter().any(may_seal)
            }
            motion => motion != Some(QuorumOp::Release),
        }
    }

    fn vote(&mut self, world: &mut World<'_>) {
        self.attempt = world.last_attempt.advance();
        for seat in &mut self.seats {
            seat.granted_by = None;
        }
        let max_ttl = world.max_ttl;
        self.open(Stage::Vote, Some(QuorumOp::Vote { max_ttl }), world);
    }

    fn seal(&mut self, token: u64, world: &mut World<'_>) {
        if self.request.is_retry {
            self.seal_until = world.now + world.now.since(self.round_began) * 2;
        }
        self.open(Stage::Seal(token), Some(QuorumOp::Seal { token }), world);
    }

    fn sweep(&mut self, next: Stage, world: &mut World<'_>) {
        self.sealed = None;
        self.open(Stage::Sweep(Box::new(next)), Some(QuorumOp::Release), world);
    }

    fn after_busy(&mut self, is_split: bool, now: Time) -> Stage {
        // An acquire is due from when its claim began.
        let (waited, took) = (now.since(self.request.tag.due), now.since(self.round_began));
        let check_in = pace::after_busy(waited, took, is_split);
        let reply = match self.request.op {
            Op::Claim(_, ClaimOp::Acquire { wait: true }) => Response::Queued(QueueEntry {
                ticket: 1,
                position: 1,
                check_in,
            }),
            _ if is_split && self.revotes < REVOTES => {
                self.revotes += 1;
                return Stage::Pause(now + check_in.min(allowance(&self.request)));
            }
            _ => Response::Busy,
        };
        Stage::Report(answer(reply, self.round_began))
    }

    fn open(&mut self, stage: Stage, motion: Option<QuorumOp>, world: &mut World<'_>) {
        (self.stage, self.motion, self.round_began) = (stage, motion, world.now);
        self.retry_at = Time::NEVER;
        (self.restore_at, self.restore_until) = (Time::ZERO, Time::ZERO);
        self.forget_at = world.now + self.ttl();
        let (request, is_sweep) = (self.part(motion), matches!(self.stage, Stage::Sweep(_)));
        for (seat, member) in self.seats.iter_mut().zip(&mut *world.members) {
            seat.outcome = None;
            if is_sweep {
                seat.retract(member);
            }
            if !is_sweep || seat.may_have_key() {
                seat.ask(request.clone(), member, world.now);
            }
        }
    }

    /// Asks again where it failed, if the round is open or may have left a key behind.
    fn retry(&mut self, world: &mut World<'_>) {
        self.retry_at = Time::NEVER;
        let is_open = matches!(self.stage, Stage::Vote | Stage::Seal(_) | Stage::Confirm);
        let is_release = self.motion == Some(QuorumOp::Release);
        let request = Request {
            is_retry: true,
            ..self.part(self.motion)
        };
        for (seat, member) in self.seats.iter_mut().zip(&mut *world.members) {
            if seat.can_retry(self.motion) && (is_open || is_release && seat.may_have_key()) {
                seat.ask(request.clone(), member, world.now);
            }
        }
    }

    fn restore(&mut self, world: &mut World<'_>) {
        let Some(QuorumOp::Seal { token } | QuorumOp::Renew { token, .. }) = self.motion else {
            return;
        };
        let is_time = (self.restore_at..self.restore_until).contains(&world.now);
        for index in 0..self.seats.len() {
            if is_time && self.seats[index].lacks_key() {
                let request = self.part(Some(QuorumOp::Restore { token }));
                self.seats[index].restore(request, &mut world.members[index], world.now);
            }
        }
    }

    /// Takes back what has not been sent, except, if `spare_keys`, to servers that may have the key.
    fn retract(&mut self, spare_keys: bool, world: &mut World<'_>) {
        for (seat, member) in self.seats.iter_mut().zip(&mut *world.members) {
            if !(spare_keys && seat.may_have_key()) {
                seat.retract(member);
            }
        }
    }

    /// Whether the keys that still await their release are too few to keep the next claim out.
    fn is_mostly_swept(&self) -> bool {
        let awaits = |seat: &&Seat| seat.outcome.is_none() && seat.may_have_key();
        2 * self.seats.iter().filter(awaits).count() < self.seats.len()
    }

    /// When to look again at the servers that the round still waits for, if it waits for any.
    fn awaited_until(&self, world: &World<'_>) -> Option<Time> {
        let is_sweep = matches!(self.stage, Stage::Sweep(_));
        let seats = self.seats.iter().zip(&*world.members);
        let silent = seats.filter(|(seat, _)| seat.outcome.is_none());
        let needed = silent.filter(|(seat, _)| !is_sweep || seat.may_have_key());
        needed
            .filter_map(|(_, member)| member.awaited_until())
            .min()
    }

    /// The request that carries `motion` to one server.
    fn part(&self, motion: Option<QuorumOp>) -> Request {
        let op = match (&self.request.op, motion) {
            (Op::Claim(lock, _), Some(motion)) => Op::Quorum(lock.clone(), motion, self.attempt),
            _ => Op::Ping,
        };
        Request {
            op,
            // So that a server which cannot be reached says so, and nothing piles up for it.
            is_retry: false,
            ..self.request
        }
    }

    fn ttl(&self) -> Duration {
        match &self.request.op {
            Op::Claim(lock, _) => lock.ttl,
            _ => Duration::ZERO,
        }
    }
}

fn answer(reply: Response, sent: Time) -> Outcome {
    Outcome::Answered { reply, sent }
}

/// A failure that leaves the watchdog nothing to clean up.
pub(super) fn failure(error: Error) -> Outcome {
    Outcome::Failed {
        error,
        may_have_run: false,
    }
}
