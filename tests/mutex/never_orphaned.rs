//! P4: a guard may be dropped anywhere, and nothing is renewed without an owner. Dropped futures
//! are in `cancellation`.

use std::time::Instant;
use std::{future, process, thread};

use futures_util::future::join_all;
use leasehold::{Client, ErrorKind, LossReason};
use rustix::process::Signal;
use tokio::time::sleep;

use crate::support::*;

#[tokio::test]
async fn a_guard_dropped_on_a_plain_thread_frees_the_lock() {
    let redis = Redis::start();
    let client = redis.client().await;
    let guard = hold(&client.mutex("job")).await;

    thread::spawn(move || drop(guard)).join().unwrap();

    redis.emptied().await;
}

#[tokio::test]
async fn a_guard_dropped_in_a_panic_frees_the_lock() {
    let redis = Redis::start();
    let client = redis.client().await;
    let guard = hold(&client.mutex("job")).await;

    let task = tokio::spawn(async move {
        let _guard = guard;
        panic!("the work failed");
    });

    assert!(task.await.unwrap_err().is_panic());
    redis.emptied().await;
}

#[tokio::test]
async fn aborting_the_holding_task_frees_the_lock() {
    let redis = Redis::start();
    let client = redis.client().await;
    let mutex = client.mutex("job");
    let task = tokio::spawn(async move { mutex.run(|_| future::pending::<()>()).await });
    eventually("the task to hold", || redis.exists("job")).await;

    task.abort();

    redis.emptied().await;
}

#[test]
fn a_guard_dropped_after_its_runtime_frees_the_lock() {
    let redis = Redis::start();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let guard = runtime.block_on(async { hold(&redis.client().await.mutex("job")).await });
    drop(runtime);

    drop(guard);

    assert!(
        !redis.exists("job"),
        "the client's last handle flushes its releases"
    );
}

#[test]
fn guards_dropped_at_the_end_of_main_free_their_locks() {
    #[tokio::main(flavor = "current_thread")]
    async fn main() {
        let client = connect(&Child::argument().unwrap()).await;
        let _first = hold(&client.mutex("first")).await;
        let _second = hold(&client.mutex("second")).await;
    }
    if Child::argument().is_some() {
        main();
        // As when a program's `main` returns, no other thread gets to finish.
        process::exit(0);
    }
    let redis = Redis::start();

    Child::start(&redis.url()).finish();

    assert_eq!(redis.counters().len(), 1, "the child took its locks");
    assert_eq!(redis.leftovers(), [""; 0]);
}

#[tokio::test]
async fn a_killed_holder_is_replaced_within_one_ttl() {
    if let Some(url) = Child::argument() {
        let _guard = hold(&connect(&url).await.mutex("job").ttl(SHORT_TTL)).await;
        return Child::wait_for_parent();
    }
    let redis = Redis::start();
    let holder = Child::start(&redis.url());
    eventually("the child to hold", || redis.exists("job")).await;
    let waiter = redis.enqueue(&redis.client().await.mutex("job")).await;

    holder.signal(Signal::KILL);

    let (_guard, took) = timed(granted(waiter)).await;
    assert!(took < SHORT_TTL + STALL, "took {took:?}");
}

#[tokio::test]
async fn a_dropped_guard_is_not_in_the_way_of_the_same_client() {
    let redis = Redis::start();
    let client = redis.client().await;

    for round in 0..200 {
        // A cold script cache makes a request go twice, which could let the next one overtake it.
        if round % 4 == 0 {
            redis.run(&["SCRIPT", "FLUSH"]);
        }
        let guard = client.mutex("job").try_lock().await.unwrap();
        assert!(guard.is_some(), "busy in round {round}");
        assert!(
            redis.exists("job"),
            "a late release took the key of round {round}"
        );
    }

    redis.emptied().await;
}

#[tokio::test]
async fn dropping_a_guard_does_not_wait_for_the_server() {
    let redis = Redis::start();
    let client = redis.client().await;
    let mutexes: Vec<_> = (0..10).map(|n| client.mutex(format!("job-{n}"))).collect();
    let guards = join_all(mutexes.iter().map(hold)).await;
    redis.freeze().unwrap();

    let ((), took) = timed(async { drop(guards) }).await;

    assert!(took < secs(1), "took {took:?}");
    redis.thaw().unwrap();
    redis.emptied().await;
}

#[tokio::test]
async fn an_acquire_whose_reply_is_lost_does_not_wait_for_itself() {
    let redis = Redis::start();
    let (proxy, client) = redis.proxied_client().await;
    round_trip(&client).await;
    let calls = redis.script_calls() + GREETING_SCRIPTS;

    proxy.drop_next_reply();
    let guard = client
        .mutex("job")
        .try_lock()
        .await
        .unwrap()
        .expect("its own key is not busy");

    assert!(redis.script_calls() >= calls + 2, "the acquire ran twice");
    let value = redis.get("job").unwrap();
    assert!(
        value.contains(&guard.fencing_token().to_string()),
        "{value}"
    );
    guard.release().await.unwrap();
    assert_eq!(redis.leftovers(), [""; 0]);
}

#[tokio::test]
async fn a_waiter_whose_reply_is_lost_queues_once() {
    let redis = Redis::start();
    let first = hold(&redis.client().await.mutex("job")).await;
    let (proxy, client) = redis.proxied_client().await;
    let calls = redis.script_calls() + GREETING_SCRIPTS;

    proxy.drop_next_reply();
    let waiter = redis.enqueue(&client.mutex("job")).await;
    eventually("the second copy", || redis.script_calls() >= calls + 2).await;

    assert_eq!(redis.waiters(), 1);
    drop(first);
    granted(waiter).await.release().await.unwrap();
    assert_eq!(redis.leftovers(), [""; 0]);
}

#[tokio::test]
async fn a_release_whose_reply_is_lost_succeeds() {
    let redis = Redis::start();
    let (proxy, client) = redis.proxied_client().await;
    let guard = hold(&client.mutex("job")).await;

    proxy.drop_next_reply();

    guard.release().await.unwrap();
    assert!(!redis.exists("job"));
}

#[tokio::test]
async fn an_acquire_that_runs_after_its_caller_gave_up_is_cleaned_up() {
    let redis = Redis::start();
    let client = connect_impatient(&redis.url(), ms(400)).await;
    redis.freeze().unwrap();

    assert_fails(
        client.mutex("job").ttl(secs(4)).try_lock().await,
        ErrorKind::Unavailable,
    );
    redis.thaw().unwrap();

    eventually("the late acquire to run", || !redis.counters().is_empty()).await;
    redis.emptied().await;
}

#[tokio::test]
async fn an_acquire_held_up_by_a_client_pause_ends_with_one_hold() {
    let redis = Redis::start();
    let mutex = redis.client().await.mutex("job").ttl(secs(4));
    redis.run(&["CLIENT", "PAUSE", "2000", "WRITE"]);

    hold(&mutex).await.release().await.unwrap();

    assert_eq!(redis.leftovers(), [""; 0]);
}

#[tokio::test]
async fn a_release_on_a_silent_link_says_so_and_renewal_never_resumes() {
    let redis = Redis::start();
    let proxy = redis.proxy();
    let client = connect_impatient(&proxy.url(), ms(500)).await;
    let mutex = client.mutex("job").ttl(secs(3));
    let guard = hold(&mutex).await;
    let lease = guard.lease();

    proxy.silence();
    let (released, took) = timed(guard.release()).await;
    proxy.restore();

    assert_fails(released, ErrorKind::Unavailable);
    assert_took(took, ms(500));
    assert!(!lease.is_held());
    let mut left = redis.pttl("job");
    eventually("the key to go", || {
        let earlier = std::mem::replace(&mut left, redis.pttl("job"));
        assert!(left <= earlier, "the key was renewed");
        left == -2
    })
    .await;
    assert!(hold(&mutex).await.fencing_token() > lease.fencing_token());
}

#[tokio::test]
async fn a_release_that_meets_a_renewal_leaves_no_key_no_loss_and_no_traffic() {
    async fn release_after(client: &Client, n: u64) {
        let guard = hold(&client.mutex(format!("job-{n}")).ttl(SHORT_TTL)).await;
        let lease = guard.lease();
        // Between them the releases cover every millisecond in which the first renewal can fall.
        sleep(ms(400 + n)).await;
        guard.release().await.unwrap();
        assert_eq!(lease.lost().await, LossReason::Released);
    }
    let redis = Redis::start();
    let (proxy, client) = redis.proxied_client().await;
    proxy.delay(ms(10));

    join_all((0..300).map(|n| release_after(&client, n))).await;

    assert_eq!(redis.leftovers(), [""; 0]);
    let calls = redis.script_calls();
    sleep(SHORT_TTL / 2).await;
    assert_eq!(redis.script_calls(), calls);
}

#[tokio::test]
async fn a_wait_that_times_out_leaves_the_line() {
    let redis = Redis::start();
    let mutex = redis.client().await.mutex("job");
    let guard = hold(&mutex).await;
    let start = Instant::now();

    assert_fails(mutex.lock_timeout(secs(1)).await, ErrorKind::Timeout);

    assert_took(start.elapsed(), secs(1));
    redis.queued(0).await;
    guard.release().await.unwrap();
    assert_eq!(redis.leftovers(), [""; 0]);
}

#[tokio::test]
async fn a_refused_release_is_made_once_the_server_takes_writes_again() {
    let redis = Redis::start();
    let client = redis.client().await;
    let guard = hold(&client.mutex("job")).await;
    redis.configure("min-replicas-to-write", "1");

    let released = guard.release().await;
    // Redis before 6.2.7 lets a script write regardless.
    if redis.exists("job") {
        assert_fails(released, ErrorKind::Refused);
    }
    redis.configure("min-replicas-to-write", "0");

    redis.emptied().await;
}
