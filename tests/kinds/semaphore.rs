use std::cell::Cell;

use futures_util::future::join_all;
use leasehold::testing::Program;
use leasehold::{Client, Error, ErrorKind, LockGuard, Semaphore};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::support::*;
use crate::{admitted, enqueue};

async fn enqueue_for(
    redis: &Redis,
    pool: &Semaphore,
    count: u32,
) -> JoinHandle<Result<LockGuard, Error>> {
    let pool = pool.clone();
    enqueue(redis, async move { pool.acquire_many(count).await }).await
}

#[tokio::test]
async fn each_permit_can_be_taken_once_and_comes_back_alone() {
    let redis = Redis::start();
    let pool = redis.client().await.semaphore("exports", 3);

    let first = pool.acquire().await.unwrap();
    let _second = pool.try_acquire().await.unwrap().expect("a permit");
    let _third = pool.acquire_timeout(PATIENCE).await.unwrap();
    assert!(pool.try_acquire().await.unwrap().is_none());

    first.release().await.unwrap();
    assert!(pool.try_acquire_many(2).await.unwrap().is_none());
    assert!(pool.try_acquire().await.unwrap().is_some());
}

#[tokio::test]
async fn the_permit_of_a_killed_holder_goes_to_exactly_one_waiter() {
    let holder = Program::new(async |[url]| {
        let pool = Client::connect(url).await?.semaphore("exports", 3);
        let _guard = pool.ttl(SHORT_TTL).acquire().await?;
        println!("holding");
        std::future::pending().await
    });
    let redis = Redis::start();
    let mut holders = [(); 3].map(|()| holder.spawn([&redis.url()]).unwrap());
    for holder in &mut holders {
        holder.wait_for("holding").unwrap();
    }
    let pool = redis.client().await.semaphore("exports", 3);
    let mut first = enqueue_for(&redis, &pool, 1).await;
    let second = enqueue_for(&redis, &pool, 1).await;
    stays_pending("the first waiter", SHORT_TTL * 3, &mut first).await;

    holders[1].kill().unwrap();

    let (_permit, took) = timed(admitted(first)).await;
    assert!(took < SHORT_TTL + STALL, "{took:?}");
    stays_pending("the second waiter", SHORT_TTL, second).await;
}

#[tokio::test]
async fn a_waiter_for_many_holds_none_and_is_not_overtaken() {
    let redis = Redis::start();
    let pool = redis.client().await.semaphore("exports", 3);
    let (one, another) = (pool.acquire().await.unwrap(), pool.acquire().await.unwrap());
    let big = enqueue_for(&redis, &pool, 3).await;

    assert!(pool.try_acquire().await.unwrap().is_none());
    let small = enqueue_for(&redis, &pool, 1).await;
    one.release().await.unwrap();
    assert_eq!(redis.waiters(), 2);

    another.release().await.unwrap();
    let all = admitted(big).await;
    assert_eq!(redis.waiters(), 1);
    drop(all);
    assert!(admitted(small).await.is_held());
}

#[tokio::test]
async fn a_wait_for_many_that_times_out_takes_nothing() {
    let redis = Redis::start();
    let pool = redis.client().await.semaphore("exports", 3);
    let _one = pool.acquire().await.unwrap();

    assert_fails(
        pool.acquire_many_timeout(3, STALL).await,
        ErrorKind::Timeout,
    );

    assert!(pool.try_acquire_many(2).await.unwrap().is_some());
}

#[tokio::test]
async fn one_release_admits_every_waiter_that_then_fits() {
    let redis = Redis::start();
    let pool = redis.client().await.semaphore("exports", 4);
    let all = pool.acquire_many(4).await.unwrap();
    let mut waiters = Vec::new();
    for count in [1, 2, 2, 1] {
        waiters.push(enqueue_for(&redis, &pool, count).await);
    }

    all.release().await.unwrap();

    assert_eq!(redis.waiters(), 2);
    let _front = join_all(waiters.drain(..2).map(admitted)).await;
    assert_eq!(redis.waiters(), 2);
}

#[tokio::test]
async fn another_permit_count_is_a_conflict_only_while_the_name_is_in_use() {
    let redis = Redis::start();
    let client = redis.client().await;
    let permit = client.semaphore("exports", 3).acquire().await.unwrap();
    let larger = client.semaphore("exports", 30);

    let refused = promptly("an answer", larger.acquire()).await;
    let message = assert_fails(refused, ErrorKind::Conflict).to_string();
    assert!(message.contains("semaphore of 3 permits"), "{message}");

    permit.release().await.unwrap();
    assert!(larger.try_acquire_many(30).await.unwrap().is_some());
}

#[tokio::test]
async fn the_largest_semaphore_counts_exactly() {
    let redis = Redis::start();
    let pool = redis.client().await.semaphore("bytes", u32::MAX);

    let _most = pool.acquire_many(u32::MAX - 1).await.unwrap();

    assert!(pool.try_acquire_many(2).await.unwrap().is_none());
    let _last = pool.try_acquire().await.unwrap().expect("one is left");
    assert!(pool.try_acquire().await.unwrap().is_none());
}

#[tokio::test]
async fn holders_never_have_more_than_the_permits() {
    let redis = Redis::start();
    let clients = [redis.client().await, redis.client().await];
    let taken = &Cell::new(0);

    join_all((0..8).map(async |task| {
        let pool = clients[task as usize % 2].semaphore("exports", 4);
        for round in 0..20 {
            let count = 1 + (task + round) % 3;
            let guard = promptly("a turn", pool.acquire_many(count)).await.unwrap();
            taken.set(taken.get() + count);
            assert!(taken.get() <= 4);
            sleep(ms(1)).await;
            taken.set(taken.get() - count);
            guard.release().await.unwrap();
        }
    }))
    .await;

    assert_eq!(redis.leftovers(), [""; 0]);
}

#[tokio::test]
async fn many_dead_waiters_delay_the_living_by_one_lease_in_all() {
    let redis = Redis::start();
    let pool = redis.client().await.semaphore("exports", 2);
    let all = pool.acquire_many(2).await.unwrap();
    let (proxy, doomed) = redis.proxied_client().await;
    let doomed = doomed.semaphore("exports", 2).ttl(SHORT_TTL);
    for waiter in 0..20 {
        enqueue_for(&redis, &doomed, 1 + waiter % 2).await;
    }
    let living = enqueue_for(&redis, &pool, 2).await;

    proxy.silence();
    all.release().await.unwrap();

    assert!(admitted(living).await.is_held());
}
