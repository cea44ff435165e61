//! A hot key is served stale while one process reloads it.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::Result;
use leasehold::testing::Program;
use leasehold::{Cache, Client};
use tokio::time::sleep;

use crate::rig::*;
use crate::support::*;

fn hot(client: &Client) -> Cache<u32> {
    prices(client).stale_for(LONG_TTL)
}

/// Stores a price, and waits until it is stale.
async fn store_stale(cache: &Cache<u32>, price: u32) {
    cache
        .clone()
        .ttl(ms(1))
        .insert("tea", &price)
        .await
        .unwrap();
    sleep(ms(5)).await;
}

async fn serve(cache: &Cache<u32>, source: &Source) -> Option<u32> {
    let source = source.clone();
    let call = cache.get_or_refresh("tea", || source.load());
    promptly("an answer", call).await.unwrap()
}

#[tokio::test]
async fn no_caller_in_any_process_waits_for_the_loader_across_several_expiries() -> Result<()> {
    let reader = Program::new(async |[url]| {
        let cache = hot(&connect(&url).await).ttl(SHORT_TTL);
        loop {
            cue(&url, "read").await;
            let url = url.clone();
            let loader = async move || counted_load(&url, Some(300)).await;
            println!("got {:?}", cache.get_or_refresh("tea", loader).await?);
        }
    });
    let redis = Redis::start();
    let cache = hot(&redis.client().await);
    store_stale(&cache, 250).await;
    let spawn = |_| reader.spawn([&redis.url()]);
    let mut children = (0..3).map(spawn).collect::<Result<Vec<_>, _>>()?;

    for expiry in 1..=3 {
        eventually("all to listen", || redis.stat("blocked_clients") == 3).await;
        give_cue(&redis, "read", 3);
        // The loader cannot end before its cue, so none of these has waited for it.
        for child in &mut children {
            let stale = if expiry == 1 {
                "Some(250)"
            } else {
                "Some(300)"
            };
            assert_eq!(child.wait_for("got")?, stale);
        }
        waiting(&redis, 2).await;
        give_cue(&redis, "finish", 1);
        loads_end(&redis).await;
        sleep(SHORT_TTL).await;
        assert_eq!(counted_loads(&redis), expiry);
    }
    Ok(())
}

#[tokio::test]
async fn many_callers_of_a_stale_entry_start_one_refresh() {
    let redis = Redis::start();
    let (cache, source) = (hot(&redis.client().await), Source::default());
    store_stale(&cache, 250).await;

    for _ in 0..100 {
        assert_eq!(serve(&cache, &source).await, Some(250));
    }
    source.reaches(1).await;
    source.give(300);
    loads_end(&redis).await;

    assert_eq!(serve(&cache, &source).await, Some(300));
    assert_eq!(source.loads(), 1);
}

#[tokio::test]
async fn a_refresh_that_fails_or_panics_leaves_the_stale_value_and_is_tried_again() {
    let redis = Redis::start();
    let (cache, attempts) = (hot(&redis.client().await), Arc::new(AtomicUsize::new(0)));
    store_stale(&cache, 250).await;

    promptly("a third attempt", async {
        loop {
            let attempts = attempts.clone();
            let loader = async move || match attempts.fetch_add(1, SeqCst) {
                0 => Err(SourceDown),
                1 => panic!("a loader's panic, on purpose"),
                _ => Ok(Some(300)),
            };
            match cache.get_or_refresh("tea", loader).await.unwrap() {
                Some(300) => break,
                stale => assert_eq!(stale, Some(250)),
            }
        }
    })
    .await;

    assert_eq!(attempts.load(SeqCst), 3);
}

#[tokio::test]
async fn past_its_stale_time_an_entry_is_loaded_in_the_foreground() {
    let redis = Redis::start();
    let cache = prices(&redis.client().await).stale_for(ms(50));
    store_stale(&cache, 250).await;
    redis.emptied().await;

    let row = cache.get_or_refresh("tea", || finds(300)).await;

    assert_eq!(row.unwrap(), Some(300));
}

#[tokio::test]
async fn only_get_or_refresh_serves_a_stale_value() {
    let redis = Redis::start();
    let client = redis.client().await;

    for cache in [hot(&client), prices(&client)] {
        store_stale(&hot(&client), 250).await;
        assert_eq!(cache.get("tea").await.unwrap(), None);
        assert_eq!(ask(&cache, 300).await, Some(300));

        hot(&client).insert("tea", &350).await.unwrap();
        assert_eq!(cache.get("tea").await.unwrap(), Some(350));
    }
}

#[tokio::test]
async fn an_invalidated_value_is_not_served_stale_nor_brought_back_by_its_refresh() {
    let redis = Redis::start();
    let (cache, old) = (hot(&redis.client().await), Source::default());
    store_stale(&cache, 250).await;
    serve(&cache, &old).await;
    old.reaches(1).await;

    hot(&redis.client().await).invalidate("tea").await.unwrap();
    old.give(250);

    let row = cache.get_or_refresh("tea", || finds(300)).await;
    assert_eq!(row.unwrap(), Some(300));
    assert_eq!(cache.get("tea").await.unwrap(), Some(300));
}

#[tokio::test]
async fn a_refresh_that_finds_the_row_gone_removes_the_stale_value() {
    let redis = Redis::start();
    let cache = hot(&redis.client().await).absent_ttl(ms(0));
    store_stale(&cache, 250).await;

    let row = cache.get_or_refresh("tea", async || Row::Ok(None)).await;

    assert_eq!(row.unwrap(), Some(250));
    redis.emptied().await;
}
