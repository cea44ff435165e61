//! A loader's process. It loads from the checkpoint on, and waits at one step for its fault.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use leasehold::{Client, Lease};
use serde::{Deserialize, Serialize};
use sqlx::{MySql, Pool, Postgres};

use crate::driver::Driver;
use crate::fencing::Fencing;
use crate::outcome::{Ending, Outcome};
use crate::schedule::{LATE_BATCHES, Step, Style};
use crate::{LOCK, POLL, csv};

// The lines that a loader prints.
pub const GRANTED: &str = "granted";
pub const COMMITTED: &str = "committed";
pub const ARRIVED: &str = "arrived";
pub const ENDED: &str = "ended";

#[derive(Serialize, Deserialize)]
pub struct Orders {
    pub redis: String,
    pub database: String,
    pub file: PathBuf,
    pub batch_rows: usize,
    pub ttl: Duration,
    pub style: Style,
    /// Where to wait, and from which row on.
    pub stop: Option<(Step, usize)>,
    /// The wait is over once this file exists.
    pub gate: PathBuf,
}

pub async fn main(orders: &str) -> Result<()> {
    let orders: Orders = serde_json::from_str(orders)?;
    let outcome = match orders.database.starts_with("postgres") {
        true => live::<Postgres>(&orders).await?,
        false => live::<MySql>(&orders).await?,
    };
    println!("{ENDED} {}", serde_json::to_string(&outcome)?);
    Ok(())
}

async fn live<DB: Driver>(orders: &Orders) -> Result<Outcome> {
    let pool = Pool::<DB>::connect(&orders.database).await?;
    let client = Client::connect(&orders.redis).await?;
    let mut loader = Loader {
        orders,
        batches: 0,
        arrived_after: None,
    };
    loop {
        let guard = client.mutex(LOCK).ttl(orders.ttl).lock().await?;
        println!("{GRANTED}");
        let loaded = loader.load(&pool, &guard.lease()).await;
        let is_held = guard.is_held();
        if let (Err(error), None) = (&loaded, loader.arrived_after) {
            // A stalled machine can cost a lease. Nothing else may stop the latest holder.
            ensure!(!is_held, "the latest holder was stopped: {error:#}");
            continue;
        }
        return Ok(Outcome {
            ending: loaded.map_or_else(Ending::of, |()| Ok(Ending::Finished))?,
            late_batches: loader.late_batches(),
            is_held,
        });
    }
}

struct Loader<'a> {
    orders: &'a Orders,
    batches: usize,
    /// How many batches it had committed when it came to its step.
    arrived_after: Option<usize>,
}

impl Loader<'_> {
    async fn load<DB: Driver>(&mut self, pool: &Pool<DB>, lease: &Lease) -> Result<()> {
        self.pass(Step::BeforeRaise, 0).await;
        // The run holds the raise up inside the database, so the wait comes after it.
        let is_held_up = self.arrive(Step::InRaise, 0);
        let (fencing, checkpoint) = Fencing::raise(self.orders.style, pool, lease).await?;
        if is_held_up {
            self.wait().await;
        }

        let mut offset = checkpoint.as_deref().unwrap_or("0").parse()?;
        while self.late_batches() < LATE_BATCHES {
            let (lines, end) = csv::read(&self.orders.file, offset, self.orders.batch_rows)?;
            let Some(row) = lines.first().and_then(|it| csv::number(it)) else {
                break;
            };
            let halves = Vec::from_iter(lines.chunks(lines.len().div_ceil(2)).map(DB::encode));

            self.pass(Step::BeforeBegin, row).await;
            let mut transaction = fencing.begin().await?;
            self.pass(Step::AfterCheck, row).await;
            DB::write(&mut transaction, &halves, self.pass(Step::InRows, row)).await?;
            self.pass(Step::AfterRows, row).await;
            fencing.save(&mut transaction, end).await?;
            self.pass(Step::AfterSave, row).await;
            transaction.commit().await?;

            println!("{COMMITTED}");
            self.batches += 1;
            offset = end;
        }
        Ok(())
    }

    async fn pass(&mut self, step: Step, row: usize) {
        if self.arrive(step, row) {
            self.wait().await;
        }
    }

    /// Says so if this is the place for the fault.
    fn arrive(&mut self, step: Step, row: usize) -> bool {
        let is_due = |from| !step.follows_a_commit() || (self.batches > 0 && row >= from);
        let is_place = |(wanted, from)| wanted == step && is_due(from);
        let has_arrived = self.arrived_after.is_none() && self.orders.stop.is_some_and(is_place);
        if has_arrived {
            self.arrived_after = Some(self.batches);
            println!("{ARRIVED}");
        }
        has_arrived
    }

    async fn wait(&self) {
        while !self.orders.gate.exists() {
            tokio::time::sleep(POLL).await;
        }
    }

    fn late_batches(&self) -> usize {
        self.batches - self.arrived_after.unwrap_or(self.batches)
    }
}
