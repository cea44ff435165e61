//! The kinds of work that are measured, one table each.

pub mod cycling;
pub mod holding;
pub mod stampede;
pub mod table;

use std::time::Duration;

use anyhow::Result;

use crate::deployment::Deployment;
use crate::libraries::{Kind, Library};
use crate::metric::Sample;
use crate::pool::Pool;
use crate::process::Worker;
use crate::servers::{Address, Layout};

pub struct Row {
    pub name: &'static str,
    pub work: &'static str,
    /// Who runs beside leasehold, unless `--libs` says otherwise.
    pub peers: &'static [&'static str],
    pub kind: Kind,
    pub layout: Layout,
    /// How long one run measures, unless `--seconds` says otherwise. Zero if it runs to its end.
    pub length: Duration,
    /// Whether `--long-rounds` applies, in place of `--rounds`.
    pub long: bool,
    pub measure: fn(&mut Run) -> Result<Sample>,
}

/// One run of one library, on an empty server.
pub struct Run<'a> {
    pub row: &'static Row,
    pub library: &'static Library,
    pub length: Duration,
    pub is_first: bool,
    pub deployment: &'a mut Deployment,
    pub pool: &'a mut Pool,
    /// Those from [`Run::warm`]. They go back to the pool however the run ends.
    pub workers: Vec<Worker>,
}

impl Run<'_> {
    /// Gets warm workers, each with a client at `address`, or else on the deployment.
    fn warm(
        &mut self,
        count: usize,
        address: Option<&Address>,
        ttl: Option<Duration>,
    ) -> Result<()> {
        for _ in 0..count {
            self.workers.push(self.pool.take(self.library)?);
        }
        let address = address.unwrap_or(&self.deployment.address);
        let open =
            |worker: &mut Worker| worker.open(self.library.name, self.row.kind, address, ttl);
        self.workers.iter_mut().try_for_each(open)
    }

    /// What the warm workers and the primaries have used.
    fn cpu_seconds(&mut self) -> Result<(f64, f64)> {
        let workers = self.workers.iter_mut().map(Worker::cpu_seconds);
        Ok((workers.sum::<Result<_>>()?, self.deployment.cpu_seconds()?))
    }

    /// A new process with a client on the deployment.
    fn fresh(&mut self, ttl: Option<Duration>) -> Result<Worker> {
        let mut worker = self.pool.fresh(self.library)?;
        worker.open(
            self.library.name,
            self.row.kind,
            &self.deployment.address,
            ttl,
        )?;
        Ok(worker)
    }
}

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}
