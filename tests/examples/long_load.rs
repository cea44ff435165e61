//! The demo.

use leasehold::testing::Server;
use rusqlite::Connection;

use crate::program::{Program, example, keys};

#[tokio::test]
async fn the_demo_starts_its_own_server_and_tells_of_a_takeover() {
    let mut demo = Program::start(&mut example("long_load"));
    demo.succeeds().await;

    let timeline = demo.output();
    let (before, after) = timeline.split_once("KILLED").expect("a worker is killed");
    assert!(before.contains("Started a private server"));
    assert!(before.contains("holds the lock"));
    assert!(after.contains("holds the lock"));
    assert!(after.contains("Each of the 10000 rows was loaded exactly once."));
}

#[tokio::test]
async fn the_demo_loads_every_row_once_across_holders_on_the_given_server() {
    let server = Server::start().unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut demo = Program::start(
        example("long_load")
            .env("REDIS_URL", server.url())
            .arg("--database")
            .arg(file.path()),
    );
    demo.succeeds().await;

    let db = Connection::open(&file).unwrap();
    let mut select = db
        .prepare("SELECT id, token FROM records ORDER BY rowid")
        .unwrap();
    let rows = select
        .query_map([], |row| <(u32, i64)>::try_from(row))
        .unwrap();
    let (ids, tokens): (Vec<_>, Vec<_>) = rows.map(Result::unwrap).unzip();
    assert!(ids.into_iter().eq(0..10_000));
    assert!(tokens.is_sorted());
    assert!(tokens.first() < tokens.last(), "a second holder finished");

    let counter = keys(&server, "leasehold:fence:*");
    assert_eq!(counter.len(), 1, "the demo used this server");
    assert_eq!(keys(&server, "*"), counter, "and left nothing else");
}

#[tokio::test]
async fn a_worker_cannot_commit_once_the_database_has_seen_a_later_token() {
    let server = Server::start().unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    let db = Connection::open(&file).unwrap();
    // The trigger plays a successor that stores its token right after the first batch.
    db.execute_batch(
        "CREATE TABLE records (id, token);
         CREATE TABLE job AS SELECT 0 AS token, 0 AS loaded;
         CREATE TRIGGER successor AFTER UPDATE OF loaded ON job
         BEGIN UPDATE job SET token = 1 << 53; END",
    )
    .unwrap();

    let mut worker = Program::start(
        example("long_load")
            .env("REDIS_URL", server.url())
            .args(["--worker", "load", "--database"])
            .arg(file.path()),
    );

    worker.fails_with("the database refused token").await;
    let rows = db.query_one("SELECT count(*) FROM records", [], |row| row.get(0));
    assert_eq!(rows, Ok(1_000));
}
