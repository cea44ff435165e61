//! A mutex whose holder publishes a value.

use std::fmt;
use std::time::Duration;

use super::observer::{self, Leader, LeaderObserver};
use super::task::passes;
use crate::client::Client;
use crate::error::{Error, LossReason};
use crate::guard::{LockGuard, unless_vanished, work_under};
use crate::lease::Lease;
use crate::locks::{Handle, lease_options};
use crate::protocol::ClaimKind;

/// The value is part of every request of its candidate's.
const MAX_VALUE_BYTES: usize = 1024;
/// Between campaigns that fail at once.
const RETRY: Duration = Duration::from_millis(250);

/// Chooses one leader among the processes that campaign, and tells others who it is.
///
/// It is the [`Mutex`](crate::Mutex) of its name, with all of that's promises. Candidates lead in the
/// order of their arrival. The leader's value appears and goes with its grant, and its *term* is its
/// fencing token. While a plain mutex holds the name, there is no leader.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = leasehold::testing::Server::start()?;
/// # let client = leasehold::Client::connect(server.url()).await?;
/// let election = client.election("scheduler");
///
/// let guard = election.campaign("10.0.0.7:8080").await?;
/// let leader = election.leader().await?.unwrap();
/// assert_eq!((leader.value(), leader.term()), ("10.0.0.7:8080", guard.fencing_token()));
///
/// guard.release().await?; // resigns
/// assert_eq!(election.leader().await?, None);
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// Those of a mutex. On a quorum, [`Unsupported`](crate::ErrorKind::Unsupported).
#[derive(Clone)]
#[must_use = "an Election does nothing until it is campaigned in or observed"]
pub struct Election(Handle, String);

impl Client {
    /// The election of this name, which is a mutex's name too. This does no I/O.
    pub fn election(&self, name: impl AsRef<str>) -> Election {
        let handle = self.handle(name.as_ref(), ClaimKind::Candidate);
        let channel = self.keyspace.leader_channel(&handle.options.lock.key);
        Election(handle, channel)
    }
}

impl Election {
    lease_options!();

    /// Waits until this call leads, with a `value` of at most 1,024 bytes, such as an address.
    /// Dropping or releasing the guard resigns.
    ///
    /// It fails, and may be dropped, as [`Mutex::lock`](crate::Mutex::lock) does.
    pub async fn campaign(&self, value: impl AsRef<str>) -> Result<LockGuard, Error> {
        self.candidate(value.as_ref())?.take(None).await
    }

    /// Runs `work` whenever this call leads, until the work returns with its lease held. Then it
    /// resigns, and gives the work's output.
    ///
    /// If the lease is lost, the work is stopped as by [`LockGuard::run`], before the lock is given
    /// up. Then this campaigns again, through an outage of any length, and calls `work` anew.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let server = leasehold::testing::Server::start()?;
    /// # let client = leasehold::Client::connect(server.url()).await?;
    /// # async fn schedule(_: leasehold::Lease) {}
    /// client.election("scheduler").lead("10.0.0.7:8080", |lease| schedule(lease)).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Lost`](crate::ErrorKind::Lost) if the work has returned, and the resignation finds the key gone.
    /// Those that waiting will not mend, such as [`Conflict`](crate::ErrorKind::Conflict). After a
    /// shutdown, [`Lost`](crate::ErrorKind::Lost) if it led, or else [`Closed`](crate::ErrorKind::Closed).
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the work, then resigns.
    pub async fn lead<F, Fut>(
        &self,
        value: impl AsRef<str>,
        mut work: F,
    ) -> Result<Fut::Output, Error>
    where
        F: FnMut(Lease) -> Fut,
        Fut: Future,
    {
        let (candidate, mut is_failing) = (self.candidate(value.as_ref())?, false);
        loop {
            match candidate.take(None).await {
                Ok(guard) => {
                    let lease = guard.lease();
                    let output =
                        work_under(std::slice::from_ref(&lease), || work(lease.clone())).await;
                    let released = guard.release().await;
                    match output.as_ref().map_err(Error::loss_reason) {
                        Ok(_) | Err(Some(LossReason::Shutdown)) => {
                            return unless_vanished(output, released);
                        }
                        Err(_) => is_failing = false,
                    }
                }
                Err(error) if passes(&error) => {
                    if !std::mem::replace(&mut is_failing, true) {
                        tracing::warn!(%error, "cannot campaign; retrying");
                    }
                    candidate.watchdog.sleep(RETRY).await?;
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Asks the server who leads now, within the request timeout.
    ///
    /// The answer may be out of date by the time it is read. Only a guard shows that its own process
    /// leads.
    pub async fn leader(&self) -> Result<Option<Leader>, Error> {
        let key = &self.0.options.lock.key;
        key.check()?;
        let read = observer::read(&self.0.watchdog, key).await;
        Ok(read.map_err(|error| error.about(key.name()))?.0)
    }

    /// Starts to follow who leads, without campaigning.
    pub fn observe(&self) -> LeaderObserver {
        LeaderObserver::start(&self.0, self.1.clone())
    }

    fn candidate(&self, value: &str) -> Result<Handle, Error> {
        if value.len() > MAX_VALUE_BYTES {
            let cause = format!("the leader's value is {} bytes long", value.len());
            let remedy = "use a value of at most 1,024 bytes";
            return Err(Error::invalid(cause, remedy).about(self.0.options.name()));
        }
        let mut candidate = self.0.clone();
        candidate.options_mut().lock.key.set_value(value);
        Ok(candidate)
    }
}

impl fmt::Debug for Election {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Election").field(&self.0).finish()
    }
}
