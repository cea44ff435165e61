//! How a client ends: by `shutdown`, or with its last handle.

use std::process;
use std::sync::OnceLock;

use leasehold::{Client, ErrorKind, LossReason};
use tokio::time::sleep;

use crate::support::*;

async fn disconnected(redis: &Redis) {
    eventually("only the test's own connection", || {
        redis.stat("connected_clients") == 1
    })
    .await;
}

#[tokio::test]
async fn shutdown_tells_holders_and_waits_for_them_to_let_go() {
    let redis = Redis::start();
    let client = redis.client().await;
    let guard = hold(&client.mutex("job")).await;
    let holder = async {
        assert_eq!(guard.lost().await, LossReason::Shutdown);
        assert!(!guard.is_held());
        sleep(ms(200)).await;
        assert!(redis.exists("job"), "the key stays while the work stops");
        drop(guard);
    };
    let shutdown = async {
        client.shutdown().await;
        assert_eq!(redis.leftovers(), [""; 0]);
    };

    // The grace is 12 s, so this also shows that shutdown ends as soon as the guard has gone.
    promptly("the shutdown", async { tokio::join!(holder, shutdown) }).await;

    disconnected(&redis).await;
}

#[tokio::test]
async fn shutdown_waits_no_longer_than_the_grace_and_leaves_the_key_to_expire() {
    let redis = Redis::start();
    let client = redis.client().await;
    let guard = hold(&client.mutex("job").grace(ms(500))).await;

    let ((), took) = timed(client.shutdown()).await;

    assert_took(took, ms(500));
    assert!(redis.pttl("job") > 0, "the work may still be running");
    disconnected(&redis).await;
    assert_lost(
        promptly("the release", guard.release()).await,
        LossReason::Shutdown,
    );
}

#[tokio::test]
async fn shutdown_stops_work_under_run() {
    let redis = Redis::start();
    let client = redis.client().await;
    let guard = hold(&client.mutex("job")).await;
    let work = guard.run(async |lease| lease.lost().await);

    let (result, ()) = promptly("the shutdown", async {
        tokio::join!(work, client.shutdown())
    })
    .await;

    assert_lost(result, LossReason::Shutdown);
    assert!(!redis.exists("job"));
}

#[tokio::test]
async fn shutdown_sends_waiters_away_and_takes_them_out_of_line() {
    let redis = Redis::start();
    let _guard = hold(&redis.client().await.mutex("job")).await;
    let client = redis.client().await;
    let waiter = redis.enqueue(&client.mutex("job")).await;

    promptly("the shutdown", client.shutdown()).await;

    assert_eq!(redis.leftovers(), ["job"]);
    assert_fails(
        promptly("an answer", waiter).await.unwrap(),
        ErrorKind::Closed,
    );
}

#[tokio::test]
async fn every_clone_is_closed_after_shutdown_which_may_be_repeated() {
    let redis = Redis::start();
    let client = redis.client().await;
    let (clone, mutex) = (client.clone(), client.mutex("job"));

    promptly("two shutdowns", async {
        tokio::join!(client.shutdown(), clone.shutdown())
    })
    .await;
    promptly("a third", client.shutdown()).await;

    assert_fails(clone.ping().await, ErrorKind::Closed);
    assert_fails(mutex.lock().await, ErrorKind::Closed);
    assert_fails(mutex.try_lock().await, ErrorKind::Closed);
    assert_fails(mutex.lock_timeout(PATIENCE).await, ErrorKind::Closed);
    assert_fails(mutex.run(async |_| ()).await, ErrorKind::Closed);
}

#[tokio::test]
async fn shutdown_ends_although_the_server_is_frozen() {
    let redis = Redis::start();
    let client = connect_impatient(&redis.url(), ms(500)).await;
    let guard = hold(&client.mutex("job")).await;
    redis.freeze().unwrap();
    drop(guard);

    let ((), took) = timed(client.shutdown()).await;

    assert!(took < secs(1) + STALL, "took {took:?}");
}

#[tokio::test]
async fn shutdown_flushes_the_releases_of_a_static_client() {
    static CLIENT: OnceLock<Client> = OnceLock::new();
    if let Some(url) = Child::argument() {
        let client = CLIENT.get_or_init(|| builder(&url).connect_lazy().unwrap());
        drop(hold(&client.mutex("job")).await);
        client.shutdown().await;
        process::exit(0);
    }
    let redis = Redis::start();

    Child::start(&redis.url()).finish();

    assert_eq!(redis.counters().len(), 1, "the child took its lock");
    assert!(!redis.exists("job"));
}

#[tokio::test]
async fn a_lock_handle_and_a_guard_keep_the_client_alive_and_a_lease_does_not() {
    let redis = Redis::start();
    let client = redis.client().await;
    let mutex = client.mutex("job").ttl(SHORT_TTL);

    drop(client);
    let guard = hold(&mutex).await;
    drop(mutex);
    renewed(&guard).await;
    let lease = guard.lease();
    drop(guard);

    disconnected(&redis).await;
    assert!(!redis.exists("job"));
    assert_eq!(lease.lost().await, LossReason::Released);
}

#[tokio::test]
async fn the_last_handle_blocks_for_a_second_at_most() {
    let redis = Redis::start();
    let guard = hold(&redis.client().await.mutex("job")).await;
    redis.freeze().unwrap();

    let ((), took) = timed(async { drop(guard) }).await;

    assert!(took < secs(1) + STALL, "took {took:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn calls_that_race_with_a_shutdown_are_all_answered() {
    let redis = Redis::start();
    for _ in 0..100 {
        let client = builder(&redis.url()).connect_lazy().unwrap();
        let callers = [(); 3].map(|()| {
            let mutex = client.mutex("job");
            tokio::spawn(async move {
                let calls = (0..200).map(|_| async { mutex.try_lock().await.map(drop) });
                futures_util::future::join_all(calls).await
            })
        });

        client.shutdown().await;

        for caller in callers {
            for answer in promptly("the answers", caller).await.unwrap() {
                assert!(answer.is_ok() || answer.is_err_and(|e| e.kind() == ErrorKind::Closed));
            }
        }
    }
}

#[tokio::test]
async fn a_cancelled_connect_has_nothing_to_flush() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("redis://{}", silent.local_addr().unwrap());

    // A last drop that waits takes 0.9 s, so ten of them could not be prompt.
    let ((), took) = timed(async {
        for _ in 0..10 {
            assert!(
                poll_once(std::pin::pin!(Client::connect(&url)))
                    .await
                    .is_pending()
            );
        }
    })
    .await;

    assert!(took < PATIENCE, "{took:?}");
}
