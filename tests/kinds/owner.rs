use leasehold::{ErrorKind, LossReason};

use crate::support::*;

#[tokio::test]
async fn nested_guards_share_one_grant_and_the_last_one_out_releases() {
    let redis = Redis::start();
    let job = redis.client().await.owner();
    let outer = hold(&job.mutex("ledger")).await;
    let (lease, scripts) = (outer.lease(), redis.script_calls());

    let second = hold(&job.mutex("ledger")).await;
    let third = job.mutex("ledger").try_lock().await.unwrap().unwrap();
    assert_eq!(second.fencing_token(), lease.fencing_token());
    assert_eq!(third.fencing_token(), lease.fencing_token());

    outer.release().await.unwrap();
    drop(third);
    assert!(lease.is_held() && redis.exists("ledger"));
    assert_eq!(redis.script_calls(), scripts);

    second.release().await.unwrap();
    assert!(!lease.is_held() && !redis.exists("ledger"));
    assert!(hold(&job.mutex("ledger")).await.fencing_token() > lease.fencing_token());
}

#[tokio::test]
async fn the_same_task_does_not_re_enter_without_the_same_owner() {
    let redis = Redis::start();
    let client = redis.client().await;
    let job = client.owner();

    let _owned = hold(&job.mutex("ledger")).await;
    assert!(is_busy(&client.owner().mutex("ledger")).await);
    assert!(is_busy(&client.mutex("ledger")).await);

    let _plain = hold(&client.mutex("other")).await;
    assert!(is_busy(&job.mutex("other")).await);
}

#[tokio::test]
async fn re_entry_does_not_wait_behind_those_in_line() {
    let redis = Redis::start();
    let client = redis.client().await;
    let ledger = client.owner().mutex("ledger");
    let outer = hold(&ledger).await;
    let stranger = redis.enqueue(&client.mutex("ledger")).await;

    let inner = ledger.run(async |lease| lease.fencing_token());
    assert_eq!(
        promptly("re-entry", inner).await.unwrap(),
        outer.fencing_token()
    );

    assert_eq!(redis.waiters(), 1);
    drop(outer);
    assert!(granted(stranger).await.is_held());
}

#[tokio::test]
async fn two_waits_of_one_owner_end_in_one_grant() {
    let redis = Redis::start();
    let client = redis.client().await;
    let stranger = hold(&client.mutex("ledger")).await;
    let ledger = client.owner().mutex("ledger");
    let (first, second) = (redis.enqueue(&ledger).await, redis.enqueue(&ledger).await);

    drop(stranger);

    let (first, second) = (granted(first).await, granted(second).await);
    assert_eq!(first.fencing_token(), second.fencing_token());
    redis.queued(0).await;
    drop((first, second));
    redis.emptied().await;
}

#[tokio::test]
async fn cancelling_one_wait_leaves_the_owners_other_in_line() {
    let redis = Redis::start();
    let client = redis.client().await;
    let stranger = hold(&client.mutex("ledger")).await;
    let ledger = client.owner().mutex("ledger");
    let (first, second) = (redis.enqueue(&ledger).await, redis.enqueue(&ledger).await);

    first.abort();
    drop(stranger);

    assert!(granted(second).await.is_held());
}

#[tokio::test]
async fn a_lost_lease_cannot_be_re_entered_until_its_guards_are_gone() {
    let redis = Redis::start();
    let ledger = redis.client().await.owner().mutex("ledger").ttl(SHORT_TTL);
    let (outer, inner) = (hold(&ledger).await, hold(&ledger).await);

    redis.delete("ledger");

    assert_eq!(promptly("loss", inner.lost()).await, LossReason::Vanished);
    assert_lost(inner.release().await, LossReason::Vanished);
    assert_lost(ledger.lock().await, LossReason::Vanished);
    assert!(!redis.exists("ledger"));
    drop(outer);
    assert!(hold(&ledger).await.is_held());
}

#[tokio::test]
async fn a_nested_guard_has_the_first_grants_options_but_its_own_are_checked() {
    let redis = Redis::start();
    let ledger = redis.client().await.owner().mutex("ledger");
    let outer = hold(&ledger).await;

    let inner = hold(&ledger.clone().ttl(SHORT_TTL).min_hold(LONG_TTL)).await;
    assert!(inner.remaining() > SHORT_TTL);
    assert_fails(ledger.ttl(ms(1)).lock().await, ErrorKind::InvalidInput);

    drop(outer);
    inner.release().await.unwrap();
    assert!(!redis.exists("ledger"));
}

#[tokio::test]
async fn an_owner_remembers_what_it_holds_while_many_other_names_come_and_go() {
    let redis = Redis::start();
    let job = redis.client().await.owner();
    let outer = hold(&job.mutex("ledger")).await;

    for name in 0..100 {
        drop(hold(&job.mutex(name.to_string())).await);
    }

    let inner = hold(&job.mutex("ledger")).await;
    assert_eq!(inner.fencing_token(), outer.fencing_token());
}
