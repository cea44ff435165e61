//! More callers for one name, in one client, than the server is told of.

use std::sync::{Arc, Mutex};

use leasehold::ErrorKind;
use tokio::task::JoinSet;

use crate::support::{Redis, SHORT_TTL, assert_fails, hold, poll_once, promptly, renewed, secs};

/// As in P6.
const AT_SERVER: usize = 1024;

#[tokio::test]
async fn a_crowd_keeps_only_so_many_waiters_at_the_server_and_is_served_in_order() {
    let redis = Redis::start();
    let mutex = redis.client().await.mutex("job");
    let guard = hold(&mutex).await;
    let (served, mut crowd) = (Arc::new(Mutex::new(Vec::new())), JoinSet::new());
    for number in 0..AT_SERVER + 200 {
        let (mutex, served) = (mutex.clone(), served.clone());
        let mut turn = Box::pin(async move {
            let _guard = mutex.lock().await.unwrap();
            served.lock().unwrap().push(number);
        });
        assert!(poll_once(turn.as_mut()).await.is_pending());
        crowd.spawn(turn);
    }
    redis.queued(AT_SERVER).await;
    assert_fails(mutex.lock_timeout(secs(1)).await, ErrorKind::Timeout);
    assert_eq!(redis.waiters(), AT_SERVER);

    drop(guard);
    while let Some(turn) = promptly("the next turn", crowd.join_next()).await {
        turn.unwrap();
    }

    assert_eq!(*served.lock().unwrap(), Vec::from_iter(0..AT_SERVER + 200));
    redis.emptied().await;
}

#[tokio::test]
async fn a_crowd_that_times_out_is_told_so_and_costs_no_other_lock() {
    let redis = Redis::start();
    let client = redis.client().await;
    let unrelated = hold(&client.mutex("unrelated").ttl(SHORT_TTL)).await;
    let mutex = client.mutex("job");
    let _guard = hold(&mutex).await;
    let _first = redis.enqueue(&mutex).await;

    let mut crowd = JoinSet::new();
    for _ in 0..20_000 {
        let mutex = mutex.clone();
        crowd.spawn(async move { mutex.lock_timeout(secs(3)).await });
    }
    while let Some(answer) = promptly("an answer", crowd.join_next()).await {
        assert_fails(answer.unwrap(), ErrorKind::Timeout);
    }

    renewed(&unrelated).await;
    redis.queued(1).await;
}

#[tokio::test]
async fn more_readers_than_the_server_is_told_of_all_get_the_lock_together() {
    let redis = Redis::start();
    let lock = redis.client().await.rwlock("table");
    let writer = lock.write().await.unwrap();
    let mut readers = JoinSet::new();
    for _ in 0..AT_SERVER * 2 + 1 {
        let lock = lock.clone();
        readers.spawn(async move { lock.read().await.unwrap() });
    }
    redis.queued(AT_SERVER).await;

    drop(writer);

    let mut guards = Vec::new();
    while let Some(guard) = promptly("the next reader", readers.join_next()).await {
        guards.push(guard.unwrap());
    }
    assert!(guards.iter().all(|guard| guard.is_held()));
}
