//! One engine, with the test in place of the server.
//!
//! These are the orders of events that are too rare for the simulation to be relied on, and what
//! it does not look at: exact times, the causes of errors, and what is reported.

mod acquiring;
mod guarded;
mod holding;
mod leases;
mod lines;
mod messages;
mod options;
mod queries;
mod quorum;
mod releasing;
mod rig;
mod turn_waiters;
mod turns;
