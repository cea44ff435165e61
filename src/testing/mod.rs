#![doc = include_str!("../../docs/testing.md")]

mod history;
mod holder;
mod port;
mod process;
mod program;
mod proxy;
mod revoke;
mod server;

pub use history::{Fault, History, Hold, Summary, Violation};
pub use holder::Holder;
pub use program::Program;
pub use proxy::Proxy;
pub use revoke::revoke;
pub use server::Server;
