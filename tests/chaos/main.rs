//! Worker processes update a fenced register under one mutex, while a seeded schedule breaks
//! everything around them. `docs/testing.md` lists the checks, and `scripts/chaos` the settings.

mod register;
mod rig;
mod schedule;
mod stalls;
mod worker;

use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use leasehold::testing::{History, Program};

use crate::rig::{Rig, Takeover};
use crate::schedule::{Round, Schedule};

const NAME: &str = "register";
const WORKERS: usize = 5;
/// Short, so that a minute holds many expiries. A stall this long only adds a loss to the history.
const TTL: Duration = Duration::from_millis(600);
/// Far longer than anything takes that is going to happen at all.
const PATIENCE: Duration = Duration::from_secs(30);

#[test]
fn the_promises_hold_under_a_seeded_schedule_of_faults() -> Result<()> {
    let program = Program::new(async |args| Ok(worker::main(args).await?));
    let settings = Settings::from_env()?;
    println!("chaos: seed {}", settings.seed);

    let history = History::new()?;
    let outcome = run(&program, &settings, &history);
    let seed = settings.seed;
    let on_failure = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(format!("chaos-{seed}.svg"));
    if let Some(path) = settings.svg.or(outcome.is_err().then_some(on_failure)) {
        let unwritten = || format!("cannot write {}; the run gave {outcome:?}", path.display());
        fs::write(&path, history.to_svg()?).with_context(unwritten)?;
        println!("chaos: the timeline is in {}", path.display());
    }
    outcome.with_context(|| format!("to repeat this schedule: scripts/chaos --seed {seed}"))
}

fn run(program: &Program<6>, settings: &Settings, history: &History) -> Result<()> {
    let mut rig = Rig::start(program, history, settings)?;
    let mut schedule = Schedule::new(settings.seed);
    let (started, mut faults, mut takeovers) = (Instant::now(), 0, Vec::new());
    rig.settle()?;
    while started.elapsed() < settings.duration
        || faults < settings.faults
        || rig.register.count("reads")? < settings.grants
    {
        let round = schedule.next_round();
        faults += round.faults();
        match &round {
            Round::Storm(storm) => rig.storm(storm),
            Round::KillHolder { waiters } => rig.kill_holder(*waiters).map(|t| takeovers.extend(t)),
        }
        .and_then(|()| rig.settle())
        .with_context(|| format!("after {:.1?}, in {round:?}", started.elapsed()))?;
        thread::sleep(schedule.calm());
    }
    rig.stop_and_look_for_leftovers()?;

    let summary = history.check()?;
    ensure!(
        summary.longest_overlap < TTL,
        "overlap: a lease outlived its key by {:?}",
        summary.longest_overlap
    );
    let (value, applied) = (rig.register.count("value")?, rig.register.count("writes")?);
    // A worker can be killed between a write and its record, so the register may know of more.
    ensure!(
        value == applied && applied >= summary.accepted_writes as u64,
        "lost update: the register is at {value} after {applied} increments, {} acknowledged",
        summary.accepted_writes
    );
    println!("chaos: passed in {:.0?}: {summary:?}", started.elapsed());
    if let Some(Takeover { took, stalled }) = takeovers.iter().max_by_key(|takeover| takeover.took)
    {
        println!(
            "chaos: the slowest of {} takeovers took {took:.0?} with a TTL of {TTL:?} and \
             {stalled:.0?} of stalls",
            takeovers.len()
        );
    }
    Ok(())
}

/// The run goes on until it has reached all of `duration`, `faults` and `grants`.
struct Settings {
    seed: u64,
    duration: Duration,
    faults: u64,
    grants: u64,
    work_ms: u64,
    svg: Option<PathBuf>,
}

impl Settings {
    fn from_env() -> Result<Self> {
        let number = |name: &str| {
            let parsed = env::var(name)
                .ok()
                .map(|text| text.parse::<u64>())
                .transpose();
            parsed.with_context(|| format!("{name} must be a whole number"))
        };
        let (faults, grants) = (number("CHAOS_FAULTS")?, number("CHAOS_GRANTS")?);
        let seconds = if faults.or(grants).is_some() { 0 } else { 60 };
        Ok(Self {
            seed: number("CHAOS_SEED")?.unwrap_or_else(|| fastrand::u64(..1_000_000)),
            duration: Duration::from_secs(number("CHAOS_SECONDS")?.unwrap_or(seconds)),
            faults: faults.unwrap_or(0),
            grants: grants.unwrap_or(0),
            work_ms: number("CHAOS_WORK_MS")?.unwrap_or(10),
            svg: env::var_os("CHAOS_SVG").map(PathBuf::from),
        })
    }
}

/// Polls until `look` finds something.
fn wait_until<T>(what: &str, mut look: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let started = Instant::now();
    loop {
        if let Some(found) = look()? {
            return Ok(found);
        }
        ensure!(
            started.elapsed() < PATIENCE,
            "waited {PATIENCE:?} in vain until {what}"
        );
        thread::sleep(Duration::from_millis(5));
    }
}
