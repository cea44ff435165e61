//! Which faults come when. It depends on the seed and the deployment alone.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;

use crate::settings::Layout;
use crate::{TTL, WORKERS};

#[derive(Debug)]
pub enum Round {
    /// Kill the holder, and this many waiters with it, and time the takeover.
    KillHolder {
        waiters: usize,
    },
    Storm(Box<Storm>),
    Upheaval(Upheaval),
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
            Self::Upheaval(_) => 1,
            Self::Storm(storm) => {
                storm.processes.iter().flatten().count()
                    + storm.links.iter().flatten().count()
                    + storm.server.iter().count()
            }
        };
        count as u64
    }
}

pub struct Schedule {
    rng: Rng,
    layout: Layout,
    rounds: u64,
    is_upheaval_due: bool,
    /// Those that must still come before any comes again.
    changes: Vec<Change>,
}

impl Schedule {
    pub fn new(seed: u64, layout: Layout) -> Self {
        Self {
            rng: Rng::with_seed(seed),
            layout,
            rounds: 0,
            is_upheaval_due: true,
            changes: Vec::new(),
        }
    }

    pub fn next_round(&mut self) -> Round {
        if self.layout.has_replicas() {
            self.is_upheaval_due = !self.is_upheaval_due;
            if self.is_upheaval_due {
                return Round::Upheaval(self.upheaval());
            }
        }
        let mut round = self.round_for_one_server();
        if let Round::Storm(storm) = &mut round {
            self.adapt(storm);
        }
        round
    }

    fn upheaval(&mut self) -> Upheaval {
        if self.changes.is_empty() {
            self.changes = vec![Change::Planned, Change::Kill, Change::Freeze];
            if self.layout == Layout::Cluster {
                self.changes.extend([Change::MoveSlot; 2]);
            }
        }
        let change = self
            .changes
            .swap_remove(self.rng.usize(..self.changes.len()));
        let is_sudden = matches!(change, Change::Kill | Change::Freeze);
        Upheaval {
            change,
            long_leases: is_sudden && self.rng.u8(..3) > 0,
            long_hold: self.rng.bool(),
            lag: is_sudden && self.rng.bool(),
        }
    }

    fn adapt(&mut self, storm: &mut Storm) {
        use ServerFault::*;
        if self.layout == Layout::Quorum {
            let size = self.rng.usize(1..=2);
            storm.minority = self.rng.choose_multiple(0..5, size);
            if storm.server.is_none() {
                let fault = self.pick([Freeze, Restart, RestartEmpty]);
                storm.server = self.timed(fault);
            }
        }
        if self.layout.has_replicas() {
            // There are no proxies here, and a primary is killed only in a round of its own.
            let link = std::mem::take(&mut storm.links)
                .into_iter()
                .flatten()
                .next();
            if storm.server.is_none() && link.is_some() {
                storm.server = self.timed(CutClients);
            }
            if let Some(Timed {
                fault: fault @ (Restart | RestartEmpty),
                ..
            }) = &mut storm.server
            {
                *fault = Freeze;
            }
        }
    }

    fn round_for_one_server(&mut self) -> Round {
        self.rounds += 1;
        // Two storms test the most, and chance alone would leave them out of many short runs.
        let (after, lasts) = (Duration::ZERO, TTL * 3 / 2);
        let mut aimed = Storm {
            long_hold: Some(TTL * 5 / 2),
            ..Storm::default()
        };
        if self.rounds % 10 == 6 {
            let fault = LinkFault::DelayThenSilence(self.ttls(0.18..0.24));
            aimed.links[0] = Some(Timed {
                fault,
                after,
                lasts,
            });
            return Round::Storm(Box::new(aimed));
        }
        if self.rounds % 10 == 9 {
            aimed.server = Some(Timed {
                fault: ServerFault::DeleteKey,
                after,
                lasts,
            });
            return Round::Storm(Box::new(aimed));
        }
        if self.rng.u8(..5) == 0 {
            return Round::KillHolder {
                waiters: self.pick([0, 0, 1, 2]),
            };
        }
        let mut storm = Storm {
            long_hold: (self.rng.u8(..3) > 0).then(|| self.ttls(1.0..3.0)),
            ..Storm::default()
        };
        for _ in 0..self.rng.u8(1..=4) {
            let place = if self.rng.bool() {
                0
            } else {
                self.rng.usize(1..WORKERS)
            };
            match self.rng.u8(..7) {
                0..2 => {
                    // A holder is killed in a round of its own, where the takeover can be timed.
                    let may_kill = place > 0 && storm.long_hold.is_some();
                    let kill = may_kill && self.rng.bool();
                    let fault = if kill {
                        ProcessFault::Kill
                    } else {
                        ProcessFault::Freeze
                    };
                    storm.processes[place] = self.timed(fault);
                }
                2..5 => {
                    use LinkFault::*;
                    let (long, short) = (self.ttls(0.05..1.2), self.ttls(0.1..0.3));
                    let faults = [
                        Cut,
                        Silence,
                        Delay(long),
                        DelayThenSilence(short),
                        DropReply,
                        Fragment,
                    ];
                    let fault = self.pick(faults);
                    storm.links[place] = self.timed(fault);
                }
                _ => {
                    use ServerFault::*;
                    let fault = self.pick([FlushScripts, DeleteKey, Freeze, Restart, RestartEmpty]);
                    storm.server = self.timed(fault);
                }
            }
        }
        Round::Storm(Box::new(storm))
    }

    /// How long to leave the workers alone between rounds.
    pub fn calm(&mut self) -> Duration {
        self.ttls(0.0..1.0)
    }

    /// Some faults end in time for the lease to survive, and some do not.
    fn timed<F>(&mut self, fault: F) -> Option<Timed<F>> {
        Some(Timed {
            fault,
            after: self.ttls(0.0..0.5),
            lasts: self.ttls(0.1..1.8),
        })
    }

    fn ttls(&mut self, range: Range<f64>) -> Duration {
        let ttls = range.start + self.rng.f64() * (range.end - range.start);
        Duration::from_millis(TTL.mul_f64(ttls).as_millis() as u64)
    }

    fn pick<T: Copy, const N: usize>(&mut self, choices: [T; N]) -> T {
        choices[self.rng.usize(..N)]
    }
}
