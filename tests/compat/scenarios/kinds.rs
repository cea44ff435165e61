//! What is particular to one kind of lock, or to two kinds that meet on one name.

use serde_json::json;

use crate::fixture::Fixture;
use crate::request::{Kind, Lock, Request, sibling};

pub async fn readers_share_and_a_writer_waits_for_them_all(fixture: Fixture<'_>) {
    let (read, write) = (fixture.lock(Kind::Read), fixture.lock(Kind::Write));
    let (first, second) = fixture.peers().await;
    let (early, late) = (first.hold(&read).await, second.hold(&read).await);
    late.assert_follows(&early.tokens);
    let writer = fixture.enqueue(&second, &write).await;
    let next_readers = [
        fixture.enqueue(&first, &read).await,
        fixture.enqueue(&second, &read).await,
    ];

    late.release().await;
    assert_eq!(fixture.waiters(), 3);
    let writer = early.hand_to(writer).await;
    assert_eq!(fixture.waiters(), 2);

    let [one, other] = next_readers;
    let (one, other) = (writer.hand_to(one).await, other.granted().await);
    other.assert_follows(&one.tokens);
    one.release().await;
    other.release().await;
}

pub async fn readers_renew_side_by_side(fixture: Fixture<'_>) {
    let read = fixture.lock_for(Kind::Read, fixture.site.short_ttl);
    let (first, second) = fixture.peers().await;
    let (one, other) = (first.hold(&read).await, second.hold(&read).await);
    let writer = fixture.enqueue(&second, &fixture.lock(Kind::Write)).await;

    tokio::join!(
        one.assert_outlives(read.ttl),
        other.assert_outlives(read.ttl)
    );
    other.release().await;
    one.hand_to(writer).await.release().await;
}

pub async fn a_downgrade_lets_readers_in_and_keeps_writers_out(fixture: Fixture<'_>) {
    let (read, write) = (fixture.lock(Kind::Read), fixture.lock(Kind::Write));
    let (first, second) = fixture.peers().await;
    let writing = first.hold(&write).await;
    let reader = fixture.enqueue(&second, &read).await;
    let writer = fixture.enqueue(&second, &write).await;

    let reading = first
        .send(Request::Downgrade(writing.id, read))
        .granted()
        .await;
    reading.assert_follows(&writing.tokens);
    reader.granted().await.release().await;
    assert_eq!(fixture.waiters(), 1);
    reading.hand_to(writer).await.release().await;
}

pub async fn permits_are_counted_together(fixture: Fixture<'_>) {
    let [one, two] = [1, 2].map(|count| fixture.lock(Kind::Permits(count)));
    let (first, second) = fixture.peers().await;
    let large = first.hold(&two).await;
    second.assert_kept_out(&two).await;
    let small = second.hold(&one).await;
    first.assert_kept_out(&one).await;
    let waiter = fixture.enqueue(&second, &two).await;

    small.release().await;
    assert_eq!(fixture.waiters(), 1);
    // A permit is free, but the waiter came first.
    first.assert_kept_out(&one).await;
    large.hand_to(waiter).await.release().await;
}

pub async fn a_multi_lock_and_a_mutex_on_its_last_name_exclude_each_other(fixture: Fixture<'_>) {
    let (multi, (first, second)) = (fixture.lock(Kind::Multi), fixture.peers().await);
    let mutex = Lock {
        name: sibling(&fixture.name),
        ..fixture.lock(Kind::Mutex)
    };
    let both = first.hold(&multi).await;
    second.assert_kept_out(&mutex).await;
    both.release().await;

    let last = second.hold(&mutex).await;
    last.assert_follows(&both.tokens[1..]);
    first.assert_kept_out(&multi).await;
    last.release().await;
}

pub async fn an_owner_keeps_the_other_out_until_its_last_guard_goes(fixture: Fixture<'_>) {
    let (lock, (first, second)) = (fixture.lock(Kind::Owned), fixture.peers().await);
    let outer = first.hold(&lock).await;
    let inner = first.hold(&lock).await;
    assert_eq!(inner.tokens, outer.tokens);

    outer.release().await;
    second.assert_kept_out(&lock).await;
    inner
        .hand_to(fixture.enqueue(&second, &lock).await)
        .await
        .release()
        .await;
}

pub async fn a_mutex_and_a_redisson_lock_exclude_each_other(fixture: Fixture<'_>) {
    let (first, second) = fixture.peers().await;
    for (held, wanted) in [(Kind::Mutex, Kind::Redisson), (Kind::Redisson, Kind::Mutex)] {
        let guard = first.hold(&fixture.lock(held)).await;
        second.assert_kept_out(&fixture.lock(wanted)).await;
        guard.release().await;
    }
}

pub async fn a_name_in_use_as_another_kind_is_a_conflict(fixture: Fixture<'_>) {
    let kinds = [Kind::Mutex, Kind::Read, Kind::Permits(1)];
    let (first, second) = fixture.peers().await;
    for held in kinds {
        let guard = first.hold(&fixture.lock(held)).await;
        for wanted in kinds.into_iter().filter(|&kind| kind != held) {
            let answer = second.ask(Request::TryLock(fixture.lock(wanted))).await;
            assert_eq!(
                answer,
                json!({ "error": "Conflict" }),
                "{wanted:?} on {held:?}"
            );
        }
        guard.release().await;
    }
}
