//! What holds for an exclusive hold of any kind.

use std::time::{Duration, Instant};

use crate::fixture::Fixture;
use crate::request::{Kind, Lock};
use crate::support::secs;
use crate::wake_ups::repeat_promptly;

pub async fn a_holder_keeps_the_other_out_until_it_releases(fixture: Fixture<'_>, kind: Kind) {
    let (lock, (first, second)) = (fixture.lock(kind), fixture.peers().await);
    let guard = first.hold(&lock).await;
    second.assert_kept_out(&lock).await;

    let guard = guard.hand_to(fixture.enqueue(&second, &lock).await).await;
    first.assert_kept_out(&lock).await;
    guard.release().await;
}

pub async fn waiters_are_served_in_order_of_arrival(fixture: Fixture<'_>, kind: Kind) {
    let (lock, (holder, a)) = (fixture.lock(kind), fixture.peers().await);
    let ((b, c), (d, e)) = (fixture.peers().await, fixture.peers().await);
    let mut guard = holder.hold(&lock).await;
    let mut waiters = Vec::new();
    // Each build follows itself and the other.
    for peer in [&a, &b, &d, &c, &e] {
        waiters.push(fixture.enqueue(peer, &lock).await);
    }

    for waiter in waiters {
        guard = guard.hand_to(waiter).await;
    }
    guard.release().await;
}

pub async fn a_waiter_that_gives_up_is_passed_over(fixture: Fixture<'_>, kind: Kind) {
    let lock = fixture.lock(kind);
    let ((holder, quitter), (patient, _)) = (fixture.peers().await, fixture.peers().await);
    let guard = holder.hold(&lock).await;
    let ahead = fixture.enqueue(&quitter, &lock).await;
    let behind = fixture.enqueue(&patient, &lock).await;

    ahead.cancel().await;
    fixture.queued(1).await;
    guard.hand_to(behind).await.release().await;
}

pub async fn hand_offs_come_by_message(fixture: Fixture<'_>, kind: Kind) {
    let (first, second) = fixture.peers().await;
    // With a TTL no longer than a waiter's lease, the token in the message is used as it is. With a
    // longer one, the message has the waiter ask.
    for lock in [fixture.lock_for(kind, secs(10)), fixture.lock(kind)] {
        let mut guard = first.hold(&lock).await;
        for peer in [&second, &first] {
            let waiter = fixture.enqueue(peer, &lock).await;
            fixture.silence().await;
            guard = guard.hand_to(waiter).await;
        }
        repeat_promptly(async || {
            for peer in [&second, &first] {
                guard = guard.hand_to(fixture.enqueue(peer, &lock).await).await;
            }
        })
        .await;
        guard.release().await;
    }
}

/// Tokens follow the clock unless the counter is ahead of it, so only then would two counters show.
pub async fn tokens_rise_when_the_clock_is_behind(fixture: Fixture<'_>, kind: Kind) {
    let (lock, (first, second)) = (fixture.lock(kind), fixture.peers().await);
    let before = first.hold(&lock).await;
    before.release().await;
    fixture.site.advance_counters();

    let ahead = first.hold(&lock).await;
    let leap = Duration::from_micros(ahead.tokens[0] - before.tokens[0]);
    assert!(leap >= secs(3600), "the counter was not used: {leap:?}");
    ahead.release().await;
    let guard = second.hold(&lock).await;
    guard.assert_follows(&ahead.tokens);
    guard.release().await;
}

pub async fn a_lease_outlives_its_ttl_while_the_other_waits(fixture: Fixture<'_>, kind: Kind) {
    let lock = fixture.lock_for(kind, fixture.site.short_ttl);
    let (first, second) = fixture.peers().await;
    let guard = first.hold(&lock).await;
    let waiter = fixture.enqueue(&second, &lock).await;

    guard.assert_outlives(lock.ttl).await;
    guard.hand_to(waiter).await.release().await;
}

pub async fn the_other_takes_over_from_a_killed_holder(fixture: Fixture<'_>, kind: Kind) {
    let (first, second) = fixture.peers().await;
    let brief = fixture.lock_for(kind, fixture.site.short_ttl);
    let tokens = first.hold(&brief).await.tokens;
    let waiter = fixture.enqueue(&second, &fixture.lock(kind)).await;

    drop(first);
    let guard = waiter.granted().await;
    guard.assert_follows(&tokens);
    guard.release().await;
}

pub async fn min_hold_keeps_the_other_out_after_a_release(fixture: Fixture<'_>, kind: Kind) {
    let (lock, (first, second)) = (fixture.lock(kind), fixture.peers().await);
    let min_hold = secs(1);
    let asked = Instant::now();
    let guard = first
        .hold(&Lock {
            min_hold,
            ..lock.clone()
        })
        .await;
    guard.release().await;

    let next = second.hold(&lock).await;
    // The server counts in whole milliseconds.
    let kept_out_for = asked.elapsed() + Duration::from_millis(2);
    assert!(kept_out_for >= min_hold, "entered after {kept_out_for:?}");
    next.assert_follows(&guard.tokens);
    next.release().await;
}
