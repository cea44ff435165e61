//! P9: guarded commands cost no holder its lock.

use futures_util::future::join_all;
use leasehold::ErrorKind;

use crate::NO_ARGUMENTS;
use crate::support::*;

#[tokio::test]
async fn one_call_of_quick_reads_costs_no_other_holder_its_lock() {
    let redis = Redis::start();
    let (client, other) = (redis.client().await, redis.client().await);
    let guard = hold(&client.mutex("job")).await;
    redis.run(&["SETRANGE", "document", "1000000", "x"]);
    let bystander = hold(&other.mutex("other").ttl(SHORT_TTL)).await;

    let read = |all: leasehold::Guarded, _| all.command("GET", "document", NO_ARGUMENTS);
    let outcome = (0..500).fold(guard.guarded(), read).run().await;

    let error = assert_fails(outcome.map(drop), ErrorKind::CommandFailed);
    assert_eq!(error.earlier_replies().unwrap().len(), 5);
    assert!(error.to_string().contains("4 MiB"), "{error}");
    bystander.release().await.unwrap();
}

#[tokio::test]
async fn reads_do_not_fill_the_server_so_that_nobody_can_lock() {
    let redis = Redis::start_with(&["--maxmemory", "64mb"]);
    let (client, other) = (redis.client().await, redis.client().await);
    let guard = hold(&client.mutex("job")).await;
    redis.run(&["SETRANGE", "document", "500000", "x"]);

    let read = guard.guarded().command("GET", "document", NO_ARGUMENTS);
    for done in 0..200 {
        if let Err(error) = read.clone().run().await {
            let locked = other.mutex("other").try_lock().await.map(|it| it.is_some());
            panic!("after {done} reads: {error}\nanother client's try_lock: {locked:?}");
        }
    }
}

#[tokio::test]
async fn a_flood_of_reads_costs_no_other_holder_its_lock() {
    let redis = Redis::start();
    let (client, other) = (redis.client().await, redis.client().await);
    let guard = hold(&client.mutex("job")).await;
    redis.run(&["SETRANGE", "document", "4000000", "x"]);
    let read = guard.guarded().command("GET", "document", NO_ARGUMENTS);
    read.clone().run().await.unwrap();
    let bystander = hold(&other.mutex("other").ttl(SHORT_TTL)).await;

    let reads = (0..300).map(|_| async { read.clone().run().await.is_ok() });
    let served = join_all(reads).await.into_iter().filter(|it| *it).count();

    let peak = redis.stat("used_memory_peak") >> 20;
    assert!(
        served > 0 && peak < 200,
        "{served} served, {peak} MiB at the peak"
    );
    bystander.release().await.unwrap();
}

#[tokio::test]
async fn a_flood_of_writes_costs_no_other_holder_its_lock() {
    let redis = Redis::start();
    let (client, other) = (redis.client().await, redis.client().await);
    let guard = hold(&client.mutex("job")).await;
    let bystander = hold(&other.mutex("other").ttl(SHORT_TTL)).await;
    let large = guard.guarded().command("SET", "doc", [vec![7; 4_000_000]]);
    let many = (0..1000).fold(guard.guarded(), |it, _| it.command("SADD", "s", ["x"; 7]));

    for (call, times) in [(large, 100), (many, 300)] {
        let calls = Vec::from_iter((0..times).map(|_| call.clone().run()));
        let served = join_all(calls).await.iter().filter(|it| it.is_ok()).count();
        assert!(served > 0);
    }

    bystander.release().await.unwrap();
}
