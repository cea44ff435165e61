//! The kinds of work that are measured, one table each.

pub mod cycling;
pub mod holding;

use std::time::Duration;

use anyhow::Result;

use crate::deployment::Deployment;
use crate::libraries::Library;
use crate::pool::{Pool, Worker};
use crate::results::Sample;

pub struct Row {
    pub name: &'static str,
    pub work: &'static str,
    /// Who runs beside leasehold, unless `--libs` says otherwise.
    pub peers: &'static [&'static str],
    /// How long one run measures, unless `--seconds` says otherwise.
    pub length: Duration,
    /// Whether `--long-rounds` applies, in place of `--rounds`.
    pub long: bool,
    pub measure: fn(&mut Run) -> Result<Sample>,
}

/// One run of one library, on an empty server.
pub struct Run<'a> {
    pub library: &'static Library,
    pub length: Duration,
    pub is_first: bool,
    pub deployment: &'a mut Deployment,
    pub pool: &'a mut Pool,
}

impl Run<'_> {
    /// A warm worker with a client on `url`.
    fn warm(&mut self, url: &str, ttl: Option<Duration>) -> Result<Worker> {
        let mut worker = self.pool.take(self.library, &self.deployment.url())?;
        worker.open(self.library, url, ttl)?;
        Ok(worker)
    }

    /// A new process with a client on the deployment.
    fn fresh(&mut self, ttl: Option<Duration>) -> Result<Worker> {
        let mut worker = self.pool.fresh(self.library)?;
        worker.open(self.library, &self.deployment.url(), ttl)?;
        Ok(worker)
    }
}

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub const EVERY_PEER: &[&str] = &["recipe", "distkit", "rslock", "rueidis", "redisson"];

/// Without the variants that differ from another only under contention.
pub const UNCONTENDED: &[&str] = &[
    "recipe-tuned",
    "distkit",
    "rslock",
    "rueidis",
    "redisson-default",
    "redisson-tuned",
];

/// The libraries that renew, at their best.
const RENEWING: &[&str] = &[
    "recipe-tuned",
    "distkit-tuned",
    "rueidis-tuned",
    "redisson-tuned",
];

pub static ROWS: &[Row] = &[
    Row {
        name: "solo",
        work: "One task, lock and awaited release, loopback",
        peers: UNCONTENDED,
        length: secs(1),
        long: false,
        measure: cycling::solo,
    },
    Row {
        name: "link",
        work: "One task, lock and awaited release, over a 1 ms round trip",
        peers: RENEWING,
        length: Duration::from_millis(500),
        long: false,
        measure: cycling::over_link,
    },
    Row {
        name: "names",
        work: "256 tasks on their own names",
        peers: UNCONTENDED,
        length: secs(1),
        long: false,
        measure: |run| cycling::own_names(run, 256),
    },
    Row {
        name: "hot-64",
        work: "64 tasks in 4 processes on one name, 100 µs of work, 1 ms between turns",
        peers: EVERY_PEER,
        length: secs(2),
        long: false,
        measure: |run| cycling::one_name(run, 64),
    },
    Row {
        name: "hot-640",
        work: "640 tasks in 4 processes on one name, 100 µs of work, 1 ms between turns",
        peers: &["distkit-tuned", "redisson-tuned", "redisson-fair-tuned"],
        length: secs(2),
        long: false,
        measure: |run| cycling::one_name(run, 640),
    },
    Row {
        name: "killed",
        work: "Holder killed, 1 s TTL",
        peers: RENEWING,
        length: Duration::from_millis(500),
        long: false,
        measure: holding::killed,
    },
    Row {
        name: "held",
        work: "100,000 locks held, 5 s TTL",
        peers: RENEWING,
        length: secs(5),
        long: true,
        measure: |run| holding::many(run, 100_000, secs(5)),
    },
    Row {
        name: "scale-10k",
        work: "10,000 locks held, 30 s TTL",
        peers: &[],
        length: secs(30),
        long: true,
        measure: |run| holding::many(run, 10_000, secs(30)),
    },
    Row {
        name: "scale-100k",
        work: "100,000 locks held, 30 s TTL",
        peers: &[],
        length: secs(30),
        long: true,
        measure: |run| holding::many(run, 100_000, secs(30)),
    },
    Row {
        name: "scale-1m",
        work: "1,000,000 locks held, 30 s TTL",
        peers: &[],
        length: secs(30),
        long: true,
        measure: |run| holding::many(run, 1_000_000, secs(30)),
    },
    Row {
        name: "flood",
        work: "1,000 locks held, 1 s TTL, while 20,000 tasks ask for new names and give up after 100 ms",
        peers: &["recipe-tuned", "distkit-tuned"],
        length: secs(4),
        long: true,
        measure: holding::flood,
    },
    Row {
        name: "idle",
        work: "An idle client, then 1,000 idle waiters behind one holder",
        peers: &["distkit-default", "rueidis-default", "redisson-default"],
        length: secs(5),
        long: true,
        measure: holding::idle,
    },
];
