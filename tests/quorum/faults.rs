//! A minority costs nothing, and without a majority nothing is granted or left behind.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use leasehold::{Client, ErrorKind, LossReason};

use crate::rig::{ALL, NAME, Rig, builder};
use crate::support::{
    LONG_TTL, SHORT_TTL, assert_fails, eventually, hold, is_busy, ms, promptly, renewed,
};

/// The median time of taking a lock, finding it busy, and releasing it.
async fn median_cycle(client: &Client) -> Duration {
    let mut times = Vec::new();
    for _ in 0..31 {
        let (start, mutex) = (Instant::now(), client.mutex("cycle"));
        let guard = hold(&mutex).await;
        assert!(is_busy(&mutex).await);
        guard.release().await.unwrap();
        times.push(start.elapsed());
    }
    times.sort();
    times[times.len() / 2]
}

#[tokio::test]
async fn a_dead_and_a_frozen_server_slow_nothing_even_at_start_up() {
    let mut rig = Rig::start().await;
    // The latency is the proxies', so that the machine's load is small beside it.
    let (proxies, client) = rig.proxied_client().await;
    proxies.iter().for_each(|proxy| proxy.delay(ms(8)));
    let healthy = median_cycle(&client).await;

    rig.server(0).kill().unwrap();
    rig.server(1).freeze().unwrap();
    let degraded = median_cycle(&client).await;
    assert!(degraded < healthy * 2, "{healthy:?} became {degraded:?}");

    let newcomer = rig.client().await;
    let from_the_start = median_cycle(&newcomer).await;
    assert!(from_the_start < healthy * 2, "{from_the_start:?}");
    let guard = hold(&newcomer.mutex(NAME)).await;
    renewed(&guard).await;
    guard.release().await.unwrap();
    assert_eq!(rig.copies(NAME, 2..5), 0);
}

#[tokio::test]
async fn with_a_majority_down_the_holder_is_told_and_the_survivors_keep_no_key() {
    let mut rig = Rig::start().await;
    let client = builder(&rig.url()).request_timeout(SHORT_TTL * 3 / 4);
    let client = client.connect().await.unwrap();
    let guard = hold(&client.mutex("held")).await;
    (0..3).for_each(|index| rig.server(index).kill().unwrap());

    let error = assert_fails(client.mutex(NAME).try_lock().await, ErrorKind::Unavailable);
    let text = error.to_string();
    assert!(text.contains("no quorum"), "{text}");
    assert!(text.contains(&rig.addr(0).to_string()), "{text}");
    assert_eq!(promptly("loss", guard.lost()).await, LossReason::Expired);
    assert_fails(client.ping().await, ErrorKind::Unavailable);

    eventually("the keys to go", || rig.copies(NAME, 3..5) == 0).await;
    // The held lock may have expired, and nothing else.
    assert!(
        (3..5).all(|index| rig.calls(index, "del") > 0 && rig.stat(index, "expired_keys") <= 1)
    );
}

#[tokio::test]
async fn a_late_vote_is_followed_by_its_release() {
    let mut rig = Rig::start().await;
    let (_proxies, client) = rig.proxied_client().await;

    rig.server(4).freeze().unwrap();
    hold(&client.mutex(NAME)).await.release().await.unwrap();
    rig.server(4).thaw().unwrap();
    eventually("the late release", || rig.calls(4, "del") == 1).await;
    assert_eq!(rig.copies(NAME, ALL), 0);
}

#[tokio::test]
async fn a_slow_server_gets_its_release_before_the_client_stops() {
    let rig = Rig::start().await;
    let (proxies, client) = rig.proxied_client().await;

    // Its release has to wait for its vote's reply, which comes after the majority is done.
    proxies[4].delay(ms(30));
    hold(&client.mutex(NAME)).await.release().await.unwrap();
    client.shutdown().await;
    eventually("the slow release", || rig.calls(4, "del") == 1).await;
}

#[tokio::test]
async fn a_cancelled_or_interrupted_acquire_leaves_the_lock_free() {
    let rig = Rig::start().await;
    let (proxies, client) = rig.proxied_client().await;
    let mutex = client.mutex(NAME);
    for point in 0..5 {
        drop(crate::support::cancel_at(point, mutex.lock()).await);
        let guard = mutex.try_lock().await.unwrap().expect("a free lock");
        guard.release().await.unwrap();
    }

    proxies.iter().for_each(|proxy| proxy.drop_next_reply());
    let guard = mutex.try_lock().await.unwrap().expect("a free lock");
    guard.release().await.unwrap();
}

#[tokio::test]
async fn only_so_much_is_kept_for_a_frozen_server() {
    let mut rig = Rig::fresh();
    let client = builder(&rig.url()).ttl(LONG_TTL).max_ttl(LONG_TTL);
    let client = client.connect().await.unwrap();
    // Even a young server says that a key is taken, and asks for a foreign key's type once a vote.
    rig.run(ALL, &["SET", NAME, "foreign", "PX", "600000"]);
    let mutex = client.mutex(NAME);
    promptly("the last server to connect", async {
        while is_busy(&mutex).await && rig.calls(4, "type") == 0 {}
    })
    .await;

    rig.server(4).freeze().unwrap();
    for _ in 0..14 {
        let attempts = join_all((0..100).map(|_| is_busy(&mutex))).await;
        assert!(attempts.into_iter().all(|busy| busy));
    }
    rig.server(4).thaw().unwrap();

    // This cannot be decided without the thawed server, which serves votes in order.
    rig.run(2..5, &["SET", "last", "data"]);
    assert_fails(client.mutex("last").lock().await, ErrorKind::Conflict);
    let votes = rig.calls(4, "type");
    assert!((100..1100).contains(&votes), "{votes} of 1,400 were kept");
}
