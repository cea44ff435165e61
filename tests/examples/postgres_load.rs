//! The load into PostgreSQL.

use leasehold::testing::Server;
use rustix::process::Signal;
use tokio_postgres::error::SqlState;

use crate::postgres::Postgres;
use crate::program::{Program, example, keys, wait_for};

const COPYING: &str = "query LIKE 'COPY%' AND state = 'active'";
const BLOCKED: &str = "wait_event_type = 'Lock'";

struct Servers {
    redis: Server,
    postgres: Postgres,
    db: tokio_postgres::Client,
}

impl Servers {
    async fn start() -> Self {
        let postgres = Postgres::start().await;
        Self {
            redis: Server::start().unwrap(),
            db: postgres.connect().await,
            postgres,
        }
    }

    /// Starts a loader, which goes on copying until the test ends its input.
    async fn start_load(&self, csv: &str, options: &[&str]) -> Program {
        let mut loader = Program::start(
            example("postgres_load")
                .env("REDIS_URL", self.redis.url())
                .arg(self.postgres.settings())
                .args(options),
        );
        loader.feed(csv).await;
        loader
    }

    async fn load(&self, csv: &str) -> Program {
        let mut loader = self.start_load(csv, &[]).await;
        loader.end_input();
        loader
    }

    /// Waits until exactly `count` sessions meet the condition.
    async fn has_sessions(&self, count: usize, condition: &str) {
        let sessions = format!("SELECT pid FROM pg_stat_activity WHERE {condition}");
        wait_for(&format!("{count} of: {sessions}"), async || {
            (self.db.query(&sessions, &[]).await.unwrap().len() == count).then_some(())
        })
        .await;
    }

    async fn sensors(&self) -> Vec<i64> {
        let select = "SELECT sensor FROM example_readings ORDER BY sensor";
        let rows = self.db.query(select, &[]).await.unwrap();
        rows.iter().map(|row| row.get(0)).collect()
    }

    /// Makes any write to the table wait for as long as the returned session lives.
    async fn block_writes(&self) -> tokio_postgres::Client {
        let session = self.postgres.connect().await;
        session
            .batch_execute("BEGIN; LOCK example_readings IN SHARE MODE")
            .await
            .unwrap();
        session
    }

    /// Freezes a loader in mid-`COPY`, lets another load sensors 2 and 3, and thaws the first.
    async fn overtake_a_frozen_loader(&self, options: &[&str]) -> Program {
        let first = self.start_load("1,0.5\n2,0.5\n", options).await;
        self.has_sessions(1, COPYING).await;
        first.signal(Signal::STOP);
        self.load("2,7.5\n3,7.5\n").await.succeeds().await;
        first.signal(Signal::CONT);
        first
    }
}

#[tokio::test]
async fn a_holder_frozen_past_its_ttl_has_its_write_refused() {
    let servers = Servers::start().await;
    let mut first = servers
        .overtake_a_frozen_loader(&["--ttl=3", "--ignore-loss"])
        .await;

    first.end_input();

    first.fails_with("the database refused token").await;
    assert_eq!(servers.sensors().await, [2, 3]);
}

#[tokio::test]
async fn a_holder_frozen_past_its_ttl_abandons_its_copy_on_waking() {
    let servers = Servers::start().await;
    let mut first = servers.overtake_a_frozen_loader(&["--ttl=3"]).await;

    first.fails_with("the lease was lost (Expired)").await;

    servers.has_sessions(0, COPYING).await;
    assert_eq!(servers.sensors().await, [2, 3]);
}

#[tokio::test]
async fn losing_the_lease_cancels_the_running_statement() {
    let mut servers = Servers::start().await;
    servers.load("1,0.5\n").await.succeeds().await;
    // A statement that waits for a lock does not notice its client leave: only a cancel ends it.
    let _blocker = servers.block_writes().await;
    let mut loader = servers.start_load("2,7.5\n", &["--ttl=3"]).await;
    loader.end_input();
    servers.has_sessions(1, BLOCKED).await;

    servers.redis.kill().unwrap();

    loader.fails_with("the lease was lost (Expired)").await;
    servers.has_sessions(0, BLOCKED).await;
    assert!(
        servers
            .postgres
            .log()
            .contains("canceling statement due to user request")
    );
    assert_eq!(servers.sensors().await, [1]);
}

#[tokio::test]
async fn no_successor_can_store_its_token_between_the_check_and_the_commit() {
    let servers = Servers::start().await;
    servers.load("1,0.5\n").await.succeeds().await;
    let blocker = servers.block_writes().await;
    let mut loader = servers.load("2,7.5\n").await;
    servers.has_sessions(1, BLOCKED).await;

    let successor = "SET lock_timeout = 1; UPDATE example_fences SET token = token + 1";
    let refusal = servers.db.batch_execute(successor).await.unwrap_err();

    assert_eq!(refusal.code(), Some(&SqlState::LOCK_NOT_AVAILABLE));
    drop(blocker);
    loader.succeeds().await;
    assert_eq!(servers.sensors().await, [2]);
}

#[tokio::test]
async fn bad_input_leaves_the_table_as_it_was_and_the_lock_free() {
    let servers = Servers::start().await;
    servers.load("1,0.5\n").await.succeeds().await;

    for (csv, cause) in [
        ("2,warm\n", "invalid input syntax"),
        ("2,7.5\n2,7.5\n", "duplicate key"),
        ("", "the input is empty"),
    ] {
        servers.load(csv).await.fails_with(cause).await;
        assert_eq!(servers.sensors().await, [1]);
        assert_eq!(keys(&servers.redis, "example-readings"), [""; 0]);
    }
}
