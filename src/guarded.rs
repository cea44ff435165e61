//! Redis commands that run only under a grant.

use std::fmt;
use std::sync::Arc;

use crate::error::Error;
use crate::lease::Lease;
use crate::protocol::GuardedCommands;
use crate::reply::Reply;

/// Commands on your own keys that run once, together, and only while the lock is yours.
///
/// A holder can be paused between `is_held()` and its write. Here the server checks the grant and
/// runs the commands in one script, so nothing can come between the two.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = leasehold::testing::Server::start()?;
/// # let client = leasehold::Client::connect(server.url()).await?;
/// use leasehold::Reply;
///
/// let guard = client.mutex("item:7").lock().await?;
/// let replies = guard.guarded()
///     .command("DECRBY", "stock:7", ["1"])
///     .command("RPUSH", "orders:7", ["order 1042"])
///     .command("GET", "stock:7", [""; 0])
///     .run()
///     .await?;
/// assert_eq!(replies, [Reply::Integer(-1), Reply::Integer(1), Reply::Bytes("-1".into())]);
/// # Ok(()) }
/// ```
///
/// The keys are on the lock's own server and database, and do not get the client's prefix. In a
/// cluster they must be in the lock's slot.
///
/// # Limits
///
/// One call has at most 1,000 commands, with 7,000 arguments and 4 MiB in all. Once its replies are
/// over 4 MiB, the next command fails. The server does nothing else while they run, so a slow one
/// delays every lock on it. An integer beyond ±2<sup>53</sup> is right only as the reply of `INCR`,
/// `INCRBY`, `DECR`, `DECRBY` or `HINCRBY`, and only if the user may run `GET` or `HGET`.
#[derive(Clone)]
#[must_use = "commands do nothing until they are run"]
pub struct Guarded {
    lease: Lease,
    commands: GuardedCommands,
}

impl Lease {
    /// Starts a list of Redis commands that run only if this grant still stands.
    pub fn guarded(&self) -> Guarded {
        let (lease, commands) = (self.clone(), GuardedCommands::default());
        Guarded { lease, commands }
    }
}

impl Guarded {
    /// Adds the command `name key arguments...`. For no arguments, pass `[""; 0]`.
    pub fn command(
        mut self,
        name: impl AsRef<[u8]>,
        key: impl AsRef<[u8]>,
        arguments: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Self {
        self.commands.push(name.as_ref(), key.as_ref(), arguments);
        self
    }

    /// Runs the commands in order, and gives a reply for each.
    ///
    /// If the connection fails, the client finds out whether they ran, and then gets their replies
    /// or sends them again. It has the request timeout for that. With no commands, this only asks
    /// the server whether the grant stands.
    ///
    /// # Errors
    ///
    /// | Kind | Means |
    /// |---|---|
    /// | [`CommandFailed`] | One failed. Those [before it](Error::earlier_replies) stand, since Redis does not roll back. The rest did not run |
    /// | [`OutcomeUnknown`] | They may have run, and may yet while the grant stands. Also if they ran, and replies of over 1 MiB were lost |
    /// | [`NotReplicated`] | They ran on the primary, but fewer than `min_replicas` confirmed it |
    /// | [`Lost`] | The lease has ended, or the grant is gone. Nothing ran |
    /// | Any other | Nothing ran |
    ///
    /// It is [`InvalidInput`] to pass a limit, to use the lease of a reader or a permit, or to name
    /// the lock's own key or a key in another slot of a cluster. A quorum is [`Unsupported`].
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, the commands run once or not at all, and only under the grant.
    ///
    /// [`CommandFailed`]: crate::ErrorKind::CommandFailed
    /// [`OutcomeUnknown`]: crate::ErrorKind::OutcomeUnknown
    /// [`NotReplicated`]: crate::ErrorKind::NotReplicated
    /// [`Lost`]: crate::ErrorKind::Lost
    /// [`InvalidInput`]: crate::ErrorKind::InvalidInput
    /// [`Unsupported`]: crate::ErrorKind::Unsupported
    pub async fn run(self) -> Result<Vec<Reply>, Error> {
        let Self { lease, commands } = self;
        let about_it = |error: Error| error.about(lease.name());
        lease.check_exclusive()?;
        commands.check(lease.state.key()).map_err(about_it)?;
        // The guard keeps the client alive for as long as the lease lasts.
        let watchdog = lease.watchdog.upgrade();
        lease.check()?;
        let watchdog = watchdog.ok_or_else(|| about_it(Error::closed()))?;
        let replies = watchdog.guarded(lease.state.clone(), Arc::new(commands));
        replies.await.map_err(|error| match error.loss_reason() {
            // This also waits for the lease's cancellation tokens to show the loss.
            Some(_) => lease.check().err().unwrap_or(error),
            None => about_it(error),
        })
    }
}

/// It leaves the commands out, since their arguments may be secret.
impl fmt::Debug for Guarded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guarded")
            .field("lease", &self.lease)
            .field("commands", &self.commands.len())
            .finish()
    }
}
