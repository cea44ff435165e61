//! Synchronous callers, with no runtime of their own.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::thread;

use leasehold::{CacheError, ErrorKind, LossReason, block_on};

use crate::support::{Redis, SHORT_TTL, assert_fails, assert_lost, builder, ms};

#[test]
fn every_kind_is_taken_and_released_with_no_runtime() {
    let redis = Redis::start();
    let client = block_on(builder(&redis.url()).connect()).unwrap();
    let (rwlock, owner) = (client.rwlock("rw"), client.owner());

    let written = block_on(rwlock.write()).unwrap();
    let guards = [
        block_on(client.mutex("mutex").lock()),
        block_on(rwlock.downgrade(written)),
        block_on(client.semaphore("permits", 3).acquire_many(2)),
        block_on(client.redisson_lock("java").lock()),
        block_on(owner.mutex("nested").lock()),
        block_on(owner.mutex("nested").lock()),
    ];
    let pair = block_on(client.multi_lock(["x", "y"]).lock()).unwrap();
    assert_eq!(redis.leftovers().len(), 7);

    for guard in guards {
        block_on(guard.unwrap().release()).unwrap();
    }
    block_on(pair.release()).unwrap();
    block_on(client.shutdown());
    assert_eq!(redis.leftovers(), Vec::<String>::new());
}

#[test]
fn threads_exclude_each_other() {
    let redis = Redis::start();
    let client = block_on(builder(&redis.url()).connect()).unwrap();
    let counter = AtomicU32::new(0);

    thread::scope(|threads| {
        for _ in 0..20 {
            threads.spawn(|| {
                let _guard = block_on(client.mutex("counter").lock()).unwrap();
                let seen = counter.load(SeqCst);
                thread::sleep(ms(2));
                counter.store(seen + 1, SeqCst);
            });
        }
    });

    assert_eq!(counter.into_inner(), 20);
}

#[test]
fn deadlines_and_loss_need_no_runtime() {
    let redis = Redis::start();
    let client = block_on(builder(&redis.url()).connect()).unwrap();
    let mutex = client.mutex("job").max_hold(ms(300)).grace(ms(100));

    let guard = block_on(mutex.lock()).unwrap();
    assert_fails(block_on(mutex.lock_timeout(SHORT_TTL)), ErrorKind::Timeout);
    assert_eq!(block_on(guard.lost()), LossReason::MaxHold);
    drop(guard);

    let hung = mutex.run(|_| std::future::pending::<()>());
    assert_lost(block_on(hung), LossReason::MaxHold);
}

#[tokio::test]
async fn a_lock_is_kept_inside_spawn_blocking() {
    let redis = Redis::start();
    let mutex = redis.client().await.mutex("job").ttl(SHORT_TTL);

    let load = tokio::task::spawn_blocking(move || {
        let guard = block_on(mutex.lock())?;
        thread::sleep(SHORT_TTL * 3 / 2);
        block_on(guard.release())
    });

    load.await.unwrap().unwrap();
}

#[tokio::test]
async fn blocking_by_mistake_in_a_task_does_not_hang() {
    let redis = Redis::start();
    let mutex = redis.client().await.mutex("job");

    // More rounds than tokio lets a task make before it must yield.
    for _ in 0..200 {
        block_on(block_on(mutex.lock()).unwrap().release()).unwrap();
    }
}

#[test]
fn a_caches_timeouts_need_no_runtime() {
    let redis = Redis::start();
    let client = block_on(builder(&redis.url()).connect()).unwrap();
    let cache = client.cache::<u32>("prices").load_timeout(ms(50));

    let hung = cache.get_or_load("tea", std::future::pending::<Result<_, ()>>);

    let is_timeout =
        |error| matches!(error, CacheError::Cache(e) if e.kind() == ErrorKind::Timeout);
    assert!(block_on(hung).is_err_and(is_timeout));
}
