//! What can happen in one round of a run.

use std::time::Duration;

use crate::WORKERS;
use crate::load::Load;

#[derive(Debug)]
pub enum Round {
    /// Kill the holder, and this many waiters with it, and time the takeover.
    KillHolder {
        waiters: usize,
    },
    Storm(Box<Storm>),
    Upheaval(Upheaval),
    Strain(Strain),
    Reuse(Reuse),
}

/// Load that must cost nobody a lease.
#[derive(Clone, Copy, Debug)]
pub struct Strain {
    pub load: Load,
    pub worker: usize,
    /// Of that worker's links, in bytes a second.
    pub throttle: Option<u64>,
}

/// Whose address a server of another deployment gets.
#[derive(Clone, Copy, Debug)]
pub enum Reuse {
    /// A sentinel's, or that of a cluster's replica. The number picks which.
    Peer(usize),
    Primary,
}

/// The lock gets another primary.
#[derive(Clone, Copy, Debug)]
pub struct Upheaval {
    pub change: Change,
    /// Whether the leases are long enough to outlast it.
    pub long_leases: bool,
    /// Whether one worker holds the lock through it.
    pub long_hold: bool,
    /// Whether the replica misses the last writes of a primary that is killed or frozen.
    pub lag: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Planned,
    Kill,
    Freeze,
    MoveSlot,
}

/// Faults that overlap. Each has a process, a link or the server to itself.
#[derive(Debug, Default)]
pub struct Storm {
    /// One worker first takes the lock for this long, and has place 0. Without that, the faults
    /// fall among quick hand-offs.
    pub long_hold: Option<Duration>,
    pub processes: [Option<Timed<ProcessFault>>; WORKERS],
    pub links: [Option<Timed<LinkFault>>; WORKERS],
    pub server: Option<Timed<ServerFault>>,
    /// The servers of a quorum that the server's fault strikes.
    pub minority: Vec<usize>,
}

#[derive(Clone, Copy, Debug)]
pub struct Timed<F> {
    pub fault: F,
    pub after: Duration,
    pub lasts: Duration,
}

#[derive(Clone, Copy, Debug)]
pub enum ProcessFault {
    Kill,
    Freeze,
}

#[derive(Clone, Copy, Debug)]
pub enum LinkFault {
    Cut,
    Silence,
    Delay(Duration),
    /// The last replies before the silence are late, which tempts a holder to count from them.
    DelayThenSilence(Duration),
    DropReply,
    Fragment,
    /// In bytes a second.
    Throttle(u64),
}

#[derive(Clone, Copy, Debug)]
pub enum ServerFault {
    FlushScripts,
    CutClients,
    DeleteKey,
    Freeze,
    Restart,
    RestartEmpty,
}

impl Round {
    pub fn faults(&self) -> u64 {
        let count = match self {
            Self::KillHolder { waiters } => 1 + waiters,
            Self::Upheaval(_) | Self::Strain(_) | Self::Reuse(_) => 1,
            Self::Storm(storm) => {
                storm.processes.iter().flatten().count()
                    + storm.links.iter().flatten().count()
                    + storm.server.iter().count()
            }
        };
        count as u64
    }
}
