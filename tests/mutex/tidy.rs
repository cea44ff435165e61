//! P8: a fixed number of connections and threads, and a TTL on every key but the counter.

use futures_util::future::join_all;
use leasehold::Client;

use crate::support::*;

/// Holds 50 names with four waiters each, cancels half of those, and lets the rest have their turn.
async fn contend(redis: &Redis, client: &Client, at_the_peak: impl FnOnce()) {
    let mutexes: Vec<_> = (0..50).map(|n| client.mutex(format!("job-{n}"))).collect();
    let guards = join_all(mutexes.iter().map(hold)).await;
    let mut waiters: Vec<_> = (mutexes.iter().cycle().take(200).cloned())
        .map(|mutex| tokio::spawn(async move { mutex.run(async |_| ()).await }))
        .collect();
    redis.queued(200).await;
    at_the_peak();

    fastrand::Rng::with_seed(8).shuffle(&mut waiters);
    for cancelled in waiters.split_off(100) {
        cancelled.abort();
    }
    drop(guards);
    for served in promptly("the waiters' turns", join_all(waiters)).await {
        served.unwrap().unwrap();
    }
    redis.emptied().await;
}

#[tokio::test]
async fn a_client_keeps_to_two_connections_and_one_channel() {
    let redis = Redis::start();
    let before = redis.stat("total_connections_received");
    let client = redis.client().await;

    for _ in 0..2 {
        contend(&redis, &client.clone(), || {
            assert_eq!(redis.channels().len(), 1)
        })
        .await;
    }
    for _ in 0..200 {
        round_trip(&client).await;
    }

    assert_eq!(redis.stat("total_connections_received") - before, 2);
    assert_eq!(redis.channels().len(), 1);
    assert_eq!(redis.query::<u32>(&["PUBSUB", "NUMPAT"]), 0);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_client_has_one_thread_which_ends_with_it() {
    if ran_in_own_process() {
        return;
    }
    let threads = || std::fs::read_dir("/proc/self/task").unwrap().count();
    let redis = Redis::start();
    let before = threads();
    let client = redis.client().await;

    contend(&redis, &client, || assert_eq!(threads(), before + 1)).await;

    drop(client);
    eventually("the thread to end", || threads() == before).await;
}

#[tokio::test]
async fn every_key_has_a_ttl_except_one_counter() {
    let redis = Redis::start();

    contend(&redis, &redis.client().await, || {
        let mut lasting = redis.keys("*");
        lasting.retain(|key| redis.pttl(key) == -1);
        assert_eq!(lasting, redis.counters());
    })
    .await;

    assert_eq!(redis.keys("*").len(), 1);
}

#[tokio::test]
async fn a_link_cut_after_any_request_leaves_no_key_without_a_ttl() {
    let redis = Redis::start();
    let (proxy, client) = redis.proxied_client().await;
    let mutex = client.mutex("job");
    let assert_all_expire = || assert!(redis.leftovers().iter().all(|key| redis.pttl(key) != -1));

    proxy.drop_next_reply();
    let guard = hold(&mutex).await;
    assert_all_expire();
    proxy.drop_next_reply();
    let waiter = redis.enqueue(&mutex).await;
    assert_all_expire();
    proxy.drop_next_reply();
    guard.release().await.unwrap();
    assert_all_expire();
    granted(waiter).await.release().await.unwrap();

    assert_eq!(redis.leftovers(), [""; 0]);
}

#[tokio::test]
async fn everything_a_client_creates_starts_with_its_prefix() {
    let redis = Redis::start();
    let shop = builder(&redis.url())
        .prefix("shop:")
        .connect()
        .await
        .unwrap();
    let _guard = hold(&shop.mutex("job")).await;
    let _waiter = redis.enqueue(&shop.mutex("job")).await;

    let mut helpers = [redis.keys("*"), redis.channels()].concat();
    helpers.retain(|key| key != "shop:job");

    assert!(redis.exists("shop:job"));
    assert_eq!(
        helpers.len(),
        3,
        "a counter, a queue and an inbox: {helpers:?}"
    );
    assert!(
        helpers.iter().all(|key| key.starts_with("shop:leasehold:")),
        "{helpers:?}"
    );
    assert!(!is_busy(&redis.client().await.mutex("job")).await);
}

#[tokio::test]
async fn replaced_connections_are_closed() {
    let redis = Redis::start();
    let (proxy, client) = redis.proxied_client().await;
    let guard = hold(&client.mutex("job").ttl(secs(4))).await;
    let opened = redis.stat("total_connections_received");

    proxy.delay(secs(3));
    eventually("a replacement", || {
        redis.stat("total_connections_received") > opened
    })
    .await;
    proxy.restore();
    drop(guard);
    round_trip(&client).await;

    eventually("the client's two and the test's one", || {
        redis.stat("connected_clients") == 3
    })
    .await;
}
