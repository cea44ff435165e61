//! A claim that has asked for the lock: the one wait loop of the crate.
//!
//! On a primary it waits in the lock's queue. On a quorum, which has none, it tries again after a
//! random pause.
//!
//! 1. A grant is only as good as the request behind it. A hand-off gives the key the expiry that
//!    this claim's own entry had, so it counts from the last confirmed request for that entry.
//! 2. A message counts only for the ticket that it names. One for an earlier entry may describe a
//!    grant that has since expired.
//! 3. A message never overrules the reply to a request that was sent after it came.

use std::sync::Arc;
use std::time::Duration;

use super::context::{ClaimContext, Tick};
use super::holding::Holding;
use super::releasing::Releasing;
use crate::engine::answers::DueAnswer;
use crate::engine::command::{Acquisition, Answer, Wait};
use crate::engine::context::Context;
use crate::engine::deadline::{self, Deadline};
use crate::engine::input::Input;
use crate::engine::lease::LeaseState;
use crate::engine::lines::Front;
use crate::engine::observer::ClaimEvent;
use crate::engine::quorum::{Outvoted, silence_limit};
use crate::error::{Error, ErrorKind};
use crate::protocol::{ClaimKind, ClaimOp, Handoff, Id, Outcome, QueueEntry, Response};
use crate::time::Time;

/// How often the first in line asks if no message can reach it. Those further back ask less often.
const POLL: Duration = Duration::from_millis(25);
/// The same if it listens to another library's channel, on which that may not be allowed to publish.
const POLL_WHILE_SUBSCRIBED: Duration = Duration::from_secs(1);
/// How often a claim that does not wait tries again against the very same keys on a quorum. Rivals
/// that are alive have new keys at each vote, and it tries against those until one has won.
const REVOTES: u8 = 3;
/// For each thousand in a line, how much longer they may go without a look at its front.
const LOOK_AT_FRONT: Duration = Duration::from_millis(100);

pub(super) enum AfterAcquiring {
    Hold(Holding),
    Release(Releasing),
}

type Step = Tick<AfterAcquiring>;

#[derive(Default)]
#[cfg_attr(test, derive(Debug))]
pub(super) struct Acquiring {
    answer_to: Option<Answer<Acquisition>>,
    wait: Wait,
    started: Time,
    give_up: Time,
    /// Since when the claim has been asking without getting anywhere.
    pub(super) stuck_since: Option<Time>,
    /// While it is beyond the limit of its line, when to look at the front again.
    look_at: Option<Time>,
    /// Why, if it knows.
    last_error: Option<Error>,
    found_busy: bool,
    /// The server may have a grant or an entry of this claim's.
    needs_release: bool,
    /// The ticket of its entry, and when the last request that confirmed it was sent.
    entry: Option<(u64, Time)>,
    /// A message that came before the reply which will say what it is worth.
    early: Option<Handoff>,
    /// Something changed while a request was out, so its reply may be stale.
    ask_again: bool,
    /// A grant has had too little time left.
    was_short: bool,
    /// The waiter that would have its place, if it gave up now.
    pub(super) heir: Option<Id>,
    /// Its caller has given up, and this claim is to have its place.
    pub(super) successor: Option<Id>,
    first_vote: Option<Time>,
    /// The keys that split its last vote, and how many more votes they have split.
    revotes: (u64, u8),
}

impl Acquiring {
    pub(super) fn new(
        wait: Wait,
        answer_to: Answer<Acquisition>,
        now: Time,
        give_up: Time,
    ) -> Self {
        Self {
            answer_to: Some(answer_to),
            wait: if wait.queues() { wait } else { Wait::No },
            started: now,
            give_up,
            stuck_since: Some(now),
            ..Self::default()
        }
    }

    /// Takes the answers that the waiters ahead of it have had, or have not had, for its own.
    pub(super) fn follow(&mut self, front: Front, is_held_back: bool, now: Time, ttl: Duration) {
        self.stuck_since = front.stuck_since.map(|since| since.max(self.started));
        self.found_busy |= front.is_taken && self.stuck_since != Some(self.started);
        let outage_ends = self.stuck_since.unwrap_or(now) + ttl;
        let pause = LOOK_AT_FRONT * (front.behind / 1000) as u32;
        self.look_at = is_held_back.then_some(outage_ends.max(now + pause));
    }

    /// Goes on waiting, for the caller of a claim that has been held back behind it.
    pub(super) fn take_caller_of(&mut self, next: Self) {
        (self.answer_to, self.wait, self.successor) = (next.answer_to, next.wait, None);
        (self.started, self.give_up) = (next.started, next.give_up);
        self.found_busy &= self.stuck_since.is_none_or(|since| since > next.started);
        self.stuck_since = self.stuck_since.map(|since| since.max(next.started));
    }

    /// Gives `None` if the claim goes on acquiring.
    pub(super) fn handle(&mut self, input: Input, cx: &mut ClaimContext) -> Option<Step> {
        match input {
            Input::Outcome(Outcome::Answered { reply, sent }) => {
                return self.on_reply(reply, sent, cx);
            }
            Input::Outcome(Outcome::Failed {
                error,
                may_have_run,
            }) => {
                self.needs_release |= may_have_run;
                // It may have made a new entry, so no message counts until a reply has said.
                self.entry.take_if(|_| may_have_run);
                if error.kind() == ErrorKind::NotReplicated {
                    let waited = cx.now.since(self.started);
                    cx.report(ClaimEvent::Waited(Err(&error), waited));
                    // The grant is undone first, so that the error finds its key gone.
                    let mut next = Releasing::of_waiter(true, cx);
                    let waiter = self.answer_to.take();
                    next.failed_waiter = waiter.map(|it| Box::new((it, error, self.give_up)));
                    return Some(Tick::Leave(Some(AfterAcquiring::Release(next))));
                }
                if !error.is_outage() {
                    return Some(self.leave(Err(error), cx));
                }
                self.last_error = Some(error);
            }
            Input::Outvoted(outvoted) => return self.on_outvoted(outvoted, cx),
            Input::Hint(Some(handoff)) => {
                cx.withdraw();
                if !cx.request.is_out() {
                    return self.on_handoff(handoff, cx);
                }
                self.early = Some(handoff);
            }
            Input::Hint(None) | Input::InboxChanged if cx.request.is_out() => {
                self.ask_again |= cx.engine.client.listening;
            }
            Input::Hint(None) | Input::InboxChanged if self.entry.is_none() => {}
            Input::Hint(None) | Input::InboxChanged | Input::Admitted => {
                cx.request.schedule(cx.now);
            }
            Input::GroupLost => {}
            Input::End(_) => return Some(self.give_up(Err(Error::closed()), cx)),
            Input::Shutdown => return Some(self.leave(Err(Error::closed()), cx)),
        }
        None
    }

    pub(super) fn tick(&mut self, cx: &mut ClaimContext) -> Step {
        let (now, ttl) = (cx.now, cx.options.lock.ttl);
        let outage_ends = (self.stuck_since).map_or(Time::NEVER, |since| since + ttl);
        if now >= self.give_up || self.wait == Wait::Forever && now >= outage_ends {
            let answer = if self.found_busy && now < outage_ends {
                Ok(Acquisition::Busy)
            } else if self.started >= self.give_up {
                Err(Error::overloaded())
            } else {
                let waited = now.since(self.stuck_since.unwrap_or(self.started));
                let waited = Duration::from_millis(waited.as_millis() as u64);
                // A claim that was never admitted has had no failure of its own.
                let error = (self.last_error.take()).or(cx.engine.client.last_error.clone());
                Err(error.unwrap_or_else(|| Error::unanswered(waited)))
            };
            return self.give_up(answer, cx);
        }
        if now >= cx.request.next() {
            self.stuck_since = self.stuck_since.or(Some(self.silent_since(cx)));
            // Its reply will be newer than any message so far.
            (self.ask_again, self.early) = (false, None);
            let wait = self.wait != Wait::No;
            cx.send(self.started, ClaimOp::Acquire { wait });
        }
        let give_up = match (self.wait, self.look_at, self.stuck_since) {
            (Wait::Forever, Some(at), _) => at,
            (Wait::Forever, _, Some(since)) => since + ttl,
            _ => self.give_up,
        };
        Tick::Sleep(give_up.min(cx.request.next()))
    }

    /// From when an outage would count, for a request that goes now. A lock's waiter rides out at
    /// least one TTL. A cache's caller is answered within one, so its pause in the queue counts too,
    /// unless its process has slept through that.
    fn silent_since(&self, cx: &ClaimContext) -> Time {
        match (cx.options.lock.kind, self.entry) {
            (ClaimKind::Load, Some((_, sent))) => {
                sent.max(cx.now - cx.options.lock.waiting_lease() / 3)
            }
            _ => cx.now,
        }
    }

    fn on_reply(&mut self, reply: Response, sent: Time, cx: &mut ClaimContext) -> Option<Step> {
        let early = self.early.take();
        match reply {
            Response::Granted { token } | Response::GrantedTurns { token } => {
                (self.entry, self.needs_release) = (None, true);
                let has_turns = matches!(reply, Response::GrantedTurns { .. });
                self.on_grant(token, has_turns, sent, cx.options.lock.ttl, cx)
            }
            Response::Queued(entry) => {
                (self.entry, self.needs_release) = (Some((entry.ticket, sent)), true);
                let pause = self.pause_in_queue(entry, cx);
                self.schedule_next_try(Some(entry.position), sent, cx.now + pause, cx);
                self.on_handoff(early?, cx)
            }
            Response::Busy => {
                self.needs_release = false;
                Some(self.leave(Ok(Acquisition::Busy), cx))
            }
            // Each request removes more of the expired holders that keep the server from telling.
            Response::Undecided => {
                let cause = "the server is still removing the lock's expired holders";
                let remedy = "try again, or wait for the lock";
                self.last_error = Some(Error::new(ErrorKind::Unavailable, cause, remedy));
                cx.request.schedule(cx.now);
                None
            }
            reply => Some(self.leave(Ok(Acquisition::Unneeded(reply, sent)), cx)),
        }
    }

    /// How long a waiter may sleep, going by which messages can reach it.
    fn pause_in_queue(&self, entry: QueueEntry, cx: &mut ClaimContext) -> Duration {
        let (lock, id) = (&cx.options.lock, cx.request.id);
        let would_hear = lock.kind.properties().release_channel.map(|channel| {
            let Context { client, outbox, .. } = cx.engine;
            (client.channels).join(id, entry.ticket, &lock.key, channel(&lock.key), *outbox)
        });
        let poll = match (cx.engine.client.listening, would_hear) {
            _ if self.ask_again => Duration::ZERO,
            (true, None) => return entry.check_in,
            (true, Some(true)) => POLL_WHILE_SUBSCRIBED,
            (false, _) | (_, Some(false)) => POLL,
        };
        entry.check_in.min(poll * entry.position)
    }

    /// The attempt has removed its keys, so there is nothing to release.
    fn on_outvoted(&mut self, vote: Outvoted, cx: &mut ClaimContext) -> Option<Step> {
        let waited = cx.now.since(*self.first_vote.get_or_insert(vote.began));
        let pause = vote.pause(waited, &mut cx.engine.client.options.rng);
        cx.request.end_outvoted(self.wait != Wait::No);
        self.needs_release = false;
        if self.wait != Wait::No {
            self.schedule_next_try(None, vote.began, cx.now + pause, cx);
            return None;
        }
        let repeats = if self.revotes.0 == vote.rivals {
            self.revotes.1 + 1
        } else {
            0
        };
        (self.revotes, self.found_busy) = ((vote.rivals, repeats), true);
        if !vote.is_taken && repeats < REVOTES {
            // The time that the undoing took counts, since every vote must fit in the timeout.
            let pause = pause.min(silence_limit(cx.request.timeout()));
            cx.request.schedule(vote.began + vote.took + pause);
            return None;
        }
        Some(self.leave(Ok(Acquisition::Busy), cx))
    }

    /// A request `sent` then found the lock busy. The next goes `at` that time, or sooner if a
    /// waiting lease would need it.
    fn schedule_next_try(
        &mut self,
        position: Option<u32>,
        sent: Time,
        at: Time,
        cx: &mut ClaimContext,
    ) {
        if !std::mem::replace(&mut self.found_busy, true) {
            cx.report(ClaimEvent::Waiting(position));
        }
        (self.stuck_since, self.last_error, self.was_short) = (None, None, false);
        let lease = cx.options.lock.waiting_lease();
        let renewal = deadline::renewal_due(sent + lease, lease);
        cx.request.schedule(renewal.min(at));
    }

    fn on_handoff(&mut self, handoff: Handoff, cx: &mut ClaimContext) -> Option<Step> {
        let Some((_, sent)) = self.entry.filter(|entry| entry.0 == handoff.ticket) else {
            cx.request.schedule(cx.now);
            return None;
        };
        let lease = cx.options.lock.waiting_lease();
        self.on_grant(handoff.token, handoff.has_turns, sent, lease, cx)
    }

    /// Shows the caller a grant whose key was given `lease` by a request `sent` then, or first asks
    /// again, which renews it, if too little of it is left.
    fn on_grant(
        &mut self,
        token: u64,
        has_turns: bool,
        sent: Time,
        lease: Duration,
        cx: &mut ClaimContext,
    ) -> Option<Step> {
        let (options, ttl) = (cx.options, cx.options.lock.ttl);
        let deadline = Deadline::new(options, cx.now, deadline::expiry(sent, lease));
        // On a link so slow that a renewed grant is short too, asking yet again would not help.
        let enough = options.enough_to_start() / if self.was_short { 4 } else { 1 };
        if deadline.renew_by().since(cx.now) < enough {
            if self.entry.take().is_none() {
                let cause = "the server answers too slowly to keep a lease of this TTL";
                (self.was_short, self.last_error) = (true, Some(Error::unavailable(cause)));
            }
            cx.request.schedule(cx.now);
            return None;
        }
        let state = Arc::new(LeaseState::new(cx.request.id, options, token, deadline));
        (cx.request).schedule(deadline::renewal_due(sent + lease, ttl));
        self.answer(Ok(Acquisition::Granted(state.clone())), cx);
        let holding = Holding::new(state, has_turns, cx.now);
        Some(Tick::Leave(Some(AfterAcquiring::Hold(holding))))
    }

    /// As [`Self::leave`], unless another of the client's waiters can have its place.
    fn give_up(&mut self, answer: Result<Acquisition, Error>, cx: &mut ClaimContext) -> Step {
        self.successor = self
            .heir
            .filter(|_| self.wait != Wait::No && !cx.engine.client.is_closing());
        if self.successor.is_none() {
            return self.leave(answer, cx);
        }
        self.answer(answer, cx);
        Tick::Sleep(cx.now)
    }

    /// Stops acquiring, and cleans up after itself if it may have to.
    fn leave(&mut self, answer: Result<Acquisition, Error>, cx: &mut ClaimContext) -> Step {
        self.answer(answer, cx);
        cx.withdraw();
        let must_clean_up = self.needs_release || cx.request.is_out();
        let releasing = must_clean_up.then(|| Releasing::of_waiter(self.needs_release, cx));
        Tick::Leave(releasing.map(AfterAcquiring::Release))
    }

    pub(super) fn answer(&mut self, answer: Result<Acquisition, Error>, cx: &mut ClaimContext) {
        let waited = cx.now.since(self.started);
        cx.report(ClaimEvent::Waited(answer.as_ref(), waited));
        if let Some(answer_to) = self.answer_to.take() {
            let answer = answer.map_err(|error| error.about(cx.options.name()));
            cx.engine.answer(DueAnswer::Acquired(answer_to, answer));
        }
    }
}
