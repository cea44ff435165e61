//! Real servers and real faults, for testing code that takes locks.

mod port;
mod process;
mod proxy;
mod server;

pub use proxy::Proxy;
pub use server::Server;
