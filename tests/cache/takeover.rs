//! However a load ends without a value, it is freed at once and exactly one waiter takes over.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use leasehold::{CacheError, ErrorKind};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::rig::*;
use crate::support::*;

/// Twenty callers in four other clients, that wait for a load.
struct Waiters {
    source: Source,
    calls: Vec<JoinHandle<Answer>>,
}

impl Waiters {
    async fn gather(redis: &Redis) -> Self {
        let (source, mut calls) = (Source::default(), Vec::new());
        for _ in 0..4 {
            calls.extend(source.callers(&prices(&redis.client().await), 5).await);
        }
        waiting(redis, 4).await;
        assert_eq!(source.loads(), 0);
        Self { source, calls }
    }

    /// The lease is [`LONG_TTL`], so it is not expiry that lets one in.
    async fn are_served_by_one_load(self, redis: &Redis) {
        self.source.reaches(1).await;
        self.source.give(300);
        all_get(self.calls, 300).await;
        assert_eq!(self.source.loads(), 1);
        loads_end(redis).await;
    }
}

#[tokio::test]
async fn a_loaders_error_is_shared_in_its_process_and_another_process_takes_over() {
    let redis = Redis::start();
    let cache = prices(&redis.client().await);
    let loading = Loading::start(&cache).await;
    let waiters = Waiters::gather(&redis).await;
    let followers = waiters.source.callers(&cache, 20).await;

    let Err(CacheError::Load(error)) = loading.finish(Err(SourceDown)).await else {
        panic!("expected the loader's error");
    };

    for follower in followers {
        let shared = answer(follower).await;
        assert!(matches!(shared, Err(CacheError::Load(same)) if Arc::ptr_eq(&same, &error)));
    }
    waiters.are_served_by_one_load(&redis).await;
}

#[tokio::test]
async fn an_error_is_not_cached() {
    let redis = Redis::start();
    let cache = prices(&redis.client().await);

    let failed = Loading::start(&cache).await.finish(Err(SourceDown)).await;

    assert!(matches!(failed, Err(CacheError::Load(error)) if *error == SourceDown));
    assert_eq!(
        ask(&cache.wait_timeout(Duration::ZERO), 250).await,
        Some(250)
    );
}

#[tokio::test]
async fn a_follower_with_another_error_type_loads_for_itself() {
    let redis = Redis::start();
    let cache = prices(&redis.client().await);
    let loading = Loading::start(&cache).await;
    let loader = async || Ok::<_, String>(Some(300));
    let follower = begin(async move { cache.get_or_load("tea", loader).await }).await;

    loading.finish(Err(SourceDown)).await.unwrap_err();

    assert_eq!(answer(follower).await.unwrap(), Some(300));
}

#[tokio::test]
async fn one_waiter_takes_over_from_a_loader_that_panics_or_is_dropped() {
    let redis = Redis::start();
    let cache = prices(&redis.client().await);
    for panics in [true, false] {
        let Loading { call, row } = Loading::start(&cache).await;
        let mut waiters = Waiters::gather(&redis).await;
        waiters
            .calls
            .extend(waiters.source.callers(&cache, 20).await);

        match panics {
            true => drop(row),
            false => call.abort(),
        }

        assert_eq!(call.await.unwrap_err().is_panic(), panics);
        waiters.are_served_by_one_load(&redis).await;
        redis.delete(TEA);
    }
}

#[tokio::test]
async fn a_follower_takes_over_when_no_other_process_waits() {
    let redis = Redis::start();
    let (cache, source) = (prices(&redis.client().await), Source::default());
    let loading = Loading::start(&cache).await;
    let calls = source.callers(&cache, 20).await;

    loading.call.abort();

    Waiters { source, calls }
        .are_served_by_one_load(&redis)
        .await;
}

#[tokio::test]
async fn one_waiter_takes_over_from_a_loader_that_stores_nothing() {
    let redis = Redis::start();
    let loading = Loading::start(&prices(&redis.client().await).ttl(Duration::ZERO)).await;
    let waiters = Waiters::gather(&redis).await;

    assert_eq!(loading.finish(Ok(Some(250))).await.unwrap(), Some(250));

    waiters.are_served_by_one_load(&redis).await;
}

#[tokio::test]
async fn a_value_that_cannot_be_encoded_fails_its_process_once_and_another_takes_over() {
    let redis = Redis::start();
    // JSON has no keys that are pairs.
    let grids = redis
        .client()
        .await
        .cache::<HashMap<(u8, u8), u8>>("prices");
    let (finish, finished) = oneshot::channel();
    let (cache, grid) = (grids.clone(), HashMap::from([((0, 0), 0)]));
    let loader = async move || finished.await.map(|()| Some(grid));
    let leader = begin(async move { cache.get_or_load("tea", loader).await }).await;
    eventually("the claim", || redis.leftovers().len() == 1).await;
    let waiters = Waiters::gather(&redis).await;
    let loader = async || Err(SourceDown);
    let follower = begin(async move { grids.get_or_load("tea", loader).await }).await;

    finish.send(()).unwrap();

    assert_cache_fails(answer(leader).await, ErrorKind::InvalidInput);
    assert_cache_fails(answer(follower).await, ErrorKind::InvalidInput);
    waiters.are_served_by_one_load(&redis).await;
}

#[tokio::test]
async fn a_call_that_is_dropped_at_any_await_leaves_the_key_loadable() {
    let redis = Redis::start();
    let cache = prices(&redis.client().await);
    let other = prices(&redis.client().await);

    for point in 0.. {
        let loader = async || {
            tokio::task::yield_now().await;
            finds(250).await
        };
        let ended = cancel_at(point, cache.get_or_load("tea", loader)).await;

        assert_eq!(ask(&other, 250).await, Some(250));
        assert_eq!(ask(&cache, 250).await, Some(250));
        loads_end(&redis).await;
        redis.delete(TEA);
        if ended.is_some() {
            return assert!(point > 3, "only {point} points were tried");
        }
    }
}

#[tokio::test]
async fn a_waiter_that_is_dropped_leaves_its_place_to_a_follower() {
    let redis = Redis::start();
    let loading = Loading::start(&prices(&redis.client().await)).await;
    let (cache, source) = (prices(&redis.client().await), Source::default());
    let first = source.callers(&cache, 1).await.remove(0);
    waiting(&redis, 1).await;
    let followers = source.callers(&cache, 5).await;

    first.abort();
    first.await.unwrap_err();
    loading.finish(Ok(Some(250))).await.unwrap();

    all_get(followers, 250).await;
    loads_end(&redis).await;
}
