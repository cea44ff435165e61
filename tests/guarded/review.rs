//! Faults that a review found. Each test but the control fails until its fault is mended.

use futures_util::future::join_all;
use leasehold::ErrorKind;
use leasehold::Reply::Integer;
use leasehold::testing::Sentinel;

use crate::relay::Relay;
use crate::support::*;
use crate::{NO_ARGUMENTS, count};

#[tokio::test]
async fn a_receipt_that_is_evicted_does_not_make_the_commands_run_twice() {
    let redis = Redis::start();
    let (link, client) = redis.proxied_client().await;
    let guard = hold(&client.mutex("job")).await;
    guard.guarded().run().await.unwrap();
    // Other data with a TTL, which ends after the receipt's and before the lock's.
    for index in 0..40 {
        let key = format!("cached:{index}");
        redis.run(&["SETRANGE", &key, "500000", "x"]);
        redis.run(&["EXPIRE", &key, "60"]);
    }
    let most = redis.stat("used_memory") + 1_000_000;
    redis.configure("maxmemory-policy", "volatile-ttl");
    redis.configure("maxmemory-samples", "64");
    redis.configure("maxmemory", &most.to_string());
    link.drop_next_reply();

    let commands = guard.guarded().command("INCR", "n", NO_ARGUMENTS);
    let commands = commands.command("SETRANGE", "report", ["2000000", "x"]);
    let outcome = commands.run().await;

    assert!(guard.is_held() && redis.exists("job"));
    assert_eq!(redis.get("n").unwrap(), "1", "{outcome:?}");
}

#[tokio::test]
async fn a_receipt_that_is_evicted_with_the_lock_is_not_reported_as_nothing_ran() {
    let redis = Redis::start();
    let (link, client) = redis.proxied_client().await;
    let guard = hold(&client.mutex("job")).await;
    guard.guarded().run().await.unwrap();
    redis.run(&["SETRANGE", "old", "5000000", "x"]);
    let most = redis.stat("used_memory") + 1_000_000;
    redis.configure("maxmemory-policy", "volatile-lru");
    redis.configure("maxmemory", &most.to_string());
    link.drop_next_reply();

    let commands = guard.guarded().command("INCR", "n", NO_ARGUMENTS);
    let commands = commands.command("SETRANGE", "report", ["2000000", "x"]);
    let call = tokio::spawn(commands.run());
    eventually("the eviction", || !redis.exists("job")).await;
    redis.configure("maxmemory", "0");

    assert_eq!(redis.get("n").unwrap(), "1");
    assert_fails(call.await.unwrap(), ErrorKind::OutcomeUnknown);
}

#[tokio::test]
async fn one_call_of_quick_reads_costs_no_other_holder_its_lock() {
    let redis = Redis::start();
    let (client, other) = (redis.client().await, redis.client().await);
    let guard = hold(&client.mutex("job")).await;
    redis.run(&["SETRANGE", "document", "1000000", "x"]);
    let bystander = hold(&other.mutex("other").ttl(secs(1))).await;

    let read = |all: leasehold::Guarded, _| all.command("GET", "document", NO_ARGUMENTS);
    _ = (0..500).fold(guard.guarded(), read).run().await;

    bystander.release().await.unwrap();
}

#[tokio::test]
async fn too_few_replicas_do_not_hide_that_a_command_failed() {
    let redis = Redis::start_with(&["--repl-diskless-sync-delay", "0"]);
    let port = redis.addr().port().to_string();
    let replica = Redis::start_with(&["--replicaof", "127.0.0.1", &port]);
    let client = builder(&redis.url()).min_replicas(1);
    let client = client.request_timeout(secs(3)).connect().await.unwrap();
    eventually("the replica", || {
        redis.run(&["SET", "text", "not a number"]);
        redis.query::<u32>(&["WAIT", "1", "100"]) == 1
    })
    .await;
    let guard = hold(&client.mutex("job")).await;
    replica.freeze().unwrap();

    let commands = guard.guarded().command("INCR", "text", NO_ARGUMENTS);
    let commands = commands.command("SET", "done", ["yes"]);
    let error = commands.run().await.unwrap_err();

    assert!(!redis.exists("done"));
    assert!(error.earlier_replies().is_some(), "{error}");
}

#[tokio::test]
async fn a_server_that_cannot_save_is_known_to_have_run_nothing() {
    let redis = Redis::start();
    let client = connect_impatient(&redis.url(), secs(2)).await;
    let guard = hold(&client.mutex("job")).await;
    guard.guarded().run().await.unwrap();
    let setting = |name| redis.query::<(String, String)>(&["CONFIG", "GET", name]).1;
    // A snapshot cannot replace a directory.
    let snapshot = std::path::Path::new(&setting("dir")).join(setting("dbfilename"));
    std::fs::create_dir(snapshot).unwrap();
    redis.configure("save", "3600 1");
    redis.run(&["BGSAVE"]);
    eventually("MISCONF", || redis.try_query::<()>(&["DEL", "x"]).is_err()).await;

    assert_fails(count(&guard, "n").await, ErrorKind::Refused);
}

#[tokio::test]
async fn hincrby_is_exact_under_the_documented_rule() {
    let redis = Redis::start();
    redis.run(&acl_rule("app", &[]));
    redis.run(&["ACL", "SETUSER", "app", "+hincrby"]);
    let client = builder(&format!("redis://app:secret@{}", redis.addr())).prefix("shop:");
    let guard = hold(&client.connect().await.unwrap().mutex("job")).await;

    let commands = (guard.guarded())
        .command("HINCRBY", "shop:ids", ["a", "9007199254740993"])
        .command("HINCRBY", "shop:ids", ["b", "9223372036854775807"]);

    let exact = [Integer(9_007_199_254_740_993), Integer(i64::MAX)];
    assert_eq!(commands.run().await.unwrap(), exact);
}

#[tokio::test]
async fn select_is_refused_or_keeps_the_receipt_in_its_place() {
    let redis = Redis::start();
    let (link, client) = redis.proxied_client().await;
    let guard = hold(&client.mutex("job")).await;
    guard.guarded().run().await.unwrap();
    link.drop_next_reply();

    let commands = guard.guarded().command("SELECT", "1", NO_ARGUMENTS);
    let outcome = commands.command("INCR", "n", NO_ARGUMENTS).run().await;

    if let Err(error) = outcome {
        assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error}");
    }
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
    let bystander = hold(&other.mutex("other").ttl(secs(1))).await;

    let reads = (0..300).map(|_| async { read.clone().run().await.is_ok() });
    let served = join_all(reads).await.into_iter().filter(|it| *it).count();

    let peak = redis.stat("used_memory_peak") >> 20;
    println!("{served} served, {peak} MiB at the peak");
    bystander.release().await.unwrap();
}

#[tokio::test]
async fn a_flood_of_reads_costs_no_replicated_holder_its_lock() {
    let sentinel = Sentinel::start().unwrap();
    let connect = || builder(&sentinel.url()).min_replicas(1).connect();
    let (client, other) = (connect().await.unwrap(), connect().await.unwrap());
    let guard = hold(&client.mutex("job")).await;
    let write = guard.guarded().command("SET", "doc", [vec![7; 1_000_000]]);
    write.run().await.unwrap();
    let bystander = hold(&other.mutex("other").ttl(secs(1))).await;

    let read = guard.guarded().command("GET", "doc", NO_ARGUMENTS);
    let reads = (0..300).map(|_| async { read.clone().run().await.is_ok() });
    let served = join_all(reads).await.into_iter().filter(|it| *it).count();

    println!("{served} served");
    bystander.release().await.unwrap();
}

/// The control for the floods of reads: as many bytes, but in the requests.
#[tokio::test]
async fn a_flood_of_writes_costs_no_other_holder_its_lock() {
    let redis = Redis::start();
    let (client, other) = (redis.client().await, redis.client().await);
    let guard = hold(&client.mutex("job")).await;
    let bystander = hold(&other.mutex("other").ttl(secs(1))).await;
    let large = guard.guarded().command("SET", "doc", [vec![7; 4_000_000]]);
    let many = (0..1000).fold(guard.guarded(), |it, _| it.command("SADD", "s", ["x"; 7]));

    for (call, times) in [(large, 100), (many, 300)] {
        let calls = Vec::from_iter((0..times).map(|_| call.clone().run()));
        let served = join_all(calls).await.iter().filter(|it| it.is_ok()).count();
        println!("{served} of {times} served");
    }

    bystander.release().await.unwrap();
}

#[tokio::test]
async fn taking_the_lock_again_after_an_unknown_outcome_bars_the_request_on_re_entry() {
    let redis = Redis::start();
    let relay = Relay::start(redis.addr()).await;
    let client = connect_impatient(&relay.url(), secs(2)).await;
    let mutex = client.owner().mutex("job");
    let (_outer, inner) = (hold(&mutex).await, hold(&mutex).await);
    inner.guarded().run().await.unwrap();
    relay.hold_back("tally");
    redis.freeze().unwrap();
    assert_fails(count(&inner, "tally").await, ErrorKind::OutcomeUnknown);
    redis.thaw().unwrap();

    // What the documentation advises.
    inner.release().await.unwrap();
    let again = hold(&mutex).await;
    let read = again.guarded().command("EXISTS", "tally", NO_ARGUMENTS);
    assert_eq!(read.run().await.unwrap(), [Integer(0)]);
    count(&again, "tally").await.unwrap();
    relay.deliver().await;

    assert_eq!(redis.get("tally").unwrap(), "1");
}
