//! P6: waiters are served in arrival order, without polling, and the dead do not hold up the living.

use std::cell::Cell;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use futures_util::stream::{FuturesUnordered, StreamExt};
use leasehold::testing::Proxy;
use leasehold::{Error, ErrorKind, LockGuard};
use rustix::process::Signal;
use tokio::task::{JoinHandle, yield_now};
use tokio::time::sleep;

use crate::support::*;

type Waiter = JoinHandle<Result<LockGuard, Error>>;

/// Puts `count` waiters in line, each on its own client.
async fn line_up(redis: &Redis, url: &str, count: usize, ttl: Duration) -> Vec<Waiter> {
    let mut waiters = Vec::new();
    for _ in 0..count {
        waiters.push(
            redis
                .enqueue(&connect(url).await.mutex("job").ttl(ttl))
                .await,
        );
    }
    waiters
}

/// A waiter served out of turn keeps its guard, so the one whose turn it was never gets the lock.
async fn assert_served_in_order(waiters: Vec<Waiter>) {
    for waiter in waiters {
        granted(waiter).await.release().await.unwrap();
    }
}

#[tokio::test]
async fn waiters_are_served_in_arrival_order_across_clients() {
    let redis = Redis::start();
    let clients = [
        redis.client().await,
        redis.client().await,
        redis.client().await,
    ];
    let guard = hold(&clients[0].mutex("job")).await;
    let mut waiters = Vec::new();
    for client in [1, 0, 2, 2, 1, 0, 0, 2, 1, 1, 0, 2] {
        waiters.push(redis.enqueue(&clients[client].mutex("job")).await);
    }

    drop(guard);

    assert_served_in_order(waiters).await;
}

#[tokio::test]
async fn a_newcomer_cannot_jump_the_line() {
    let redis = Redis::start();
    let mutex = redis.client().await.mutex("job");
    let guard = hold(&mutex).await;
    let waiters = line_up(&redis, &redis.url(), 2, LONG_TTL).await;

    guard.release().await.unwrap();
    assert!(is_busy(&mutex).await);

    assert_served_in_order(waiters).await;
}

#[tokio::test]
async fn a_newcomer_cannot_jump_the_line_while_the_key_is_free() {
    let redis = Redis::start();
    let _stale = hold(&redis.client().await.mutex("job")).await;
    let waiters = line_up(&redis, &redis.url(), 2, LONG_TTL).await;
    let newcomer = redis.client().await.mutex("job");

    redis.delete("job");

    assert!(is_busy(&newcomer).await);
    assert_served_in_order(waiters).await;
}

async fn waiters_keep_their_places_until(end_hold: impl AsyncFnOnce(&Redis, &Proxy, LockGuard)) {
    let redis = Redis::start();
    let (proxy, client) = redis.proxied_client().await;
    let guard = hold(&client.mutex("job").ttl(SHORT_TTL)).await;
    let waiters = line_up(&redis, &redis.url(), 3, SHORT_TTL).await;

    sleep(SHORT_TTL * 3 / 2).await;
    assert_eq!(redis.waiters(), 3);
    end_hold(&redis, &proxy, guard).await;

    assert_served_in_order(waiters).await;
}

#[tokio::test]
async fn waiters_keep_their_places_past_their_ttl_until_a_release() {
    waiters_keep_their_places_until(async |_, _, guard| guard.release().await.unwrap()).await;
}

#[tokio::test]
async fn waiters_keep_their_places_past_their_ttl_until_the_holder_goes_silent() {
    waiters_keep_their_places_until(async |_, proxy, _guard| proxy.silence()).await;
}

#[tokio::test]
async fn waiters_keep_their_places_past_their_ttl_until_the_key_is_deleted() {
    waiters_keep_their_places_until(async |redis, _, guard| {
        redis.delete("job");
        promptly("the loss", guard.lost()).await;
    })
    .await;
}

#[tokio::test]
async fn a_wait_is_not_capped_by_the_ttl() {
    let redis = Redis::start();
    let mutex = redis.client().await.mutex("job").ttl(SHORT_TTL);
    let guard = hold(&mutex).await;
    let limited = mutex.clone();
    let limited = tokio::spawn(async move { limited.lock_timeout(LONG_TTL).await });
    redis.queued(1).await;
    let unlimited = redis.enqueue(&mutex).await;

    sleep(SHORT_TTL * 3 / 2).await;
    assert!(is_busy(&mutex).await);
    drop(guard);

    assert_served_in_order(vec![limited, unlimited]).await;
}

#[tokio::test]
async fn a_waiter_that_leaves_does_not_disturb_the_rest() {
    let redis = Redis::start();
    let guard = hold(&redis.client().await.mutex("job")).await;
    let mut waiters = line_up(&redis, &redis.url(), 5, LONG_TTL).await;

    waiters.remove(2).abort();
    waiters.remove(0).abort();
    redis.queued(3).await;
    drop(guard);

    assert_served_in_order(waiters).await;
}

#[tokio::test]
async fn a_waiter_that_moves_up_wakes_when_the_holders_ttl_ends() {
    let redis = Redis::start();
    let (proxy, client) = redis.proxied_client().await;
    let _silent = hold(&client.mutex("job").ttl(ms(1500))).await;
    let mut waiters = line_up(&redis, &redis.url(), 2, LONG_TTL).await;

    proxy.silence();
    waiters.remove(0).abort();

    // Left to its own next renewal, it would wake after more than 3 s.
    let (_guard, took) = timed(granted(waiters.remove(0))).await;
    assert!(took < ms(1500) + STALL, "took {took:?}");
}

#[tokio::test]
async fn no_hand_off_is_missed_when_a_release_meets_an_arrival() {
    let redis = Redis::start();
    let mutexes = [
        redis.client().await.mutex("job"),
        redis.client().await.mutex("job"),
    ];
    let mut guard = hold(&mutexes[0]).await;

    for round in 1..=300 {
        let release = async {
            std::thread::sleep(Duration::from_micros(round as u64 % 30 * 20));
            guard.release().await.unwrap();
        };
        let ((next, took), ()) = tokio::join!(timed(hold(&mutexes[round % 2])), release);
        // A waiter that missed its message would find out at its next renewal, 3 s on.
        assert!(took < secs(2), "round {round} took {took:?}");
        guard = next;
    }
}

#[tokio::test]
async fn idle_waiters_do_not_poll() {
    let redis = Redis::start();
    let _guard = hold(&redis.client().await.mutex("job")).await;
    let mutex = redis.client().await.mutex("job");
    for _ in 0..100 {
        let mutex = mutex.clone();
        tokio::spawn(async move { mutex.lock().await });
    }
    redis.queued(100).await;
    let before = redis.script_calls();

    sleep(secs(2)).await;

    let calls = redis.script_calls() - before;
    assert!(calls <= 10, "{calls} calls");
}

#[tokio::test]
async fn a_waiter_whose_subscription_was_killed_is_still_served() {
    let redis = Redis::start();
    let guard = hold(&redis.client().await.mutex("job")).await;
    let waiter = redis.enqueue(&redis.client().await.mutex("job")).await;

    assert_eq!(redis.query::<u32>(&["CLIENT", "KILL", "TYPE", "pubsub"]), 2);
    drop(guard);

    assert!(granted(waiter).await.is_held());
}

#[tokio::test]
async fn a_replayed_grant_message_makes_no_second_holder() {
    let redis = Redis::start();
    let (a, b) = (
        redis.client().await.mutex("job"),
        redis.client().await.mutex("job"),
    );
    let mut connection = redis.connection();
    let mut listener = connection.as_pubsub();
    listener.psubscribe("leasehold:inbox:*").unwrap();
    let guard = hold(&a).await;
    let waiter = redis.enqueue(&b).await;
    drop(guard);
    let grant = listener.get_message().unwrap();
    granted(waiter).await.release().await.unwrap();
    let guard = hold(&a).await;
    let mut waiter = redis.enqueue(&b.ttl(secs(10))).await;

    redis.run(&[
        "PUBLISH",
        grant.get_channel_name(),
        &grant.get_payload::<String>().unwrap(),
    ]);

    stays_pending("the second wait", ms(500), &mut waiter).await;
    guard.release().await.unwrap();
    assert!(granted(waiter).await.is_held());
}

#[tokio::test]
async fn a_late_message_about_a_grant_that_has_gone_makes_no_second_holder() {
    let redis = Redis::start();
    let mutex = redis.client().await.mutex("job");
    let (proxy, client) = redis.proxied_client().await;
    let mut connection = redis.connection();
    let mut listener = connection.as_pubsub();
    listener.psubscribe("leasehold:inbox:*").unwrap();
    let guard = hold(&mutex).await;
    // With a TTL above the waiting lease, any grant is confirmed with the server before it is shown.
    let mut waiter = redis.enqueue(&client.mutex("job").ttl(secs(10))).await;

    // The waiter misses its grant, the grant goes, and the same claim joins the line again.
    proxy.silence();
    guard.release().await.unwrap();
    let grant = listener.get_message().unwrap();
    redis.delete("job");
    let guard = hold(&mutex).await;
    proxy.restore();
    proxy.cut();
    redis.queued(1).await;
    let payload: String = grant.get_payload().unwrap();
    eventually("the waiter to hear the message", || {
        // The test's own listener is one of the two.
        redis.query::<u32>(&["PUBLISH", grant.get_channel_name(), &payload]) == 2
    })
    .await;

    stays_pending("the wait", ms(500), &mut waiter).await;
    guard.release().await.unwrap();
    assert!(granted(waiter).await.is_held());
}

#[tokio::test]
async fn fifty_dead_waiters_cost_the_living_one_waiting_lease() {
    if let Some(url) = Child::argument() {
        let mutex = connect(&url).await.mutex("job").ttl(SHORT_TTL);
        tokio::spawn(async move { join_all((0..50).map(|_| mutex.lock())).await });
        return tokio::task::spawn_blocking(Child::wait_for_parent)
            .await
            .unwrap();
    }
    let redis = Redis::start();
    let mutex = redis.client().await.mutex("job");
    let guard = hold(&mutex).await;
    let doomed = Child::start(&redis.url());
    redis.queued(50).await;

    doomed.signal(Signal::KILL);
    let killed = Instant::now();
    guard.release().await.unwrap();

    let guard = hold(&mutex).await;
    assert!(
        killed.elapsed() < SHORT_TTL + STALL,
        "took {:?}",
        killed.elapsed()
    );
    guard.release().await.unwrap();
    assert_eq!(redis.leftovers(), [""; 0]);
}

#[tokio::test]
async fn hundreds_of_timed_out_waits_leave_nobody_in_the_way() {
    let redis = Redis::start();
    let mutex = redis.client().await.mutex("job");
    let guard = hold(&mutex).await;

    for result in join_all((0..300).map(|n| mutex.lock_timeout(ms(1500 + n)))).await {
        assert_fails(result, ErrorKind::Timeout);
    }
    drop(guard);

    let next = redis.client().await.mutex("job");
    let (_guard, took) = timed(hold(&next)).await;
    assert!(took < secs(3), "took {took:?}");
}

async fn waiters_are_served_in_order_for_a_user_with(rules: &str) {
    let redis = Redis::start();
    let url = redis.user("worker", "secret", rules);
    let guard = hold(&connect(&url).await.mutex("job")).await;
    let waiters = line_up(&redis, &url, 4, LONG_TTL).await;
    assert_eq!(redis.channels(), [""; 0]);

    guard.release().await.unwrap();

    let ((), took) = timed(assert_served_in_order(waiters)).await;
    assert!(
        took < secs(2),
        "polling should beat the waiters' renewals, but took {took:?}"
    );
}

#[tokio::test]
async fn waiters_without_channel_rights_fall_back_to_polling() {
    waiters_are_served_in_order_for_a_user_with("~* +@all").await;
}

#[tokio::test]
async fn waiters_without_pubsub_commands_fall_back_to_polling() {
    waiters_are_served_in_order_for_a_user_with("~* &* +@all -@pubsub").await;
}

#[tokio::test]
async fn a_holder_that_may_not_publish_still_hands_on_to_a_subscriber() {
    let redis = Redis::start();
    let guard = hold(
        &connect(&redis.user("mute", "secret", "~* +@all"))
            .await
            .mutex("job"),
    )
    .await;
    let waiter = redis
        .enqueue(&redis.client().await.mutex("job").ttl(secs(3)))
        .await;

    guard.release().await.unwrap();

    assert!(granted(waiter).await.is_held());
}

#[tokio::test]
async fn tasks_on_one_thread_exclude_each_other() {
    let redis = Redis::start();
    let mutex = redis.client().await.mutex("job");
    let counter = Cell::new(0);

    let mut tasks = FuturesUnordered::from_iter((0..100).map(async |_| {
        let _guard = mutex.lock().await.unwrap();
        let read = counter.get();
        yield_now().await;
        sleep(ms(1)).await;
        counter.set(read + 1);
    }));

    // Each turn has its own limit, since one for all hundred would measure the machine's speed.
    for turn in 1..=100 {
        let (_, took) = timed(tasks.next()).await;
        // A waiter that missed its message would find out at its next renewal, 3 s on.
        assert!(took < secs(2), "turn {turn} took {took:?}");
    }
    assert_eq!(counter.get(), 100);
}
