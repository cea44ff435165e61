//! A call that has missed: it follows the load that its process has under way, or leads one.
//!
//! 1. A loaded row is current as of the start of its loader. If its store is confirmed, nothing had
//!    revoked the load, so it is current as of the store.
//! 2. A leader gives up its claim before it shares a failure, so a caller that tries again at once
//!    does not wait behind that claim.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use super::call::{CacheCall, Cached, Row, Source};
use super::client::LoadResult;
use super::error::CacheError;
use super::single_flight::{FlightFollower, FlightLeader, FlightRole};
use crate::engine::{Acquisition, LockOptions, Wait};
use crate::error::{Error, ErrorKind};
use crate::protocol::{ClaimKind, Lock, NewEntry, Op, Response};
use crate::raw_guard::RawGuard;
use crate::time::Time;

impl<T: 'static> CacheCall<'_, T> {
    /// Follows the load that this process has under way, which spares the server a read.
    pub(super) async fn follow_any<E>(&self) -> Result<Option<Row<T>>, CacheError<E>>
    where
        E: Send + Sync + 'static,
    {
        match self.client.loads.follow(&self.key) {
            Some(follower) => Box::pin(self.follow(follower)).await,
            None => Ok(None),
        }
    }

    /// The row that a read found, if it is fresh, or else one that is loaded.
    pub(super) async fn or_load<E, Fut>(
        &self,
        cached: Result<Cached<T>, Error>,
        loader: impl FnOnce() -> Fut,
    ) -> Result<(Row<T>, Source), CacheError<E>>
    where
        Fut: Future<Output = Result<Row<T>, E>>,
        E: Send + Sync + 'static,
    {
        let outage = match cached {
            Ok(Cached::Fresh(row)) => return Ok((row, Source::Hit)),
            Ok(Cached::Stale(_) | Cached::Missing) => false,
            Err(error) if self.falls_back(&error) => true,
            Err(error) => return Err(error.into()),
        };
        let mut source = Source::Shared;
        let loader = || {
            source = Source::Loaded;
            loader()
        };
        let row = Box::pin(self.load(loader, outage)).await?;
        Ok((row, source))
    }

    /// Gets a fresh value from whoever loads it, or else from `loader`. With `outage`, the server
    /// has just been found unavailable.
    pub(super) async fn load<E, Fut>(
        &self,
        loader: impl FnOnce() -> Fut,
        mut outage: bool,
    ) -> Result<Row<T>, CacheError<E>>
    where
        Fut: Future<Output = Result<Row<T>, E>>,
        E: Send + Sync + 'static,
    {
        loop {
            let role = match outage {
                true => self.client.direct_loads.join(&self.key),
                false => self.client.loads.join(&self.key),
            };
            let found = match role {
                FlightRole::Follower(follower) => self.follow(follower).await,
                FlightRole::Leader(leader) if outage => {
                    return self.lead(leader, None, loader).await;
                }
                FlightRole::Leader(leader) => match self.claim().await {
                    Ok(Acquisition::Granted(guard)) => {
                        return self.lead(leader, Some(guard), loader).await;
                    }
                    Ok(Acquisition::Unneeded(reply, sent)) => {
                        (self.adopt(leader, reply, sent).await).map_err(CacheError::Cache)
                    }
                    Ok(Acquisition::Busy) => Err(self.waited_too_long().into()),
                    Err(error) => Err(fail(leader, error).into()),
                },
            };
            match found {
                Ok(Some(row)) => return Ok(row),
                Ok(None) => {}
                Err(CacheError::Cache(error)) if self.falls_back(&error) => outage = true,
                Err(error) => return Err(error),
            }
        }
    }

    async fn claim(&self) -> Result<Acquisition<RawGuard>, Error> {
        let (watchdog, settings) = (&self.client.watchdog, self.settings);
        let mut options = LockOptions::new(self.lock());
        // This frees the load even if the loader blocks its thread, where no timeout can reach it.
        options.max_hold = settings.load_timeout;
        // The wait_timeout is for another's load, so it does not cut the first attempt short.
        let first = settings.wait_timeout.map_or(Wait::Forever, |_| Wait::No);
        let mut acquisition = RawGuard::acquire(watchdog, &options, first).await;
        if let (Ok(Acquisition::Busy), Some(left)) = (&acquisition, self.time_left())
            && !left.is_zero()
        {
            // `Wait::For` would sit out an outage for all of that time, instead of reporting it.
            let waiting = RawGuard::acquire(watchdog, &options, Wait::Forever);
            acquisition =
                (watchdog.timeout(Some(left), waiting).await).unwrap_or(Ok(Acquisition::Busy));
        }
        acquisition.map_err(|error| self.about(error))
    }

    /// The row of an entry that another process stored, or `None` to go round again.
    async fn adopt(
        &self,
        leader: FlightLeader<LoadResult>,
        reply: Response,
        current_at: Time,
    ) -> Result<Option<Row<T>>, Error> {
        let Response::Entry(Some(entry)) = reply else {
            return Err(fail(leader, Error::malformed_reply()));
        };
        let problem = match self.decode(entry.value()) {
            Ok(row) => {
                leader.share(|| LoadResult::Found(entry), current_at);
                return Ok(Some(row));
            }
            Err(problem) => problem,
        };
        let evicted = self.evict(entry, problem).await;
        evicted.map(|()| None).map_err(|error| fail(leader, error))
    }

    /// The row that the leader got, or `None` to go round again.
    async fn follow<E>(
        &self,
        follower: FlightFollower<LoadResult>,
    ) -> Result<Option<Row<T>>, CacheError<E>>
    where
        E: Send + Sync + 'static,
    {
        let result = follower.result(self.began);
        let shared = self.client.watchdog.timeout(self.time_left(), result).await;
        Ok(match shared.ok_or_else(|| self.waited_too_long())? {
            Some(LoadResult::Loaded(value)) => self.decode(Ok(value.as_deref())).ok(),
            Some(LoadResult::Found(entry)) => self.decode(entry.value()).ok(),
            Some(LoadResult::LoaderFailed(error)) => match error.downcast() {
                Ok(error) => return Err(CacheError::Load(error)),
                Err(_) => None,
            },
            Some(LoadResult::Failed(error)) => return Err(error.into()),
            None => None,
        })
    }

    /// Runs the loader and stores its row, unless there is no `guard` because the server is down.
    async fn lead<E, Fut>(
        &self,
        mut leader: FlightLeader<LoadResult>,
        guard: Option<RawGuard>,
        loader: impl FnOnce() -> Fut,
    ) -> Result<Row<T>, CacheError<E>>
    where
        Fut: Future<Output = Result<Row<T>, E>>,
        E: Send + Sync + 'static,
    {
        let mut current_at = self.now();
        let (watchdog, settings) = (&self.client.watchdog, self.settings);
        let loaded = {
            let loading = async { loader().await };
            let mut loading = pin!(watchdog.timeout(settings.load_timeout, loading));
            let in_time = match guard.as_ref().map(|guard| &guard.lease.state.lost) {
                Some(lost) => lost.run_until_cancelled(loading.as_mut()).await,
                None => Some(loading.as_mut().await),
            };
            match in_time {
                Some(loaded) => loaded,
                // A load that is revoked goes on for the callers that were there when it started.
                None => {
                    leader.step_down(current_at);
                    loading.await
                }
            }
        };
        let row = match loaded.ok_or_else(|| self.loaded_too_long())? {
            Ok(row) => row,
            Err(error) => {
                let error = Arc::new(error);
                drop(guard);
                leader.share(|| LoadResult::LoaderFailed(error.clone()), Time::NEVER);
                return Err(CacheError::Load(error));
            }
        };
        let new_entry = match self.new_entry(row.as_ref()) {
            Ok(new_entry) => new_entry,
            // Otherwise each follower in turn would load the same row, only to have it refused.
            Err(error) => {
                drop(guard);
                return Err(fail(leader, error).into());
            }
        };
        let (value, storing) = (new_entry.value.clone(), self.now());
        match guard {
            Some(guard) => match self.store(guard, new_entry).await {
                Ok(()) => current_at = storing,
                Err(error) if error.kind() == ErrorKind::Lost => {}
                Err(error) => {
                    tracing::warn!(entry = self.key.name(), %error, "a loaded value was not cached");
                }
            },
            // Nothing can say whether it has been invalidated.
            None => current_at = Time::NEVER,
        }
        leader.share(|| LoadResult::Loaded(value), current_at);
        Ok(row)
    }

    async fn store(&self, guard: RawGuard, entry: NewEntry) -> Result<(), Error> {
        let store = Op::CacheStore(self.lock(), guard.lease.fencing_token(), entry);
        guard.release(Some(Box::new(store))).await
    }

    fn lock(&self) -> Lock {
        Lock {
            key: self.key.clone(),
            kind: ClaimKind::Load,
            ttl: self.settings.lease_ttl,
        }
    }

    fn falls_back(&self, error: &Error) -> bool {
        self.settings.load_when_unavailable && error.is_transient()
    }

    fn time_left(&self) -> Option<Duration> {
        let limit = self.settings.wait_timeout?;
        Some((self.began + limit).since(self.now()))
    }

    fn waited_too_long(&self) -> Error {
        let limit = self.settings.wait_timeout.unwrap_or_default();
        let cause = format!("another's load had not finished after {limit:?}");
        let remedy = "raise the wait_timeout, or try again";
        self.about(Error::new(ErrorKind::Timeout, cause, remedy))
    }

    fn loaded_too_long(&self) -> Error {
        let limit = self.settings.load_timeout.unwrap_or_default();
        let cause = format!("the loader was cancelled after {limit:?}");
        let remedy = "raise the load_timeout, or try again";
        self.about(Error::new(ErrorKind::Timeout, cause, remedy))
    }
}

/// Gives the error to all of the leader's followers as well.
fn fail(leader: FlightLeader<LoadResult>, error: Error) -> Error {
    leader.share(|| LoadResult::Failed(error.clone()), Time::NEVER);
    error
}
