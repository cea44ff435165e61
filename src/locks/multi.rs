use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::handle::{Handle, SHORT_WAIT, options};
use super::multi_guard::MultiGuard;
use crate::engine::{LockOptions, Wait};
use crate::error::{Error, LossReason};
use crate::lease::Lease;
use crate::protocol::Key;
use crate::raw_guard::RawGuard;
use crate::time::Time;

const MAX_NAMES: usize = 1024;
/// Bounds what a `try_lock` of many names takes on a slow link.
const IN_ORDER_FOR: Duration = Duration::from_millis(500);

/// A lock on several mutexes at once: all of them or none.
///
/// They are the mutexes of [`Client::mutex`](crate::Client::mutex), in any slots of a cluster. They
/// are taken one after another in the order of their names, a round trip each, so two multi-locks
/// cannot deadlock however their callers list the names, or repeat them. While it waits for one
/// name, it holds those before it.
///
/// The options count from the moment at which it has them all. The errors and cancel safety are
/// those of [`Mutex`](crate::Mutex): whatever it has taken so far is released.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = leasehold::testing::Server::start()?;
/// # let client = leasehold::Client::connect(server.url()).await?;
/// let transfer = client.multi_lock(["account:7", "account:3"]).lock().await?;
/// for lease in transfer.leases() {
///     println!("{} is fenced by {}", lease.name(), lease.fencing_token());
/// }
/// transfer.release().await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use = "a MultiLock does nothing until it is locked"]
pub struct MultiLock(Handle, Arc<[Key]>);

impl MultiLock {
    pub(crate) fn new(options: Handle, keys: impl Iterator<Item = Key>) -> Self {
        let mut keys: Vec<Key> = keys.collect();
        keys.sort_by(|a, b| a.name().cmp(b.name()));
        keys.dedup_by(|a, b| a.name() == b.name());
        Self(options, keys.into())
    }

    options!();

    /// Waits for all the names, as [`Mutex::lock`](crate::Mutex::lock) does for one.
    pub async fn lock(&self) -> Result<MultiGuard, Error> {
        self.lock_within(Wait::Forever, Duration::MAX).await
    }

    /// Waits for all the names for at most `timeout` in all, as
    /// [`Mutex::lock_timeout`](crate::Mutex::lock_timeout) does for one.
    pub async fn lock_timeout(&self, timeout: Duration) -> Result<MultiGuard, Error> {
        self.lock_within(Wait::For(timeout), timeout).await
    }

    /// Takes all the names if nobody holds or waits for any of them, and otherwise gives `None`.
    ///
    /// It asks for them in order, so that one of several callers who try for free names wins. After
    /// half a second it asks for all the rest at once. It fails with
    /// [`Lost`](crate::ErrorKind::Lost) if one is lost before the last is granted.
    pub async fn try_lock(&self) -> Result<Option<MultiGuard>, Error> {
        Ok(self.take(Wait::No).await?.ok())
    }

    /// Waits for all the names, runs `work` under them, and releases them, as
    /// [`Mutex::run`](crate::Mutex::run) does for one. The work gets a lease for each name, in the
    /// order of the names.
    pub async fn run<F, Fut>(&self, work: F) -> Result<Fut::Output, Error>
    where
        F: FnOnce(Vec<Lease>) -> Fut,
        Fut: Future,
    {
        self.lock().await?.run(work).await
    }

    async fn lock_within(&self, wait: Wait, timeout: Duration) -> Result<MultiGuard, Error> {
        let taken = self.take(wait).await?;
        taken.map_err(|busy| Error::timed_out(timeout).about(busy.name()))
    }

    /// Gives the guard, or a key that stayed busy.
    async fn take(&self, wait: Wait) -> Result<Result<MultiGuard, &Key>, Error> {
        self.check()?;
        let (clock, mut answered) = (&self.0.watchdog.state.clock, false);
        let (deadline, mut tries) = match wait {
            Wait::No => (Time::ZERO, true),
            Wait::For(limit) => (clock.now() + limit, limit < SHORT_WAIT),
            Wait::Forever => (Time::NEVER, false),
        };
        loop {
            let taken = match tries {
                true => self.try_each().await?,
                false => self.wait_for_each(deadline, answered).await?,
            };
            let guards = match taken {
                Ok(guards) => guards,
                Err(_) if tries && clock.now() < deadline => {
                    (tries, answered) = (false, true);
                    continue;
                }
                Err(busy) => return Ok(Err(busy)),
            };
            RawGuard::join(&guards, &self.0.options);
            // An earlier name may have been lost during the wait for a later one.
            // The holder's own limits do not count: a tiny one would end every attempt.
            let lost = guards.iter().find_map(|guard| {
                let is_own = |reason: &_| matches!(reason, LossReason::MaxHold | LossReason::Idle);
                let reason = guard.lease.loss().filter(|reason| !is_own(reason))?;
                Some(guard.lease.state.error(reason))
            });
            match lost {
                Some(error) if tries => return Err(error),
                Some(_) => answered = true,
                None => return Ok(Ok(MultiGuard::new(guards))),
            }
        }
    }

    /// Of rivals that go in order, each loses to one that has got further, so one of them wins.
    /// Asking for all the names at once would let each take a name that the other needs.
    async fn try_each(&self) -> Result<Result<Vec<RawGuard>, &Key>, Error> {
        let (mut guards, clock) = (
            Vec::with_capacity(self.1.len()),
            &self.0.watchdog.state.clock,
        );
        let hurry_at = clock.now() + IN_ORDER_FOR;
        while guards.len() < self.1.len() {
            let rest = &self.1[guards.len()..];
            let next = if clock.now() < hurry_at {
                &rest[..1]
            } else {
                rest
            };
            let attempts = next.iter().map(|key| async move {
                let guard = self.0.claim(&self.member(key), Wait::No).await?;
                Ok::<_, Error>(guard.ok_or(key))
            });
            for guard in futures_util::future::try_join_all(attempts).await? {
                match guard {
                    Ok(guard) => guards.push(guard),
                    Err(busy) => return Ok(Err(busy)),
                }
            }
        }
        Ok(Ok(guards))
    }

    async fn wait_for_each(
        &self,
        deadline: Time,
        answered: bool,
    ) -> Result<Result<Vec<RawGuard>, &Key>, Error> {
        let mut guards = Vec::with_capacity(self.1.len());
        for key in self.1.iter() {
            let (options, answered) = (self.member(key), answered || !guards.is_empty());
            let guard = match deadline {
                Time::NEVER => self.0.claim(&options, Wait::Forever).await?,
                _ => self.0.claim_by(&options, deadline, answered).await?,
            };
            match guard {
                Some(guard) => guards.push(guard),
                None => return Ok(Err(key)),
            }
        }
        Ok(Ok(guards))
    }

    fn check(&self) -> Result<(), Error> {
        if !(1..=MAX_NAMES).contains(&self.1.len()) {
            let cause = format!("the multi-lock has {} names", self.1.len());
            return Err(Error::invalid(cause, "give it 1 to 1,024 different names"));
        }
        let mut options = LockOptions::clone(&self.0.options);
        self.1.iter().try_for_each(|key| {
            options.lock.key = key.clone();
            options.check(self.0.watchdog.max_ttl)
        })
    }

    /// One name's claim, with no limits on holding until all are joined.
    fn member(&self, key: &Key) -> Arc<LockOptions> {
        let mut options = LockOptions::new(self.0.options.lock.clone());
        options.lock.key = key.clone();
        if let Some(grace) = self.0.options.limits().grace {
            options.limits_mut().grace = Some(grace);
        }
        Arc::new(options)
    }
}

impl fmt::Debug for MultiLock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<&str> = self.1.iter().map(Key::name).collect();
        write!(f, "MultiLock({names:?}, TTL {:?})", self.0.options.lock.ttl)
    }
}
