//! Connections recover by themselves, and a lock is kept through an outage that ends in time (P1).

use std::net::TcpListener;
use std::thread;
use std::time::Duration;

use leasehold::{Client, ErrorKind, LockGuard};
use tokio::time::sleep;

use crate::support::*;

/// Its first renewal is due within 2 s, and its deadline is after 5.3 s.
const TTL: Duration = secs(6);

/// Long enough to catch the first renewal.
const OUTAGE: Duration = ms(2300);

async fn hold_job(client: &Client) -> LockGuard {
    hold(&client.mutex("job").ttl(TTL)).await
}

/// Asserts that the first renewal since the grant gets through, and that the lock was held throughout.
async fn assert_recovers(redis: &Redis, guard: LockGuard) {
    renewed(&guard).await;
    guard.release().await.unwrap();
    assert!(!redis.exists("job"));
}

#[tokio::test]
async fn a_lock_is_kept_while_its_sockets_are_closed_again_and_again() {
    let redis = Redis::start();
    let (proxy, client) = redis.proxied_client().await;
    let guard = hold_job(&client).await;

    for _ in 0..10 {
        proxy.cut();
        sleep(OUTAGE / 10).await;
    }

    assert_recovers(&redis, guard).await;
}

#[tokio::test]
async fn a_lock_is_kept_when_its_socket_goes_silent_for_good() {
    let redis = Redis::start();
    let (proxy, client) = redis.proxied_client().await;
    let guard = hold_job(&client).await;

    proxy.silence();
    sleep(OUTAGE).await;
    proxy.restore();

    assert_recovers(&redis, guard).await;
}

#[tokio::test]
async fn a_lock_is_kept_while_the_server_is_frozen() {
    let redis = Redis::start();
    let guard = hold_job(&redis.client().await).await;

    redis.freeze().unwrap();
    sleep(OUTAGE).await;
    redis.thaw().unwrap();

    assert_recovers(&redis, guard).await;
}

#[tokio::test]
async fn a_holder_and_its_waiter_come_through_a_crash_that_keeps_the_data() {
    let mut redis = Redis::start();
    let guard = hold_job(&redis.client().await).await;
    let waiter = redis.enqueue(&redis.client().await.mutex("job")).await;

    redis.kill().unwrap();
    sleep(OUTAGE).await;
    redis.restart().unwrap();

    renewed(&guard).await;
    guard.release().await.unwrap();
    assert!(granted(waiter).await.is_held());
}

#[tokio::test]
async fn a_waiter_is_served_after_a_restart_that_lost_the_line() {
    let mut redis = Redis::start();
    let _stale = hold(&redis.client().await.mutex("job")).await;
    let waiter = redis.enqueue(&redis.client().await.mutex("job")).await;

    redis.restart_empty().unwrap();

    assert!(granted(waiter).await.is_held());
}

#[tokio::test]
async fn a_lock_is_kept_while_the_server_is_a_read_only_replica() {
    let redis = Redis::start();
    let client = redis.client().await;
    let guard = hold_job(&client).await;
    // A primary that never answers, so that the replica keeps its data.
    let primary = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = primary.local_addr().unwrap().port().to_string();
    let errors = redis.stat("total_error_replies");

    redis.run(&["REPLICAOF", "127.0.0.1", &port]);
    eventually("a refused renewal", || {
        redis.stat("total_error_replies") > errors
    })
    .await;
    let other = client.mutex("other");
    let mut acquire = Box::pin(other.lock());
    stays_pending("an acquire on a replica", ms(200), &mut acquire).await;
    redis.run(&["REPLICAOF", "NO", "ONE"]);

    assert_recovers(&redis, guard).await;
    assert!(promptly("the acquire", acquire).await.unwrap().is_held());
}

#[tokio::test]
async fn an_acquire_and_a_release_wait_for_a_busy_script_to_end() {
    let redis = Redis::start_with(&["--lua-time-limit", "10"]);
    let client = redis.client().await;
    let guard = hold(&client.mutex("job")).await;
    let mut connection = redis.connection();
    let script = thread::spawn(move || {
        redis::cmd("EVAL")
            .arg("while true do end")
            .arg(0)
            .exec(&mut connection)
    });
    eventually("BUSY", || redis.try_query::<()>(&["PING"]).is_err()).await;

    let other = client.mutex("other");
    let mut both = Box::pin(async { tokio::join!(guard.release(), other.try_lock()) });
    stays_pending("a request to a busy server", ms(200), &mut both).await;
    redis.run(&["SCRIPT", "KILL"]);

    let (released, acquired) = both.await;
    released.unwrap();
    assert!(acquired.unwrap().is_some());
    script.join().unwrap().unwrap_err();
}

#[tokio::test]
async fn an_acquire_and_a_release_wait_for_the_server_to_load_its_data() {
    let mut redis = Redis::start_with(&["--key-load-delay", "200"]);
    let client = redis.client().await;
    let guard = hold(&client.mutex("job")).await;
    redis.run(&[
        "EVAL",
        "for n = 1, 3000 do redis.call('SET', 'data-' .. n, n) end",
        "0",
    ]);
    redis.kill().unwrap();

    let acquire = client.mutex("other");
    let acquire = tokio::spawn(async move { acquire.lock().await });
    let release = tokio::spawn(guard.release());
    tokio::task::yield_now().await;
    redis.restart().unwrap();

    release.await.unwrap().unwrap();
    assert!(granted(acquire).await.is_held());
    assert!(!redis.exists("job"));
    assert!(
        redis
            .query::<String>(&["INFO", "errorstats"])
            .contains("LOADING")
    );
}

async fn a_lock_is_kept_while_renewals_are_answered(error: &str) {
    let redis = Redis::start();
    let garbler = Garbler::start(redis.addr()).await;
    let client = connect(&garbler.url()).await;
    let guard = hold_job(&client).await;
    let calls = redis.script_calls();

    garbler.garble(format!("-{error}\r\n").as_bytes());
    eventually("a renewal", || redis.script_calls() > calls).await;
    sleep(ms(200)).await;
    garbler.restore();

    assert_recovers(&redis, guard).await;
}

#[tokio::test]
async fn a_lock_is_kept_through_errors_that_pass() {
    let errors = [
        "BUSY Redis is busy running a script",
        "LOADING Redis is loading the dataset in memory",
        "MASTERDOWN Link with MASTER is down",
        "NOREPLICAS Not enough good replicas to write",
        "MISCONF Errors writing to the AOF file",
        "ERR something new",
    ];
    futures_util::future::join_all(errors.map(a_lock_is_kept_while_renewals_are_answered)).await;
}

#[tokio::test]
async fn a_flushed_script_cache_is_never_noticed() {
    let redis = Redis::start();
    let client = redis.client().await;
    let mutex = client.mutex("job").ttl(SHORT_TTL);
    let flush = || redis.run(&["SCRIPT", "FLUSH"]);
    let guard = hold(&mutex).await;
    renewed(&guard).await;
    guard.release().await.unwrap();

    flush();
    let guard = mutex.try_lock().await.unwrap().unwrap();
    flush();
    renewed(&guard).await;
    flush();
    let waiter = redis.enqueue(&client.mutex("job")).await;
    flush();
    guard.release().await.unwrap();
    let guard = granted(waiter).await;
    flush();
    drop(guard);

    redis.emptied().await;
    assert!(
        redis
            .query::<String>(&["INFO", "errorstats"])
            .contains("NOSCRIPT")
    );
}

#[tokio::test]
async fn replies_and_messages_may_arrive_in_small_pieces() {
    let redis = Redis::start();
    let proxy = redis.proxy();
    proxy.fragment(7);
    let mutex = connect(&proxy.url()).await.mutex("job");

    let guard = hold(&mutex).await;
    let waiter = redis.enqueue(&mutex).await;
    guard.release().await.unwrap();

    granted(waiter).await.release().await.unwrap();
    assert_eq!(redis.leftovers(), [""; 0]);
}

#[tokio::test]
async fn a_closed_socket_is_not_noticed_by_the_next_call() {
    let redis = Redis::start();
    let (proxy, client) = redis.proxied_client().await;

    proxy.cut();
    let guard = client.mutex("job").try_lock().await.unwrap().unwrap();
    proxy.cut();
    guard.release().await.unwrap();
    proxy.cut();

    client.ping().await.unwrap();
}

#[tokio::test]
async fn a_killed_subscription_comes_back() {
    let redis = Redis::start();
    let _client = redis.client().await;
    let inbox = redis.channels();

    assert_eq!(redis.query::<u32>(&["CLIENT", "KILL", "TYPE", "pubsub"]), 1);

    eventually("the subscription", || redis.channels() == inbox).await;
}

#[tokio::test]
async fn a_lazy_client_starts_while_the_server_is_down() {
    let mut redis = Redis::start();
    redis.kill().unwrap();
    let client = builder(&redis.url()).connect_lazy().unwrap();
    assert_fails(client.ping().await, ErrorKind::Unavailable);
    let mutex = client.mutex("job");
    let mut acquire = Box::pin(mutex.lock());
    stays_pending("the acquire", ms(300), &mut acquire).await;

    redis.restart().unwrap();

    assert!(promptly("the acquire", acquire).await.unwrap().is_held());
    client.ping().await.unwrap();
}

#[test]
fn a_lazy_client_can_be_built_outside_any_runtime() {
    let redis = Redis::start();

    let client = builder(&redis.url()).connect_lazy().unwrap();

    tokio::runtime::Runtime::new()
        .unwrap()
        .block_on(client.ping())
        .unwrap();
}

#[tokio::test]
async fn a_long_request_timeout_does_not_slow_a_holders_reconnection() {
    let redis = Redis::start();
    let client = builder(&redis.url()).request_timeout(Duration::MAX);
    let client = client.connect().await.unwrap();
    let guard = hold(&client.mutex("job").ttl(SHORT_TTL)).await;

    redis.run(&["CLIENT", "KILL", "TYPE", "normal"]);

    renewed(&guard).await;
    guard.release().await.unwrap();
}

#[tokio::test]
async fn a_busy_server_is_unavailable_also_with_a_database_number() {
    let redis = Redis::start_with(&["--lua-time-limit", "10"]);
    let mut spinner = redis.connection();
    let spin = redis::cmd("EVAL")
        .arg("while true do end")
        .arg(0)
        .get_packed_command();
    spinner.send_packed_command(&spin).unwrap();
    eventually("BUSY", || redis.try_query::<()>(&["PING"]).is_err()).await;

    let connecting = builder(&format!("{}/1", redis.url())).connect();

    assert_fails(connecting.await, ErrorKind::Unavailable);
}
