//! Raises that meet each other.

use futures_util::future::join_all;

use crate::db::{Db, until};
use crate::session::*;
use crate::support::promptly;

on!(all:
    the_highest_of_many_raises_wins,
    many_raises_of_one_token_all_succeed,
    a_raise_does_not_wait_for_one_that_cannot_evict,
);
// On MySQL a raise commits by itself, so its caller cannot freeze in between.
on!([postgres, pgbouncer]:
    a_raiser_frozen_before_its_commit_is_evicted_by_a_higher_raise,
    a_raiser_frozen_before_its_commit_is_spared_by_lower_and_equal_raises,
    a_load_in_the_transaction_of_its_raise_is_evicted_too,
    a_raise_that_is_rolled_back_leaves_the_earlier_token,
    a_token_does_not_fall_when_an_id_is_drawn_again,
);

async fn raise_at_once(db: &Db, name: &str, tokens: &[i64]) -> Vec<Outcome<Option<String>>> {
    let mut sessions = join_all(tokens.iter().map(|_| db.loader())).await;
    let raises = sessions.iter_mut().zip(tokens);
    join_all(raises.map(|(session, token)| session.raise(name, *token))).await
}

async fn the_highest_of_many_raises_wins(db: Db) {
    let mut session = db.install().await;
    session.raise("old", 1).await.unwrap();
    let mut frozen = db.writer("old", 1, 1).await;
    let tokens = [5, 9, 2, 12, 7, 13, 3, 11, 4, 10, 6, 8];

    for name in ["old", "new"] {
        let outcomes = raise_at_once(&db, name, &tokens).await;
        for (token, outcome) in tokens.into_iter().zip(outcomes) {
            if let Err(failure) = outcome {
                let is_beaten = failure.state == STALE || failure.is_disconnection();
                assert!(token < 13 && is_beaten, "{token}: {failure:?}");
            }
        }
        session.check(name, 13).await.unwrap();
    }
    assert_evicted(frozen.commit().await);
}

async fn many_raises_of_one_token_all_succeed(db: Db) {
    let mut session = db.install().await;
    session.raise("old", 1).await.unwrap();
    session.save("old", 1, "saved").await.unwrap();
    session.write("old", 1, 1).await;

    for outcome in raise_at_once(&db, "old", &[2; 12]).await {
        assert_checkpoint(outcome, "saved");
    }
    for outcome in raise_at_once(&db, "new", &[2; 12]).await {
        assert_eq!(outcome, Ok(None));
    }
}

async fn a_raise_does_not_wait_for_one_that_cannot_evict(db: Db) {
    let mut frozen = db.install().await;
    frozen.raise("job", 1).await.unwrap();
    frozen.write("job", 1, 1).await;
    let waiting = db.spawn_raise("stranger", "job", 2).await;
    db.turns_away("job", 1).await;

    // Only `admin` may end the connections of both.
    let mut next = db.session("admin").await;
    let raised = promptly("the raise", next.raise("job", 3));
    raised.await.unwrap();

    assert_evicted(frozen.commit().await);
    let _ = waiting.await.unwrap();
    next.check("job", 3).await.unwrap();
}

/// Gives a fence that has been raised to 1, and a name that has not been raised.
async fn old_and_new(db: &Db) -> [&'static str; 2] {
    db.install().await.raise("old", 1).await.unwrap();
    ["old", "new"]
}

async fn frozen_raiser(db: &Db, name: &str, token: i64) -> Session {
    let mut raiser = db.loader().await;
    raiser.run("BEGIN").await;
    raiser.raise(name, token).await.unwrap();
    raiser
}

async fn a_raiser_frozen_before_its_commit_is_evicted_by_a_higher_raise(db: Db) {
    for name in old_and_new(&db).await {
        let mut frozen = frozen_raiser(&db, name, 5).await;
        let mut next = db.loader().await;

        next.raise(name, 6).await.unwrap();

        assert_evicted(frozen.commit().await);
        next.check(name, 6).await.unwrap();
    }
}

async fn a_raiser_frozen_before_its_commit_is_spared_by_lower_and_equal_raises(db: Db) {
    for name in old_and_new(&db).await {
        let mut frozen = frozen_raiser(&db, name, 5).await;
        let mut other = db.loader().await;
        assert_state(other.raise_briefly(name, 4).await, "55P03");
        assert_state(other.raise_briefly(name, 5).await, "55P03");
        let lower = db.spawn_raise("loader", name, 4).await;
        let equal = db.spawn_raise("loader", name, 5).await;
        db.runs("SELECT leasehold_raise", 2).await;

        frozen.commit().await.unwrap();
        frozen.run("BEGIN").await;
        frozen.check(name, 5).await.unwrap();

        assert_state(lower.await.unwrap(), STALE);
        assert_eq!(equal.await.unwrap(), Ok(None));
        frozen.commit().await.unwrap();
    }
}

/// As `psql --single-transaction` runs it, in a session that has advisory locks of its own.
async fn a_load_in_the_transaction_of_its_raise_is_evicted_too(db: Db) {
    for name in old_and_new(&db).await {
        let mut frozen = frozen_raiser(&db, name, 5).await;
        frozen.check(name, 5).await.unwrap();
        frozen.run("SELECT pg_advisory_xact_lock_shared(42)").await;
        frozen.insert(1).await.unwrap();
        frozen.save(name, 5, "open").await.unwrap();

        let mut next = db.loader().await;
        let raised = promptly("the raise", next.raise(name, 6));
        assert_eq!(raised.await, Ok(None));

        assert_evicted(frozen.commit().await);
    }
}

async fn a_raise_that_is_rolled_back_leaves_the_earlier_token(db: Db) {
    let [old, _] = old_and_new(&db).await;
    let mut raiser = frozen_raiser(&db, old, 5).await;

    raiser.run("ROLLBACK").await;

    assert_state(raiser.check(old, 5).await, STALE);
    raiser.check(old, 1).await.unwrap();
}

async fn a_token_does_not_fall_when_an_id_is_drawn_again(db: Db) {
    let mut high = db.install().await;
    high.raise("job", 1).await.unwrap();
    // Logical replication copies the rows, but not the sequence.
    high.run("ALTER TABLE leasehold_fences ALTER id RESTART")
        .await;
    high.run("BEGIN").await;
    high.raise("job", 3).await.unwrap();
    let low = db.spawn_raise("loader", "job", 2).await;
    let has_waiter = "SELECT count(*) > 0 FROM pg_locks l JOIN pg_database d ON d.oid = l.database
                      WHERE datname = current_database() AND NOT granted";
    let waits = async || (high.value(has_waiter).await == "t").then_some(());
    until("the lower raise to wait", waits).await;

    high.commit().await.unwrap();

    assert_state(low.await.unwrap(), STALE);
}
