use std::cell::Cell;
use std::time::Duration;

use futures_util::future::join_all;
use leasehold::{Client, Error, ErrorKind, Lease, LossReason, MultiGuard, MultiLock};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::support::*;
use crate::{admitted, enqueue};

async fn enqueue_all(redis: &Redis, lock: MultiLock) -> JoinHandle<Result<MultiGuard, Error>> {
    enqueue(redis, async move { lock.lock().await }).await
}

fn x_and_y(client: &Client) -> MultiLock {
    client.multi_lock(["x", "y"])
}

#[tokio::test]
async fn each_name_is_held_once_with_a_lease_of_its_own() {
    let redis = Redis::start();
    let client = redis.client().await;

    let lock = client.multi_lock(["y", "x", "y"]);
    let guard = promptly("both names", lock.lock()).await.unwrap();

    let names: Vec<_> = guard.leases().iter().map(Lease::name).collect();
    assert_eq!(names, ["x", "y"]);
    assert!(guard.lease("z").is_none());
    assert!(is_busy(&client.mutex("x")).await && is_busy(&client.mutex("y")).await);
    let y = guard.lease("y").unwrap();
    guard.release().await.unwrap();
    assert_eq!(y.lost().await, LossReason::Released);
    assert!(hold(&client.mutex("y")).await.fencing_token() > y.fencing_token());
}

#[tokio::test]
async fn a_busy_name_leaves_the_others_free_after_a_try_a_timeout_or_a_cancellation() {
    let redis = Redis::start();
    let client = redis.client().await;
    let _y = hold(&redis.client().await.mutex("y")).await;
    let (both, x) = (x_and_y(&client), client.mutex("x"));

    assert!(both.try_lock().await.unwrap().is_none());
    assert!(!is_busy(&x).await);

    for timeout in [Duration::ZERO, STALL] {
        let (refused, took) = timed(both.lock_timeout(timeout)).await;
        let message = assert_fails(refused, ErrorKind::Timeout).to_string();
        assert!(message.contains("\"y\""), "{message}");
        assert_took(took, timeout);
        assert!(!is_busy(&x).await);
    }

    let waiter = enqueue_all(&redis, both).await;
    assert!(is_busy(&x).await);
    waiter.abort();
    eventually("only y to be left", || redis.leftovers() == ["y"]).await;
}

#[tokio::test]
async fn the_timeout_is_for_all_the_names_together() {
    let redis = Redis::start();
    let client = redis.client().await;
    let x = hold(&client.mutex("x")).await;
    let _y = hold(&client.mutex("y")).await;
    let both = x_and_y(&client);

    let ((refused, took), ()) = tokio::join!(timed(both.lock_timeout(secs(3))), async {
        sleep(ms(1500)).await;
        drop(x);
    });

    assert_fails(refused, ErrorKind::Timeout);
    assert_took(took, secs(3));
}

#[tokio::test]
async fn a_conflict_on_one_name_frees_the_others() {
    let redis = Redis::start();
    let both = x_and_y(&redis.client().await);
    redis.run(&["SET", "y", "data"]);

    assert_fails(both.lock().await, ErrorKind::Conflict);
    assert_fails(both.try_lock().await, ErrorKind::Conflict);

    eventually("only y to be left", || redis.leftovers() == ["y"]).await;
}

#[tokio::test]
async fn callers_that_list_the_names_in_different_orders_do_not_deadlock() {
    let redis = Redis::start();
    let inside = &Cell::new(false);
    let lists = [["x", "y", "x"], ["y", "x", "y"], ["z", "y", "x"]];

    join_all(lists.map(async |names| {
        let lock = redis.client().await.multi_lock(names);
        for _ in 0..50 {
            let guard = promptly("a turn", lock.lock()).await.unwrap();
            assert!(!inside.replace(true));
            sleep(ms(1)).await;
            inside.set(false);
            guard.release().await.unwrap();
        }
    }))
    .await;
}

#[tokio::test]
async fn losing_one_name_ends_the_whole_guard_and_frees_the_rest() {
    let redis = Redis::start();
    let client = redis.client().await;
    let guard = x_and_y(&client).ttl(SHORT_TTL).lock().await.unwrap();
    let (x, cancelled) = (guard.lease("x").unwrap(), guard.cancellation_token());

    redis.delete("y");

    assert_eq!(promptly("loss", guard.lost()).await, LossReason::Vanished);
    assert!(!guard.is_held() && !x.is_held() && cancelled.is_cancelled());
    assert_eq!(guard.remaining(), Duration::ZERO);
    let successor = hold(&client.mutex("x")).await;
    assert_lost(guard.release().await, LossReason::Vanished);
    successor.release().await.unwrap();
}

#[tokio::test]
async fn a_release_reports_a_name_that_went_unnoticed_and_frees_the_rest() {
    let redis = Redis::start();
    let guard = x_and_y(&redis.client().await).lock().await.unwrap();

    redis.delete("y");

    assert_lost(guard.release().await, LossReason::Vanished);
    assert_eq!(redis.leftovers(), [""; 0]);
}

#[tokio::test]
async fn run_gives_the_works_value_or_stops_it_when_any_name_is_lost() {
    let redis = Redis::start();
    let both = x_and_y(&redis.client().await).ttl(SHORT_TTL);

    let guard = both.lock().await.unwrap();
    assert_eq!(guard.run(async |leases| leases.len()).await.unwrap(), 2);

    let stopped = both.lock().await.unwrap().run(async |_| {
        redis.delete("y");
        std::future::pending::<()>().await;
    });
    assert_lost(promptly("the stop", stopped).await, LossReason::Vanished);
}

#[tokio::test]
async fn a_name_lost_during_the_wait_for_another_is_taken_again() {
    let redis = Redis::start();
    let client = redis.client().await;
    let y = hold(&client.mutex("y")).await;
    let both = x_and_y(&client).ttl(SHORT_TTL).min_hold(LONG_TTL);
    let waiter = enqueue_all(&redis, both).await;

    redis.delete("x");
    sleep(SHORT_TTL).await;
    drop(y);

    let guard = admitted(waiter).await;
    assert!(guard.is_held() && redis.exists("x"));
}

#[tokio::test]
async fn max_hold_counts_from_the_last_name() {
    let redis = Redis::start();
    let client = redis.client().await;
    let y = hold(&client.mutex("y")).await;
    let waiter = enqueue_all(&redis, x_and_y(&client).max_hold(secs(1))).await;
    sleep(secs(1)).await;

    let (reason, took) = timed(async {
        drop(y);
        admitted(waiter).await.lost().await
    })
    .await;

    assert_eq!(reason, LossReason::MaxHold);
    assert_took(took, secs(1));
}

#[tokio::test]
async fn a_max_hold_that_ends_at_once_still_lets_the_call_return() {
    let redis = Redis::start();
    let both = x_and_y(&redis.client().await).max_hold(Duration::from_nanos(1));

    let guard = promptly("the guard", both.lock()).await.unwrap();

    assert_eq!(guard.lost().await, LossReason::MaxHold);
}

#[tokio::test]
async fn touching_one_lease_keeps_all_from_going_idle() {
    let redis = Redis::start();
    let both = x_and_y(&redis.client().await).idle_timeout(STALL);
    let guard = both.lock().await.unwrap();

    for _ in 0..40 {
        sleep(STALL / 20).await;
        guard.leases()[1].touch();
    }

    assert!(guard.is_held());
    assert_eq!(promptly("loss", guard.lost()).await, LossReason::Idle);
}

#[tokio::test]
async fn the_most_names_allowed_can_be_locked() {
    let redis = Redis::start();
    let names = (0..1024).map(|number| number.to_string());
    let lock = redis.client().await.multi_lock(names);

    let guard = lock.try_lock().await.unwrap().expect("free");
    assert_eq!(redis.leftovers().len(), 1024);

    guard.release().await.unwrap();
    assert_eq!(redis.leftovers(), [""; 0]);
}
