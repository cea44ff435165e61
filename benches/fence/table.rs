//! The table that the loads fill, and its rows.

use anyhow::{Result, ensure};
use sqlx::Pool;

use crate::driver::Driver;

pub const BATCH_ROWS: usize = 10_000;
pub const COLUMNS: &str = "id bigint, label varchar(40), amount integer";

#[derive(Clone, Copy)]
pub struct Table {
    pub name: &'static str,
    constraint: &'static str,
}

/// The fastest to fill, so the fence's share of the time is the largest.
pub const BARE: Table = Table {
    name: "no index",
    constraint: "",
};
pub const KEYED: Table = Table {
    name: "primary key",
    constraint: ", PRIMARY KEY (id)",
};

impl Table {
    pub async fn create_afresh<DB: Driver>(self, pool: &Pool<DB>) -> Result<()> {
        let constraint = self.constraint;
        let sql = format!("DROP TABLE IF EXISTS items; CREATE TABLE items ({COLUMNS}{constraint})");
        DB::ask(&mut *pool.acquire().await?, &sql).await?;
        Ok(())
    }
}

pub fn lines(batch: usize) -> Vec<String> {
    let line = |id| format!("{id},the item with the number {id},{}", id % 997);
    let first = batch * BATCH_ROWS;
    (first..first + BATCH_ROWS).map(line).collect()
}

pub async fn expect_batches<DB: Driver>(pool: &Pool<DB>, batches: usize) -> Result<()> {
    let rows = DB::ask(&mut *pool.acquire().await?, "SELECT count(*) FROM items").await?;
    let expected = Some((batches * BATCH_ROWS).to_string());
    ensure!(rows == expected, "{rows:?} rows in place of {expected:?}");
    Ok(())
}
