//! Each limit on a lock's options, from both sides.

use std::time::Duration;

use super::rig::{TTL, ms, mutex};
use crate::engine::LockOptions;
use crate::protocol::ClaimKind;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// The first value must be allowed, and the second refused with this in the cause.
#[track_caller]
fn assert_limit<T>(values: [T; 2], max_ttl: Duration, set: fn(&mut LockOptions, T), cause: &str) {
    let [allowed, refused] = values.map(|value| {
        let mut options = mutex("job");
        set(&mut options, value);
        options.check(max_ttl)
    });
    allowed.unwrap();
    let error = refused.unwrap_err();
    assert!(error.cause_text().contains(cause), "{error}");
}

#[test]
fn each_limit_can_be_reached_and_not_passed() {
    let (any, up_to) = (Duration::MAX, |limit| [limit, limit + ms(1)]);
    let ttl = |it: &mut LockOptions, ttl| it.lock.ttl = ttl;
    let min_hold = |it: &mut LockOptions, time| it.limits_mut().min_hold = time;
    let permits =
        |it: &mut LockOptions, count| it.lock.kind = ClaimKind::Permits { count, limit: 3 };
    let above_zero = [Some(ms(1)), Some(ms(0))];

    assert_limit([ms(100), ms(99)], any, ttl, "the TTL is");
    assert_limit(up_to(DAY), any, ttl, "the TTL is");
    assert_limit(up_to(TTL), TTL, ttl, "the TTL is");
    assert_limit(up_to(DAY), any, min_hold, "the min_hold is");
    assert_limit(up_to(TTL), TTL, min_hold, "the min_hold is");
    assert_limit(
        up_to(TTL / 3),
        any,
        |it, to| it.limits_mut().grace = Some(to),
        "grace",
    );
    let turns = |it: &mut LockOptions, turns| it.limits_mut().local_turns = turns;
    assert_limit([1, 0], any, turns, "local_turns");
    assert_limit([1024, 1025], any, turns, "local_turns");
    assert_limit(
        above_zero,
        any,
        |it, to| it.limits_mut().max_hold = to,
        "zero",
    );
    assert_limit(
        above_zero,
        any,
        |it, to| it.limits_mut().idle_timeout = to,
        "zero",
    );
    assert_limit([1, 0], any, permits, "0 permits");
    assert_limit([3, 4], any, permits, "4 permits");
}

#[test]
fn an_error_names_the_lock() {
    let error = mutex("job").check(ms(1)).unwrap_err();

    assert!(error.to_string().starts_with("lock \"job\""), "{error}");
}
