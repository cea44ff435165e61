//! Tells a holder that others wait.
//!
//! The holder looks at the queue, from its first question on. So a waiter does nothing for it, and may
//! be of any release.

use std::pin::pin;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Once};
use std::time::Duration;

use crate::engine::{Contention, LeaseState};
use crate::guard::LockGuard;
use crate::lease::Lease;
use crate::locks::MultiGuard;
use crate::protocol::{Op, Response};
use crate::runtime::Watchdog;

const PAUSE: Duration = Duration::from_millis(500);
/// For each command that it takes to look at a member's whole share. With its reads of the plan, this
/// keeps a settled member below one request a second.
const PARTITION_PAUSE: Duration = Duration::from_secs(4);

impl Lease {
    /// Waits until someone waits for this lock, also if they came before the call, or until the
    /// lease has ended. A long holder can then finish its batch and let go.
    ///
    /// It is only advice, and takes nothing away. It comes within a second, whatever the TTL: from
    /// the first call until the lease ends, the client looks at the lock's queue twice a second. A
    /// holder that never asks pays nothing, and so the first call is never ready at once. For a
    /// [partition](crate::Partitions), a waiter from outside its group takes longer.
    ///
    /// Only leasehold's waiters are seen, and a `try_lock` does not wait. **A quorum has no queue**,
    /// so there it waits for the end of the lease, and the first call logs a warning.
    ///
    /// ```
    /// use futures_util::FutureExt;
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let server = leasehold::testing::Server::start()?;
    /// # let client = leasehold::Client::connect(server.url()).await?;
    /// # async fn compact(_: u32) {}
    /// let table = client.mutex("orders");
    /// let mut guard = table.lock().await?;
    /// for batch in 0..100 {
    ///     compact(batch).await;
    ///     if guard.contended().now_or_never().is_some() {
    ///         guard.release().await?;
    ///         guard = table.lock().await?; // behind those who waited
    ///     }
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Dropping the future changes nothing, so it can be a branch of `select!` in a loop.
    pub async fn contended(&self) {
        if !self.is_held() {
            return;
        }
        let contention = self.state.contention();
        if !contention.is_watched.swap(true, SeqCst)
            && let Some(watchdog) = self.watchdog.upgrade()
        {
            start_watching(&watchdog, self.state.clone());
        }
        let wanted = pin!(contention.wanted());
        tokio::select! {
            biased;
            _ = self.thread.wait(wanted) => {}
            _ = self.lost() => {}
        }
    }
}

impl LockGuard {
    /// Waits until someone waits for this lock, or the lease has ended. See [`Lease::contended`].
    pub async fn contended(&self) {
        self.lease().contended().await;
    }
}

impl MultiGuard {
    /// Waits until someone waits for any of the locks, or the lease has ended. See [`Lease::contended`].
    pub async fn contended(&self) {
        let each = self
            .leases()
            .iter()
            .map(|lease| Box::pin(lease.contended()));
        futures_util::future::select_all(each).await;
    }
}

fn start_watching(watchdog: &Arc<Watchdog>, lease: Arc<LeaseState>) {
    static WARNING: Once = Once::new();

    if watchdog.is_quorum {
        let message = "a quorum has no queue, so contended() waits for the end of the lease";
        return WARNING.call_once(|| tracing::warn!(lock = lease.key().name(), "{message}"));
    }
    let background = watchdog.background();
    watchdog.detach(async move {
        let watching = watch(&background, &lease, lease.contention());
        lease.lost().run_until_cancelled(watching).await;
    });
}

async fn watch(watchdog: &Watchdog, lease: &LeaseState, contention: &Contention) {
    // All of a client's leases look at the same moments, and so share a command.
    let until_next = async |step| {
        let (now, next) = (watchdog.now(), watchdog.now().floor(step) + step);
        tokio::time::sleep(next.since(now)).await;
        next
    };
    loop {
        // A share changes, so its size is read at each step.
        while let Some(commands) = &contention.share_commands {
            let now = until_next(PARTITION_PAUSE).await;
            if now.floor(PARTITION_PAUSE * commands.load(SeqCst)) == now {
                break;
            }
        }
        // In an outage the last answer stands, and the lease has its own deadline.
        if let Ok(reply) = watchdog
            .query(Op::Waiters(lease.key().clone(), lease.kind()))
            .await
        {
            contention.set_has_waiters(reply == Response::Found(true));
        }
        if contention.share_commands.is_none() {
            until_next(PAUSE).await;
        }
    }
}
