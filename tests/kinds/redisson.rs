//! What `redisson_lock` shows to Java. `tests/redisson` has the real Redisson look at it.

use std::collections::HashMap;

use leasehold::LossReason;

use crate::support::*;
use crate::{admitted, enqueue, waiters};

const JAVA_THREAD: &str = "8743c9c0-0795-4907-87fd-6c719a6b4586:1";

fn hold_as_java(redis: &Redis, key: &str) {
    redis.run(&["HSET", key, JAVA_THREAD, "2"]);
    redis.run(&["EXPIRE", key, &LONG_TTL.as_secs().to_string()]);
}

#[tokio::test]
async fn the_key_is_a_hash_with_one_field_that_counts_one_hold() {
    let redis = Redis::start();
    let guard = hold(&redis.client().await.redisson_lock("job")).await;

    let fields: HashMap<String, u32> = redis.query(&["HGETALL", "job"]);

    let [(field, 1)] = &Vec::from_iter(fields)[..] else {
        panic!("not one field with a count of 1");
    };
    let (uuid, thread) = field.split_once(':').unwrap();
    assert!(uuid::Uuid::parse_str(uuid).is_ok(), "{uuid}");
    assert_eq!(thread, guard.fencing_token().to_string());
    redis.assert_lease_ends_first(&guard, "job", secs(1));
}

#[tokio::test]
async fn a_release_is_announced_on_redissons_channel_even_under_a_min_hold() {
    let redis = Redis::start();
    let client = redis.client().await;

    for (name, min_hold, channel) in [
        ("job", ms(0), "redisson_lock__channel:{job}"),
        ("a{b}c", ms(0), "redisson_lock__channel:a{b}c"),
        ("kept", secs(60), "redisson_lock__channel:{kept}"),
    ] {
        let mut connection = redis.connection();
        let mut subscriber = connection.as_pubsub();
        subscriber.subscribe(channel).unwrap();

        let lock = client.redisson_lock(name).min_hold(min_hold);
        hold(&lock).await.release().await.unwrap();

        assert_eq!(subscriber.get_message().unwrap().get_payload_bytes(), b"0");
    }
}

#[tokio::test]
async fn waiters_behind_a_java_holder_enter_in_order_once_it_has_gone() {
    let redis = Redis::start();
    let lock = redis.client().await.redisson_lock("job");
    hold_as_java(&redis, "job");
    let mut line = Vec::new();
    for lock in [lock.clone(), lock.clone(), lock] {
        line.push(enqueue(&redis, async move { lock.lock().await }).await);
    }

    redis.delete("job");
    redis.run(&["PUBLISH", "redisson_lock__channel:{job}", "0"]);

    for (waiter, behind) in line.into_iter().zip([2, 1, 0]) {
        let _guard = admitted(waiter).await;
        assert_eq!(waiters(&redis), behind);
    }
}

#[tokio::test]
async fn a_stale_holder_leaves_javas_lock_alone() {
    let redis = Redis::start();
    let client = redis.client().await;
    let renewing = hold(&client.redisson_lock("a").ttl(SHORT_TTL)).await;
    let releasing = hold(&client.redisson_lock("b")).await;

    for key in ["a", "b"] {
        redis.delete(key);
        hold_as_java(&redis, key);
    }

    assert_eq!(
        promptly("loss", renewing.lost()).await,
        LossReason::Vanished
    );
    assert_lost(releasing.release().await, LossReason::Vanished);
    for key in ["a", "b"] {
        assert_eq!(
            redis.query::<Vec<String>>(&["HGETALL", key]),
            [JAVA_THREAD, "2"]
        );
        assert!(redis.pttl(key) > 60_000);
    }
}
