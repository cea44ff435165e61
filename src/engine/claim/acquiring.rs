//! A claim that has asked for the lock, and perhaps waits in its queue.
//!
//! 1. A grant is only as good as the request behind it. A hand-off gives the key the expiry that
//!    this claim's own entry had, so it counts from the last confirmed request for that entry.
//! 2. A message counts only for the ticket that it names. One for an earlier entry may describe a
//!    grant that has since expired.
//! 3. A message never overrules the reply to a request that was sent after it came.

use std::sync::Arc;
use std::time::Duration;

use tracing::Level;

use super::{AcquireSender, Acquisition, Common, Holding, Input, Phase, Releasing, Tick, Wait};
use crate::engine::LeaseState;
use crate::engine::deadline::{self, Deadline};
use crate::engine::pending::World;
use crate::metrics::Report;
use crate::net::Outcome;
use crate::protocol::{ClaimOp, Handoff, QueueEntry, RequestError, Response};
use crate::time::Time;
use crate::{Error, ErrorKind};

pub(super) struct Acquiring {
    answer_to: Option<AcquireSender>,
    wait: Wait,
    started: Time,
    give_up: Time,
    /// Since when the claim has been asking without getting anywhere.
    stuck_since: Option<Time>,
    /// Why, if it knows.
    trouble: Option<Error>,
    was_queued: bool,
    /// The server may have a grant or an entry of this claim's.
    left_a_trace: bool,
    /// The ticket of its entry, and when the last request that confirmed it was sent.
    entry: Option<(u64, Time)>,
    /// A message that came before the reply which will say what it is worth.
    early: Option<Handoff>,
    /// Something changed while a request was out, so its reply may be stale.
    ask_again: bool,
    /// A grant has had too little time left.
    was_short: bool,
}

impl Acquiring {
    pub(super) fn new(wait: Wait, answer_to: AcquireSender, world: &World<'_>) -> Self {
        let (wait, limit) = match wait {
            Wait::No | Wait::For(Duration::ZERO) => (Wait::No, world.request_timeout),
            Wait::For(limit) => (wait, limit),
            Wait::Forever => (wait, Duration::MAX),
        };
        Self {
            answer_to: Some(answer_to),
            wait,
            started: world.now,
            give_up: world.now + limit,
            stuck_since: Some(world.now),
            trouble: None,
            was_queued: false,
            left_a_trace: false,
            entry: None,
            early: None,
            ask_again: false,
            was_short: false,
        }
    }

    pub(super) fn handle(
        &mut self,
        input: Input,
        common: &mut Common,
        world: &mut World<'_>,
    ) -> Option<Phase> {
        match input {
            Input::Outcome(Outcome::Answered { reply, sent }) => {
                return self.on_reply(reply, sent, common, world);
            }
            Input::Outcome(Outcome::Failed {
                error,
                may_have_run,
            }) => {
                self.left_a_trace |= may_have_run;
                // It may have made a new entry, so no message counts until a reply has said.
                self.entry.take_if(|_| may_have_run);
                if error.kind() == ErrorKind::NotReplicated {
                    common.report(Report::Waited("failed", world.now.since(self.started)));
                    // The grant is undone first, so that the error finds its key gone.
                    let ending = Releasing::of_seeker(true, common, world);
                    let ending = ending.owing(self.answer_to.take(), error, self.give_up);
                    return Some(Phase::Releasing(ending));
                }
                if !error.is_transient() {
                    return Some(self.leave(Err(error), common, world));
                }
                self.trouble = Some(error);
            }
            Input::Hint(Some(handoff)) => {
                common.request.withdraw(world);
                if !common.request.is_out() {
                    return self.on_handoff(handoff, common, world);
                }
                self.early = Some(handoff);
            }
            Input::Hint(None) | Input::InboxChanged if common.request.is_out() => {
                self.ask_again |= world.listening;
            }
            Input::Hint(None) | Input::InboxChanged if self.entry.is_none() => {}
            Input::Hint(None) | Input::InboxChanged | Input::Admitted => {
                common.request.schedule(world.now);
            }
            Input::Bereaved => {}
            Input::End(_) | Input::Shutdown => {
                return Some(self.leave(Err(Error::closed()), common, world));
            }
        }
        None
    }

    pub(super) fn tick(&mut self, common: &mut Common, world: &mut World<'_>) -> Tick {
        let outage_ends = (self.stuck_since).map_or(Time::NEVER, |t| t + common.options.lock.ttl);
        if world.now >= self.give_up || self.wait == Wait::Forever && world.now >= outage_ends {
            let answer = if self.was_queued && world.now < outage_ends {
                Ok(Acquisition::Busy)
            } else {
                let waited = world.now.since(self.stuck_since.unwrap_or(self.started));
                let waited = Duration::from_millis(waited.as_millis() as u64);
                // A claim that never got past the gate has had no failure of its own.
                let trouble = self.trouble.take().or_else(|| world.trouble.cloned());
                Err(trouble.unwrap_or_else(|| Error::unanswered(waited)))
            };
            return Tick::Become(self.leave(answer, common, world));
        }
        if world.now >= common.request.next() {
            self.stuck_since.get_or_insert(world.now);
            // Its reply will be newer than any message so far.
            (self.ask_again, self.early) = (false, None);
            let wait = self.wait != Wait::No;
            common.send(world, self.started, ClaimOp::Acquire { wait });
        }
        let give_up = match (self.wait, self.stuck_since) {
            (Wait::Forever, Some(since)) => since + common.options.lock.ttl,
            _ => self.give_up,
        };
        Tick::Sleep(give_up.min(common.request.next()))
    }

    fn on_reply(
        &mut self,
        reply: Response,
        sent: Time,
        common: &mut Common,
        world: &mut World<'_>,
    ) -> Option<Phase> {
        match reply {
            Response::Busy => self.left_a_trace = false,
            Response::Entry(_) => {}
            _ => self.left_a_trace = true,
        }
        let early = self.early.take();
        match reply {
            Response::Granted { token } => {
                self.entry = None;
                self.on_grant(token, sent, common.options.lock.ttl, common, world)
            }
            Response::Queued(place) => {
                self.on_queued(place, sent, common, world);
                self.on_handoff(early?, common, world)
            }
            Response::Busy => Some(self.leave(Ok(Acquisition::Busy), common, world)),
            Response::Entry(Some(entry)) => {
                Some(self.leave(Ok(Acquisition::Cached { entry, sent }), common, world))
            }
            _ => Some(self.leave(Err(RequestError::malformed().error), common, world)),
        }
    }

    fn on_queued(&mut self, place: QueueEntry, sent: Time, common: &mut Common, world: &World<'_>) {
        if !self.was_queued {
            self.was_queued = true;
            let position = place.position;
            common
                .trace
                .log(Level::DEBUG, move || tracing::debug!(position, "waiting"));
        }
        self.entry = Some((place.ticket, sent));
        (self.stuck_since, self.trouble, self.was_short) = (None, None, false);
        let check_in = match (self.ask_again, world.listening) {
            (true, _) => Duration::ZERO,
            (false, true) => place.check_in,
            (false, false) => place.poll_in(),
        };
        let lease = common.options.lock.waiting_lease();
        let renewal = deadline::renewal_due(sent + lease, lease);
        common.request.schedule(renewal.min(world.now + check_in));
    }

    fn on_handoff(
        &mut self,
        handoff: Handoff,
        common: &mut Common,
        world: &World<'_>,
    ) -> Option<Phase> {
        match self.entry {
            Some((ticket, sent)) if ticket == handoff.ticket => {
                let lease = common.options.lock.waiting_lease();
                self.on_grant(handoff.token, sent, lease, common, world)
            }
            _ => {
                common.request.schedule(world.now);
                None
            }
        }
    }

    /// Shows the caller a grant whose key was given `lease` by a request `sent` then, or first asks
    /// again, which renews it, if too little of it is left.
    fn on_grant(
        &mut self,
        token: u64,
        sent: Time,
        lease: Duration,
        common: &mut Common,
        world: &World<'_>,
    ) -> Option<Phase> {
        let options = &common.options;
        let term = Deadline::new(options, world.now, deadline::expiry(sent, lease));
        // On a link so slow that a renewed grant is short too, asking yet again would not help.
        let enough = (options.lock.ttl - options.grace()) / if self.was_short { 8 } else { 2 };
        if term.deadline().since(world.now) < enough {
            if self.entry.take().is_none() {
                let cause = "the server answers too slowly to keep a lease of this TTL";
                (self.was_short, self.trouble) = (true, Some(Error::unavailable(cause)));
            }
            common.request.schedule(world.now);
            return None;
        }
        let tenure = Arc::new(LeaseState::new(common.request.id, options, token, term));
        let renewal = deadline::renewal_due(sent + lease, options.lock.ttl);
        common.request.schedule(renewal);
        common
            .trace
            .log(Level::DEBUG, move || tracing::debug!(token, "granted"));
        common.report(Report::Granted);
        self.answer(Ok(Acquisition::Granted(tenure.clone())), common, world);
        Some(Phase::Holding(Holding::new(tenure, world.now)))
    }

    /// Stops seeking, and cleans up after itself if it may have to.
    fn leave(
        &mut self,
        answer: Result<Acquisition<Arc<LeaseState>>, Error>,
        common: &mut Common,
        world: &mut World<'_>,
    ) -> Phase {
        self.answer(answer, common, world);
        common.request.withdraw(world);
        if self.left_a_trace || common.request.is_out() {
            Phase::Releasing(Releasing::of_seeker(self.left_a_trace, common, world))
        } else {
            Phase::Done
        }
    }

    fn answer(
        &mut self,
        answer: Result<Acquisition<Arc<LeaseState>>, Error>,
        common: &Common,
        world: &World<'_>,
    ) {
        let outcome = match &answer {
            Ok(Acquisition::Granted(_)) => "granted",
            Ok(Acquisition::Busy) => "busy",
            Ok(Acquisition::Cached { .. }) => "cached",
            Err(error) if error.kind() == ErrorKind::Closed => "cancelled",
            Err(_) => "failed",
        };
        common.report(Report::Waited(outcome, world.now.since(self.started)));
        // A caller that no longer listens has sent, or is about to send, the claim's end.
        if let Some(answer_to) = self.answer_to.take() {
            let _ = answer_to.send(answer.map_err(|error| error.about(common.options.name())));
        }
    }
}
