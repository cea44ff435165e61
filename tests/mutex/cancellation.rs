//! P4, for futures: each may be dropped at any await, and the lock is then freed at once.

use std::pin::pin;

use leasehold::{Client, Mutex};
use tokio::task::yield_now;
use tokio::time::sleep;

use crate::support::*;

/// Asserts that `client` has left nothing behind, once all it has sent has reached the server.
async fn assert_left_nothing(redis: &Redis, client: &Client) {
    round_trip(client).await;
    redis.emptied().await;
}

/// Runs `attempt` with each point for [`cancel_at`] in turn, until it says its future finished.
async fn at_every_point(attempt: impl AsyncFn(&Redis, &Mutex, usize) -> bool) {
    let redis = Redis::start();
    let (proxy, client) = redis.proxied_client().await;
    // The delay keeps a reply from beating the first poll, which would skip an await.
    proxy.delay(ms(20));
    let mutex = client.mutex("job");
    for point in 0.. {
        let finished = promptly("an attempt", attempt(&redis, &mutex, point)).await;
        assert_left_nothing(&redis, &client).await;
        // A stall can still let a reply win, so finishing early does not end the search.
        if finished && point >= 12 {
            break;
        }
    }
}

async fn work() {
    yield_now().await;
    sleep(ms(2)).await;
}

/// Drops `future` at `point`, while a rival holds the lock until it sees somebody in line.
async fn cancel_behind_a_rival(redis: &Redis, point: usize, future: impl Future) -> bool {
    let rival = hold(&redis.client().await.mutex("job")).await;
    let mut connection = redis.connection();
    let rival = tokio::spawn(async move {
        let mut queues = redis::cmd("KEYS");
        queues.arg("leasehold:queue:*");
        eventually("a waiter", || {
            !queues
                .query::<Vec<String>>(&mut connection)
                .unwrap()
                .is_empty()
        })
        .await;
        drop(rival);
    });
    let finished = cancel_at(point, future).await.is_some();
    rival.abort();
    finished
}

#[tokio::test]
async fn lock_can_be_dropped_at_every_await() {
    at_every_point(async |_, mutex, point| cancel_at(point, mutex.lock()).await.is_some()).await;
}

#[tokio::test]
async fn try_lock_can_be_dropped_at_every_await() {
    at_every_point(async |_, mutex, point| cancel_at(point, mutex.try_lock()).await.is_some())
        .await;
}

#[tokio::test]
async fn a_waiting_lock_can_be_dropped_at_every_await() {
    at_every_point(async |redis, mutex, point| {
        cancel_behind_a_rival(redis, point, mutex.lock()).await
    })
    .await;
}

#[tokio::test]
async fn a_waiting_lock_timeout_can_be_dropped_at_every_await() {
    at_every_point(async |redis, mutex, point| {
        cancel_behind_a_rival(redis, point, mutex.lock_timeout(LONG_TTL)).await
    })
    .await;
}

#[tokio::test]
async fn release_can_be_dropped_at_every_await() {
    at_every_point(async |_, mutex, point| {
        cancel_at(point, hold(mutex).await.release())
            .await
            .is_some()
    })
    .await;
}

#[tokio::test]
async fn run_on_a_mutex_can_be_dropped_at_every_await() {
    at_every_point(async |_, mutex, point| cancel_at(point, mutex.run(|_| work())).await.is_some())
        .await;
}

#[tokio::test]
async fn run_on_a_guard_can_be_dropped_at_every_await() {
    at_every_point(async |_, mutex, point| {
        cancel_at(point, hold(mutex).await.run(|_| work()))
            .await
            .is_some()
    })
    .await;
}

#[tokio::test]
async fn an_acquire_dropped_while_its_grant_is_on_the_way_is_released() {
    let redis = Redis::start();
    let (proxy, client) = redis.proxied_client().await;
    let mutex = client.mutex("job");
    proxy.delay(ms(300));

    let mut acquire = Box::pin(mutex.lock());
    assert!(poll_once(acquire.as_mut()).await.is_pending());
    eventually("the grant", || redis.exists("job")).await;
    drop(acquire);

    redis.emptied().await;
    proxy.restore();
}

#[tokio::test]
async fn an_acquire_dropped_before_the_server_has_read_it_is_released() {
    let redis = Redis::start();
    let client = redis.client().await;
    redis.freeze().unwrap();

    stays_pending("the acquire", ms(200), client.mutex("job").lock()).await;
    sleep(ms(200)).await;
    redis.thaw().unwrap();

    assert_left_nothing(&redis, &client).await;
}

#[tokio::test]
async fn an_acquire_dropped_after_its_reply_was_lost_is_released() {
    let redis = Redis::start();
    let (proxy, client) = redis.proxied_client().await;
    let mutex = client.mutex("job");
    proxy.delay(LONG_TTL);
    let mut acquire = Box::pin(mutex.lock());
    assert!(poll_once(acquire.as_mut()).await.is_pending());
    eventually("the grant", || redis.exists("job")).await;

    drop(acquire);
    proxy.cut();
    proxy.restore();

    redis.emptied().await;
}

#[tokio::test]
async fn a_waiter_dropped_with_the_lock_in_its_hands_passes_it_on() {
    let redis = Redis::start();
    let mutex = redis.client().await.mutex("job");
    let first = hold(&mutex).await;
    let last = {
        let mut unpolled = pin!(mutex.lock());
        assert!(poll_once(unpolled.as_mut()).await.is_pending());
        redis.queued(1).await;
        let last = redis.enqueue(&redis.client().await.mutex("job")).await;
        first.release().await.unwrap();
        assert_eq!(
            redis.waiters(),
            1,
            "the unpolled waiter was handed the lock"
        );
        last
    };

    granted(last).await.release().await.unwrap();
    assert_eq!(redis.leftovers(), [""; 0]);
}

#[tokio::test]
async fn acquires_dropped_at_random_moments_leave_nothing() {
    let redis = Redis::start();
    let client = redis.client().await;
    let mut random = fastrand::Rng::with_seed(4);

    for round in 0..300 {
        if round % 10 == 0 {
            redis.run(&["SCRIPT", "FLUSH"]);
        }
        let mutex = client.mutex(format!("job-{}", round % 3));
        let mut acquire = pin!(mutex.lock());
        drop(poll_once(acquire.as_mut()).await);
        // Tokio's timer is too coarse to land inside one round trip.
        std::thread::sleep(std::time::Duration::from_micros(random.u64(..1000)));
    }

    assert_left_nothing(&redis, &client).await;
}
