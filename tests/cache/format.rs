//! What is stored, byte for byte, and what happens to an entry that is something else.

use std::error::Error;

use futures_util::future::join_all;
use leasehold::Codec;
use serde::{Deserialize, Serialize};
use tracing::Level;

use crate::rig::*;
use crate::support::*;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Product {
    name: String,
    price: f64,
}

pub struct Raw;

impl Codec<Vec<u8>> for Raw {
    fn encode(&self, value: &Vec<u8>) -> Result<Vec<u8>, Box<dyn Error + Send + Sync>> {
        Ok(value.clone())
    }

    fn decode(&self, bytes: &[u8]) -> Result<Vec<u8>, Box<dyn Error + Send + Sync>> {
        Ok(bytes.to_vec())
    }
}

fn server_millis(redis: &Redis) -> u64 {
    let (seconds, micros): (u64, u64) = redis.query(&["TIME"]);
    seconds * 1000 + micros / 1000
}

#[tokio::test]
async fn values_and_absent_rows_are_stored_in_format_1() {
    let redis = Redis::start();
    let client = builder(&redis.url())
        .prefix("shop:")
        .connect()
        .await
        .unwrap();
    let products = client.cache("products");
    let (name, price) = ("thé".to_owned(), 2.5);

    products
        .insert("1", &Product { name, price })
        .await
        .unwrap();
    let absent = products.get_or_load("2", async || Ok::<_, SourceDown>(None));
    absent.await.unwrap();

    let stored = |key| {
        redis
            .get(&format!("shop:leasehold:cache:8:products:{key}"))
            .unwrap()
    };
    assert_eq!(stored(1), r#"leasehold:1:0:v:{"name":"thé","price":2.5}"#);
    assert_eq!(stored(2), "leasehold:1:0:n:");
    assert_eq!(redis.leftovers().len(), 2);
}

#[tokio::test]
async fn an_entry_that_can_be_stale_says_until_when_it_is_fresh() {
    let redis = Redis::start();
    let cache = prices(&redis.client().await).jitter(0.0);
    let cache = cache.ttl(secs(60)).stale_for(secs(600));

    let before = server_millis(&redis);
    cache.insert("tea", &250).await.unwrap();
    let after = server_millis(&redis);

    let text = redis.get(TEA).unwrap();
    let until = text.strip_prefix("leasehold:1:").unwrap();
    let until: u64 = until.strip_suffix(":v:250").unwrap().parse().unwrap();
    assert!((before..=after).contains(&(until - 60_000)), "{text}");
    assert!((600_001..=660_000).contains(&redis.pttl(TEA)));
}

#[tokio::test]
async fn entries_of_format_1_are_read_whoever_wrote_them() {
    let redis = Redis::start();
    let cache = prices(&redis.client().await);

    for (text, row) in [
        ("leasehold:1:0:v:250", Some(250)),
        ("leasehold:1:99999999999999:v:300", Some(300)),
        ("leasehold:1:0:n:", None),
    ] {
        redis.run(&["SET", TEA, text]);
        assert_eq!(cache.get_or_load("tea", unused).await.unwrap(), row);
    }
}

#[tokio::test]
async fn a_load_has_two_keys_that_expire_in_the_entrys_slot() {
    let redis = Redis::start();
    let mut calls = Vec::new();
    for _ in 0..2 {
        let cache = redis.client().await.cache("{42}");
        calls.extend(Source::default().callers(&cache, 1).await);
    }
    waiting(&redis, 1).await;

    let mut keys = redis.leftovers();
    keys.sort();
    let load = "leasehold:load:{42}:4:{42}:tea";
    assert_eq!(keys, ["leasehold:load-queue:{42}:4:{42}:tea", load]);
    assert!(keys.iter().all(|key| redis.pttl(key) > 0));
}

#[tokio::test]
async fn a_codecs_bytes_are_stored_as_they_are() {
    let redis = Redis::start();
    let blobs = redis.client().await.cache_with_codec("prices", Raw);

    for bytes in [vec![], b"n:".to_vec(), (0..=255).collect()] {
        blobs.insert("tea", &bytes).await.unwrap();
        let stored: Vec<u8> = redis.query(&["GET", TEA]);
        assert_eq!(stored, [b"leasehold:1:0:v:", &bytes[..]].concat());
        assert_eq!(blobs.get("tea").await.unwrap(), Some(bytes));
    }
}

#[tokio::test]
async fn floats_come_back_exactly() {
    let redis = Redis::start();
    let cache = redis.client().await.cache::<Vec<f64>>("ratios");
    let ratios: Vec<f64> = (1..1000).map(|n| 1.0 / f64::from(n)).collect();

    cache.insert("all", &ratios).await.unwrap();

    assert_eq!(cache.get("all").await.unwrap(), Some(ratios));
}

#[tokio::test]
async fn an_entry_that_does_not_decode_is_a_logged_miss() {
    if ran_in_own_process() {
        return;
    }
    let (logs, redis) = (Logs::capture(), Redis::start());
    let cache = prices(&redis.client().await);
    let texts = [
        "",
        "250",
        "leasehold:1:",
        "leasehold:1:0:n:250",
        "leasehold:1:0:v:\"two fifty\"",
        "leasehold:1:1:v:stale and broken",
        "leasehold:2:0:v:250",
    ];

    for text in texts {
        redis.run(&["SET", TEA, text]);
        assert_eq!(cache.get("tea").await.unwrap(), None, "{text}");
        redis.run(&["SET", TEA, text]);
        assert_eq!(ask(&cache, 300).await, Some(300), "{text}");
        assert_eq!(redis.get(TEA).unwrap(), "leasehold:1:0:v:300");
    }

    let warnings = logs.events(Level::WARN);
    assert_eq!(warnings.len(), 2 * texts.len(), "{warnings:?}");
    let is_clear =
        |it: &Record| it.text.contains("does not decode") && it.text.contains("prices:tea");
    assert!(warnings.iter().all(is_clear), "{warnings:?}");
}

#[tokio::test]
async fn a_reader_that_may_not_remove_a_broken_entry_still_just_misses() {
    let redis = Redis::start();
    let reader = connect(&redis.user("reader", "secret", "~* +@all -del")).await;
    redis.run(&["SET", TEA, "garbage"]);

    assert_eq!(prices(&reader).get("tea").await.unwrap(), None);
}

#[tokio::test]
async fn a_waiter_that_cannot_decode_what_another_process_loaded_loads_its_own() {
    let redis = Redis::start();
    let loading = Loading::start(&prices(&redis.client().await)).await;
    let newer = redis.client().await.cache::<String>("prices");
    let loader = async || Ok::<_, SourceDown>(Some("2.50".to_owned()));
    let waiter = begin(async move { newer.get_or_load("tea", loader).await }).await;
    waiting(&redis, 1).await;

    loading.finish(Ok(Some(250))).await.unwrap();

    assert_eq!(answer(waiter).await.unwrap().unwrap(), "2.50");
}

#[tokio::test]
async fn entries_collide_neither_with_each_other_nor_with_locks() {
    let redis = Redis::start();
    let client = redis.client().await;
    let mut guards = Vec::new();
    for name in ["a", "a:b", "a:b:c", "cache:1:a:b:c"] {
        guards.push(hold(&client.mutex(name)).await);
    }
    let entries = [("a", "b:c", 1), ("a:b", "c", 2), ("a", "b", 3)];

    for (name, key, price) in entries {
        let row = client.cache(name).get_or_load(key, || finds(price)).await;
        assert_eq!(row.unwrap(), Some(price));
    }

    for (name, key, price) in entries {
        assert_eq!(client.cache(name).get(key).await.unwrap(), Some(price));
    }
    for guard in guards {
        guard.release().await.unwrap();
    }
    let on_an_entry = client.mutex("leasehold:cache:1:a:b").try_lock().await;
    assert_fails(on_an_entry, leasehold::ErrorKind::InvalidInput);
}

#[tokio::test]
async fn every_call_works_on_a_cluster_node_whatever_braces_the_names_have() {
    let redis = Redis::start_cluster_node().await;
    let names = ["plain", "a{b}c", "{}x", "x}", "{{y}}", "{", "é{ü}"];
    let pairs = || names.iter().flat_map(|name| names.map(|key| (name, key)));

    for stale_for in [secs(0), secs(60)] {
        let (first, second) = (redis.client().await, redis.client().await);
        let cycles = pairs().zip(0..).map(async |((name, key), price)| {
            let [one, other] = [&first, &second].map(|it| it.cache(name).stale_for(stale_for));
            let load = || finds(price);
            let rows = tokio::try_join!(one.get_or_load(key, load), other.get_or_load(key, load));
            assert_eq!(rows.unwrap(), (Some(price), Some(price)));
            one.insert(key, &(price + 100)).await.unwrap();
            assert_eq!(other.get(key).await.unwrap(), Some(price + 100));
            other.invalidate(key).await.unwrap();
            assert_eq!(one.get(key).await.unwrap(), None);
        });
        promptly("the cycles", join_all(cycles)).await;
        redis.emptied().await;
    }
}
