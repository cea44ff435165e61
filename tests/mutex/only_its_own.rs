//! P5: nothing overwrites, extends or deletes a key that is not ours.

use leasehold::{ErrorKind, LossReason};
use tokio::time::sleep;

use crate::support::*;

#[track_caller]
fn assert_foreign_holder_untouched(redis: &Redis) {
    assert_eq!(redis.get("job").as_deref(), Some("foreign"));
    assert!(redis.pttl("job") > 60_000);
}

#[tokio::test]
async fn a_renewal_leaves_another_owners_key_alone() {
    let redis = Redis::start();
    let guard = hold(&redis.client().await.mutex("job").ttl(secs(3))).await;

    redis.set_foreign_holder("job");

    assert_eq!(
        promptly("the loss", guard.lost()).await,
        LossReason::Vanished
    );
    assert_foreign_holder_untouched(&redis);
}

#[tokio::test]
async fn a_renewal_never_creates_the_key() {
    let redis = Redis::start();
    let guard = hold(&redis.client().await.mutex("job").ttl(secs(3))).await;

    redis.delete("job");

    assert_eq!(
        promptly("the loss", guard.lost()).await,
        LossReason::Vanished
    );
    assert_eq!(redis.leftovers(), [""; 0]);
}

#[tokio::test]
async fn a_release_leaves_another_owners_key_alone() {
    let redis = Redis::start();
    let guard = hold(&redis.client().await.mutex("job")).await;

    redis.set_foreign_holder("job");

    assert_lost(guard.release().await, LossReason::Vanished);
    assert_foreign_holder_untouched(&redis);
}

#[tokio::test]
async fn a_dropped_guard_leaves_another_owners_key_alone() {
    let redis = Redis::start();
    let client = redis.client().await;
    let guard = hold(&client.mutex("job")).await;
    redis.set_foreign_holder("job");

    drop(guard);

    assert!(is_busy(&client.mutex("job")).await);
    assert_foreign_holder_untouched(&redis);
}

#[tokio::test]
async fn a_stale_release_does_not_hand_on_the_next_holders_lock() {
    let redis = Redis::start();
    let (a, b) = (redis.client().await, redis.client().await);
    for next_client in [&a, &b] {
        let stale = hold(&a.mutex("job")).await;
        redis.delete("job");
        let next = hold(&next_client.mutex("job")).await;
        let owner = redis.get("job");
        let waiter = redis.enqueue(&b.mutex("job")).await;

        assert_lost(stale.release().await, LossReason::Vanished);

        assert_eq!(redis.get("job"), owner);
        assert_eq!(redis.waiters(), 1);
        next.release().await.unwrap();
        granted(waiter).await.release().await.unwrap();
    }
}

#[tokio::test]
async fn a_stale_holder_does_not_renew_the_next_grant_of_its_own_client() {
    let redis = Redis::start();
    let client = redis.client().await;
    let stale = hold(&client.mutex("job").ttl(secs(3))).await;
    redis.delete("job");
    let next = hold(&client.mutex("job")).await;

    assert_eq!(
        promptly("the loss", stale.lost()).await,
        LossReason::Vanished
    );

    assert!(redis.pttl("job") > 60_000);
    next.release().await.unwrap();
}

#[tokio::test]
async fn a_holder_whose_lease_lapsed_leaves_the_next_one_alone() {
    let redis = Redis::start();
    let (proxy, client) = redis.proxied_client().await;
    let stale = hold(&client.mutex("job").ttl(SHORT_TTL)).await;
    proxy.silence();
    eventually("the key to expire", || !redis.exists("job")).await;
    redis.set_foreign_holder("job");
    proxy.restore();
    proxy.cut();

    assert_lost(stale.release().await, LossReason::Expired);

    round_trip(&client).await;
    assert_foreign_holder_untouched(&redis);
}

#[tokio::test]
async fn a_key_that_holds_data_is_a_conflict_and_is_never_changed() {
    let redis = Redis::start();
    let client = redis.client().await;
    let data: [&[&str]; 7] = [
        &["SET", "string", "precious"],
        &["SET", "empty", ""],
        &["HSET", "hash", "field", "precious"],
        &["RPUSH", "list", "precious"],
        &["SADD", "set", "precious"],
        &["ZADD", "zset", "1", "precious"],
        &["XADD", "stream", "*", "field", "precious"],
    ];
    for command in data {
        redis.run(command);
        let key = command[1];
        let before: Vec<u8> = redis.query(&["DUMP", key]);
        let mutex = client.mutex(key);

        assert_fails(mutex.try_lock().await, ErrorKind::Conflict);
        assert_fails(mutex.lock_timeout(LONG_TTL).await, ErrorKind::Conflict);
        assert_fails(
            promptly("an answer", mutex.lock()).await,
            ErrorKind::Conflict,
        );

        round_trip(&client).await;
        assert_eq!(redis.query::<Vec<u8>>(&["DUMP", key]), before, "{key}");
        assert_eq!(redis.pttl(key), -1, "{key}");
    }
    assert_eq!(redis.leftovers().len(), data.len());
}

#[tokio::test]
async fn expiring_data_of_another_type_is_a_conflict_and_is_never_changed() {
    let redis = Redis::start();
    redis.run(&["RPUSH", "job", "precious"]);
    redis.run(&["EXPIRE", "job", "1000"]);

    assert_fails(
        redis.client().await.mutex("job").try_lock().await,
        ErrorKind::Conflict,
    );

    assert_eq!(
        redis.query::<Vec<String>>(&["LRANGE", "job", "0", "-1"]),
        ["precious"]
    );
    assert!(redis.pttl("job") > 900_000);
}

#[tokio::test]
async fn a_waiter_gives_up_when_the_key_can_no_longer_come_free() {
    let redis = Redis::start();
    redis.set_foreign_holder("job");
    let waiter = redis.enqueue(&redis.client().await.mutex("job")).await;

    redis.run(&["PERSIST", "job"]);

    assert_fails(
        promptly("an answer", waiter).await.unwrap(),
        ErrorKind::Conflict,
    );
    redis.queued(0).await;
    assert_eq!(redis.get("job").as_deref(), Some("foreign"));
}

#[tokio::test]
async fn a_conflict_fails_only_its_own_claim_in_a_batch() {
    let redis = Redis::start();
    let client = redis.client().await;
    redis.run(&["HSET", "data", "field", "precious"]);
    let [before, data, after] = ["before", "data", "after"].map(|name| client.mutex(name));

    let (before, data, after) = tokio::join!(before.lock(), data.lock(), after.lock());

    assert_fails(data, ErrorKind::Conflict);
    before.unwrap().release().await.unwrap();
    after.unwrap().release().await.unwrap();
}

#[tokio::test]
async fn data_under_a_helper_key_is_never_changed() {
    let redis = Redis::start();
    let mutex = redis.client().await.mutex("job");
    hold(&mutex).await.release().await.unwrap();
    let counter = &redis.counters()[0];
    redis.run(&["SET", counter, "precious"]);

    let result = mutex.try_lock().await;

    assert!(result.is_err(), "{result:?}");
    assert_eq!(redis.get(counter).as_deref(), Some("precious"));
    redis.emptied().await;
}

#[tokio::test]
async fn the_mutex_and_the_plain_recipe_exclude_each_other() {
    let redis = Redis::start();
    let mutex = redis.client().await.mutex("job");
    let recipe = || redis.query::<bool>(&["SET", "job", "foreign", "NX", "PX", "120000"]);

    let guard = hold(&mutex).await;
    assert!(!recipe());
    guard.release().await.unwrap();
    assert!(recipe());

    assert!(is_busy(&mutex).await);
    let waiter = redis.enqueue(&mutex).await;
    sleep(ms(100)).await;
    assert_foreign_holder_untouched(&redis);
    redis.delete("job");
    let (_guard, took) = timed(granted(waiter)).await;
    assert!(
        took < STALL,
        "a holder that announces nothing is polled for, but it took {took:?}"
    );
}

#[tokio::test]
async fn a_redisson_lock_counts_as_a_holder() {
    let redis = Redis::start();
    let mutex = redis.client().await.mutex("job");
    let field = "8743c9c0-0795-4907-87fd-6c719a6b4586:1";
    redis.run(&["HSET", "job", field, "1"]);
    redis.run(&["EXPIRE", "job", "120"]);

    assert!(is_busy(&mutex).await);
    let waiter = redis.enqueue(&mutex).await;

    assert_eq!(
        redis.query::<Vec<String>>(&["HGETALL", "job"]),
        [field, "1"]
    );
    redis.delete("job");
    assert!(granted(waiter).await.is_held());
}
