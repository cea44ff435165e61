//! From a successor's grant to its first commit, while its predecessor is frozen in mid-batch.
//!
//! The successor commits a whole batch, with the keys that its predecessor has half written.

use std::future::{pending, ready};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use leasehold::Client;
use leasehold::sql::Fence;
use leasehold::testing::{Program, Server};
use sqlx::{MySql, Pool, Postgres};

use crate::driver::Driver;
use crate::table::{self, BATCH_ROWS, KEYED};

pub const TARGET: Duration = Duration::from_millis(250);
const SAMPLES: usize = 9;
const LOCK: &str = "takeover";
/// The predecessor's. The wait for its end is not measured.
const TTL: Duration = Duration::from_millis(600);
const MIDWAY: &str = "midway";

pub trait Probe: Driver {
    /// Inserts the first key, and hardly waits if another transaction has it.
    const INSERT: &str;
    /// The SQLSTATE of that failure.
    const IS_LOCKED: &str;
}

impl Probe for Postgres {
    const INSERT: &str = "SET LOCAL lock_timeout = '10ms'; INSERT INTO items (id) VALUES (0)";
    const IS_LOCKED: &str = "55P03";
}

impl Probe for MySql {
    const INSERT: &str =
        "SET STATEMENT innodb_lock_wait_timeout = 0 FOR INSERT INTO items (id) VALUES (0)";
    const IS_LOCKED: &str = "HY000";
}

pub async fn measure<DB: Probe>(
    (predecessor, redis): (&Program<2>, &Server),
    url: &str,
) -> Result<Vec<Duration>> {
    let pool = Pool::<DB>::connect(url).await?;
    Fence::install(&pool).await?;
    let mutex = Client::connect(redis.url()).await?.mutex(LOCK);
    let batch = [DB::encode(&table::lines(0))];
    let mut times = Vec::new();
    for _ in 0..SAMPLES {
        KEYED.create_afresh(&pool).await?;
        let mut frozen = predecessor.spawn([&redis.url(), url])?;
        frozen.wait_for(MIDWAY)?;
        frozen.freeze()?;
        wait_until_the_first_key_is_locked(&pool).await?;

        let guard = mutex.lock().await?;
        let granted = Instant::now();
        let fence = Fence::raise(&pool, &guard.lease()).await?;
        let mut transaction = fence.begin().await?;
        DB::write(&mut transaction, &batch, ready(())).await?;
        fence.save(&mut transaction, "1").await?;
        transaction.commit().await?;
        times.push(granted.elapsed());

        guard.release().await?;
        table::expect_batches(&pool, 1).await?;
    }
    pool.close().await;
    Ok(times)
}

/// Without this, a predecessor that is in nobody's way would give a fine figure.
async fn wait_until_the_first_key_is_locked<DB: Probe>(pool: &Pool<DB>) -> Result<()> {
    let started = Instant::now();
    while started.elapsed() < Duration::from_secs(10) {
        let mut transaction = pool.begin().await?;
        let inserted = DB::ask(&mut transaction, DB::INSERT).await;
        transaction.rollback().await?;
        match inserted {
            Ok(_) => tokio::time::sleep(Duration::from_millis(5)).await,
            Err(sqlx::Error::Database(it)) if it.code().as_deref() == Some(DB::IS_LOCKED) => {
                return Ok(());
            }
            Err(error) => return Err(error.into()),
        }
    }
    bail!("the frozen loader has not locked the first key")
}

/// The predecessor's process.
pub async fn stall(redis: &str, url: &str) -> Result<()> {
    match url.starts_with("postgres") {
        true => write_half_a_batch::<Postgres>(redis, url).await,
        false => write_half_a_batch::<MySql>(redis, url).await,
    }
}

async fn write_half_a_batch<DB: Driver>(redis: &str, url: &str) -> Result<()> {
    let pool = Pool::<DB>::connect(url).await?;
    let half = [DB::encode(&table::lines(0)[..BATCH_ROWS / 2])];
    let client = Client::connect(redis).await?;
    let guard = client.mutex(LOCK).ttl(TTL).lock().await?;
    let fence = Fence::raise(&pool, &guard.lease()).await?;
    let midway = async {
        println!("{MIDWAY}");
        pending().await
    };
    Ok(DB::write(&mut *fence.begin().await?, &half, midway).await?)
}
