//! Limits on a load, and on the wait for another's.

use std::time::Duration;

use leasehold::ErrorKind;

use crate::rig::*;
use crate::support::*;

#[tokio::test]
async fn a_hung_loader_is_cancelled_and_another_client_gets_a_value() {
    let redis = Redis::start();
    let limited = prices(&redis.client().await).load_timeout(secs(2));
    let other = prices(&redis.client().await);

    let (hung, took) = timed(async {
        let hung = Loading::start(&limited).await;
        assert_eq!(ask(&other, 300).await, Some(300));
        hung
    })
    .await;

    assert_took(took, secs(2));
    let error = assert_cache_fails(answer(hung.call).await, ErrorKind::Timeout);
    assert!(error.to_string().contains("load_timeout"), "{error}");
    assert!(hung.row.is_closed(), "the loader was not dropped");
    loads_end(&redis).await;
}

#[tokio::test]
async fn a_loader_that_blocks_its_thread_past_the_limit_is_no_longer_renewed() {
    let redis = Redis::start();
    let limited = prices(&redis.client().await).lease_ttl(SHORT_TTL);
    let limited = limited.load_timeout(ms(100));

    let loader = async || {
        let (limit, load) = (std::time::Instant::now() + PATIENCE, "leasehold:load:*");
        while !redis.keys(load).is_empty() {
            assert!(std::time::Instant::now() < limit, "the load is still held");
            std::thread::sleep(ms(50));
        }
        finds(250).await
    };

    assert_eq!(limited.get_or_load("tea", loader).await.unwrap(), Some(250));
    assert!(!redis.exists(TEA));
}

#[tokio::test]
async fn time_that_a_loader_blocks_before_its_first_await_counts_towards_the_limit() {
    let redis = Redis::start();
    let limited = prices(&redis.client().await).load_timeout(secs(2));

    let loader = async || {
        std::thread::sleep(secs(2));
        tokio::time::sleep(ms(1800)).await;
        finds(250).await
    };

    let result = limited.get_or_load("tea", loader).await;
    assert_cache_fails(result, ErrorKind::Timeout);
}

#[tokio::test]
async fn a_waiter_gives_up_in_the_loaders_process_or_another_and_the_load_goes_on() {
    let redis = Redis::start();
    let cache = prices(&redis.client().await);
    let loading = Loading::start(&cache).await;

    for cache in [cache.clone(), prices(&redis.client().await)] {
        for limit in [Duration::ZERO, ms(300)] {
            let impatient = cache.clone().wait_timeout(limit);
            let (result, took) = timed(impatient.get_or_load("tea", unused)).await;
            let error = assert_cache_fails(result, ErrorKind::Timeout);
            assert!(error.to_string().contains("wait_timeout"), "{error}");
            assert_took(took, limit);
        }
    }

    waiting(&redis, 0).await;
    loading.finish(Ok(Some(250))).await.unwrap();
    assert_eq!(cache.get("tea").await.unwrap(), Some(250));
}

#[tokio::test]
async fn a_patient_caller_outlasts_the_impatient_one_that_it_follows() {
    let redis = Redis::start();
    let loading = Loading::start(&prices(&redis.client().await)).await;
    let (cache, source) = (prices(&redis.client().await), Source::default());
    let impatient = cache.clone().wait_timeout(SHORT_TTL);
    let impatient = source.callers(&impatient, 1).await.remove(0);
    waiting(&redis, 1).await;
    let patient = source.callers(&cache, 3).await;

    assert_cache_fails(answer(impatient).await, ErrorKind::Timeout);
    loading.finish(Ok(Some(250))).await.unwrap();

    all_get(patient, 250).await;
}

#[tokio::test]
async fn the_wait_timeout_does_not_limit_a_callers_own_load() {
    let redis = Redis::start();
    let mut loading = Loading::start(&prices(&redis.client().await).wait_timeout(ms(1))).await;

    stays_pending("the call", ms(100), &mut loading.call).await;

    assert_eq!(loading.finish(Ok(Some(250))).await.unwrap(), Some(250));
}

#[tokio::test]
async fn get_neither_loads_nor_waits_for_a_load() {
    let redis = Redis::start();
    let cache = prices(&redis.client().await);
    let _loading = Loading::start(&cache).await;

    assert_eq!(promptly("get", cache.get("tea")).await.unwrap(), None);
}

#[tokio::test]
async fn the_longest_timeouts_mean_no_limit() {
    let redis = Redis::start();
    let unlimited = async || {
        let cache = prices(&redis.client().await);
        cache
            .load_timeout(Duration::MAX)
            .wait_timeout(Duration::MAX)
    };
    let loading = Loading::start(&unlimited().await).await;
    let waiters = Source::default().callers(&unlimited().await, 2).await;
    waiting(&redis, 1).await;

    loading.finish(Ok(Some(250))).await.unwrap();

    all_get(waiters, 250).await;
}
