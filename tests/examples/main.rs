//! Runs the programs in `examples/` as their users would, against real servers.

mod catalog;
mod long_load;
mod postgres;
mod postgres_load;
mod program;
mod service;
