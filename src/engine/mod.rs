//! Every decision about a client's claims and queries, on one server and on a quorum.
//!
//! The engine has no socket, task or clock. Calls, events and the time go in. Requests come out
//! through an [`Outbox`], and [`Engine::next_wake`] says when to call again.
//!
//! 1. Each claim or query is one entry, with one [`PendingRequest`] and one timer.
//! 2. Every decision about an entry is made in [`Engine::step`], which also does what is due.
//! 3. An entry outlives its claim only while a quorum's slow servers may still have the key.

mod channels;
mod claim;
mod command;
mod context;
mod deadline;
mod gate;
mod input;
mod lease;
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

use foldhash::HashMap;

use self::claim::Claim;
use self::context::{ClientState, Context};
use self::gate::Gate;
use self::input::Input;
use self::pending::PendingRequest;
use self::query::Query;
use self::timers::Timers;
use crate::error::Error;
use crate::protocol::{Event, Id};
use crate::time::Time;

pub(crate) use self::command::{Acquisition, Command, NewClaim, Release, Wait};
pub(crate) use self::context::EngineOptions;
pub(crate) use self::deadline::Deadline;
pub(crate) use self::lease::LeaseState;
pub(crate) use self::loss_tokens::LossTokens;
pub(crate) use self::observer::{ClaimEvent, Observer};
pub(crate) use self::options::{LockOptions, check_ttl};
pub(crate) use self::outbox::Outbox;
pub(crate) use self::quorum::Redlock;

enum Task<O: Observer> {
    Claim(Claim<O>),
    Query(Query),
    Finished,
}

struct Entry<O: Observer> {
    task: Task<O>,
    request: PendingRequest,
    timer: Time,
}

pub(crate) struct Engine<O: Observer> {
    client: ClientState,
    entries: HashMap<Id, Box<Entry<O>>>,
    /// How many entries are not finished.
    open: usize,
    timers: Timers,
    gate: Gate,
}

impl<O: Observer> Engine<O> {
    pub(crate) fn new(options: EngineOptions) -> Self {
        Self {
            client: ClientState::new(options),
            entries: HashMap::default(),
            open: 0,
            timers: Timers::default(),
            gate: Gate::default(),
        }
    }

    pub(crate) fn on_command(&mut self, now: Time, command: Command<O>, outbox: &mut dyn Outbox) {
        let timeout = self.client.options.request_timeout;
        match command {
            Command::Acquire(new) if self.is_closing() => {
                let _ = (new.0.answer_to).send(Err(Error::closed().about(new.0.options.name())));
            }
            Command::Acquire(new) => {
                let (id, lock) = (new.0.id, &new.0.options.lock);
                // A renewal has a little over half the TTL to get through.
                let request = PendingRequest::new(id, (lock.ttl / 2).min(timeout));
                let input = self.gate.admit(&lock.key, id).then_some(Input::Admitted);
                self.insert(Task::Claim(Claim::new(new.0, new.1, now, timeout)), request);
                self.step(now, id, input, outbox);
            }
            Command::End(id, release) => self.step(now, id, Some(Input::End(release)), outbox),
            Command::LimitsChanged(id) => self.step(now, id, None, outbox),
            Command::Query(.., answer_to) if self.is_closing() => {
                let _ = answer_to.send(Err(Error::closed()));
            }
            Command::Query(id, op, answer_to) => {
                let mut request = PendingRequest::new(id, timeout);
                request.schedule(now);
                self.insert(Task::Query(Query::new(*op, answer_to, now)), request);
                self.step(now, id, None, outbox);
            }
            Command::Shutdown(limit) => {
                let earlier = self.client.stop_by;
                self.client.stop_by = Some(earlier.unwrap_or(Time::NEVER).min(now + limit));
                self.step_all(now, || earlier.is_none().then_some(Input::Shutdown), outbox);
            }
        }
    }

    /// Takes an event from `server`, which is 0 except on a quorum.
    pub(crate) fn on_event(
        &mut self,
        now: Time,
        server: usize,
        event: Event,
        outbox: &mut dyn Outbox,
    ) {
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
                    self.timers.set(id, &mut entry.timer, Some(Time::ZERO));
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
                    self.step_all(now, || Some(Input::InboxChanged), outbox);
                }
            }
            // A release is for the first in line, but all must know that they have to poll.
            Event::Published(channel) => self.hint(now, &channel, 1, outbox),
            Event::Unsubscribed(channel) => self.hint(now, &channel, usize::MAX, outbox),
            Event::Failover | Event::Disconnected => {
                self.step_all(now, || Some(Input::Hint(None)), outbox)
            }
        }
    }

    /// Serves at most `budget` of the timers that are due. Give it all the events up to `now` first.
    pub(crate) fn on_time(&mut self, now: Time, budget: usize, outbox: &mut dyn Outbox) {
        for _ in 0..budget {
            let Some(id) = self.timers.pop_due(now) else {
                return;
            };
            (self.entries.entry(id)).and_modify(|it| it.timer = Time::NEVER);
            self.step(now, id, None, outbox);
        }
    }

    pub(crate) fn next_wake(&self) -> Time {
        self.timers.next().min(self.stops_at())
    }

    pub(crate) fn is_closing(&self) -> bool {
        self.client.stop_by.is_some()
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
        let timer = Time::NEVER;
        let entry = Box::new(Entry {
            task,
            request,
            timer,
        });
        self.entries.insert(entry.request.id, entry);
        self.open += 1;
    }

    fn hint(&mut self, now: Time, channel: &str, count: usize, outbox: &mut dyn Outbox) {
        for id in self.client.channels.first_waiters(channel, count) {
            self.step(now, id, Some(Input::Hint(None)), outbox);
        }
    }

    fn step_all(&mut self, now: Time, input: impl Fn() -> Option<Input>, outbox: &mut dyn Outbox) {
        let mut ids: Vec<Id> = self.entries.keys().copied().collect();
        ids.sort_unstable();
        for id in ids {
            self.step(now, id, input(), outbox);
        }
    }

    /// Gives an entry its input, lets it do what is due, and sets its timer or forgets it.
    fn step(&mut self, now: Time, id: Id, input: Option<Input>, outbox: &mut dyn Outbox) {
        let Some(entry) = self.entries.get_mut(&id) else {
            return;
        };
        let (task, request) = (&mut entry.task, &mut entry.request);
        let cx = &mut Context::new(now, outbox, &mut self.client);
        let (mut admitted, mut lost_with_it) = (Vec::new(), Vec::new());
        // On a quorum, the outcome of a request is decided here and does not come as an event.
        let mut input = input.or_else(|| request.poll(cx));
        let wake = loop {
            if let Some(Input::Outcome(outcome)) = &input {
                request.end(outcome, now);
            }
            let wake = match task {
                Task::Claim(claim) => {
                    let was_releasing = claim.is_releasing();
                    let wake = claim.step(input, request, cx);
                    lost_with_it.append(&mut claim.take_members_to_tell());
                    if wake.is_none() {
                        admitted = self.gate.remove(claim.key(), id);
                    } else if claim.is_releasing() && !was_releasing {
                        self.gate.close(claim.key(), id);
                    }
                    wake
                }
                Task::Query(query) => query.step(input, request, cx),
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
        self.timers.set(id, &mut entry.timer, wake);
        if wake.is_none() {
            self.entries.remove(&id);
        }
        for id in lost_with_it {
            self.step(now, id, Some(Input::GroupLost), outbox);
        }
        for id in admitted {
            self.step(now, id, Some(Input::Admitted), outbox);
        }
    }
}
