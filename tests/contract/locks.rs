//! What every kind of lock does.

use std::cell::Cell;

use futures_util::FutureExt;
use futures_util::future::join_all;
use leasehold::{ErrorKind, LossReason};
use tokio::time::{sleep, timeout};

use crate::kind::{Kind, Lock};
use crate::site::{ODD_NAMES, Run, Scene};
use crate::support::*;

pub fn behaviours<'a>(scene: &Scene<'a>, kind: Kind) -> Vec<Run<'a>> {
    macro_rules! runs {
        ($($behaviour:ident),* $(,)?) => {
            vec![$({
                let name = format!("{kind:?}.{}.", stringify!($behaviour));
                let scene = scene.named(name.clone());
                let run = async move {
                    let mine = kind.lock(scene.a, &scene.name);
                    let rival = kind.rival().lock(scene.b, &scene.name);
                    $behaviour(Contest { scene: &scene, kind, mine, rival }).await;
                };
                (name, run.boxed_local())
            }),*]
        };
    }
    runs![
        admits_as_many_as_it_has_room_for,
        keeps_rivals_apart_and_gives_rising_tokens,
        is_kept_beyond_its_ttl,
        is_handed_to_a_waiter,
        a_wait_times_out,
        a_cancelled_wait_is_not_granted,
        a_deleted_key_is_reported_and_not_made_again,
        stays_for_its_min_hold,
        takes_any_name,
    ]
}

/// One client's lock, and another client's that it keeps out.
struct Contest<'a> {
    scene: &'a Scene<'a>,
    kind: Kind,
    mine: Lock,
    rival: Lock,
}

async fn admits_as_many_as_it_has_room_for(contest: Contest<'_>) {
    let Scene { a, b, name, .. } = contest.scene;
    let first = contest.mine.hold().await;
    assert!(contest.rival.is_busy().await);

    match contest.kind {
        Kind::Read => assert!(b.rwlock(name).try_read().await.unwrap().is_some()),
        Kind::Write => assert!(b.rwlock(name).try_read().await.unwrap().is_none()),
        Kind::Permits => {
            let last = b.semaphore(name, 3).try_acquire().await.unwrap();
            assert!(a.semaphore(name, 3).try_acquire().await.unwrap().is_none());
            last.expect("the third permit").release().await.unwrap();
        }
        _ => assert!(contest.mine.is_busy().await),
    }

    first.release().await.unwrap();
    assert!(!contest.rival.is_busy().await);
}

async fn keeps_rivals_apart_and_gives_rising_tokens(Contest { mine, rival, .. }: Contest<'_>) {
    let (inside, last_token) = (Cell::new(false), Cell::new(0));

    join_all([&mine, &rival, &rival].map(async |lock| {
        for _ in 0..5 {
            let guard = lock.hold().await;
            let token = guard.lease().fencing_token();
            assert!(!inside.replace(true), "two holders at once");
            assert!(last_token.replace(token) < token, "a token fell");
            sleep(ms(2)).await;
            inside.set(false);
            guard.release().await.unwrap();
        }
    }))
    .await;
}

async fn is_kept_beyond_its_ttl(contest: Contest<'_>) {
    let ttl = contest.scene.site.short_ttl;
    let guard = contest.mine.ttl(ttl).hold().await;

    stays_pending("the lease", ttl + secs(1), guard.lease().lost()).await;

    assert!(contest.rival.is_busy().await);
    guard.release().await.unwrap();
}

async fn is_handed_to_a_waiter(contest: Contest<'_>) {
    let Scene { site, name, .. } = contest.scene;
    let guard = contest.mine.hold().await;
    let (lease, waiter) = (guard.lease(), tokio::spawn(contest.rival.lock()));
    site.queued(name).await;
    assert!(!waiter.is_finished());

    drop(guard);

    let next = promptly("the hand-over", waiter).await.unwrap().unwrap();
    assert!(next.lease().fencing_token() > lease.fencing_token());
    assert_eq!(lease.lost().await, LossReason::Released);
    next.release().await.unwrap();
}

async fn a_wait_times_out(Contest { mine, rival, .. }: Contest<'_>) {
    let guard = mine.hold().await;

    let (refused, took) = timed(rival.lock_timeout(secs(3))).await;

    assert_fails(refused, ErrorKind::Timeout);
    assert_took(took, secs(3));
    guard.release().await.unwrap();
    assert!(!rival.is_busy().await);
}

async fn a_cancelled_wait_is_not_granted(contest: Contest<'_>) {
    let Scene { site, name, .. } = contest.scene;
    let guard = contest.mine.hold().await;
    let waiter = tokio::spawn(contest.rival.lock());
    site.queued(name).await;

    waiter.abort();
    assert!(waiter.await.unwrap_err().is_cancelled());

    guard.release().await.unwrap();
    assert!(!contest.rival.is_busy().await);
}

async fn a_deleted_key_is_reported_and_not_made_again(contest: Contest<'_>) {
    let Scene { site, name, .. } = contest.scene;
    let guard = contest.mine.ttl(site.short_ttl).hold().await;

    // A quorum's holder restores a key that a renewal finds missing on only some of the servers.
    promptly("loss", async {
        site.revoke(name).await;
        while timeout(ms(500), guard.lease().lost()).await.is_err() {
            if site.is_quorum {
                site.revoke(name).await;
            }
        }
    })
    .await;

    let successor = contest.rival.hold().await;
    assert_lost(guard.release().await, LossReason::Vanished);
    successor.release().await.unwrap();
}

async fn stays_for_its_min_hold(Contest { mine, rival, .. }: Contest<'_>) {
    let (_, took) = timed(async {
        let guard = mine.min_hold(secs(2)).hold().await;
        guard.release().await.unwrap();
        rival.hold().await
    })
    .await;

    assert!(took + ms(2) >= secs(2), "{took:?}");
}

async fn takes_any_name(Contest { scene, kind, .. }: Contest<'_>) {
    let mut guards = Vec::new();
    for odd in ODD_NAMES {
        let name = format!("{odd}{}", scene.name);
        guards.push(kind.lock(scene.a, &name).hold().await);
        assert!(kind.rival().lock(scene.b, &name).is_busy().await, "{odd}");
    }

    for guard in guards {
        guard.release().await.unwrap();
    }
}
