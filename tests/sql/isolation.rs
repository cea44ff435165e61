//! The fence at every isolation level.

use crate::db::Db;
use crate::session::*;

on!(all:
    every_level_loads_and_is_evicted,
    a_snapshot_from_before_the_raise_does_not_pass,
    serializable_loaders_of_different_fences_do_not_fail_each_other,
);
on!([postgres, pgbouncer]: a_raise_whose_snapshot_lacks_a_save_fails_and_can_be_repeated);
on!([mysql]:
    a_raise_sees_a_save_whatever_the_level_of_its_session,
    snapshot_isolation_changes_nothing,
);

async fn every_level_loads_and_is_evicted(db: Db) {
    let mut next = db.install().await;
    for (item, level) in (0..).zip(LEVELS) {
        let mut writer = db.loader().await;
        writer.raise(level, 1).await.unwrap();
        writer.begin_at(level).await;
        writer.check(level, 1).await.unwrap();
        writer.insert(item).await.unwrap();
        writer.save(level, 1, "committed").await.unwrap();
        writer.commit().await.unwrap();
        writer.begin_at(level).await;
        writer.check(level, 1).await.unwrap();
        writer.insert(99).await.unwrap();
        writer.save(level, 1, "open").await.unwrap();

        let setting = format!("SET SESSION TRANSACTION ISOLATION LEVEL {level}");
        let begin = format!("BEGIN ISOLATION LEVEL {level}");
        next.run(&db.pick(begin, setting)).await;
        assert_checkpoint(next.raise(level, 2).await, "committed");
        next.commit().await.unwrap();

        assert_evicted(writer.commit().await);
    }
    assert_eq!(db.items().await, [0, 1, 2, 3]);
}

async fn a_snapshot_from_before_the_raise_does_not_pass(db: Db) {
    let (mut next, mut stale) = (db.install().await, db.loader().await);
    for level in LEVELS {
        for function in ["check", "save"] {
            let name = format!("{function} at {level}");
            stale.raise(&name, 1).await.unwrap();
            stale.begin_at(level).await;
            stale.run("SELECT count(*) FROM items").await;

            next.raise(&name, 2).await.unwrap();

            let called = stale.call(function, Some(&name), Some(1), Some("stale"));
            assert_state(called.await, STALE);
            stale.insert(1).await.unwrap_err();
            stale.commit().await.unwrap();
        }
    }
    assert!(db.items().await.is_empty());
}

async fn serializable_loaders_of_different_fences_do_not_fail_each_other(db: Db) {
    let mut loaders = Vec::new();
    let mut session = db.install().await;
    for name in ["a", "b", "c"] {
        session.raise(name, 1).await.unwrap();
        loaders.push((name, db.loader().await));
    }
    // The planner would now choose to scan tables as small as these.
    let analyze = db.pick("ANALYZE", "ANALYZE TABLE");
    let tables = "leasehold_fences, leasehold_checkpoints";
    session.run(&format!("{analyze} {tables}")).await;

    for round in 0..3 {
        for (name, loader) in &mut loaders {
            loader.begin_at("SERIALIZABLE").await;
            loader.check(name, 1).await.unwrap();
        }
        if !db.is_mysql() {
            session.begin_at("SERIALIZABLE").await;
            session.raise("starting", round.into()).await.unwrap();
            session.commit().await.unwrap();
        }
        for (item, (name, loader)) in (round * 3..).zip(&mut loaders) {
            loader.insert(item).await.unwrap();
            loader.save(name, 1, &item.to_string()).await.unwrap();
        }
        for (_, loader) in &mut loaders {
            loader.commit().await.unwrap();
        }
    }
    assert_eq!(db.items().await, Vec::from_iter(0..9));
}

/// The outcome of a raise that follows `setup`, and during which the earlier holder saves "late".
async fn raise_over_a_save(db: &Db, name: &str, setup: &str) -> Outcome<Option<String>> {
    let (mut writer, mut stranger) = (db.loader().await, db.session("stranger").await);
    writer.raise(name, 1).await.unwrap();
    writer.run("BEGIN").await;
    writer.check(name, 1).await.unwrap();
    stranger.run(setup).await;
    let (raised, ()) = tokio::join!(stranger.raise(name, 2), async {
        db.turns_away(name, 1).await;
        writer.save(name, 1, "late").await.unwrap();
        writer.commit().await.unwrap();
    });
    stranger.commit().await.unwrap();
    raised
}

async fn a_raise_whose_snapshot_lacks_a_save_fails_and_can_be_repeated(db: Db) {
    let mut session = db.install().await;
    for level in ["REPEATABLE READ", "SERIALIZABLE"] {
        let begin = format!("BEGIN ISOLATION LEVEL {level}");
        assert_state(raise_over_a_save(&db, level, &begin).await, "40001");
        assert_checkpoint(session.raise(level, 2).await, "late");
    }
}

async fn a_raise_sees_a_save_whatever_the_level_of_its_session(db: Db) {
    db.install().await;
    for level in LEVELS {
        let setting = format!("SET SESSION TRANSACTION ISOLATION LEVEL {level}");
        assert_checkpoint(raise_over_a_save(&db, level, &setting).await, "late");
    }
}

async fn snapshot_isolation_changes_nothing(db: Db) {
    // MySQL has no such setting, and takes this for a comment.
    let setting = "SET autocommit = 1 /*M! , innodb_snapshot_isolation = ON */";
    let (mut stale, mut next) = (db.install().await, db.loader().await);
    assert_checkpoint(raise_over_a_save(&db, "job", setting).await, "late");
    stale.run(setting).await;
    next.run(setting).await;

    for (token, function) in [(2, "check"), (3, "save")] {
        let mut frozen = db.writer("job", token, 1).await;
        stale.run("BEGIN; SELECT count(*) FROM items").await;
        next.raise("job", token + 1).await.unwrap();

        assert_evicted(frozen.commit().await);
        let called = stale.call(function, Some("job"), Some(token), Some("stale"));
        assert_state(called.await, STALE);
        assert_state(stale.insert(2).await, "25006");
        stale.commit().await.unwrap();
    }
    assert!(db.items().await.is_empty());
}
