//! Stored forms that one build may write and the other not know.

use serde_json::json;

use crate::fixture::Fixture;
use crate::request::{Kind, Lock, Request};
use crate::support::{LONG_TTL, SHORT_TTL};

/// Leaves the first waiter as the working tree leaves an absent one, with its kept turn over.
const SET_ASIDE: &str = "
local first = redis.call('ZRANGEBYSCORE', KEYS[1], 0, '+inf', 'WITHSCORES', 'LIMIT', 0, 1)
redis.call('ZADD', KEYS[1], string.format('%.0f', first[2] * 1024), first[1], -1, '~0:0:0:turn:0:')";

/// A killed waiter of the first build's costs at most its lease, whichever build passes it.
pub async fn a_killed_waiter_does_not_keep_the_other_out(fixture: Fixture<'_>, kind: Kind) {
    let (lock, brief) = (fixture.lock(kind), fixture.lock_for(kind, SHORT_TTL));
    let ((holder, patient), (doomed, _)) = (fixture.peers().await, fixture.peers().await);
    let guard = holder.hold(&lock).await;
    fixture.enqueue(&doomed, &brief).await;
    let waiter = fixture.enqueue(&patient, &lock).await;

    drop(doomed);

    let guard = guard.hand_to(waiter).await;
    holder.assert_kept_out(&lock).await;
    guard.release().await;
}

/// The waiter is in fact there, as one is that has just reconnected.
pub async fn a_waiter_that_is_set_aside_is_seen_and_served(fixture: Fixture<'_>, kind: Kind) {
    let (lock, (holder, other)) = (fixture.lock(kind), fixture.peers().await);
    // Only the working tree's waiters are ever set aside.
    if !fixture.second_is_working_tree() {
        return;
    }
    let guard = holder.hold(&lock).await;
    let waiter = fixture.enqueue(&other, &lock).await;
    fixture.site.run_on_queues(SET_ASIDE);

    let status = holder.ask(Request::Status(fixture.name.clone())).await;
    assert_eq!(status["waiter_count"], 1);
    assert_eq!(status["waiters"][0]["process"], other.identity());
    let guard = guard.hand_to(waiter).await;
    holder.assert_kept_out(&lock).await;
    guard.release().await;
}

pub async fn a_long_min_hold_survives_a_step_of_the_clock_until_it_is_broken(
    fixture: Fixture<'_>,
    kind: Kind,
) {
    let (first, second) = fixture.peers().await;
    let (name, brief) = (&fixture.name, fixture.lock_for(kind, SHORT_TTL));
    let min_hold = LONG_TTL;
    let guard = first.hold(&Lock { min_hold, ..brief }).await;
    guard.release().await;
    fixture.site.step_clock_back();

    second.assert_kept_out(&fixture.lock(kind)).await;
    assert!(fixture.site.time_to_live(name) > LONG_TTL);
    let status = second.ask(Request::Status(name.clone())).await;
    assert_eq!(status["holders"][0]["process"], first.identity());
    let broken = second.ask(Request::Break(name.clone(), guard.tokens[0]));
    assert_eq!(broken.await, json!(true));
    let next = second.hold(&fixture.lock(kind)).await;
    next.assert_follows(&guard.tokens);
}
