//! Contention.

use std::sync::{Arc, Mutex};

use leasehold::ErrorKind;
use tokio::task::JoinSet;

use crate::rig::{ALL, NAME, Rig};
use crate::support::{SHORT_TTL, assert_fails, granted, hold, is_busy, ms};

#[tokio::test]
async fn rivals_all_get_their_turns_one_at_a_time_with_rising_tokens() {
    let mut rig = Rig::start().await;
    // Four voters can split evenly.
    rig.server(4).freeze().unwrap();
    let (tokens, mut rivals) = (Arc::new(Mutex::new(Vec::new())), JoinSet::new());
    for _ in 0..4 {
        let client = rig.client().await;
        for _ in 0..3 {
            let (mutex, tokens) = (client.mutex(NAME), tokens.clone());
            rivals.spawn(async move {
                for _ in 0..5 {
                    let guard = hold(&mutex).await;
                    tokens.lock().unwrap().push(guard.fencing_token());
                    tokio::time::sleep(ms(1)).await;
                    tokens.lock().unwrap().push(guard.fencing_token());
                    guard.release().await.unwrap();
                }
            });
        }
    }
    rivals.join_all().await;
    let mut tokens = tokens.lock().unwrap();
    assert!(tokens.is_sorted(), "{tokens:?}");
    tokens.dedup();
    assert_eq!(tokens.len(), 60);
}

#[tokio::test]
async fn an_attempt_that_wins_a_minority_is_busy_and_takes_its_keys_back() {
    let rig = Rig::start().await;
    let (_proxies, client) = rig.proxied_client().await;
    let mutex = client.mutex(NAME);
    rig.run(0..2, &["SET", NAME, "one", "PX", "60000"]);
    rig.run(2..3, &["SET", NAME, "another", "PX", "60000"]);

    assert!(is_busy(&mutex).await);
    assert_fails(mutex.lock_timeout(SHORT_TTL / 2).await, ErrorKind::Timeout);
    assert!(
        ALL.map(|index| rig.calls(index, "zadd")).max() == Some(0),
        "a queue was used"
    );
    assert!(
        (3..5).all(|index| rig.calls(index, "del") > 2),
        "it tried again"
    );

    let waiter = tokio::spawn(async move { mutex.lock().await });
    rig.run(2..3, &["DEL", NAME]);
    granted(waiter).await.release().await.unwrap();
    assert!((3..5).all(|index| rig.stat(index, "expired_keys") == 0));
}

#[tokio::test]
async fn multi_locks_owners_and_min_hold_work() {
    let rig = Rig::start().await;
    let client = rig.client().await;
    let both = client.multi_lock(["a", "b"]).lock().await.unwrap();
    assert!(is_busy(&client.mutex("b")).await);
    both.release().await.unwrap();

    let owner = client.owner();
    let (outer, inner) = (hold(&owner.mutex("b")).await, hold(&owner.mutex("b")).await);
    assert_eq!(outer.fencing_token(), inner.fencing_token());

    let once = client.mutex(NAME).min_hold(SHORT_TTL);
    let asked = std::time::Instant::now();
    hold(&once).await.release().await.unwrap();
    let _next = hold(&client.mutex(NAME)).await;
    assert!(asked.elapsed() >= SHORT_TTL);
}
