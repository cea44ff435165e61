//! Which tokens a fence accepts.

use crate::db::Db;
use crate::session::*;

on!(all:
    only_the_latest_token_passes,
    a_fence_that_was_never_raised_passes_nobody,
    raising_the_same_token_again_evicts_nobody,
    every_bigint_is_a_token,
    a_null_name_or_token_is_refused,
    a_caller_that_ignores_a_failed_check_writes_nothing,
);

async fn only_the_latest_token_passes(db: Db) {
    let mut session = db.install().await;
    assert_eq!(session.raise("job", 5).await, Ok(None));
    assert_eq!(session.raise("job", 7).await, Ok(None));

    assert_state(session.raise("job", 6).await, STALE);
    for token in [5, 6, 8] {
        assert_state(session.check("job", token).await, STALE);
        assert_state(session.save("job", token, "stale").await, STALE);
    }
    session.write("job", 7, 1).await;
    session.commit().await.unwrap();
    assert_eq!(db.items().await, [1]);
    assert_eq!(session.raise("job", 8).await, Ok(None));
}

async fn a_fence_that_was_never_raised_passes_nobody(db: Db) {
    let mut session = db.install().await;
    session.raise("other", 1).await.unwrap();

    assert_state(session.check("job", 1).await, STALE);
    assert_state(session.save("job", 1, "early").await, STALE);
    assert_eq!(session.raise("job", 0).await, Ok(None));
}

async fn raising_the_same_token_again_evicts_nobody(db: Db) {
    let mut session = db.install().await;
    session.raise("job", 1).await.unwrap();
    session.save("job", 1, "committed").await.unwrap();
    let mut writer = db.writer("job", 1, 1).await;
    writer.save("job", 1, "open").await.unwrap();

    assert_checkpoint(session.raise("job", 1).await, "committed");

    writer.commit().await.unwrap();
    assert_checkpoint(session.raise("job", 1).await, "open");
}

async fn every_bigint_is_a_token(db: Db) {
    let mut session = db.install().await;
    session.raise("job", i64::MIN).await.unwrap();
    let tokens = [i64::MIN, -1, 0, 1 << 53, (1 << 53) + 1, i64::MAX];
    for (earlier, later) in tokens.into_iter().zip(tokens.into_iter().skip(1)) {
        let mut writer = db.writer("job", earlier, 1).await;
        session.raise("job", later).await.unwrap();
        assert_evicted(writer.commit().await);
        assert_state(session.check("job", earlier).await, STALE);
    }
}

async fn a_null_name_or_token_is_refused(db: Db) {
    let mut session = db.install().await;
    session.raise("job", 1).await.unwrap();

    for (name, token) in [(None, Some(1)), (Some("job"), None), (None, None)] {
        assert_state(session.call("raise", name, token, None).await, "22023");
        assert_state(session.call("check", name, token, None).await, STALE);
        assert_state(session.call("save", name, token, Some("x")).await, STALE);
    }
    assert_eq!(session.raise("job", 1).await, Ok(None));
}

async fn a_caller_that_ignores_a_failed_check_writes_nothing(db: Db) {
    let mut session = db.install().await;
    session.raise("job", 2).await.unwrap();

    session.run("BEGIN").await;
    session.insert(1).await.unwrap();
    assert_state(session.check("job", 1).await, STALE);
    assert_state(session.insert(2).await, db.pick("25P02", "25006"));
    session.commit().await.unwrap();

    session.write("job", 2, 3).await;
    session.commit().await.unwrap();
    assert_eq!(db.items().await, [3]);
}
