use std::cell::Cell;

use futures_util::future::join_all;
use leasehold::testing::Program;
use leasehold::{Client, Error, ErrorKind, LockGuard, LossReason, RwLock};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::support::*;
use crate::{admitted, enqueue};

type Waiter = JoinHandle<Result<LockGuard, Error>>;

async fn enqueue_reader(redis: &Redis, lock: &RwLock) -> Waiter {
    let lock = lock.clone();
    enqueue(redis, async move { lock.read().await }).await
}

async fn enqueue_writer(redis: &Redis, lock: &RwLock) -> Waiter {
    let lock = lock.clone();
    enqueue(redis, async move { lock.write().await }).await
}

async fn readers(lock: &RwLock, count: usize) -> Vec<LockGuard> {
    let guards = promptly("readers", join_all((0..count).map(|_| lock.read()))).await;
    guards.into_iter().map(Result::unwrap).collect()
}

#[tokio::test]
async fn readers_share_and_a_writer_is_alone() {
    let redis = Redis::start();
    let a = redis.client().await.rwlock("index");
    let b = redis.client().await.rwlock("index");

    let (first, second) = (a.read().await.unwrap(), b.read().await.unwrap());
    assert!(b.try_write().await.unwrap().is_none());
    first.release().await.unwrap();
    assert!(a.try_write().await.unwrap().is_none());
    second.release().await.unwrap();

    let _writing = a.try_write().await.unwrap().expect("free");
    assert!(b.try_read().await.unwrap().is_none());
    assert!(b.try_write().await.unwrap().is_none());
}

#[tokio::test]
async fn twenty_readers_are_all_renewed_and_the_writer_enters_after_the_last() {
    let redis = Redis::start();
    let lock = redis.client().await.rwlock("index").ttl(SHORT_TTL);
    let mut reading = readers(&lock, 20).await;
    let writer = enqueue_writer(&redis, &redis.client().await.rwlock("index")).await;

    sleep(SHORT_TTL * 3).await;

    while let Some(reader) = reading.pop() {
        assert_eq!(redis.waiters(), 1);
        reader.release().await.unwrap();
    }
    assert_eq!(redis.waiters(), 0);
    assert!(admitted(writer).await.is_held());
}

#[tokio::test]
async fn a_dead_reader_expires_while_a_live_one_renews() {
    let reader = Program::new(async |[url]| {
        let lock = Client::connect(url).await?.rwlock("index").ttl(SHORT_TTL);
        let _guard = lock.read().await?;
        println!("reading");
        std::future::pending().await
    });
    let redis = Redis::start();
    let lock = redis.client().await.rwlock("index").ttl(SHORT_TTL);
    let alive = lock.read().await.unwrap();
    let mut dead = reader.spawn([&redis.url()]).unwrap();
    dead.wait_for("reading").unwrap();

    dead.kill().unwrap();
    sleep(SHORT_TTL + ms(10)).await;

    assert!(lock.try_write().await.unwrap().is_none());
    alive.release().await.unwrap();
    assert!(lock.try_write().await.unwrap().is_some());
}

#[tokio::test]
async fn a_reader_with_a_short_ttl_does_not_cut_anothers_lease_short() {
    let redis = Redis::start();
    let lock = redis.client().await.rwlock("index");
    let long = lock.read().await.unwrap();

    let short = lock.clone().ttl(SHORT_TTL).read().await.unwrap();
    redis.assert_lease_ends_first(&long, "index", secs(1));
    renewed(&short).await;
    redis.assert_lease_ends_first(&long, "index", secs(1));

    long.release().await.unwrap();
    assert!(redis.pttl("index") <= SHORT_TTL.as_millis() as i64);
    short.release().await.unwrap();
}

#[tokio::test]
async fn arrival_order_holds_and_neighbouring_readers_enter_together() {
    let redis = Redis::start();
    let lock = redis.client().await.rwlock("index");
    let other = redis.client().await.rwlock("index");
    let writing = lock.write().await.unwrap();
    let mut front = Vec::new();
    for _ in 0..10 {
        front.push(enqueue_reader(&redis, &other).await);
    }
    let middle = enqueue_writer(&redis, &lock).await;
    let back = enqueue_reader(&redis, &other).await;

    writing.release().await.unwrap();
    assert_eq!(redis.waiters(), 2);
    let front = join_all(front.into_iter().map(admitted)).await;

    drop(front);
    let middle = admitted(middle).await;
    assert_eq!(redis.waiters(), 1);
    drop(middle);
    assert!(admitted(back).await.is_held());
}

#[tokio::test]
async fn a_waiting_writer_holds_back_new_readers_until_it_gives_up() {
    let redis = Redis::start();
    let lock = redis.client().await.rwlock("index");
    let _reading = lock.read().await.unwrap();
    let writer = enqueue_writer(&redis, &lock).await;

    assert!(lock.try_read().await.unwrap().is_none());
    let late = enqueue_reader(&redis, &lock).await;

    writer.abort();
    assert!(admitted(late).await.is_held());
}

#[tokio::test]
async fn a_dead_writer_holds_back_readers_for_no_more_than_its_waiting_lease() {
    let redis = Redis::start();
    let lock = redis.client().await.rwlock("index");
    let _reading = lock.read().await.unwrap();
    let (proxy, doomed) = redis.proxied_client().await;
    let _writer = enqueue_writer(&redis, &doomed.rwlock("index").ttl(secs(1))).await;

    proxy.silence();
    let (late, took) = timed(lock.read()).await;

    assert!(late.unwrap().is_held());
    // Its own first renewal would come only after 3.3 s.
    assert!(took < secs(1) + STALL, "{took:?}");
}

#[tokio::test]
async fn a_downgrade_lets_in_the_readers_at_the_front_but_no_writer() {
    let redis = Redis::start();
    let lock = redis.client().await.rwlock("index");
    let writing = lock.write().await.unwrap();
    let write_lease = writing.lease();
    let reader = enqueue_reader(&redis, &lock).await;
    let writer = enqueue_writer(&redis, &lock).await;

    let reading = lock.downgrade(writing).await.unwrap();

    assert_eq!(write_lease.lost().await, LossReason::Released);
    admitted(reader).await.release().await.unwrap();
    assert_eq!(redis.waiters(), 1);
    reading.release().await.unwrap();
    assert!(admitted(writer).await.fencing_token() > write_lease.fencing_token());
}

#[tokio::test]
async fn a_downgraded_lock_is_kept_from_the_writer_that_was_first_in_line() {
    let redis = Redis::start();
    let lock = redis.client().await.rwlock("index").ttl(SHORT_TTL);
    let writing = lock.write().await.unwrap();
    let mut writer = enqueue_writer(&redis, &lock).await;

    let reading = lock.downgrade(writing).await.unwrap();

    stays_pending("the writer", SHORT_TTL * 3, &mut writer).await;
    reading.release().await.unwrap();
    assert!(admitted(writer).await.is_held());
}

#[tokio::test]
async fn a_downgrade_whose_reply_is_lost_leaves_one_reader() {
    let redis = Redis::start();
    let (proxy, client) = redis.proxied_client().await;
    let lock = client.rwlock("index");
    let writing = lock.write().await.unwrap();

    proxy.drop_next_reply();
    let reading = lock.downgrade(writing).await.unwrap();

    assert!(lock.try_write().await.unwrap().is_none());
    reading.release().await.unwrap();
    assert_eq!(redis.leftovers(), [""; 0]);
}

#[tokio::test]
async fn a_downgrade_dropped_at_any_await_leaves_neither_lock() {
    let redis = Redis::start();
    let lock = redis.client().await.rwlock("index");

    for point in 0.. {
        let writing = lock.try_write().await.unwrap().expect("left free");
        if let Some(reading) = cancel_at(point, lock.downgrade(writing)).await {
            assert!(point > 0 && reading.unwrap().is_held());
            break;
        }
    }

    redis.emptied().await;
}

#[tokio::test]
async fn a_write_lock_that_has_gone_to_another_cannot_be_downgraded() {
    let redis = Redis::start();
    let lock = redis.client().await.rwlock("index");
    let stale = lock.write().await.unwrap();
    redis.delete("index");
    let successor = lock.write().await.unwrap();

    assert_lost(lock.downgrade(stale).await, LossReason::Vanished);

    successor.release().await.unwrap();
    assert_eq!(redis.leftovers(), [""; 0]);
}

#[tokio::test]
async fn only_a_write_guard_of_the_same_lock_can_be_downgraded() {
    let redis = Redis::start();
    let client = redis.client().await;
    let lock = client.rwlock("index");

    for guard in [
        lock.read().await,
        client.rwlock("other").write().await,
        client.mutex("plain").lock().await,
    ] {
        let refused = lock.downgrade(guard.unwrap()).await;
        assert_fails(refused, ErrorKind::InvalidInput);
    }

    redis.emptied().await;
}

#[tokio::test]
async fn a_writer_is_never_beside_anyone_and_its_tokens_rise() {
    let redis = Redis::start();
    let clients = [redis.client().await, redis.client().await];
    let (inside, last_token) = (&Cell::new(0), &Cell::new(0));

    join_all((0..8).map(async |task| {
        let lock = clients[task % 2].rwlock("index");
        for round in 0..20 {
            let mut guard;
            if (task + round) % 3 == 0 {
                guard = promptly("a turn", lock.write()).await.unwrap();
                assert_eq!(inside.replace(-1), 0);
                assert!(last_token.replace(guard.fencing_token()) < guard.fencing_token());
                sleep(ms(1)).await;
                assert_eq!(inside.replace(1), -1);
                guard = lock.downgrade(guard).await.unwrap();
            } else {
                guard = promptly("a turn", lock.read()).await.unwrap();
                assert!(inside.replace(inside.get() + 1) >= 0);
            }
            sleep(ms(1)).await;
            assert!(inside.replace(inside.get() - 1) > 0);
            guard.release().await.unwrap();
        }
    }))
    .await;

    assert_eq!(redis.leftovers(), [""; 0]);
}

/// The commands that scripts run on the server while `work` goes on, for each script.
async fn commands_for_each_script(redis: &Redis, work: impl Future) -> u64 {
    redis.run(&["CONFIG", "RESETSTAT"]);
    work.await;
    redis.stat("total_commands_processed") / redis.script_calls()
}

#[tokio::test]
async fn a_grant_and_a_renewal_do_not_visit_the_other_readers() {
    let redis = Redis::start();
    let lock = redis.client().await.rwlock("index");
    let _crowd = readers(&lock, 1000).await;

    let commands = commands_for_each_script(&redis, async {
        let one = lock.clone().ttl(SHORT_TTL).read().await.unwrap();
        renewed(&one).await;
        one.release().await.unwrap();
    });

    assert!(commands.await < 25);
}
