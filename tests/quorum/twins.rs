//! Two addresses that lead to one server, as a stale DNS record can make them.

use leasehold::ErrorKind;
use leasehold::testing::Proxy;
use tokio::time::sleep;

use crate::relay::Relay;
use crate::rig::{NAME, Rig, builder, url_of};
use crate::support::{assert_fails, eventually, hold, ms, promptly};

#[tokio::test]
async fn one_server_under_two_addresses_is_no_majority() {
    let mut rig = Rig::start().await;
    let alias = Proxy::start(rig.addr(0)).unwrap();
    let url = url_of([rig.addr(0), alias.addr(), rig.addr(1)]);
    rig.server(1).kill().unwrap();

    let client = builder(&url).connect().await.unwrap();
    let error = assert_fails(client.mutex(NAME).lock().await, ErrorKind::InvalidInput);
    assert!(error.to_string().contains("twice"), "{error}");
    eventually("the key to be removed", || rig.calls(0, "del") == 1).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn an_address_that_led_to_another_s_server_counts_again_once_it_is_put_right() {
    let mut rig = Rig::start().await;
    let stale = Relay::start(rig.addr(0)).await;
    let url = url_of([rig.addr(0), stale.addr, rig.addr(1)]);
    rig.server(1).kill().unwrap();
    let mutex = builder(&url).connect().await.unwrap().mutex(NAME);
    assert_fails(mutex.lock().await, ErrorKind::InvalidInput);

    stale.point_at(rig.addr(2));

    let _guard = promptly("the refusal to end", async {
        loop {
            match mutex.lock().await {
                Ok(guard) => break guard,
                refused => assert_fails(refused, ErrorKind::InvalidInput),
            };
            sleep(ms(50)).await;
        }
    })
    .await;
    assert!(rig.get(2, NAME).is_some());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn the_other_address_counts_again_too_though_the_corrected_one_is_down() {
    let mut rig = Rig::start().await;
    let right = Proxy::start(rig.addr(0)).unwrap();
    let stale = Relay::start(rig.addr(0)).await;
    let url = url_of([right.addr(), stale.addr, rig.addr(2)]);
    // The stale address votes first, so the right one is taken for its twin.
    right.delay(ms(50));
    let mutex = builder(&url).connect().await.unwrap().mutex(NAME);
    let refusal = promptly("the refusal", async {
        loop {
            match mutex.lock().await {
                Ok(_guard) => sleep(ms(100)).await,
                refused => break refused,
            }
        }
    });
    assert_fails(refusal.await, ErrorKind::InvalidInput);

    right.restore();
    rig.server(1).kill().unwrap();
    stale.point_at(rig.addr(1));

    promptly("the refusal to end", async {
        while mutex.lock().await.is_err() {
            sleep(ms(50)).await;
        }
    })
    .await;
}

/// The first server gets a second address during a hold, and is then all that the holder can reach.
async fn one_server_is_no_majority_for_renewals(rig: Rig) {
    let stale = Relay::start(rig.addr(1)).await;
    let third = Proxy::start(rig.addr(2)).unwrap();
    let url = url_of([rig.addr(0), stale.addr, third.addr()]);
    let first = hold(&builder(&url).connect().await.unwrap().mutex(NAME)).await;
    rig.has_key_on(NAME, 0..3).await;

    stale.point_at(rig.addr(0));
    rig.run(1..2, &["CLIENT", "KILL", "TYPE", "normal"]);
    third.silence();

    let rival = builder(&url_of((0..3).map(|index| rig.addr(index))));
    let _second = hold(&rival.connect().await.unwrap().mutex(NAME)).await;
    assert!(!first.is_held(), "two holders");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_server_under_two_addresses_confirms_a_renewal_once() {
    one_server_is_no_majority_for_renewals(Rig::start().await).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_server_that_denies_info_confirms_a_renewal_once_too() {
    let rig = Rig::start().await;
    rig.run(0..1, &["ACL", "SETUSER", "default", "-info"]);
    one_server_is_no_majority_for_renewals(rig).await;
}
