//! One call's way to its value: read, then follow a load or lead one.

use std::any::Any;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use super::codec::BoxError;
use super::flights::{Flights, Follower, Leader, Role};
use super::{Cache, CacheError};
use crate::clock::Time;
use crate::protocol::{CacheOp, Draft, Entry, Fault, Key, Kind, Lock, Op, Reply};
use crate::watchdog::{Hold, Spec, Verdict, Wait};
use crate::{Error, ErrorKind};

/// What all the caches of one client have under way.
#[derive(Clone, Default)]
pub(crate) struct UnderWay {
    reads: Arc<Flights<Result<Option<Entry>, Error>>>,
    loads: Arc<Flights<Shared>>,
    /// Nobody waits for these: they only keep a second task from being spawned.
    pub(super) refreshes: Arc<Flights<()>>,
}

/// What the leader of a load gives its followers. Each decodes for itself, so values need not be
/// `Clone`.
#[derive(Clone)]
enum Shared {
    Loaded(Option<Arc<[u8]>>),
    Found(Entry),
    LoaderFailed(Arc<dyn Any + Send + Sync>),
    Failed(Error),
}

/// A value, or with `None` the knowledge that there is no such row.
type Row<T> = Option<T>;

pub(super) enum Cached<T> {
    Fresh(Row<T>),
    Stale(Row<T>),
    Missing,
}

pub(super) struct Lookup<'a, T> {
    cache: &'a Cache<T>,
    pub(super) key: Key,
    began: Time,
}

impl<'a, T: 'static> Lookup<'a, T> {
    pub(super) fn new(cache: &'a Cache<T>, key: &str) -> Result<Self, Error> {
        let name = &cache.settings.name;
        let about = |error: Error| error.about_entry(&name.chars().take(40).collect::<String>());
        cache.settings.check(key).map_err(about)?;
        Ok(Self {
            cache,
            key: cache.client.space.entry(name, key),
            began: Time::now(),
        })
    }

    /// Looks in the cache, sharing the request with others who ask at the same time.
    pub(super) async fn read(&self) -> Result<Cached<T>, Error> {
        let mut judge = !self.cache.settings.stale_for.is_zero();
        loop {
            let (entry, leads) = match self.cache.client.caches.reads.join(&self.key) {
                Role::Follower(follower) => match follower.result(self.began).await {
                    Some(entry) => (entry?, false),
                    None => continue,
                },
                Role::Leader(leader) => {
                    let (key, asked) = (self.key.clone(), Time::now());
                    let entry = match self.ask(CacheOp::Read { key, judge }).await {
                        Ok(Reply::Entry(entry)) => Ok(entry),
                        Ok(_) => Err(Fault::nonsense().error),
                        Err(error) => Err(error),
                    };
                    let current_at = if entry.is_ok() { asked } else { Time::NEVER };
                    leader.share(entry.clone(), current_at);
                    (entry?, true)
                }
            };
            let Some(entry) = entry else {
                return Ok(Cached::Missing);
            };
            match (self.decode(entry.value()), entry.is_fresh()) {
                // It was written by a cache that keeps stale entries.
                (Ok(_), None) => judge = true,
                (Ok(row), Some(true)) => return Ok(Cached::Fresh(row)),
                (Ok(row), Some(false)) => return Ok(Cached::Stale(row)),
                (Err(error), _) => {
                    if leads {
                        Box::pin(self.evict(entry, error)).await?;
                    }
                    return Ok(Cached::Missing);
                }
            }
        }
    }

    /// Follows the load that this process has under way, which spares the server a read.
    pub(super) async fn follow_any<E>(&self) -> Result<Option<Row<T>>, CacheError<E>>
    where
        E: Send + Sync + 'static,
    {
        match self.cache.client.caches.loads.follow(&self.key) {
            Some(follower) => Box::pin(self.follow(follower)).await,
            None => Ok(None),
        }
    }

    /// Gets a fresh value from whoever loads it, or else from `loader`. With `outage`, the server
    /// has just been found unavailable.
    pub(super) async fn load<E, Fut>(
        &self,
        loader: impl FnOnce() -> Fut,
        outage: bool,
    ) -> Result<Row<T>, CacheError<E>>
    where
        Fut: Future<Output = Result<Row<T>, E>>,
        E: Send + Sync + 'static,
    {
        loop {
            let leader = match self.cache.client.caches.loads.join(&self.key) {
                Role::Leader(leader) => leader,
                Role::Follower(follower) => match self.follow(follower).await? {
                    Some(row) => return Ok(row),
                    None => continue,
                },
            };
            if outage {
                return self.lead(leader, None, loader).await;
            }
            match self.claim().await {
                Ok(Verdict::Granted(hold)) => return self.lead(leader, Some(hold), loader).await,
                Ok(Verdict::Cached { entry, sent }) => match self.decode(entry.value()) {
                    Ok(row) => {
                        leader.share(Shared::Found(entry), sent);
                        return Ok(row);
                    }
                    Err(error) => self.evict(entry, error).await?,
                },
                Ok(Verdict::Busy) => return Err(self.waited_too_long().into()),
                Err(error) if self.cache.falls_back(&error) => {
                    return self.lead(leader, None, loader).await;
                }
                Err(error) => {
                    leader.share(Shared::Failed(error.clone()), Time::NEVER);
                    return Err(error.into());
                }
            }
        }
    }

    pub(super) async fn put(&self, draft: Draft) -> Result<(), Error> {
        let key = self.key.clone();
        self.ask(CacheOp::Put { key, draft }).await.map(drop)
    }

    /// Encodes a row, and makes sure that it decodes again: one that does not would be loaded anew
    /// by every caller.
    pub(super) fn draft(&self, row: Option<&T>) -> Result<Draft, Error> {
        let codec = &self.cache.codec;
        let encode = |value| {
            let bytes = codec.encode(value)?;
            codec.decode(&bytes).map(|_| bytes)
        };
        let bytes = row.map(encode).transpose().map_err(|error| {
            let cause = format!("the value does not survive its codec: {error}");
            Error::invalid(cause, "change the value's type or the codec").caused_by(error)
        });
        let draft = bytes.and_then(|bytes| self.cache.settings.draft(bytes));
        draft.map_err(|error| self.about(error))
    }

    async fn claim(&self) -> Result<Verdict<Hold>, Error> {
        let Cache {
            client, settings, ..
        } = self.cache;
        let mut spec = Spec::new(Lock {
            key: self.key.clone(),
            kind: Kind::Load,
            ttl: settings.lease_ttl,
        });
        // This frees the load even if the loader blocks its thread, where no timeout can reach it.
        spec.max_hold = settings.load_timeout;
        // The wait_timeout is for another's load, so it does not cut the first attempt short.
        let first = settings.wait_timeout.map_or(Wait::Forever, |_| Wait::No);
        let mut verdict = client.watchdog.claim(&spec, first).await;
        if let (Ok(Verdict::Busy), Some(left)) = (&verdict, self.time_left())
            && !left.is_zero()
        {
            verdict = match client.watchdog.claim(&spec, Wait::For(left)).await {
                Err(error) if error.is_transient() => Ok(Verdict::Busy),
                verdict => verdict,
            };
        }
        verdict.map_err(|error| self.about(error))
    }

    /// The row that the leader got, or `None` to go round again.
    async fn follow<E>(&self, follower: Follower<Shared>) -> Result<Option<Row<T>>, CacheError<E>>
    where
        E: Send + Sync + 'static,
    {
        let shared = within(self.time_left(), follower.result(self.began)).await;
        Ok(match shared.ok_or_else(|| self.waited_too_long())? {
            Some(Shared::Loaded(value)) => self.decode(Ok(value.as_deref())).ok(),
            Some(Shared::Found(entry)) => self.decode(entry.value()).ok(),
            Some(Shared::LoaderFailed(error)) => match error.downcast() {
                Ok(error) => return Err(CacheError::Load(error)),
                Err(_) => None,
            },
            Some(Shared::Failed(error)) => return Err(error.into()),
            None => None,
        })
    }

    /// Runs the loader and stores its row, unless there is no `hold` because the server is down.
    async fn lead<E, Fut>(
        &self,
        leader: Leader<Shared>,
        hold: Option<Hold>,
        loader: impl FnOnce() -> Fut,
    ) -> Result<Row<T>, CacheError<E>>
    where
        Fut: Future<Output = Result<Row<T>, E>>,
        E: Send + Sync + 'static,
    {
        let mut leader = Some(leader);
        let (limit, mut current_at) = (self.cache.settings.load_timeout, Time::now());
        let lost = hold.as_ref().map(|hold| hold.tenure().signal());
        let loaded = {
            let mut loading = pin!(within(limit, loader()));
            // A load that is revoked goes on for its own caller, but nobody else waits for it.
            let first = match lost {
                Some(lost) => lost.run_until_cancelled(loading.as_mut()).await,
                None => Some(loading.as_mut().await),
            };
            match first {
                Some(loaded) => loaded,
                None => {
                    leader = None;
                    loading.await
                }
            }
        };
        let share = |shared, current_at| leader.map(|leader| leader.share(shared, current_at));
        let row = match loaded.ok_or_else(|| self.loaded_too_long())? {
            Ok(row) => row,
            Err(error) => {
                let error = Arc::new(error);
                drop(hold);
                share(Shared::LoaderFailed(error.clone()), Time::NEVER);
                return Err(CacheError::Load(error));
            }
        };
        let draft = self.draft(row.as_ref())?;
        let (value, storing) = (draft.value.clone(), Time::now());
        match hold {
            Some(hold) => match hold.release(Some(Box::new(draft))).await {
                Ok(()) => current_at = storing,
                Err(error) if error.kind() == ErrorKind::Lost => {}
                Err(error) => {
                    tracing::warn!(entry = self.key.name(), %error, "a loaded value was not cached");
                }
            },
            // Nothing can say whether it has been invalidated.
            None => current_at = Time::NEVER,
        }
        share(Shared::Loaded(value), current_at);
        Ok(row)
    }

    fn decode(&self, value: Result<Option<&[u8]>, &str>) -> Result<Row<T>, BoxError> {
        value?
            .map(|bytes| self.cache.codec.decode(bytes))
            .transpose()
    }

    /// Removes an entry that does not decode, so that a load can replace it.
    async fn evict(&self, entry: Entry, error: BoxError) -> Result<(), Error> {
        let key = self.key.clone();
        tracing::warn!(entry = key.name(), %error, "a cache entry does not decode, so it is a miss");
        self.ask(CacheOp::Evict { key, entry }).await.map(drop)
    }

    async fn ask(&self, op: CacheOp) -> Result<Reply, Error> {
        let reply = self.cache.client.watchdog.query(Op::Cache(op)).await;
        reply.map_err(|error| self.about(error))
    }

    fn time_left(&self) -> Option<Duration> {
        let limit = self.cache.settings.wait_timeout?;
        Some((self.began + limit).since(Time::now()))
    }

    fn waited_too_long(&self) -> Error {
        let limit = self.cache.settings.wait_timeout.unwrap_or_default();
        let cause = format!("another's load had not finished after {limit:?}");
        self.about(Error::new(
            ErrorKind::Timeout,
            cause,
            "raise the wait_timeout, or try again",
        ))
    }

    fn loaded_too_long(&self) -> Error {
        let limit = self.cache.settings.load_timeout.unwrap_or_default();
        let cause = format!("the loader was cancelled after {limit:?}");
        self.about(Error::new(
            ErrorKind::Timeout,
            cause,
            "raise the load_timeout, or try again",
        ))
    }

    fn about(&self, error: Error) -> Error {
        error.about_entry(self.key.name())
    }
}

async fn within<T>(limit: Option<Duration>, work: impl Future<Output = T>) -> Option<T> {
    match limit {
        Some(limit) => tokio::time::timeout(limit, work).await.ok(),
        None => Some(work.await),
    }
}
