//! A raise ends the open transactions of earlier holders.

use std::pin::pin;

use bytes::Bytes;
use futures_util::SinkExt;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::db::{Db, until};
use crate::session::*;
use crate::support::*;

on!(all:
    idle_transactions_are_rolled_back_and_their_locks_go,
    a_running_statement_is_stopped,
    a_transaction_that_waits_for_a_bystander_is_ended,
    a_raise_waits_a_moment_before_it_evicts,
    a_transaction_that_commits_within_the_moment_is_spared,
    a_holder_that_keeps_opening_transactions_cannot_starve_a_raise,
    a_holder_that_keeps_opening_transactions_cannot_starve_a_stranger,
);
on!([postgres, pgbouncer]: a_copy_that_has_stalled_is_rolled_back);

async fn idle_transactions_are_rolled_back_and_their_locks_go(db: Db) {
    let mut next = db.install().await;
    next.raise("job", 1).await.unwrap();
    let mut seasoned = db.writer("job", 1, 1).await;
    seasoned.save("job", 1, "1").await.unwrap();
    seasoned.commit().await.unwrap();
    seasoned.write("job", 1, 2).await;
    seasoned.run("DELETE FROM items WHERE id = 1").await;
    seasoned.save("job", 1, "2").await.unwrap();
    let mut fresh = db.writer("job", 1, 3).await;

    assert_checkpoint(next.raise("job", 2).await, "1");

    assert_eq!(db.items().await, [1]);
    next.write("job", 2, 2).await;
    next.insert(3).await.unwrap();
    next.run("UPDATE items SET id = 4 WHERE id = 1").await;
    next.save("job", 2, "4").await.unwrap();
    next.commit().await.unwrap();
    assert_evicted(seasoned.commit().await);
    assert_evicted(fresh.commit().await);
    assert_eq!(db.items().await, [2, 3, 4]);
}

async fn a_running_statement_is_stopped(db: Db) {
    let mut next = db.install().await;
    next.raise("job", 1).await.unwrap();
    let (mut writer, endless) = (db.writer("job", 1, 1).await, db.endless());
    let running = tokio::spawn(async move { writer.try_run(endless).await });
    db.runs(endless, 1).await;

    next.raise("job", 2).await.unwrap();

    assert_evicted(running.await.unwrap());
    assert!(db.items().await.is_empty());
}

async fn a_transaction_that_waits_for_a_bystander_is_ended(db: Db) {
    let mut next = db.install().await;
    next.raise("job", 1).await.unwrap();
    let mut bystander = db.loader().await;
    bystander.run("BEGIN; INSERT INTO items VALUES (2)").await;
    let mut writer = db.writer("job", 1, 1).await;
    let blocked = tokio::spawn(async move { writer.insert(2).await });
    db.runs("INSERT INTO items", 1).await;

    next.raise("job", 2).await.unwrap();

    assert_evicted(blocked.await.unwrap());
    bystander.commit().await.unwrap();
    assert_eq!(db.items().await, [2]);
}

async fn a_copy_that_has_stalled_is_rolled_back(db: Db) {
    let mut next = db.install().await;
    next.raise("job", 1).await.unwrap();
    let Session::Postgres(writer) = db.writer("job", 1, 0).await else {
        unreachable!();
    };
    let mut copy = pin!(writer.copy_in("COPY items FROM STDIN").await.unwrap());
    let rows = String::from_iter((1..20_000).map(|item| format!("{item}\n")));
    copy.send(Bytes::from(rows)).await.unwrap();
    let has_rows = "SELECT pg_relation_size('items') > 100000";
    let copied = async || (next.value(has_rows).await == "t").then_some(());
    until("rows to reach the table", copied).await;

    next.raise("job", 2).await.unwrap();

    next.write("job", 2, 1).await;
    next.commit().await.unwrap();
    assert_evicted(copy.finish().await.map_err(Failure::from));
    assert_eq!(db.items().await, [1]);
}

async fn a_raise_waits_a_moment_before_it_evicts(db: Db) {
    let mut next = db.install().await;
    next.raise("job", 1).await.unwrap();
    let _frozen = db.writer("job", 1, 1).await;

    let (raised, took) = timed(next.raise("job", 2)).await;

    raised.unwrap();
    assert!(took >= ms(100), "took {took:?}");
}

async fn a_transaction_that_commits_within_the_moment_is_spared(db: Db) {
    let mut writer = db.install_with_moment(600).await;
    writer.raise("job", 1).await.unwrap();
    writer.write("job", 1, 1).await;
    let raise = db.spawn_raise("loader", "job", 2).await;
    db.turns_away("job", 1).await;

    writer.save("job", 1, "just in time").await.unwrap();
    writer.commit().await.unwrap();

    assert_checkpoint(raise.await.unwrap(), "just in time");
    assert_state(writer.check("job", 1).await, STALE);
    assert_eq!(db.items().await, [1]);
}

async fn a_holder_that_keeps_opening_transactions_cannot_starve_a_raise(db: Db) {
    raise_over_a_busy_holder(&db, "loader").await;
}

async fn a_holder_that_keeps_opening_transactions_cannot_starve_a_stranger(db: Db) {
    raise_over_a_busy_holder(&db, "stranger").await;
}

async fn raise_over_a_busy_holder(db: &Db, user: &str) {
    db.install().await.raise("job", 1).await.unwrap();
    let (mut holder, stop) = (JoinSet::new(), CancellationToken::new());
    for lane in 0..6 {
        // The lengths differ, so that the transactions overlap.
        let long = format!("SELECT {}(0.3{lane})", db.pick("pg_sleep", "SLEEP"));
        let (url, stop) = (db.url("loader"), stop.clone());
        holder.spawn(async move {
            let mut session = Session::open(&url).await;
            for item in (lane..).step_by(6) {
                let is_last = stop.is_cancelled();
                let _ = session.try_run("BEGIN").await;
                let _ = session.check("job", 1).await;
                let _ = session.insert(item).await;
                let _ = session.try_run(&long).await;
                if session.commit().await.is_err() {
                    session = Session::open(&url).await;
                }
                if is_last {
                    break;
                }
            }
        });
    }
    let is_running = async || db.items().await.into_iter().find(|item| *item >= 6);
    until("the load to run", is_running).await;

    let mut next = db.session(user).await;
    promptly("the raise", next.raise("job", 2)).await.unwrap();

    let written = db.items().await;
    stop.cancel();
    holder.join_all().await;
    assert_eq!(db.items().await, written);
}
