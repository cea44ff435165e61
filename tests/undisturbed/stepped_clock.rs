//! The server's clock is set back an hour. The dead here are silent, and their connections stay open.

use futures_util::future::join_all;

use crate::kind::{KINDS, Kind, NAME};
use crate::support::{LONG_TTL, Redis, SHORT_TTL, hold, is_busy, renewed};

const HOUR_MS: i64 = 3_600_000;

fn step_back(redis: &Redis) {
    redis.run(&["EVAL", include_str!("step_back.lua"), "0"]);
}

#[tokio::test]
async fn a_dead_waiter_of_any_kind_holds_up_the_next_for_no_longer_than_its_ttl() {
    join_all(KINDS.map(async |kind| {
        let redis = Redis::start();
        let held = kind.hold(&redis.client().await, LONG_TTL).await;
        let (proxy, doomed) = redis.proxied_client().await;
        let _dead = kind.enqueue(&redis, &doomed, SHORT_TTL).await;
        let next = kind.enqueue(&redis, &redis.client().await, LONG_TTL).await;
        proxy.silence();
        step_back(&redis);

        drop(held);

        next.served().await;
    }))
    .await;
}

#[tokio::test]
async fn a_grant_from_before_the_step_lasts_no_longer_than_its_ttl() {
    // A Redisson lock's key does not say what its TTL is.
    let kinds = [Kind::Mutex, Kind::Write, Kind::Semaphore, Kind::Load];
    join_all(kinds.map(async |kind| {
        let redis = Redis::start();
        let (proxy, doomed) = redis.proxied_client().await;
        let _dead = kind.hold(&doomed, SHORT_TTL).await;
        proxy.silence();

        step_back(&redis);

        kind.hold(&redis.client().await, LONG_TTL).await;
    }))
    .await;
}

#[tokio::test]
async fn a_grant_is_cut_back_no_further_than_its_holder_counts_on() {
    let redis = Redis::start();
    let (client, rival) = (redis.client().await, redis.client().await);
    let mutex = hold(&client.mutex(NAME)).await;
    let writer = client.rwlock("table").write().await.unwrap();
    let brief = hold(&client.mutex("brief").ttl(SHORT_TTL)).await;
    step_back(&redis);

    assert!(is_busy(&rival.mutex(NAME)).await && is_busy(&rival.mutex("brief")).await);
    assert!(rival.rwlock("table").try_read().await.unwrap().is_none());

    for (guard, key) in [(&mutex, NAME), (&writer, "table")] {
        assert!(redis.pttl(key) < HOUR_MS, "{key} was not cut back");
        redis.assert_lease_ends_first(guard, key, LONG_TTL / 10);
    }
    renewed(&brief).await;
}

#[tokio::test]
async fn a_min_hold_still_outlasts_the_ttl() {
    let redis = Redis::start();
    let client = redis.client().await;
    let mutex = client.mutex(NAME).ttl(SHORT_TTL).min_hold(LONG_TTL);
    let rwlock = client.rwlock("table").ttl(SHORT_TTL).min_hold(LONG_TTL);
    hold(&mutex).await.release().await.unwrap();
    rwlock.write().await.unwrap().release().await.unwrap();
    step_back(&redis);

    assert!(is_busy(&mutex).await);
    assert!(rwlock.try_read().await.unwrap().is_none());

    for name in [NAME, "table"] {
        assert!(redis.pttl(name) > HOUR_MS, "{name} was cut back");
        let token = client.status(name).await.unwrap().holders[0].token;
        assert!(client.break_grant(name, token.unwrap()).await.unwrap());
    }
    redis.emptied().await;
}
