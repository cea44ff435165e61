//! Callers who try for free names at the same moment, or with next to no time.

use std::time::Duration;

use futures_util::future::join_all;
use leasehold::testing::Quorum;
use leasehold::{Client, ErrorKind};

use crate::support::{Redis, SHORT_TTL, assert_fails, builder, hold, ms, promptly, timed};

const ROUNDS: usize = 60;

/// Each round has names of its own. Every two rivals share one, but not always their first.
async fn one_wins_each_round(clients: &[Client], names: usize) {
    for round in 0..ROUNDS {
        let attempts = clients.iter().enumerate().map(|(rival, client)| {
            let own = (rival % 2 * (names / 4)..names).map(|name| format!("{round}:{name}"));
            let lock = client.multi_lock(own);
            async move { lock.try_lock().await.unwrap() }
        });
        let (guards, took) = timed(join_all(attempts)).await;
        let winners = guards.iter().flatten().count();
        // After half a second, a multi-lock asks for the rest of its names at once.
        let least = usize::from(names == 1 || took < ms(500));
        assert!((least..=1).contains(&winners), "{winners} in round {round}");
    }
}

#[tokio::test]
async fn one_of_the_rivals_for_a_free_multi_lock_wins() {
    // A server that keeps slots apart takes each name in a script of its own.
    let redis = Redis::start_cluster_node().await;
    let clients = join_all((0..4).map(|_| redis.client())).await;

    one_wins_each_round(&clients, 8).await;
}

#[tokio::test]
async fn one_of_the_rivals_on_a_quorum_wins() {
    let mut quorum = Quorum::start().unwrap();
    let builder = builder(&quorum.url()).ttl(SHORT_TTL).max_ttl(SHORT_TTL);
    let clients = Vec::from_iter((0..6).map(|_| builder.clone().connect_lazy().unwrap()));
    let warm_up = clients[0].mutex("warm-up");
    promptly("the servers to vote", async {
        while warm_up.try_lock().await.is_err() {}
    })
    .await;

    one_wins_each_round(&clients, 1).await;

    // Four voters can split evenly, and nobody knows what the fifth would have said.
    quorum.servers_mut()[4].kill().unwrap();
    let clients =
        Vec::from_iter((0..6).map(|_| builder.clone().prefix("4:").connect_lazy().unwrap()));
    one_wins_each_round(&clients, 1).await;
}

#[tokio::test]
async fn the_shortest_timeouts_still_make_one_real_attempt() {
    let redis = Redis::start();
    let (proxy, client) = redis.proxied_client().await;
    let (mutex, both) = (client.mutex("a"), client.multi_lock(["a", "b"]));
    proxy.delay(ms(20));

    for timeout in [Duration::from_nanos(1), Duration::from_micros(5), ms(9)] {
        drop(mutex.lock_timeout(timeout).await.unwrap());
        drop(both.lock_timeout(timeout).await.unwrap());
        drop(client.rwlock("c").write_timeout(timeout).await.unwrap());

        let _guard = hold(&mutex).await;
        assert_fails(mutex.lock_timeout(timeout).await, ErrorKind::Timeout);
        assert_fails(both.lock_timeout(timeout).await, ErrorKind::Timeout);
    }
}

#[tokio::test]
async fn a_name_that_is_the_key_of_other_data_suggests_a_prefix() {
    let redis = Redis::start();
    redis.run(&["HSET", "user:7", "name", "Ada"]);

    let answer = redis.client().await.mutex("user:7").try_lock().await;

    let error = assert_fails(answer, ErrorKind::Conflict).to_string();
    assert!(
        error.contains("`prefix`") && !error.contains("remove"),
        "{error}"
    );
}
