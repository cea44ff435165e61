//! P3: every grant carries a token above that of every earlier grant of the name.

use std::cell::RefCell;

use futures_util::future::join_all;
use leasehold::Mutex;
use tokio::task::yield_now;

use crate::support::*;

async fn next_token(mutex: &Mutex) -> u64 {
    let guard = hold(mutex).await;
    let token = guard.fencing_token();
    guard.release().await.unwrap();
    token
}

#[tokio::test]
async fn tokens_rise_across_contending_clients_and_fit_a_json_number() {
    let redis = Redis::start();
    let clients = [
        redis.client().await,
        redis.client().await,
        redis.client().await,
    ];
    let tokens = RefCell::new(Vec::new());

    join_all(clients.iter().chain(&clients).map(async |client| {
        for _ in 0..25 {
            let guard = hold(&client.mutex("job")).await;
            yield_now().await;
            tokens.borrow_mut().push(guard.fencing_token());
        }
    }))
    .await;

    let tokens = tokens.into_inner();
    assert_eq!(tokens.len(), 150);
    assert!(
        tokens.is_sorted_by(|earlier, later| earlier < later),
        "{tokens:?}"
    );
    assert!(tokens[149] < 1 << 53);
}

#[tokio::test]
async fn a_token_stays_the_same_through_renewals() {
    let redis = Redis::start();
    let guard = hold(&redis.client().await.mutex("job").ttl(SHORT_TTL)).await;
    let token = guard.fencing_token();

    renewed(&guard).await;

    assert_eq!(guard.fencing_token(), token);
    assert_eq!(guard.lease().fencing_token(), token);
}

#[tokio::test]
async fn tokens_rise_although_the_counter_is_lost_or_rolled_back() {
    let mut redis = Redis::start();
    let mutex = redis.client().await.mutex("job");
    let first = next_token(&mutex).await;

    redis.run(&["SET", &redis.counters()[0], "7"]);
    let after_rollback = next_token(&mutex).await;
    redis.restart_empty().unwrap();
    let after_loss = next_token(&mutex).await;

    assert!(first < after_rollback && after_rollback < after_loss);
}

#[tokio::test]
async fn tokens_rise_while_the_clock_is_behind_the_counter() {
    let redis = Redis::start();
    let (a, b) = (
        redis.client().await.mutex("job"),
        redis.client().await.mutex("job"),
    );
    // To the server this is what a clock set back by a year looks like. The odd last digit shows
    // up any rounding in Lua.
    let ahead = (next_token(&a).await + 365 * 86_400 * 1_000_000) | 1;
    redis.run(&["SET", &redis.counters()[0], &ahead.to_string()]);

    let taken = hold(&a).await;
    let first = taken.fencing_token();
    let waiter = redis.enqueue(&b).await;
    drop(taken);
    let handed_on = granted(waiter).await.fencing_token();
    let tokens = [ahead, first, handed_on, next_token(&a).await];

    assert_eq!(first, ahead + 1);
    assert!(
        tokens.is_sorted_by(|earlier, later| earlier < later),
        "{tokens:?}"
    );
}

#[tokio::test]
async fn a_waiter_that_queued_early_still_gets_a_token_above_the_latest() {
    let redis = Redis::start();
    let mutex = redis.client().await.mutex("job");
    let first = hold(&mutex).await;
    let (second, third) = (redis.enqueue(&mutex).await, redis.enqueue(&mutex).await);

    drop(first);
    let second = granted(second).await;
    let second_token = second.fencing_token();
    drop(second);

    assert!(granted(third).await.fencing_token() > second_token);
}

#[tokio::test]
async fn a_counter_that_cannot_give_an_exact_token_grants_nothing() {
    let redis = Redis::start();
    let mutex = redis.client().await.mutex("job");
    next_token(&mutex).await;
    redis.run(&[
        "SET",
        &redis.counters()[0],
        &((1_u64 << 53) - 1).to_string(),
    ]);

    let result = mutex.try_lock().await;

    assert!(result.is_err(), "{result:?}");
    redis.emptied().await;
}
