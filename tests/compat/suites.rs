//! Many scenarios on one site, for a deployment that is slow to start or is watched as a whole.

use futures_util::future::join_all;

use crate::builds::Pair;
use crate::fixture::Fixture;
use crate::request::Kind;
use crate::scenarios::{MUTEXES, OWN_KINDS, cache, inspection, kinds, locks};
use crate::site::Site;

/// Taking, waiting for, renewing, releasing and describing locks of these kinds.
pub async fn locks(site: &Site<'_>, pair: Pair, kinds: &[Kind]) {
    let fixture = || Fixture::new(site, pair);
    for &kind in kinds {
        locks::a_holder_keeps_the_other_out_until_it_releases(fixture(), kind).await;
        inspection::status_names_the_others_holder_and_waiters(fixture(), kind).await;
        if site.has_queues {
            locks::a_waiter_that_gives_up_is_passed_over(fixture(), kind).await;
        }
    }
    let slow_scenarios = async |&kind| {
        tokio::join!(
            locks::a_lease_outlives_its_ttl_while_the_other_waits(fixture(), kind),
            locks::the_other_takes_over_from_a_killed_holder(fixture(), kind),
            locks::min_hold_keeps_the_other_out_after_a_release(fixture(), kind),
        )
    };
    join_all(kinds.iter().map(slow_scenarios)).await;
}

/// All that the base ACL rule is for: the cache, and every lock kind but Redisson's.
pub async fn locks_and_cache(site: &Site<'_>, pair: Pair) {
    let fixture = || Fixture::new(site, pair);
    locks(site, pair, &OWN_KINDS).await;
    kinds::readers_share_and_a_writer_waits_for_them_all(fixture()).await;
    kinds::a_downgrade_lets_readers_in_and_keeps_writers_out(fixture()).await;
    kinds::permits_are_counted_together(fixture()).await;
    kinds::a_multi_lock_and_a_mutex_on_its_last_name_exclude_each_other(fixture()).await;
    kinds::an_owner_keeps_the_other_out_until_its_last_guard_goes(fixture()).await;
    kinds::a_name_in_use_as_another_kind_is_a_conflict(fixture()).await;
    cache::loaded_values_and_absent_rows_are_hits_for_the_other(fixture()).await;
    cache::an_insert_is_read_by_the_other_until_it_invalidates(fixture()).await;
    cache::a_stale_entry_is_served_while_the_other_refreshes_it(fixture()).await;
    cache::a_caller_waits_for_the_others_load(fixture()).await;
    cache::a_caller_takes_over_the_load_that_the_other_drops(fixture()).await;
    cache::a_load_that_the_other_revokes_is_not_stored(fixture()).await;
}

/// Listing and breaking every kind that the site has, but Redisson's.
pub async fn list_and_break(site: &Site<'_>, pair: Pair) {
    let fixture = || Fixture::new(site, pair);
    let kinds: &[Kind] = if site.has_queues {
        &OWN_KINDS
    } else {
        &MUTEXES
    };
    for &kind in kinds {
        inspection::list_finds_the_others_lock(fixture(), kind).await;
        inspection::break_tells_the_others_holder_and_serves_its_waiter(fixture(), kind).await;
    }
}
