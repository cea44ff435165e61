//! The rows.

mod bulk;
mod crowd;
mod flood;
mod line;
mod queue;
mod readers;
pub mod recovery;
mod timeouts;

use std::time::Duration;

use anyhow::Result;

use crate::site::{Layout, Site};
use queue::{Kind, WaiterState};

pub struct Row {
    pub name: String,
    pub layout: Layout,
    pub work: Work,
    /// For the work, without starting the servers.
    pub limit: Duration,
}

#[derive(Clone, Copy)]
pub enum Work {
    Queue(Kind, WaiterState),
    ExpiredHolders(Kind),
    Readers,
    Timeouts,
    /// With this many tasks in the long line.
    Line(usize),
    Flood,
    LargeValue,
    FullLink,
    KilledWaiter,
    Restart,
}

impl Work {
    pub async fn run(self, site: &Site) -> Result<()> {
        match self {
            Self::Queue(kind, state) => queue::behind_waiters(site, kind, state).await,
            Self::ExpiredHolders(kind) => queue::behind_expired_holders(site, kind).await,
            Self::Readers => readers::run(site).await,
            Self::Timeouts => timeouts::run(site).await,
            Self::Line(tasks) => line::run(site, tasks).await,
            Self::Flood => flood::run(site).await,
            Self::LargeValue => bulk::large_value(site).await,
            Self::FullLink => bulk::full_link(site).await,
            Self::KilledWaiter => recovery::killed_waiter(site).await,
            Self::Restart => recovery::restart(site).await,
        }
    }

    /// Whether the target for the longest script applies.
    pub fn has_crowd(self) -> bool {
        match self {
            Self::Queue(..) | Self::ExpiredHolders(_) => true,
            Self::Readers | Self::Timeouts | Self::Line(_) => true,
            Self::Flood | Self::LargeValue | Self::FullLink => false,
            Self::KilledWaiter | Self::Restart => false,
        }
    }

    /// Whether it takes the unrelated locks away itself.
    pub fn deletes_keys(self) -> bool {
        matches!(self, Self::Restart)
    }
}

#[rustfmt::skip]
pub fn all() -> Vec<Row> {
    let row = |name: &str, layout, work, seconds| Row {
        name: name.to_owned(),
        layout,
        work,
        limit: Duration::from_secs(seconds),
    };
    let mut rows = Vec::new();
    for (kind_name, kind) in queue::KINDS {
        for (state_name, state) in queue::STATES {
            let name = format!("queue-{kind_name}-{state_name}");
            rows.push(row(&name, Layout::Single, Work::Queue(kind, state), 20));
        }
    }
    rows.extend([
        row("holders-rwlock", Layout::Single, Work::ExpiredHolders(Kind::RwLock), 20),
        row("holders-semaphore", Layout::Single, Work::ExpiredHolders(Kind::Semaphore), 20),
        row("readers-single", Layout::Single, Work::Readers, 30),
        row("readers-cluster", Layout::Cluster, Work::Readers, 30),
        row("timeouts", Layout::Single, Work::Timeouts, 40),
        row("line-single", Layout::Single, Work::Line(100_000), 30),
        row("line-quorum", Layout::Quorum, Work::Line(800), 30),
        row("flood-link", Layout::Throttled(bulk::SLOW_LINK), Work::Flood, 30),
        row("flood-cpu", Layout::Single, Work::Flood, 30),
        row("cache-large", Layout::Throttled(bulk::FAST_LINK), Work::LargeValue, 20),
        row("cache-link", Layout::Throttled(bulk::SLOW_LINK), Work::FullLink, 30),
        row("killed-waiter", Layout::Single, Work::KilledWaiter, 20),
        row("restart", Layout::Single, Work::Restart, 20),
    ]);
    rows
}
