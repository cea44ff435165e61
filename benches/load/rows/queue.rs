//! A real waiter behind 100,000 waiters or expired holders.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use leasehold::{CacheError, Client, Error, LockGuard};
use tokio::sync::oneshot;

use super::crowd::Crowd;
use crate::calls::until;
use crate::report;
use crate::site::Site;

const CROWD: usize = 100_000;
/// Its hash tag makes that of its helper keys `{0}` too.
const NAME: &str = "{0}";
const CACHE: &str = "rows";
/// For waiters that can all hold at once: the longest that there is, so that all are granted.
const FULL_LEASE: Duration = Duration::from_secs(10);
/// For waiters that the real one has to outlast.
const SHORT_LEASE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Mutex,
    RwLock,
    Semaphore,
    Redisson,
    Load,
}

pub const KINDS: [(&str, Kind); 5] = [
    ("mutex", Kind::Mutex),
    ("rwlock", Kind::RwLock),
    ("semaphore", Kind::Semaphore),
    ("redisson", Kind::Redisson),
    ("load", Kind::Load),
];

#[derive(Clone, Copy, PartialEq)]
pub enum WaiterState {
    /// Its lease is running, and its client listens.
    Living,
    /// Its lease is running, but its client's connection is closed.
    Closed,
    /// Its lease has ended.
    Expired,
}

pub const STATES: [(&str, WaiterState); 3] = [
    ("living", WaiterState::Living),
    ("closed", WaiterState::Closed),
    ("expired", WaiterState::Expired),
];

/// How much of a shared lock to take.
#[derive(Clone, Copy, PartialEq)]
enum Share {
    One,
    All,
}

impl Kind {
    fn is_shared(self) -> bool {
        matches!(self, Self::RwLock | Self::Semaphore)
    }

    fn queue(self) -> String {
        match self {
            Self::Mutex | Self::RwLock | Self::Semaphore => format!("leasehold:queue:{{0}}:{NAME}"),
            Self::Redisson => format!("leasehold:redisson-queue:{{0}}:{NAME}"),
            Self::Load => format!("leasehold:load-queue:{{0}}:{}:{CACHE}:{NAME}", CACHE.len()),
        }
    }

    async fn lock(self, client: &Client, share: Share) -> Result<LockGuard, Error> {
        // Room for the whole crowd and the real waiter.
        let permits = CROWD as u32 + 1;
        let semaphore = client.semaphore(NAME, permits);
        match (self, share) {
            (Self::Mutex, _) => client.mutex(NAME).lock().await,
            (Self::Redisson, _) => client.redisson_lock(NAME).lock().await,
            (Self::RwLock, Share::One) => client.rwlock(NAME).read().await,
            (Self::RwLock, Share::All) => client.rwlock(NAME).write().await,
            (Self::Semaphore, Share::One) => semaphore.acquire().await,
            (Self::Semaphore, Share::All) => semaphore.acquire_many(permits).await,
            (Self::Load, _) => unreachable!("a load has no guard"),
        }
    }

    /// Runs `work` as a holder, and then releases. A load fails, so that it too passes to the next.
    async fn hold<T>(
        self,
        client: &Client,
        share: Share,
        work: impl Future<Output = T>,
    ) -> Result<T> {
        if self != Self::Load {
            let guard = self.lock(client, share).await?;
            let output = work.await;
            guard.release().await?;
            return Ok(output);
        }
        let mut output = None;
        let loader = async || {
            output = Some(work.await);
            Err("the loader gives up")
        };
        let answer = client.cache::<u8>(CACHE).get_or_load(NAME, loader).await;
        match (answer, output) {
            (Err(CacheError::Cache(error)), _) => Err(error.into()),
            (_, Some(output)) => Ok(output),
            (answer, None) => bail!("the loader did not run: {answer:?}"),
        }
    }
}

pub async fn behind_waiters(site: &Site, kind: Kind, state: WaiterState) -> Result<()> {
    let (size, queue) = (site.scaled(CROWD), kind.queue());
    let mut crowd = Crowd::new(site.addrs[0], size)?;
    if state == WaiterState::Living {
        crowd.listen()?;
    }
    let lease = match state {
        WaiterState::Expired => None,
        _ if kind.is_shared() => Some(FULL_LEASE),
        _ => Some(SHORT_LEASE),
    };
    let (held, is_held) = oneshot::channel();
    let holder = kind.hold(&site.second, Share::All, async {
        _ = held.send(());
        until(async || crowd.has_key(&queue)).await?;
        crowd.wait_in(&queue, lease)?;
        // Inspection has a script of its own, which must be short too.
        if kind != Kind::Load {
            let waiting = site.second.status(NAME).await?.waiter_count;
            ensure!(
                lease.is_none() || waiting > 1,
                "the crowd is not in the queue"
            );
        }
        Ok(Instant::now())
    });
    let waiter = async {
        is_held.await?;
        kind.hold(&site.client, Share::One, async { Instant::now() })
            .await
    };
    let (released, served) = tokio::try_join!(async { holder.await? }, waiter)?;
    let figure = format!("From the release until the one behind {size} waiters is served");
    site.report.figure(&figure, report::time(served - released));
    Ok(())
}

pub async fn behind_expired_holders(site: &Site, kind: Kind) -> Result<()> {
    let size = site.scaled(CROWD);
    // The key lives as long as its last holder, so it takes a living one for the dead to pile up.
    let last = kind.lock(&site.second, Share::One).await?;
    Crowd::new(site.addrs[0], size)?.expire_in(NAME)?;
    site.second.status(NAME).await?;
    let began = Instant::now();
    let (guard, ()) = tokio::try_join!(kind.lock(&site.client, Share::All), last.release())?;
    let figure = format!("Until the whole lock is granted, after {size} expired holders");
    site.report.figure(&figure, report::time(began.elapsed()));
    Ok(guard.release().await?)
}
