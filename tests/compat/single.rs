//! Every scenario on one server, with each release and the working tree in either part.

use leasehold::testing::Server;

use crate::builds::pairs;
use crate::fixture::Fixture;
use crate::site::Site;

async fn run(scenario: impl AsyncFn(Fixture<'_>)) {
    for pair in pairs() {
        let server = Server::start().expect("start a server");
        scenario(Fixture::new(&Site::one_server(&server), pair)).await;
    }
}

/// A test for each scenario, named after it.
macro_rules! tests {
    ($($module:ident::$scenario:ident $(($kind:expr))?,)*) => {$(
        #[tokio::test]
        async fn $scenario() {
            use crate::scenarios::$module::$scenario;
            crate::single::run(async |fixture| $scenario(fixture $(, $kind)?).await).await;
        }
    )*};
}

/// A module for each kind, with the tests that all kinds share.
macro_rules! tests_of_each_kind {
    ($($name:ident: $kind:expr,)*) => {$(
        mod $name {
            tests! {
                locks::a_holder_keeps_the_other_out_until_it_releases($kind),
                locks::waiters_are_served_in_order_of_arrival($kind),
                locks::a_waiter_that_gives_up_is_passed_over($kind),
                locks::hand_offs_come_by_message($kind),
                locks::tokens_rise_when_the_clock_is_behind($kind),
                locks::a_lease_outlives_its_ttl_while_the_other_waits($kind),
                locks::the_other_takes_over_from_a_killed_holder($kind),
                locks::min_hold_keeps_the_other_out_after_a_release($kind),
                inspection::status_names_the_others_holder_and_waiters($kind),
                inspection::list_finds_the_others_lock($kind),
                inspection::break_tells_the_others_holder_and_serves_its_waiter($kind),
            }
        }
    )*};
}

tests_of_each_kind! {
    mutex: crate::request::Kind::Mutex,
    rwlock: crate::request::Kind::Write,
    semaphore: crate::scenarios::ALL_PERMITS,
    multi_lock: crate::request::Kind::Multi,
    owner: crate::request::Kind::Owned,
    redisson_lock: crate::request::Kind::Redisson,
}

tests! {
    kinds::readers_share_and_a_writer_waits_for_them_all,
    kinds::readers_renew_side_by_side,
    kinds::a_downgrade_lets_readers_in_and_keeps_writers_out,
    kinds::permits_are_counted_together,
    kinds::a_multi_lock_and_a_mutex_on_its_last_name_exclude_each_other,
    kinds::an_owner_keeps_the_other_out_until_its_last_guard_goes,
    kinds::a_mutex_and_a_redisson_lock_exclude_each_other,
    kinds::a_name_in_use_as_another_kind_is_a_conflict,
    inspection::one_of_several_holders_is_seen_and_broken_alone,
}

/// A module for each way of storing a lock, with the tests of its marks.
macro_rules! tests_of_marks {
    ($($name:ident: $kind:expr,)*) => {$(
        mod $name {
            tests! {
                marks::a_killed_waiter_does_not_keep_the_other_out($kind),
                marks::a_waiter_that_is_set_aside_is_seen_and_served($kind),
                marks::a_long_min_hold_survives_a_step_of_the_clock_until_it_is_broken($kind),
            }
        }
    )*};
}

tests_of_marks! {
    marks_of_a_mutex: crate::request::Kind::Mutex,
    marks_of_a_shared_lock: crate::request::Kind::Write,
}

mod cache {
    tests! {
        cache::loaded_values_and_absent_rows_are_hits_for_the_other,
        cache::an_insert_is_read_by_the_other_until_it_invalidates,
        cache::a_stale_entry_is_served_while_the_other_refreshes_it,
        cache::a_caller_waits_for_the_others_load,
        cache::the_end_of_a_load_comes_by_message,
        cache::a_caller_takes_over_the_load_that_the_other_drops,
        cache::a_load_that_the_other_revokes_is_not_stored,
        cache::a_caller_in_a_crowd_is_served_when_the_others_load_ends,
    }
}
