//! A fence that a holder has raised.

use std::fmt;
use std::sync::Arc;

use sqlx::{Pool, Transaction};

use super::dialect::Database;
use super::error::{from_driver, under_lease};
use super::watch::{evict_on_loss, grant_of};
use crate::error::Error;
use crate::lease::Lease;

/// Below every token that a lease has, and so never the latest of a fence that one has raised.
const NO_TOKEN: i64 = -1;

/// Gives transactions that commit only while no later holder has raised the same fence.
///
/// ```no_run
/// # #[cfg(feature = "sqlx09-postgres")]
/// # async fn load(pool: sqlx::PgPool, lease: leasehold::Lease) -> anyhow::Result<()> {
/// use leasehold::sql::Fence;
///
/// Fence::install(&pool).await?;
/// let fence = Fence::raise(&pool, &lease).await?;
/// let done: i64 = fence.checkpoint().unwrap_or("0").parse()?;
///
/// let mut tx = fence.begin().await?;
/// sqlx::query("INSERT INTO days VALUES ($1)").bind(done + 1).execute(&mut *tx).await?;
/// fence.save(&mut tx, (done + 1).to_string()).await?;
/// tx.commit().await?;
/// # Ok(()) }
/// ```
///
/// When the lease is lost, the connections of its open transactions are ended, so a statement that
/// is running fails. A task on the caller's tokio runtime does that, over one connection more than
/// the pool has. If the process is frozen, is cut off or exits first, the successor's raise does it.
///
/// # Errors
///
/// A method gives [`Lost`](crate::ErrorKind::Lost) if the lease has ended, or if the database has a
/// later token. For the latter the reason is [`Vanished`](crate::LossReason::Vanished). Any error
/// that came from the driver has the `sqlx::Error` as its source. A holder that is evicted before it
/// has heard of its loss sees a closed connection, which is
/// [`Unavailable`](crate::ErrorKind::Unavailable). Its next `begin` gives `Lost`.
///
/// # Cancel safety
///
/// A dropped future leaves no transaction open once its statement has ended. A raise that is
/// dropped may have taken effect, and can be repeated.
pub struct Fence<DB: Database> {
    pool: Pool<DB>,
    lease: Lease,
    checkpoint: Option<Arc<str>>,
}

impl<DB: Database> Fence<DB> {
    /// Installs the fence's functions and tables, unless they are there.
    ///
    /// Several processes may do so at once. It waits for no holder.
    pub async fn install(pool: &Pool<DB>) -> Result<(), Error> {
        let failed = |error| from_driver::<DB>("cannot install the fence", error);
        DB::install(pool).await.map_err(failed)
    }

    /// Raises the fence of the lease's name to its token, which shuts out every earlier holder.
    ///
    /// Their open transactions get 100 ms to finish, and are then ended. If this database user may
    /// not end one, this waits for it: until the lease ends, or the connection's `lock_timeout` or
    /// `innodb_lock_wait_timeout` gives [`Timeout`](crate::ErrorKind::Timeout). Raising again with
    /// the same lease ends nothing, and does not wait for a commit that is under way.
    ///
    /// The fence's name is [`Lease::name`], without the client's prefix. The lease of a reader or of
    /// a permit is [`InvalidInput`](crate::ErrorKind::InvalidInput), since those overlap.
    pub async fn raise(pool: &Pool<DB>, lease: &Lease) -> Result<Self, Error> {
        lease.check_exclusive()?;
        let raised = until_lost(lease, DB::raise(pool, grant_of(lease))).await?;
        let checkpoint =
            raised.map_err(|error| under_lease::<DB>(lease, "cannot raise the fence", error))?;
        evict_on_loss(pool, lease);
        Ok(Self {
            pool: pool.clone(),
            lease: lease.clone(),
            checkpoint: checkpoint.map(Arc::from),
        })
    }

    /// The last checkpoint that any holder had committed when this fence was raised.
    pub fn checkpoint(&self) -> Option<&str> {
        self.checkpoint.as_deref()
    }

    /// Begins a transaction, and checks the fence in it. Many may be open at once.
    pub async fn begin(&self) -> Result<Transaction<'static, DB>, Error> {
        let failed = |error| self.error("cannot begin a checked transaction", error);
        let begun = until_lost(&self.lease, DB::begin(&self.pool)).await?;
        let mut transaction = begun.map_err(failed)?;
        let checked = DB::check(&mut transaction, grant_of(&self.lease));
        checked.await.map_err(failed)?;
        // The eviction that follows a loss may have come too early to find this one.
        self.lease.check()?;
        Ok(transaction)
    }

    /// Saves a checkpoint of up to 65,535 bytes, which commits with the transaction or not at all.
    ///
    /// A fence has one checkpoint. A save waits for any other open transaction that has saved.
    pub async fn save(
        &self,
        transaction: &mut Transaction<'_, DB>,
        checkpoint: impl AsRef<str>,
    ) -> Result<(), Error> {
        let mut grant = grant_of(&self.lease);
        // The database has to refuse, or the rows could still commit without their checkpoint.
        if !self.lease.is_held() {
            grant.token = NO_TOKEN;
        }
        let saved = DB::save(transaction, grant, checkpoint.as_ref());
        (saved.await).map_err(|error| self.error("cannot save the checkpoint", error))
    }

    fn error(&self, effect: &str, error: sqlx::Error) -> Error {
        under_lease::<DB>(&self.lease, effect, error)
    }
}

/// For a step that may wait long, for the pool or for another holder.
async fn until_lost<T>(lease: &Lease, step: impl Future<Output = T>) -> Result<T, Error> {
    lease.check()?;
    tokio::select! {
        biased;
        output = step => Ok(output),
        reason = lease.lost() => Err(lease.error(reason)),
    }
}

impl<DB: Database> Clone for Fence<DB> {
    fn clone(&self) -> Self {
        Self {
            pool: self.pool.clone(),
            lease: self.lease.clone(),
            checkpoint: self.checkpoint.clone(),
        }
    }
}

impl<DB: Database> fmt::Debug for Fence<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lease.describe("Fence", f)
    }
}
