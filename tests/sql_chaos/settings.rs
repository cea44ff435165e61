//! The size of a run. `scripts/sql-chaos` sets these variables.

use std::fmt;

use anyhow::{Result, ensure};
use clap::Parser;

use crate::deployment::Deployment;
use crate::schedule::{self, BATCHES_PER_ROUND};

#[derive(Parser)]
pub struct Settings {
    #[arg(long, env = "SQL_CHAOS_SEED", default_value_t = fastrand::u64(..1_000_000))]
    pub seed: u64,
    #[arg(long, env = "SQL_CHAOS_ROWS", default_value_t = 25_000)]
    pub rows: usize,
    #[arg(long, env = "SQL_CHAOS_FAULTS", default_value_t = schedule::required().len())]
    pub faults: usize,
    #[arg(long, env = "SQL_CHAOS_DEPLOYMENT", value_delimiter = ',')]
    #[arg(default_value = "postgres,pgbouncer,mariadb")]
    pub deployments: Vec<Deployment>,
}

impl Settings {
    pub fn from_env() -> Result<Self> {
        let settings = Self::try_parse_from(["sql-chaos"])?;
        let least = schedule::required().len();
        ensure!(
            settings.faults >= least,
            "it takes {least} faults to have every kind"
        );
        ensure!(
            settings.batch_rows() >= 2,
            "there are too few rows for so many faults"
        );
        Ok(settings)
    }

    /// Leaves a round's worth of batches for the loader that finishes the file.
    pub fn batch_rows(&self) -> usize {
        self.rows / (BATCHES_PER_ROUND * (self.faults + 1))
    }
}

impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (seed, rows, faults) = (self.seed, self.rows, self.faults);
        write!(f, "--seed {seed} --rows {rows} --faults {faults}")
    }
}
