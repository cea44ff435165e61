//! As much of Redis as the scripts and common guarded commands need. It has no I/O and no clock.
//!
//! A [`Store`] is plain data, so a simulation can copy and compare it. An [`Interpreter`] runs
//! commands on one, and keeps nothing between them but compiled scripts.

mod args;
mod collections;
mod commands;
mod frame;
mod glob;
mod keys;
mod lua;
mod server;
mod sorted_sets;
mod state;
mod strings;
#[cfg(all(test, unix))]
mod tests;

pub(crate) use self::frame::Frame;
pub(crate) use self::lua::Interpreter;
pub(crate) use self::state::{SessionId, Store};
