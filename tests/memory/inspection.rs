//! Looking at a store's locks, and breaking one.

use leasehold::LossReason;
use leasehold::inspect::{LockKind, Verdict};
use tokio::time::sleep;

use crate::kind::Kind;
use crate::rig::*;
use crate::support::*;

#[tokio::test(start_paused = true)]
async fn status_gives_the_holder_and_the_waiter_with_their_times() {
    let rig = Rig::new().await;
    let guard = hold(&rig.far.mutex("job")).await;
    sleep(secs(1)).await;
    tokio::spawn(Kind::Mutex.lock(&rig.near, "job").lock());
    sleep(secs(1)).await;

    let status = rig.near.status("job").await.unwrap();

    let ([holder], [waiter]) = (&status.holders[..], &status.waiters[..]) else {
        panic!("{status:?}");
    };
    assert_eq!(holder.token, Some(guard.fencing_token()));
    assert_eq!(
        (holder.held_for, holder.ttl_left),
        (Some(secs(2)), Some(secs(8)))
    );
    // It counts from the ticket, which may be a few microseconds ahead of a clock that stands still.
    assert_eq!(waiter.waited.as_micros().div_ceil(1000), 1000);
    assert!(waiter.process.is_this_client && !holder.process.as_ref().unwrap().is_this_client);
}

#[tokio::test(start_paused = true)]
async fn list_finds_every_kind_of_lock_by_a_pattern() {
    let rig = Rig::new().await;
    let _guards = [
        Kind::Mutex.lock(&rig.far, "job:a").hold().await,
        Kind::Read.lock(&rig.far, "job:b").hold().await,
        Kind::Permits.lock(&rig.far, "job:c").hold().await,
        Kind::Redisson.lock(&rig.far, "job:d").hold().await,
        Kind::Mutex.lock(&rig.far, "other").hold().await,
    ];

    let listed = rig.near.list("job:*").await.unwrap();

    let found = listed.iter().map(|it| (&*it.name, it.kind.unwrap()));
    assert!(matches!(
        Vec::from_iter(found)[..],
        [
            ("job:a", LockKind::Mutex),
            ("job:b", LockKind::RwLock),
            ("job:c", LockKind::Semaphore { permits: 3, .. }),
            ("job:d", LockKind::Redisson),
        ]
    ));
}

#[tokio::test(start_paused = true)]
async fn a_broken_grant_is_reported_within_a_third_of_the_ttl() {
    for kind in Kind::ALL {
        let rig = Rig::new().await;
        let guard = kind.lock(&rig.far, "job").hold().await;
        let token = guard.lease().fencing_token();

        assert!(!rig.near.break_grant("job", token + 1).await.unwrap());
        assert!(rig.near.break_grant("job", token).await.unwrap());

        assert_eq!(guard.lease().lost().await, LossReason::Vanished);
        assert!(rig.elapsed() <= TTL / 3 + ms(1), "{kind:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn diagnose_finds_nothing_wrong_until_the_link_is_silent() {
    let rig = Rig::new().await;

    let findings = rig.far.diagnose().await.unwrap();
    assert!(findings.len() > 3);
    assert!(
        findings.iter().all(|it| it.verdict == Verdict::Ok),
        "{findings:#?}"
    );

    rig.link.silence();
    let findings = rig.far.diagnose().await.unwrap();
    assert!(findings.iter().any(|it| it.verdict == Verdict::Failed));
}

#[tokio::test]
async fn diagnose_warns_of_the_store_on_a_running_clock() {
    let findings = connect("memory://").await.diagnose().await.unwrap();

    let warnings = Vec::from_iter(findings.iter().filter(|it| it.verdict != Verdict::Ok));
    assert!(
        matches!(warnings[..], [it] if it.verdict == Verdict::Warning && it.detail.contains("excludes nobody")),
        "{findings:#?}"
    );
}
