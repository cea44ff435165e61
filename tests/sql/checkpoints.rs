//! A checkpoint commits with its rows, and goes to the next holder.

use crate::db::Db;
use crate::session::*;

on!(all:
    a_checkpoint_commits_and_rolls_back_with_its_rows,
    a_checkpoint_outlasts_holders_that_save_none,
    a_null_checkpoint_clears_it_and_an_empty_one_is_kept,
    a_checkpoint_has_up_to_65535_bytes,
    a_save_does_not_wait_for_the_other_transactions_of_a_parallel_load,
    a_save_without_a_check_is_fenced_too,
);

async fn a_checkpoint_commits_and_rolls_back_with_its_rows(db: Db) {
    let mut session = db.install().await;
    session.raise("job", 1).await.unwrap();

    for (item, end) in [(1, "COMMIT"), (2, "ROLLBACK")] {
        session.write("job", 1, item).await;
        session.save("job", 1, &item.to_string()).await.unwrap();
        session.run(end).await;
    }

    assert_checkpoint(session.raise("job", 2).await, "1");
    assert_eq!(db.items().await, [1]);
}

async fn a_checkpoint_outlasts_holders_that_save_none(db: Db) {
    let mut session = db.install().await;
    session.raise("job", 1).await.unwrap();
    session.save("job", 1, "it's \\ é 🦀 ").await.unwrap();

    for token in 2..5 {
        assert_checkpoint(session.raise("job", token).await, "it's \\ é 🦀 ");
    }
    assert_eq!(session.raise("other", 5).await, Ok(None));
}

async fn a_null_checkpoint_clears_it_and_an_empty_one_is_kept(db: Db) {
    let mut session = db.install().await;
    session.raise("job", 1).await.unwrap();

    // Under MySQL's collations, the first three are equal.
    let texts = [Some("a"), Some("A"), Some("A "), Some(""), None];
    for (token, text) in (1..).zip(texts) {
        let saved = session.call("save", Some("job"), Some(token), text);
        saved.await.unwrap();
        let read = session.raise("job", token + 1).await.unwrap();
        assert_eq!(read.as_deref(), text);
    }
}

async fn a_checkpoint_has_up_to_65535_bytes(db: Db) {
    let mut session = db.install().await;
    session.raise("job", 1).await.unwrap();
    let longest = "é".repeat(32_767) + "x";
    session.save("job", 1, &longest).await.unwrap();

    session.write("job", 1, 1).await;
    assert_state(session.save("job", 1, &"é".repeat(32_768)).await, "22001");
    session.insert(2).await.unwrap_err();
    session.commit().await.unwrap();

    assert_checkpoint(session.raise("job", 2).await, &longest);
    assert!(db.items().await.is_empty());
}

async fn a_save_does_not_wait_for_the_other_transactions_of_a_parallel_load(db: Db) {
    let mut session = db.install().await;
    session.raise("job", 1).await.unwrap();
    let mut writers = Vec::new();
    for item in 1..=4 {
        writers.push(db.writer("job", 1, item).await);
    }

    for (turn, writer) in writers.iter_mut().enumerate() {
        writer.save("job", 1, &turn.to_string()).await.unwrap();
        writer.commit().await.unwrap();
    }

    assert_checkpoint(session.raise("job", 2).await, "3");
    assert_eq!(db.items().await, [1, 2, 3, 4]);
}

async fn a_save_without_a_check_is_fenced_too(db: Db) {
    let mut session = db.install().await;
    session.raise("job", 1).await.unwrap();
    let mut writer = db.loader().await;
    writer.run("BEGIN").await;
    writer.save("job", 1, "open").await.unwrap();

    assert_eq!(session.raise("job", 2).await, Ok(None));
    assert_evicted(writer.commit().await);
}
