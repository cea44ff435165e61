//! One call's dealings with one entry: reading it, writing it, and its encoding.

use std::sync::Arc;

use super::Cache;
use super::codec::BoxError;
use super::load::LoadResult;
use super::single_flight::{FlightRole, SingleFlight};
use crate::Error;
use crate::protocol::{CacheEntry, CacheOp, Key, NewEntry, Op, RequestError, Response};
use crate::time::Time;

/// What all the caches of one client have under way.
#[derive(Clone, Default)]
pub(crate) struct CacheFlights {
    reads: Arc<SingleFlight<Result<Option<CacheEntry>, Error>>>,
    pub(super) loads: Arc<SingleFlight<LoadResult>>,
    /// Loads without a claim. No invalidation can revoke them, so they are only for callers that
    /// have found the server unavailable.
    pub(super) direct_loads: Arc<SingleFlight<LoadResult>>,
    /// Nobody waits for these: they only keep a second task from being spawned.
    pub(super) refreshes: Arc<SingleFlight<()>>,
}

/// A value, or with `None` the knowledge that there is no such row.
pub(super) type Row<T> = Option<T>;

pub(super) enum Cached<T> {
    Fresh(Row<T>),
    Stale(Row<T>),
    Missing,
}

/// Where a caller's answer came from.
pub(super) enum Source {
    Hit,
    Stale,
    Miss,
    Loaded,
    Shared,
}

pub(super) struct CacheCall<'a, T> {
    pub(super) cache: &'a Cache<T>,
    pub(super) key: Key,
    pub(super) began: Time,
}

impl<'a, T: 'static> CacheCall<'a, T> {
    pub(super) fn new(cache: &'a Cache<T>, key: &str) -> Result<Self, Error> {
        let name = &cache.settings.name;
        let about = |error: Error| error.about_entry(&name.chars().take(40).collect::<String>());
        cache.settings.check(key).map_err(about)?;
        Ok(Self {
            cache,
            key: cache.client.keyspace.entry(name, key),
            began: Time::now(),
        })
    }

    /// Looks in the cache, sharing the request with others who ask at the same time.
    pub(super) async fn read(&self) -> Result<Cached<T>, Error> {
        let mut judge = !self.cache.settings.stale_for.is_zero();
        loop {
            let (entry, leads) = match self.cache.client.caches.reads.join(&self.key) {
                FlightRole::Follower(follower) => match follower.result(self.began).await {
                    Some(entry) => (entry?, false),
                    None => continue,
                },
                FlightRole::Leader(leader) => {
                    let (key, asked) = (self.key.clone(), Time::now());
                    let entry = match self.ask(CacheOp::Read { key, judge }).await {
                        Ok(Response::Entry(entry)) => Ok(entry),
                        Ok(_) => Err(RequestError::malformed().error),
                        Err(error) => Err(error),
                    };
                    let current_at = if entry.is_ok() { asked } else { Time::NEVER };
                    leader.share(|| entry.clone(), current_at);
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
                        // It is a miss either way, and a load tries again to remove it.
                        let _ = Box::pin(self.evict(entry, error)).await;
                    }
                    return Ok(Cached::Missing);
                }
            }
        }
    }

    pub(super) async fn put(&self, draft: NewEntry) -> Result<(), Error> {
        let (key, resent) = (self.key.clone(), false);
        self.ask(CacheOp::Put { key, draft, resent })
            .await
            .map(drop)
    }

    /// Encodes a row, and makes sure that it decodes again: one that does not would be loaded anew
    /// by every caller.
    pub(super) fn draft(&self, row: Option<&T>) -> Result<NewEntry, Error> {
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

    pub(super) fn decode(&self, value: Result<Option<&[u8]>, &str>) -> Result<Row<T>, BoxError> {
        value?
            .map(|bytes| self.cache.codec.decode(bytes))
            .transpose()
    }

    /// Removes an entry that does not decode, so that a load can replace it.
    pub(super) async fn evict(&self, entry: CacheEntry, error: BoxError) -> Result<(), Error> {
        let key = self.key.clone();
        tracing::warn!(entry = key.name(), %error, "a cache entry does not decode, so it is a miss");
        self.ask(CacheOp::Evict { key, entry }).await.map(drop)
    }

    async fn ask(&self, op: CacheOp) -> Result<Response, Error> {
        let reply = self.cache.client.watchdog.query(Op::Cache(op)).await;
        reply.map_err(|error| self.about(error))
    }

    pub(super) fn about(&self, error: Error) -> Error {
        error.about_entry(self.key.name())
    }
}
