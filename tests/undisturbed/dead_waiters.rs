//! A waiter whose connection has closed is passed, and no living one is taken for such.

use leasehold::testing::{Cluster, Proxy};
use leasehold::{Client, Error, LockGuard};
use rustix::process::Signal;
use tokio::task::JoinHandle;

use crate::kind::{KINDS, Kind, NAME, queue, waiters};
use crate::support::{
    Child, LONG_TTL, Redis, connect, eventually, granted, hold, is_busy, ms, promptly, secs,
};

/// As in P6.
const KEPT_TURN_MICROS: u64 = 600_000;

fn inboxes(redis: &Redis) -> usize {
    let channels = redis.channels();
    channels.iter().filter(|it| it.contains(":inbox:")).count()
}

/// Closes a client's connections, and lets it make no new ones that work.
async fn disconnect(redis: &Redis, proxy: &Proxy) {
    let before = inboxes(redis);
    proxy.silence();
    proxy.cut();
    eventually("the inbox to close", || inboxes(redis) < before).await;
}

#[tokio::test]
async fn a_killed_waiter_of_any_kind_is_passed_while_its_lease_still_runs() {
    if let Some(argument) = Child::argument() {
        let (index, url) = argument.split_once(' ').unwrap();
        let kind = KINDS[index.parse::<usize>().unwrap()];
        tokio::spawn(kind.take(connect(url).await, LONG_TTL));
        let parent = tokio::task::spawn_blocking(Child::wait_for_parent);
        return parent.await.unwrap();
    }
    for (index, kind) in KINDS.into_iter().enumerate() {
        let redis = Redis::start();
        let (holder, patient) = (redis.client().await, redis.client().await);
        let held = kind.hold(&holder, LONG_TTL).await;
        let doomed = Child::start(&format!("{index} {}", redis.url()));
        eventually("the child to wait", || waiters(&redis) == 1).await;
        let next = kind.enqueue(&redis, &patient, LONG_TTL).await;
        doomed.signal(Signal::KILL);
        eventually("its inbox to close", || inboxes(&redis) == 2).await;

        drop(held);

        let held = next.served().await;
        assert_eq!(waiters(&redis), 1, "{kind:?} was given to the dead");
        drop(held);
        redis.emptied().await;
    }
}

#[tokio::test]
async fn a_waiter_that_is_reconnecting_has_its_turn_kept_and_then_its_place() {
    let redis = Redis::start();
    let client = redis.client().await;
    let (mutex, (proxy, away)) = (client.mutex(NAME), redis.proxied_client().await);
    let guard = hold(&mutex).await;
    let first = redis.enqueue(&away.mutex(NAME)).await;
    let (second, third) = (redis.enqueue(&mutex).await, redis.enqueue(&mutex).await);
    disconnect(&redis, &proxy).await;
    let (seconds, micros): (u64, u64) = redis.query(&["TIME"]);

    guard.release().await.unwrap();

    // A token is the server's time, and the turn counts in whole ms.
    let guard = granted(second).await;
    assert!(guard.fencing_token() + 1_000 >= seconds * 1_000_000 + micros + KEPT_TURN_MICROS);
    let status = client.status(NAME).await.unwrap();
    let is_ours = status.waiters.iter().map(|it| it.process.is_this_client);
    assert_eq!(Vec::from_iter(is_ours), [false, true]);
    assert_eq!(status.waiter_count, 2);

    proxy.restore();
    proxy.cut();
    eventually("the first to be back", || inboxes(&redis) == 2).await;
    let queue = queue(&redis).unwrap();
    let is_aside = || redis.query::<usize>(&["ZCOUNT", &queue, "9007199254740992", "+inf"]) > 0;
    eventually("the first to ask again", || !is_aside()).await;
    guard.release().await.unwrap();

    let guard = granted(first).await;
    assert!(!third.is_finished());
    guard.release().await.unwrap();
    granted(third).await.release().await.unwrap();
    redis.emptied().await;
}

#[tokio::test]
async fn a_release_finds_the_one_living_waiter_among_a_dead_clients() {
    assert_found_before(&[5]).await;
}

/// Each has one of the places that a release tries first.
#[tokio::test]
async fn it_does_so_after_four_dead_clients_have_not_heard() {
    assert_found_before(&[700, 250, 1, 1]).await;
}

/// The living waiter has 300 of the first dead client's ahead of it, and these of each `behind` it.
async fn assert_found_before(behind: &[usize]) {
    let redis = Redis::start();
    let (mutex, proxy) = (redis.client().await.mutex(NAME), redis.proxy());
    let guard = hold(&mutex).await;
    let wait = async |client: &Client, count| {
        let ahead = waiters(&redis);
        for mutex in vec![client.mutex(NAME); count] {
            tokio::spawn(async move { mutex.lock().await });
        }
        redis.queued(ahead + count).await;
    };
    let mut doomed = Vec::new();
    for _ in behind {
        doomed.push(connect(&proxy.url()).await);
    }
    wait(&doomed[0], 300).await;
    let next = redis.enqueue(&mutex).await;
    for (client, &count) in doomed.iter().zip(behind) {
        wait(client, count).await;
    }
    disconnect(&redis, &proxy).await;
    eventually("every dead inbox to close", || inboxes(&redis) == 1).await;
    let told = listen_for_checks(&redis);

    guard.release().await.unwrap();

    assert!(told.await.unwrap(), "it was left to its next renewal");
    granted(next).await.release().await.unwrap();
}

#[tokio::test]
async fn no_turn_is_kept_beyond_the_lease_of_the_waiter_that_it_is_kept_for() {
    let redis = Redis::start();
    let guard = hold(&redis.client().await.mutex(NAME)).await;
    let (proxy, doomed) = redis.proxied_client().await;
    let _dead = redis.enqueue(&doomed.mutex(NAME).ttl(ms(600))).await;
    disconnect(&redis, &proxy).await;

    guard.release().await.unwrap();

    assert_eq!(queue(&redis), None);
}

/// Says whether the next script that publishes sends a message to the one client that listens.
fn listen_for_checks(redis: &Redis) -> JoinHandle<bool> {
    let inbox = redis.channels().pop().unwrap();
    let mut connection = redis.connection();
    redis::cmd("MONITOR").exec(&mut connection).unwrap();
    tokio::task::spawn_blocking(move || {
        let lines = std::iter::from_fn(|| match connection.recv_response() {
            Ok(redis::Value::SimpleString(line)) => Some(line),
            _ => None,
        });
        let is_check = |line: &String| line.contains("\"PUBLISH\"") && line.contains("\"check ");
        let script = lines.skip_while(|it| !is_check(it));
        let mut checks = script
            .take_while(|it| it.contains(" lua] "))
            .filter(is_check);
        checks.any(|line| line.contains(&inbox))
    })
}

/// Starts a waiter on any deployment, and returns once it is in line.
async fn enqueue(client: &Client, name: &str) -> JoinHandle<Result<LockGuard, Error>> {
    let count = async || client.status(name).await.unwrap().waiter_count;
    let (ahead, mutex) = (count().await, client.mutex(name));
    let waiter = tokio::spawn(async move { mutex.lock().await });
    promptly("a new waiter", async { while count().await == ahead {} }).await;
    waiter
}

/// Asserts that a release itself gives the lock to the first waiter.
async fn assert_handed_to(first: &Client, other: &Client, name: &str, meanwhile: impl AsyncFn()) {
    let guard = hold(&other.mutex(name)).await;
    let ahead = enqueue(first, name).await;
    let behind = enqueue(other, name).await;
    meanwhile().await;

    guard.release().await.unwrap();

    let status = first.status(name).await.unwrap();
    let holder = status.holders.first().and_then(|it| it.process.as_ref());
    assert!(holder.is_some_and(|it| it.is_this_client), "{status:?}");
    granted(ahead).await.release().await.unwrap();
    granted(behind).await.release().await.unwrap();
}

#[tokio::test]
async fn a_waiter_that_may_not_subscribe_keeps_its_place() {
    let redis = Redis::start();
    let polling = connect(&redis.user("app", "secret", "~* &* +@all -subscribe")).await;
    assert_handed_to(&polling, &redis.client().await, NAME, async || {}).await;
}

#[tokio::test]
async fn a_user_who_may_not_publish_still_serves_the_line() {
    let redis = Redis::start();
    let client = connect(&redis.user("app", "secret", "~* &* +@all -publish -pubsub")).await;
    let mutex = client.mutex(NAME).ttl(LONG_TTL);
    let _held = hold(&mutex).await;
    let _waiter = redis.enqueue(&mutex).await;
    redis.delete(NAME);

    // This try hands the lock to the waiter, and cannot tell it so.
    let other = connect(&redis.user("other", "secret", "~* &* +@all -publish")).await;
    assert!(is_busy(&other.mutex(NAME)).await);

    assert!(redis.exists(NAME));
}

#[tokio::test]
async fn a_waiter_that_loses_its_subscription_and_polls_keeps_its_place() {
    let redis = Redis::start();
    let polling = connect(&redis.user("app", "secret", "~* &* +@all")).await;
    assert_handed_to(&polling, &redis.client().await, NAME, async || {
        redis.run(&["ACL", "SETUSER", "app", "-subscribe"]);
        redis.run(&["CLIENT", "KILL", "USER", "app", "TYPE", "pubsub"]);
        let calls = redis.script_calls();
        eventually("it to poll", || redis.script_calls() > calls + 10).await;
    })
    .await;
}

#[tokio::test]
async fn a_waiter_that_listens_on_another_node_of_a_cluster_keeps_its_place() {
    let cluster = Cluster::start().unwrap();
    let (first, other) = (connect(&cluster.url()).await, connect(&cluster.url()).await);
    // A client listens on one node, so at least one of these is elsewhere.
    let names = ["a", "b"];
    let [a, b] = names.map(|name| cluster.primary_of(name).unwrap());
    assert_ne!(a, b);
    for name in names {
        assert_handed_to(&first, &other, name, async || {}).await;
    }
}

#[tokio::test]
async fn a_grant_that_was_announced_is_not_shortened_when_its_connection_closes() {
    let redis = Redis::start();
    let (mutex, (proxy, away)) = (
        redis.client().await.mutex(NAME),
        redis.proxied_client().await,
    );
    let guard = hold(&mutex).await;
    // With this TTL it takes the grant as the message has it, and does not renew it first.
    let ttl = secs(10);
    let waiter = redis.enqueue(&away.mutex(NAME).ttl(ttl)).await;
    guard.release().await.unwrap();
    let guard = granted(waiter).await;
    disconnect(&redis, &proxy).await;

    assert!(is_busy(&mutex).await);
    let _rival = Kind::Mutex
        .enqueue(&redis, &redis.client().await, LONG_TTL)
        .await;

    assert!(guard.is_held());
    redis.assert_lease_ends_first(&guard, NAME, ttl / 10);
}
