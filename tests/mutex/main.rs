//! The mutex on one server, tested through the public API alone.
//!
//! The first group of modules holds one promise of `docs/guarantees.md` each. Most of the time goes
//! on waiting for leases, so more threads than cores help: `-- --test-threads=8`.

#[path = "../support/mod.rs"]
mod support;

mod fair;
mod fenced;
mod kept;
mod never_orphaned;
mod only_its_own;
mod plain_answers;
mod tidy;
mod told_first;

mod access;
mod cancellation;
mod connection;
mod garbage;
mod guard;
mod input;
mod local_turns;
mod logging;
mod quick_runs;
mod run;
mod shutdown;
