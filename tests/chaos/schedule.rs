//! Which faults come when. It depends on the seed, the lock and the deployment alone.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;

use crate::load::Load;
use crate::round::{
    Change, LinkFault, ProcessFault, Reuse, Round, ServerFault, Storm, Strain, Timed, Upheaval,
};
use crate::settings::{Drill, Layout, Scenario};
use crate::{TTL, WORKERS};

/// Outlasts an [`aimed`] fault.
const AIMED_HOLD: Duration = Duration::from_millis(TTL.as_millis() as u64 * 5 / 2);
/// One round in this many is a drill.
const DRILL_EVERY: u64 = 5;
/// In bytes a second. A flood offers several times this, and renewals need a hundredth of it.
const ROOMY: Range<u64> = 800_000..1_600_000;
/// In bytes a second. A renewal takes from a moment to more than a TTL.
const NARROW: Range<u64> = 100..3_000;

pub struct Schedule {
    rng: Rng,
    layout: Layout,
    rounds: u64,
    is_upheaval_due: bool,
    /// Those that must still come before any comes again.
    changes: Vec<Change>,
    /// Likewise, once none is owed.
    drills: Vec<Drill>,
    /// Those that must still come before the run ends.
    owed: Vec<Drill>,
    only: Option<Drill>,
    drawn: u64,
}

impl Schedule {
    pub fn new(seed: u64, scenario: Scenario, only: Option<Drill>) -> Self {
        let Scenario { lock, layout, .. } = scenario;
        Self {
            // Runs side by side would otherwise all want their load at the same time.
            rng: Rng::with_seed(seed ^ ((lock as u64) << 32)),
            layout,
            rounds: 0,
            is_upheaval_due: true,
            changes: Vec::new(),
            drills: Vec::new(),
            owed: only.map_or_else(|| scenario.owed_drills(), |drill| vec![drill]),
            only,
            drawn: 0,
        }
    }

    pub fn next_round(&mut self) -> Round {
        self.drawn += 1;
        if self.only.is_some() || self.drawn.is_multiple_of(DRILL_EVERY) {
            return self.next_drill();
        }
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

    /// A drill that has not come yet, for a run that is otherwise over.
    pub fn owed_round(&mut self) -> Option<Round> {
        (!self.owed.is_empty()).then(|| self.next_drill())
    }

    fn next_drill(&mut self) -> Round {
        if self.drills.is_empty() {
            self.drills = self.layout.drills().to_vec();
        }
        let deck = if self.owed.is_empty() {
            &mut self.drills
        } else {
            &mut self.owed
        };
        let drill = deck.swap_remove(self.rng.usize(..deck.len()));
        let drill = self.only.unwrap_or(drill);
        let (worker, rate) = (self.rng.usize(..WORKERS), self.rng.u64(ROOMY));
        let strain = |load, is_throttled: bool| {
            Round::Strain(Strain {
                load,
                worker,
                throttle: is_throttled.then_some(rate),
            })
        };
        match drill {
            Drill::Flood => {
                let mostly_writes = self.rng.u8(..3) == 0;
                strain(Load::Flood { mostly_writes }, true)
            }
            Drill::Crowd if self.layout == Layout::Quorum => strain(Load::Waiters, self.rng.bool()),
            Drill::Crowd => strain(self.pick([Load::Waiters, Load::Readers]), self.rng.bool()),
            Drill::Throttle => at_the_holder(LinkFault::Throttle(self.rng.u64(NARROW))),
            Drill::Silence => at_the_holder(LinkFault::Silence),
            Drill::Delay => at_the_holder(LinkFault::Delay(self.ttls(0.3..1.2))),
            Drill::Peer => Round::Reuse(Reuse::Peer(self.rng.usize(..3))),
            Drill::Primary => Round::Reuse(Reuse::Primary),
        }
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
            if storm.server.is_none() && self.rng.bool() {
                storm.server = self.timed(CutClients);
            }
            // A primary is killed only in a round of its own.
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
        if self.rounds % 10 == 6 {
            return at_the_holder(LinkFault::DelayThenSilence(self.ttls(0.18..0.24)));
        }
        if self.rounds % 10 == 9 {
            return Round::Storm(Box::new(Storm {
                long_hold: Some(AIMED_HOLD),
                server: aimed(ServerFault::DeleteKey),
                ..Storm::default()
            }));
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
                        Throttle(self.rng.u64(NARROW)),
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

fn at_the_holder(fault: LinkFault) -> Round {
    let mut storm = Storm {
        long_hold: Some(AIMED_HOLD),
        ..Storm::default()
    };
    storm.links[0] = aimed(fault);
    Round::Storm(Box::new(storm))
}

/// A fault that begins with a long hold, and outlasts its lease.
fn aimed<F>(fault: F) -> Option<Timed<F>> {
    Some(Timed {
        fault,
        after: Duration::ZERO,
        lasts: TTL * 3 / 2,
    })
}
