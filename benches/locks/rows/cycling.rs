//! Rows in which tasks lock and release over and over.

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};

use super::Run;
use crate::exclusion::ExclusionCheck;
use crate::libraries::Kind;
use crate::link::Link;
use crate::metric::{Metric, Sample};
use crate::process::{Answer, CycleCommand, Worker, ask_all, each};
use crate::servers::Layout;
use crate::warm_up::{WARM_JIT_SHARE, jit_share};

pub const MEDIAN: Metric = Metric::cost("median, µs");
pub const CYCLES: Metric = Metric::rate("cycles/s");
pub const GRANTS: Metric = Metric::rate("grants/s");
pub const LONGEST_WAIT: Metric = Metric::cost("longest wait, ms");
pub const REQUESTS: Metric = Metric::cost("requests per grant");
pub const OPERATIONS: Metric = Metric::cost("operations per grant");
pub const CLIENT_CPU: Metric = Metric::cost("client CPU per grant, µs");
pub const SERVER_CPU: Metric = Metric::cost("server CPU per grant, µs");
const ROUND_TRIP: Metric = Metric::cost("measured round trip, µs");
const COMPILING: Metric = Metric::cost("JVM compiling, % of the time");
pub const HITS: Metric = Metric::rate("hits/s");
pub const HIT_REQUESTS: Metric = Metric::cost("requests per hit");
const HIT_CLIENT_CPU: Metric = Metric::cost("client CPU per hit, µs");
const HIT_SERVER_CPU: Metric = Metric::cost("server CPU per hit, µs");

const NAME: &str = "cycled";
const PROCESSES: usize = 4;
const WORK: Duration = Duration::from_micros(100);
const PAUSE: Duration = Duration::from_millis(1);

/// Unmeasured load before each run, which loads scripts and fills connection pools.
const LEAD_IN: Duration = Duration::from_millis(200);

/// The length of the separate load whose requests are counted.
const COUNT_LENGTH: Duration = Duration::from_millis(400);

/// A JVM's rehearsal of a row lasts at most this share of a new JVM's warm-up.
const REHEARSAL_SHARE: f64 = 0.05;

pub fn solo(run: &mut Run) -> Result<Sample> {
    run.warm(1, None, None)?;
    Load::own_names(run, 1).measure(run, |turns| Ok(vec![turns.median()?, turns.rate()?]))
}

/// As [`solo`], while the client holds another lock.
pub fn beside_holder(run: &mut Run) -> Result<Sample> {
    run.warm(1, None, None)?;
    run.workers[0].ask("hold kept 1")?;
    Load::own_names(run, 1).measure(run, |turns| Ok(vec![turns.median()?]))
}

/// As [`solo`], with a pause between cycles that is not part of their time.
pub fn paced(run: &mut Run) -> Result<Sample> {
    run.warm(1, None, None)?;
    let load = Load {
        pause: PAUSE,
        ..Load::own_names(run, 1)
    };
    load.measure(run, |turns| Ok(vec![turns.median()?]))
}

pub fn over_link(run: &mut Run) -> Result<Sample> {
    let link = Link::start(run.deployment.first, Duration::from_millis(1))?;
    run.warm(1, Some(&link.url().into()), None)?;
    Load::own_names(run, 1).measure(run, |turns| {
        let round_trip = link.round_trip()?.as_secs_f64() * 1e6;
        Ok(vec![turns.median()?, (ROUND_TRIP, round_trip)])
    })
}

/// 256 tasks, each on a name of its own.
pub fn own_names(run: &mut Run) -> Result<Sample> {
    run.warm(1, None, None)?;
    Load::own_names(run, 256).measure(run, |turns| Ok(vec![turns.rate()?, turns.median()?]))
}

pub fn one_name(run: &mut Run, tasks: usize) -> Result<Sample> {
    run.warm(PROCESSES, None, None)?;
    let load = Load {
        kind: run.row.kind,
        tasks_each: tasks / PROCESSES,
        shared: true,
        pause: PAUSE,
    };
    load.measure(run, |turns| {
        let longest = turns.each("longest_wait_ns")?.fold(0.0, f64::max);
        Ok(vec![turns.rate()?, (LONGEST_WAIT, longest / 1e6)])
    })
}

#[derive(Clone, Copy)]
struct Load {
    kind: Kind,
    tasks_each: usize,
    /// Whether all tasks take one name.
    shared: bool,
    pause: Duration,
}

/// Every worker's answer to `cycle`.
struct CycleAnswers {
    load: Load,
    answers: Vec<Answer>,
    length: Duration,
}

impl Load {
    fn own_names(run: &Run, tasks: usize) -> Self {
        Self {
            kind: run.row.kind,
            tasks_each: tasks,
            shared: false,
            pause: Duration::ZERO,
        }
    }

    /// Adds the costs of a turn to the row's own `figures`.
    fn measure(
        self,
        run: &mut Run,
        figures: impl FnOnce(&CycleAnswers) -> Result<Sample>,
    ) -> Result<Sample> {
        if run.is_first && run.library.is_java() {
            self.rehearse(&mut run.workers, run.pool.warm_up.mul_f64(REHEARSAL_SHARE))?;
        }
        let before = run.cpu_seconds()?;
        let length = run.length;
        let load = |workers: &mut [Worker]| self.cycle(workers, LEAD_IN, length);
        let (jit, turns) = if run.library.is_java() {
            jit_share(&mut run.workers, load).map(|(share, turns)| (Some(share), turns))?
        } else {
            (None, load(&mut run.workers)?)
        };
        let after = run.cpu_seconds()?;

        let [client, server, requests] = match self.kind {
            Kind::Cache(_) => [HIT_CLIENT_CPU, HIT_SERVER_CPU, HIT_REQUESTS],
            _ => [CLIENT_CPU, SERVER_CPU, REQUESTS],
        };
        let mut sample = figures(&turns)?;
        sample.push((client, (after.0 - before.0) * 1e6 / turns.total()?));
        sample.push((server, (after.1 - before.1) * 1e6 / turns.total()?));
        if run.is_first && run.row.layout == Layout::Single {
            let load = || self.cycle(&mut run.workers, Duration::ZERO, COUNT_LENGTH);
            let (traffic, turns) = run.deployment.traffic(NAME, load)?;
            sample.push((requests, traffic.requests / turns.total()?));
            if requests == REQUESTS {
                sample.push((OPERATIONS, traffic.operations / turns.total()?));
            }
        }
        sample.extend(jit.map(|share| (COMPILING, share * 100.0)));
        Ok(sample)
    }

    /// Lets warm JVMs compile what is new in this row, such as its deployment.
    fn rehearse(self, jvms: &mut [Worker], limit: Duration) -> Result<()> {
        let started = Instant::now();
        let load = |jvms: &mut [Worker]| self.cycle(jvms, Duration::ZERO, COUNT_LENGTH);
        while jit_share(jvms, load)?.0 >= WARM_JIT_SHARE && started.elapsed() < limit {}
        Ok(())
    }

    fn cycle(
        self,
        workers: &mut [Worker],
        lead_in: Duration,
        length: Duration,
    ) -> Result<CycleAnswers> {
        let exclusion = self
            .shared
            .then(|| ExclusionCheck::new(self.kind))
            .transpose()?;
        let cycle = CycleCommand {
            name: NAME,
            tasks: self.tasks_each,
            start: SystemTime::now() + lead_in,
            length,
            work: if self.shared { WORK } else { Duration::ZERO },
            pause: self.pause,
            exclusion: exclusion.as_ref().map(ExclusionCheck::path),
        };
        let turns = CycleAnswers {
            load: self,
            answers: ask_all(workers, &cycle.command()?, length)?,
            length,
        };
        if let Some(exclusion) = exclusion {
            exclusion.check(turns.total()?)?;
        }
        Ok(turns)
    }
}

impl CycleAnswers {
    fn each(&self, figure: &str) -> Result<impl Iterator<Item = f64>> {
        each(&self.answers, figure)
    }

    /// All grants, those before and after the measured time included.
    fn total(&self) -> Result<f64> {
        Ok(self.each("turns")?.sum())
    }

    fn rate(&self) -> Result<(Metric, f64)> {
        let metric = match self.load.kind {
            Kind::Cache(_) => HITS,
            _ if self.load.shared => GRANTS,
            _ => CYCLES,
        };
        let grants: f64 = self.each("grants")?.sum();
        Ok((metric, grants / self.length.as_secs_f64()))
    }

    fn median(&self) -> Result<(Metric, f64)> {
        ensure!(self.rate()?.1 > 0.0, "no grant in the measured time");
        Ok((MEDIAN, self.answers[0].get("median_ns")? / 1e3))
    }
}
