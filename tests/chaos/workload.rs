//! The ways in which a worker asks for each kind of lock.

use std::time::Duration;

use fastrand::Rng;
use leasehold::testing::{History, Hold};
use leasehold::{Client, Error, MultiGuard, RwLock};
use tokio::time::timeout;

use crate::settings::Kind;

/// In a cluster, they start on three different shards.
const NAMES: [&str; 3] = ["a", "b", "c"];
const NAME: &str = NAMES[0];
const PERMITS: u32 = 3;

impl Kind {
    pub fn names(self) -> &'static [&'static str] {
        match self {
            Self::Multi => &NAMES,
            _ => &NAMES[..1],
        }
    }
}

pub enum Grant {
    /// A mutex, a write guard or all the permits, and the lock to downgrade it on, if any.
    Whole(Hold, Option<RwLock>),
    /// A read guard or some of the permits.
    Part(Hold),
    Names(Hold<MultiGuard>),
}

/// One request for the lock.
pub struct Ask<'a> {
    pub client: &'a Client,
    pub history: &'a History,
    pub who: &'a str,
    pub ttl: Duration,
    pub whole_only: bool,
}

impl Ask<'_> {
    /// `Err(None)` is giving up without an error.
    pub async fn send(self, lock: Kind, rng: &mut Rng) -> Result<Grant, Option<Error>> {
        let Self {
            client,
            history,
            who,
            ttl,
            whole_only,
        } = self;
        let (way, limit) = (rng.u8(..10), Duration::from_micros(rng.u64(..40_000)));
        let whole = whole_only || rng.u8(..3) == 0;
        match lock {
            Kind::Mutex => {
                let lock = client.mutex(NAME).ttl(ttl);
                let guard = one_of(
                    way,
                    limit,
                    lock.try_lock(),
                    lock.lock_timeout(limit),
                    lock.lock(),
                );
                Ok(Grant::Whole(
                    history.exclusive(who, NAME, guard).await?,
                    None,
                ))
            }
            Kind::RwLock if whole => {
                let lock = client.rwlock(NAME).ttl(ttl);
                let guard = one_of(
                    way,
                    limit,
                    lock.try_write(),
                    lock.write_timeout(limit),
                    lock.write(),
                );
                let hold = history.exclusive(who, NAME, guard).await?;
                Ok(Grant::Whole(
                    hold,
                    (!whole_only && rng.bool()).then_some(lock),
                ))
            }
            Kind::RwLock => {
                let lock = client.rwlock(NAME).ttl(ttl);
                let guard = one_of(
                    way,
                    limit,
                    lock.try_read(),
                    lock.read_timeout(limit),
                    lock.read(),
                );
                Ok(Grant::Part(history.shared(who, NAME, guard).await?))
            }
            Kind::Semaphore => {
                let lock = client.semaphore(NAME, PERMITS).ttl(ttl);
                let count = if whole { PERMITS } else { rng.u32(1..PERMITS) };
                let timed = lock.acquire_many_timeout(count, limit);
                let guard = one_of(
                    way,
                    limit,
                    lock.try_acquire_many(count),
                    timed,
                    lock.acquire_many(count),
                );
                let hold = history.permits(who, NAME, count, PERMITS, guard).await?;
                Ok(if whole {
                    Grant::Whole(hold, None)
                } else {
                    Grant::Part(hold)
                })
            }
            Kind::Multi => {
                // In any order, and some twice.
                let mut names = vec![
                    NAMES[rng.usize(..NAMES.len())],
                    NAMES[rng.usize(..NAMES.len())],
                ];
                names.extend(NAMES.iter().filter(|_| whole));
                rng.shuffle(&mut names);
                let lock = client.multi_lock(names).ttl(ttl);
                let guard = one_of(
                    way,
                    limit,
                    lock.try_lock(),
                    lock.lock_timeout(limit),
                    lock.lock(),
                );
                Ok(Grant::Names(history.multi(who, guard).await?))
            }
        }
    }
}

async fn one_of<G>(
    way: u8,
    limit: Duration,
    trying: impl Future<Output = Result<Option<G>, Error>>,
    timed: impl Future<Output = Result<G, Error>>,
    waiting: impl Future<Output = Result<G, Error>>,
) -> Result<G, Option<Error>> {
    match way {
        0 => trying.await?.ok_or(None),
        1 => Ok(timed.await?),
        2 => Ok(timeout(limit, waiting).await.map_err(|_| None)??),
        _ => Ok(waiting.await?),
    }
}
