//! The other work that a worker's process gives its client: a cache flood or a crowd of waiters.
//!
//! It has a thread and a runtime of its own, and shares only the client with the worker's loop.

use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use leasehold::{Cache, Client, Codec, Error, ErrorKind, LockGuard};
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;
use tokio::time::{Instant, interval, sleep};

use crate::TTL;
use crate::register::Register;
use crate::settings::Layout;
use crate::worker::{Brief, keep, tolerate};

/// How long a load lasts. A lease of [`SIDE_TTL`] needs several renewals to get through it.
pub const LOAD_LASTS: Duration = Duration::from_secs(3);
/// Long enough that a busy machine's stalls seldom excuse a loss, as they do with [`TTL`].
const SIDE_TTL: Duration = Duration::from_secs(2);
/// Puts every key in the slot of the workers' lock, and so on its link.
const TAG: &str = "{a}";
/// Reads of one key are shared, so it takes many keys to fill a link.
const KEYS: usize = 128;
const VALUE_BYTES: usize = 25_000;
/// 5 MB a second.
const FLOOD_INTERVAL: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Load {
    /// Only the lock that every worker holds on the side.
    Idle,
    /// Reads of the cache. One call in ten is a write, or else nine are.
    Flood { mostly_writes: bool },
    /// Waiters for a mutex. Half of them time out, and then the rest are served.
    Waiters,
    /// Readers, who are all let in by one release.
    Readers,
}

/// How far a worker is with its load.
#[derive(Clone, Copy, Debug)]
pub enum Stage {
    /// It holds its locks, and waits for the start.
    Ready,
    /// It makes no more calls.
    Over,
    Answered,
}

/// Carries out the run's orders until there are no more.
#[tokio::main(flavor = "current_thread")]
pub async fn serve(brief: &Brief, client: &Client) -> Result<()> {
    let mut register = Register::connect(&brief.register)?;
    let mut rng = Rng::with_seed(brief.seed);
    let ttl = match brief.scenario.layout {
        // Its `max_ttl`.
        Layout::Quorum => TTL,
        _ => SIDE_TTL,
    };
    while let Some(load) = register.next_load(brief.index)? {
        let name = |what| format!("{TAG}{what}:{}", brief.index);
        let side = client.mutex(name("side")).ttl(ttl);
        let crowded = name("crowded");
        let mut calls = Calls {
            brief,
            running: JoinSet::new(),
        };
        let cache = client
            .cache_with_codec("flood", Bytes)
            .ttl(Duration::from_secs(60));
        let (mutex, rwlock) = (client.mutex(&crowded), client.rwlock(&crowded));
        let (mutex, rwlock) = (mutex.ttl(ttl), rwlock.ttl(ttl));
        let blocker = match load {
            Load::Idle => None,
            Load::Flood { .. } => calls.fill(&cache).await.map(|()| None)?,
            Load::Waiters => Some(insist(brief, || mutex.lock()).await?),
            Load::Readers => Some(insist(brief, || rwlock.write()).await?),
        };
        let side = insist(brief, || side.lock()).await?;
        register.reach(Stage::Ready)?;
        register.wait_for_start(brief.index)?;

        let work = async {
            for _ in 0..blocker.as_ref().map_or(0, |_| brief.crowd) {
                let (mutex, rwlock) = (mutex.clone(), rwlock.clone());
                let limit = LOAD_LASTS.mul_f64(rng.f64());
                calls.running.spawn(async move {
                    match load {
                        Load::Readers => rwlock.read_timeout(LOAD_LASTS).await.map(drop),
                        _ => mutex.lock_timeout(limit).await.map(drop),
                    }
                });
            }
            if let Some(blocker) = blocker {
                keep(brief, ttl, blocker.lost(), sleep(LOAD_LASTS / 2)).await?;
            }
            if let Load::Flood { mostly_writes } = load {
                calls.flood(&cache, mostly_writes, &mut rng).await;
            }
            anyhow::Ok(())
        };
        let work = async { tokio::join!(work, sleep(LOAD_LASTS)).0 };
        keep(brief, ttl, side.lost(), work).await??;
        drop(side);
        register.reach(Stage::Over)?;
        calls.finish().await?;
        register.reach(Stage::Answered)?;
    }
    Ok(())
}

/// On a starved machine even a free lock can fail to come in time.
async fn insist<F>(brief: &Brief, lock: impl Fn() -> F) -> Result<LockGuard>
where
    F: Future<Output = Result<LockGuard, Error>>,
{
    loop {
        match lock().await {
            Ok(guard) => return Ok(guard),
            Err(error) => tolerate(brief, error)?,
        }
    }
}

/// In a debug build, JSON would fill a core before it filled the link.
struct Bytes;

type CodecError = Box<dyn std::error::Error + Send + Sync>;

impl Codec<Vec<u8>> for Bytes {
    fn encode(&self, value: &Vec<u8>) -> Result<Vec<u8>, CodecError> {
        Ok(value.clone())
    }

    fn decode(&self, bytes: &[u8]) -> Result<Vec<u8>, CodecError> {
        Ok(bytes.to_vec())
    }
}

struct Calls<'a> {
    brief: &'a Brief,
    running: JoinSet<Result<(), Error>>,
}

impl Calls<'_> {
    async fn fill(&self, cache: &Cache<Vec<u8>>) -> Result<()> {
        let value = vec![b'x'; VALUE_BYTES];
        for key in 0..KEYS {
            let stored = cache.insert(&format!("{TAG}{key}"), &value).await;
            stored.or_else(|error| tolerate(self.brief, error))?;
        }
        Ok(())
    }

    /// Makes calls at a fixed rate, whether or not the earlier ones have been answered.
    async fn flood(&mut self, cache: &Cache<Vec<u8>>, mostly_writes: bool, rng: &mut Rng) {
        let (end, mut ticks) = (Instant::now() + LOAD_LASTS, interval(FLOOD_INTERVAL));
        while ticks.tick().await < end {
            let (cache, key) = (cache.clone(), format!("{TAG}{}", rng.usize(..KEYS)));
            let writes = mostly_writes == (rng.u8(..10) > 0);
            self.running.spawn(async move {
                if writes {
                    cache.insert(&key, &vec![b'x'; VALUE_BYTES]).await
                } else {
                    cache.get(&key).await.map(drop)
                }
            });
        }
    }

    async fn finish(self) -> Result<()> {
        let outcomes = self.running.join_all().await.into_iter();
        outcomes
            .filter_map(Result::err)
            .filter(|error| error.kind() != ErrorKind::Timeout)
            .try_for_each(|error| tolerate(self.brief, error))
    }
}
