//! The simulation on one primary.

mod cache;
mod faults;
mod grants;
mod guarded;
mod network;
mod promises;
mod subscriptions;

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;

use self::cache::Row;
use self::guarded::GuardedCall;
use self::network::{Link, NetworkEvent};
use super::coverage::{Coverage, Fault, Path};
use super::deployment::Deployment;
use super::harness::{self, NoObserver, TestOutbox};
use super::keys::Name;
use super::kinds::FAMILIES;
use super::runs::run;
use super::server::Server;
use super::sim::{Scenario, Sim};
use super::users::User;
use crate::engine::Engine;
use crate::protocol::tests::seeds::RngExt;
use crate::protocol::{ClaimKind, Event, Id, Op, Response};
use crate::time::Time;

const EVERY_KIND: &[Path] = {
    use Path::*;
    &[
        MutexGrant,
        ReadGrant,
        WriteGrant,
        Downgrade,
        SemaphoreGrant,
        RedissonGrant,
        LoadGrant,
        LocalTurn,
        PlaceLeft,
        Group,
        Batch,
        Handoff,
        Announcement,
        LoadStored,
        LoadUnneeded,
        LoadOvertaken,
        GuardedOk,
        GuardedFailed,
    ]
};

#[test]
fn on_a_sound_network_no_lock_stands_idle_while_somebody_waits() {
    use Fault::*;
    let faults = [ClientDeath, ClientShutdown, FastClock, SlowClock];
    run::<Single>(Scenario::Healthy, 100, &faults, EVERY_KIND);
}

#[test]
fn leases_and_waiters_ride_out_short_outages() {
    use Fault::*;
    let faults = [CutOff, LostSubscription, RestartWithData];
    run::<Single>(Scenario::ShortOutages, 100, &faults, EVERY_KIND);
}

#[test]
fn claims_stay_safe_whatever_is_lost_late_repeated_or_paused() {
    use {Fault::*, Path::*};
    let of_a_quorum = [RestartFromSnapshot, FrozenServer, SlowServer, Misrouting];
    let mut faults = Fault::ALL.to_vec();
    faults.retain(|fault| !of_a_quorum.contains(fault));
    let paths = [
        GroupLoss,
        SetAside,
        GuardedResolved,
        GuardedRetried,
        GuardedUnknown,
        GuardedRefused,
        GuardedVoided,
    ];
    run::<Single>(
        Scenario::Chaos,
        400,
        &faults,
        &[EVERY_KIND, &paths].concat(),
    );
}

pub(super) struct Single {
    server: Server,
    /// Counts the server's processes.
    process: u64,
    down_until: Time,
    /// One for each client.
    links: Vec<Link>,
    /// The highest that each name has granted.
    last_tokens: Vec<u64>,
    /// For each name, though only one that is a cache's entry uses it.
    rows: Vec<Row>,
    calls: BTreeMap<Id, GuardedCall>,
    /// What the list that guarded commands write to had when it was last read.
    ledger: Vec<String>,
}

impl Deployment for Single {
    type Event = NetworkEvent;

    // The longest is above the limit of a waiting lease.
    const TTLS_MS: &[u64] = &[100, 300, 1_000, 12_000];
    const FAMILIES: &[&[ClaimKind]] = FAMILIES;
    const HAS_QUEUES: bool = true;

    fn new(rng: &mut Rng, _: Duration, names: &[Name], coverage: &mut Coverage) -> Self {
        Self {
            server: Server::new(rng, names, coverage),
            process: 0,
            down_until: Time::ZERO,
            links: Vec::new(),
            last_tokens: vec![0; names.len()],
            rows: names.iter().map(|_| Row::default()).collect(),
            calls: BTreeMap::new(),
            ledger: Vec::new(),
        }
    }

    fn servers(&self) -> impl Iterator<Item = &Server> {
        [&self.server].into_iter()
    }

    fn add_client(sim: &mut Sim<Self>) -> Engine<NoObserver> {
        let (client, down_until) = (sim.deployment.links.len(), sim.deployment.down_until);
        sim.deployment.links.push(Link::new(down_until));
        let max_waiters = sim.rng.pick(&[1, 2, usize::MAX]);
        let mut engine = Engine::new(harness::options(sim.request_timeout, None, max_waiters, 0));
        if sim.now < down_until {
            sim.plan(down_until, NetworkEvent::Subscribe(client));
        } else {
            sim.subscribe_to_inbox(client);
            let outbox = &mut TestOutbox::default();
            engine.on_events(sim.now, 0, [Event::Listening(true)], outbox);
        }
        engine
    }

    fn client_of(event: &NetworkEvent) -> Option<usize> {
        use NetworkEvent::*;
        match *event {
            Flush(client) | Subscribe(client) | Deliver(client, _) => Some(client),
            Arrive(_) => None,
        }
    }

    fn handle(sim: &mut Sim<Self>, event: NetworkEvent) {
        match event {
            NetworkEvent::Flush(client) => sim.flush(client),
            NetworkEvent::Subscribe(client) => sim.subscribe(client),
            NetworkEvent::Arrive(packet) => sim.arrive(packet),
            NetworkEvent::Deliver(client, event) => sim.deliver(client, event),
        }
    }

    fn take_requests(sim: &mut Sim<Self>, client: usize) {
        sim.collect_guarded_answers();
        sim.collect_invalidations();
        sim.follow_subscriptions(client);
        sim.take_requests(client);
    }

    fn start_a_fault(sim: &mut Sim<Self>) {
        sim.start_a_fault();
    }

    fn use_lease(sim: &mut Sim<Self>, id: Id) {
        match sim.users[&id].options.lock.kind {
            ClaimKind::Load => sim.invalidate(sim.users[&id].name),
            _ => sim.call_guarded(id),
        }
    }

    fn last_write(sim: &mut Sim<Self>, id: Id) -> Option<Op> {
        sim.store_of_load(id)
    }

    fn check_servers(sim: &mut Sim<Self>) {
        sim.check_queues_and_keys();
    }

    fn is_covered(sim: &Sim<Self>, user: &User, until: Time) -> bool {
        sim.has_grant(user, until)
    }

    /// P1: only to a fault that leaves no time for a renewal before the deadline.
    fn may_expire(sim: &Sim<Self>, user: &User) -> bool {
        let deadline = user.deadline().unwrap().renew_by();
        sim.scenario == Scenario::Chaos && sim.disturbed_until(user) + sim.slack() >= deadline
    }

    /// It may have been held back behind another claim of its client.
    fn was_disturbed(sim: &Sim<Self>, user: &User) -> bool {
        let mut users = sim.users.values();
        users.any(|it| {
            it.owner.client == user.owner.client
                && sim.disturbed_until(it) + sim.slack() >= user.started
        })
    }

    fn may_vanish(_: &Sim<Self>, user: &User) -> bool {
        user.key_was_deleted()
    }

    fn is_released(sim: &Sim<Self>, user: &User) -> bool {
        let has_passed = sim.heir_of(user.known_as) != user.owner.id;
        has_passed || !sim.has_grant(user, Time::ZERO) && !sim.has_yet_to_store(user)
    }

    fn is_empty(sim: &Sim<Self>) -> bool {
        (0..sim.names.len()).all(|name| sim.entries(name).next().is_none())
    }

    fn on_grant(sim: &mut Sim<Self>, id: Id, token: u64) {
        sim.check_token_of_turn(id, token);
        sim.begin_load(id);
    }

    fn on_unneeded(sim: &mut Sim<Self>, id: Id, reply: &Response) {
        sim.check_entry_found(id, reply);
    }
}
