//! The three loads of `docs/database-load.md`: with `sqlx`, `tokio-postgres` and `psql`.

use std::path::PathBuf;

use leasehold::testing::{Server, revoke};
use rustix::process::Signal;
use tempfile::TempDir;
use tokio_postgres::NoTls;

use crate::databases::Postgres;
use crate::program::{Program, example, keys, wait_for};

const GUIDE: &str = include_str!("../../docs/database-load.md");
const EXAMPLES: [&str; 2] = ["sqlx_load", "postgres_load"];
const ROWS: u32 = 25_000;

struct Site {
    redis: Server,
    postgres: Postgres,
    directory: TempDir,
}

impl Site {
    fn start() -> Self {
        let site = Self {
            redis: Server::start().unwrap(),
            postgres: Postgres::start(),
            directory: tempfile::tempdir().unwrap(),
        };
        site.query("CREATE TABLE readings (sensor bigint PRIMARY KEY, value float8)");
        site.write(&csv());
        site
    }

    fn file(&self) -> PathBuf {
        self.directory.path().join("readings.csv")
    }

    fn write(&self, csv: &str) {
        std::fs::write(self.file(), csv).unwrap();
    }

    fn query(&self, sql: &str) -> String {
        self.postgres.query("loader", sql).unwrap()
    }

    fn rows(&self) -> u32 {
        self.query("SELECT count(*) FROM readings").parse().unwrap()
    }

    fn load(&self, name: &str) -> Program {
        let mut loader = example(name);
        loader.env("REDIS_URL", self.redis.url());
        loader.env("DATABASE_URL", self.postgres.url("loader"));
        Program::start(loader.arg(self.file()))
    }

    /// Starts a loader, and gives it once its second batch waits for the session that is also given.
    async fn load_until_blocked(&self, name: &str) -> (Program, tokio_postgres::Client) {
        let connected = tokio_postgres::connect(&self.postgres.url("loader"), NoTls).await;
        let (blocker, connection) = connected.unwrap();
        tokio::spawn(connection);
        let insert = "BEGIN; INSERT INTO readings VALUES (15000, 0)";
        blocker.batch_execute(insert).await.unwrap();
        let loader = self.load(name);
        let blocked = "SELECT count(*) FROM pg_locks WHERE NOT granted";
        wait_for("the second batch", async || {
            (self.query(blocked) == "1").then_some(())
        })
        .await;
        (loader, blocker)
    }
}

fn csv() -> String {
    String::from_iter((1..=ROWS).map(|sensor| format!("{sensor},21.5\r\n")))
}

/// The guide's first block of code with this `info` string and `text` in it.
fn block(info: &str, text: &str) -> &'static str {
    let blocks = GUIDE.split("```").filter_map(|it| it.strip_prefix(info));
    let mut blocks = blocks.filter(|block| block.contains(text));
    blocks.next().expect(text).trim()
}

#[test]
fn the_guide_shows_the_code_of_the_examples() {
    for (source, text) in [
        (include_str!("../../examples/sqlx_load.rs"), "Fence::raise"),
        (
            include_str!("../../examples/postgres_load.rs"),
            "tokio_postgres",
        ),
    ] {
        let shown = block("rust", text);
        let (_, function) = shown.split_once("async fn load").unwrap();
        assert!(source.contains(function), "{function}");
    }
}

#[tokio::test]
async fn a_successor_resumes_while_a_loader_is_frozen_inside_its_copy() {
    for name in EXAMPLES {
        let site = Site::start();
        let (mut first, blocker) = site.load_until_blocked(name).await;
        first.signal(Signal::STOP);
        drop(blocker);
        assert_eq!(site.rows(), 10_000);
        revoke(&site.redis.url(), &keys(&site.redis, "load:*")[0]).unwrap();

        site.load(name).succeeds().await;

        first.signal(Signal::CONT);
        first.fails_with("Error").await;
        assert_eq!(site.rows(), ROWS);
    }
}

#[tokio::test]
async fn a_bad_row_stops_the_load_and_the_mended_file_is_loaded_once() {
    for name in EXAMPLES {
        let site = Site::start();
        site.write(&csv().replace("\n15000,21.5", "\n15000,warm"));
        site.load(name).fails_with("invalid input syntax").await;
        assert_eq!(site.rows(), 10_000);
        site.write(&csv());

        for _ in 0..2 {
            site.load(name).succeeds().await;
            assert_eq!(site.rows(), ROWS);
        }
    }
}

#[test]
fn the_script_for_psql_replaces_the_table_unless_its_token_is_stale() {
    let site = Site::start();
    site.query(leasehold::sql::POSTGRES);
    let script = site.directory.path().join("load.sql");
    let text = block("sql", "getenv").replace("/srv/readings.csv", "readings.csv");
    std::fs::write(&script, text).unwrap();
    let run = |token| {
        let mut psql = site.postgres.client("loader");
        psql.env("LEASEHOLD_NAME", "it's \\ nightly");
        psql.env("LEASEHOLD_FENCING_TOKEN", token);
        let psql = psql.current_dir(&site.directory).arg("--file").arg(&script);
        psql.output().unwrap().status.success()
    };

    assert!(run("1798000000000002"));
    site.write("1,21.5\n");
    assert!(!run("1798000000000001"));
    assert_eq!(site.rows(), ROWS);
    assert!(run("1798000000000003"));
    assert_eq!(site.rows(), 1);
}
