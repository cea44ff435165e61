//! What is particular to one kind of lock, or to two kinds that meet on one name.

use serde_json::json;

use crate::request::{Kind, Lock, Request, sibling};
use crate::scene::Scene;

pub async fn readers_share_and_a_writer_waits_for_them_all(scene: Scene<'_>) {
    let (read, write) = (scene.lock(Kind::Read), scene.lock(Kind::Write));
    let (first, second) = scene.peers().await;
    let (early, late) = (first.hold(&read).await, second.hold(&read).await);
    late.assert_follows(&early.tokens);
    let writer = scene.enqueue(&second, &write).await;
    let next_readers = [
        scene.enqueue(&first, &read).await,
        scene.enqueue(&second, &read).await,
    ];

    late.release().await;
    assert_eq!(scene.waiters(), 3);
    let writer = early.hand_to(writer).await;
    assert_eq!(scene.waiters(), 2);

    let [one, other] = next_readers;
    let (one, other) = (writer.hand_to(one).await, other.granted().await);
    other.assert_follows(&one.tokens);
    one.release().await;
    other.release().await;
}

pub async fn readers_renew_side_by_side(scene: Scene<'_>) {
    let read = scene.lock_for(Kind::Read, scene.site.short_ttl);
    let (first, second) = scene.peers().await;
    let (one, other) = (first.hold(&read).await, second.hold(&read).await);
    let writer = scene.enqueue(&second, &scene.lock(Kind::Write)).await;

    tokio::join!(
        one.assert_outlives(read.ttl),
        other.assert_outlives(read.ttl)
    );
    other.release().await;
    one.hand_to(writer).await.release().await;
}

pub async fn a_downgrade_lets_readers_in_and_keeps_writers_out(scene: Scene<'_>) {
    let (read, write) = (scene.lock(Kind::Read), scene.lock(Kind::Write));
    let (first, second) = scene.peers().await;
    let writing = first.hold(&write).await;
    let reader = scene.enqueue(&second, &read).await;
    let writer = scene.enqueue(&second, &write).await;

    let reading = first
        .send(Request::Downgrade(writing.id, read))
        .granted()
        .await;
    reading.assert_follows(&writing.tokens);
    reader.granted().await.release().await;
    assert_eq!(scene.waiters(), 1);
    reading.hand_to(writer).await.release().await;
}

pub async fn permits_are_counted_together(scene: Scene<'_>) {
    let [one, two] = [1, 2].map(|count| scene.lock(Kind::Permits(count)));
    let (first, second) = scene.peers().await;
    let large = first.hold(&two).await;
    second.assert_kept_out(&two).await;
    let small = second.hold(&one).await;
    first.assert_kept_out(&one).await;
    let waiter = scene.enqueue(&second, &two).await;

    small.release().await;
    assert_eq!(scene.waiters(), 1);
    // A permit is free, but the waiter came first.
    first.assert_kept_out(&one).await;
    large.hand_to(waiter).await.release().await;
}

pub async fn a_multi_lock_and_a_mutex_on_its_last_name_exclude_each_other(scene: Scene<'_>) {
    let (multi, (first, second)) = (scene.lock(Kind::Multi), scene.peers().await);
    let mutex = Lock {
        name: sibling(&scene.name),
        ..scene.lock(Kind::Mutex)
    };
    let both = first.hold(&multi).await;
    second.assert_kept_out(&mutex).await;
    both.release().await;

    let last = second.hold(&mutex).await;
    last.assert_follows(&both.tokens[1..]);
    first.assert_kept_out(&multi).await;
    last.release().await;
}

pub async fn an_owner_keeps_the_other_out_until_its_last_guard_goes(scene: Scene<'_>) {
    let (lock, (first, second)) = (scene.lock(Kind::Owned), scene.peers().await);
    let outer = first.hold(&lock).await;
    let inner = first.hold(&lock).await;
    assert_eq!(inner.tokens, outer.tokens);

    outer.release().await;
    second.assert_kept_out(&lock).await;
    inner
        .hand_to(scene.enqueue(&second, &lock).await)
        .await
        .release()
        .await;
}

pub async fn a_mutex_and_a_redisson_lock_exclude_each_other(scene: Scene<'_>) {
    let (first, second) = scene.peers().await;
    for (held, wanted) in [(Kind::Mutex, Kind::Redisson), (Kind::Redisson, Kind::Mutex)] {
        let guard = first.hold(&scene.lock(held)).await;
        second.assert_kept_out(&scene.lock(wanted)).await;
        guard.release().await;
    }
}

pub async fn a_name_in_use_as_another_kind_is_a_conflict(scene: Scene<'_>) {
    let kinds = [Kind::Mutex, Kind::Read, Kind::Permits(1)];
    let (first, second) = scene.peers().await;
    for held in kinds {
        let guard = first.hold(&scene.lock(held)).await;
        for wanted in kinds.into_iter().filter(|&kind| kind != held) {
            let answer = second.ask(Request::TryLock(scene.lock(wanted))).await;
            assert_eq!(
                answer,
                json!({ "error": "Conflict" }),
                "{wanted:?} on {held:?}"
            );
        }
        guard.release().await;
    }
}
