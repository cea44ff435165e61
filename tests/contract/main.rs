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

use std::slice;

use leasehold::testing::{Cluster, Sentinel, Server};

use self::site::Site;
use self::support::*;

#[tokio::test]
async fn one_server_keeps_the_contract() {
    let server = Server::start().unwrap();
    let site = Site::new(builder(&server.url()), slice::from_ref(&server));
    site.assert_keeps_the_contract().await;
}

#[tokio::test]
async fn a_user_with_the_smallest_documented_rule_keeps_the_contract() {
    let redis = Redis::start();
    redis.run(&acl_rule("app", &["redisson_lock"]));
    let url = format!("redis://app:secret@{}", redis.addr());

    let site = Site::new(builder(&url), slice::from_ref(&redis));
    site.assert_keeps_the_contract().await;
}

#[tokio::test]
async fn sentinel_keeps_the_contract() {
    let sentinel = Sentinel::start().unwrap();
    let site = Site::new(builder(&sentinel.url()), sentinel.servers());
    site.assert_keeps_the_contract().await;
}

#[tokio::test]
async fn a_cluster_keeps_the_contract() {
    let cluster = Cluster::start().unwrap();
    let site = Site::new(builder(&cluster.url()), cluster.servers());
    site.assert_keeps_the_contract().await;
}

#[tokio::test]
async fn min_replicas_keeps_the_contract() {
    let sentinel = Sentinel::start().unwrap();
    let confirmed = builder(&sentinel.url()).min_replicas(1);
    let mut site = Site::new(confirmed, sentinel.servers());
    // The replica has a twelfth of the TTL to answer.
    site.short_ttl = secs(12);
    site.assert_keeps_the_contract().await;
}

#[tokio::test]
async fn tls_keeps_the_contract() {
    let authority = Authority::new();
    let cluster = authority.start(Cluster::start_with);
    let site = Site::new(authority.builder(&cluster.url()), cluster.servers());
    site.assert_keeps_the_contract().await;
}
