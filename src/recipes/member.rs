//! The task of a group's member: it reads its share, locks what is in it, and asks back what is not.
//!
//! 1. The server makes the plan, so that all members follow one, and tells those whose share changes.
//! 2. Nothing announces a member's death, so each also reads the plan now and then.
//! 3. A partition is claimed only just after a read that had it in the share.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::task::{TaskContext, passes};
use crate::engine::{Contention, LockOptions, Wait};
use crate::error::{Error, ErrorKind};
use crate::protocol::{ClaimKind, Keyspace, Op, Response, Share};
use crate::raw_guard::RawGuard;
use crate::runtime::{Listening, Topic, Watchdog};

const READ_PLAN: Duration = Duration::from_millis(1600);
/// The least time between two grants of a partition, for an owner that drops each at once.
const RECLAIM: Duration = Duration::from_secs(1);
/// How many requests share a command, if their keys can.
const BATCH: usize = 64;
/// The least time between two reads, and the pause after a failure.
const SETTLE: Duration = Duration::from_millis(20);
const RETRY: Duration = Duration::from_millis(250);

/// What the task has for the member's owner.
#[derive(Default)]
pub(super) struct Deliveries {
    guards: BTreeMap<u32, RawGuard>,
    error: Option<Error>,
}

impl Deliveries {
    pub(super) fn take(&mut self) -> Option<Result<(u32, RawGuard), Error>> {
        self.guards
            .pop_first()
            .map(Ok)
            .or_else(|| self.error.take().map(Err))
    }
}

type MemberContext = TaskContext<Deliveries>;

pub(super) struct Group {
    /// The group's key and kind, and the options of its partitions.
    pub(super) options: Arc<LockOptions>,
    pub(super) count: u32,
    pub(super) keyspace: Arc<Keyspace>,
    pub(super) is_cluster: bool,
}

/// A partition that is being claimed or is held.
struct Kept {
    /// Cancelled once it is no longer in the share.
    moved: CancellationToken,
    /// Cancelled once the share is no longer known.
    unsure: CancellationToken,
}

impl Group {
    pub(super) fn partition(&self, index: u32) -> Arc<LockOptions> {
        let mut options = LockOptions::clone(&self.options);
        options.lock.key = self
            .keyspace
            .key(&format!("{}:{index}", self.options.name()));
        options.lock.kind = ClaimKind::Mutex;
        Arc::new(options)
    }

    pub(super) async fn join(&self, watchdog: &Arc<Watchdog>) -> Result<RawGuard, Error> {
        let mut options = self.options.clone();
        let limits = Arc::make_mut(&mut options).limits_mut();
        (limits.max_hold, limits.idle_timeout) = (None, None);
        RawGuard::acquire(watchdog, &options, Wait::No)
            .await?
            .granted()
            .ok_or_else(|| {
                let cause =
                    "the group has 2,000 members already, or another library holds its name";
                Error::new(
                    ErrorKind::Conflict,
                    cause,
                    "use fewer members, or another name",
                )
                .about(options.name())
            })
    }

    /// Runs until the member is dropped or the client closes. Its end asks every partition back.
    pub(super) async fn serve(self, first: RawGuard, cx: MemberContext) {
        let (mut kept, mut keeping) = (BTreeMap::<u32, Kept>::new(), FuturesUnordered::new());
        let mut seat = Some(Seat::new(first, &cx.watchdog));
        // The latter are the partitions whose failure has been logged.
        let (commands, mut refused) = (Arc::new(AtomicU32::new(1)), BTreeSet::new());
        let (soon, mut pause) = (tokio::sync::Notify::new(), None);
        loop {
            let read = {
                let mut step = pin!(async {
                    if let Some(pause) = pause {
                        sleep(SETTLE).await;
                        let news = async {
                            tokio::select! {
                                biased;
                                () = soon.notified() => {}
                                () = Seat::news(seat.as_ref()) => {}
                            }
                        };
                        let _ = timeout(pause, news).await;
                    }
                    self.read_share(&mut seat, &cx.watchdog).await
                });
                loop {
                    tokio::select! {
                        biased;
                        () = cx.stop.cancelled() => break None,
                        Some((index, result)) = keeping.next() => {
                            kept.remove(&index);
                            match result {
                                Ok(()) => _ = (refused.remove(&index), soon.notify_one()),
                                Err(error) if passes(&error) || error.kind() == ErrorKind::Closed => {}
                                Err(error) if refused.insert(index) => cx.watchdog.warn(move || {
                                    tracing::warn!(%error, "cannot lock a partition; retrying");
                                }),
                                Err(_) => {}
                            }
                        }
                        read = &mut step => break Some(read),
                    }
                }
            };
            let share = match read {
                None => break,
                Some(Err(error)) if error.kind() == ErrorKind::Closed => break,
                Some(Err(error)) => {
                    // While the group is out of reach, what is held stays. What it refuses goes.
                    let stays = passes(&error);
                    kept.values()
                        .for_each(|it| if stays { &it.unsure } else { &it.moved }.cancel());
                    pause = Some(if stays { RETRY } else { READ_PLAN });
                    if !stays {
                        cx.shared.modify(|it| it.error = Some(error));
                    }
                    continue;
                }
                Some(Ok(share)) => share,
            };
            pause = Some(share.ask_again_in.unwrap_or(READ_PLAN));
            let wanted = BTreeSet::from_iter(share.partitions);
            commands.store(self.commands_for(wanted.len()), SeqCst);
            refused.retain(|index| wanted.contains(index));
            for (_, it) in kept.iter().filter(|(index, _)| !wanted.contains(index)) {
                it.moved.cancel();
            }
            for &index in &wanted {
                kept.entry(index).or_insert_with(|| {
                    let (moved, unsure) = (CancellationToken::new(), CancellationToken::new());
                    let it = Kept {
                        moved: moved.clone(),
                        unsure: unsure.clone(),
                    };
                    let work = keep(&cx, index, self.partition(index), it, commands.clone());
                    keeping.push(async move { (index, work.await) });
                    Kept { moved, unsure }
                });
            }
        }
    }

    /// Joins again first, if the membership has been lost.
    async fn read_share(
        &self,
        seat: &mut Option<Seat>,
        watchdog: &Arc<Watchdog>,
    ) -> Result<Share, Error> {
        seat.take_if(|it| it.guard.lease.state.lost().is_cancelled());
        let seat = match seat {
            Some(seat) => seat,
            None => seat.insert(Seat::new(self.join(watchdog).await?, watchdog)),
        };
        let plan = Op::Plan(
            self.options.lock.key.clone(),
            seat.guard.lease.fencing_token(),
            self.count,
        );
        match watchdog.query(plan).await {
            Ok(Response::Share(share)) => Ok(*share),
            Ok(_) => Err(Error::malformed_reply()),
            Err(error) => Err(error.about(self.options.name())),
        }
    }

    /// How many commands it takes to look at the queues of so many partitions.
    fn commands_for(&self, share: usize) -> u32 {
        share
            .div_ceil(if self.is_cluster { 1 } else { BATCH })
            .max(1) as u32
    }
}

/// A membership, and the messages for it.
struct Seat {
    guard: RawGuard,
    listener: Listening,
}

impl Seat {
    fn new(guard: RawGuard, watchdog: &Arc<Watchdog>) -> Self {
        let lease = &guard.lease.state;
        let listener = watchdog.listen(Topic::Claim(lease.id), lease.key().clone());
        Self { guard, listener }
    }

    /// Waits for a reason to read the plan.
    async fn news(seat: Option<&Self>) {
        let Some(Self { guard, listener }) = seat else {
            return std::future::pending().await;
        };
        guard
            .lease
            .state
            .lost()
            .run_until_cancelled(listener.news())
            .await;
    }
}

/// Claims a partition, delivers it, and returns when its lease has ended.
async fn keep(
    cx: &MemberContext,
    index: u32,
    options: Arc<LockOptions>,
    kept: Kept,
    share_commands: Arc<AtomicU32>,
) -> Result<(), Error> {
    let claimed = tokio::select! {
        biased;
        () = kept.moved.cancelled() => None,
        () = kept.unsure.cancelled() => None,
        claimed = RawGuard::acquire(&cx.watchdog, &options, Wait::Forever) => claimed?.granted(),
    };
    let Some(guard) = claimed else {
        return Ok(());
    };
    let (lease, reclaim) = (guard.lease.state.clone(), sleep(RECLAIM));
    lease.set_contention(Contention::of_partition(share_commands));
    cx.shared.modify(|it| _ = it.guards.insert(index, guard));
    let asking_back = scopeguard::guard((), |()| {
        lease.contention().set_moved();
        cx.shared.modify(|it| _ = it.guards.remove(&index));
    });
    lease
        .lost()
        .run_until_cancelled(kept.moved.cancelled())
        .await;
    drop(asking_back);
    lease.lost().cancelled().await;
    kept.moved.run_until_cancelled(reclaim).await;
    Ok(())
}
