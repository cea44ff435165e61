//! A call that has missed one key or many. For each, it takes the result of another's load, or the
//! right to load it. Then its loader runs once, for all the keys that it has that right to.
//!
//! 1. A call that follows a load in its own process holds no key.
//! 2. One that waits at the server holds only keys that sort before the one that it waits for. So
//!    calls cannot deadlock, and of those who split some keys between them, one gets them all.
//! 3. It holds those only briefly, so that a slow load does not hold up the callers of other keys.
//!    It claims them again once it has waited out all the keys that it found busy.
//! 4. A follower that is left without a result reads the entry before it claims. So an outage that
//!    its leader was riding out does not start afresh for it.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::call::{CacheCall, Row, Source};
use super::client::LoadResult;
use super::error::CacheError;
use super::lead::{Lead, fail};
use super::nesting;
use super::read::Cached;
use super::single_flight::{FlightFollower, FlightRole};
use crate::engine::{Acquisition, Wait};
use crate::error::{Error, ErrorKind};
use crate::protocol::{Key, Response};
use crate::raw_guard::RawGuard;
use crate::time::Time;

/// How long a call holds keys while it waits for others, at first.
const FIRST_HOLD: Duration = Duration::from_millis(100);

/// The keys that a call has the right to load, in their order.
struct Held {
    leads: Vec<Lead>,
    /// When it lets them go, once it has had to wait with them.
    until: Option<Time>,
    /// It doubles whenever a rival that is far away has taken longer to give way.
    limit: Duration,
}

/// A key that a call needs a row for.
pub(super) struct Wanted<T> {
    pub(super) key: Key,
    follower: Option<FlightFollower<LoadResult>>,
    /// The server has been found unavailable, so it is loaded without a claim.
    is_direct: bool,
    /// Another process had its load at the last try.
    was_busy: bool,
    pub(super) answer: Option<(Row<T>, Source)>,
}

impl<T: 'static> CacheCall<'_, T> {
    /// To be called before the key is read, so that no load that ends meanwhile is missed.
    pub(super) fn want(&self, key: Key) -> Wanted<T> {
        Wanted {
            follower: self.client.loads.follow(&key),
            is_direct: false,
            was_busy: false,
            answer: None,
            key,
        }
    }

    /// Takes note of what a read has found.
    pub(super) fn note_read(
        &self,
        wanted: &mut Wanted<T>,
        cached: Result<Cached<T>, Error>,
        source: Source,
    ) -> Result<(), Error> {
        match cached {
            Ok(Cached::Fresh(row)) => {
                (wanted.answer, wanted.follower) = (Some((row, source)), None)
            }
            Ok(Cached::Stale(_) | Cached::Missing) => {}
            Err(error) => self.fall_back(wanted, error)?,
        }
        Ok(())
    }

    /// Answers all that are `wanted`, which are sorted by their keys and differ in them. The loader
    /// gives a row for each key that it is given.
    pub(super) async fn load<E, Fut>(
        &self,
        wanted: &mut [Wanted<T>],
        loader: impl FnOnce(Vec<Key>) -> Fut,
    ) -> Result<(), CacheError<E>>
    where
        Fut: Future<Output = Result<Vec<Row<T>>, E>>,
        E: Send + Sync + 'static,
    {
        nesting::refuse_own_keys(self.client, wanted.iter().map(|it| &it.key))?;
        let mut held = Held {
            leads: Vec::new(),
            until: None,
            limit: FIRST_HOLD,
        };
        loop {
            if wanted.iter().any(|it| it.follower.is_some()) {
                held.leads.clear();
                self.follow_all(wanted).await?;
                continue;
            }
            held.until.take_if(|_| held.leads.is_empty());
            match self.join_flights(wanted, &held.leads) {
                Some(leads) if leads.is_empty() => break,
                Some(leads) => {
                    if let Some(busy) = self.try_claims(leads, wanted, &mut held.leads).await? {
                        held.leads.retain(|it| it.index < busy.index);
                        self.wait_for(busy, wanted, &mut held).await?;
                    }
                    held.leads.sort_by_key(|it| it.index);
                }
                None => {}
            }
        }
        if !held.leads.is_empty() {
            for (index, row) in self.lead(held.leads, wanted.len() > 1, loader).await? {
                wanted[index].answer = Some((row, Source::Loaded));
            }
        }
        Ok(())
    }

    /// Leads this process for the keys that are neither answered nor `held`, or if any of them was
    /// busy, for those alone. Gives `None` if it has a leader to follow instead.
    fn join_flights(&self, wanted: &mut [Wanted<T>], held: &[Lead]) -> Option<Vec<Lead>> {
        let mut leads = Some(Vec::new());
        let any_was_busy = wanted.iter().any(|it| it.answer.is_none() && it.was_busy);
        for (index, it) in wanted.iter_mut().enumerate() {
            if it.answer.is_some()
                || it.was_busy != any_was_busy
                || held.binary_search_by_key(&index, |it| it.index).is_ok()
            {
                continue;
            }
            let flights = match it.is_direct {
                true => &self.client.direct_loads,
                false => &self.client.loads,
            };
            let Some(taken) = &mut leads else {
                it.follower = flights.follow(&it.key);
                continue;
            };
            match flights.join(&it.key) {
                FlightRole::Leader(leader) => taken.push(Lead::new(index, it.key.clone(), leader)),
                FlightRole::Follower(follower) => (it.follower, leads) = (Some(follower), None),
            }
        }
        leads
    }

    /// Claims all the loads at once, and gives the first that another process has.
    async fn try_claims(
        &self,
        mut leads: Vec<Lead>,
        wanted: &mut [Wanted<T>],
        held: &mut Vec<Lead>,
    ) -> Result<Option<Lead>, Error> {
        held.extend(leads.extract_if(.., |it| wanted[it.index].is_direct));
        // The wait_timeout is for another's load, so it does not cut the first attempt short.
        let wait = match (leads.len(), held.len(), self.settings.wait_timeout) {
            (1, 0, None) => Wait::Forever,
            _ => Wait::No,
        };
        let is_batch = wanted.len() > 1;
        let claims = Vec::from_iter(leads.iter().map(|it| self.claim(&it.key, is_batch, wait)));
        let (claims, mut first_busy) = (join_all(claims).await, None);
        for (lead, claim) in leads.into_iter().zip(claims) {
            let busy = self.settle(lead, claim, wanted, held).await?;
            first_busy = first_busy.or(busy);
        }
        Ok(first_busy)
    }

    async fn wait_for(
        &self,
        busy: Lead,
        wanted: &mut [Wanted<T>],
        held: &mut Held,
    ) -> Result<(), Error> {
        let (watchdog, key, left) = (&self.client.watchdog, busy.key.clone(), self.time_left());
        if left == Some(Duration::ZERO) {
            return Err(self.waited_too_long(&key));
        }
        let is_batch = wanted.len() > 1;
        let waiting = async {
            // `Wait::For` would sit out an outage for all of that time, instead of reporting it.
            let mut claim = pin!(self.claim(&key, is_batch, Wait::Forever));
            let until = (!held.leads.is_empty())
                .then(|| *held.until.get_or_insert(self.now() + held.limit));
            let limit = until.map(|it| it.since(self.now()));
            if let Some(claim) = watchdog.timeout(limit, claim.as_mut()).await {
                return claim;
            }
            (held.leads, held.until) = (Vec::new(), None);
            let claim = claim.await;
            if let Ok(Acquisition::Granted(_)) = claim {
                held.limit = held.limit.saturating_mul(2);
            }
            claim
        };
        let claim = watchdog.timeout(left, waiting).await;
        let claim = claim.ok_or_else(|| self.waited_too_long(&key))?;
        self.settle(busy, claim, wanted, &mut held.leads)
            .await
            .map(drop)
    }

    async fn claim(
        &self,
        key: &Key,
        is_batch: bool,
        wait: Wait,
    ) -> Result<Acquisition<RawGuard>, Error> {
        let mut options = self.settings.claim_on(key);
        if is_batch {
            // Its loader starts once it has the other keys too, and the limit then starts afresh.
            let with_margin = |limit: Duration| limit.saturating_add(self.settings.lease_ttl);
            options.limits_mut().max_hold = options.limits().max_hold.map(with_margin);
        }
        let options = Arc::new(options);
        let claim = RawGuard::acquire(&self.client.watchdog, &options, wait).await;
        claim.map_err(|error| error.about_entry(key.name()))
    }

    /// Acts on how a claim has ended. Gives the lead back if another process has the load.
    async fn settle(
        &self,
        mut lead: Lead,
        claim: Result<Acquisition<RawGuard>, Error>,
        wanted: &mut [Wanted<T>],
        held: &mut Vec<Lead>,
    ) -> Result<Option<Lead>, Error> {
        // Another key's claim may have met an outage since this one was sent.
        let is_busy = matches!(claim, Ok(Acquisition::Busy)) && !wanted[lead.index].is_direct;
        wanted[lead.index].was_busy = is_busy;
        let error = match claim {
            Ok(Acquisition::Busy) => return Ok(is_busy.then_some(lead)),
            Ok(Acquisition::Granted(guard)) => {
                lead.guard = Some(guard);
                held.push(lead);
                return Ok(None);
            }
            Ok(Acquisition::Unneeded(Response::Entry(Some(entry)), current_at)) => {
                let problem = match self.decode(entry.value()) {
                    Ok(row) => {
                        wanted[lead.index].answer = Some((row, Source::Shared));
                        lead.leader.share(|| LoadResult::Found(entry), current_at);
                        return Ok(None);
                    }
                    Err(problem) => problem,
                };
                match self.evict(&lead.key, entry, problem).await {
                    Ok(()) => return Ok(None),
                    Err(error) => error,
                }
            }
            Ok(Acquisition::Unneeded(..)) => Error::malformed_reply(),
            Err(error) => error,
        };
        // The other keys would only wait for the same server again.
        let error = fail(lead.leader, error);
        for it in wanted.iter_mut().filter(|it| it.answer.is_none()) {
            self.fall_back(it, error.clone())?;
        }
        Ok(None)
    }

    /// Waits for the leaders that it follows, and reads again the keys whose leaders gave it nothing.
    async fn follow_all<E>(&self, wanted: &mut [Wanted<T>]) -> Result<(), CacheError<E>>
    where
        E: Send + Sync + 'static,
    {
        let mut unserved = Vec::new();
        for it in wanted {
            let Some(follower) = it.follower.take() else {
                continue;
            };
            match self.follow(&it.key, follower).await {
                Ok(Some(row)) => it.answer = Some((row, Source::Shared)),
                Ok(None) if it.is_direct => {}
                Ok(None) => unserved.push(it),
                Err(CacheError::Cache(error)) => self.fall_back(it, error)?,
                Err(error) => return Err(error),
            }
        }
        for it in &mut unserved {
            it.follower = self.client.loads.follow(&it.key);
        }
        let keys = Vec::from_iter(unserved.iter().map(|it| it.key.clone()));
        let found = self.read_all(&keys).await;
        for (it, cached) in unserved.into_iter().zip(found) {
            self.note_read(it, cached, Source::Shared)?;
        }
        Ok(())
    }

    /// The row that the leader got, if it is good for this call.
    async fn follow<E>(
        &self,
        key: &Key,
        follower: FlightFollower<LoadResult>,
    ) -> Result<Option<Row<T>>, CacheError<E>>
    where
        E: Send + Sync + 'static,
    {
        let result = follower.result(self.began);
        let shared = self.client.watchdog.timeout(self.time_left(), result).await;
        Ok(match shared.ok_or_else(|| self.waited_too_long(key))? {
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

    /// Has the key loaded without a claim, if the error and the settings call for that.
    fn fall_back(&self, wanted: &mut Wanted<T>, error: Error) -> Result<(), Error> {
        if !(self.settings.load_when_unavailable && error.is_outage()) {
            return Err(error);
        }
        (wanted.is_direct, wanted.was_busy, wanted.follower) = (true, false, None);
        Ok(())
    }

    fn time_left(&self) -> Option<Duration> {
        let limit = self.settings.wait_timeout?;
        Some((self.began + limit).since(self.now()))
    }

    fn waited_too_long(&self, key: &Key) -> Error {
        let limit = self.settings.wait_timeout.unwrap_or_default();
        let cause = format!("another's load had not finished after {limit:?}");
        let remedy = "raise the wait_timeout, or try again";
        Error::new(ErrorKind::Timeout, cause, remedy).about_entry(key.name())
    }
}
