//! Rows in which tasks lock and release over and over.

use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use tempfile::NamedTempFile;

use super::Run;
use crate::link::Link;
use crate::pool::{Answer, Cycle, PATIENCE, Worker};
use crate::results::{Metric, Sample};

pub const MEDIAN: Metric = Metric::cost("median, µs");
pub const CYCLES: Metric = Metric::rate("cycles/s");
pub const GRANTS: Metric = Metric::rate("grants/s");
pub const LONGEST_WAIT: Metric = Metric::cost("longest wait, ms");
pub const REQUESTS: Metric = Metric::cost("requests per grant");
pub const OPERATIONS: Metric = Metric::cost("operations per grant");
const CLIENT_CPU: Metric = Metric::cost("client CPU per grant, µs");
const SERVER_CPU: Metric = Metric::cost("server CPU per grant, µs");
const ROUND_TRIP: Metric = Metric::cost("measured round trip, µs");

const NAME: &str = "cycled";
const PROCESSES: usize = 4;

/// Unmeasured load before each run, which loads scripts and fills connection pools.
const LEAD_IN: Duration = Duration::from_millis(200);

/// The length of the separate load whose requests are counted.
const COUNTING: Duration = Duration::from_millis(400);

pub fn solo(run: &mut Run) -> Result<Sample> {
    let load = Load::new(run, &run.deployment.url(), 1, 1)?;
    load.measure(run, |turns| Ok(vec![turns.median()?]))
}

pub fn over_link(run: &mut Run) -> Result<Sample> {
    let link = Link::start(run.deployment.addr(), Duration::from_millis(1))?;
    let load = Load::new(run, &link.url(), 1, 1)?;
    load.measure(run, |turns| {
        let round_trip = link.round_trip()?.as_secs_f64() * 1e6;
        Ok(vec![turns.median()?, (ROUND_TRIP, round_trip)])
    })
}

pub fn own_names(run: &mut Run, tasks: usize) -> Result<Sample> {
    let load = Load::new(run, &run.deployment.url(), 1, tasks)?;
    load.measure(run, |turns| Ok(vec![(CYCLES, turns.per_second()?)]))
}

pub fn one_name(run: &mut Run, tasks: usize) -> Result<Sample> {
    let mut load = Load::new(run, &run.deployment.url(), PROCESSES, tasks / PROCESSES)?;
    load.shared = true;
    load.measure(run, |turns| {
        let longest = turns.each("longest_wait_ns")?.fold(0.0, f64::max);
        Ok(vec![
            (GRANTS, turns.per_second()?),
            (LONGEST_WAIT, longest / 1e6),
        ])
    })
}

struct Load {
    workers: Vec<Worker>,
    tasks_each: usize,
    /// Whether all tasks take one name.
    shared: bool,
}

/// Every worker's answer to `cycle`.
struct Turns {
    answers: Vec<Answer>,
    length: Duration,
}

impl Load {
    fn new(run: &mut Run, url: &str, processes: usize, tasks_each: usize) -> Result<Self> {
        let workers = (0..processes).map(|_| run.warm(url, None));
        Ok(Self {
            workers: workers.collect::<Result<_>>()?,
            tasks_each,
            shared: false,
        })
    }

    /// Adds the costs of a grant to the row's own `figures`.
    fn measure(
        mut self,
        run: &mut Run,
        figures: impl FnOnce(&Turns) -> Result<Sample>,
    ) -> Result<Sample> {
        let before = (self.cpu_seconds()?, run.deployment.cpu_seconds()?);
        let turns = self.cycle(LEAD_IN, run.length)?;
        let client = self.cpu_seconds()? - before.0;
        let server = run.deployment.cpu_seconds()? - before.1;
        let mut sample = figures(&turns)?;
        sample.push((CLIENT_CPU, client * 1e6 / turns.total()?));
        sample.push((SERVER_CPU, server * 1e6 / turns.total()?));

        if run.is_first {
            let load = || self.cycle(Duration::ZERO, COUNTING);
            let (traffic, turns) = run.deployment.traffic(NAME, load)?;
            sample.push((REQUESTS, traffic.requests / turns.total()?));
            sample.push((OPERATIONS, traffic.operations / turns.total()?));
        }
        for worker in self.workers {
            run.pool.give_back(run.library, worker)?;
        }
        Ok(sample)
    }

    fn cpu_seconds(&mut self) -> Result<f64> {
        self.workers.iter_mut().map(Worker::cpu_seconds).sum()
    }

    fn cycle(&mut self, lead_in: Duration, length: Duration) -> Result<Turns> {
        let counter = self.shared.then(new_counter).transpose()?;
        let (work, pause) = if self.shared { (100, 1000) } else { (0, 0) };
        let cycle = Cycle {
            name: NAME,
            tasks: self.tasks_each,
            start: SystemTime::now() + lead_in,
            length,
            work: Duration::from_micros(work),
            pause: Duration::from_micros(pause),
            counter: counter.as_ref().and_then(|file| file.path().to_str()),
        };
        for worker in &mut self.workers {
            worker.tell(&cycle.command()?);
        }
        let answers = self.workers.iter_mut().map(|w| w.answer(length + PATIENCE));
        let turns = Turns {
            answers: answers.collect::<Result<_>>()?,
            length,
        };
        if let Some(counter) = counter {
            let counted = u64::from_be_bytes(std::fs::read(counter)?.as_slice().try_into()?);
            let total = turns.total()?;
            ensure!(
                counted as f64 == total,
                "MUTUAL EXCLUSION BROKEN: {total} grants left the counter at {counted}"
            );
        }
        Ok(turns)
    }
}

/// In memory where the system allows, so that no holder waits for a disk.
fn new_counter() -> Result<NamedTempFile> {
    let file = match Path::new("/dev/shm") {
        memory if memory.is_dir() => NamedTempFile::new_in(memory)?,
        _ => NamedTempFile::new()?,
    };
    file.as_file().set_len(8)?;
    Ok(file)
}

impl Turns {
    fn each(&self, figure: &str) -> Result<impl Iterator<Item = f64>> {
        let values = self.answers.iter().map(|answer| answer.get(figure));
        Ok(values.collect::<Result<Vec<_>>>()?.into_iter())
    }

    /// All grants, those before and after the measured time included.
    fn total(&self) -> Result<f64> {
        Ok(self.each("turns")?.sum())
    }

    fn per_second(&self) -> Result<f64> {
        Ok(self.each("grants")?.sum::<f64>() / self.length.as_secs_f64())
    }

    fn median(&self) -> Result<(Metric, f64)> {
        ensure!(self.per_second()? > 0.0, "no grant in the measured time");
        Ok((MEDIAN, self.answers[0].get("median_ns")? / 1e3))
    }
}
