//! What drives the engine: the client's thread, its clock, and its logs and metrics.
//!
//! The thread is the client's own, so nothing that the application does to its runtime can delay a
//! renewal or a release. It also keeps every deadline, so the callers' futures need no timer.

mod clock;
mod logger;
mod metrics;
mod spin;
mod telemetry;
mod thread;
mod transport;
mod watchdog;

pub(crate) use self::clock::Clock;
pub(crate) use self::logger::log;
pub(crate) use self::metrics::Metrics;
#[cfg(feature = "cache")]
pub(crate) use self::metrics::report_cache_request;
pub(crate) use self::transport::Transport;
pub(crate) use self::watchdog::{ClaimHandle, Watchdog};
