//! Every kind of lock, on a paused clock.

use leasehold::{Client, ErrorKind, LossReason};
use tokio::time::sleep;

use crate::kind::Kind;
use crate::rig::*;
use crate::support::*;

#[tokio::test(start_paused = true)]
async fn every_kind_is_taken_and_handed_over_in_no_time() {
    for kind in Kind::ALL {
        let rig = Rig::new().await;
        let first = kind.lock(&rig.far, "job").hold().await;
        let (rival, token) = (
            kind.rival().lock(&rig.near, "job"),
            first.lease().fencing_token(),
        );
        assert!(rival.is_busy().await, "{kind:?}");
        assert_eq!(rig.elapsed(), secs(0), "{kind:?}");

        let (second, ()) = tokio::join!(rival.hold(), async {
            sleep(secs(1)).await;
            first.release().await.unwrap();
        });

        assert_eq!(rig.elapsed(), secs(1), "{kind:?}");
        assert!(second.lease().fencing_token() > token, "{kind:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn every_kind_is_held_for_an_hour() {
    for kind in Kind::ALL {
        let rig = Rig::new().await;
        let guard = kind.lock(&rig.far, "job").hold().await;
        sleep(HOUR - secs(60)).await;

        let rival = kind.rival().lock(&rig.near, "job");
        let refused = rival.lock_timeout(secs(60)).await;

        assert_fails(refused, ErrorKind::Timeout);
        assert_eq!(rig.elapsed(), HOUR, "{kind:?}");
        guard.release().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn waiters_are_served_in_the_order_of_arrival() {
    let rig = Rig::new().await;
    let guard = rig.near.mutex("job").lock().await.unwrap();
    let mut waiters = Vec::new();
    for client in [&rig.far, &rig.near, &rig.near, &rig.far] {
        let mutex = client.mutex("job");
        let token = async move { mutex.lock().await.unwrap().fencing_token() };
        waiters.push(tokio::spawn(token));
        settle().await;
    }

    drop(guard);

    let tokens = futures_util::future::try_join_all(waiters).await.unwrap();
    assert!(tokens.is_sorted_by(|a, b| a < b), "{tokens:?}");
}

#[tokio::test(start_paused = true)]
async fn a_downgrade_admits_readers_and_no_writer() {
    let rig = Rig::new().await;
    let (mine, theirs) = (rig.far.rwlock("table"), rig.near.rwlock("table"));

    let _reader = mine.downgrade(mine.write().await.unwrap()).await.unwrap();

    assert!(theirs.try_write().await.unwrap().is_none());
    assert!(theirs.try_read().await.unwrap().is_some());
}

#[tokio::test(start_paused = true)]
async fn the_limits_of_a_hold_count_on_tokios_clock() {
    let rig = Rig::new().await;
    let long = rig.far.mutex("long").max_hold(secs(60));
    let idle = rig.far.mutex("idle").idle_timeout(secs(20));
    let (long, idle) = (hold(&long).await, hold(&idle).await);
    drop(hold(&rig.far.mutex("kept").min_hold(secs(90))).await);

    sleep(secs(15)).await;
    idle.lease().touch();

    assert_eq!(
        (idle.lost().await, rig.elapsed()),
        (LossReason::Idle, secs(35))
    );
    assert_eq!(
        (long.lost().await, rig.elapsed()),
        (LossReason::MaxHold, secs(60))
    );
    let _next = rig.near.mutex("kept").lock().await.unwrap();
    // The time to keep the key is rounded up, and it lives through its last millisecond.
    assert_eq!(rig.elapsed(), secs(90) + ms(2));
}

#[tokio::test(start_paused = true)]
async fn no_replica_ever_confirms_a_grant() {
    let client = Client::builder("memory://").min_replicas(1).connect().await;

    let refused = client.unwrap().mutex("job").try_lock().await;

    assert_fails(refused, ErrorKind::NotReplicated);
}
