//! Each release and the working tree on a Redlock quorum, where waiters poll and have no order.

use std::time::Duration;

use futures_util::future::join_all;
use leasehold::testing::Quorum;

use crate::builds::pairs;
use crate::fixture::Fixture;
use crate::request::Kind;
use crate::scenarios::{MUTEXES, inspection, locks};
use crate::site::Site;
use crate::suites;
use crate::support::{SHORT_TTL, secs};

/// Longer than a test's patience, so that expiry cannot pass for a release. A holder still renews,
/// and so learns of a break, well within that patience.
const MAX_TTL: Duration = secs(12);

#[tokio::test]
async fn holders_exclude_each_other_renew_and_hand_over() {
    let quorum = Quorum::start().expect("start a quorum");
    let site = Site::quorum(&quorum, MAX_TTL).await;
    for pair in pairs() {
        suites::locks(&site, pair, &MUTEXES).await;
    }
}

#[tokio::test]
async fn each_lists_and_breaks_the_others_locks() {
    let quorum = Quorum::start().expect("start a quorum");
    let site = Site::quorum(&quorum, MAX_TTL).await;
    for pair in pairs() {
        let inspect = async |kind| {
            let fixture = || Fixture::new(&site, pair);
            inspection::list_finds_the_others_lock(fixture(), kind).await;
            inspection::break_tells_the_others_holder_and_serves_its_waiter(fixture(), kind).await;
        };
        join_all(MUTEXES.map(inspect)).await;
    }
}

#[tokio::test]
async fn tokens_rise_when_the_clocks_are_behind() {
    for pair in pairs() {
        let quorum = Quorum::start().expect("start a quorum");
        let site = Site::quorum(&quorum, SHORT_TTL).await;
        locks::tokens_rise_when_the_clock_is_behind(Fixture::new(&site, pair), Kind::Mutex).await;
    }
}
