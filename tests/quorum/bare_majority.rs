//! A lock that has two servers of three, and so cannot spare either.

use leasehold::testing::Proxy;
use tokio::time::sleep;

use crate::relay::Relay;
use crate::rig::{NAME, Rig, builder, url_of};
use crate::support::{SHORT_TTL, eventually, granted, hold, is_busy, ms, renewed, secs};

const TAKE: &[&str] = &["SET", NAME, "foreign", "PX", "60000"];
/// Half as long again as a round waits for a server that it can do without.
const SLOW: std::time::Duration = ms(SHORT_TTL.as_millis() as u64 / 8);

/// Holds back a request of a waiter's first attempt, which is known by `text` in its script, until
/// a later attempt has won. Gives the server's reply to it.
async fn late_request_spares_the_holder(text: &'static str) -> String {
    let rig = Rig::start().await;
    let relay = Relay::start(rig.addr(0)).await;
    let url = url_of([relay.addr, rig.addr(1), rig.addr(2)]);
    let mutex = builder(&url).connect().await.unwrap().mutex(NAME);
    rig.run(1..3, TAKE);
    relay.catch(text);
    let waiter = tokio::spawn(async move { mutex.lock().await });
    relay.has_caught().await;
    // One more vote is one more attempt, whatever becomes of the first.
    let votes = rig.calls(1, "type");
    eventually("another attempt", || rig.calls(1, "type") > votes + 1).await;
    rig.run(1..2, &["DEL", NAME]);
    let guard = granted(waiter).await;
    let value = rig.get(0, NAME).unwrap();

    let reply = relay.deliver().await;

    assert_eq!(rig.get(0, NAME), Some(value));
    rig.run(2..3, &["DEL", NAME]);
    let rival = builder(&url_of((0..3).map(|index| rig.addr(index))));
    assert!(is_busy(&rival.connect().await.unwrap().mutex(NAME)).await);
    guard.release().await.unwrap();
    reply
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_late_release_leaves_the_key_of_a_later_attempt() {
    let reply = late_request_spares_the_holder("'DEL', KEYS[i]").await;
    assert_eq!(reply, "*1\r\n:0\r\n");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_late_vote_leaves_the_key_of_a_later_attempt() {
    let reply = late_request_spares_the_holder("uptime_in_seconds").await;
    assert!(reply.contains("busy"), "{reply}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn an_attempt_takes_over_the_key_that_an_earlier_one_left() {
    let rig = Rig::start().await;
    let relay = Relay::start(rig.addr(0)).await;
    let url = url_of([relay.addr, rig.addr(1), rig.addr(2)]);
    let mutex = builder(&url).connect().await.unwrap().mutex(NAME);
    rig.run(1..3, TAKE);
    relay.catch("'DEL', KEYS[i]");
    let waiter = tokio::spawn(async move { mutex.lock().await });
    relay.has_caught().await;
    rig.run(0..1, &["PEXPIRE", NAME, "60000"]);

    rig.run(1..2, &["DEL", NAME]);

    granted(waiter).await.release().await.unwrap();
}

#[tokio::test]
async fn a_renewal_waits_for_a_slow_server_that_it_needs() {
    let rig = Rig::start().await;
    let slow = Proxy::start(rig.addr(1)).unwrap();
    let url = url_of([rig.addr(0), slow.addr(), rig.addr(2)]);
    rig.run(2..3, TAKE);
    let guard = hold(&builder(&url).connect().await.unwrap().mutex(NAME)).await;

    slow.delay(SLOW);

    for _ in 0..3 {
        renewed(&guard).await;
    }
}

#[tokio::test]
async fn an_acquire_waits_for_a_slow_server_while_another_is_too_young() {
    let mut rig = Rig::start().await;
    let (max_ttl, slow) = (secs(6), Proxy::start(rig.addr(1)).unwrap());
    sleep(max_ttl - SHORT_TTL).await;
    let url = url_of([rig.addr(0), slow.addr(), rig.addr(2)]);
    // It gives up before the young server could help.
    let client = builder(&url).max_ttl(max_ttl).request_timeout(secs(5));
    let mutex = client.connect().await.unwrap().mutex(NAME);
    hold(&mutex).await.release().await.unwrap();

    slow.delay(SLOW);
    rig.server(2).restart_empty().unwrap();

    assert!(!is_busy(&mutex).await);
}

#[tokio::test]
async fn a_vote_that_waits_for_a_frozen_server_is_carried_by_one_that_comes_of_age() {
    let mut rig = Rig::start().await;
    let url = url_of((0..3).map(|index| rig.addr(index)));
    let mutex = builder(&url).connect().await.unwrap().mutex(NAME);
    hold(&mutex).await.release().await.unwrap();

    rig.server(1).freeze().unwrap();
    rig.server(2).restart_empty().unwrap();

    assert!(!is_busy(&mutex).await);
}

#[tokio::test]
async fn a_grant_is_widened_without_a_renewal() {
    let rig = Rig::start().await;
    let (_proxies, client) = rig.proxied_client().await;
    rig.run(4..5, TAKE);

    let _never_renewed = hold(&client.mutex(NAME).max_hold(ms(300))).await;

    // The other two are the test's own, and the seal's of the counter.
    eventually("a restore", || rig.calls(4, "set") > 2).await;
}

#[tokio::test]
async fn a_restore_that_is_refused_is_tried_again_before_the_next_renewal() {
    let rig = Rig::start().await;
    let (_proxies, client) = rig.proxied_client().await;
    rig.run(4..5, TAKE);

    let guard = hold(&client.mutex(NAME)).await;

    let surplus = || rig.calls(4, "set").saturating_sub(rig.calls(0, "pexpire"));
    eventually("more restores than renewals", || surplus() > 5).await;
    rig.run(4..5, &["DEL", NAME]);
    rig.has_key_on(NAME, 4..5).await;
    guard.release().await.unwrap();
}

#[tokio::test]
async fn a_renewal_asks_again_a_server_that_refused_while_another_is_frozen() {
    let mut rig = Rig::start().await;
    let url = url_of((0..3).map(|index| rig.addr(index)));
    let guard = hold(&builder(&url).connect().await.unwrap().mutex(NAME)).await;
    rig.has_key_on(NAME, 0..3).await;
    rig.server(2).freeze().unwrap();
    renewed(&guard).await;

    rig.run(1..2, &["CONFIG", "SET", "min-replicas-to-write", "1"]);
    eventually("a refusal", || {
        let stats: String = rig.query(1, &["INFO", "commandstats"]);
        (stats.lines()).any(|it| it.starts_with("cmdstat_eval") && !it.contains("failed_calls=0"))
    })
    .await;
    rig.run(1..2, &["CONFIG", "SET", "min-replicas-to-write", "0"]);

    renewed(&guard).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_seal_does_not_wait_for_a_frozen_server_that_a_new_vote_can_do_without() {
    let mut rig = Rig::start().await;
    let relay = Relay::start(rig.addr(1)).await;
    let url = url_of([rig.addr(0), relay.addr, rig.addr(2)]);
    let mutex = builder(&url).connect().await.unwrap().mutex(NAME);
    rig.server(2).restart_empty().unwrap();
    rig.server(1).freeze().unwrap();
    let attempt = tokio::spawn(async move { mutex.try_lock().await });
    // The first attempt has failed once it has removed its key.
    eventually("a retry", || rig.calls(0, "del") > 0).await;

    // The second server votes but never seals, and then the third comes of age.
    relay.catch("KEEPTTL");
    rig.server(1).thaw().unwrap();
    relay.has_caught().await;
    rig.server(1).freeze().unwrap();

    assert!(attempt.await.unwrap().unwrap().is_some());
}
