//! Seeded property tests on a virtual clock: real engines, model servers, and a network between
//! them that misbehaves.
//!
//! [`sim`] has the clock and the clients, [`users`] the callers, and [`promises`] what is checked
//! after every event. [`single`] and [`quorum`] each add their servers, network, checks and tests.

mod deadline;
mod deployment;
mod guarded;
mod harness;
mod lines;
mod messages;
mod promises;
mod quorum;
mod search;
mod sim;
mod single;
mod users;
mod wire;

use std::time::Duration;

use fastrand::Rng;

fn up_to(rng: &mut Rng, limit: Duration) -> Duration {
    Duration::from_nanos(rng.u64(..=limit.as_nanos() as u64))
}
