//! What a holder sees and sets: the guard, its lease, and the options of a lock.

use std::thread;
use std::time::Instant;

use leasehold::{Client, Error, Lease, LockGuard, LossReason, Mutex};
use tokio::time::sleep;

use crate::support::*;

#[tokio::test]
async fn handles_and_futures_can_cross_threads() {
    fn shared<T: Clone + Send + Sync + 'static>() {}
    fn owned<T: Send + Sync + 'static>(value: T) -> T {
        value
    }
    fn send<F: Future + Send>(future: F) -> F {
        future
    }
    shared::<(Client, Mutex, Lease, Error)>();
    let redis = Redis::start();

    let client = send(Client::connect(redis.url())).await.unwrap();
    send(client.ping()).await.unwrap();
    let mutex = client.mutex(String::from("job"));
    drop(send(mutex.try_lock()).await.unwrap());
    drop(send(mutex.lock_timeout(PATIENCE)).await.unwrap());
    send(mutex.run(async |_| ())).await.unwrap();
    send(hold(&mutex).await.run(async |_| ())).await.unwrap();
    let guard: LockGuard = owned(send(mutex.lock()).await.unwrap());
    drop((send(guard.lost()), send(guard.lease().lost())));
    let release = send(guard.release());
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    thread::spawn(move || runtime.block_on(release))
        .join()
        .unwrap()
        .unwrap();

    assert!(!redis.exists("job"));
    send(client.shutdown()).await;
}

#[tokio::test]
async fn the_ttl_is_ten_seconds_unless_the_client_or_the_lock_sets_it() {
    let redis = Redis::start();
    let plain = Client::builder(redis.url())
        .request_timeout(PATIENCE)
        .connect()
        .await
        .unwrap();
    let tuned = builder(&redis.url()).ttl(secs(30)).connect().await.unwrap();

    for (mutex, ttl) in [
        (plain.mutex("job"), 10),
        (tuned.mutex("job"), 30),
        (tuned.mutex("job").ttl(secs(60)), 60),
    ] {
        let ttl = secs(ttl);
        let start = Instant::now();
        let guard = hold(&mutex).await;
        let (key_left, lease) = (ms(redis.pttl("job") as u64), guard.remaining());
        let elapsed = start.elapsed() + ms(5);

        assert!(
            (ttl - elapsed..=ttl).contains(&key_left),
            "{key_left:?} of {ttl:?}"
        );
        // The default grace is a tenth of the TTL, and a hundredth is kept back for clock drift.
        let longest = ttl - ttl / 10 - ttl / 100;
        assert!(
            (longest - elapsed..=longest).contains(&lease),
            "{lease:?} of {ttl:?}"
        );
        guard.release().await.unwrap();
    }
}

#[tokio::test]
async fn the_grace_comes_off_the_lease() {
    let redis = Redis::start();

    let guard = hold(&redis.client().await.mutex("job").grace(secs(40))).await;

    redis.assert_lease_ends_first(&guard, "job", secs(40));
    assert!(guard.remaining() > secs(60));
}

#[tokio::test]
async fn a_lock_handed_on_gets_its_whole_ttl() {
    let redis = Redis::start();
    let mutex = redis.client().await.mutex("job");
    let first = hold(&mutex).await;
    let waiter = redis.enqueue(&mutex).await;

    drop(first);

    // A waiter's lease is 10 s at most, which is less than this lock's grace.
    let guard = granted(waiter).await;
    assert!(guard.is_held());
    redis.assert_lease_ends_first(&guard, "job", LONG_TTL / 10);
}

#[tokio::test]
async fn making_handles_and_asking_a_guard_send_nothing() {
    let redis = Redis::start();
    let client = redis.client().await;
    let guard = hold(&client.mutex("job")).await;
    let calls = redis.script_calls();

    let _unused = client.mutex("other").ttl(secs(1)).clone();
    guard.lease().touch();
    assert!(guard.is_held() && guard.remaining() > ms(0));

    client.ping().await.unwrap();
    assert_eq!(redis.script_calls(), calls);
}

#[tokio::test]
async fn cancelling_the_token_does_not_touch_the_lock() {
    let redis = Redis::start();
    let guard = hold(&redis.client().await.mutex("job").ttl(SHORT_TTL)).await;

    guard.cancellation_token().cancel();
    guard.lease().cancellation_token().cancel();

    renewed(&guard).await;
    assert!(!guard.cancellation_token().is_cancelled());
    guard.release().await.unwrap();
}

#[tokio::test]
async fn a_lease_that_outlives_its_guard_says_released() {
    let redis = Redis::start();
    let client = redis.client().await;
    let (dropped, released) = (
        hold(&client.mutex("a")).await,
        hold(&client.mutex("b")).await,
    );
    let leases = [dropped.lease(), released.lease().clone()];
    let tokens = leases.each_ref().map(Lease::cancellation_token);
    assert!(leases.iter().all(Lease::is_held));

    released.release().await.unwrap();
    drop(dropped);

    for (lease, token) in leases.iter().zip(tokens) {
        assert!(!lease.is_held() && token.is_cancelled());
        assert_eq!(lease.remaining(), ms(0));
        assert_eq!(
            promptly("the end", lease.lost()).await,
            LossReason::Released
        );
    }
}

#[tokio::test]
async fn a_lease_keeps_the_first_reason_for_its_loss() {
    let redis = Redis::start();
    let guard = hold(&redis.client().await.mutex("job").max_hold(ms(100))).await;
    let lease = guard.lease();
    promptly("the loss", lease.lost()).await;

    drop(guard);

    assert_eq!(lease.lost().await, LossReason::MaxHold);
    assert!(lease.cancellation_token().is_cancelled());
}

#[tokio::test]
async fn a_limit_signals_loss_and_keeps_the_key_until_the_guard_goes() {
    let redis = Redis::start();
    let mutex = redis.client().await.mutex("job");
    let limit = ms(300);
    let limited = [
        (mutex.clone().max_hold(limit), LossReason::MaxHold),
        (mutex.clone().idle_timeout(limit), LossReason::Idle),
    ];
    for (limited, reason) in limited {
        let start = Instant::now();
        let guard = hold(&limited).await;

        promptly("the loss", guard.cancellation_token().cancelled()).await;

        assert!(start.elapsed() >= limit);
        assert_eq!(guard.lost().await, reason);
        guard.lease().touch();
        assert!(!guard.is_held());
        assert!(is_busy(&mutex).await);
        assert_lost(guard.release().await, reason);
        redis.emptied().await;
    }
}

#[tokio::test]
async fn a_limit_stops_the_renewals_so_a_stuck_holder_is_replaced() {
    let redis = Redis::start();
    let client = redis.client().await;
    let overdue = hold(&client.mutex("a").ttl(SHORT_TTL).max_hold(ms(100))).await;
    let idle = hold(&client.mutex("b").ttl(SHORT_TTL).idle_timeout(ms(100))).await;

    redis.emptied().await;

    assert_eq!(overdue.lost().await, LossReason::MaxHold);
    assert_eq!(idle.lost().await, LossReason::Idle);
}

#[tokio::test]
async fn touching_puts_off_the_idle_timeout_but_not_max_hold() {
    let redis = Redis::start();
    let mutex = redis
        .client()
        .await
        .mutex("job")
        .idle_timeout(ms(1200))
        .max_hold(ms(2500));
    let guard = hold(&mutex).await;
    let lease = guard.lease();

    eventually("the loss", || {
        lease.touch();
        !lease.is_held()
    })
    .await;

    assert_eq!(guard.lost().await, LossReason::MaxHold);
}

#[tokio::test]
async fn limits_count_from_the_grant_and_not_from_the_start_of_the_wait() {
    let redis = Redis::start();
    let mutex = redis.client().await.mutex("job");
    let first = hold(&mutex).await;
    let limit = secs(1);
    let waiter = redis
        .enqueue(&mutex.clone().max_hold(limit).idle_timeout(limit))
        .await;
    sleep(limit).await;

    let start = Instant::now();
    drop(first);

    promptly("the loss", granted(waiter).await.lost()).await;
    assert!(start.elapsed() >= limit, "lost after {:?}", start.elapsed());
}
