//! The rounds that a claim's request goes through. A round asks every server the same thing.
//!
//! ```text
//! acquire:         Vote ──▶ Seal ──▶ granted
//!                   └────────┴──▶ Undo ──▶ outvoted, or failed
//! renew, release:  Confirm ──▶ found, not found, or failed
//! ```
//!
//! 1. An acquire that is not granted removes its keys before it has its decision. A server that is
//!    too slow for that gets its release later, so the claim never has to clean up.
//! 2. Each vote begins a new attempt, and no request touches the key of a later one. So a release
//!    that was given up with its connection does no harm, however late it arrives.
//! 3. A key is restored only on the strength of a majority in the same round, a seal or a renewal,
//!    and before the lease's deadline. The next request ends that.
//! 4. A key that seals has a token at least as high as the one that its server drew, so sealing the
//!    same token again is as safe as the first time.

use std::time::Duration;

use super::backoff::{self, Outvoted};
use super::on_server::ClaimOnServer;
use super::servers::{QuorumContext, Redlock, silence_limit};
use super::tally::Tally;
use crate::error::Error;
use crate::protocol::{Attempt, ClaimOp, Op, Outcome, QuorumOp, Request, Response};
use crate::time::Time;

/// What a request to a quorum comes to.
#[cfg_attr(test, derive(Debug))]
pub(crate) enum Decision {
    Outcome(Outcome),
    Outvoted(Outvoted),
}

#[cfg_attr(test, derive(Debug))]
enum Round {
    /// The request has had its decision.
    Idle,
    Vote,
    Seal(u64),
    /// Removing the keys of an attempt, before the claim hears of this.
    Undo(Decision),
    /// A ping, a renewal or a holder's release, which take one round.
    Confirm,
    Decided(Decision),
}

#[cfg_attr(test, derive(Debug))]
pub(crate) struct Rounds {
    /// The claim's latest.
    request: Request,
    attempt: Attempt,
    round: Round,
    servers: Box<[ClaimOnServer]>,
    /// What the latest round asks, unless it is a ping.
    op: Option<QuorumOp>,
    began: Time,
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
    /// When to [`advance`](Self::advance), unless there is nothing left to remember.
    pub(crate) wake: Option<Time>,
}

impl Rounds {
    pub(crate) fn new(request: Request, redlock: &Redlock) -> Self {
        Self {
            request,
            attempt: redlock.last_attempt,
            round: Round::Idle,
            servers: (0..redlock.servers.len()).map(ClaimOnServer::new).collect(),
            op: None,
            began: Time::ZERO,
            retry_at: Time::NEVER,
            restore_at: Time::ZERO,
            restore_until: Time::ZERO,
            seal_until: Time::ZERO,
            forget_at: Time::ZERO,
            sealed: None,
            wake: None,
        }
    }

    pub(crate) fn begin(&mut self, request: Request, cx: &mut QuorumContext) {
        self.wake = Some(Time::ZERO);
        if let Err(error) = cx.check(&request.op) {
            return self.round = Round::Decided(failure(error));
        }
        self.request = request;
        let Op::Claim(lock, op) = &self.request.op else {
            return self.open(Round::Confirm, None, cx);
        };
        let renew = |token, lease| QuorumOp::Renew { token, lease };
        let op = match (*op, self.sealed) {
            (ClaimOp::Acquire { .. }, None) => return self.vote(cx),
            (ClaimOp::Acquire { .. }, Some(token)) => return self.seal(token, cx),
            (ClaimOp::Release { token: None }, _) => {
                return self.undo(answer(Response::Found(true), cx.now), cx);
            }
            (ClaimOp::Release { token: Some(_) }, _) => QuorumOp::Release,
            (ClaimOp::Renew { token }, _) => renew(token, lock.ttl),
            (ClaimOp::Linger { token, ms }, _) => renew(token, Duration::from_millis(ms.into())),
        };
        self.open(Round::Confirm, Some(op), cx);
    }

    /// Stops waiting for a majority, and says whether that is the end of the request. An acquire
    /// still gets a decision, once it has cleaned up. With none out, it stops spreading the key.
    pub(crate) fn withdraw(&mut self, cx: &mut QuorumContext) -> bool {
        self.wake = Some(Time::ZERO);
        let withdrawn = || failure(Error::unavailable("the request was withdrawn"));
        match &mut self.round {
            Round::Confirm => {
                self.round = Round::Idle;
                self.withdraw_unsent(self.op == Some(QuorumOp::Release), cx);
                return true;
            }
            Round::Vote | Round::Seal(_) => self.undo(withdrawn(), cx),
            Round::Undo(decision) => *decision = withdrawn(),
            Round::Idle if self.restore_until > Time::ZERO => {
                self.restore_until = Time::ZERO;
                self.withdraw_unsent(false, cx);
            }
            Round::Idle | Round::Decided(_) => {}
        }
        false
    }

    pub(crate) fn on_outcome(&mut self, index: usize, outcome: Outcome, cx: &mut QuorumContext) {
        self.wake = Some(Time::ZERO);
        // The request may only just have run. A retry that cannot create a key must not count, or
        // a dead server would never be forgotten, but the last request before a release does.
        let server = &self.servers[index];
        if outcome.reply().is_some() || server.may_be_creating_key() || server.has_release_waiting()
        {
            self.forget_at = cx.now + self.ttl();
        }
        let server = &mut self.servers[index];
        let was_restoring = server.is_restoring();
        server.on_outcome(outcome, cx);
        if server.can_retry(self.op) {
            let pause = silence_limit(self.request.timeout);
            self.retry_at = self.retry_at.min(cx.now + pause);
        }
        // A waiter takes each free server for a moment whenever it tries.
        if was_restoring && server.lacks_key() {
            self.restore_at = cx.now + backoff::after_refusal(cx.now.since(self.began), cx.rng);
        }
        // A server may have gone from one address to another within the attempt.
        let voter = server.granted_by;
        if self.count(|it| it.granted_by == voter) > 1 {
            self.servers[index].granted_by = None;
        }
        // Or since it, and a renewal's reply does not say who gave it.
        let run_id = self.servers[index].confirmed_by();
        if run_id.is_some() && self.count(|it| it.confirmed_by() == run_id) > 1 {
            let error = Error::unavailable("its server has answered at another address");
            self.servers[index].outcome = Some(Outcome::failed(error, false));
        }
    }

    /// Does what is due, and gives the decision if that was it.
    pub(crate) fn advance(&mut self, cx: &mut QuorumContext) -> Option<Decision> {
        if self.wake.is_some_and(|wake| cx.now < wake) {
            return None;
        }
        while !matches!(self.round, Round::Idle) && self.end_round(cx) {}
        let decision = match std::mem::replace(&mut self.round, Round::Idle) {
            Round::Decided(decision) => Some(decision),
            round => {
                self.round = round;
                None
            }
        };
        self.restore(cx);
        if cx.now >= self.retry_at {
            self.retry(cx);
        }
        self.wake = self.next_wake(cx);
        decision
    }

    fn next_wake(&mut self, cx: &mut QuorumContext) -> Option<Time> {
        let wake = match self.round {
            Round::Idle if cx.now >= self.forget_at => {
                // A release stays in line behind a request that a frozen server has yet to run.
                (self.servers.iter_mut()).for_each(|it| it.withdraw_if_unsent(cx));
                return (self.count(|it| !it.is_idle()) > 0).then_some(Time::NEVER);
            }
            Round::Idle if self.count(|it| !it.is_idle() || it.may_have_key()) == 0 => return None,
            Round::Idle => self.forget_at,
            _ => self.awaited_until(cx).unwrap_or(Time::NEVER),
        };
        let ahead = [self.restore_at, self.seal_until].into_iter();
        Some((ahead.filter(|&at| at > cx.now)).fold(wake.min(self.retry_at), Time::min))
    }

    /// Moves on if this round is over, and says whether it was.
    fn end_round(&mut self, cx: &mut QuorumContext) -> bool {
        let has_heard_enough = self.awaited_until(cx).is_none();
        let tally = Tally(self.servers.iter().map(|server| server.outcome.as_ref()));
        let gives_up = || tally.majority_answered() && !self.waits_for_slow_servers(cx.now);
        let has_failed = has_heard_enough && (gives_up() || !tally.can_still_win());
        let no_quorum = || tally.error(cx.redlock.servers.iter().map(|it| &*it.address));
        match (std::mem::replace(&mut self.round, Round::Idle), tally.won()) {
            (Round::Vote, Some(_)) => self.seal(tally.highest_token().unwrap_or_default(), cx),
            (Round::Vote, _) if tally.is_taken() || has_heard_enough && tally.is_contested() => {
                let outvoted = tally.outvoted(self.began, cx.now);
                self.undo(Decision::Outvoted(outvoted), cx);
            }
            (Round::Seal(token), Some(sent)) => {
                self.sealed = Some(token);
                self.restore_until = sent + self.ttl() / 2;
                self.round = Round::Decided(answer(Response::Granted { token }, sent));
            }
            (Round::Vote | Round::Seal(_), _) if has_failed => self.undo(failure(no_quorum()), cx),
            (Round::Confirm, won) if won.is_some() || tally.is_key_gone() || has_failed => {
                self.round = Round::Decided(match (won, self.op) {
                    (Some(sent), None) => answer(Response::Pong, sent),
                    (Some(sent), _) => answer(Response::Found(true), sent),
                    _ if tally.is_key_gone() => answer(Response::Found(false), self.began),
                    // A majority is rid of the key, and nothing says that the lock was lost.
                    (_, Some(QuorumOp::Release)) if tally.majority_answered() => {
                        answer(Response::Found(true), self.began)
                    }
                    (_, op) => Decision::Outcome(Outcome::failed(no_quorum(), op.is_some())),
                });
                if let (Some(sent), Op::Claim(lock, ClaimOp::Renew { .. })) =
                    (won, &self.request.op)
                {
                    // A renewal is due by its lease's deadline.
                    self.restore_until = (sent + lock.ttl / 2).min(self.request.tag.due);
                }
                // A late answer to a renewal is still of use: it shows where to restore.
                if !matches!(self.op, Some(QuorumOp::Renew { .. })) {
                    self.withdraw_unsent(true, cx);
                }
            }
            (Round::Undo(decision), _) if has_heard_enough && self.is_mostly_undone() => {
                self.round = Round::Decided(decision);
            }
            (round, _) => {
                self.round = round;
                return false;
            }
        }
        true
    }

    /// Whether a round that most servers have answered stays open for one that could win it.
    /// Starting over would discard that server's answer every time. Only a first acquire does so,
    /// so that its sender learns what the others said.
    fn waits_for_slow_servers(&self, now: Time) -> bool {
        match self.op {
            Some(QuorumOp::Vote { .. }) => self.request.is_retry,
            Some(QuorumOp::Seal { .. }) => {
                let may_seal = self.count(|it| it.outcome.is_none() && it.granted_by.is_some());
                self.request.is_retry && now < self.seal_until && may_seal > 0
            }
            op => op != Some(QuorumOp::Release),
        }
    }

    fn vote(&mut self, cx: &mut QuorumContext) {
        self.attempt = cx.redlock.last_attempt.advance();
        self.servers.iter_mut().for_each(|it| it.granted_by = None);
        let max_ttl = cx.redlock.max_ttl;
        self.open(Round::Vote, Some(QuorumOp::Vote { max_ttl }), cx);
    }

    fn seal(&mut self, token: u64, cx: &mut QuorumContext) {
        if self.request.is_retry {
            self.seal_until = cx.now + cx.now.since(self.began) * 2;
        }
        self.open(Round::Seal(token), Some(QuorumOp::Seal { token }), cx);
    }

    fn undo(&mut self, decision: Decision, cx: &mut QuorumContext) {
        self.sealed = None;
        self.open(Round::Undo(decision), Some(QuorumOp::Release), cx);
    }

    fn open(&mut self, round: Round, op: Option<QuorumOp>, cx: &mut QuorumContext) {
        (self.round, self.op, self.began) = (round, op, cx.now);
        self.retry_at = Time::NEVER;
        (self.restore_at, self.restore_until) = (Time::ZERO, Time::ZERO);
        self.forget_at = cx.now + self.ttl();
        let (request, is_undo) = (self.to_server(op), matches!(self.round, Round::Undo(_)));
        for server in &mut self.servers {
            server.outcome = None;
            if is_undo {
                server.withdraw(cx);
            }
            if !is_undo || server.may_have_key() {
                server.ask(request.clone(), cx);
            }
        }
    }

    /// Asks again where it failed, if the round is open or may have left a key behind.
    fn retry(&mut self, cx: &mut QuorumContext) {
        self.retry_at = Time::NEVER;
        let is_open = matches!(self.round, Round::Vote | Round::Seal(_) | Round::Confirm);
        let is_release = self.op == Some(QuorumOp::Release);
        let mut request = self.to_server(self.op);
        request.is_retry = true;
        for server in &mut self.servers {
            if server.can_retry(self.op) && (is_open || is_release && server.may_have_key()) {
                server.ask(request.clone(), cx);
            }
        }
    }

    fn restore(&mut self, cx: &mut QuorumContext) {
        let Some(QuorumOp::Seal { token } | QuorumOp::Renew { token, .. }) = self.op else {
            return;
        };
        let is_time = (self.restore_at..self.restore_until).contains(&cx.now);
        for index in 0..self.servers.len() {
            if is_time && self.servers[index].lacks_key() {
                let request = self.to_server(Some(QuorumOp::Restore { token }));
                self.servers[index].restore(request, cx);
            }
        }
    }

    /// Takes back what has not been sent, except, if `spare_keys`, to servers that may have the key.
    fn withdraw_unsent(&mut self, spare_keys: bool, cx: &mut QuorumContext) {
        for server in &mut self.servers {
            if !(spare_keys && server.may_have_key()) {
                server.withdraw(cx);
            }
        }
    }

    /// Whether the keys that still await their release are too few to keep the next claim out.
    fn is_mostly_undone(&self) -> bool {
        2 * self.count(|it| it.outcome.is_none() && it.may_have_key()) < self.servers.len()
    }

    /// When to look again at the servers that the round still waits for, if it waits for any.
    fn awaited_until(&self, cx: &QuorumContext) -> Option<Time> {
        let is_undo = matches!(self.round, Round::Undo(_));
        let servers = self.servers.iter().zip(&cx.redlock.servers);
        let silent =
            servers.filter(|(it, _)| it.outcome.is_none() && (!is_undo || it.may_have_key()));
        let until = silent
            .filter_map(|(_, it)| it.awaited_until(cx.now))
            .min()?;
        // A slow server's replies to other claims must not hold up this one's next attempt.
        let limit = self.began + silence_limit(self.request.timeout);
        Some(if is_undo { until.min(limit) } else { until }).filter(|&at| at > cx.now)
    }

    fn count(&self, test: impl Fn(&ClaimOnServer) -> bool) -> usize {
        self.servers.iter().filter(|server| test(server)).count()
    }

    /// The request that carries `op` to one server.
    fn to_server(&self, op: Option<QuorumOp>) -> Request {
        let op = match (&self.request.op, op) {
            (Op::Claim(lock, _), Some(op)) => Op::Quorum(lock.clone(), op, self.attempt),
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

fn answer(reply: Response, sent: Time) -> Decision {
    Decision::Outcome(Outcome::Answered { reply, sent })
}

/// A failure that leaves the claim nothing to clean up.
fn failure(error: Error) -> Decision {
    Decision::Outcome(Outcome::failed(error, false))
}
