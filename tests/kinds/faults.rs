//! Dropped futures, lost replies, a silent link and a full server, for each kind.

use futures_util::future::join_all;
use leasehold::{ErrorKind, LossReason};

use crate::kind::Kind;
use crate::support::*;
use crate::{admitted, enqueue};

#[tokio::test]
async fn an_acquire_or_a_release_dropped_at_any_await_leaves_nothing() {
    let redis = Redis::start();
    let client = redis.client().await;

    for kind in Kind::ALL {
        let lock = kind.lock(&client, "job");
        for point in 0.. {
            let cycle = async { lock.lock().await?.release().await };
            let ended = cancel_at(point, cycle).await;
            assert!(
                !kind.rival().lock(&client, "job").is_busy().await,
                "{kind:?}"
            );
            redis.emptied().await;
            if let Some(released) = ended {
                released.unwrap();
                break;
            }
        }
    }
}

#[tokio::test]
async fn an_acquire_and_a_release_that_run_twice_count_once() {
    let redis = Redis::start();
    let (proxy, client) = redis.proxied_client().await;

    for kind in Kind::ALL {
        proxy.drop_next_reply();
        let guard = kind.lock(&client, "job").hold().await;
        assert!(
            kind.rival().lock(&client, "job").is_busy().await,
            "{kind:?}"
        );

        proxy.drop_next_reply();
        guard.release().await.unwrap();
        redis.emptied().await;
    }
}

#[tokio::test]
async fn a_release_that_runs_twice_returns_its_permits_once() {
    let redis = Redis::start();
    let (proxy, client) = redis.proxied_client().await;
    let pool = client.semaphore("exports", 3);
    let (one, _two) = (pool.acquire().await, pool.acquire_many(2).await.unwrap());

    proxy.drop_next_reply();
    one.unwrap().release().await.unwrap();

    assert!(pool.try_acquire_many(2).await.unwrap().is_none());
    assert!(pool.try_acquire().await.unwrap().is_some());
}

#[tokio::test]
async fn a_holder_that_is_cut_off_is_told_before_a_rival_gets_in() {
    join_all(Kind::ALL.map(async |kind| {
        let redis = Redis::start();
        let (proxy, client) = redis.proxied_client().await;
        let rival = kind.rival().lock(&redis.client().await, "job");
        let guard = kind.lock(&client, "job").ttl(SHORT_TTL).hold().await;

        proxy.silence();
        let _successor = rival.hold().await;

        assert!(!guard.lease().is_held(), "{kind:?}");
        assert_lost(guard.release().await, LossReason::Expired);
        proxy.restore();
        proxy.cut();
    }))
    .await;
}

#[tokio::test]
async fn a_stale_holder_leaves_its_successor_alone() {
    let redis = Redis::start();
    let client = redis.client().await;

    for kind in Kind::ALL {
        let stale = kind.lock(&client, "job").hold().await;
        redis.run(&["FLUSHDB"]);
        let successor = kind.lock(&client, "job").hold().await;

        assert_lost(stale.release().await, LossReason::Vanished);

        assert!(
            kind.rival().lock(&client, "job").is_busy().await,
            "{kind:?}"
        );
        successor.release().await.unwrap();
    }
}

#[tokio::test]
async fn a_key_overwritten_with_data_costs_only_its_own_holder_the_lock() {
    let redis = Redis::start();
    let client = redis.client().await;

    join_all(Kind::ALL.map(async |kind| {
        let (name, neighbour) = (format!("{kind:?}"), format!("{kind:?}-neighbour"));
        let lost = kind.lock(&client, &name).ttl(SHORT_TTL).hold().await;
        let kept = kind.lock(&client, &neighbour).ttl(SHORT_TTL).hold().await;

        redis.run(&["RPUSH", "data", "row"]);
        redis.run(&["RENAME", "data", &name]);

        assert_eq!(
            promptly("loss", lost.lease().lost()).await,
            LossReason::Vanished
        );
        stays_pending("the neighbour", SHORT_TTL, kept.lease().lost()).await;
        assert_lost(lost.release().await, LossReason::Vanished);
        assert_eq!(redis.pttl(&name), -1, "{kind:?}");
    }))
    .await;
}

#[tokio::test]
async fn a_full_server_refuses_a_new_lock_and_leaves_no_key() {
    let redis = Redis::start();
    let client = redis.client().await;
    redis.configure("maxmemory", "1");

    for kind in Kind::ALL {
        let refused = promptly("an answer", kind.lock(&client, "job").lock()).await;
        assert_fails(refused, ErrorKind::Refused);
        assert_eq!(redis.leftovers(), [""; 0], "{kind:?}");
    }
}

#[tokio::test]
async fn a_full_server_still_renews_releases_and_hands_over() {
    // A multi-lock's waiter has its next name yet to ask for, and that would be a new lock.
    let kinds = Kind::ALL.into_iter().filter(|&kind| kind != Kind::Multi);
    join_all(kinds.map(async |kind| {
        let redis = Redis::start();
        let client = redis.client().await;
        let guard = kind.lock(&client, "job").ttl(SHORT_TTL).hold().await;
        let rival = kind.rival().lock(&client, "job").ttl(SHORT_TTL);
        let mut waiter = enqueue(&redis, rival.lock()).await;

        redis.configure("maxmemory", "1");

        stays_pending("the waiter", SHORT_TTL * 3 / 2, &mut waiter).await;
        guard.release().await.unwrap();
        admitted(waiter).await.release().await.unwrap();
        assert_eq!(redis.leftovers(), [""; 0], "{kind:?}");
    }))
    .await;
}

#[tokio::test]
async fn a_full_server_still_downgrades_and_keeps_a_min_hold() {
    let redis = Redis::start();
    let client = redis.client().await;
    let index = client.rwlock("index");
    let writing = index.write().await.unwrap();
    let job = hold(&client.mutex("job").min_hold(secs(600))).await;

    redis.configure("maxmemory", "1");

    assert!(index.downgrade(writing).await.unwrap().is_held());
    job.release().await.unwrap();
    assert!(redis.pttl("job") > 500_000);
}

#[tokio::test]
async fn a_shutdown_ends_the_lease_and_the_wait_of_each_kind() {
    let redis = Redis::start();

    for kind in Kind::ALL {
        let client = redis.client().await;
        let guard = kind.lock(&client, "job").hold().await;
        let waiter = enqueue(&redis, kind.rival().lock(&client, "job").lock()).await;

        tokio::join!(promptly("the shutdown", client.shutdown()), async {
            assert_eq!(guard.lease().lost().await, LossReason::Shutdown);
            drop(guard);
        });

        assert_fails(waiter.await.unwrap(), ErrorKind::Closed);
        assert_eq!(redis.leftovers(), [""; 0], "{kind:?}");
    }
}
