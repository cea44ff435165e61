//! Names are data, and are compared exactly.

use crate::db::Db;
use crate::session::*;

on!(all:
    names_that_differ_at_all_are_different_fences,
    a_name_has_1_to_1024_bytes,
    a_nul_is_part_of_a_name_where_the_database_can_store_it,
);
on!([postgres, mysql]: a_name_is_the_same_over_a_latin1_connection);

#[rustfmt::skip]
const NAMES: &[&str] = &[
    "job", "JOB", "Job", "job ", "job  ", " job", "job\n", "jo_", "j%", " ",
    "caf\u{e9}", "cafe\u{301}", "cafe", "stra\u{df}e", "strasse", "🦀", "🐘", "?", "\u{fffd}",
    "it's", "\"job\"", "`job`", "job\\", "$$", "%s %L", "'); DROP TABLE items; --",
    "1", "01", "1.0", "NULL",
];

async fn names_that_differ_at_all_are_different_fences(db: Db) {
    let mut session = db.install().await;
    // The tokens fall, so a name that equals an earlier one is refused.
    let fences = || NAMES.iter().zip((0..100).rev());
    for (name, token) in fences() {
        assert_eq!(session.raise(name, token).await, Ok(None), "{name:?}");
        session.save(name, token, name).await.unwrap();
    }
    for (name, token) in fences() {
        session.check(name, token).await.unwrap();
        assert_state(session.check(name, token + 1).await, STALE);
        assert_checkpoint(session.raise(name, 100).await, name);
    }

    let mut frozen = db.writer("job", 100, 0).await;
    let mut alike = [
        db.writer("JOB", 100, 1).await,
        db.writer("job ", 100, 2).await,
    ];
    session.raise("job", 101).await.unwrap();
    assert_evicted(frozen.commit().await);
    for writer in &mut alike {
        writer.commit().await.unwrap();
    }
}

async fn a_name_has_1_to_1024_bytes(db: Db) {
    let mut session = db.install().await;
    let stem = "é".repeat(511);
    let [longest, twin, too_long] = ["aa", "ab", "aaa"].map(|end| format!("{stem}{end}"));
    session.raise(&longest, 2).await.unwrap();
    session.raise(&twin, 1).await.unwrap();

    for name in ["", &too_long] {
        assert_state(session.raise(name, 3).await, "22023");
        assert_state(session.check(name, 2).await, STALE);
        assert_state(session.save(name, 2, "x").await, STALE);
    }
    let mut frozen = db.writer(&longest, 2, 1).await;
    assert_eq!(session.raise(&longest, 3).await, Ok(None));
    assert_evicted(frozen.commit().await);
}

async fn a_nul_is_part_of_a_name_where_the_database_can_store_it(db: Db) {
    let mut session = db.install().await;
    session.raise("job", 5).await.unwrap();

    for (name, token) in [("job\0", 4), ("job\0x", 3)] {
        let raised = session.raise(name, token).await;
        match db.is_mysql() {
            true => assert_eq!(raised, Ok(None)),
            false => assert_state(raised, "22021"),
        }
    }
    session.check("job", 5).await.unwrap();
}

async fn a_name_is_the_same_over_a_latin1_connection(db: Db) {
    let mut session = db.install().await;
    // In Latin-1 these are the two bytes of "é" in UTF-8, which is what the drivers send.
    session.raise("caf\u{c3}\u{a9}", 1).await.unwrap();
    let mut latin1 = db.loader().await;
    let setting = db.pick("SET client_encoding = 'LATIN1'", "SET NAMES latin1");
    latin1.run(setting).await;

    let call = db.pick("SELECT", "CALL");
    let save = format!("{call} leasehold_save('café', 1, 'é')");
    latin1.run(&save).await;
    latin1.write("café", 1, 1).await;

    assert_checkpoint(session.raise("caf\u{c3}\u{a9}", 2).await, "\u{c3}\u{a9}");
    assert_evicted(latin1.commit().await);
    assert_state(session.check("café", 2).await, STALE);
}
