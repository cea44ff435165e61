//! The simulation on a quorum of three or five servers.

mod faults;
mod link;
mod member;
mod paths;
mod promises;
mod requests;

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;

use self::link::{Link, LinkEvent, LinkId};
use self::member::Member;
use self::requests::ClaimRecord;
use super::coverage::{Coverage, Fault, Path};
use super::deployment::Deployment;
use super::harness::{self, NoObserver};
use super::keys::Name;
use super::runs::run;
use super::server::Server;
use super::sim::{Scenario, Sim};
use super::users::User;
use crate::engine::{Engine, Redlock};
use crate::protocol::tests::seeds::RngExt;
use crate::protocol::{ClaimKind, Id};
use crate::time::Time;

#[test]
fn on_a_sound_quorum_no_lease_is_lost_and_every_waiter_is_served() {
    use Path::*;
    let paths = [
        QuorumGrant,
        Group,
        Batch,
        Renewal,
        Restore,
        LastWaiterServed,
    ];
    run::<Quorum>(
        Scenario::Healthy,
        20,
        &[Fault::FastClock, Fault::SlowClock],
        &paths,
    );
}

#[test]
fn a_dead_frozen_or_slow_minority_loses_no_lease_and_keeps_no_waiter_out() {
    use Path::*;
    let paths = [
        GrantWithServerDown,
        Renewal,
        SplitVote,
        Restore,
        YoungRefusal,
        Ping,
        LastWaiterServed,
    ];
    let faults = [Fault::RestartEmpty, Fault::FrozenServer, Fault::SlowServer];
    run::<Quorum>(Scenario::MinorityDown, 30, &faults, &paths);
}

#[test]
fn claims_on_a_quorum_stay_safe_whatever_is_lost_late_restarted_or_listed_twice() {
    use Path::*;
    let paths = [
        QuorumGrant,
        GroupLoss,
        Batch,
        Renewal,
        SplitVote,
        Restore,
        RefusedRestore,
        YoungRefusal,
        LateRequest,
        DuplicateVote,
        DuplicateRenewal,
        Reconnect,
        Ping,
        LeaseOnRestartedServer,
        LostLease,
    ];
    let mut faults = Fault::ALL.to_vec();
    faults.retain(|fault| {
        use Fault::*;
        !matches!(
            fault,
            LostMessage | DuplicateMessage | LostSubscription | DeletedKey
        )
    });
    run::<Quorum>(Scenario::Chaos, 150, &faults, &paths);
}

pub(super) struct Quorum {
    servers: Vec<Member>,
    /// The server that each address leads to now.
    addresses: Vec<usize>,
    /// For each client, one for each address.
    links: Vec<Vec<Link>>,
    max_ttl: Duration,
    claims: BTreeMap<Id, ClaimRecord>,
    /// The highest that each name has granted.
    last_tokens: Vec<u64>,
    /// Since when each name has been free with somebody waiting for it.
    idle_since: Vec<Option<Time>>,
    /// The last number given to a packet, a connection or a server process.
    serial: u64,
}

impl Quorum {
    fn majority(&self) -> usize {
        self.servers.len() / 2 + 1
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }
}

impl Deployment for Quorum {
    type Event = (LinkId, LinkEvent);

    // Waiters try again every 100 ms whatever the TTL, so a longer one only makes a run slow.
    const TTLS_MS: &[u64] = &[100, 300, 300, 1_000];
    const FAMILIES: &[&[ClaimKind]] = &[&[ClaimKind::Mutex]];
    const HAS_QUEUES: bool = false;

    fn new(rng: &mut Rng, ttl: Duration, names: &[Name], coverage: &mut Coverage) -> Self {
        let size = rng.pick(&[3, 5]);
        Self {
            servers: (0..size)
                .map(|index| Member::new(Server::new(rng, names, coverage), index as u64))
                .collect(),
            addresses: (0..size).collect(),
            links: Vec::new(),
            max_ttl: ttl * 3,
            claims: BTreeMap::new(),
            last_tokens: vec![0; names.len()],
            idle_since: vec![None; names.len()],
            serial: size as u64,
        }
    }

    fn servers(&self) -> impl Iterator<Item = &Server> {
        self.servers.iter().map(|member| &member.server)
    }

    fn add_client(sim: &mut Sim<Self>) -> Engine<NoObserver> {
        let quorum = &mut sim.deployment;
        let addresses = 0..quorum.addresses.len();
        quorum
            .links
            .push(addresses.clone().map(|_| Link::NEW).collect());
        let addresses = addresses.map(|index| format!("server-{index}")).collect();
        let redlock = Redlock::new(addresses, quorum.max_ttl, 0).unwrap();
        let max_waiters = sim.rng.pick(&[1, usize::MAX]);
        let (timeout, seed) = (sim.request_timeout, sim.rng.u64(..));
        Engine::new(harness::options(timeout, Some(redlock), max_waiters, seed))
    }

    fn client_of((link, event): &Self::Event) -> Option<usize> {
        (!matches!(event, LinkEvent::Arrive(_))).then_some(link.client)
    }

    fn handle(sim: &mut Sim<Self>, (link, event): Self::Event) {
        sim.on_link_event(link, event);
    }

    fn take_requests(sim: &mut Sim<Self>, client: usize) {
        sim.take_requests(client);
    }

    fn start_a_fault(sim: &mut Sim<Self>) {
        sim.start_a_fault();
    }

    fn check_servers(sim: &mut Sim<Self>) {
        sim.check_no_orphans();
        sim.check_no_lock_stands_idle();
        sim.note_leases();
    }

    fn is_covered(sim: &Sim<Self>, user: &User, until: Time) -> bool {
        let quorum = &sim.deployment;
        let blocks = |it: &&Member| it.has_key(user, until) || !it.votes(until, quorum.max_ttl);
        quorum.servers.iter().filter(blocks).count() >= quorum.majority()
    }

    fn may_expire(sim: &Sim<Self>, user: &User) -> bool {
        sim.may_lose(user)
    }

    fn may_vanish(sim: &Sim<Self>, user: &User) -> bool {
        let quorum = &sim.deployment;
        let missing = quorum.claims[&user.owner.id].found_missing.len();
        sim.may_lose(user) && quorum.servers.len() - missing < quorum.majority()
    }

    fn is_released(sim: &Sim<Self>, user: &User) -> bool {
        let servers = sim.deployment.servers.iter().enumerate();
        let left =
            servers.filter(|(i, it)| it.has_key(user, sim.now) && sim.can_remove_key(user, *i));
        left.count() < sim.deployment.majority()
    }

    fn is_empty(sim: &Sim<Self>) -> bool {
        (sim.deployment.servers.iter()).all(|server| server.grants(sim.now).next().is_none())
    }

    fn on_grant(sim: &mut Sim<Self>, id: Id, token: u64) {
        sim.check_token(id, token);
        sim.note_grant();
    }

    fn serves_every_waiter(scenario: Scenario) -> bool {
        scenario != Scenario::Chaos
    }

    fn max_ttl(&self) -> Duration {
        self.max_ttl
    }

    fn is_misconfigured(&self) -> bool {
        self.servers.iter().any(|server| server.was_misrouted)
    }
}
