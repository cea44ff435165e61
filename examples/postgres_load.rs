//! Loads a CSV file into PostgreSQL with `tokio-postgres`: each row once, however often the loader
//! is killed, frozen or started. `docs/database-load.md` explains it.
//!
//! ```text
//! export DATABASE_URL=postgres://localhost/scratch
//! psql $DATABASE_URL -c 'CREATE TABLE readings (sensor bigint PRIMARY KEY, value float8)'
//! seq -f '%.0f,21.5' 5000000 > monday.csv
//! cargo run --example postgres_load -- monday.csv
//! ```

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::pin::pin;

use anyhow::{Context, Result};
use bytes::Bytes;
use futures_util::SinkExt;
use leasehold::{Client, Lease};
use tokio_postgres::NoTls;

#[tokio::main]
async fn main() -> Result<()> {
    let path = std::env::args().nth(1).context("name a CSV file")?;
    let database = std::env::var("DATABASE_URL").context("set DATABASE_URL")?;
    let redis = std::env::var("REDIS_URL").unwrap_or("redis://127.0.0.1".into());

    let (mut db, connection) = tokio_postgres::connect(&database, NoTls).await?;
    tokio::spawn(connection);
    db.batch_execute(leasehold::sql::POSTGRES).await?;
    let lock = Client::connect(redis).await?.mutex(format!("load:{path}"));
    let rows = lock.run(|lease| load(&mut db, lease, &path)).await??;
    println!("all {rows} rows are loaded");
    Ok(())
}

async fn load(db: &mut tokio_postgres::Client, lease: Lease, path: &str) -> Result<usize> {
    let (name, token) = (lease.name(), i64::try_from(lease.fencing_token())?);
    let raise = "SELECT coalesce(leasehold_raise($1, $2), '0')";
    let raised = db.query_one(raise, &[&name, &token]).await?;
    let mut done = raised.get::<_, &str>(0).parse()?;
    let mut lines = BufReader::new(File::open(path)?).lines().skip(done);
    loop {
        let batch: Vec<_> = lines.by_ref().take(10_000).collect::<Result<_, _>>()?;
        if batch.is_empty() {
            return Ok(done);
        }
        done += batch.len();
        let tx = db.transaction().await?;
        let check = "SELECT leasehold_check($1, $2)";
        tx.execute(check, &[&name, &token]).await?;
        let mut copy = pin!(tx.copy_in("COPY readings FROM STDIN CSV").await?);
        copy.send(Bytes::from(batch.join("\n") + "\n")).await?;
        copy.finish().await?;
        let (save, checkpoint) = ("SELECT leasehold_save($1, $2, $3)", done.to_string());
        tx.execute(save, &[&name, &token, &checkpoint]).await?;
        tx.commit().await?;
    }
}
