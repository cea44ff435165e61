//! Every kind of claim that has a queue, taken whole, so that one test can run on them all.

use std::time::Duration;

use leasehold::{Client, LockGuard};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::support::{Redis, eventually, promptly};

pub const NAME: &str = "job";
pub const CACHE: &str = "rows";
pub const PERMITS: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Mutex,
    Write,
    Semaphore,
    Redisson,
    Load,
}

pub const KINDS: [Kind; 5] = [
    Kind::Mutex,
    Kind::Write,
    Kind::Semaphore,
    Kind::Redisson,
    Kind::Load,
];

/// Dropping it passes the claim to the next in line. A load does so by failing.
pub enum Held {
    Lock { _guard: LockGuard },
    Load { _fails: oneshot::Sender<()> },
}

impl Kind {
    /// Waits for as long as it takes.
    pub async fn take(self, client: Client, ttl: Duration) -> Held {
        let guard = match self {
            Self::Mutex => client.mutex(NAME).ttl(ttl).lock().await,
            Self::Write => client.rwlock(NAME).ttl(ttl).write().await,
            Self::Semaphore => {
                let semaphore = client.semaphore(NAME, PERMITS).ttl(ttl);
                semaphore.acquire_many(PERMITS).await
            }
            Self::Redisson => client.redisson_lock(NAME).ttl(ttl).lock().await,
            Self::Load => {
                let (began, has_begun) = oneshot::channel();
                let cache = client.cache::<u8>(CACHE).lease_ttl(ttl);
                let loader = async move || {
                    let (_fails, failure) = oneshot::channel();
                    _ = began.send(Held::Load { _fails });
                    failure.await.map(|()| None)
                };
                tokio::spawn(async move { cache.get_or_load(NAME, loader).await });
                return has_begun.await.expect("the loader runs");
            }
        };
        let _guard = guard.expect("lock");
        Held::Lock { _guard }
    }

    /// Takes a claim that is free, or is about to be.
    pub async fn hold(self, client: &Client, ttl: Duration) -> Held {
        promptly(&format!("{self:?}"), self.take(client.clone(), ttl)).await
    }

    /// Returns once the server has put it in line.
    pub async fn enqueue(self, redis: &Redis, client: &Client, ttl: Duration) -> Waiting {
        let ahead = waiters(redis);
        let task = tokio::spawn(self.take(client.clone(), ttl));
        eventually("a new waiter", || waiters(redis) > ahead).await;
        Waiting(self, task)
    }
}

pub struct Waiting(Kind, JoinHandle<Held>);

impl Waiting {
    pub async fn served(self) -> Held {
        let what = format!("the turn of a waiter for {:?}", self.0);
        promptly(&what, self.1).await.expect("join")
    }
}

/// The one queue that the server has.
pub fn queue(redis: &Redis) -> Option<String> {
    redis.keys("leasehold:*queue:*").pop()
}

/// How many entries the queue has, living or dead.
pub fn waiters(redis: &Redis) -> usize {
    queue(redis).map_or(0, |queue| redis.query(&["ZCOUNT", &queue, "(0", "+inf"]))
}
