//! One set of behaviours, for every kind of lock and for the cache, on every deployment.
//!
//! Each test starts one deployment and runs all the behaviours on it side by side, each under a
//! name of its own.

#[path = "../kinds/kind.rs"]
mod kind;
#[path = "../support/mod.rs"]
mod support;

mod cache;
mod locks;
mod site;

use std::convert::Infallible;
use std::slice;

use leasehold::ErrorKind;
use leasehold::testing::{Cluster, Quorum, Sentinel, Server};

use self::kind::Kind;
use self::site::Site;
use self::support::*;

#[tokio::test]
async fn one_server_keeps_the_contract() {
    let server = Server::start().unwrap();
    let site = Site::new(builder(&server.url()), slice::from_ref(&server)).await;
    site.assert_keeps_the_contract().await;
}

#[tokio::test]
async fn memory_keeps_the_contract() {
    Site::in_memory().await.assert_keeps_the_contract().await;
}

#[tokio::test(start_paused = true)]
async fn memory_keeps_the_contract_on_a_paused_clock() {
    Site::in_memory().await.assert_keeps_the_contract().await;
}

#[tokio::test]
async fn a_user_with_the_smallest_documented_rule_keeps_the_contract() {
    let redis = Redis::start();
    redis.run(&acl_rule("app", &["redisson_lock"]));
    let url = format!("redis://app:secret@{}", redis.addr());

    let site = Site::new(builder(&url), slice::from_ref(&redis)).await;
    site.assert_keeps_the_contract().await;
}

#[tokio::test]
async fn sentinel_keeps_the_contract() {
    let sentinel = Sentinel::start().unwrap();
    let site = Site::new(builder(&sentinel.url()), sentinel.servers()).await;
    site.assert_keeps_the_contract().await;
}

#[tokio::test]
async fn a_cluster_keeps_the_contract() {
    let cluster = Cluster::start().unwrap();
    let site = Site::new(builder(&cluster.url()), cluster.servers()).await;
    site.assert_keeps_the_contract().await;
}

#[tokio::test]
async fn min_replicas_keeps_the_contract() {
    let sentinel = Sentinel::start().unwrap();
    let confirmed = builder(&sentinel.url()).min_replicas(1);
    let mut site = Site::new(confirmed, sentinel.servers()).await;
    // The replica has a twelfth of the TTL to answer.
    site.short_ttl = secs(12);
    site.assert_keeps_the_contract().await;
}

#[tokio::test]
async fn tls_keeps_the_contract() {
    let authority = Authority::new();
    let cluster = authority.start(Cluster::start_with);
    let site = Site::new(authority.builder(&cluster.url()), cluster.servers()).await;
    site.assert_keeps_the_contract().await;
}

#[tokio::test]
async fn a_quorum_keeps_the_contract_for_mutexes_and_refuses_the_rest() {
    let (quorum, max_ttl) = (Quorum::start().unwrap(), secs(4));
    let rule = acl_rule("app", &["Redlock, and warnings"]);
    for server in quorum.servers() {
        let mut admin = redis::Client::open(server.url()).unwrap();
        redis::cmd(rule[0])
            .arg(&rule[1..])
            .exec(&mut admin)
            .unwrap();
    }
    let url = quorum.url().replace("://", "://app:secret@");
    let options = builder(&url).max_ttl(max_ttl).ttl(max_ttl);
    let mut site = Site::new(options, quorum.servers()).await;
    (site.kinds, site.is_quorum) = (&[Kind::Mutex, Kind::Multi, Kind::Owned], true);
    // A server votes once it has been up for `max_ttl`, which it reports in whole seconds.
    tokio::time::sleep(max_ttl + secs(2)).await;

    let client = site.client().await;
    for kind in Kind::ALL.iter().filter(|kind| !site.kinds.contains(kind)) {
        let lock = kind.lock(&client, "job");
        assert_fails(
            promptly("an answer", lock.lock()).await,
            ErrorKind::Unsupported,
        );
        assert_fails(lock.try_lock().await, ErrorKind::Unsupported);
    }
    let rows = client.cache::<u32>("rows");
    let loaded = rows.get_or_load("key", async || Ok::<_, Infallible>(Some(1)));
    cache::assert_cache_fails(loaded.await, ErrorKind::Unsupported);
    assert_fails(rows.invalidate("key").await, ErrorKind::Unsupported);

    site.assert_keeps_the_contract().await;
}
