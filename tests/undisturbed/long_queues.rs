//! No script does more than so much, whatever has piled up, and the rest is carried on.
//!
//! A pile is too large for the waiters' own renewals to clear it within a test's patience.

use std::convert::Infallible;

use tokio::task::JoinSet;

use crate::kind::{CACHE, KINDS, Kind, NAME, queue, waiters};
use crate::support::{LONG_TTL, Redis, connect, eventually, hold, promptly};
use crate::work::Work;

const PILE: usize = 5_000;

/// Copies the one owner in a sorted set, with 500 copies to a client and a TTL of 1 s or its own.
/// `ARGV`: how many, the ms that they have left, and whether they are `holders`, `listened` or `brief`.
const COPY: &str = "
local key, count, left, what = KEYS[1], ARGV[1] + 0, ARGV[2] + 0, ARGV[3]
local owner, score = unpack(redis.call('ZRANGE', key, -1, -1, 'WITHSCORES'))
local ttl, rest = string.match(owner, '^%d+:%x+:(%d+):(.*)$')
local ends = redis.call('TIME')[1] * 1000 + 1000 + left
for i = 1, count do
  local copy = string.format('%d:%08x%024x:%s:%s', i, i / 500, 0, what == 'brief' and 1000 or ttl, rest)
  local own, twin = score - i, -ends - (what == 'listened' and 0.25 or 0)
  if what == 'holders' then
    own, twin = ends, -1e15 - i
  end
  redis.call('ZADD', key, string.format('%.0f', own), copy, string.format('%.2f', twin), '~' .. copy)
end
if what == 'holders' then
  redis.call('ZINCRBY', key, -count, 'leasehold:1:' .. string.match(rest, '^[^:]+'))
end";

#[derive(Clone, Copy)]
enum Pile {
    /// Their leases have ended.
    Expired,
    /// Their connections have closed, and their leases are as long as any can be.
    Closed,
    /// They died before the clock was set back an hour.
    FromTheFuture,
}

fn copy(redis: &Redis, key: &str, left: &str, what: &str) {
    redis.run(&["EVAL", COPY, "1", key, &PILE.to_string(), left, what]);
}

/// Puts the pile ahead of the one waiter.
fn pile_up_waiters(redis: &Redis, pile: Pile) {
    let (left, what) = match pile {
        Pile::Expired => ("-5000", "listened"),
        Pile::Closed => ("9000", "listened"),
        Pile::FromTheFuture => ("3600000", "brief"),
    };
    copy(redis, &queue(redis).unwrap(), left, what);
}

/// Puts expired grants beside the one holder, which has one permit.
fn pile_up_holders(redis: &Redis) {
    copy(redis, NAME, "-5000", "holders");
}

async fn serve_the_one_behind(redis: &Redis, url: &str, kind: Kind, pile: Pile) {
    let held = kind.hold(&connect(url).await, LONG_TTL).await;
    let waiter = kind.enqueue(redis, &connect(url).await, LONG_TTL).await;
    pile_up_waiters(redis, pile);
    let work = Work::watch(redis);

    drop(held);

    let _held = waiter.served().await;
    work.assert_bounded(redis);
}

async fn serve_each_kind_behind(pile: Pile) {
    for kind in KINDS {
        let redis = Redis::start();
        serve_the_one_behind(&redis, &redis.url(), kind, pile).await;
    }
}

#[tokio::test]
async fn a_waiter_behind_a_pile_of_expired_ones_is_served_in_bounded_steps() {
    serve_each_kind_behind(Pile::Expired).await;
}

#[tokio::test]
async fn a_waiter_behind_a_pile_of_killed_ones_is_served_in_bounded_steps() {
    serve_each_kind_behind(Pile::Closed).await;
}

#[tokio::test]
async fn a_pile_of_dead_waiters_from_before_a_step_of_the_clock_costs_one_lease_in_all() {
    let redis = Redis::start();
    serve_the_one_behind(&redis, &redis.url(), Kind::Mutex, Pile::FromTheFuture).await;
}

#[tokio::test]
async fn piles_are_cleared_without_the_optional_rights() {
    for pile in [Pile::Expired, Pile::Closed] {
        let redis = Redis::start();
        let url = redis.user("app", "secret", "~* &* +@all -unlink -pubsub");
        serve_the_one_behind(&redis, &url, Kind::Write, pile).await;

        // Earlier servers cannot tell a script what its user may do.
        let can_ask = "return redis.acl_check_cmd ~= nil";
        if redis.query(&["EVAL", can_ask, "0"]) {
            let refusals: Vec<redis::Value> = redis.query(&["ACL", "LOG"]);
            assert!(refusals.is_empty(), "{refusals:?}");
        }
    }
}

#[tokio::test]
async fn a_pile_that_is_set_aside_is_freed_off_the_servers_main_thread() {
    let redis = Redis::start();

    serve_the_one_behind(&redis, &redis.url(), Kind::Mutex, Pile::Closed).await;

    eventually("it to be freed", || redis.stat("lazyfreed_objects") == 1).await;
}

#[tokio::test]
async fn piles_are_cleared_on_a_cluster() {
    let redis = Redis::start_cluster_node().await;
    let url = redis.url().replace("redis://", "redis+cluster://");
    serve_the_one_behind(&redis, &url, Kind::Mutex, Pile::Closed).await;
}

#[tokio::test]
async fn a_write_lock_passes_to_a_crowd_of_readers_in_bounded_steps_and_in_order() {
    const EACH: usize = 1_000;
    let redis = Redis::start();
    let writer = redis.client().await.rwlock(NAME).write().await.unwrap();
    let mut readers = JoinSet::new();
    for arrival in 0..3 {
        let lock = redis.client().await.rwlock(NAME);
        for _ in 0..EACH {
            let lock = lock.clone();
            readers.spawn(async move { (arrival, lock.read().await.unwrap()) });
        }
        redis.queued(EACH * (arrival + 1)).await;
    }
    let work = Work::watch(&redis);

    writer.release().await.unwrap();

    let mut guards = promptly("every reader", readers.join_all()).await;
    work.assert_bounded(&redis);
    guards.sort_by_key(|(_, guard)| guard.fencing_token());
    assert!(guards.is_sorted_by_key(|(arrival, _)| *arrival));
    assert!(guards.iter().all(|(_, guard)| guard.is_held()));
}

#[tokio::test]
async fn a_writer_waits_only_for_the_living_among_a_pile_of_readers() {
    for rules in ["~* &* +@all", "~* &* +@all -unlink"] {
        let redis = Redis::start();
        let client = connect(&redis.user("app", "secret", rules)).await;
        let reader = client.rwlock(NAME).read().await.unwrap();
        let writer = Kind::Write.enqueue(&redis, &client, LONG_TTL).await;
        pile_up_holders(&redis);
        let work = Work::watch(&redis);
        assert_eq!(client.status(NAME).await.unwrap().holder_count, 1);

        reader.release().await.unwrap();

        drop(writer.served().await);
        work.assert_bounded(&redis);
        redis.emptied().await;
    }
}

#[tokio::test]
async fn one_try_finds_exactly_the_permits_that_a_pile_of_expired_holders_has_left() {
    const LIMIT: u32 = PILE as u32 + 1;
    for (wanted, is_free) in [(LIMIT - 1, true), (LIMIT, false)] {
        let redis = Redis::start();
        let semaphore = redis.client().await.semaphore(NAME, LIMIT);
        let _living = semaphore.acquire().await.unwrap();
        pile_up_holders(&redis);
        let work = Work::watch(&redis);

        let permits = semaphore.try_acquire_many(wanted).await.unwrap();

        assert_eq!(permits.is_some(), is_free);
        work.assert_bounded(&redis);
    }
}

#[tokio::test]
async fn a_try_does_not_pass_a_living_waiter_that_a_pile_of_dead_ones_hides() {
    let redis = Redis::start();
    let mutex = redis.client().await.mutex(NAME);
    let guard = hold(&mutex).await;
    let (proxy, client) = redis.proxied_client().await;
    let _waiter = Kind::Mutex.enqueue(&redis, &client, LONG_TTL).await;
    // So it cannot carry the work on.
    proxy.silence();
    pile_up_waiters(&redis, Pile::Expired);

    guard.release().await.unwrap();

    assert!(mutex.try_lock().await.unwrap().is_none());
    assert!(!redis.exists(NAME) && waiters(&redis) > 1);
}

#[tokio::test]
async fn status_and_break_are_bounded_too() {
    let redis = Redis::start();
    let client = redis.client().await;
    let guard = hold(&client.mutex(NAME)).await;
    let waiter = Kind::Mutex.enqueue(&redis, &client, LONG_TTL).await;
    pile_up_waiters(&redis, Pile::Closed);
    let work = Work::watch(&redis);

    assert_eq!(client.status(NAME).await.unwrap().waiter_count, PILE + 1);
    assert!(
        client
            .break_grant(NAME, guard.fencing_token())
            .await
            .unwrap()
    );

    let _held = waiter.served().await;
    work.assert_bounded(&redis);
}

/// Has a caller wait for another's load. It would load 2 itself.
async fn wait_for_load(redis: &Redis) -> impl Future<Output = Option<u8>> + use<> {
    let cache = redis.client().await.cache::<u8>(CACHE);
    let loader = async || Ok::<_, Infallible>(Some(2));
    let caller = tokio::spawn(async move { cache.get_or_load(NAME, loader).await });
    eventually("the caller to wait", || waiters(redis) == 1).await;
    async { promptly("the value", caller).await.unwrap().unwrap() }
}

#[tokio::test]
async fn a_pile_of_callers_is_woken_in_bounded_steps_by_an_insert_or_an_invalidation() {
    for (inserted, expected) in [(Some(1), 1), (None, 2)] {
        let redis = Redis::start();
        let client = redis.client().await;
        let _load = Kind::Load.hold(&client, LONG_TTL).await;
        let caller = wait_for_load(&redis).await;
        pile_up_waiters(&redis, Pile::Closed);
        let (work, cache) = (Work::watch(&redis), client.cache::<u8>(CACHE));

        match inserted {
            Some(value) => cache.insert(NAME, &value).await.unwrap(),
            None => cache.invalidate(NAME).await.unwrap(),
        }

        assert_eq!(caller.await, Some(expected));
        work.assert_bounded(&redis);
    }
}

#[tokio::test]
async fn a_caller_that_finds_the_entry_wakes_more_of_the_pile() {
    let redis = Redis::start();
    let _load = Kind::Load.hold(&redis.client().await, LONG_TTL).await;
    let caller = wait_for_load(&redis).await;
    pile_up_waiters(&redis, Pile::Closed);

    // As a store leaves them, but with all the time that the caller needs.
    let load = redis.keys("leasehold:load:*").pop().unwrap();
    let waking = "leasehold:1:0:0:0:0:mutex:1:0::";
    let entry = format!("leasehold:cache:{}:{CACHE}:{NAME}", CACHE.len());
    redis.run(&["MSET", &load, waking, &entry, "leasehold:1:0:v:1"]);

    assert_eq!(caller.await, Some(1));
    assert!((1..PILE - 100).contains(&waiters(&redis)));
}
