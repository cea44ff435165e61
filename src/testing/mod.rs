#![doc = include_str!("../../docs/testing.md")]

mod cluster;
mod group;
mod history;
mod holder;
mod port;
mod process;
mod program;
mod proxy;
mod quorum;
mod revoke;
mod sentinel;
mod server;
mod throttle;

pub use cluster::{Cluster, SlotMove};
pub use history::{Fault, History, Hold, Summary, Violation};
pub use holder::Holder;
pub use program::Program;
pub use proxy::Proxy;
pub use quorum::Quorum;
pub use revoke::revoke;
pub use sentinel::Sentinel;
pub use server::Server;
