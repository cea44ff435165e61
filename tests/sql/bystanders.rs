//! A raise ends nobody else, and waits for nobody else.

use crate::db::Db;
use crate::session::*;

on!(all:
    transactions_of_other_fences_and_of_none_are_left_alone,
    the_same_name_in_another_database_is_another_fence,
    a_connection_that_has_moved_on_is_left_alone,
    a_connection_that_moves_on_within_the_moment_is_left_alone,
    a_stale_raise_leaves_the_later_holder_alone,
    open_transactions_do_not_block_the_fences_that_sort_beside_theirs,
);
on!([postgres, pgbouncer]:
    names_that_hash_alike_are_different_fences,
    the_same_name_in_another_schema_is_another_fence,
);
on!([pgbouncer]: a_pooled_connection_that_is_passed_on_within_the_moment_is_left_alone);

/// Raises a fence from 1 to 2 over a frozen loader, so that the raise does look for whom to end.
async fn take_over(db: &Db, name: &str) {
    let mut frozen = db.writer(name, 1, 99).await;
    db.loader().await.raise(name, 2).await.unwrap();
    assert_evicted(frozen.commit().await);
}

async fn transactions_of_other_fences_and_of_none_are_left_alone(db: Db) {
    let mut unfenced = db.install().await;
    unfenced.raise("job", 1).await.unwrap();
    unfenced.raise("other", 1).await.unwrap();
    unfenced.run("BEGIN; INSERT INTO items VALUES (1)").await;
    let mut other = db.writer("other", 1, 2).await;

    take_over(&db, "job").await;

    unfenced.commit().await.unwrap();
    other.commit().await.unwrap();
    assert_eq!(db.items().await, [1, 2]);
}

async fn names_that_hash_alike_are_different_fences(db: Db) {
    let mut session = db.install().await;
    let collision = "SELECT min(name) || ' ' || max(name)
        FROM (SELECT 'job' || n FROM generate_series(1, 300000) n) names (name)
        GROUP BY hashtext(name) HAVING count(*) > 1 LIMIT 1";
    let names = session.value(collision).await;
    let (name, twin) = names.split_once(' ').unwrap();
    session.raise(name, 1).await.unwrap();
    session.raise(twin, 1).await.unwrap();
    session.write(twin, 1, 1).await;

    take_over(&db, name).await;

    session.commit().await.unwrap();
    session.check(twin, 1).await.unwrap();
}

async fn the_same_name_in_another_database_is_another_fence(db: Db) {
    db.install().await.raise("job", 1).await.unwrap();
    let sibling = db.sibling().await;
    let mut other = sibling.install().await;
    other.raise("job", 1).await.unwrap();
    other.write("job", 1, 1).await;
    let mut frozen = db.writer("job", 1, 1).await;
    let waiting = db.spawn_raise("stranger", "job", 2).await;
    db.turns_away("job", 1).await;

    sibling.loader().await.check("job", 1).await.unwrap();
    frozen.commit().await.unwrap();
    waiting.await.unwrap().unwrap();
    let mut frozen = db.writer("job", 2, 2).await;
    db.loader().await.raise("job", 3).await.unwrap();

    assert_evicted(frozen.commit().await);
    other.commit().await.unwrap();
}

async fn the_same_name_in_another_schema_is_another_fence(db: Db) {
    let mut other = db.install().await;
    other.raise("job", 1).await.unwrap();
    let enter = "BEGIN; SET LOCAL search_path = tenant";
    other.run("CREATE SCHEMA tenant").await;
    other.run(&format!("{enter}; {}", db.script())).await;
    other.raise("job", 1).await.unwrap();
    other.run(&format!("COMMIT; {enter}")).await;
    other.check("job", 1).await.unwrap();

    take_over(&db, "job").await;

    other.save("job", 1, "tenant").await.unwrap();
    other.commit().await.unwrap();
    assert_eq!(other.raise("job", 2).await, Ok(None));
}

async fn a_connection_that_has_moved_on_is_left_alone(db: Db) {
    let mut idle = db.install().await;
    idle.raise("job", 1).await.unwrap();
    idle.write("job", 1, 1).await;
    let mut busy = db.writer("job", 1, 2).await;
    let mut rolled_back = db.writer("job", 1, 3).await;
    idle.commit().await.unwrap();
    busy.run("COMMIT; BEGIN; INSERT INTO items VALUES (4)")
        .await;
    rolled_back.run("ROLLBACK; BEGIN").await;

    take_over(&db, "job").await;

    for session in [&mut idle, &mut busy, &mut rolled_back] {
        session.commit().await.unwrap();
    }
    assert_eq!(db.items().await, [1, 2, 4]);
}

/// Gives a loader's transaction that a raise has picked, and one that keeps the raise waiting.
async fn two_writers(db: &Db) -> (Session, Session) {
    let mut quick = db.install_with_moment(4).await;
    quick.raise("job", 1).await.unwrap();
    quick.raise("other", 1).await.unwrap();
    quick.write("job", 1, 1).await;
    (quick, db.writer("job", 1, 2).await)
}

async fn a_connection_that_moves_on_within_the_moment_is_left_alone(db: Db) {
    let (mut quick, mut frozen) = two_writers(&db).await;
    let raise = db.spawn_raise("loader", "job", 2).await;
    db.turns_away("job", 1).await;

    quick.commit().await.unwrap();
    quick.write("other", 1, 3).await;
    raise.await.unwrap().unwrap();

    assert_evicted(frozen.commit().await);
    quick.commit().await.unwrap();
    assert_eq!(db.items().await, [1, 3]);
}

async fn a_pooled_connection_that_is_passed_on_within_the_moment_is_left_alone(db: Db) {
    let (mut quick, mut frozen) = two_writers(&db).await;
    let backend = quick.value("SELECT pg_backend_pid()").await;
    let raise = db.spawn_raise("loader", "job", 2).await;
    db.turns_away("job", 1).await;

    quick.commit().await.unwrap();
    let mut others = Vec::new();
    let mut heir = loop {
        let mut client = db.loader().await;
        if client.value("BEGIN; SELECT pg_backend_pid()").await == backend {
            break client;
        }
        // It keeps its connection, so that the next client gets another.
        others.push(client);
    };
    heir.insert(3).await.unwrap();
    raise.await.unwrap().unwrap();

    assert_evicted(frozen.commit().await);
    heir.commit().await.unwrap();
    assert_eq!(db.items().await, [1, 3]);
}

async fn a_stale_raise_leaves_the_later_holder_alone(db: Db) {
    let mut stale = db.install().await;
    stale.raise("job", 1).await.unwrap();
    take_over(&db, "job").await;
    let mut later = db.writer("job", 2, 1).await;

    assert_state(stale.raise("job", 1).await, STALE);

    stale.check("job", 2).await.unwrap();
    later.commit().await.unwrap();
}

/// InnoDB can lock the gap beside a row, and the row after a range.
async fn open_transactions_do_not_block_the_fences_that_sort_beside_theirs(db: Db) {
    let mut session = db.install().await;
    let mut open = Vec::new();
    for (round, level) in LEVELS.into_iter().enumerate() {
        let name = |letter| format!("{round}{letter}");
        for (letter, is_seasoned) in [('b', false), ('d', true)] {
            let (name, mut writer) = (name(letter), db.loader().await);
            writer.raise(&name, 0).await.unwrap();
            writer.save(&name, 0, "earlier").await.unwrap();
            writer.raise(&name, 1).await.unwrap();
            if is_seasoned {
                writer.save(&name, 1, "first").await.unwrap();
            }
            writer.begin_at(level).await;
            writer.check(&name, 1).await.unwrap();
            writer.save(&name, 1, "open").await.unwrap();
            open.push(writer);
        }
        let mut refused = db.loader().await;
        refused.begin_at(level).await;
        assert_state(refused.check(&name('c'), 1).await, STALE);

        for name in ['a', 'c', 'e'].map(name) {
            session.raise(&name, 1).await.unwrap();
            session.save(&name, 1, "beside").await.unwrap();
            take_over(&db, &name).await;
        }
    }
    for mut writer in open {
        writer.commit().await.unwrap();
    }
}
