//! A long `COPY` into PostgreSQL, one loader at a time.
//!
//! It replaces the table `example_readings` with the CSV on its standard input. It commits its
//! token first, checks it again under a row lock before the final commit, and cancels its statement
//! when the lease is lost. `docs/database-load.md` explains each step.
//!
//! ```text
//! seq -f '%.0f,21.5' 5000000 | cargo run --example postgres_load -- postgres://localhost/scratch
//! ```

use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::BytesMut;
use clap::Parser;
use futures_util::SinkExt;
use leasehold::Client;
use tokio::io::AsyncReadExt;
use tokio_postgres::{NoTls, Transaction};

/// The name of the lock, and of its row in `example_fences`.
const NAME: &str = "example-readings";

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS example_fences (name text PRIMARY KEY, token bigint NOT NULL);
    CREATE TABLE IF NOT EXISTS example_readings (sensor bigint PRIMARY KEY, value float8 NOT NULL)";

/// Replaces the table example_readings with the lines of "sensor,value" on standard input.
#[derive(Parser)]
struct Args {
    /// The PostgreSQL database, as a URL or as "key=value" settings
    database: tokio_postgres::Config,
    /// The server that keeps the lock
    #[arg(
        long,
        env = "REDIS_URL",
        hide_env_values = true,
        default_value = "redis://127.0.0.1"
    )]
    redis_url: String,
    /// How many seconds a dead loader keeps the next one waiting
    #[arg(long, default_value_t = 10)]
    ttl: u64,
    /// Carry on when the lease is lost, to see that the fence alone protects the table
    #[arg(long)]
    ignore_loss: bool,
}

fn main() -> Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(load_under_lock(Args::parse()));
    // A read of standard input cannot be cancelled, and `#[tokio::main]` would wait for it.
    runtime.shutdown_background();
    outcome
}

async fn load_under_lock(args: Args) -> Result<()> {
    let (mut db, connection) = args.database.connect(NoTls).await?;
    tokio::spawn(connection);
    let statement = db.cancel_token();

    let client = Client::connect(&args.redis_url).await?;
    let guard = client
        .mutex(NAME)
        .ttl(Duration::from_secs(args.ttl))
        .lock()
        .await?;
    let token = i64::try_from(guard.fencing_token())?;
    println!("holding the lock with token {token}");

    tokio::select! {
        rows = load(&mut db, token) => println!("committed {} rows", rows?),
        reason = guard.lost(), if !args.ignore_loss => {
            // Dropping the future does not stop a statement that the server is already running.
            statement.cancel_query(NoTls).await?;
            bail!("the lease was lost ({reason:?}), so the load was cancelled");
        }
    }
    Ok(())
}

async fn load(db: &mut tokio_postgres::Client, token: i64) -> Result<u64> {
    db.batch_execute(SCHEMA).await?;
    raise_fence(db, token).await?;

    let transaction = db.transaction().await?;
    let rows = stage(&transaction).await.context("cannot copy the input")?;
    ensure!(
        rows > 0,
        "the input is empty, so the table was left as it is"
    );

    check_fence(&transaction, token).await?;
    transaction
        .batch_execute(
            "DELETE FROM example_readings;
             INSERT INTO example_readings SELECT * FROM staging",
        )
        .await?;
    transaction.commit().await?;
    Ok(rows)
}

/// Commits the token on its own, which shuts out every earlier holder from now on.
async fn raise_fence(db: &tokio_postgres::Client, token: i64) -> Result<()> {
    let raised = db
        .execute(
            "INSERT INTO example_fences AS fence VALUES ($1, $2)
             ON CONFLICT (name) DO UPDATE SET token = $2 WHERE fence.token < $2",
            &[&NAME, &token],
        )
        .await?;
    ensure!(
        raised == 1,
        "the database refused token {token}: it has seen a later one"
    );
    Ok(())
}

/// Copies the input into a private table, where a paused loader is in nobody's way.
async fn stage(transaction: &Transaction<'_>) -> Result<u64> {
    transaction
        .batch_execute("CREATE TEMP TABLE staging (LIKE example_readings) ON COMMIT DROP")
        .await?;
    let mut copy = pin!(
        transaction
            .copy_in("COPY staging FROM STDIN (FORMAT csv)")
            .await?
    );
    let mut input = tokio::io::stdin();
    loop {
        let mut chunk = BytesMut::with_capacity(64 * 1024);
        if input.read_buf(&mut chunk).await? == 0 {
            return Ok(copy.finish().await?);
        }
        copy.send(chunk).await?;
    }
}

/// Checks that no later holder has begun, and keeps any from beginning until the transaction ends.
async fn check_fence(transaction: &Transaction<'_>, token: i64) -> Result<()> {
    // Without a limit, a loader paused from here on would hold the row lock for ever.
    transaction
        .batch_execute("SET LOCAL idle_in_transaction_session_timeout = '10s'")
        .await?;
    let latest: i64 = transaction
        .query_one(
            "SELECT token FROM example_fences WHERE name = $1 FOR UPDATE",
            &[&NAME],
        )
        .await?
        .get(0);
    ensure!(
        latest == token,
        "the database refused token {token}: it has seen {latest}"
    );
    Ok(())
}
