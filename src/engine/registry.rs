//! All of a client's claims and queries, and when each is next due. No I/O, and no clock.

use std::collections::BTreeSet;
use std::time::Duration;

use foldhash::HashMap;

use super::claim::{Claim, Input, NewClaim, Releaser};
use super::gate::Gate;
use super::pending::World;
use super::query::{Query, QuerySender};
use crate::Error;
use crate::net::{Event, Outcome, Transport};
use crate::protocol::{Id, Op};
use crate::time::Time;

/// What the client's handles ask of the watchdog.
pub(super) enum Command {
    Claim(Box<NewClaim>),
    End(Id, Option<Releaser>),
    /// The claim's lease has new limits.
    Review(Id),
    Query(Id, Box<Op>, QuerySender),
    /// Work that needs a runtime, but not the transport.
    Host(futures_util::future::BoxFuture<'static, ()>),
    /// Ends every claim, and stops when they are gone or after this long.
    Shutdown(Duration),
}

/// Something with a timer. The timer may be early, so that it need not move at every step.
struct Timed<T> {
    item: T,
    timer: Time,
}

#[derive(Default)]
struct Timers(BTreeSet<(Time, Id)>);

impl Timers {
    fn wake_by(&mut self, id: Id, timer: &mut Time, wake: Time) {
        if wake < *timer {
            self.cancel(id, *timer);
            self.0.insert((wake, id));
            *timer = wake;
        }
    }

    fn cancel(&mut self, id: Id, timer: Time) {
        if timer != Time::NEVER {
            self.0.remove(&(timer, id));
        }
    }
}

pub(super) struct Registry {
    pub(super) transport: Box<dyn Transport>,
    claims: HashMap<Id, Box<Timed<Claim>>>,
    queries: HashMap<Id, Timed<Query>>,
    timers: Timers,
    gate: Gate,
    request_timeout: Duration,
    listening: bool,
    trouble: Option<Error>,
    /// Set by a shutdown.
    stop_by: Option<Time>,
}

/// Borrows only the fields that a [`World`] is made of.
macro_rules! world {
    ($registry:ident, $now:expr) => {
        World {
            now: $now,
            transport: &mut *$registry.transport,
            request_timeout: $registry.request_timeout,
            listening: $registry.listening,
            trouble: $registry.trouble.as_ref(),
            closing: $registry.stop_by.is_some(),
        }
    };
}

impl Registry {
    pub(super) fn new(transport: Box<dyn Transport>, request_timeout: Duration) -> Self {
        Self {
            transport,
            claims: HashMap::default(),
            queries: HashMap::default(),
            timers: Timers::default(),
            gate: Gate::default(),
            request_timeout,
            listening: false,
            trouble: None,
            stop_by: None,
        }
    }

    pub(super) fn on_command(&mut self, now: Time, command: Command) {
        let timer = Time::NEVER;
        match command {
            Command::Claim(new) if self.stop_by.is_some() => {
                let _ = new
                    .answer_to
                    .send(Err(Error::closed().about(new.options.name())));
            }
            Command::Claim(new) => {
                let id = new.id;
                let item = Claim::new(*new, &world!(self, now));
                let admitted = self.gate.admit(item.key(), id).then_some(Input::Admitted);
                self.claims.insert(id, Box::new(Timed { item, timer }));
                self.step_claim(now, id, admitted);
            }
            Command::End(id, releaser) => self.step_claim(now, id, Some(Input::End(releaser))),
            Command::Review(id) => self.step_claim(now, id, None),
            Command::Query(_, _, asker) if self.stop_by.is_some() => {
                let _ = asker.send(Err(Error::closed()));
            }
            Command::Query(id, op, asker) => {
                let item = Query::new(id, *op, asker, &world!(self, now));
                self.queries.insert(id, Timed { item, timer });
                self.step_query(now, id, None);
            }
            Command::Host(_) if self.stop_by.is_some() => {}
            Command::Host(work) => drop(tokio::spawn(work)),
            Command::Shutdown(limit) => {
                let earlier = self.stop_by;
                self.stop_by = Some(earlier.unwrap_or(Time::NEVER).min(now + limit));
                if earlier.is_none() {
                    self.tell_all(now, || Input::Shutdown);
                }
                self.queries.retain(|_, query| query.item.matters());
            }
        }
    }

    pub(super) fn on_event(&mut self, now: Time, event: Event) {
        if let Event::Outcome(_, outcome) = &event {
            self.trouble = match outcome {
                Outcome::Failed { error, .. } if error.is_transient() => Some(error.clone()),
                _ => None,
            };
        }
        match event {
            Event::Outcome(id, outcome) if self.queries.contains_key(&id) => {
                self.step_query(now, id, Some(outcome));
            }
            Event::Outcome(id, outcome) => self.step_claim(now, id, Some(Input::Outcome(outcome))),
            Event::Message(message) => {
                self.step_claim(now, message.id, Some(Input::Hint(message.handoff)));
            }
            Event::Relocated => self.tell_all(now, || Input::Hint(None)),
            Event::Listening(listening) => {
                if std::mem::replace(&mut self.listening, listening) != listening {
                    self.tell_all(now, || Input::InboxChanged);
                }
            }
        }
    }

    /// Serves at most `budget` of the timers that are due.
    pub(super) fn on_time(&mut self, now: Time, budget: usize) {
        for _ in 0..budget {
            let Some(&(_, id)) = self.timers.0.first().filter(|(at, _)| *at <= now) else {
                return;
            };
            self.timers.0.pop_first();
            if let Some(claim) = self.claims.get_mut(&id) {
                claim.timer = Time::NEVER;
                self.step_claim(now, id, None);
            } else if let Some(query) = self.queries.get_mut(&id) {
                query.timer = Time::NEVER;
                self.step_query(now, id, None);
            }
        }
    }

    pub(super) fn next_wake(&self) -> Time {
        let timer = self.timers.0.first().map_or(Time::NEVER, |&(at, _)| at);
        let stop_by = self.stop_by.unwrap_or(Time::NEVER);
        timer.min(stop_by).min(self.transport.next_wake())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.claims.is_empty() && self.queries.is_empty()
    }

    pub(super) fn has_stopped(&self, now: Time) -> bool {
        (self.stop_by)
            .is_some_and(|stop_by| self.is_empty() && self.transport.is_flushed() || now >= stop_by)
    }

    fn tell_all(&mut self, now: Time, input: impl Fn() -> Input) {
        let mut ids: Vec<Id> = self.claims.keys().copied().collect();
        ids.sort_unstable();
        for id in ids {
            self.step_claim(now, id, Some(input()));
        }
    }

    fn step_claim(&mut self, now: Time, id: Id, input: Option<Input>) {
        let Some(Timed { item, timer }) = self.claims.get_mut(&id).map(Box::as_mut) else {
            return;
        };
        let was_releasing = item.is_releasing();
        let wake = item.step(input, &mut world!(self, now));
        if !item.is_done() {
            if item.is_releasing() && !was_releasing {
                self.gate.close(item.key(), id);
            }
            self.timers.wake_by(id, timer, wake);
            for id in item.take_bereaved() {
                self.step_claim(now, id, Some(Input::Bereaved));
            }
            return;
        }
        self.timers.cancel(id, *timer);
        let admitted = self.gate.remove(item.key(), id);
        self.claims.remove(&id);
        for id in admitted {
            self.step_claim(now, id, Some(Input::Admitted));
        }
    }

    fn step_query(&mut self, now: Time, id: Id, outcome: Option<Outcome>) {
        let Some(Timed { item, timer }) = self.queries.get_mut(&id) else {
            return;
        };
        match item.step(outcome, &mut world!(self, now)) {
            Some(wake) => self.timers.wake_by(id, timer, wake),
            None => {
                self.timers.cancel(id, *timer);
                self.queries.remove(&id);
            }
        }
    }
}
