//! Metrics, and use from synchronous code.

mod blocking;
mod metrics;
#[path = "../support/mod.rs"]
mod support;
