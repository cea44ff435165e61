//! A claim that has its grant: the one renewal loop of the crate.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::context::{ClaimContext, Tick};
use super::releasing::Releasing;
use crate::engine::command::Release;
use crate::engine::deadline::{self, Deadline, Loss};
use crate::engine::input::Input;
use crate::engine::lease::LeaseState;
use crate::engine::observer::ClaimEvent;
use crate::engine::options::LockOptions;
use crate::error::{Error, LossReason};
use crate::protocol::{ClaimOp, Id, Outcome, Response};
use crate::time::Time;

#[cfg_attr(test, derive(Debug))]
pub(super) struct Holding {
    lease: Arc<LeaseState>,
    granted: Time,
    /// When to warn that the renewal which is out has had no answer.
    overdue: Time,
    /// Since when it has been renewing with no answer.
    pub(super) stuck_since: Time,
    /// After a shutdown, when to stop waiting for the guard.
    abandon_at: Time,
    /// A message came while a renewal was out, so its reply may be stale.
    ask_again: bool,
    is_failing: bool,
    /// The grant may pass to another of the client's claims.
    pub(super) has_turn_left: bool,
    /// A message or a reconnect has put the grant in doubt, and no renewal has confirmed it since.
    is_in_doubt: bool,
    /// The end of the lease has been reported.
    has_ended: bool,
    /// Another claim of its group has told this one, and so all the rest, of a loss.
    told_by_group: bool,
    /// It has yet to tell the other claims of its group of its loss.
    must_tell_group: bool,
}

impl Holding {
    pub(super) fn new(lease: Arc<LeaseState>, has_turns: bool, granted: Time) -> Self {
        Self {
            has_turn_left: has_turns && lease.turn() + 1 < lease.kind().turns(),
            is_in_doubt: false,
            stuck_since: Time::NEVER,
            lease,
            granted,
            overdue: Time::NEVER,
            abandon_at: Time::NEVER,
            ask_again: false,
            is_failing: false,
            has_ended: false,
            told_by_group: false,
            must_tell_group: false,
        }
    }

    pub(super) fn step(&mut self, input: Option<Input>, cx: &mut ClaimContext) -> Tick<Releasing> {
        let (now, ttl) = (cx.now, cx.options.lock.ttl);
        match input {
            Some(Input::Outcome(Outcome::Answered { reply, sent })) => {
                (self.overdue, self.is_failing) = (Time::NEVER, false);
                (self.stuck_since, self.is_in_doubt) = (Time::NEVER, self.ask_again);
                if reply == Response::Found(true) {
                    let left = self.lease.update(now, |deadline| {
                        let left = deadline.renew_by().since(now);
                        deadline.extend(now, deadline::expiry(sent, ttl));
                        left
                    });
                    cx.report(ClaimEvent::Renewed(now.since(sent), left));
                } else {
                    (self.lease).update(now, |it| it.lose_at_once(now, LossReason::Vanished));
                }
                let renewal = deadline::renewal_due(sent + ttl, ttl);
                (cx.request).schedule(if self.ask_again { now } else { renewal });
            }
            Some(Input::Outcome(Outcome::Failed { error, .. })) => self.on_failure(&error, cx),
            Some(Input::Hint(None)) => {
                self.is_in_doubt = true;
                match cx.request.is_out() {
                    true => self.ask_again = true,
                    false => cx.request.schedule(now),
                }
            }
            Some(Input::Shutdown) => {
                let expiry = self.lease.update(now, |deadline| {
                    deadline.lose(now, LossReason::Shutdown);
                    deadline.expiry()
                });
                self.abandon_at = self.abandon_at.min(expiry).min(now + cx.options.grace());
            }
            Some(Input::GroupLost) => self.told_by_group = true,
            Some(Input::End(release)) => return self.end(release, cx),
            _ => {}
        }
        self.tick(cx)
    }

    /// The claims whose leases have ended with this one, and have not been told.
    pub(super) fn take_members_to_tell(&mut self) -> Vec<Id> {
        match std::mem::take(&mut self.must_tell_group) {
            true => self.lease.group().map(|member| member.id).collect(),
            false => Vec::new(),
        }
    }

    /// Whether a turn with these `options` may start, once this one's holder has let go.
    pub(super) fn may_pass(&self, options: &LockOptions, now: Time) -> bool {
        let is_sound = self.has_turn_left && !self.is_failing && !self.is_in_doubt;
        is_sound
            && self.lease.open_tries().load(Relaxed) == 0
            && self.lease.update(now, |it| {
                it.lose(now, LossReason::Released).reason == LossReason::Released
                    && it.kept_until() <= now
                    && it.expiry() >= now + options.grace() + options.enough_to_start()
            })
    }

    /// Ends this turn, and goes on as that of a claim with these `options`.
    pub(super) fn pass(
        &mut self,
        options: &Arc<LockOptions>,
        cx: &mut ClaimContext,
    ) -> Arc<LeaseState> {
        let (now, ttl) = (cx.now, options.lock.ttl);
        let end = |it: &mut Deadline| (it.lose(now, LossReason::Released), it.expiry());
        let (loss, expiry) = self.lease.update(now, end);
        self.report_end(loss, cx);
        cx.report(ClaimEvent::Released(Some(self.lease.token)));
        let lease = Arc::new((self.lease).next_turn(options, Deadline::new(options, now, expiry)));
        // A renewal that was confirmed after the holder had let go has extended no lease.
        let renewal = cx.request.next().min(deadline::renewal_due(expiry, ttl));
        cx.request.schedule(renewal);
        let earlier = std::mem::replace(self, Self::new(lease.clone(), true, now));
        if cx.request.is_out() {
            (self.overdue, self.stuck_since) = (earlier.overdue, earlier.stuck_since);
        }
        lease
    }

    fn end(&mut self, release: Option<Release>, cx: &mut ClaimContext) -> Tick<Releasing> {
        let end = |it: &mut Deadline| (it.lose(cx.now, LossReason::Released), it.clone());
        let (loss, deadline) = self.lease.update(cx.now, end);
        self.report_end(loss, cx);
        cx.withdraw();
        let releasing = Releasing::of_holder(self.lease.grant_token(), &deadline, release, cx);
        Tick::Leave(Some(releasing))
    }

    fn tick(&mut self, cx: &mut ClaimContext) -> Tick<Releasing> {
        let now = cx.now;
        let read = |it: &mut Deadline| (it.loss(now), it.end().0, it.renew_by());
        let (loss, ends, renew_by) = self.lease.update(now, read);
        if let Some(loss) = loss {
            return self.wind_down(loss, cx);
        }
        if now >= cx.request.next() {
            self.ask_again = false;
            self.overdue = now + cx.request.timeout();
            self.stuck_since = self.stuck_since.min(now);
            let token = self.lease.grant_token();
            cx.send(renew_by, ClaimOp::Renew { token });
        }
        if now >= self.overdue {
            self.on_failure(&Error::unanswered(cx.request.timeout()), cx);
        }
        Tick::Sleep(ends.min(self.overdue).min(cx.request.next()))
    }

    /// A lost lease is not renewed, and its key stays until the guard is dropped. The exception is
    /// what is left of a group whose other lock is gone: it is freed once the work has had its grace.
    fn wind_down(&mut self, loss: Loss, cx: &mut ClaimContext) -> Tick<Releasing> {
        let now = cx.now;
        cx.withdraw();
        self.has_turn_left &= loss.reason == LossReason::Released;
        if now >= loss.stop_by {
            self.lease.end_the_work();
        }
        if !self.has_ended && !self.told_by_group && !loss.reason.is_voluntary() {
            self.must_tell_group = self.lease.group().next().is_some();
        }
        self.report_end(loss, cx);
        let is_left_of_group = matches!(loss.reason, LossReason::Expired | LossReason::Vanished)
            && self.lease.group().next().is_some();
        let free_at = match is_left_of_group {
            true => loss.stop_by + cx.options.grace() / 2,
            false => Time::NEVER,
        };
        if now >= self.abandon_at {
            return Tick::Leave(None);
        }
        if now >= free_at && !self.must_tell_group {
            return self.end(None, cx);
        }
        let ahead = [loss.stop_by].into_iter().filter(|&at| at > now);
        Tick::Sleep(ahead.fold(self.abandon_at.min(free_at), Time::min))
    }

    fn on_failure(&mut self, error: &Error, cx: &ClaimContext) {
        self.overdue = Time::NEVER;
        if !self.has_ended {
            let token = (!self.is_failing).then_some(self.lease.token);
            self.is_failing = true;
            cx.report(ClaimEvent::RenewalFailed(token, error));
        }
    }

    fn report_end(&mut self, loss: Loss, cx: &ClaimContext) {
        if !std::mem::replace(&mut self.has_ended, true) {
            let token = (!self.told_by_group).then_some(self.lease.token);
            let held = cx.now.since(self.granted);
            cx.report(ClaimEvent::Ended(token, loss.reason, held));
        }
    }
}

impl Drop for Holding {
    /// However the engine stops, even by a panic, no holder is left believing in its lease.
    fn drop(&mut self) {
        let lose = |it: &mut Deadline| it.lose_at_once(Time::ZERO, LossReason::Shutdown);
        self.lease.update(Time::ZERO, lose);
        self.lease.end_the_work();
    }
}
