//! Who holds what, for whoever is on call.
//!
//! [`Client::status`] and [`Client::list`] describe locks, [`Client::break_grant`] takes one away,
//! and [`Client::diagnose`] checks the servers. A description is advisory: it may be out of date by
//! the time it is read, so only a guard can tell whether work may go on.

mod doctor;
mod finding;
mod quorum;
mod scan;
mod status;

use std::collections::BTreeSet;

use futures_util::{StreamExt, TryStreamExt, stream};

pub use self::finding::{Check, Finding, Verdict};
pub use self::status::{Access, Holder, LockKind, LockStatus, Process, Waiter};
use crate::client::Client;
use crate::error::{Error, ErrorKind};
use crate::protocol::{Key, Op, Response};

/// How many statuses a listing asks for at once.
const WINDOW: usize = 16;

impl Client {
    /// Says who holds the lock of this name, whatever its kind, and who waits for it. It writes
    /// nothing, and answers within the request timeout.
    ///
    /// On a quorum it opens a connection to each server, which may take as long again. It reports
    /// the holder that a majority has, and no waiters, since a quorum has no queue.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let server = leasehold::testing::Server::start()?;
    /// # let client = leasehold::Client::connect(server.url()).await?;
    /// let guard = client.mutex("nightly-load").lock().await?;
    ///
    /// let status = client.status("nightly-load").await?;
    /// assert_eq!(status.holders[0].token, Some(guard.fencing_token()));
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Conflict`](ErrorKind::Conflict) if the key holds something that is not a lock.
    pub async fn status(&self, name: impl AsRef<str>) -> Result<LockStatus, Error> {
        let key = self.keyspace.key(name.as_ref());
        key.check()?;
        let status = match self.topology.is_quorum() {
            true => quorum::statuses(self, vec![key.clone()]).await.remove(0),
            false => self.status_on_primary(&key).await,
        };
        status.map_err(|error| error.about(key.name()))
    }

    /// The [status](Self::status) of every lock whose name matches `pattern`, in the order of names.
    ///
    /// The pattern is Redis's (`*`, `?`, `[a-z]`, and `\` to escape), without the client's prefix.
    /// A lock is listed if leasehold holds it or waits for it. Other keys, and the loads of a
    /// cache, are not.
    ///
    /// This runs `SCAN` on every primary, on connections of its own. It blocks no server, but takes
    /// time in proportion to the number of keys, and the request timeout bounds only each step.
    pub async fn list(&self, pattern: impl AsRef<str>) -> Result<Vec<LockStatus>, Error> {
        let (topology, keyspace) = (self.topology.clone(), self.keyspace.clone());
        let pattern = pattern.as_ref().to_owned();
        let scan = async move { scan::names(&topology, &keyspace, &pattern).await };
        let names: BTreeSet<String> = self.watchdog.spawn(scan).await??;
        let keys: Vec<_> = names.iter().map(|name| self.keyspace.key(name)).collect();

        // A key may have come free since the scan, or have become something else.
        let listed = |status: Result<LockStatus, Error>| match status {
            Err(error) if error.kind() == ErrorKind::Conflict => Ok(None),
            status => status.map(|status| status.kind.is_some().then_some(status)),
        };
        if self.topology.is_quorum() {
            let statuses = quorum::statuses(self, keys).await.into_iter();
            return statuses.filter_map(|it| listed(it).transpose()).collect();
        }
        let ask = |key| async move { listed(self.status_on_primary(&key).await) };
        let statuses = stream::iter(keys).map(ask).buffered(WINDOW);
        let statuses: Vec<_> = statuses.try_collect().await?;
        Ok(statuses.into_iter().flatten().collect())
    }

    /// Takes away the grant that has this token, and says whether it was there. No other grant is
    /// touched, so a holder that has come since the token was read is safe. The
    /// [local turns](crate::Mutex::local_turns) of one grant go together, by the token of any.
    ///
    /// The next waiter is served at once. The old holder's lease ends with
    /// [`Vanished`](crate::LossReason::Vanished) as soon as a message reaches it, or else at its
    /// next renewal, as always on a quorum. **For that moment both believe that they hold the
    /// lock**, and only the [fencing token](crate::Lease::fencing_token) keeps them apart.
    ///
    /// A request whose reply was lost is sent again, and then finds nothing. So `false` too means
    /// that the grant is not there now.
    pub async fn break_grant(&self, name: impl AsRef<str>, token: u64) -> Result<bool, Error> {
        let key = self.keyspace.key(name.as_ref());
        key.check()?;
        let op = Op::Break(key.clone(), token);
        let found = match self.topology.is_quorum() {
            true => quorum::break_grant(self, op).await,
            false => (self.watchdog.query(op).await).map(|reply| reply == Response::Found(true)),
        };
        found.map_err(|error| error.about(key.name()))
    }

    /// Checks every server of the deployment, replicas and sentinels included, and says how to mend
    /// what is wrong. The findings of one server are together.
    ///
    /// Rights are checked by using them, on a key and a channel that nobody else has. Nothing is
    /// written, but each refusal leaves a line in the server's ACL log.
    ///
    /// # Errors
    ///
    /// Only [`Closed`](ErrorKind::Closed). A server that cannot be reached is a finding, so make
    /// the client with [`connect_lazy`](crate::ClientBuilder::connect_lazy).
    pub async fn diagnose(&self) -> Result<Vec<Finding>, Error> {
        let (topology, keyspace) = (self.topology.clone(), self.keyspace.clone());
        let checks = async move { doctor::check_servers(&topology, &keyspace).await };
        self.watchdog.spawn(checks).await
    }

    async fn status_on_primary(&self, key: &Key) -> Result<LockStatus, Error> {
        let reply = self.watchdog.query(Op::Status(key.clone())).await?;
        LockStatus::read(reply, key, &self.keyspace)
    }
}
