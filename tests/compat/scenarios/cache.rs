//! One cache, used by both builds.

use std::time::Duration;

use serde_json::{Value, json};

use crate::fixture::Fixture;
use crate::process::{Call, Peer};
use crate::request::{Request, Row};
use crate::support::{LONG_TTL, ms, promptly};
use crate::wake_ups::repeat_promptly;

/// It has the separator of an entry's fields, and what JSON has to escape.
const TEA: Option<&str> = Some("tea:n: \"grün\"\n");
const COFFEE: Option<&str> = Some("coffee");
const ABSENT: Option<&str> = None;

fn row(fixture: &Fixture<'_>, value: Option<&str>) -> Row {
    Row {
        key: fixture.name.clone(),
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

async fn get(fixture: &Fixture<'_>, peer: &Peer) -> Value {
    peer.ask(Request::Get(fixture.name.clone())).await
}

async fn invalidate(fixture: &Fixture<'_>, peer: &Peer) {
    peer.run(Request::Invalidate(fixture.name.clone())).await;
}

/// Returns once the loader runs.
async fn begin_load(peer: &Peer, row: Row) -> Call<'_> {
    let load = peer.send(Request::SlowLoad(row));
    peer.run(Request::AwaitLoad).await;
    load
}

/// Has `peer` ask for the row, and returns once it waits for another's load.
async fn join_load<'a>(fixture: &Fixture<'_>, peer: &'a Peer) -> Call<'a> {
    let waiter = peer.send(Request::Load(row(fixture, COFFEE)));
    fixture.queued(1).await;
    waiter
}

pub async fn loaded_values_and_absent_rows_are_hits_for_the_other(fixture: Fixture<'_>) {
    let (first, second) = fixture.peers().await;
    // An entry that can go stale carries a time, and one that cannot does not.
    for stale_for in [Duration::ZERO, LONG_TTL] {
        for value in [TEA, ABSENT] {
            let written = Row {
                stale_for,
                ..row(&fixture, value)
            };
            assert_eq!(first.ask(Request::Load(written)).await, loaded(value));
            assert_eq!(
                second.ask(Request::Load(row(&fixture, COFFEE))).await,
                cached(value)
            );
            invalidate(&fixture, &second).await;
        }
    }
}

pub async fn an_insert_is_read_by_the_other_until_it_invalidates(fixture: Fixture<'_>) {
    let (first, second) = fixture.peers().await;
    first.run(Request::Insert(row(&fixture, TEA))).await;
    assert_eq!(get(&fixture, &second).await, json!(TEA));

    invalidate(&fixture, &second).await;
    assert_eq!(get(&fixture, &first).await, Value::Null);
}

pub async fn a_stale_entry_is_served_while_the_other_refreshes_it(fixture: Fixture<'_>) {
    let (first, second) = fixture.peers().await;
    let brief = Row {
        fresh_for: ms(1),
        stale_for: LONG_TTL,
        ..row(&fixture, TEA)
    };
    first.run(Request::Insert(brief)).await;
    promptly("the entry to go stale", async {
        while !get(&fixture, &second).await.is_null() {}
    })
    .await;

    let refresh = Request::SlowRefresh(row(&fixture, Some("new tea")));
    assert_eq!(second.ask(refresh).await, json!(TEA));
    second.run(Request::AwaitLoad).await;
    let waiter = join_load(&fixture, &first).await;
    second.run(Request::FinishLoad).await;
    assert_eq!(waiter.answer().await, cached(Some("new tea")));
}

pub async fn a_caller_waits_for_the_others_load(fixture: Fixture<'_>) {
    let (first, second) = fixture.peers().await;
    for value in [TEA, ABSENT] {
        let load = begin_load(&first, row(&fixture, value)).await;
        let waiter = join_load(&fixture, &second).await;

        first.run(Request::FinishLoad).await;
        assert_eq!(load.answer().await, loaded(value));
        assert_eq!(waiter.answer().await, cached(value));
        invalidate(&fixture, &first).await;
    }
}

pub async fn the_end_of_a_load_comes_by_message(fixture: Fixture<'_>) {
    let (first, second) = fixture.peers().await;
    let round = async |awaits_silence| {
        for (loader, caller) in [(&first, &second), (&second, &first)] {
            begin_load(loader, row(&fixture, TEA)).await;
            let waiter = join_load(&fixture, caller).await;
            if awaits_silence {
                fixture.silence().await;
            }
            loader.run(Request::FinishLoad).await;
            assert_eq!(waiter.answer().await, cached(TEA));
            invalidate(&fixture, loader).await;
        }
    };
    round(true).await;
    repeat_promptly(async || round(false).await).await;
}

pub async fn a_caller_takes_over_the_load_that_the_other_drops(fixture: Fixture<'_>) {
    let (first, second) = fixture.peers().await;
    let load = begin_load(&first, row(&fixture, TEA)).await;
    let waiter = join_load(&fixture, &second).await;

    load.cancel().await;
    assert_eq!(waiter.answer().await, loaded(COFFEE));
    assert_eq!(get(&fixture, &first).await, json!(COFFEE));
}

pub async fn a_load_that_the_other_revokes_is_not_stored(fixture: Fixture<'_>) {
    let (first, second) = fixture.peers().await;
    let invalidation = (Request::Invalidate(fixture.name.clone()), ABSENT);
    for (revocation, left) in [
        invalidation,
        (Request::Insert(row(&fixture, COFFEE)), COFFEE),
    ] {
        let load = begin_load(&first, row(&fixture, TEA)).await;
        second.run(revocation).await;

        first.run(Request::FinishLoad).await;
        assert_eq!(load.answer().await, loaded(TEA));
        assert_eq!(get(&fixture, &first).await, json!(left));
        assert_eq!(get(&fixture, &second).await, json!(left));
    }
}

/// Puts more callers behind the first than the working tree wakes at once, all with longer leases.
const CROWD: &str = "
local owner, ticket = unpack(redis.call('ZRANGE', KEYS[1], -1, -1, 'WITHSCORES'))
local lease = redis.call('ZSCORE', KEYS[1], '~' .. owner) - 1
for i = 1, 300 do
  local copy = string.gsub(owner, '^%d+:%x+:%d+', i .. ':0:2000')
  redis.call('ZADD', KEYS[1], string.format('%.0f', ticket + i), copy, lease, '~' .. copy)
end";

pub async fn a_caller_in_a_crowd_is_served_when_the_others_load_ends(fixture: Fixture<'_>) {
    let (first, second) = fixture.peers().await;
    let load = begin_load(&first, row(&fixture, TEA)).await;
    let waiter = join_load(&fixture, &second).await;
    fixture.site.run_on_queues(CROWD);

    first.run(Request::FinishLoad).await;
    assert_eq!(load.answer().await, loaded(TEA));
    assert_eq!(waiter.answer().await, cached(TEA));

    // These meet whatever the waking has left in the load's key.
    invalidate(&fixture, &second).await;
    let reload = second.ask(Request::Load(row(&fixture, COFFEE)));
    assert_eq!(reload.await, loaded(COFFEE));
}
