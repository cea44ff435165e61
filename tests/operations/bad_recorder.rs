//! A recorder that blocks or panics. It is global, so each test has a process of its own.

use std::sync::RwLock;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};

use crate::support::{Redis, SHORT_TTL, eventually, hold, ran_in_own_process, renewed, round_trip};

/// Calls its function with the name of each histogram.
struct Hook(fn(&str));

impl Recorder for Hook {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, _: &Key, _: &Metadata<'_>) -> Counter {
        Counter::noop()
    }

    fn register_gauge(&self, _: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::noop()
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        self.0(key.name());
        Histogram::noop()
    }
}

static RENEWALS: AtomicUsize = AtomicUsize::new(0);

fn count_renewal(name: &str) -> bool {
    let is_renewal = name == "leasehold_renewal_seconds";
    RENEWALS.fetch_add(is_renewal.into(), SeqCst);
    is_renewal
}

#[tokio::test]
async fn a_recorder_that_panics_fails_no_call_and_is_called_again() {
    if ran_in_own_process() {
        return;
    }
    let hook = Hook(|name| {
        count_renewal(name);
        std::panic::resume_unwind(Box::new(()));
    });
    assert!(metrics::set_global_recorder(hook).is_ok());
    let redis = Redis::start();
    let guard = hold(&redis.client().await.mutex("job").ttl(SHORT_TTL)).await;

    eventually("two renewals", || RENEWALS.load(SeqCst) >= 2).await;

    guard.release().await.unwrap();
}

#[tokio::test]
#[allow(clippy::await_holding_lock)]
async fn a_recorder_that_blocks_delays_no_renewal_and_no_other_call() {
    if ran_in_own_process() {
        return;
    }
    static GATE: RwLock<()> = RwLock::new(());
    let hook = Hook(|name| {
        if count_renewal(name) || RENEWALS.load(SeqCst) > 0 {
            drop(GATE.read());
        }
    });
    assert!(metrics::set_global_recorder(hook).is_ok());
    let redis = Redis::start();
    let (client, blocked) = (redis.client().await, GATE.write());
    let guard = hold(&client.mutex("job").ttl(SHORT_TTL)).await;
    eventually("the recorder to block", || RENEWALS.load(SeqCst) == 1).await;

    round_trip(&client).await;
    renewed(&guard).await;

    drop(blocked);
    eventually("what was kept meanwhile", || RENEWALS.load(SeqCst) >= 2).await;
}
