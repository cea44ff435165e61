//! Seeded property tests on a virtual clock: real engines, a model server, and a network between
//! them that misbehaves. [`promises`] has what is checked after every event.

mod deadline;
mod messages;
mod network;
mod promises;
mod sim;
mod users;
mod wire;

use std::time::Duration;

use fastrand::Rng;

use self::sim::{Sim, Weather};
use crate::protocol::tests::seeds::for_each_seed;

fn up_to(rng: &mut Rng, limit: Duration) -> Duration {
    Duration::from_nanos(rng.u64(..=limit.as_nanos() as u64))
}

#[test]
fn on_a_sound_network_no_lock_stands_idle_while_somebody_waits() {
    for_each_seed(100, |rng| Sim::new(rng, Weather::Calm).run());
}

#[test]
fn leases_and_waiters_ride_out_short_outages() {
    for_each_seed(100, |rng| Sim::new(rng, Weather::Outages).run());
}

#[test]
fn claims_stay_safe_whatever_is_lost_late_repeated_or_paused() {
    for_each_seed(400, |rng| Sim::new(rng, Weather::Storm).run());
}
