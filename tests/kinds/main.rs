//! The read-write lock, the semaphore, the multi-lock, re-entry and `min_hold` on one server.
//!
//! What all kinds do alike on every deployment is in `tests/contract`.

#[path = "../support/mod.rs"]
mod support;

mod kind;

mod multi;
mod owner;
mod redisson;
mod rwlock;
mod semaphore;

mod faults;
mod input;
mod min_hold;
mod namespace;

use leasehold::Error;
use tokio::task::JoinHandle;

use self::support::{Redis, promptly};

/// Starts a task that waits for a lock, and returns once the server has put it in line.
async fn enqueue<T: Send + 'static>(
    redis: &Redis,
    wait: impl Future<Output = T> + Send + 'static,
) -> JoinHandle<T> {
    let ahead = waiters(redis);
    let waiter = tokio::spawn(wait);
    support::eventually("a new waiter", || waiters(redis) > ahead).await;
    waiter
}

/// How many claims wait in line, over all names and kinds.
fn waiters(redis: &Redis) -> usize {
    let count = |queue: &String| redis.query::<usize>(&["ZCOUNT", queue, "(0", "+inf"]);
    redis.keys("*leasehold:*queue:*").iter().map(count).sum()
}

/// The guard of a waiter started by [`enqueue`].
async fn admitted<T>(waiter: JoinHandle<Result<T, Error>>) -> T {
    let outcome = promptly("a waiter's turn", waiter).await;
    outcome.expect("join").expect("lock")
}
