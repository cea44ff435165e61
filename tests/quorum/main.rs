//! Redlock, tested through the public API alone.
//!
//! Most of the time goes on waiting for servers to be old enough to vote, so more threads than cores
//! help: `-- --test-threads=8`.

#[path = "../support/mod.rs"]
mod support;

mod relay;
mod rig;

mod bare_majority;
mod faults;
mod limits;
mod restarts;
mod tokens;
mod twins;
mod waiting;
