//! P2: a holder that cannot renew is told before the server can give the lock to another.

use std::time::Instant;

use leasehold::{ErrorKind, LossReason};
use rustix::process::Signal;
use tokio::time::sleep;

use crate::support::*;

#[tokio::test]
async fn a_holder_on_a_silent_link_is_told_before_the_next_one_is_granted() {
    let redis = Redis::start();
    let (proxy, client) = redis.proxied_client().await;
    let guard = hold(&client.mutex("job").ttl(secs(3)).grace(secs(1))).await;
    let cancelled = guard.cancellation_token();
    let waiter = redis.enqueue(&redis.client().await.mutex("job")).await;

    proxy.silence();
    let _next = granted(waiter).await;

    // The token comes first, so that asking the guard cannot be what sets it off.
    assert!(cancelled.is_cancelled());
    assert!(!guard.is_held());
    assert_eq!(guard.remaining(), ms(0));
    assert_eq!(guard.lost().await, LossReason::Expired);
}

#[tokio::test]
async fn a_holder_is_told_when_the_server_dies() {
    let mut redis = Redis::start();
    let guard = hold(&redis.client().await.mutex("job").ttl(SHORT_TTL)).await;

    redis.kill().unwrap();

    assert_eq!(
        promptly("the loss", guard.lost()).await,
        LossReason::Expired
    );
    assert_lost(
        promptly("the release", guard.release()).await,
        LossReason::Expired,
    );
}

#[tokio::test]
async fn a_slow_grant_counts_its_lease_from_the_request() {
    let redis = Redis::start();
    let (proxy, client) = redis.proxied_client().await;
    proxy.delay(ms(700));

    let guard = hold(&client.mutex("job").ttl(secs(12)).grace(ms(100))).await;

    redis.assert_lease_ends_first(&guard, "job", ms(100));
    proxy.restore();
}

#[tokio::test]
async fn a_slow_renewal_counts_its_lease_from_the_request() {
    let redis = Redis::start();
    let (proxy, client) = redis.proxied_client().await;
    let guard = hold(&client.mutex("job").ttl(secs(6)).grace(ms(100))).await;
    proxy.delay(ms(500));

    renewed(&guard).await;

    redis.assert_lease_ends_first(&guard, "job", ms(100));
    proxy.restore();
}

#[tokio::test]
async fn a_handed_on_lease_ends_before_its_key() {
    let redis = Redis::start();
    let first = hold(&redis.client().await.mutex("job")).await;
    let (proxy, client) = redis.proxied_client().await;
    let waiter = redis
        .enqueue(&client.mutex("job").ttl(secs(9)).grace(ms(100)))
        .await;
    sleep(ms(400)).await;
    proxy.delay(ms(400));

    first.release().await.unwrap();

    redis.assert_lease_ends_first(&granted(waiter).await, "job", ms(100));
    proxy.restore();
}

#[tokio::test]
async fn a_grant_that_arrives_after_its_lease_is_never_shown_to_the_caller() {
    let redis = Redis::start();
    let (proxy, client) = redis.proxied_client().await;
    proxy.delay(ms(600));

    let result = promptly("an answer", client.mutex("job").ttl(ms(300)).lock()).await;

    assert_fails(result, ErrorKind::Unavailable);
}

#[tokio::test]
async fn loss_is_final_even_if_the_key_is_still_there() {
    let redis = Redis::start();
    let (proxy, client) = redis.proxied_client().await;
    let guard = hold(&client.mutex("job").ttl(SHORT_TTL)).await;

    // The renewals run, so the key lives on, but their replies come too late.
    proxy.delay(SHORT_TTL);
    assert_eq!(
        promptly("the loss", guard.lost()).await,
        LossReason::Expired
    );
    proxy.restore();

    eventually("the key to expire", || {
        assert!(!guard.is_held());
        !redis.exists("job")
    })
    .await;
    assert_lost(guard.release().await, LossReason::Expired);
}

#[tokio::test]
async fn a_paused_holder_knows_at_its_first_look_and_does_not_take_the_lock_again() {
    if let Some(url) = Child::argument() {
        let client = connect(&url).await;
        let guard = hold(&client.mutex("job").ttl(SHORT_TTL)).await;
        let _ready = hold(&client.mutex("ready")).await;
        Child::wait_for_parent();
        assert!(!guard.is_held());
        assert_eq!(guard.remaining(), ms(0));
        assert_eq!(
            promptly("the loss", guard.lost()).await,
            LossReason::Expired
        );
        round_trip(&client).await;
        assert!(!is_busy(&client.mutex("job")).await);
        return assert_lost(guard.release().await, LossReason::Expired);
    }
    let redis = Redis::start();
    let mut holder = Child::start(&redis.url());
    eventually("the child to hold", || redis.exists("ready")).await;

    holder.signal(Signal::STOP);
    hold(&redis.client().await.mutex("job"))
        .await
        .release()
        .await
        .unwrap();
    holder.proceed();
    holder.signal(Signal::CONT);

    holder.finish();
    assert!(!redis.exists("job"));
}

/// The holder must hear from its next renewal, well before its deadline, and leave the next
/// holder's key alone.
async fn holder_is_told_when_its_key_goes(remove: impl FnOnce(&mut Redis)) {
    let mut redis = Redis::start();
    let ttl = secs(4);
    let guard = hold(&redis.client().await.mutex("job").ttl(ttl)).await;

    remove(&mut redis);
    let removed = Instant::now();
    let next = hold(&redis.client().await.mutex("job")).await;

    assert_eq!(
        promptly("the loss", guard.lost()).await,
        LossReason::Vanished
    );
    assert!(removed.elapsed() < ttl / 3 + STALL);
    assert!(next.fencing_token() > guard.fencing_token());
    assert_lost(guard.release().await, LossReason::Vanished);
    next.release().await.unwrap();
}

#[tokio::test]
async fn a_holder_is_told_when_its_key_is_deleted() {
    holder_is_told_when_its_key_goes(|redis| redis.delete("job")).await;
}

#[tokio::test]
async fn a_holder_is_told_when_the_database_is_flushed() {
    holder_is_told_when_its_key_goes(|redis| redis.run(&["FLUSHDB"])).await;
}

#[tokio::test]
async fn a_holder_is_told_when_the_server_restarts_empty() {
    holder_is_told_when_its_key_goes(|redis| redis.restart_empty().unwrap()).await;
}

#[tokio::test]
async fn a_holder_is_told_when_its_key_is_evicted() {
    holder_is_told_when_its_key_goes(|redis| {
        redis.configure("maxmemory-policy", "volatile-ttl");
        redis.configure("maxmemory", "1");
        assert!(
            !redis.exists("job"),
            "the server evicts before it runs a command"
        );
        redis.configure("maxmemory", "0");
    })
    .await;
}
