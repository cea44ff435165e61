//! Many stories on one site, for a deployment that is slow to start or is watched as a whole.

use futures_util::future::join_all;

use crate::builds::Pair;
use crate::request::Kind;
use crate::scene::Scene;
use crate::site::Site;
use crate::stories::{MUTEXES, OWN_KINDS, cache, inspection, kinds, locks};

/// Taking, waiting for, renewing, releasing and describing locks of these kinds.
pub async fn locks(site: &Site<'_>, pair: Pair, kinds: &[Kind]) {
    let scene = || Scene::new(site, pair);
    for &kind in kinds {
        locks::a_holder_keeps_the_other_out_until_it_releases(scene(), kind).await;
        inspection::status_names_the_others_holder_and_waiters(scene(), kind).await;
        if site.has_queues {
            locks::a_waiter_that_gives_up_is_passed_over(scene(), kind).await;
        }
    }
    let slow_stories = async |&kind| {
        tokio::join!(
            locks::a_lease_outlives_its_ttl_while_the_other_waits(scene(), kind),
            locks::the_other_takes_over_from_a_killed_holder(scene(), kind),
            locks::min_hold_keeps_the_other_out_after_a_release(scene(), kind),
        )
    };
    join_all(kinds.iter().map(slow_stories)).await;
}

/// All that the base ACL rule is for: the cache, and every lock kind but Redisson's.
pub async fn locks_and_cache(site: &Site<'_>, pair: Pair) {
    let scene = || Scene::new(site, pair);
    locks(site, pair, &OWN_KINDS).await;
    kinds::readers_share_and_a_writer_waits_for_them_all(scene()).await;
    kinds::a_downgrade_lets_readers_in_and_keeps_writers_out(scene()).await;
    kinds::permits_are_counted_together(scene()).await;
    kinds::a_multi_lock_and_a_mutex_on_its_last_name_exclude_each_other(scene()).await;
    kinds::an_owner_keeps_the_other_out_until_its_last_guard_goes(scene()).await;
    kinds::a_name_in_use_as_another_kind_is_a_conflict(scene()).await;
    cache::loaded_values_and_absent_rows_are_hits_for_the_other(scene()).await;
    cache::an_insert_is_read_by_the_other_until_it_invalidates(scene()).await;
    cache::a_stale_entry_is_served_while_the_other_refreshes_it(scene()).await;
    cache::a_caller_waits_for_the_others_load(scene()).await;
    cache::a_caller_takes_over_the_load_that_the_other_drops(scene()).await;
    cache::a_load_that_the_other_revokes_is_not_stored(scene()).await;
}

/// Listing and breaking every kind that the site has, but Redisson's.
pub async fn list_and_break(site: &Site<'_>, pair: Pair) {
    let scene = || Scene::new(site, pair);
    let kinds: &[Kind] = if site.has_queues {
        &OWN_KINDS
    } else {
        &MUTEXES
    };
    for &kind in kinds {
        inspection::list_finds_the_others_lock(scene(), kind).await;
        inspection::break_tells_the_others_holder_and_serves_its_waiter(scene(), kind).await;
    }
}
