//! One cache, used by both builds.

use std::time::Duration;

use serde_json::{Value, json};

use crate::process::{Call, Peer};
use crate::rally::rally;
use crate::request::{Request, Row};
use crate::scene::Scene;
use crate::support::{LONG_TTL, ms, promptly};

/// It has the separator of an entry's fields, and what JSON has to escape.
const TEA: Option<&str> = Some("tea:n: \"grün\"\n");
const COFFEE: Option<&str> = Some("coffee");
const ABSENT: Option<&str> = None;

fn row(scene: &Scene<'_>, value: Option<&str>) -> Row {
    Row {
        key: scene.name.clone(),
        value: value.map(String::from),
        fresh_for: LONG_TTL,
        stale_for: Duration::ZERO,
    }
}

fn loaded(value: Option<&str>) -> Value {
    json!({ "value": value, "loaded": true })
}

fn cached(value: Option<&str>) -> Value {
    json!({ "value": value, "loaded": false })
}

async fn get(scene: &Scene<'_>, peer: &Peer) -> Value {
    peer.ask(Request::Get(scene.name.clone())).await
}

async fn invalidate(scene: &Scene<'_>, peer: &Peer) {
    peer.run(Request::Invalidate(scene.name.clone())).await;
}

/// Returns once the loader runs.
async fn begin_load(peer: &Peer, row: Row) -> Call<'_> {
    let load = peer.send(Request::SlowLoad(row));
    peer.run(Request::AwaitLoad).await;
    load
}

/// Has `peer` ask for the row, and returns once it waits for another's load.
async fn join_load<'a>(scene: &Scene<'_>, peer: &'a Peer) -> Call<'a> {
    let waiter = peer.send(Request::Load(row(scene, COFFEE)));
    scene.queued(1).await;
    waiter
}

pub async fn loaded_values_and_absent_rows_are_hits_for_the_other(scene: Scene<'_>) {
    let (first, second) = scene.peers().await;
    // An entry that can go stale carries a time, and one that cannot does not.
    for stale_for in [Duration::ZERO, LONG_TTL] {
        for value in [TEA, ABSENT] {
            let written = Row {
                stale_for,
                ..row(&scene, value)
            };
            assert_eq!(first.ask(Request::Load(written)).await, loaded(value));
            assert_eq!(
                second.ask(Request::Load(row(&scene, COFFEE))).await,
                cached(value)
            );
            invalidate(&scene, &second).await;
        }
    }
}

pub async fn an_insert_is_read_by_the_other_until_it_invalidates(scene: Scene<'_>) {
    let (first, second) = scene.peers().await;
    first.run(Request::Insert(row(&scene, TEA))).await;
    assert_eq!(get(&scene, &second).await, json!(TEA));

    invalidate(&scene, &second).await;
    assert_eq!(get(&scene, &first).await, Value::Null);
}

pub async fn a_stale_entry_is_served_while_the_other_refreshes_it(scene: Scene<'_>) {
    let (first, second) = scene.peers().await;
    let brief = Row {
        fresh_for: ms(1),
        stale_for: LONG_TTL,
        ..row(&scene, TEA)
    };
    first.run(Request::Insert(brief)).await;
    promptly("the entry to go stale", async {
        while !get(&scene, &second).await.is_null() {}
    })
    .await;

    let refresh = Request::SlowRefresh(row(&scene, Some("new tea")));
    assert_eq!(second.ask(refresh).await, json!(TEA));
    second.run(Request::AwaitLoad).await;
    let waiter = join_load(&scene, &first).await;
    second.run(Request::FinishLoad).await;
    assert_eq!(waiter.answer().await, cached(Some("new tea")));
}

pub async fn a_caller_waits_for_the_others_load(scene: Scene<'_>) {
    let (first, second) = scene.peers().await;
    for value in [TEA, ABSENT] {
        let load = begin_load(&first, row(&scene, value)).await;
        let waiter = join_load(&scene, &second).await;

        first.run(Request::FinishLoad).await;
        assert_eq!(load.answer().await, loaded(value));
        assert_eq!(waiter.answer().await, cached(value));
        invalidate(&scene, &first).await;
    }
}

pub async fn the_end_of_a_load_comes_by_message(scene: Scene<'_>) {
    let (first, second) = scene.peers().await;
    let round = async |awaits_silence| {
        for (loader, caller) in [(&first, &second), (&second, &first)] {
            begin_load(loader, row(&scene, TEA)).await;
            let waiter = join_load(&scene, caller).await;
            if awaits_silence {
                scene.silence().await;
            }
            loader.run(Request::FinishLoad).await;
            assert_eq!(waiter.answer().await, cached(TEA));
            invalidate(&scene, loader).await;
        }
    };
    round(true).await;
    rally(async || round(false).await).await;
}

pub async fn a_caller_takes_over_the_load_that_the_other_drops(scene: Scene<'_>) {
    let (first, second) = scene.peers().await;
    let load = begin_load(&first, row(&scene, TEA)).await;
    let waiter = join_load(&scene, &second).await;

    load.cancel().await;
    assert_eq!(waiter.answer().await, loaded(COFFEE));
    assert_eq!(get(&scene, &first).await, json!(COFFEE));
}

pub async fn a_load_that_the_other_revokes_is_not_stored(scene: Scene<'_>) {
    let (first, second) = scene.peers().await;
    let invalidation = (Request::Invalidate(scene.name.clone()), ABSENT);
    for (revocation, left) in [invalidation, (Request::Insert(row(&scene, COFFEE)), COFFEE)] {
        let load = begin_load(&first, row(&scene, TEA)).await;
        second.run(revocation).await;

        first.run(Request::FinishLoad).await;
        assert_eq!(load.answer().await, loaded(TEA));
        assert_eq!(get(&scene, &first).await, json!(left));
        assert_eq!(get(&scene, &second).await, json!(left));
    }
}
