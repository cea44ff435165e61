//! Seeded property tests on a virtual clock: real engines, stores that run the real scripts, and a
//! network between them that misbehaves.
//!
//! [`sim`] has the clock and the clients, [`users`] the callers, and [`promises`] what is checked
//! after every event, against what [`keys`] reads from each [`server`]. [`single`] and [`quorum`]
//! each add their network, faults, checks and tests. [`search`] tries every order instead.

mod batches;
mod compound;
mod coverage;
mod deadline;
mod deployment;
mod guarded;
mod harness;
mod keys;
mod kinds;
mod lines;
mod messages;
mod promises;
mod quorum;
mod runs;
mod search;
mod server;
mod sim;
mod single;
mod users;
mod wire;

use std::time::Duration;

use fastrand::Rng;

fn up_to(rng: &mut Rng, limit: Duration) -> Duration {
    Duration::from_nanos(rng.u64(..=limit.as_nanos() as u64))
}
