//! The application's wakers and subscribers harm nobody else when they block or panic.

use std::future::pending;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, RwLock};
use std::task::{Context, Wake, Waker};
use std::{panic, thread};

use futures_util::FutureExt;
use futures_util::future::join_all;
use leasehold::{Client, LossReason};
use tracing::instrument::WithSubscriber;
use tracing::span::{Attributes, Id, Record};
use tracing::{Dispatch, Event, Metadata, Subscriber};

use crate::support::*;

/// What the application's code does when the library calls it.
#[derive(Default)]
struct Mischief {
    /// It blocks while this is locked, and then panics if `panics` is set.
    gate: RwLock<()>,
    panics: AtomicBool,
    calls: AtomicUsize,
    ran_on_clients_thread: AtomicBool,
}

impl Mischief {
    fn panicking() -> Arc<Self> {
        let mischief = Arc::new(Self::default());
        mischief.panics.store(true, SeqCst);
        mischief
    }

    /// The test's own thread is spared.
    fn strike(&self) {
        let thread = thread::current();
        let name = thread.name().unwrap_or_default();
        (self.ran_on_clients_thread).fetch_or(name == "leasehold", SeqCst);
        if name.starts_with("leasehold") {
            self.calls.fetch_add(1, SeqCst);
            drop(self.gate.read());
            if self.panics.load(SeqCst) && !thread::panicking() {
                panic::resume_unwind(Box::new(PanicsOnDrop));
            }
        }
    }

    async fn struck(&self, times: usize) {
        eventually("the application's code", || {
            self.calls.load(SeqCst) >= times
        })
        .await;
        assert!(!self.ran_on_clients_thread.load(SeqCst));
    }
}

struct PanicsOnDrop;

impl Drop for PanicsOnDrop {
    fn drop(&mut self) {
        panic::resume_unwind(Box::new("from a payload"));
    }
}

struct BadWaker(Arc<Mischief>);

impl Wake for BadWaker {
    fn wake(self: Arc<Self>) {
        self.0.strike();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.0.strike();
    }
}

impl Drop for BadWaker {
    fn drop(&mut self) {
        self.0.strike();
    }
}

/// Polls `future` once, and leaves the library with the only clone of the waker.
fn start<'a>(
    mischief: &Arc<Mischief>,
    future: impl Future + 'a,
) -> Pin<Box<dyn Future<Output = ()> + 'a>> {
    let waker = Waker::from(Arc::new(BadWaker(mischief.clone())));
    let mut future = future.map(drop).boxed_local();
    let poll = future.as_mut().poll(&mut Context::from_waker(&waker));
    assert!(poll.is_pending());
    future
}

/// Has a waker of each kind of wait strike, and checks on a bystander.
async fn wake_in_every_way(mischief: &Arc<Mischief>) {
    let redis = Redis::start();
    let client = redis.client().await;
    let kept = hold(&client.mutex("kept").ttl(SHORT_TTL)).await;
    let (free, released) = (client.mutex("free"), hold(&client.mutex("released")).await);
    let doomed = hold(&client.mutex("doomed").ttl(SHORT_TTL)).await;
    let lease = doomed.lease();
    let (bad_token, token) = (lease.cancellation_token(), lease.cancellation_token());

    // No answer can come before its future has been polled.
    redis.freeze().unwrap();
    let waits = [
        start(mischief, free.lock()),
        start(mischief, released.release()),
        start(mischief, client.ping()),
        start(mischief, client.list("*")),
        start(mischief, lease.lost()),
        start(mischief, bad_token.cancelled()),
        start(mischief, doomed.run(|_| pending::<()>())),
    ];
    // Each of these gets a waker that is not tokio's.
    let signals = tokio::spawn(join_all((0..40).map(|_| token.clone().cancelled_owned())));
    tokio::task::yield_now().await;
    redis.thaw().unwrap();
    redis.delete("doomed");

    assert_eq!(promptly("a loss", lease.lost()).await, LossReason::Vanished);
    assert!(token.is_cancelled() && bad_token.is_cancelled());
    promptly("the others' signals", signals).await.unwrap();
    mischief.struck(7).await;
    promptly("answers", join_all((0..40).map(|_| round_trip(&client)))).await;
    renewed(&kept).await;

    let _shutdown = start(mischief, client.shutdown());
    drop((kept, waits));
    promptly("the shutdown", client.shutdown()).await;
    mischief.struck(8).await;
}

#[tokio::test]
async fn wakers_that_panic_harm_nobody_else() {
    wake_in_every_way(&Mischief::panicking()).await;
}

#[tokio::test]
#[allow(clippy::await_holding_lock)]
async fn wakers_that_block_harm_nobody_else() {
    let mischief = Arc::new(Mischief::default());
    let _blocked = mischief.gate.write();
    wake_in_every_way(&mischief).await;
}

/// Strikes in every hook, and counts what it is given.
struct BadSubscriber(Arc<Mischief>, Arc<Counts>);

#[derive(Default)]
struct Counts {
    spans: AtomicUsize,
    events: AtomicUsize,
    is_dropped: AtomicBool,
}

impl Subscriber for BadSubscriber {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        self.0.strike();
        true
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(self.1.spans.fetch_add(1, SeqCst) as u64 + 1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn event(&self, _: &Event<'_>) {
        self.0.strike();
        self.1.events.fetch_add(1, SeqCst);
    }

    fn enter(&self, _: &Id) {
        self.0.strike();
    }

    fn exit(&self, _: &Id) {
        self.0.strike();
    }

    fn clone_span(&self, id: &Id) -> Id {
        self.0.strike();
        id.clone()
    }

    fn try_close(&self, _: Id) -> bool {
        self.0.strike();
        false
    }
}

impl Drop for BadSubscriber {
    fn drop(&mut self) {
        self.1.is_dropped.store(true, SeqCst);
        self.0.strike();
    }
}

fn bad_subscriber(mischief: &Arc<Mischief>) -> (Dispatch, Arc<Counts>) {
    let counts = Arc::new(Counts::default());
    let subscriber = BadSubscriber(mischief.clone(), counts.clone());
    (Dispatch::new(subscriber), counts)
}

async fn cycle_under(subscriber: &Dispatch, client: &Client) {
    round_trip(client).with_subscriber(subscriber.clone()).await;
}

#[tokio::test]
async fn a_subscriber_that_panics_ends_neither_the_client_nor_its_logging() {
    if ran_in_own_process() {
        return;
    }
    let (redis, mischief) = (Redis::start(), Mischief::panicking());
    let client = redis.client().await;
    let kept = hold(&client.mutex("kept")).await;
    // Only now, or `tracing` would learn from that call that nobody wants a claim's events.
    let (subscriber, counts) = bad_subscriber(&mischief);

    cycle_under(&subscriber, &client).await;
    mischief.struck(5).await;
    mischief.panics.store(false, SeqCst);
    cycle_under(&subscriber, &client).await;

    eventually("later events", || counts.events.load(SeqCst) >= 2).await;
    assert!(kept.is_held());
    assert!(!mischief.ran_on_clients_thread.load(SeqCst));
}

#[tokio::test]
async fn a_subscriber_is_not_dropped_on_the_clients_thread() {
    if ran_in_own_process() {
        return;
    }
    let (redis, mischief) = (Redis::start(), Arc::new(Mischief::default()));
    let (client, (subscriber, counts)) = (redis.client().await, bad_subscriber(&mischief));
    let guard = hold(&client.mutex("job")).with_subscriber(subscriber).await;

    guard.release().await.unwrap();

    eventually("its drop", || counts.is_dropped.load(SeqCst)).await;
    mischief.struck(1).await;
}

#[tokio::test]
#[allow(clippy::await_holding_lock)]
async fn spans_do_not_pile_up_behind_a_subscriber_that_blocks() {
    if ran_in_own_process() {
        return;
    }
    let (redis, mischief) = (Redis::start(), Arc::new(Mischief::default()));
    let (client, (subscriber, counts)) = (redis.client().await, bad_subscriber(&mischief));
    let blocked = mischief.gate.write();

    // Each claim has two events and a closing, and the backlog holds 10,000.
    let mutexes: Vec<_> = (0..500).map(|n| client.mutex(n.to_string())).collect();
    for _ in 0..9 {
        let cycles = join_all(mutexes.iter().map(|it| it.run(async |_| ())));
        let results = promptly("cycles", cycles.with_subscriber(subscriber.clone())).await;
        assert!(results.iter().all(Result::is_ok));
    }
    let opened = counts.spans.load(SeqCst);
    assert!(opened <= 4000, "{opened} spans wait to be closed");

    drop(blocked);
    promptly("spans to come back", async {
        while counts.spans.load(SeqCst) == opened {
            cycle_under(&subscriber, &client).await;
        }
    })
    .await;
}
