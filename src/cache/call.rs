//! One call's dealings with one entry: reading it, writing it, and its encoding.

use super::client::CacheClient;
use super::codec::{BoxError, Codec};
use super::settings::Settings;
use super::single_flight::FlightRole;
use crate::error::Error;
use crate::protocol::{CacheEntry, Key, NewEntry, Op, Response};
use crate::time::Time;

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
    pub(super) client: &'a CacheClient,
    pub(super) settings: &'a Settings,
    codec: &'a dyn Codec<T>,
    pub(super) key: Key,
    pub(super) began: Time,
}

impl<'a, T: 'static> CacheCall<'a, T> {
    pub(super) fn new(
        client: &'a CacheClient,
        settings: &'a Settings,
        codec: &'a dyn Codec<T>,
        key: &str,
    ) -> Result<Self, Error> {
        let name = &settings.name;
        let about = |error: Error| error.about_entry(&name.chars().take(40).collect::<String>());
        settings.check(key).map_err(about)?;
        Ok(Self {
            client,
            settings,
            codec,
            key: client.keyspace.entry(name, key),
            began: client.watchdog.state.clock.tick(),
        })
    }

    pub(super) fn now(&self) -> Time {
        self.client.watchdog.now()
    }

    /// Looks in the cache, sharing the request with others who ask at the same time.
    pub(super) async fn read(&self) -> Result<Cached<T>, Error> {
        let mut may_be_stale = !self.settings.stale_for.is_zero();
        loop {
            let (entry, leads) = match self.client.reads.join(&self.key) {
                FlightRole::Follower(follower) => match follower.result(self.began).await {
                    Some(entry) => (entry?, false),
                    None => continue,
                },
                FlightRole::Leader(leader) => {
                    let (key, asked) = (self.key.clone(), self.now());
                    let read = match may_be_stale {
                        true => Op::CacheGetFresh(key),
                        false => Op::CacheGet(key),
                    };
                    let entry = match self.ask(read).await {
                        Ok(Response::Entry(entry)) => Ok(entry),
                        Ok(_) => Err(Error::malformed_reply()),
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
                (Ok(_), None) => may_be_stale = true,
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

    pub(super) async fn put(&self, new_entry: NewEntry) -> Result<(), Error> {
        let put = Op::CachePut(self.key.clone(), new_entry);
        self.ask(put).await.map(drop)
    }

    /// Encodes a row, and makes sure that it decodes again: one that does not would be loaded anew
    /// by every caller.
    pub(super) fn new_entry(&self, row: Option<&T>) -> Result<NewEntry, Error> {
        let codec = self.codec;
        let encode = |value| {
            let bytes = codec.encode(value)?;
            codec.decode(&bytes).map(|_| bytes)
        };
        let bytes = row.map(encode).transpose().map_err(|error| {
            let cause = format!("the value does not survive its codec: {error}");
            Error::invalid(cause, "change the value's type or the codec").caused_by(error)
        });
        let new_entry = bytes.and_then(|bytes| self.settings.new_entry(bytes, self.client.draw()));
        new_entry.map_err(|error| self.about(error))
    }

    pub(super) fn decode(&self, value: Result<Option<&[u8]>, &str>) -> Result<Row<T>, BoxError> {
        value?.map(|bytes| self.codec.decode(bytes)).transpose()
    }

    /// Removes an entry that does not decode, so that a load can replace it.
    pub(super) async fn evict(&self, entry: CacheEntry, error: BoxError) -> Result<(), Error> {
        let key = self.key.clone();
        tracing::warn!(entry = key.name(), %error, "a cache entry does not decode, so it is a miss");
        self.ask(Op::CacheEvict(key, entry)).await.map(drop)
    }

    async fn ask(&self, op: Op) -> Result<Response, Error> {
        let reply = self.client.watchdog.query(op).await;
        reply.map_err(|error| self.about(error))
    }

    pub(super) fn about(&self, error: Error) -> Error {
        error.about_entry(self.key.name())
    }
}
