//! A real `psql` load, as a line in cron would run it.

use crate::databases::Postgres;
use crate::process::*;
use crate::support::*;

/// Copies its input into the table in one transaction, with the token that it ran under.
fn load(url: &str, postgres: &Postgres) -> Process {
    let mut command = leasehold(url, "run --ttl 2m readings -- sh -c");
    let script = r#"exec psql -X -1 -v ON_ERROR_STOP=1 -d "$0" \
        -c "SET load.token = $LEASEHOLD_FENCING_TOKEN" \
        -c 'COPY readings (value) FROM STDIN'"#;
    Process::start(command.arg(script).arg(postgres.url("loader")))
}

#[tokio::test]
async fn a_psql_load_that_loses_its_lock_commits_nothing_and_the_next_one_loads() {
    let (redis, postgres) = (Redis::start(), Postgres::start());
    let connected = tokio_postgres::connect(&postgres.url("loader"), tokio_postgres::NoTls).await;
    let (db, connection) = connected.unwrap();
    tokio::spawn(connection);
    let table = "CREATE TABLE readings
        (value int, token bigint DEFAULT current_setting('load.token')::bigint)";
    db.batch_execute(table).await.unwrap();
    let client = redis.client().await;
    let token = async || {
        client.status("readings").await.unwrap().holders[0]
            .token
            .unwrap()
    };

    let mut stuck = load(&redis.url(), &postgres);
    stuck.feed("1\n2\n");
    crate::program::wait_for("the COPY to begin", async || {
        let copying = "SELECT 1 FROM pg_stat_activity WHERE query LIKE 'COPY%'";
        db.query_opt(copying, &[]).await.unwrap()
    })
    .await;
    let mut next = load(&redis.url(), &postgres);
    next.feed("10\n20\n30\n");
    redis.queued(1).await;

    answer(
        &redis.url(),
        &format!("break readings --token {}", token().await),
    )
    .await;
    stuck.fails(74, "was lost").await;
    let winner = token().await.cast_signed();
    next.finish().await;

    assert!(next.stdout().contains("COPY 3"));
    let totals = "SELECT token, sum(value) FROM readings GROUP BY token";
    let row = db.query_one(totals, &[]).await.unwrap();
    assert_eq!((row.get(0), row.get(1)), (winner, 60i64));
    assert!(!redis.exists("readings"));
}
