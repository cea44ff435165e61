//! What the simulation needs to know of the servers and the network that the engines run against.

use std::fmt::Debug;
use std::time::Duration;

use fastrand::Rng;

use super::coverage::Coverage;
use super::harness::NoObserver;
use super::keys::Name;
use super::server::Server;
use super::sim::{Scenario, Sim};
use super::users::User;
use crate::engine::Engine;
use crate::protocol::{ClaimKind, Id, Op, Response};
use crate::time::Time;

pub(super) trait Deployment: Sized {
    /// Something that happens on the network.
    type Event: Clone + Debug;

    /// A run takes one of these as its shortest TTL.
    const TTLS_MS: &[u64];
    /// A name takes one of these as its kinds of lock.
    const FAMILIES: &[&[ClaimKind]];
    const HAS_QUEUES: bool;

    fn new(rng: &mut Rng, ttl: Duration, names: &[Name], coverage: &mut Coverage) -> Self;

    fn servers(&self) -> impl Iterator<Item = &Server>;

    /// Makes the next client's links, and gives its engine.
    fn add_client(sim: &mut Sim<Self>) -> Engine<NoObserver>;

    /// The client in which the event happens, so that it has to wait while that is paused.
    fn client_of(event: &Self::Event) -> Option<usize>;

    fn handle(sim: &mut Sim<Self>, event: Self::Event);

    /// Sees to what an engine has put in its outbox in one step.
    fn take_requests(sim: &mut Sim<Self>, client: usize);

    fn start_a_fault(sim: &mut Sim<Self>);

    /// Does something that involves this holder's lease, other than ending it.
    fn use_lease(_sim: &mut Sim<Self>, _id: Id) {}

    /// What this holder sends in place of a plain release.
    fn last_write(_sim: &mut Sim<Self>, _id: Id) -> Option<Op> {
        None
    }

    /// The deployment's own checks, made after every event.
    fn check_servers(sim: &mut Sim<Self>);

    /// Whether the servers keep every rival of this holder out `until` then.
    fn is_covered(sim: &Sim<Self>, user: &User, until: Time) -> bool;

    fn may_expire(sim: &Sim<Self>, user: &User) -> bool;

    /// Whether a fault may have kept its client from the server since it called.
    fn was_disturbed(_sim: &Sim<Self>, _user: &User) -> bool {
        true
    }

    fn may_vanish(sim: &Sim<Self>, user: &User) -> bool;

    fn is_released(sim: &Sim<Self>, user: &User) -> bool;

    /// Whether the servers have nothing left that has a TTL.
    fn is_empty(sim: &Sim<Self>) -> bool;

    fn on_grant(_sim: &mut Sim<Self>, _id: Id, _token: u64) {}

    fn on_unneeded(_sim: &mut Sim<Self>, id: Id, reply: &Response) {
        panic!("{id} is answered {reply:?}");
    }

    /// If so, callers with no timeout do not leave at the end of a run until they have had the lock.
    fn serves_every_waiter(_scenario: Scenario) -> bool {
        false
    }

    fn max_ttl(&self) -> Duration {
        Duration::MAX
    }

    /// Whether a client has had cause to blame its URL.
    fn is_misconfigured(&self) -> bool {
        false
    }
}
