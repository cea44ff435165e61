//! The ways in which a MySQL session can handle transactions.

use crate::db::Db;
use crate::session::*;

on!([mysql]:
    a_session_without_autocommit_is_fenced_without_a_begin,
    a_raise_inside_a_transaction_fails_and_commits_nothing,
    a_session_that_chains_its_transactions_can_raise,
    a_raise_forgets_the_connections_of_earlier_holders,
);

async fn a_session_without_autocommit_is_fenced_without_a_begin(db: Db) {
    let (mut first, mut next) = (db.install().await, db.loader().await);
    first.run("SET autocommit = 0").await;
    next.run("SET autocommit = 0").await;
    first.raise("job", 1).await.unwrap();
    first.run("ROLLBACK").await;
    for item in [1, 2] {
        first.commit().await.unwrap();
        first.check("job", 1).await.unwrap();
        first.insert(item).await.unwrap();
        first.save("job", 1, &item.to_string()).await.unwrap();
    }

    assert_checkpoint(next.raise("job", 2).await, "1");

    assert_evicted(first.commit().await);
    assert_state(next.check("job", 1).await, STALE);
    assert_state(next.insert(3).await, "25006");
    next.commit().await.unwrap();
    assert_eq!(db.items().await, [1]);
}

async fn a_raise_inside_a_transaction_fails_and_commits_nothing(db: Db) {
    let mut session = db.install().await;
    session.run("BEGIN; INSERT INTO items VALUES (1)").await;

    assert_state(session.raise("job", 1).await, "25001");

    assert!(db.items().await.is_empty());
    session.commit().await.unwrap();
    assert_eq!(db.items().await, [1]);
}

async fn a_session_that_chains_its_transactions_can_raise(db: Db) {
    let mut next = db.install().await;
    for (token, ending) in [(1, "CHAIN"), (3, "RELEASE")] {
        next.run(&format!("SET completion_type = '{ending}'")).await;
        next.raise("job", token).await.unwrap();
        next.save("job", token, ending).await.unwrap();
        let mut frozen = db.writer("job", token, 1).await;

        assert_checkpoint(next.raise("job", token + 1).await, ending);
        assert_evicted(frozen.commit().await);
    }
}

async fn a_raise_forgets_the_connections_of_earlier_holders(db: Db) {
    let mut session = db.install().await;
    session.raise("job", 1).await.unwrap();
    for item in 0..3 {
        db.writer("job", 1, item).await.commit().await.unwrap();
    }

    session.raise("job", 2).await.unwrap();

    let count = "SELECT count(*) FROM leasehold_writers";
    assert_eq!(session.value(count).await, "0");
}
