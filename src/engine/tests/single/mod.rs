//! The simulation on one primary.

mod network;
mod promises;

use std::time::Duration;

use fastrand::Rng;

use self::network::{Link, NetworkEvent};
use super::deployment::Deployment;
use super::harness::{self, NoObserver, TestOutbox};
use super::sim::{Scenario, Sim};
use super::users::User;
use crate::engine::Engine;
use crate::protocol::tests::model::{FAMILIES, Model};
use crate::protocol::tests::seeds::{RngExt, for_each_seed};
use crate::protocol::{ClaimKind, Event};
use crate::time::Time;

#[test]
fn on_a_sound_network_no_lock_stands_idle_while_somebody_waits() {
    for_each_seed(100, |rng| Sim::<Single>::new(rng, Scenario::Healthy).run());
}

#[test]
fn leases_and_waiters_ride_out_short_outages() {
    for_each_seed(100, |rng| {
        Sim::<Single>::new(rng, Scenario::ShortOutages).run()
    });
}

#[test]
fn claims_stay_safe_whatever_is_lost_late_repeated_or_paused() {
    for_each_seed(400, |rng| Sim::<Single>::new(rng, Scenario::Chaos).run());
}

struct Single {
    /// What the server has for each name.
    servers: Vec<Model>,
    /// The server's ms in a million of the clients'.
    clock_rate: u128,
    /// One for each client.
    links: Vec<Link>,
}

impl Sim<Single> {
    fn server_ms(&self, at: Time) -> u64 {
        (at.since(Time::ZERO).as_nanos() * self.deployment.clock_rate / 1_000_000_000_000) as u64
    }
}

impl Deployment for Single {
    type Event = NetworkEvent;

    // The longest is above the limit of a waiting lease.
    const TTLS_MS: &[u64] = &[100, 300, 1_000, 12_000];
    const FAMILIES: &[&[ClaimKind]] = FAMILIES;

    fn new(rng: &mut Rng, _: Scenario, _: Duration, names: usize) -> Self {
        Self {
            servers: (0..names).map(|_| Model::default()).collect(),
            clock_rate: rng.pick(&[1_000_000, 1_004_321, 1_010_000]),
            links: Vec::new(),
        }
    }

    fn add_client(sim: &mut Sim<Self>) -> Engine<NoObserver> {
        sim.deployment.links.push(Link::NEW);
        let max_waiters = sim.rng.pick(&[1, 2, usize::MAX]);
        let mut engine = harness::engine(sim.request_timeout, None, max_waiters, 0);
        engine.on_event(
            sim.now,
            0,
            Event::Listening(true),
            &mut TestOutbox::default(),
        );
        engine
    }

    fn client_of(event: &NetworkEvent) -> Option<usize> {
        match *event {
            NetworkEvent::Flush(client) | NetworkEvent::Deliver(client, _) => Some(client),
            NetworkEvent::Arrive(_) => None,
        }
    }

    fn handle(sim: &mut Sim<Self>, event: NetworkEvent) {
        match event {
            NetworkEvent::Flush(client) => sim.flush(client),
            NetworkEvent::Arrive(packet) => sim.arrive(packet),
            NetworkEvent::Deliver(client, event) => sim.deliver(client, event),
        }
    }

    fn take_requests(sim: &mut Sim<Self>, client: usize) {
        sim.take_requests(client);
    }

    fn start_a_fault(sim: &mut Sim<Self>) {
        sim.start_a_fault();
    }

    fn check_servers(sim: &mut Sim<Self>) {
        sim.check_queues_and_keys();
    }

    fn is_covered(sim: &Sim<Self>, user: &User, until: Time) -> bool {
        sim.grant(user)
            .is_some_and(|grant| sim.server_ms(until) < grant.expiry)
    }

    fn may_expire(sim: &Sim<Self>, _: &User) -> bool {
        sim.scenario == Scenario::Chaos
    }

    fn may_vanish(_: &Sim<Self>, user: &User) -> bool {
        user.key_was_deleted()
    }

    fn is_released(sim: &Sim<Self>, user: &User) -> bool {
        sim.grant(user).is_none()
    }

    fn is_empty(sim: &Sim<Self>) -> bool {
        (0..sim.names.len()).all(|name| sim.entries(name).next().is_none())
    }
}
