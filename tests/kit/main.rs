//! Tests of `leasehold::testing` itself: the other tests are only as good as their faults.

#[path = "../support/ps.rs"]
mod ps;

mod history;
mod holder;
mod proxy;
mod server;

use std::time::Duration;

/// Far longer than anything takes that is going to happen at all.
const PATIENCE: Duration = Duration::from_secs(30);
/// How long to watch for something that must not happen.
const A_WHILE: Duration = Duration::from_millis(200);
