use futures_util::future::join_all;
use leasehold::LossReason;
use tokio::time::sleep;

use crate::kind::Kind;
use crate::support::*;
use crate::{admitted, enqueue};

#[tokio::test]
async fn an_early_release_returns_at_once_and_leaves_the_key_for_the_rest_of_the_time() {
    let redis = Redis::start();
    let client = redis.client().await;

    // One is below the TTL and one above.
    for min_hold in [secs(60), secs(600)] {
        for kind in Kind::ALL {
            let name = format!("{kind:?}-{min_hold:?}");
            let guard = kind.lock(&client, &name).min_hold(min_hold).hold().await;
            let lease = guard.lease();

            promptly("the release", guard.release()).await.unwrap();

            assert_eq!(lease.lost().await, LossReason::Released);
            assert!(kind.rival().lock(&client, &name).is_busy().await, "{name}");
            let left = ms(redis.pttl(&name) as u64);
            let expected = min_hold - PATIENCE..min_hold + STALL;
            assert!(expected.contains(&left), "{name}: {left:?}");
        }
    }
}

#[tokio::test]
async fn a_waiter_enters_when_the_time_is_up() {
    let redis = Redis::start();
    let client = redis.client().await;

    for kind in [Kind::Mutex, Kind::Redisson, Kind::Read, Kind::Permits] {
        let (successor, took) = timed(async {
            let guard = kind.lock(&client, "job").min_hold(secs(1)).hold().await;
            let waiter = enqueue(&redis, kind.rival().lock(&client, "job").lock()).await;
            drop(guard);
            admitted(waiter).await
        })
        .await;

        // The waiter's own first renewal would come only after 3.3 s.
        assert_took(took + ms(2), secs(1));
        successor.release().await.unwrap();
    }
}

#[tokio::test]
async fn a_release_after_the_time_frees_the_key_at_once() {
    let redis = Redis::start();
    let client = redis.client().await;

    join_all(Kind::ALL.map(async |kind| {
        let lock = kind.lock(&client, &format!("{kind:?}")).min_hold(ms(50));
        let guard = lock.hold().await;
        sleep(ms(50)).await;
        guard.release().await.unwrap();
    }))
    .await;

    assert_eq!(redis.leftovers(), [""; 0]);
}

#[tokio::test]
async fn a_grant_that_its_caller_never_saw_is_not_kept() {
    let redis = Redis::start();
    let client = redis.client().await;

    for kind in Kind::ALL {
        let name = format!("{kind:?}");
        let lock = kind.lock(&client, &name).min_hold(LONG_TTL);
        let mut point = 0;
        while cancel_at(point, lock.lock()).await.is_none() {
            assert!(!kind.rival().lock(&client, &name).is_busy().await, "{name}");
            point += 1;
        }
    }
}

#[tokio::test]
async fn a_holder_keeps_no_longer_a_ttl_while_it_works() {
    let redis = Redis::start();
    let job = redis.client().await.mutex("job").ttl(SHORT_TTL);

    let guard = hold(&job.min_hold(LONG_TTL)).await;
    renewed(&guard).await;

    assert!(ms(redis.pttl("job") as u64) <= SHORT_TTL);
}

#[tokio::test]
async fn a_stale_holder_does_not_keep_its_successors_key() {
    let redis = Redis::start();
    let client = redis.client().await;

    for kind in Kind::ALL {
        let stale = kind.lock(&client, "job").min_hold(secs(600)).hold().await;
        redis.run(&["FLUSHDB"]);
        let successor = kind.lock(&client, "job").hold().await;

        assert_lost(stale.release().await, LossReason::Vanished);

        assert!(ms(redis.pttl("job") as u64) <= LONG_TTL, "{kind:?}");
        successor.release().await.unwrap();
    }
}
