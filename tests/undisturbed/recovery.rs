//! News that is acted on at once, and refusals that pass.

use leasehold::{ErrorKind, LossReason};

use crate::support::*;

/// The TTL is so long that no renewal falls due.
#[tokio::test]
async fn a_holder_learns_of_an_empty_restart_as_soon_as_the_server_is_back() {
    let mut redis = Redis::start();
    let guard = hold(&redis.client().await.mutex("leader")).await;

    redis.restart_empty().unwrap();

    let reason = promptly("the loss", guard.lost()).await;
    assert_eq!(reason, LossReason::Vanished);
}

#[tokio::test]
async fn a_holder_whose_connection_is_cut_renews_at_once_and_keeps_its_lock() {
    let redis = Redis::start();
    let (proxy, client) = redis.proxied_client().await;
    let guard = hold(&client.mutex("leader")).await;
    redis.run(&["PEXPIRE", "leader", "60000"]);

    proxy.cut();

    eventually("a renewal", || redis.pttl("leader") > 60_000).await;
    assert!(guard.is_held());
}

#[tokio::test]
async fn calls_ride_out_a_moment_without_the_replicas_that_the_server_wants() {
    let redis = Redis::start();
    let client = redis.client().await;
    let (guard, free) = (hold(&client.mutex("held")).await, client.mutex("free"));
    redis.configure("min-replicas-to-write", "1");
    let calls = redis.script_calls();

    let (released, taken, ()) = tokio::join!(guard.release(), free.try_lock(), async {
        eventually("both to be refused", || redis.script_calls() > calls + 6).await;
        redis.configure("min-replicas-to-write", "0");
    });

    released.unwrap();
    assert!(taken.unwrap().is_some());
}

#[tokio::test]
async fn a_name_whose_last_release_is_refused_gives_that_refusal_until_it_is_over() {
    let redis = Redis::start();
    let client = redis.client().await;
    let mutex = client.mutex("job");
    let guard = hold(&mutex).await;
    let dir = redis.query::<(String, String)>(&["CONFIG", "GET", "dir"]).1;
    // A server whose snapshot fails takes no writes.
    std::fs::create_dir_all(format!("{dir}/dump.rdb/in-the-way")).unwrap();
    redis.configure("save", "3600 1");
    redis.run(&["BGSAVE"]);
    eventually("the snapshot to fail", || {
        redis.try_query::<()>(&["DEL", "nothing"]).is_err()
    })
    .await;

    assert_fails(guard.release().await, ErrorKind::Refused);
    assert_fails(mutex.try_lock().await, ErrorKind::Refused);
    let error = assert_fails(
        promptly("an answer", mutex.lock()).await,
        ErrorKind::Refused,
    );
    assert!(error.to_string().contains("MISCONF"), "{error}");

    redis.configure("save", "");
    assert!(mutex.lock_timeout(secs(8)).await.is_ok());
}

#[tokio::test]
async fn a_connection_that_is_slow_to_open_is_not_dialled_again_while_bytes_arrive() {
    let redis = Redis::start();
    let proxy = redis.proxy();
    let client = connect_impatient(&proxy.url(), secs(6)).await;
    // The greeting takes twice the time after which another attempt would start.
    proxy.throttle(4_000);
    let calls = redis.script_calls();

    proxy.cut();
    client.ping().await.unwrap();

    assert_eq!(redis.script_calls() - calls, GREETING_SCRIPTS);
}
