//! A claim that has its grant: the one renewal loop of the crate.

use std::sync::Arc;

use tracing::Level;

use super::{Common, Input, Phase, Releaser, Releasing, Tick};
use crate::engine::LeaseState;
use crate::engine::deadline::{self, Deadline, Loss};
use crate::engine::pending::World;
use crate::metrics::Report;
use crate::net::Outcome;
use crate::protocol::{ClaimOp, Id, Response};
use crate::time::Time;
use crate::{Error, LossReason};

pub(super) struct Holding {
    tenure: Arc<LeaseState>,
    granted: Time,
    /// When to warn that the renewal which is out has had no answer.
    overdue: Time,
    /// After a shutdown, when to stop waiting for the guard.
    linger_until: Time,
    /// A message came while a renewal was out, so its reply may be stale.
    ask_again: bool,
    warned_of_failure: bool,
    /// The end of the lease has been logged and counted.
    has_ended: bool,
    /// Another claim of its group has told this one, and so all the rest, of a loss.
    was_told: bool,
    pub(super) bereaved: Vec<Id>,
}

impl Holding {
    pub(super) fn new(tenure: Arc<LeaseState>, granted: Time) -> Self {
        Self {
            tenure,
            granted,
            overdue: Time::NEVER,
            linger_until: Time::NEVER,
            ask_again: false,
            warned_of_failure: false,
            has_ended: false,
            was_told: false,
            bereaved: Vec::new(),
        }
    }

    pub(super) fn handle(
        &mut self,
        input: Input,
        common: &mut Common,
        world: &mut World<'_>,
    ) -> Option<Phase> {
        let (now, ttl) = (world.now, common.options.lock.ttl);
        match input {
            Input::Outcome(Outcome::Answered { reply, sent }) => {
                (self.overdue, self.warned_of_failure) = (Time::NEVER, false);
                if reply == Response::Found(true) {
                    let left = self.tenure.update(|term| {
                        let left = term.deadline().since(now);
                        term.extend(now, deadline::expiry(sent, ttl));
                        left
                    });
                    let took = now.since(sent);
                    common.report(Report::Renewed { took, left });
                } else {
                    self.tenure
                        .update(|term| term.cut(now, LossReason::Vanished));
                }
                let renewal = deadline::renewal_due(sent + ttl, ttl);
                (common.request).schedule(if self.ask_again { now } else { renewal });
            }
            Input::Outcome(Outcome::Failed { error, .. }) => self.warn_of_failure(&error, common),
            Input::Hint(None) if common.request.is_out() => self.ask_again = true,
            Input::Hint(None) => common.request.schedule(now),
            Input::Hint(Some(_)) | Input::InboxChanged | Input::Admitted => {}
            Input::Shutdown => {
                let expiry = self.tenure.update(|term| {
                    term.lose(now, LossReason::Shutdown);
                    term.expiry()
                });
                self.linger_until = expiry.min(now + common.options.grace());
            }
            Input::Bereaved => self.was_told = true,
            Input::End(releaser) => return Some(self.end(releaser, common, world)),
        }
        None
    }

    fn end(
        &mut self,
        releaser: Option<Releaser>,
        common: &mut Common,
        world: &mut World<'_>,
    ) -> Phase {
        let term = self.tenure.update(|term| {
            term.lose(world.now, LossReason::Released);
            term.clone()
        });
        if let Some(loss) = term.known_loss() {
            self.note_end(loss, common, world.now);
        }
        common.request.withdraw(world);
        let token = self.tenure.token;
        Phase::Releasing(Releasing::of_holder(token, &term, releaser, common, world))
    }

    pub(super) fn tick(&mut self, common: &mut Common, world: &mut World<'_>) -> Tick {
        let now = world.now;
        let read = |term: &mut Deadline| (term.loss(now), term.end().0, term.deadline());
        let (loss, ends, deadline) = self.tenure.update(read);
        if let Some(loss) = loss {
            return self.wind_down(loss, common, world);
        }
        if now >= common.request.next() {
            self.ask_again = false;
            self.overdue = now + common.request.timeout();
            let token = self.tenure.token;
            common.send(world, deadline, ClaimOp::Renew { token });
        }
        if now >= self.overdue {
            self.warn_of_failure(&Error::unanswered(common.request.timeout()), common);
        }
        Tick::Sleep(ends.min(self.overdue).min(common.request.next()))
    }

    /// A lost lease is not renewed, and its key stays until the guard is dropped. The exception is
    /// what is left of a group whose other lock is gone: it is freed once the work has had its grace.
    fn wind_down(&mut self, loss: Loss, common: &mut Common, world: &mut World<'_>) -> Tick {
        let now = world.now;
        common.request.withdraw(world);
        if now >= loss.stop_by {
            self.tenure.call_time();
        }
        if !self.has_ended && !self.was_told && loss.reason != LossReason::Released {
            self.bereaved = self.tenure.group().map(|member| member.id).collect();
        }
        self.note_end(loss, common, now);
        let is_remnant = matches!(loss.reason, LossReason::Expired | LossReason::Vanished)
            && self.tenure.group().next().is_some();
        let free_at = match is_remnant {
            true => loss.stop_by + common.options.grace() / 2,
            false => Time::NEVER,
        };
        if now >= self.linger_until {
            return Tick::Become(Phase::Done);
        }
        if now >= free_at && self.bereaved.is_empty() {
            return Tick::Become(self.end(None, common, world));
        }
        let stop_by = if now >= loss.stop_by {
            Time::NEVER
        } else {
            loss.stop_by
        };
        Tick::Sleep(stop_by.min(self.linger_until).min(free_at))
    }

    /// Warns once for each run of failures.
    fn warn_of_failure(&mut self, error: &Error, common: &Common) {
        self.overdue = Time::NEVER;
        if self.has_ended {
            return;
        }
        common.report(Report::RenewalFailed);
        if !std::mem::replace(&mut self.warned_of_failure, true) {
            let (key, token, error) = (self.tenure.key.clone(), self.tenure.token, error.clone());
            common.trace.log(Level::WARN, move || {
                tracing::warn!(lock = key.name(), token, %error, "renewal failed; retrying");
            });
        }
    }

    fn note_end(&mut self, Loss { reason, .. }: Loss, common: &Common, now: Time) {
        if std::mem::replace(&mut self.has_ended, true) {
            return;
        }
        common.report(Report::Ended(reason, now.since(self.granted)));
        if reason != LossReason::Released && !self.was_told {
            let (key, token) = (self.tenure.key.clone(), self.tenure.token);
            common.trace.log(Level::WARN, move || {
                tracing::warn!(lock = key.name(), token, ?reason, "lease lost: {reason}");
            });
        }
    }
}

impl Drop for Holding {
    /// However the watchdog stops, even by a panic, no holder is left believing in its lease.
    fn drop(&mut self) {
        self.tenure
            .update(|term| term.cut(Time::ZERO, LossReason::Shutdown));
        self.tenure.call_time();
    }
}
