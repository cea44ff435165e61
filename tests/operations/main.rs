//! Metrics, and use from synchronous code.

mod bad_recorder;
mod blocking;
mod metrics;
#[path = "../support/mod.rs"]
mod support;
