//! The virtual clock, the clients, and the loop that gives each event its turn.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::{self, Display};
use std::time::Duration;

use fastrand::Rng;

use super::coverage::{Coverage, Fault};
use super::deployment::Deployment;
use super::harness::{NoObserver, TestOutbox};
use super::keys::Name;
use super::up_to;
use super::users::{Owner, User};
use crate::engine::{Command, Engine};
use crate::protocol::tests::seeds::RngExt;
use crate::protocol::{Id, Keyspace};
use crate::time::Time;

/// How many TTLs the users keep busy for.
const BUSY_TTLS: u32 = 12;
/// Far more than any run needs, so reaching it means that something spins.
const MAX_EVENTS: usize = 500_000;
/// How many of the last events a failure prints.
const LOG_LINES: usize = 300;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scenario {
    /// Everything arrives promptly, though clients may die.
    Healthy,
    /// Links fail for less than a holder should ride out, and inboxes come and go.
    ShortOutages,
    /// A minority of a quorum's servers crash, freeze or are slow.
    MinorityDown,
    /// Anything is lost, late or repeated, clients pause, and servers lose keys.
    Chaos,
}

#[derive(Clone, Debug)]
pub(super) enum SimEvent<E> {
    /// Some user does something, or some fault begins.
    RandomAction,
    /// Nothing, so that the promises are checked in a lull too.
    Check,
    /// Every user that is left lets go.
    StopUsers,
    /// The end of a claim reaches its engine.
    End(Owner),
    /// A timer of this client's engine is due.
    Wake(usize),
    Network(E),
}

pub(super) struct Client {
    /// Gone once it has stopped or died.
    pub(super) engine: Option<Engine<NoObserver>>,
    pub(super) outbox: TestOutbox,
    pub(super) shut_down: Option<Time>,
    pub(super) paused_until: Time,
}

/// The same in every run, so that a seed decides every byte of the stores.
pub(super) fn keyspace_of(client: usize) -> Keyspace {
    let uuid = uuid::Uuid::from_u128((client as u128 + 1) << 96);
    Keyspace::new("", uuid, (1, "host", "")).unwrap()
}

pub(super) struct Sim<D: Deployment> {
    pub(super) deployment: D,
    pub(super) rng: Rng,
    pub(super) scenario: Scenario,
    pub(super) now: Time,
    /// The shortest TTL in use, and the measure of every other duration.
    pub(super) ttl: Duration,
    pub(super) request_timeout: Duration,
    /// In chaos, one in this many of anything goes wrong.
    pub(super) fault_odds: u32,
    pub(super) clients: Vec<Client>,
    pub(super) names: Vec<Name>,
    pub(super) users: BTreeMap<Id, User>,
    /// The users that have yet to let go, or to hear of their release.
    pub(super) active: Vec<Id>,
    /// For each claim that has passed from user to user, the last of them.
    pub(super) heirs: BTreeMap<Id, Id>,
    /// A client has died, and nobody tells a waiter of that.
    pub(super) a_client_died: bool,
    /// When the users stop making new claims, and no more faults begin.
    pub(super) busy_until: Time,
    pub(super) coverage: Coverage,
    last_id: Id,
    agenda: BTreeMap<(Time, usize), SimEvent<D::Event>>,
    planned: usize,
    log: VecDeque<(Time, Line<D::Event>)>,
}

enum Line<E> {
    Event(SimEvent<E>),
    Note(String),
}

impl<D: Deployment> Sim<D> {
    pub(super) fn new(mut rng: Rng, scenario: Scenario) -> Self {
        let ttl = Duration::from_millis(rng.pick(D::TTLS_MS));
        let now = Time::ZERO + ttl + up_to(&mut rng, ttl);
        let names = 0..rng.usize(1..=2);
        let names = names.map(|index| Name::new(index, rng.pick(D::FAMILIES), D::HAS_QUEUES));
        let (names, mut coverage) = (Vec::from_iter(names), Coverage::default());
        let mut sim = Self {
            scenario,
            now,
            ttl,
            request_timeout: rng.pick(&[ttl / 2, ttl * 2, Duration::from_secs(2)]),
            fault_odds: rng.pick(&[3, 6, 20]),
            clients: Vec::new(),
            users: BTreeMap::new(),
            active: Vec::new(),
            heirs: BTreeMap::new(),
            a_client_died: false,
            deployment: D::new(&mut rng, ttl, &names, &mut coverage),
            coverage,
            last_id: 0,
            names,
            busy_until: now + ttl * BUSY_TTLS,
            agenda: BTreeMap::new(),
            planned: 0,
            log: VecDeque::new(),
            rng,
        };
        for _ in 0..sim.rng.usize(2..=4) {
            sim.add_client();
        }
        sim
    }

    pub(super) fn run(&mut self) {
        self.plan(self.now, SimEvent::RandomAction);
        self.plan(self.busy_until, SimEvent::StopUsers);
        for tenths in 0..BUSY_TTLS * 10 {
            self.plan(self.now + self.ttl * tenths / 10, SimEvent::Check);
        }
        for _ in 0..MAX_EVENTS {
            let Some((at, event)) = self.next() else {
                return self.check_nothing_is_left();
            };
            self.now = at;
            self.coverage.events += 1;
            // First the time that has passed, then what the event makes of it.
            self.check_promises();
            self.record(Line::Event(event.clone()));
            self.handle(event);
        }
        panic!("the run does not end");
    }

    fn next(&mut self) -> Option<(Time, SimEvent<D::Event>)> {
        let wakes = self.clients.iter().enumerate().filter_map(|(i, client)| {
            let wake = client.engine.as_ref()?.next_wake();
            Some((wake.max(client.paused_until).max(self.now), i))
        });
        let planned = self.agenda.first_key_value();
        let planned = planned.map_or(Time::NEVER, |(&(at, _), _)| at);
        match wakes.min() {
            // After a pause, the timers may be served before or after what has arrived.
            Some((at, client)) if at < planned || at == planned && self.is_tie_won(at) => {
                Some((at, SimEvent::Wake(client)))
            }
            _ => self.agenda.pop_first().map(|((at, _), what)| (at, what)),
        }
    }

    fn is_tie_won(&mut self, at: Time) -> bool {
        at != Time::NEVER && self.rng.bool()
    }

    fn handle(&mut self, event: SimEvent<D::Event>) {
        use SimEvent::*;

        let client = match &event {
            End(owner) => Some(owner.client),
            Network(event) => D::client_of(event),
            _ => None,
        };
        if let Some(client) = client
            && self.now < self.clients[client].paused_until
        {
            return self.plan(self.clients[client].paused_until, event);
        }
        match event {
            RandomAction if self.now >= self.busy_until => {}
            RandomAction => {
                match self.rng.one_in(5) {
                    true => D::start_a_fault(self),
                    false => self.act(),
                }
                // Bursts make races, and lulls let leases be renewed.
                let gap = self.rng.pick(&[self.hop(), self.ttl / 10, self.ttl / 2]);
                self.plan_within(gap, RandomAction);
            }
            Check => {}
            StopUsers => self.let_everything_go(),
            End(owner) => self.end(owner),
            Network(event) => D::handle(self, event),
            Wake(client) => {
                self.drive(client, |engine, now, outbox| engine.on_time(now, 1, outbox))
            }
        }
    }

    /// Lets a client's engine take one step, and sees to what comes of it.
    pub(super) fn drive(
        &mut self,
        client: usize,
        step: impl FnOnce(&mut Engine<NoObserver>, Time, &mut TestOutbox),
    ) {
        let Client {
            engine: Some(engine),
            outbox,
            ..
        } = &mut self.clients[client]
        else {
            return;
        };
        step(engine, self.now, outbox);
        let has_stopped = self.now >= engine.stops_at();
        self.follow_heirs(client);
        if has_stopped {
            self.clients[client].engine = None;
        }
        self.collect_answers(client);
        D::take_requests(self, client);
    }

    fn add_client(&mut self) {
        let engine = Some(D::add_client(self));
        self.clients.push(Client {
            engine,
            outbox: TestOutbox::default(),
            shut_down: None,
            paused_until: Time::ZERO,
        });
    }

    /// A new client takes its place.
    pub(super) fn kill(&mut self, client: usize) {
        (self.clients[client].engine, self.a_client_died) = (None, true);
        self.coverage.inject(Fault::ClientDeath);
        self.note(format_args!("client {client} dies"));
        self.add_client();
    }

    /// A new client takes its place.
    pub(super) fn shut_down(&mut self, client: usize) {
        self.clients[client].shut_down = Some(self.now);
        self.coverage.inject(Fault::ClientShutdown);
        let limit = self.rng.pick(&[Duration::MAX, Duration::from_millis(900)]);
        self.note(format_args!("client {client} shuts down within {limit:?}"));
        self.drive(client, |engine, now, outbox| {
            engine.on_command(now, Command::Shutdown(limit), outbox);
        });
        self.add_client();
    }

    pub(super) fn pause(&mut self, client: usize, until: Time) {
        self.clients[client].paused_until = until;
        self.coverage.inject(Fault::Pause);
        self.note(format_args!("client {client} pauses until {until:?}"));
    }

    /// A client that is running, and is neither paused nor shut down.
    pub(super) fn any_client(&mut self) -> Option<usize> {
        let is_up =
            |c: &Client| c.engine.is_some() && c.shut_down.is_none() && c.paused_until <= self.now;
        let up = (0..self.clients.len()).filter(|&index| is_up(&self.clients[index]));
        self.rng.choice(up.collect::<Vec<_>>())
    }

    /// For a claim or a query, of any client.
    pub(super) fn next_id(&mut self) -> Id {
        self.last_id += 1;
        self.last_id
    }

    /// The longest that one leg of a journey takes when nothing goes wrong.
    pub(super) fn hop(&self) -> Duration {
        (self.ttl / 200).min(Duration::from_millis(5))
    }

    /// Whether this request, reply or message meets with a fault.
    pub(super) fn goes_wrong(&mut self) -> bool {
        self.scenario == Scenario::Chaos && self.rng.one_in(self.fault_odds)
    }

    /// A time from just ahead to two TTLs away.
    pub(super) fn late(&mut self) -> Time {
        let limit = self.ttl * self.rng.pick(&[1, 5, 20, 100]) / 50;
        self.within(limit)
    }

    pub(super) fn plan(&mut self, at: Time, event: impl Into<SimEvent<D::Event>>) {
        self.planned += 1;
        self.agenda.insert((at, self.planned), event.into());
    }

    pub(super) fn plan_within(&mut self, limit: Duration, event: impl Into<SimEvent<D::Event>>) {
        let at = self.within(limit);
        self.plan(at, event);
    }

    pub(super) fn within(&mut self, limit: Duration) -> Time {
        self.now + up_to(&mut self.rng, limit)
    }

    pub(super) fn note(&mut self, note: fmt::Arguments<'_>) {
        self.record(Line::Note(note.to_string()));
    }

    fn record(&mut self, line: Line<D::Event>) {
        if self.log.len() == LOG_LINES {
            self.log.pop_front();
        }
        self.log.push_back((self.now, line));
    }
}

impl<E> From<E> for SimEvent<E> {
    fn from(event: E) -> Self {
        Self::Network(event)
    }
}

impl<E: fmt::Debug> Display for Line<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Event(event) => write!(f, "{event:?}"),
            Self::Note(note) => write!(f, "  {note}"),
        }
    }
}

impl<D: Deployment> Drop for Sim<D> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for (at, line) in &self.log {
                eprintln!("{:>12.6} {line}", at.since(Time::ZERO).as_secs_f64());
            }
            let (ttl, timeout, now) = (self.ttl, self.request_timeout, self.now);
            eprintln!("TTL {ttl:?}, request timeout {timeout:?}, failed at {now:?}");
        }
    }
}
