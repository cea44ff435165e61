//! However many ask, for a row that exists or one that does not, the source is asked once.

use std::sync::Arc;

use anyhow::Result;
use futures_util::future::try_join_all;
use leasehold::testing::{Holder, Program};
use tokio::sync::Barrier;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::rig::*;
use crate::support::*;

/// Makes `callers` concurrent calls for a cold key, and prints how many got the value.
fn crowd() -> Program<2> {
    Program::new(async |[url, callers]| {
        let cache = prices(&connect(&url).await).lease_ttl(SHORT_TTL);
        let (url, mut calls) = (Arc::<str>::from(url), Vec::new());
        cue(&url, "start").await;
        for _ in 0..callers.parse()? {
            let (cache, url) = (cache.clone(), url.clone());
            let loader = async move || counted_load(&url, Some(250)).await;
            calls.push(begin(async move { cache.get_or_load("tea", loader).await }).await);
        }
        println!("asked");
        let mut served = 0;
        for call in calls {
            served += usize::from(call.await?? == Some(250));
        }
        println!("served {served}");
        Ok(())
    })
}

fn start(crowd: &Program<2>, redis: &Redis, processes: usize, each: &str) -> Result<Vec<Holder>> {
    let spawn = |_| crowd.spawn([&redis.url(), each]);
    let mut children = (0..processes).map(spawn).collect::<Result<Vec<_>, _>>()?;
    give_cue(redis, "start", processes);
    for child in &mut children {
        child.wait_for("asked")?;
    }
    Ok(children)
}

#[tokio::test]
async fn eight_processes_of_ten_thousand_callers_share_one_load_of_three_ttls() -> Result<()> {
    let crowd = crowd();
    let redis = Redis::start();
    let children = start(&crowd, &redis, 8, "10000")?;
    waiting(&redis, 7).await;

    sleep(3 * SHORT_TTL).await;
    give_cue(&redis, "finish", 8);

    for mut child in children {
        assert_eq!(child.wait_for("served")?, "10000");
    }
    assert_eq!(counted_loads(&redis), 1);
    let requests = redis.script_calls() + calls(&redis, "mget");
    assert!(requests < 2000, "{requests} requests for 80,000 callers");
    Ok(())
}

#[tokio::test]
async fn one_other_process_takes_over_from_a_loader_that_is_killed() -> Result<()> {
    let crowd = crowd();
    let redis = Redis::start();
    let mut loader = start(&crowd, &redis, 1, "100")?.remove(0);
    eventually("the first load", || counted_loads(&redis) == 1).await;
    let others = start(&crowd, &redis, 3, "100")?;
    waiting(&redis, 3).await;

    loader.kill()?;
    let takeover = eventually("a second load", || counted_loads(&redis) == 2);
    let ((), took) = timed(takeover).await;
    assert!(took < SHORT_TTL + STALL, "took {took:?}");

    give_cue(&redis, "finish", 3);
    for mut child in others {
        assert_eq!(child.wait_for("served")?, "100");
    }
    assert_eq!(counted_loads(&redis), 2);
    Ok(())
}

#[tokio::test]
async fn a_million_requests_for_a_missing_row_make_one_query() -> Result<()> {
    let prober = Program::new(async |[url]| {
        let cache = prices(&connect(&url).await).absent_ttl(secs(3600));
        // In rounds, so that a slow machine has a minute for each and not for all.
        for _ in 0..10 {
            let mut tasks = JoinSet::new();
            for _ in 0..500 {
                let (cache, url) = (cache.clone(), url.clone());
                tasks.spawn(async move {
                    let mut absent = 0;
                    for _ in 0..100 {
                        let row = cache.get_or_load("tea", || counted_load(&url, None)).await;
                        absent += u32::from(matches!(row, Ok(None)));
                    }
                    absent
                });
            }
            println!("absent {}", tasks.join_all().await.iter().sum::<u32>());
        }
        Ok(())
    });
    let redis = Redis::start();
    let spawn = |_| prober.spawn([&redis.url()]);
    let children = (0..2).map(spawn).collect::<Result<Vec<_>, _>>()?;
    waiting(&redis, 1).await;
    give_cue(&redis, "finish", 2);

    for mut child in children {
        for _ in 0..10 {
            assert_eq!(child.wait_for("absent")?, "50000");
        }
    }
    assert_eq!(counted_loads(&redis), 1);
    Ok(())
}

#[tokio::test]
async fn waiters_are_woken_together_and_none_of_them_takes_the_lock() {
    let redis = Redis::start();
    let loading = Loading::start(&prices(&redis.client().await)).await;
    let (source, mut waiters) = (Source::default(), Vec::new());
    for _ in 0..5 {
        waiters.extend(source.callers(&prices(&redis.client().await), 4).await);
    }
    waiting(&redis, 5).await;
    let counter = redis.counters().remove(0);
    let last_token = redis.get(&counter);
    let messages = calls(&redis, "publish");

    loading.finish(Ok(Some(250))).await.unwrap();

    assert_eq!(calls(&redis, "publish") - messages, 5);
    all_get(waiters, 250).await;
    assert_eq!(redis.get(&counter), last_token, "a waiter got a grant");
    assert_eq!(source.loads(), 0);
    assert_eq!(redis.leftovers(), [TEA]);
}

#[tokio::test]
async fn a_value_that_lands_between_the_miss_and_the_claim_is_not_loaded_again() {
    let redis = Redis::start();
    let cache = prices(&redis.client().await);
    let mut call = Box::pin(cache.get_or_load("tea", unused));
    assert!(poll_once(call.as_mut()).await.is_pending());
    eventually("the read", || calls(&redis, "mget") == 1).await;

    cache.insert("tea", &250).await.unwrap();

    assert_eq!(call.await.unwrap(), Some(250));
}

#[tokio::test]
async fn fifty_different_keys_load_side_by_side() {
    let redis = Redis::start();
    let (cache, all_loading) = (prices(&redis.client().await), Barrier::new(50));

    let loads = (0..50).map(async |number| {
        let loader = async || {
            all_loading.wait().await;
            finds(number).await
        };
        cache.get_or_load(&number.to_string(), loader).await
    });

    let rows = promptly("the loads", try_join_all(loads)).await.unwrap();
    assert_eq!(rows, (0..50).map(Some).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_hit_is_one_plain_read() {
    let redis = Redis::start();
    let cache = prices(&redis.client().await);
    ask(&cache, 250).await;
    redis.run(&["CONFIG", "RESETSTAT"]);

    assert_eq!(cache.get_or_load("tea", unused).await.unwrap(), Some(250));

    assert_eq!((calls(&redis, "mget"), redis.script_calls()), (1, 0));
}

#[tokio::test]
async fn waiters_get_the_value_without_channel_rights() {
    let redis = Redis::start();
    let url = redis.user("plain", "secret", "~* +@all");
    let loading = Loading::start(&prices(&connect(&url).await)).await;
    let source = Source::default();
    let waiters = source.callers(&prices(&connect(&url).await), 3).await;
    waiting(&redis, 1).await;

    loading.finish(Ok(Some(250))).await.unwrap();

    all_get(waiters, 250).await;
}
