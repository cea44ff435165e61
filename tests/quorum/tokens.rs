//! Tokens rise whichever majority grants them.

use crate::rig::{ALL, COUNTER, NAME, Rig};
use crate::support::{PATIENCE, eventually, hold, ms, renewed};

/// A counter that a clock two centuries fast would have left.
const FAR_AHEAD: u64 = 8_000_000_000_000_000;

#[tokio::test]
async fn a_token_from_a_fast_clock_is_exceeded_by_a_majority_without_that_server() {
    let mut rig = Rig::start().await;
    let (proxies, client) = rig.proxied_client().await;
    proxies[3..].iter().for_each(|proxy| proxy.silence());
    rig.run(0..1, &["SET", COUNTER, &FAR_AHEAD.to_string()]);

    let guard = hold(&client.mutex(NAME)).await;
    let token = guard.fencing_token();
    assert!(token > FAR_AHEAD);
    for index in 0..3 {
        assert_eq!(rig.get(index, COUNTER), Some(token.to_string()));
        let value = rig.get(index, NAME).unwrap();
        assert!(
            value.starts_with(&format!("leasehold:1:{token}:")),
            "{value}"
        );
    }
    guard.release().await.unwrap();

    (0..2).for_each(|index| rig.server(index).kill().unwrap());
    let next = hold(&rig.client().await.mutex(NAME)).await;
    assert!(next.fencing_token() > token);
}

#[tokio::test]
async fn servers_that_voted_late_with_other_tokens_keep_the_lock_alive() {
    let mut rig = Rig::start().await;
    let (proxies, client) = rig.proxied_client().await;
    rig.run(3..5, &["SET", COUNTER, &FAR_AHEAD.to_string()]);
    (3..5).for_each(|index| rig.server(index).freeze().unwrap());
    let guard = hold(&client.mutex(NAME)).await;
    (3..5).for_each(|index| rig.server(index).thaw().unwrap());
    rig.has_key_on(NAME, ALL).await;

    proxies[..2].iter().for_each(|proxy| proxy.silence());
    renewed(&guard).await;
    eventually("one value", || rig.get(4, NAME) == rig.get(2, NAME)).await;
    guard.release().await.unwrap();
}

#[tokio::test]
async fn an_acquire_that_is_repeated_keeps_its_token() {
    let rig = Rig::start().await;
    let (proxies, client) = rig.proxied_client().await;
    rig.run(ALL, &["SET", COUNTER, &FAR_AHEAD.to_string()]);
    let seals = || ALL.map(|index| rig.calls(index, "pexpire")).sum::<u64>();

    // A grant this late has too little time left, so it is asked for again.
    proxies.iter().for_each(|proxy| proxy.delay(ms(900)));
    let guard = client.mutex(NAME).lock_timeout(PATIENCE).await.unwrap();
    assert!(seals() > 5);
    assert_eq!(guard.fencing_token(), FAR_AHEAD + 1);
}
