//! Worker processes update a fenced register under a lock, while a seeded schedule breaks
//! everything around them. `docs/testing.md` lists the checks, and `scripts/chaos` the settings.

mod crew;
mod deployment;
mod load;
mod nat;
mod register;
mod reuse;
mod rig;
mod round;
mod schedule;
mod settings;
mod stalls;
mod undisturbed;
mod upheaval;
mod worker;
mod workload;

use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use leasehold::testing::{History, Program};

use crate::rig::{MARGIN, Rig, Takeover};
use crate::round::Round;
use crate::schedule::Schedule;
use crate::settings::{Scenario, Settings};

const WORKERS: usize = 5;
/// Short, so that a minute holds many expiries. A stall this long only adds a loss to the history.
const TTL: Duration = Duration::from_millis(600);
/// Outlasts a failover. With [`TTL`], no lease would live to meet the new primary's.
const LONG_TTL: Duration = Duration::from_secs(7);
/// A kill times no takeover if a stall has already cost the holder its lock.
const KILLS_FOR_A_TAKEOVER: usize = 10;
/// Far longer than anything takes that is going to happen at all.
const PATIENCE: Duration = Duration::from_secs(60);

/// One test, since the harness would run only as many at a time as there are cores.
#[test]
fn the_promises_hold_under_a_seeded_schedule_of_faults() -> Result<()> {
    let program = &Program::new(async |[brief]| Ok(worker::main(&brief).await?));
    let settings = &Settings::from_env()?;
    println!("chaos: seed {}", settings.seed);

    let failures: Vec<_> = thread::scope(|scope| {
        let start = |&scenario| scope.spawn(move || run_and_draw(program, settings, scenario));
        let runs: Vec<_> = settings.scenarios.iter().map(start).collect();
        let outcomes = runs
            .into_iter()
            .map(|run| run.join().expect("a run panicked"));
        outcomes
            .filter_map(Result::err)
            .map(|error| format!("{error:#}"))
            .collect()
    });
    ensure!(failures.is_empty(), "{}", failures.join("\n\n"));
    Ok(())
}

fn run_and_draw(program: &Program<1>, settings: &Settings, scenario: Scenario) -> Result<()> {
    let history = History::new()?;
    let outcome = run(program, settings, scenario, &history);
    let seed = settings.seed;
    let Scenario { lock, layout, .. } = scenario;
    let file = format!("chaos-{seed}-{lock:?}-{layout:?}.svg").to_lowercase();
    let on_failure = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(file);
    if let Some(path) = settings
        .svg
        .clone()
        .or(outcome.is_err().then_some(on_failure))
    {
        let unwritten = || format!("cannot write {}; the run gave {outcome:?}", path.display());
        fs::write(&path, history.to_svg()?).with_context(unwritten)?;
        println!("chaos: the timeline is in {}", path.display());
    }
    outcome.with_context(|| format!("to repeat this schedule: scripts/chaos {scenario} {settings}"))
}

fn run(
    program: &Program<1>,
    settings: &Settings,
    scenario: Scenario,
    history: &History,
) -> Result<()> {
    let started = Instant::now();
    let mut rig = Rig::start(program, history, settings, scenario)?;
    let mut schedule = Schedule::new(settings.seed, scenario, settings.only);
    let (mut faults, mut upheavals, mut takeovers) = (0, Vec::new(), Vec::new());
    rig.settle()?;
    let (mut rounds, mut strains, mut reuses) = (0, Vec::new(), 0);
    loop {
        // However slowly it starts, a run that is meant to last gets as far as its first failover.
        let goes_on = (started.elapsed() < settings.duration
            || rounds < 2 && !settings.duration.is_zero())
            || faults < settings.faults
            || rig.register.count("reads")? < settings.grants;
        let next = goes_on.then(|| schedule.next_round());
        let Some(round) = next.or_else(|| schedule.owed_round()) else {
            break;
        };
        rounds += 1;
        faults += round.faults();
        match &round {
            Round::Storm(storm) => rig.storm(storm),
            Round::KillHolder { waiters } => rig.kill_holder(*waiters).map(|t| takeovers.extend(t)),
            Round::Upheaval(upheaval) => {
                rig.upheaval(*upheaval).map(|()| upheavals.push(*upheaval))
            }
            Round::Strain(strain) => rig.strain(*strain).map(|excused| strains.push(excused)),
            Round::Reuse(reuse) => rig.reuse_address(*reuse).map(|()| reuses += 1),
        }
        .and_then(|()| rig.settle())
        .with_context(|| format!("after {:.1?}, in {round:?}", started.elapsed()))?;
        thread::sleep(schedule.calm());
    }
    // Chance leaves many a short run without a killed holder.
    for _ in 0..KILLS_FOR_A_TAKEOVER {
        if takeovers.is_empty() {
            takeovers.extend(rig.kill_holder(0).context("in the last round")?);
        }
    }
    let slowest = takeovers.iter().max_by_key(|takeover| takeover.took);
    let Takeover { took, stalled } = slowest.context("no holder kept its lock until its kill")?;
    rig.stop_and_look_for_leftovers()?;

    let summary = history.check()?;
    let removed_long_leases =
        scenario.min_replicas == 0 && upheavals.iter().any(|it| it.long_leases);
    ensure!(
        summary.longest_overlap < if removed_long_leases { LONG_TTL } else { TTL },
        "overlap: a lease outlived its key by {:?}",
        summary.longest_overlap
    );
    let (total, applied) = (
        rig.register.total(scenario.lock.names())?,
        rig.register.count("writes")?,
    );
    // A worker can be killed between a write and its record, so the register may know of more.
    ensure!(
        total == applied && applied >= summary.accepted_writes as u64,
        "lost update: the register is at {total} after {applied} increments, {} acknowledged",
        summary.accepted_writes
    );

    let mut report = format!(
        "chaos: {scenario} passed in {:.0?}\n  {summary:?}",
        started.elapsed()
    );
    if scenario.layout.has_replicas() {
        report += &format!(
            "\n  {} failovers or slot moves, and {reuses} reused addresses",
            upheavals.len()
        );
    }
    report += &format!(
        "\n  {} rounds of harmless load, in which stalls excused {} lost leases",
        strains.len(),
        strains.iter().sum::<usize>()
    );
    report += &format!(
        "\n  the slowest of {} takeovers took {took:.0?} with a TTL of {TTL:?} and \
         {stalled:.0?} of stalls\n  {} needed more than the TTL and {MARGIN:?}",
        takeovers.len(),
        takeovers.iter().filter(|it| it.took > TTL + MARGIN).count()
    );
    println!("{report}");
    Ok(())
}

/// Polls until `look` finds something, more slowly as the wait gets long.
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
        let pause = started.elapsed() / 16;
        thread::sleep(pause.clamp(Duration::from_millis(5), Duration::from_millis(200)));
    }
}
