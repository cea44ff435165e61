//! More acquires than the server can answer, from callers that give up.
//!
//! A throttle stands in for a slow server, so that the capacity is the same on any machine.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use leasehold::testing::Proxy;
use leasehold::{Client, Mutex};
use tokio::time::{interval, sleep, timeout};

use crate::support::*;

/// About 250 cycles a second.
const BYTES_PER_SECOND: u64 = 75_000;
/// Well above the stalls of a busy machine, which would make callers miss their grants too.
const GIVE_UP: Duration = ms(400);

async fn throttled_client(redis: &Redis) -> (Proxy, Client) {
    let (proxy, client) = redis.proxied_client().await;
    round_trip(&client).await;
    proxy.throttle(BYTES_PER_SECOND);
    (proxy, client)
}

/// Starts 1,000 calls a second for 4 s, each on a name of its own, and counts those that succeed.
async fn flood<F>(client: &Client, call: impl Fn(Mutex) -> F) -> u64
where
    F: Future<Output = bool> + Send + 'static,
{
    let (mut pace, mut calls) = (interval(ms(4)), Vec::new());
    for tick in 0..1000 {
        pace.tick().await;
        let mutexes = (0..4).map(|n| client.mutex(format!("flood-{tick}-{n}")));
        calls.extend(mutexes.map(|mutex| tokio::spawn(call(mutex))));
    }
    let calls = join_all(calls).await.into_iter();
    calls.map(|call| u64::from(call.unwrap())).sum()
}

async fn with_a_deadline(mutex: Mutex) -> bool {
    mutex.lock_timeout(GIVE_UP).await.is_ok()
}

async fn by_dropping(mutex: Mutex) -> bool {
    matches!(timeout(GIVE_UP, mutex.lock()).await, Ok(Ok(_)))
}

async fn assert_most_of_the_work_is_useful<F>(call: impl Fn(Mutex) -> F)
where
    F: Future<Output = bool> + Send + 'static,
{
    let redis = Redis::start();
    let (_proxy, client) = throttled_client(&redis).await;
    let guard = hold(&client.mutex("job").ttl(SHORT_TTL)).await;

    let completed = flood(&client, call).await;

    let stats: String = redis.query(&["INFO", "commandstats"]);
    let sets = stats.split("cmdstat_set:calls=").nth(1).unwrap();
    let granted: u64 = sets.split(',').next().unwrap().parse().unwrap();
    assert!(completed * 2 > granted, "{completed} of {granted} grants");
    assert!(guard.is_held());
}

#[tokio::test]
async fn most_grants_reach_callers_that_have_a_deadline() {
    assert_most_of_the_work_is_useful(with_a_deadline).await;
}

#[tokio::test]
async fn most_grants_reach_callers_that_would_drop_the_call() {
    assert_most_of_the_work_is_useful(by_dropping).await;
}

#[tokio::test]
async fn patient_waiters_are_served_in_order_during_a_flood() {
    let redis = Redis::start();
    let (_proxy, client) = throttled_client(&redis).await;
    let (mutex, served) = (client.mutex("job"), Arc::new(std::sync::Mutex::new(vec![])));

    let patient = async {
        sleep(ms(300)).await;
        let mut waiters = Vec::new();
        for number in 0..10 {
            let (mutex, served) = (mutex.clone(), served.clone());
            waiters.push(tokio::spawn(async move {
                let _guard = mutex.lock().await.unwrap();
                served.lock().unwrap().push(number);
            }));
            sleep(ms(u64::from(number % 2))).await;
        }
        join_all(waiters).await
    };
    let endless = async {
        loop {
            flood(&client, with_a_deadline).await;
        }
    };
    tokio::select! {
        _ = promptly("the waiters' turns", patient) => {}
        _ = endless => {}
    }

    assert_eq!(*served.lock().unwrap(), Vec::from_iter(0..10_u8));
}

#[tokio::test]
async fn a_link_that_has_become_distant_is_not_taken_for_a_full_one() {
    let redis = Redis::start();
    let (proxy, client) = redis.proxied_client().await;
    let mutexes: Vec<_> = (0..1500)
        .map(|n| client.mutex(format!("job-{n}")))
        .collect();
    proxy.delay(ms(200));

    // At the least window, they would take a minute.
    let guards = join_all(mutexes.iter().map(hold)).await;

    assert!(guards.iter().all(|it| it.is_held()));
    proxy.restore();
}

#[tokio::test]
async fn a_burst_of_long_names_on_a_slow_link_is_served_and_holds_up_no_renewal() {
    let redis = Redis::start();
    let (proxy, client) = redis.proxied_client().await;
    let guard = hold(&client.mutex("job").ttl(SHORT_TTL)).await;
    let mutexes: Vec<_> = (0..500)
        .map(|n| client.mutex(format!("{n:01000}")))
        .collect();
    proxy.throttle(400_000);

    let guards = join_all(mutexes.iter().map(hold)).await;

    assert!(guard.is_held() && guards.iter().all(|it| it.is_held()));
    proxy.restore();
}
