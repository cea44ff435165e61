//! `run`: lock, work, release, and what becomes of the work when the lease is lost.

use std::cell::Cell;
use std::time::Instant;
use std::{future, thread};

use leasehold::{ErrorKind, Lease, LossReason};
use tokio::time::sleep;

use crate::support::*;

#[tokio::test]
async fn run_holds_the_lock_for_the_work_and_releases_it_before_returning() {
    let redis = Redis::start();
    let mutex = redis.client().await.mutex("job");
    let work = async |lease: Lease| {
        assert!(lease.is_held() && is_busy(&mutex).await);
        lease
    };

    let first = mutex.run(work).await.unwrap();
    assert!(!redis.exists("job"));
    let second = hold(&mutex).await.run(work).await.unwrap();
    assert!(!redis.exists("job"));

    assert!(first.fencing_token() < second.fencing_token());
    assert_eq!(second.lost().await, LossReason::Released);
}

#[tokio::test]
async fn the_works_own_error_comes_back_untouched() {
    let redis = Redis::start();
    let mutex = redis.client().await.mutex("job");

    let result = mutex.run(async |_| Err::<(), _>("no such table")).await;

    assert_eq!(result.unwrap(), Err("no such table"));
    assert!(!redis.exists("job"));
}

#[tokio::test]
async fn a_panic_in_the_work_frees_the_lock() {
    let redis = Redis::start();
    let client = redis.client().await;
    let mutex = client.mutex("job");

    let task = tokio::spawn(async move {
        mutex
            .run(async |_| -> () { panic!("the work failed") })
            .await
    });

    assert!(task.await.unwrap_err().is_panic());
    redis.emptied().await;
}

#[tokio::test]
async fn the_work_does_not_start_without_the_lock() {
    let redis = Redis::start();
    let client = redis.client().await;
    redis.run(&["SET", "data", "precious"]);
    let lapsed = hold(&client.mutex("job").max_hold(ms(50))).await;
    promptly("the loss", lapsed.lost()).await;
    let started = Cell::new(false);
    let work = async |_| started.set(true);

    assert_fails(client.mutex("data").run(work).await, ErrorKind::Conflict);
    assert_lost(lapsed.run(work).await, LossReason::MaxHold);

    assert!(!started.get());
}

#[tokio::test]
async fn work_on_a_silent_link_is_dropped_before_the_next_holder_is_granted() {
    let redis = Redis::start();
    let (proxy, client) = redis.proxied_client().await;
    let guard = hold(&client.mutex("job").ttl(secs(6)).grace(secs(2))).await;
    let key_outlived_the_work = Cell::new(false);

    let result = guard.run(async |_| {
        scopeguard::defer!(key_outlived_the_work.set(redis.exists("job")));
        proxy.silence();
        future::pending::<()>().await;
    });

    assert_lost(promptly("the loss", result).await, LossReason::Expired);
    assert!(key_outlived_the_work.get());
}

#[tokio::test]
async fn work_that_winds_down_after_a_loss_finishes_under_the_key_and_is_still_lost() {
    let redis = Redis::start();
    let client = redis.client().await;
    let mutex = client.mutex("job").max_hold(secs(1));
    let wound_down = Cell::new(false);

    let result = mutex.run(async |lease| {
        lease.cancellation_token().cancelled().await;
        sleep(ms(100)).await;
        wound_down.set(redis.exists("job"));
    });

    assert_lost(promptly("the loss", result).await, LossReason::MaxHold);
    assert!(wound_down.get());
    redis.emptied().await;
}

#[tokio::test]
async fn work_that_ignores_a_loss_is_dropped_after_half_the_grace() {
    let redis = Redis::start();
    let (limit, grace) = (secs(1), secs(3));
    let mutex = redis
        .client()
        .await
        .mutex("job")
        .max_hold(limit)
        .grace(grace);

    let (result, took) = timed(mutex.run(|_| future::pending::<()>())).await;

    assert_lost(result, LossReason::MaxHold);
    assert_took(took, limit + grace / 2);
}

#[tokio::test]
async fn work_is_dropped_at_once_if_the_key_may_be_anothers() {
    let redis = Redis::start();
    let mutex = redis
        .client()
        .await
        .mutex("job")
        .ttl(secs(4))
        .grace(secs(1));
    let went_on = Cell::new(false);

    let result = mutex.run(async |lease| {
        redis.set_foreign_holder("job");
        lease.lost().await;
        sleep(ms(1)).await;
        went_on.set(true);
    });

    assert_lost(promptly("the loss", result).await, LossReason::Vanished);
    assert!(!went_on.get());
}

#[tokio::test]
async fn work_that_blocked_its_thread_until_the_key_expired_is_not_polled_again() {
    let redis = Redis::start();
    let (proxy, client) = redis.proxied_client().await;
    let mutex = client.mutex("job").ttl(SHORT_TTL);
    let went_on = Cell::new(false);

    let result = mutex.run(async |_| {
        proxy.silence();
        thread::sleep(SHORT_TTL);
        tokio::task::yield_now().await;
        went_on.set(true);
    });

    assert_lost(promptly("the loss", result).await, LossReason::Expired);
    assert!(!went_on.get());
}

#[tokio::test]
async fn work_that_blocked_its_thread_past_the_deadline_is_lost_although_it_finished() {
    let redis = Redis::start();
    let (proxy, client) = redis.proxied_client().await;
    let mutex = client.mutex("job").ttl(SHORT_TTL);

    let result = mutex.run(async |_| {
        proxy.silence();
        thread::sleep(SHORT_TTL);
    });

    assert_lost(promptly("the loss", result).await, LossReason::Expired);
}

#[tokio::test]
async fn loss_wins_when_the_work_ends_at_the_same_moment() {
    let redis = Redis::start();
    let mutex = redis.client().await.mutex("job").max_hold(ms(20));

    for _ in 0..20 {
        let result = mutex.run(async |lease| lease.lost().await);
        assert_lost(promptly("the loss", result).await, LossReason::MaxHold);
    }
}

#[tokio::test]
async fn work_whose_key_vanished_unnoticed_is_lost() {
    let redis = Redis::start();
    let mutex = redis.client().await.mutex("job");

    let result = mutex.run(async |_| redis.delete("job")).await;

    assert_lost(result, LossReason::Vanished);
}

#[tokio::test]
async fn work_that_ended_inside_the_lease_keeps_its_value_if_the_release_is_unconfirmed() {
    let redis = Redis::start();
    let proxy = redis.proxy();
    let client = connect_impatient(&proxy.url(), ms(300)).await;
    let guard = hold(&client.mutex("job")).await;
    let start = Instant::now();

    let result = guard.run(async |_| {
        proxy.silence();
        42
    });

    assert_eq!(result.await.unwrap(), 42);
    assert!(start.elapsed() < ms(300) + STALL);
    assert!(redis.exists("job"), "the release never arrived");
}
