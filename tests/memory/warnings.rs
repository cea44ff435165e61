//! The warnings about a store or a server on the wrong clock.

use leasehold::ErrorKind;
use tracing::Level;

use crate::support::*;

#[track_caller]
fn assert_one_warning(logs: &Logs, text: &str) {
    let warnings = logs.events(Level::WARN);
    assert!(
        matches!(&warnings[..], [it] if it.text.contains(text)),
        "{warnings:#?}"
    );
}

#[tokio::test]
async fn memory_on_a_running_clock_warns_once() {
    if ran_in_own_process() {
        return;
    }
    let logs = Logs::capture();

    for _ in 0..3 {
        round_trip(&connect("memory://").await).await;
    }

    assert_one_warning(&logs, "excludes nobody outside this process");
}

#[tokio::test(start_paused = true)]
async fn memory_on_a_paused_clock_warns_only_of_what_befalls_its_locks() {
    if ran_in_own_process() {
        return;
    }
    let logs = Logs::capture();
    let client = connect("memory://").await;
    let guard = hold(&client.mutex("job")).await;
    assert!(logs.events(Level::WARN).is_empty(), "{:#?}", logs.all());

    client
        .break_grant("job", guard.fencing_token())
        .await
        .unwrap();
    guard.lost().await;

    assert_one_warning(&logs, "lease lost");
}

#[tokio::test(start_paused = true)]
async fn a_real_server_under_a_paused_clock_warns_and_keeps_real_time() {
    if ran_in_own_process() {
        return;
    }
    let (logs, server) = (
        Logs::capture(),
        leasehold::testing::Server::start().unwrap(),
    );
    let client = builder(&server.url()).connect().await.unwrap();
    assert_one_warning(&logs, "tokio's clock is paused");
    let mutex = client.mutex("job").ttl(SHORT_TTL);
    let guard = mutex.lock().await.unwrap();

    tokio::time::sleep(secs(3600)).await;
    let started = std::time::Instant::now();
    let refused = mutex.lock_timeout(SHORT_TTL + secs(1)).await;

    assert_fails(refused, ErrorKind::Timeout);
    assert!(started.elapsed() > SHORT_TTL);
    guard.release().await.unwrap();
    assert!(!is_busy(&mutex).await);
}
