//! What a link's faults and a restart do, and exactly when.

use leasehold::{Client, ErrorKind, LossReason};
use tokio::time::sleep;

use crate::kind::Kind;
use crate::rig::*;
use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_silenced_holder_is_told_at_its_deadline_and_replaced_when_its_key_expires() {
    for kind in Kind::ALL {
        let rig = Rig::new().await;
        let guard = kind.lock(&rig.far, "job").hold().await;
        let rival = tokio::spawn(kind.rival().lock(&rig.near, "job").lock());

        rig.link.silence();

        assert_eq!(guard.lease().lost().await, LossReason::Expired);
        assert_eq!(rig.elapsed(), LEASE, "{kind:?}");
        let next = rival.await.unwrap().unwrap();
        assert!(
            (TTL..=EXPIRY).contains(&rig.elapsed()),
            "{kind:?}: {:?}",
            rig.elapsed()
        );
        assert!(next.lease().fencing_token() > guard.lease().fencing_token());
    }
}

#[tokio::test(start_paused = true)]
async fn a_silence_that_ends_in_time_costs_no_lease() {
    let rig = Rig::new().await;
    let guard = hold(&rig.far.mutex("job")).await;

    rig.link.silence();
    sleep(secs(8)).await;
    rig.link.restore();

    stays_pending("the lease", secs(60), guard.lost()).await;
    guard.release().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn calls_over_a_silent_link_fail_at_their_limits_and_work_after_a_restore() {
    let rig = Rig::new().await;
    let builder = Client::builder(rig.link.url()).request_timeout(secs(2));
    let mutex = builder.clone().connect().await.unwrap().mutex("job");

    rig.link.silence();

    assert_fails(builder.connect().await, ErrorKind::Unavailable);
    assert_eq!(rig.elapsed(), secs(2));
    assert_fails(mutex.try_lock().await, ErrorKind::Unavailable);
    assert_eq!(rig.elapsed(), secs(4));
    assert_fails(mutex.lock().await, ErrorKind::Unavailable);
    assert_eq!(rig.elapsed(), secs(4) + TTL);
    rig.link.restore();
    assert!(!is_busy(&mutex).await);
}

#[tokio::test(start_paused = true)]
async fn a_fault_spares_the_other_links() {
    let rig = Rig::new().await;
    let guard = hold(&rig.far.mutex("job")).await;

    rig.server.link().silence();

    stays_pending("the lease", secs(60), guard.lost()).await;
}

#[tokio::test(start_paused = true)]
async fn a_cut_costs_neither_a_lease_nor_a_place_in_the_queue() {
    let rig = Rig::new().await;
    let guard = hold(&rig.far.mutex("job")).await;
    let first = tokio::spawn(Kind::Mutex.lock(&rig.far, "job").lock());
    settle().await;
    let second = tokio::spawn(Kind::Mutex.lock(&rig.near, "job").lock());

    for _ in 0..30 {
        rig.link.cut();
        sleep(secs(1)).await;
    }
    guard.release().await.unwrap();

    let _next = first.await.unwrap().unwrap();
    assert_eq!(rig.elapsed(), secs(30) + ms(1));
    assert!(!second.is_finished());
}

#[tokio::test(start_paused = true)]
async fn a_delay_holds_back_the_reply_and_not_the_request() {
    let rig = Rig::new().await;
    let (mine, theirs) = (rig.far.mutex("job"), rig.near.mutex("job"));
    rig.link.delay(ms(200));

    let (guard, ()) = tokio::join!(hold(&mine), async {
        settle().await;
        assert!(is_busy(&theirs).await);
    });

    assert_eq!(rig.elapsed(), ms(200));
    assert_eq!(guard.remaining(), LEASE - ms(200));
}

#[tokio::test(start_paused = true)]
async fn a_restore_delivers_what_a_delay_holds_back() {
    let rig = Rig::new().await;
    rig.link.delay(std::time::Duration::MAX);

    let (pong, ()) = tokio::join!(rig.far.ping(), async {
        sleep(ms(300)).await;
        rig.link.restore();
    });

    pong.unwrap();
    assert_eq!(rig.elapsed(), ms(300));
}

#[tokio::test(start_paused = true)]
async fn a_restart_is_noticed_as_soon_as_the_connection_is_back() {
    let rig = Rig::new().await;
    let (guard, cache) = (hold(&rig.far.mutex("job")).await, rig.near.cache("rows"));
    cache.insert("row", &1).await.unwrap();
    sleep(secs(1)).await;

    rig.server.restart_empty();

    assert_eq!(guard.lost().await, LossReason::Vanished);
    assert!(rig.elapsed() < ms(1250), "{:?}", rig.elapsed());
    assert_eq!(cache.get("row").await.unwrap(), None);
}

#[tokio::test(start_paused = true)]
async fn tokens_rise_across_a_restart_although_the_clock_has_stood_still() {
    let rig = Rig::new().await;
    let mut last = 0;
    for _ in 0..5 {
        last = hold(&rig.far.mutex("job")).await.fencing_token();
    }

    rig.server.restart_empty();

    let client = Client::connect(rig.server.url()).await.unwrap();
    assert!(hold(&client.mutex("job")).await.fencing_token() > last);
    assert_eq!(rig.elapsed(), secs(0));
}

#[tokio::test(start_paused = true)]
async fn a_jump_of_the_clock_is_a_pause_of_the_holder() {
    let rig = Rig::new().await;
    let guard = hold(&rig.far.mutex("job")).await;

    tokio::time::advance(secs(60)).await;

    assert!(!guard.is_held());
    assert!(!is_busy(&rig.near.mutex("job")).await);
}
