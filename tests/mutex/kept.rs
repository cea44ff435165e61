//! P1: a live holder keeps its lock however long it works. Outages are in `connection`.

use std::sync::{Arc, Barrier};
use std::thread;
use std::time::Instant;

use futures_util::future::join_all;
use leasehold::{LockGuard, LossReason};
use redis::Value;
use tokio::time::sleep;

use crate::support::*;

#[tokio::test]
async fn a_lock_is_kept_while_the_only_runtime_thread_is_blocked() {
    let redis = Redis::start();
    let guard = hold(&redis.client().await.mutex("job").ttl(SHORT_TTL)).await;
    let owner = redis.get("job");
    let waiter = redis.enqueue(&redis.client().await.mutex("job")).await;

    thread::sleep(SHORT_TTL * 2);

    assert!(guard.is_held());
    assert_eq!(redis.get("job"), owner);
    guard.release().await.unwrap();
    assert!(granted(waiter).await.is_held());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_lock_is_kept_while_every_worker_is_blocked() {
    let redis = Redis::start();
    let guard = hold(&redis.client().await.mutex("job").ttl(SHORT_TTL)).await;
    let barrier = Arc::new(Barrier::new(3));
    for _ in 0..2 {
        let barrier = barrier.clone();
        tokio::spawn(async move {
            barrier.wait();
            barrier.wait();
        });
    }

    barrier.wait();
    thread::sleep(SHORT_TTL * 3 / 2);
    let was_kept = guard.is_held() && redis.exists("job");
    barrier.wait();

    assert!(was_kept);
    guard.release().await.unwrap();
}

#[test]
fn a_lock_outlives_the_runtime_that_took_it() {
    let runtime = || {
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap()
    };
    let redis = Redis::start();
    let guard =
        runtime().block_on(async { hold(&redis.client().await.mutex("job").ttl(SHORT_TTL)).await });

    thread::sleep(SHORT_TTL * 3 / 2);

    assert!(guard.is_held());
    runtime().block_on(guard.release()).unwrap();
    assert!(!redis.exists("job"));
}

#[tokio::test]
async fn a_lock_is_renewed_about_three_times_per_ttl() {
    let redis = Redis::start();
    let ttl = secs(3);
    let start = Instant::now();
    let guard = hold(&redis.client().await.mutex("job").ttl(ttl)).await;
    let before = redis.script_calls();

    for _ in 0..3 {
        renewed(&guard).await;
        assert!(
            redis.pttl("job") <= 3000,
            "a renewal sets the TTL and does not add to it"
        );
    }

    let took = start.elapsed();
    assert!(
        (ttl / 2..ttl + STALL).contains(&took),
        "three renewals took {took:?}"
    );
    assert!(redis.script_calls() - before <= 6);
}

#[tokio::test]
async fn one_overwritten_key_costs_the_other_locks_nothing() {
    let redis = Redis::start();
    let client = redis.client().await;
    let mut guards = Vec::new();
    for n in 0..10 {
        guards.push(hold(&client.mutex(format!("held-{n}")).ttl(SHORT_TTL)).await);
    }
    let overwritten = guards.remove(4);
    let overwrite = "redis.call('DEL', KEYS[1]) return redis.call('LPUSH', KEYS[1], 'data')";
    redis.run(&["EVAL", overwrite, "1", "held-4"]);

    let start = Instant::now();
    for n in (0..).take_while(|_| start.elapsed() < SHORT_TTL * 3 / 2) {
        drop(hold(&client.mutex(format!("passing-{n}"))).await);
        sleep(ms(10)).await;
    }

    assert_eq!(
        promptly("the loss", overwritten.lost()).await,
        LossReason::Vanished
    );
    assert_eq!(
        redis.query::<Vec<String>>(&["LRANGE", "held-4", "0", "-1"]),
        ["data"]
    );
    assert_eq!(redis.pttl("held-4"), -1);
    for guard in guards {
        guard.release().await.unwrap();
    }
}

#[tokio::test]
async fn a_lock_taken_after_an_idle_spell_is_renewed_too() {
    let redis = Redis::start();
    let mutex = redis.client().await.mutex("job").ttl(SHORT_TTL);
    hold(&mutex).await.release().await.unwrap();

    sleep(SHORT_TTL).await;

    let guard = hold(&mutex).await;
    renewed(&guard).await;
    guard.release().await.unwrap();
}

#[tokio::test]
async fn thousands_of_locks_are_kept_over_a_slow_link_in_bounded_batches() {
    const LOCKS: usize = 2000;
    let ttl = secs(5);
    let redis = Redis::start();
    let (proxy, client) = redis.proxied_client().await;
    proxy.delay(ms(20));
    let mutexes: Vec<_> = (0..LOCKS)
        .map(|n| client.mutex(format!("job-{n}")).ttl(ttl))
        .collect();
    let guards = join_all(mutexes.iter().map(hold)).await;
    let calls = redis.script_calls();
    redis.configure("slowlog-log-slower-than", "0");

    sleep(ttl).await;

    assert!(guards.iter().all(LockGuard::is_held));
    assert_eq!(redis.leftovers().len(), LOCKS);
    let calls = redis.script_calls() - calls;
    assert!(
        calls < LOCKS as u64 / 2,
        "three rounds of renewals took {calls} calls"
    );
    type Entry = (u64, u64, u64, Vec<String>, Value, Value);
    let most_keys = redis
        .query::<Vec<Entry>>(&["SLOWLOG", "GET", "128"])
        .into_iter()
        .filter(|entry| entry.3[0].starts_with("EVAL"))
        .map(|entry| entry.3[2].parse::<usize>().unwrap())
        .max();
    assert!(
        matches!(most_keys, Some(2..=1000)),
        "the largest batch had {most_keys:?} keys"
    );
}

#[tokio::test]
async fn locks_are_kept_and_handed_on_by_a_cluster_enabled_node() {
    let redis = Redis::start_cluster_node().await;
    let (a, b) = (redis.client().await, redis.client().await);
    let awkward = ["a{b}c", "{b}", "b", "{}x", "x}", "}x", "{{y}}", "{", "{}"];
    let names: Vec<String> = awkward
        .into_iter()
        .map(String::from)
        .chain((0..40).map(|n| format!("job-{n}")))
        .collect();
    let ttl = secs(3);
    let mutexes: Vec<_> = names.iter().map(|name| a.mutex(name).ttl(ttl)).collect();
    let guards = join_all(mutexes.iter().map(hold)).await;
    let mut waiters = Vec::new();
    for name in awkward {
        waiters.push(redis.enqueue(&b.mutex(name)).await);
    }

    sleep(ttl).await;

    let tokens: Vec<u64> = guards.iter().map(LockGuard::fencing_token).collect();
    for released in join_all(guards.into_iter().map(LockGuard::release)).await {
        released.unwrap();
    }
    for (waiter, earlier) in waiters.into_iter().zip(tokens) {
        assert!(granted(waiter).await.fencing_token() > earlier);
    }
    redis.emptied().await;
}

#[tokio::test]
async fn a_full_server_still_renews_hands_on_and_releases() {
    let redis = Redis::start();
    let guard = hold(&redis.client().await.mutex("job").ttl(SHORT_TTL)).await;
    let waiter = redis.enqueue(&redis.client().await.mutex("job")).await;

    redis.configure("maxmemory", "1");

    renewed(&guard).await;
    guard.release().await.unwrap();
    granted(waiter).await.release().await.unwrap();
    assert!(!redis.exists("job"));
}
