//! Runs the programs in `examples/` as their users would, against real servers.

#[path = "../databases/mod.rs"]
mod databases;

mod catalog;
mod long_load;
mod postgres_load;
mod program;
mod service;
