//! Loads a CSV file into PostgreSQL with `sqlx`: each row once, however often the loader is killed,
//! frozen or started. `docs/database-load.md` explains it.
//!
//! ```text
//! export DATABASE_URL=postgres://localhost/scratch
//! psql $DATABASE_URL -c 'CREATE TABLE readings (sensor bigint PRIMARY KEY, value float8)'
//! seq -f '%.0f,21.5' 5000000 > monday.csv
//! cargo run --features sqlx09-postgres --example sqlx_load -- monday.csv
//! ```

use std::fs::File;
use std::io::{BufRead, BufReader};

use anyhow::{Context, Result};
use leasehold::sql::Fence;
use leasehold::{Client, Lease};
use sqlx::PgPool;

#[tokio::main]
async fn main() -> Result<()> {
    let path = std::env::args().nth(1).context("name a CSV file")?;
    let database = std::env::var("DATABASE_URL").context("set DATABASE_URL")?;
    let redis = std::env::var("REDIS_URL").unwrap_or("redis://127.0.0.1".into());

    let pool = PgPool::connect(&database).await?;
    Fence::install(&pool).await?;
    let lock = Client::connect(redis).await?.mutex(format!("load:{path}"));
    let rows = lock.run(|lease| load(&pool, lease, &path)).await??;
    println!("all {rows} rows are loaded");
    Ok(())
}

async fn load(pool: &PgPool, lease: Lease, path: &str) -> Result<usize> {
    let fence = Fence::raise(pool, &lease).await?;
    let mut done = fence.checkpoint().unwrap_or("0").parse()?;
    let mut lines = BufReader::new(File::open(path)?).lines().skip(done);
    loop {
        let batch: Vec<_> = lines.by_ref().take(10_000).collect::<Result<_, _>>()?;
        if batch.is_empty() {
            return Ok(done);
        }
        done += batch.len();
        let mut tx = fence.begin().await?;
        let mut copy = tx.copy_in_raw("COPY readings FROM STDIN CSV").await?;
        copy.send((batch.join("\n") + "\n").as_bytes()).await?;
        copy.finish().await?;
        fence.save(&mut tx, done.to_string()).await?;
        tx.commit().await?;
    }
}
