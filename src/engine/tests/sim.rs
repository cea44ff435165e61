//! The virtual clock, the clients, and the loop that gives each event its turn.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::{self, Display};
use std::time::Duration;

use fastrand::Rng;

use super::network::Packet;
use super::up_to;
use super::users::User;
use super::wire::{self, Unobserved, Wire};
use crate::engine::Engine;
use crate::protocol::tests::model::{FAMILIES, Model, Owner};
use crate::protocol::tests::seeds::Dice;
use crate::protocol::{ClaimKind, Event, Id, Key};
use crate::time::Time;

/// How many TTLs the users keep busy for.
const BUSY_TTLS: u32 = 12;
/// Far more than any run needs, so reaching it means that something spins.
const MAX_EVENTS: usize = 500_000;
/// How many of the last events a failure prints.
const LOG_LINES: usize = 300;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Weather {
    /// Everything arrives promptly, though clients may die.
    Calm,
    /// Links fail for less than a holder should ride out, and inboxes come and go.
    Outages,
    /// Anything is lost, late or repeated, clients pause, and keys are deleted.
    Storm,
}

#[derive(Clone, Debug)]
pub(super) enum Happening {
    /// Some user does something, or some fault begins.
    Chance,
    /// Nothing, so that the promises are checked in a lull too.
    Look,
    /// Every user that is left lets go.
    LastOrders,
    /// The end of a claim reaches its engine.
    End(Owner),
    Flush(usize),
    Arrive(Packet),
    Deliver(usize, Event),
    Wake(usize),
}

pub(super) struct Client {
    /// Gone once it has stopped or died.
    pub(super) engine: Option<Engine<Unobserved>>,
    pub(super) wire: Wire,
    pub(super) flush_is_planned: bool,
    pub(super) shut_down: Option<Time>,
    pub(super) paused_until: Time,
    pub(super) cut_off_until: Time,
    pub(super) deaf_until: Time,
}

pub(super) struct Name {
    pub(super) key: Key,
    pub(super) kinds: &'static [ClaimKind],
    pub(super) server: Model,
}

pub(super) struct Sim {
    pub(super) rng: Rng,
    pub(super) weather: Weather,
    pub(super) now: Time,
    /// The shortest TTL in use, and the measure of every other duration.
    pub(super) ttl: Duration,
    pub(super) request_timeout: Duration,
    /// In a storm, one in this many of anything goes wrong.
    pub(super) odds: u32,
    pub(super) clients: Vec<Client>,
    pub(super) names: Vec<Name>,
    pub(super) users: BTreeMap<Id, User>,
    /// The users that have yet to let go, or to hear of their release.
    pub(super) active: Vec<Id>,
    /// A client has died, and nobody tells a waiter of that.
    pub(super) may_oversleep: bool,
    /// The server's ms in a million of the clients'.
    server_rate: u128,
    busy_until: Time,
    agenda: BTreeMap<(Time, usize), Happening>,
    planned: usize,
    log: VecDeque<(Time, Line)>,
}

enum Line {
    Happening(Happening),
    Note(String),
}

impl Sim {
    pub(super) fn new(mut rng: Rng, weather: Weather) -> Self {
        // The longest is above the limit of a waiting lease.
        let ttl = Duration::from_millis(rng.pick(&[100, 300, 1_000, 12_000]));
        let now = Time::ZERO + ttl + up_to(&mut rng, ttl);
        let keyspace = crate::protocol::tests::keyspace("");
        let names = (0..rng.usize(1..=2)).map(|index| Name {
            key: keyspace.key(&index.to_string()),
            kinds: rng.pick(FAMILIES),
            server: Model::default(),
        });
        let mut sim = Self {
            names: names.collect(),
            weather,
            now,
            ttl,
            request_timeout: rng.pick(&[ttl / 2, ttl * 2, Duration::from_secs(2)]),
            odds: rng.pick(&[3, 6, 20]),
            clients: Vec::new(),
            users: BTreeMap::new(),
            active: Vec::new(),
            may_oversleep: false,
            server_rate: rng.pick(&[1_000_000, 1_004_321, 1_010_000]),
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

    pub(super) fn run(mut self) {
        self.plan(self.now, Happening::Chance);
        self.plan(self.busy_until, Happening::LastOrders);
        for tenths in 0..BUSY_TTLS * 10 {
            self.plan(self.now + self.ttl * tenths / 10, Happening::Look);
        }
        for _ in 0..MAX_EVENTS {
            let Some((at, happening)) = self.next() else {
                return self.check_nothing_is_left();
            };
            self.now = at;
            // First the time that has passed, then what the event makes of it.
            self.check_promises();
            self.record(Line::Happening(happening.clone()));
            self.happen(happening);
        }
        panic!("the run does not end");
    }

    fn next(&mut self) -> Option<(Time, Happening)> {
        let wakes = self.clients.iter().enumerate().filter_map(|(i, client)| {
            let wake = client.engine.as_ref()?.next_wake();
            Some((wake.max(client.paused_until).max(self.now), i))
        });
        let planned = self.agenda.first_key_value();
        let planned = planned.map_or(Time::NEVER, |(&(at, _), _)| at);
        match wakes.min() {
            // After a pause, the timers may be served before or after what has arrived.
            Some((at, client)) if at < planned || at == planned && self.is_tie_won(at) => {
                Some((at, Happening::Wake(client)))
            }
            _ => self.agenda.pop_first().map(|((at, _), what)| (at, what)),
        }
    }

    fn is_tie_won(&mut self, at: Time) -> bool {
        at != Time::NEVER && self.rng.bool()
    }

    fn happen(&mut self, happening: Happening) {
        use Happening::*;

        if let End(Owner { client, .. }) | Flush(client) | Deliver(client, _) = happening
            && self.now < self.clients[client].paused_until
        {
            return self.plan(self.clients[client].paused_until, happening);
        }
        match happening {
            Chance if self.now >= self.busy_until => {}
            Chance => {
                match self.rng.one_in(5) {
                    true => self.start_a_fault(),
                    false => self.act(),
                }
                // Bursts make races, and lulls let leases be renewed.
                let gap = self.rng.pick(&[self.hop(), self.ttl / 10, self.ttl / 2]);
                self.plan_within(gap, Chance);
            }
            Look => {}
            LastOrders => self.let_everything_go(),
            End(owner) => self.end(owner),
            Flush(client) => self.flush(client),
            Arrive(packet) => self.arrive(packet),
            Deliver(client, event) => self.deliver(client, event),
            Wake(client) => self.drive(client, |engine, now, wire| engine.on_time(now, 1, wire)),
        }
    }

    /// Lets a client's engine take one step, and sees to what comes of it.
    pub(super) fn drive(
        &mut self,
        client: usize,
        step: impl FnOnce(&mut Engine<Unobserved>, Time, &mut Wire),
    ) {
        let Client {
            engine: Some(engine),
            wire,
            ..
        } = &mut self.clients[client]
        else {
            return;
        };
        step(engine, self.now, wire);
        if self.now >= engine.stops_at() {
            self.clients[client].engine = None;
        }
        self.hear_answers(client);
        self.take_requests(client);
    }

    pub(super) fn add_client(&mut self) {
        let mut wire = Wire::default();
        let mut engine = wire::engine(self.request_timeout, None, 0);
        engine.on_event(self.now, 0, Event::Listening(true), &mut wire);
        self.clients.push(Client {
            engine: Some(engine),
            wire,
            flush_is_planned: false,
            shut_down: None,
            paused_until: Time::ZERO,
            cut_off_until: Time::ZERO,
            deaf_until: Time::ZERO,
        });
    }

    /// A client that is running, and is neither paused nor shut down.
    pub(super) fn any_client(&mut self) -> Option<usize> {
        let is_up =
            |c: &Client| c.engine.is_some() && c.shut_down.is_none() && c.paused_until <= self.now;
        let up = (0..self.clients.len()).filter(|&index| is_up(&self.clients[index]));
        self.rng.choice(up.collect::<Vec<_>>())
    }

    /// The longest that one leg of a journey takes when nothing goes wrong.
    pub(super) fn hop(&self) -> Duration {
        (self.ttl / 200).min(Duration::from_millis(5))
    }

    pub(super) fn server_ms(&self, at: Time) -> u64 {
        (at.since(Time::ZERO).as_nanos() * self.server_rate / 1_000_000_000_000) as u64
    }

    pub(super) fn plan(&mut self, at: Time, happening: Happening) {
        self.planned += 1;
        self.agenda.insert((at, self.planned), happening);
    }

    pub(super) fn plan_within(&mut self, limit: Duration, happening: Happening) {
        let at = self.within(limit);
        self.plan(at, happening);
    }

    pub(super) fn within(&mut self, limit: Duration) -> Time {
        self.now + up_to(&mut self.rng, limit)
    }

    pub(super) fn note(&mut self, note: fmt::Arguments<'_>) {
        self.record(Line::Note(note.to_string()));
    }

    fn record(&mut self, line: Line) {
        if self.log.len() == LOG_LINES {
            self.log.pop_front();
        }
        self.log.push_back((self.now, line));
    }
}

impl Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Happening(happening) => write!(f, "{happening:?}"),
            Self::Note(note) => write!(f, "  {note}"),
        }
    }
}

impl Drop for Sim {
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
