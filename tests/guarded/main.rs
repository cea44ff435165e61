//! Redis commands that run only under a grant.

#[path = "../support/mod.rs"]
mod support;

mod commands;
mod deployments;
mod grant;
mod input;
mod load;
mod once;
mod relay;

use leasehold::{Error, LockGuard, Reply};

const NO_ARGUMENTS: [&str; 0] = [];

fn bytes(text: &str) -> Reply {
    Reply::Bytes(text.into())
}

async fn count(guard: &LockGuard, key: &str) -> Result<Vec<Reply>, Error> {
    let increment = guard.guarded().command("INCR", key, NO_ARGUMENTS);
    increment.run().await
}
