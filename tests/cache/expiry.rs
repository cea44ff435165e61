//! How long values and absent rows stay, and that they do not all go at once.

use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::rig::*;
use crate::support::*;

async fn finds_nothing() -> Row {
    Ok(None)
}

/// The TTL that each entry was given. Unlike `PTTL`, this does not depend on how fast the test runs.
fn ttls(redis: &Redis) -> Vec<u64> {
    let writes = logged_commands(redis).into_iter().filter(|words| {
        words[0] == "SET" && words[1].starts_with("leasehold:cache:") && words[3] == "PX"
    });
    writes.map(|words| words[4].parse().unwrap()).collect()
}

/// Asserts that the TTLs lie within the last `jitter` ms before `ttl`, and fill that range evenly.
#[track_caller]
fn assert_spread(ttls: &[u64], ttl: u64, jitter: u64) {
    let mut tenths = [0; 10];
    for &given in ttls {
        assert!((ttl - jitter..=ttl).contains(&given), "a TTL of {given} ms");
        tenths[((ttl - given) * 10 / jitter).min(9) as usize] += 1;
    }
    let even = ttls.len() / 10;
    let is_near = |count| (even / 3..even * 2).contains(count);
    assert!(tenths.iter().all(is_near), "{tenths:?}");
}

#[tokio::test]
async fn ten_thousand_entries_written_together_expire_over_the_last_tenth_of_the_ttl() {
    let redis = logging_server();
    let cache = prices(&redis.client().await).ttl(secs(60));

    let inserts = stream::iter(0..10_000).map(async |n| cache.insert(&n.to_string(), &n).await);
    (inserts.buffer_unordered(200).try_collect::<()>().await).unwrap();

    let ttls = ttls(&redis);
    assert_eq!(ttls.len(), 10_000);
    assert_spread(&ttls, 60_000, 6_000);
}

#[tokio::test]
async fn absent_rows_get_their_own_ttl_with_the_same_jitter() {
    let redis = logging_server();
    let cache = prices(&redis.client().await)
        .absent_ttl(secs(2))
        .jitter(0.5);

    let load = async |n: u32| cache.get_or_load(&n.to_string(), finds_nothing).await;
    try_join_all((0..1000).map(load)).await.unwrap();

    let ttls = ttls(&redis);
    assert_eq!(ttls.len(), 1000);
    assert_spread(&ttls, 2_000, 1_000);
}

#[tokio::test]
async fn the_default_ttls_are_five_minutes_and_a_tenth_of_the_ttl_up_to_thirty_seconds() {
    let redis = logging_server();
    let cache = prices(&redis.client().await).jitter(0.0);

    ask(&cache, 250).await;
    for (key, ttl) in [("short", secs(60)), ("long", secs(3600))] {
        let cache = cache.clone().ttl(ttl);
        cache.get_or_load(key, finds_nothing).await.unwrap();
    }

    assert_eq!(ttls(&redis), [300_000, 6_000, 30_000]);
}

#[tokio::test]
async fn a_row_that_appears_is_found_once_its_absence_has_expired() {
    let redis = Redis::start();
    let cache = prices(&redis.client().await).absent_ttl(ms(50));
    assert_eq!(cache.get_or_load("tea", finds_nothing).await.unwrap(), None);

    redis.emptied().await;

    assert_eq!(ask(&cache, 250).await, Some(250));
}

#[tokio::test]
async fn a_zero_ttl_stores_nothing() {
    let redis = Redis::start();
    let cache = prices(&redis.client().await);

    let no_absence = cache.clone().absent_ttl(Duration::ZERO);
    assert_eq!(
        no_absence.get_or_load("tea", finds_nothing).await.unwrap(),
        None
    );
    assert!(redis.leftovers().is_empty());

    let no_values = cache.clone().ttl(Duration::ZERO).stale_for(secs(60));
    assert_eq!(ask(&no_values, 250).await, Some(250));
    assert!(redis.leftovers().is_empty());

    cache.insert("tea", &250).await.unwrap();
    no_values.insert("tea", &300).await.unwrap();
    assert!(redis.leftovers().is_empty(), "the old value stayed");
}

#[tokio::test]
async fn no_value_is_mistaken_for_an_absent_row() {
    let redis = Redis::start();
    let notes = redis.client().await.cache::<Option<String>>("notes");
    let texts = ["", "null", "n:", "leasehold:1:0:n:"].map(|text| Some(Some(text.to_owned())));

    for (number, row) in texts.into_iter().chain([Some(None), None]).enumerate() {
        let key = number.to_string();
        let loaded = notes.get_or_load(&key, async || Ok::<_, SourceDown>(row.clone()));
        assert_eq!(loaded.await.unwrap(), row);
        let cached = notes.get_or_load(&key, async || Err(SourceDown));
        assert_eq!(cached.await.unwrap(), row);
    }
}
