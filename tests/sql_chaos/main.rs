//! P11: loader processes load one file into one table, while a seeded schedule strikes each at
//! some step. `docs/testing.md` lists the checks, and `scripts/sql-chaos` the settings.

mod child;
mod csv;
#[path = "../databases/mod.rs"]
mod databases;
mod deployment;
mod driver;
mod fencing;
mod loader;
mod observer;
mod outcome;
mod report;
mod run;
mod schedule;
mod settings;

use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use leasehold::testing::Program;

use crate::report::Report;
use crate::run::Plan;
use crate::schedule::Step;
use crate::settings::Settings;

const LOCK: &str = "load";
const POLL: Duration = Duration::from_millis(5);
/// Far longer than anything takes that is going to happen at all.
const PATIENCE: Duration = Duration::from_secs(60);

#[test]
fn the_table_ends_equal_to_the_file_whatever_strikes_the_loaders() -> Result<()> {
    let program = &Program::new(async |[orders]| Ok(loader::main(&orders).await?));
    let settings = &Settings::from_env()?;
    let plan = Plan {
        program,
        settings,
        rounds: schedule::draw(settings),
        has_checks: true,
    };
    on_each_deployment(&plan, Report::check)
}

#[test]
fn without_the_checks_the_same_run_fails_with_repeated_rows() -> Result<()> {
    let program = &Program::new(async |[orders]| Ok(loader::main(&orders).await?));
    let settings = &Settings::from_env()?;
    let mut rounds = schedule::draw(settings);
    // A raise finds transactions by their checks. One that has saved would keep the checkpoint's
    // row locked, and the run would fail by hanging before it came to compare the table.
    rounds.retain(|round| round.step != Step::AfterSave);
    let plan = Plan {
        program,
        settings,
        rounds,
        has_checks: false,
    };
    on_each_deployment(&plan, |report| {
        let failure = report.check().err().context("the run passed")?;
        let blames_the_table = failure.to_string().starts_with("the table differs");
        ensure!(blames_the_table && report.difference.repeated > 0, failure);
        Ok(())
    })
}

/// Side by side, since a run mostly waits.
fn on_each_deployment(plan: &Plan<'_>, judge: fn(&Report) -> Result<()>) -> Result<()> {
    let settings = plan.settings;
    let checks = if plan.has_checks { "with" } else { "without" };
    println!("sql-chaos: {settings}, {checks} the checks");
    let run = |deployment| {
        let report = run::run(plan, deployment)?;
        println!("sql-chaos: {deployment:?}, {checks} the checks: {report}");
        judge(&report)
    };
    let failures: Vec<_> = thread::scope(|scope| {
        let start = |&deployment| (deployment, scope.spawn(move || run(deployment)));
        let runs = Vec::from_iter(settings.deployments.iter().map(start));
        let failures = runs.into_iter().filter_map(|(deployment, run)| {
            let outcome = run.join().unwrap_or_else(|_| Err(anyhow!("it panicked")));
            Some(format!("{deployment:?}: {:#}", outcome.err()?))
        });
        failures.collect()
    });
    ensure!(
        failures.is_empty(),
        "{}\nto repeat this schedule: scripts/sql-chaos {settings}{}",
        failures.join("\n"),
        if plan.has_checks { "" } else { " --no-checks" },
    );
    Ok(())
}
