//! Each release and the working tree in a cluster, where every slot has a counter of its own.

use leasehold::testing::Cluster;

use crate::builds::pairs;
use crate::fixture::Fixture;
use crate::request::Kind;
use crate::scenarios::locks;
use crate::site::Site;
use crate::suites;

#[tokio::test]
async fn locks_tokens_and_the_cache_are_shared() {
    let cluster = Cluster::start().expect("start a cluster");
    let site = Site::cluster(&cluster);
    for pair in pairs() {
        suites::locks_and_cache(&site, pair).await;
        suites::list_and_break(&site, pair).await;
        locks::tokens_rise_when_the_clock_is_behind(Fixture::new(&site, pair), Kind::Mutex).await;
    }
}
