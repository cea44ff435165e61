//! A caller whose calls come in quick succession sends them and reads their replies itself. The
//! client's thread must still be there for everything else.

use std::time::Instant;

use leasehold::{Client, ErrorKind, LossReason};

use crate::support::*;

async fn cycle_quickly(client: &Client) {
    let mutex = client.mutex("cycled");
    for _ in 0..50 {
        hold(&mutex).await.release().await.unwrap();
    }
}

#[tokio::test]
async fn a_lock_that_ends_a_run_is_renewed_while_the_runtime_is_blocked() {
    let redis = Redis::start();
    let client = redis.client().await;
    cycle_quickly(&client).await;

    let guard = hold(&client.mutex("job").ttl(SHORT_TTL)).await;
    std::thread::sleep(SHORT_TTL * 3 / 2);

    assert!(guard.is_held() && redis.exists("job"));
}

#[tokio::test]
async fn a_guard_that_is_dropped_in_a_run_is_released_with_no_further_call() {
    let redis = Redis::start();
    let client = redis.client().await;
    for _ in 0..20 {
        cycle_quickly(&client).await;

        drop(hold(&client.mutex("job")).await);

        redis.emptied().await;
    }
}

#[tokio::test]
async fn messages_reach_a_waiter_and_a_holder_after_a_run() {
    let redis = Redis::start();
    let (client, other) = (redis.client().await, redis.client().await);
    let held = hold(&other.mutex("job")).await;
    let waiting = async {
        cycle_quickly(&client).await;
        hold(&client.mutex("job")).await
    };
    let releasing = async {
        redis.queued(1).await;
        drop(held);
    };

    let (guard, ()) = tokio::join!(waiting, releasing);
    other
        .break_grant("job", guard.fencing_token())
        .await
        .unwrap();

    assert_eq!(
        promptly("the loss", guard.lost()).await,
        LossReason::Vanished
    );
}

#[tokio::test]
async fn a_run_leaves_the_runtime_to_other_tasks_and_rides_out_cuts_and_flushes() {
    let redis = Redis::start();
    let (proxy, client) = redis.proxied_client().await;
    let running = async {
        loop {
            cycle_quickly(&client).await;
        }
    };
    let disturbing = async {
        for round in 0..40 {
            tokio::time::sleep(ms(10)).await;
            match round % 2 {
                0 => proxy.cut(),
                _ => redis.run(&["SCRIPT", "FLUSH"]),
            }
        }
    };

    tokio::select! {
        () = running => {}
        () = disturbing => {}
    }

    redis.emptied().await;
}

#[tokio::test]
async fn a_server_that_falls_silent_in_a_run_holds_up_neither_the_thread_nor_the_deadline() {
    let redis = Redis::start();
    let (proxy, client) = redis.proxied_client().await;
    let (mutex, limit) = (client.mutex("job"), secs(2));
    cycle_quickly(&client).await;
    proxy.silence();

    let (started, mut call) = (Instant::now(), std::pin::pin!(mutex.lock_timeout(limit)));
    assert!(poll_once(call.as_mut()).await.is_pending());

    assert_fails(call.await, ErrorKind::Unavailable);
    assert_took(started.elapsed(), limit);
}
