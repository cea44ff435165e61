//! What the library tells `tracing`, and that it never tells anybody a password.

use std::error::Error as _;
use std::iter::successors;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use leasehold::{Error, LossReason};
use tracing::instrument::WithSubscriber;
use tracing::{Id, Instrument, Level, Subscriber, info_span};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::support::*;

#[tokio::test]
async fn a_routine_cycle_says_nothing_at_info_level() {
    if ran_in_own_process() {
        return;
    }
    let logs = Logs::capture();
    let redis = Redis::start();
    let client = redis.client().await;
    let mutex = client.mutex("job").ttl(secs(4));

    let guard = hold(&mutex).await;
    assert!(is_busy(&mutex).await);
    let waiter = redis.enqueue(&mutex).await;
    renewed(&guard).await;
    guard.release().await.unwrap();
    drop(granted(waiter).await);
    client.shutdown().await;

    eventually("both releases at a lower level", || {
        let events = logs.events(Level::TRACE);
        events
            .iter()
            .filter(|event| event.text.contains("released"))
            .count()
            == 2
    })
    .await;
    let loud = logs.events(Level::INFO);
    assert!(loud.is_empty(), "{loud:#?}");
}

#[tokio::test]
async fn each_claim_has_a_span_under_its_callers() {
    if ran_in_own_process() {
        return;
    }
    let logs = Logs::capture();
    let redis = Redis::start();
    let mutex = redis.client().await.mutex("nightly-load");

    mutex
        .run(async |_| ())
        .instrument(info_span!("monday"))
        .await
        .unwrap();
    mutex
        .try_lock()
        .instrument(info_span!("tuesday"))
        .await
        .unwrap();

    let mut spans = logs.all();
    spans.retain(|record| record.is_span && record.text.contains("nightly-load"));
    let callers: Vec<_> = spans.iter().map(|span| span.scope[0]).collect();
    assert_eq!(callers, ["monday", "tuesday"], "{spans:#?}");
    assert!(
        spans
            .iter()
            .all(|span| span.target.starts_with("leasehold"))
    );
}

#[tokio::test]
async fn a_failed_renewal_and_a_loss_are_warnings_under_the_callers_span() {
    if ran_in_own_process() {
        return;
    }
    let logs = Logs::capture();
    let mut redis = Redis::start();
    let mutex = redis.client().await.mutex("job").ttl(secs(3));
    let guard = hold(&mutex).instrument(info_span!("caller")).await;
    let warned = |about: &str| {
        logs.events(Level::WARN)
            .iter()
            .any(|event| event.text.contains(about) && event.scope.first() == Some(&"caller"))
    };

    redis.kill().unwrap();

    eventually("a warning about the renewal", || warned("renew")).await;
    assert_eq!(
        promptly("the loss", guard.lost()).await,
        LossReason::Expired
    );
    eventually("a warning about the loss", || warned("lost")).await;
    let warnings = logs.events(Level::WARN);
    assert!(
        warnings.len() <= 5,
        "retries must not flood the log: {warnings:#?}"
    );
}

#[tokio::test]
async fn a_policy_that_can_evict_locks_is_warned_about_once() {
    if ran_in_own_process() {
        return;
    }
    let logs = Logs::capture();
    let warnings = || {
        logs.events(Level::WARN)
            .iter()
            .filter(|event| event.text.contains("evict"))
            .count()
    };
    let redis = Redis::start();
    // Neither a limit without such a policy, nor such a policy without a limit, evicts anything.
    for (limit, policy) in [("1gb", "noeviction"), ("0", "volatile-lru")] {
        redis.configure("maxmemory", limit);
        redis.configure("maxmemory-policy", policy);
        round_trip(&redis.client().await).await;
    }
    assert_eq!(warnings(), 0);

    redis.configure("maxmemory", "1gb");
    let (proxy, client) = redis.proxied_client().await;
    eventually("the warning", || warnings() > 0).await;
    for _ in 0..3 {
        proxy.cut();
        round_trip(&client).await;
    }

    assert_eq!(warnings(), 1);
}

/// Everything a program could print about an error.
fn printed(error: Error) -> String {
    let causes = successors(error.source(), |&cause| cause.source());
    causes.fold(format!("{error} {error:?}"), |text, cause| {
        format!("{text} {cause} {cause:?}")
    })
}

#[tokio::test]
async fn no_password_appears_in_debug_output_errors_or_logs() {
    if ran_in_own_process() {
        return;
    }
    let logs = Logs::capture();
    let mut redis = Redis::start();
    // A server that does not know a command quotes its arguments in the error.
    let echoing = Redis::start_with(&[
        "--rename-command",
        "AUTH",
        "",
        "--rename-command",
        "HELLO",
        "",
    ]);
    let (addr, echoing_addr) = (redis.addr(), echoing.addr());
    let directory = tempfile::tempdir().unwrap();
    let url = redis.user("worker", "hunter2", "~* &* +@all");
    let mut texts = Vec::new();

    let failing = [
        format!("redis://worker:hunter2-wrong@{addr}"),
        format!("redis://worker:hunter2@{addr}/first"),
        format!("redis://worker:hunter2@{addr}/99"),
        format!("redis://worker:hunter2@{addr}?colour=blue"),
        format!("redis://{addr}?password=hunter2"),
        format!("http://worker:hunter2@{addr}"),
        "redis://worker:hunter2@127.0.0.1:port".into(),
        format!("redis://worker:hunter2@{echoing_addr}"),
        format!("redis://worker:hunter2@{echoing_addr}?protocol=resp3"),
        format!(
            "redis://worker:hunter2%40%0A{}@{echoing_addr}?protocol=resp3",
            "x".repeat(200)
        ),
        format!(
            "unix://{}/absent.sock?pass=hunter2",
            directory.path().display()
        ),
    ];
    for url in failing {
        texts.push(format!("{:?}", builder(&url)));
        texts.push(printed(builder(&url).connect().await.unwrap_err()));
    }
    let client = connect(&url).await;
    let mutex = client.mutex("job").ttl(SHORT_TTL);
    let guard = hold(&mutex).await;
    texts.push(format!(
        "{client:?} {mutex:?} {guard:?} {:?}",
        guard.lease()
    ));
    redis.kill().unwrap();
    texts.push(printed(mutex.lock().await.unwrap_err()));
    texts.push(printed(client.ping().await.unwrap_err()));
    texts.push(printed(guard.release().await.unwrap_err()));
    eventually("a warning", || !logs.events(Level::WARN).is_empty()).await;
    texts.extend(logs.all().into_iter().map(|record| record.text));

    texts.retain(|text| text.contains("hunter2"));
    assert_eq!(texts, [""; 0]);
}

#[tokio::test]
async fn a_subscriber_that_blocks_delays_no_renewal() {
    if ran_in_own_process() {
        return;
    }
    let subscriber = tracing_subscriber::fmt().with_writer(std::io::stderr);
    subscriber.with_max_level(Level::WARN).init();
    let redis = Redis::start();
    let client = redis.client().await;
    let kept = hold(&client.mutex("kept").ttl(SHORT_TTL)).await;

    let blocked = std::io::stderr().lock();
    let logs_its_loss = hold(&client.mutex("brief").max_hold(ms(1))).await;
    assert_eq!(logs_its_loss.lost().await, LossReason::MaxHold);
    std::thread::sleep(SHORT_TTL * 3 / 2);
    let was_kept = kept.is_held();
    drop(blocked);

    assert!(was_kept);
}

#[tokio::test]
async fn spans_close_under_their_own_scoped_subscriber() {
    if ran_in_own_process() {
        return;
    }
    struct Closings(Arc<AtomicUsize>);
    impl<S: Subscriber> Layer<S> for Closings {
        fn on_close(&self, _: Id, _: Context<'_, S>) {
            self.0.fetch_add(1, SeqCst);
        }
    }
    let (redis, closed) = (Redis::start(), Arc::new(AtomicUsize::new(0)));
    let mutex = redis.client().await.mutex("job");
    let subscriber = tracing_subscriber::registry().with(Closings(closed.clone()));
    let locking = async { hold(&mutex).instrument(info_span!("caller")).await };
    let guard = locking.with_subscriber(subscriber).await;

    guard.release().await.unwrap();

    eventually("the claim's span and its parent to close", || {
        closed.load(SeqCst) == 2
    })
    .await;
}
