//! Cache values cost no holder its lock, and a slow link is not taken for a dead one.

use std::time::Instant;

use futures_util::future::join_all;
use leasehold::testing::Proxy;
use leasehold::{Cache, Client, Codec, ErrorKind};
use tokio::time::{interval, sleep};

use crate::support::*;

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// JSON would take an unoptimised build longer than the link does.
struct Raw;

impl Codec<Vec<u8>> for Raw {
    fn encode(&self, value: &Vec<u8>) -> Result<Vec<u8>, BoxError> {
        Ok(value.clone())
    }

    fn decode(&self, bytes: &[u8]) -> Result<Vec<u8>, BoxError> {
        Ok(bytes.to_vec())
    }
}

const TEN_MBIT: u64 = 1_250_000;

fn files(client: &Client) -> Cache<Vec<u8>> {
    client.cache_with_codec("files", Raw)
}

/// Stores the keys `0..count` over a direct link.
async fn fill(redis: &Redis, count: usize, size: usize) {
    let cache = files(&redis.client().await);
    for key in 0..count {
        let stored = cache.insert(&key.to_string(), &vec![7; size]).await;
        stored.unwrap();
    }
}

async fn behind_proxy(redis: &Redis, request_timeout: std::time::Duration) -> (Proxy, Client) {
    let proxy = redis.proxy();
    let client = connect_impatient(&proxy.url(), request_timeout).await;
    (proxy, client)
}

#[tokio::test]
async fn a_value_that_is_slow_to_arrive_is_read_once_and_holds_up_no_lock() {
    let redis = Redis::start();
    fill(&redis, 1, 4_000_000).await;
    let (proxy, client) = behind_proxy(&redis, secs(4)).await;
    let (cache, sent) = (files(&client), redis.stat("total_net_output_bytes"));
    proxy.throttle(2_000_000);

    let read = tokio::spawn(async move { cache.get("0").await });
    eventually("the read", || {
        redis.stat("total_net_output_bytes") - sent > 100_000
    })
    .await;
    round_trip(&client).await;

    assert!(!read.is_finished(), "the lock waited for the value");
    assert_eq!(read.await.unwrap().unwrap().unwrap().len(), 4_000_000);
    assert!(redis.stat("total_net_output_bytes") - sent < 5_000_000);
}

#[tokio::test]
async fn a_value_that_is_slow_to_leave_is_written_once_and_holds_up_no_lock() {
    let redis = Redis::start();
    let (proxy, client) = behind_proxy(&redis, secs(4)).await;
    let cache = files(&client);
    let received = || redis.stat("total_net_input_bytes");
    proxy.throttle(2_000_000);

    let write = tokio::spawn(async move { cache.insert("0", &vec![7; 4_000_000]).await });
    eventually("the upload", || received() > 100_000).await;
    round_trip(&client).await;

    assert!(!write.is_finished(), "the lock waited for the value");
    write.await.unwrap().unwrap();
    assert!(received() < 5_000_000);
}

#[tokio::test]
async fn reads_beyond_the_links_capacity_fill_it_and_the_excess_is_refused() {
    let redis = Redis::start();
    fill(&redis, 1000, 10_000).await;
    let (proxy, client) = behind_proxy(&redis, ms(1500)).await;
    let guard = hold(&client.mutex("job").ttl(SHORT_TTL)).await;
    let cache = files(&client).lease_ttl(SHORT_TTL);
    let slow_load = || async {
        sleep(secs(3)).await;
        Ok::<_, ()>(Some(vec![1; 10_000]))
    };
    let sent = redis.stat("total_net_output_bytes");
    proxy.throttle(TEN_MBIT);

    let flood = async {
        let (mut pace, mut reads) = (interval(ms(4)), Vec::new());
        for key in 0..1000 {
            pace.tick().await;
            let cache = cache.clone();
            reads.push(tokio::spawn(async move {
                let started = Instant::now();
                (cache.get(&key.to_string()).await, started.elapsed())
            }));
        }
        cache.invalidate("0").await.unwrap();
        join_all(reads).await
    };
    let (loaded, reads) = tokio::join!(cache.get_or_load("loaded", slow_load), flood);

    let (mut useful, mut refused) = (0, 0);
    for (read, took) in reads.into_iter().map(Result::unwrap) {
        if let Ok(value) = read {
            useful += value.unwrap().len() as u64;
        } else {
            let error = assert_fails(read, ErrorKind::Unavailable);
            refused += u64::from(error.to_string().contains("overloaded") && took < ms(750));
        }
    }
    let (carried, failed) = (
        redis.stat("total_net_output_bytes") - sent,
        1000 - useful / 10_000,
    );
    assert!(useful * 5 >= carried * 4, "{useful} of {carried} bytes");
    assert!(useful * 5 >= 4 * TEN_MBIT * 4, "{useful} bytes in 4 s");
    assert!(refused * 2 > failed, "{refused} of {failed} were early");
    assert!(guard.is_held());
    assert_eq!(cache.get("loaded").await.unwrap(), loaded.unwrap());
}

#[tokio::test]
async fn a_burst_that_can_be_served_in_time_is_not_refused() {
    let redis = Redis::start();
    let cache = files(&redis.client().await);

    let reads = (0..20_000).map(|key| {
        let cache = cache.clone();
        tokio::spawn(async move { cache.get(&key.to_string()).await })
    });

    for read in join_all(reads).await {
        assert_eq!(read.unwrap().unwrap(), None);
    }
}

#[tokio::test]
async fn large_values_are_asked_for_a_few_at_a_time_even_after_small_ones() {
    let redis = Redis::start();
    fill(&redis, 40, 250_000).await;
    let (proxy, client) = behind_proxy(&redis, secs(2)).await;
    let (small, large) = (client.cache::<u32>("prices"), files(&client));
    let keys: Vec<_> = (0..40).map(|key| key.to_string()).collect();
    join_all(keys.iter().map(|key| small.get(key))).await;
    let hits = redis.stat("keyspace_hits");
    proxy.throttle(TEN_MBIT);

    let reads = join_all(keys.iter().map(|key| large.get(key))).await;

    // In one command, they would all arrive after 8 s.
    assert!(reads[0].is_ok() && reads[39].is_err());
    assert!(redis.stat("keyspace_hits") - hits < 20);
}

#[tokio::test]
async fn a_value_that_nobody_waits_for_any_more_does_not_keep_the_link() {
    let redis = Redis::start();
    fill(&redis, 1, 4_000_000).await;
    let (proxy, client) = behind_proxy(&redis, secs(1)).await;
    let cache = files(&client);
    proxy.throttle(100_000);

    assert_fails(cache.get("0").await, ErrorKind::Unavailable);
    assert_eq!(cache.get("other").await.unwrap(), None);

    let upload = cache.insert("1", &vec![7; 4_000_000]).await;
    assert_fails(upload, ErrorKind::Unavailable);
    assert_eq!(cache.get("other").await.unwrap(), None);
}

#[tokio::test]
async fn an_invalidation_does_not_overtake_an_insert_that_was_dropped() {
    let redis = Redis::start();
    let (proxy, client) = redis.proxied_client().await;
    let (cache, value) = (files(&client), vec![7; 200_000]);
    proxy.throttle(TEN_MBIT);

    assert!(cancel_at(1, cache.insert("0", &value)).await.is_none());
    cache.invalidate("0").await.unwrap();

    assert_eq!(cache.get("0").await.unwrap(), None);
}

#[tokio::test]
async fn a_dead_connection_for_values_is_replaced_within_the_call() {
    let redis = Redis::start();
    let (proxy, client) = behind_proxy(&redis, secs(3)).await;
    let cache = files(&client);
    cache.insert("0", &vec![7]).await.unwrap();

    proxy.silence();
    let mut read = Box::pin(cache.get("0"));
    stays_pending("the read", ms(300), &mut read).await;
    proxy.restore();

    assert_eq!(read.await.unwrap(), Some(vec![7]));
}

#[tokio::test]
async fn the_connection_for_values_is_opened_when_needed_and_follows_the_other() {
    let redis = Redis::start();
    let client = redis.client().await;
    let (cache, opened) = (files(&client), || redis.stat("total_connections_received"));
    eventually("the inbox", || redis.channels().len() == 1).await;
    let before = opened();

    cache.invalidate("0").await.unwrap();
    assert_eq!(opened(), before);
    cache.get("0").await.unwrap();
    assert_eq!(opened(), before + 1);

    // The address may lead to another server by now, which reads would never notice.
    let reader = || {
        let clients: String = redis.query(&["CLIENT", "LIST"]);
        clients.contains("cmd=mget")
    };
    assert!(reader());
    let clients: String = redis.query(&["CLIENT", "LIST"]);
    let writer = clients.lines().find(|it| it.contains("cmd=eval")).unwrap();
    let id = writer.split(['=', ' ']).nth(1).unwrap();
    redis.run(&["CLIENT", "KILL", "ID", id]);
    cache.invalidate("0").await.unwrap();
    eventually("the old connection to close", || !reader()).await;
}
