//! Seeded property tests on a virtual clock: real engines, stores that run the real scripts, and a
//! network between them that misbehaves.
//!
//! [`sim`] has the clock and the clients, [`users`] the callers, and [`promises`] what is checked
//! after every event, against what [`keys`] reads from each [`server`]. [`single`] and [`quorum`]
//! each add their network, faults, checks and tests. [`search`] tries every order instead, and
//! [`cases`] has single orders of events, written out.

mod batches;
mod cases;
mod compound;
mod coverage;
mod deadline;
mod deployment;
mod harness;
mod keys;
mod kinds;
mod promises;
mod quorum;
mod runs;
mod search;
mod server;
mod sim;
mod single;
mod turns;
mod users;

use std::time::Duration;

use fastrand::Rng;

fn up_to(rng: &mut Rng, limit: Duration) -> Duration {
    Duration::from_nanos(rng.u64(..=limit.as_nanos() as u64))
}
