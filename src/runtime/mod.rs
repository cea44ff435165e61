//! What drives the engine: the client's thread, its clock, and its logs and metrics.
//!
//! The thread is the client's own, so nothing that the application does to its runtime can delay a
//! renewal or a release. It also keeps every deadline, so the callers' futures need no timer.
//! It runs none of the application's code, which could block or panic.
//!
//! A client on tokio's clock is the exception: it is a task of the application's runtime.

mod clock;
#[cfg(feature = "metrics")]
mod descriptions;
mod doze;
mod driver;
mod intake;
mod listeners;
mod logger;
mod metrics;
mod pool;
#[cfg(feature = "metrics")]
mod samples;
mod shortcut;
mod state;
mod telemetry;
mod thread;
mod transport;
mod wakers;
mod watchdog;
mod watched;

pub(crate) use self::clock::{Clock, is_tokio_paused};
pub(crate) use self::listeners::Topic;
pub(crate) use self::logger::log;
pub(crate) use self::metrics::Metrics;
pub(crate) use self::pool::contain;
pub(crate) use self::state::ThreadState;
pub(crate) use self::transport::Transport;
pub(crate) use self::wakers::KnownExecutor;
pub(crate) use self::watchdog::{ClaimHandle, Listening, Watchdog};
pub(crate) use self::watched::Watched;
