//! Every decision about a client's claims and queries, on one server and on a quorum.
//!
//! The engine has no socket, task or clock. Calls, events and the time go in. Requests come out
//! through an [`Outbox`], and [`Engine::next_wake`] says when to call again.
//!
//! 1. Each claim or query is one entry, with one [`PendingRequest`] and one timer.
//! 2. Every decision about an entry is made in [`Engine::step`], which also does what is due.
//! 3. An entry outlives its claim only while a quorum's slow servers may still have the key.
//! 4. No call steps more than a bounded number of entries. What is left is due at once.

mod answers;
mod broadcast;
mod channels;
mod claim;
mod command;
mod contention;
mod context;
mod deadline;
mod guarded;
mod guests;
mod input;
mod lease;
mod lines;
mod loss_tokens;
mod observer;
mod options;
mod outbox;
mod pending;
mod query;
mod quorum;
#[cfg(test)]
mod tests;
mod timers;
mod turns;
mod writes;

use indexmap::IndexMap;

use self::broadcast::{Broadcasts, News};
use self::claim::Claim;
use self::command::matters;
use self::context::{ClientState, Context};
use self::guarded::GuardedCall;
use self::guests::Guests;
use self::input::Input;
use self::pending::PendingRequest;
use self::query::Query;
use self::timers::{Timer, TimerKind, Timers};
use crate::error::Error;
use crate::protocol::{Event, Id, Op, Outcome, Response};
use crate::time::Time;

pub(crate) use self::answers::Answers;
pub(crate) use self::command::{Acquisition, Command, NewClaim, NewGuarded, Release, Wait};
pub(crate) use self::contention::Contention;
pub(crate) use self::context::EngineOptions;
pub(crate) use self::deadline::Deadline;
pub(crate) use self::lease::LeaseState;
pub(crate) use self::lines::MAX_WAITERS;
pub(crate) use self::loss_tokens::LossTokens;
pub(crate) use self::observer::{ClaimEvent, Observer};
pub(crate) use self::options::{LockOptions, check_ttl};
pub(crate) use self::outbox::Outbox;
pub(crate) use self::quorum::Redlock;

/// How many entries hear news in the call that brings it, and how many callers are answered together.
const TOLD_AT_ONCE: usize = 256;

#[cfg_attr(test, derive(Debug))]
enum Task<O: Observer> {
    Claim(Claim<O>),
    Query(Query),
    Guarded(Box<GuardedCall>),
    Finished,
}

#[cfg_attr(test, derive(Debug))]
struct Entry<O: Observer> {
    task: Task<O>,
    request: PendingRequest,
    timer: Timer,
}

#[cfg_attr(test, derive(Debug))]
pub(crate) struct Engine<O: Observer> {
    client: ClientState,
    entries: IndexMap<Id, Box<Entry<O>>, foldhash::fast::RandomState>,
    /// How many entries are not finished.
    open: usize,
    guests: Guests,
    timers: Timers,
    broadcasts: Broadcasts,
}

impl<O: Observer> Engine<O> {
    pub(crate) fn new(options: EngineOptions) -> Self {
        Self {
            client: ClientState::new(options),
            entries: IndexMap::default(),
            open: 0,
            guests: Guests::default(),
            timers: Timers::default(),
            broadcasts: Broadcasts::default(),
        }
    }

    pub(crate) fn on_command(&mut self, now: Time, command: Command<O>, outbox: &mut dyn Outbox) {
        self.on_call(now, now, command, outbox);
    }

    /// Takes a command whose time limit counts from when it was `made`.
    pub(crate) fn on_call(
        &mut self,
        made: Time,
        now: Time,
        command: Command<O>,
        outbox: &mut dyn Outbox,
    ) {
        self.apply(made, now, command, outbox);
        self.client.answers.deliver();
    }

    /// As [`Self::on_call`], but keeps the answers for [`Self::take_answers`].
    pub(crate) fn apply(
        &mut self,
        made: Time,
        now: Time,
        command: Command<O>,
        outbox: &mut dyn Outbox,
    ) {
        let timeout = self.client.options.request_timeout;
        match command {
            Command::Acquire(new, _) if self.is_closing() => {
                let _ = new
                    .answer_to
                    .send(Err(Error::closed().about(new.options.name())));
            }
            // Its end may have overtaken it.
            Command::Acquire(new, observer) if new.answer_to.is_closed() => {
                let closed = Error::closed();
                let dropped = ClaimEvent::Waited(Err(&closed), now.since(made));
                observer.observe(&new.options.lock, dropped);
            }
            Command::Acquire(new, observer) => {
                let (id, lock) = (new.id, &new.options.lock);
                // A renewal has a little over half the TTL to get through.
                let request = PendingRequest::new(id, (lock.ttl / 2).min(timeout));
                let place = self.client.lines.arrive(lock, id, new.wait.queues());
                let give_up = made + new.limit(timeout);
                let claim = Claim::new(new, observer, place, now, give_up);
                self.insert(Task::Claim(claim), request);
                let input = (!place.is_held_back()).then_some(Input::Admitted);
                self.step(now, id, input, outbox);
            }
            Command::End(id, release) => self.end(now, id, release, outbox),
            Command::LimitsChanged(id) => self.step(now, id, None, outbox),
            Command::Query(.., answer_to) if self.is_closing() => {
                let _ = answer_to.send(Err(Error::closed()));
            }
            Command::Query(_, op, answer_to) if !matters(&op, &answer_to) => {}
            Command::Query(_, op, answer_to) if self.finds_own_waiter(&op) => {
                let _ = answer_to.send(Ok(Response::Found(true)));
            }
            Command::Query(id, op, answer_to) => {
                self.client.inserts.begin(id, &op);
                let mut request = PendingRequest::new(id, timeout);
                request.schedule(now);
                self.insert(Task::Query(Query::new(op, answer_to, made)), request);
                self.step(now, id, None, outbox);
            }
            Command::Guarded(new) => {
                let (id, mut request) = (new.id, PendingRequest::new(new.id, timeout));
                request.schedule(now);
                self.insert(
                    Task::Guarded(Box::new(GuardedCall::new(*new, made))),
                    request,
                );
                self.step(now, id, None, outbox);
            }
            Command::Shutdown(limit) => {
                let earlier = self.client.stop_by;
                self.client.stop_by = Some(earlier.unwrap_or(Time::NEVER).min(now + limit));
                if earlier.is_none() {
                    self.broadcast(now, News::Shutdown, outbox);
                }
            }
        }
    }

    pub(crate) fn take_answers(&mut self) -> Answers {
        std::mem::take(&mut self.client.answers)
    }

    /// Whether this asks for a lock's waiters, and the client has one that the server does not know.
    fn finds_own_waiter(&self, op: &Op) -> bool {
        matches!(op, Op::Waiters(key, _) if self.client.lines.holds_back_waiter(key))
    }

    /// Takes events from `server`, which is 0 except on a quorum.
    pub(crate) fn on_events(
        &mut self,
        now: Time,
        server: usize,
        events: impl IntoIterator<Item = Event>,
        outbox: &mut dyn Outbox,
    ) {
        for (index, event) in events.into_iter().enumerate() {
            self.on_event(now, server, event, outbox);
            if (index + 1) % TOLD_AT_ONCE == 0 {
                self.client.answers.deliver();
            }
        }
        self.client.answers.deliver();
    }

    fn on_event(&mut self, now: Time, server: usize, event: Event, outbox: &mut dyn Outbox) {
        let client = &mut self.client;
        match event {
            Event::Outcome(id, outcome) => {
                let mut cx = Context::new(now, outbox, client);
                let Some(mut quorum) = cx.quorum() else {
                    let input = Input::Outcome(self.client.note(outcome));
                    return self.step(now, id, Some(input), outbox);
                };
                let outcome = quorum.redlock.on_outcome(now, server, outcome);
                if let Some(entry) = self.entries.get_mut(&id)
                    && let Some(rounds) = &mut entry.request.rounds
                {
                    rounds.on_outcome(server, outcome, &mut quorum);
                    // Not decided here, where a server whose reply is next in line would seem silent.
                    let kind = entry.timer.1;
                    self.timers
                        .set(id, &mut entry.timer, Some(Time::ZERO), kind);
                }
            }
            Event::Connected(run_id) => {
                if let Some(redlock) = &mut client.options.redlock {
                    redlock.on_connected(server, run_id);
                }
            }
            Event::Message(message) => {
                let handoff = message.handoff.filter(|_| client.options.trusts_handoffs);
                self.step(now, message.id, Some(Input::Hint(handoff)), outbox);
            }
            Event::Listening(listening) => {
                if std::mem::replace(&mut client.listening, listening) != listening {
                    self.broadcast(now, News::InboxChanged, outbox);
                }
            }
            // A release is for the first in line, but all must know that they have to poll.
            Event::Published(channel) => {
                if let Some(id) = client.channels.first_waiter(&channel) {
                    self.step(now, id, Some(Input::Hint(None)), outbox);
                }
            }
            Event::Unsubscribed => self.broadcast(now, News::InboxChanged, outbox),
            // A quorum's server that has restarted gives no vote until every lease is over.
            Event::Disconnected if client.options.redlock.is_some() => {}
            Event::Failover | Event::Disconnected => {
                self.broadcast(now, News::ServerChanged, outbox)
            }
        }
    }

    /// Does what is due, up to `budget` steps of each kind. Give it all the events up to `now` first.
    pub(crate) fn on_time(&mut self, now: Time, budget: usize, outbox: &mut dyn Outbox) {
        for kind in [TimerKind::Holder, TimerKind::Other] {
            for _ in 0..budget {
                let Some(id) = self.timers.pop_due(kind, now) else {
                    break;
                };
                self.entries[&id].timer = Timer::unset(kind);
                self.step(now, id, None, outbox);
            }
        }
        self.pass_news_on(now, budget, outbox);
        self.admit(now, budget, outbox);
        self.client.answers.deliver();
    }

    pub(crate) fn next_wake(&self) -> Time {
        match self.broadcasts.is_idle() && !self.client.lines.may_admit() {
            true => self.timers.next().min(self.stops_at()),
            false => Time::ZERO,
        }
    }

    /// Whether a command about this claim would be any work.
    pub(crate) fn has(&self, id: Id) -> bool {
        (self.guests.entry_of(id)).is_some_and(|it| self.entries.contains_key(&it))
    }

    /// How many claims hold a lease, or are releasing one.
    pub(crate) fn holders(&self) -> usize {
        self.timers.count(TimerKind::Holder)
    }

    /// How many claims and queries it has.
    pub(crate) fn entry_count(&self) -> usize {
        self.entries.len()
    }

    /// Whether a stall in this command could cost no other claim its lease, and neither it nor the
    /// reply to its request can start a subscription or a quorum's round.
    pub(crate) fn may_apply_anywhere(&self, command: &Command<O>) -> bool {
        let holders = match command {
            Command::Acquire(new, _) => {
                let is_plain = new.options.lock.kind.properties().release_channel.is_none();
                is_plain.then_some(0)
            }
            Command::Query(..) => Some(0),
            Command::End(id, _) => {
                let entry = (self.guests.entry_of(*id)).and_then(|it| self.entries.get(&it));
                entry.and_then(|it| it.timer.is_set(TimerKind::Holder).then_some(1))
            }
            Command::Guarded(_) | Command::LimitsChanged(_) | Command::Shutdown(_) => None,
        };
        let is_plain = self.client.options.redlock.is_none() && !self.is_closing();
        is_plain && holders == Some(self.holders())
    }

    pub(crate) fn is_closing(&self) -> bool {
        self.client.is_closing()
    }

    /// When a shutdown is over, unless more happens.
    pub(crate) fn stops_at(&self) -> Time {
        match (self.client.stop_by, &self.client.options.redlock) {
            (None, _) => Time::NEVER,
            (Some(stop_by), _) if self.open > 0 => stop_by,
            (Some(stop_by), Some(redlock)) => stop_by.min(redlock.flushed_at()),
            (Some(_), None) => Time::ZERO,
        }
    }

    fn insert(&mut self, task: Task<O>, request: PendingRequest) {
        let timer = Timer::unset(TimerKind::Other);
        let entry = Box::new(Entry {
            task,
            request,
            timer,
        });
        self.entries.insert(entry.request.id, entry);
        self.open += 1;
    }

    fn broadcast(&mut self, now: Time, news: News, outbox: &mut dyn Outbox) {
        self.broadcasts.start(news, self.entries.len());
        self.pass_news_on(now, TOLD_AT_ONCE, outbox);
    }

    fn pass_news_on(&mut self, now: Time, budget: usize, outbox: &mut dyn Outbox) {
        for _ in 0..budget {
            let Some((index, input)) = self.broadcasts.next(self.entries.len()) else {
                return;
            };
            if let Some((&id, _)) = self.entries.get_index(index) {
                self.step(now, id, Some(input), outbox);
            }
        }
    }

    fn admit(&mut self, now: Time, budget: usize, outbox: &mut dyn Outbox) {
        for _ in 0..budget {
            if !self.client.lines.may_admit() {
                return;
            }
            if let Some((id, refusal)) = self.client.lines.next_admitted() {
                let refused = |error| Input::Outcome(Outcome::failed(error, false));
                let input = refusal.map_or(Input::Admitted, refused);
                self.step(now, id, Some(input), outbox);
            }
        }
    }

    /// Gives an entry its input, lets it do what is due, and sets its timer or forgets it.
    fn step(&mut self, now: Time, id: Id, input: Option<Input>, outbox: &mut dyn Outbox) {
        let Some(entry) = self.entries.get_mut(&id) else {
            return;
        };
        let (task, request) = (&mut entry.task, &mut entry.request);
        let cx = &mut Context::new(now, outbox, &mut self.client);
        let (mut kind, mut lost_with_it, mut refused) = (TimerKind::Other, Vec::new(), None);
        let mut successor = None;
        // On a quorum, the outcome of a request is decided here and does not come as an event.
        let mut input = input.or_else(|| request.poll(cx));
        let wake = loop {
            if let Some(Input::Outcome(outcome)) = &input {
                request.end(outcome, now);
            }
            let wake = match task {
                Task::Claim(claim) => {
                    let wake = claim.step(input, request, cx);
                    if let Some(to_tell) = claim.members_to_tell() {
                        kind = TimerKind::Holder;
                        lost_with_it.extend(to_tell);
                    }
                    successor = claim.successor();
                    wake
                }
                Task::Query(query) => query.step(input, request, cx),
                Task::Guarded(call) => {
                    let wake = call.step(input, request, cx);
                    refused = call.to_tell;
                    wake
                }
                Task::Finished => None,
            };
            if wake.is_none() && !matches!(task, Task::Finished) {
                (*task, self.open) = (Task::Finished, self.open - 1);
            }
            input = request.poll(cx);
            if input.is_none() {
                let rounds = request.rounds.as_ref().and_then(|rounds| rounds.wake);
                break wake.into_iter().chain(rounds).min();
            }
        };
        self.timers.set(id, &mut entry.timer, wake, kind);
        if wake.is_none() {
            self.entries.swap_remove(&id);
            self.guests.forget(id);
        }
        if let Some(next) = successor {
            self.move_in(now, next, id, outbox);
        }
        for id in lost_with_it {
            self.step(now, id, Some(Input::GroupLost), outbox);
        }
        if let Some(id) = refused {
            self.step(now, id, None, outbox);
        }
    }
}
