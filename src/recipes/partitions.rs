//! A group whose members share numbered mutexes.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::member::{Deliveries, Group};
use super::task::RecipeTask;
use crate::client::Client;
use crate::error::Error;
use crate::guard::LockGuard;
use crate::locks::{Handle, lease_options};
use crate::protocol::{ClaimKind, Keyspace};

/// A new plan takes one script time in proportion to this.
const MAX_PARTITIONS: u32 = 4096;

/// Shares a number of partitions evenly among the processes that have joined.
///
/// Partition `i` of the group `NAME` is the ordinary [`Mutex`](crate::Mutex) `NAME:i`, with this
/// handle's options. So no partition has two holders, whatever becomes of the balancing.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = leasehold::testing::Server::start()?;
/// # let client = leasehold::Client::connect(server.url()).await?;
/// # async fn consume(_: u32, _: u64) { std::future::pending().await }
/// let mut member = client.partitions("orders", 64).join().await?;
/// loop {
///     let (index, guard) = member.next().await?;
///     tokio::spawn(async move {
///         tokio::select! {
///             () = guard.contended() => {} // it is another's now, or was lost
///             () = consume(index, guard.fencing_token()) => {}
///         }
///     });
/// #   break;
/// }
/// # Ok(()) }
/// ```
///
/// - Shares differ by at most one. With more members than partitions, some have none.
/// - A join or a leave moves only the partitions that it has to.
/// - A member that is to give one up sees [`contended`](LockGuard::contended), and keeps it until it
///   drops the guard. The partitions of one that dies move within its TTL and 2 s.
/// - A waiter from outside the group is seen by `contended` only after 4 s or more: that times the
///   size of the member's share in a cluster, and elsewhere times a 64th of it.
///
/// A group has 1 to 4,096 partitions, and at most 2,000 members.
#[derive(Clone)]
#[must_use = "Partitions does nothing until it is joined"]
pub struct Partitions(Handle, Layout);

#[derive(Clone)]
struct Layout {
    count: u32,
    keyspace: Arc<Keyspace>,
    is_cluster: bool,
}

impl Client {
    /// The group of this name, which has `count` partitions. This does no I/O.
    pub fn partitions(&self, name: impl AsRef<str>, count: u32) -> Partitions {
        let handle = self.handle(name.as_ref(), ClaimKind::Member { partitions: count });
        let (keyspace, is_cluster) = (self.keyspace.clone(), self.topology.is_cluster());
        Partitions(
            handle,
            Layout {
                count,
                keyspace,
                is_cluster,
            },
        )
    }
}

impl Partitions {
    lease_options!();

    /// Becomes a member, within the request timeout. It stays one until it is dropped, and joins
    /// again by itself after an outage of any length.
    ///
    /// # Errors
    ///
    /// [`Conflict`](crate::ErrorKind::Conflict) if the members have another number of partitions, the
    /// group is full, or the name is in use as a lock. To change the number, stop all the members
    /// first. On a quorum, [`Unsupported`](crate::ErrorKind::Unsupported).
    pub async fn join(&self) -> Result<Member, Error> {
        let (
            Handle {
                watchdog, options, ..
            },
            layout,
        ) = (&self.0, self.1.clone());
        let Layout {
            count,
            keyspace,
            is_cluster,
        } = layout;
        if !(1..=MAX_PARTITIONS).contains(&count) {
            let cause = format!("{count} partitions were asked for");
            return Err(Error::invalid(cause, "use 1 to 4,096 partitions").about(options.name()));
        }
        let group = Group {
            options: options.clone(),
            count,
            keyspace,
            is_cluster,
        };
        options.check(Duration::MAX)?;
        group.partition(count - 1).check(Duration::MAX)?;
        let membership = group.join(watchdog).await?;
        let task = RecipeTask::start(watchdog, |cx| {
            let membership = membership.moved_to(&cx.watchdog);
            group.serve(membership, cx)
        });
        Ok(Member {
            task,
            name: options.name().to_owned(),
        })
    }
}

impl fmt::Debug for Partitions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Partitions")
            .field(&self.0)
            .field(&self.1.count)
            .finish()
    }
}

/// One place in a group of [`Partitions`].
///
/// Dropping it leaves the group. The guards that it has given stay held, and see
/// [`contended`](LockGuard::contended).
#[must_use = "the member leaves as soon as it is dropped"]
pub struct Member {
    task: RecipeTask<Deliveries>,
    name: String,
}

impl Member {
    /// Waits until this member holds a further partition, and gives its index and its guard.
    ///
    /// Keep calling it. The member locks its share by itself, and holds each partition until it is
    /// taken from here or moves on. One whose guard is dropped or lost comes again, with a higher
    /// token, if it is still in the share, but at most once a second.
    ///
    /// # Errors
    ///
    /// No outage is an error. Nor is a partition that cannot be locked, as when its key holds data: that
    /// is logged once, and tried again. An error is about the whole group, such as
    /// [`Conflict`](crate::ErrorKind::Conflict) if its number of partitions has changed during an
    /// outage, or [`Closed`](crate::ErrorKind::Closed) after a shutdown.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses nothing, so it can be a branch of `select!` in a loop.
    pub async fn next(&mut self) -> Result<(u32, LockGuard), Error> {
        let watchdog = &self.task.watchdog;
        let closed = || {
            Err(watchdog
                .state
                .failure()
                .unwrap_or_else(Error::closed)
                .about(&self.name))
        };
        let (index, guard) = self
            .task
            .next(Deliveries::take)
            .await
            .unwrap_or_else(closed)?;
        Ok((index, LockGuard::new(guard.moved_to(watchdog))))
    }
}

impl fmt::Debug for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Member").field(&self.name).finish()
    }
}
