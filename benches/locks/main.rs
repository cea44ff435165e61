//! Measures leasehold beside other lock libraries. See `benches/README.md`.
//!
//! This program is the driver, and with `--worker` also the worker for leasehold and the recipe.

mod builtin;
mod deployment;
mod libraries;
mod link;
mod plot;
mod pool;
mod report;
mod results;
mod rows;
mod targets;
mod worker;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;

use deployment::Deployment;
use libraries::{LIBRARIES, Library, selects};
use pool::Pool;
use results::Results;
use rows::{ROWS, Row, Run};

/// Measures leasehold beside other lock libraries, and prints Markdown.
#[derive(Parser)]
struct Flags {
    /// Rows to run; `scale` stands for every `scale-*` [default: all]
    #[arg(long, value_delimiter = ',')]
    rows: Vec<String>,
    /// Libraries to run; `distkit` stands for every `distkit-*` [default: each row's own]
    #[arg(long, value_delimiter = ',')]
    libs: Vec<String>,
    /// Runs of each library in the short rows
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Runs of each library in the rows that must outlast a TTL
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    long_rounds: u32,
    /// Seconds that one run measures [default: each row's own]
    #[arg(long, value_parser = seconds)]
    seconds: Option<Duration>,
    /// Seconds after which a JVM's warm-up ends even if its compiler is still busy
    #[arg(long, default_value = "40", value_parser = seconds)]
    warm_up: Duration,
    /// Also draw the results in this SVG file
    #[arg(long)]
    plot: Option<PathBuf>,
    /// List the rows and libraries
    #[arg(long)]
    list: bool,
    /// Where `benches/compare` has put the peers' workers
    #[arg(long, hide = true)]
    peers: Option<PathBuf>,
    #[arg(long, hide = true)]
    worker: bool,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

fn seconds(text: &str) -> Result<Duration> {
    let length = Duration::try_from_secs_f64(text.parse()?)?;
    ensure!(!length.is_zero(), "it must be above zero");
    Ok(length)
}

fn main() -> Result<()> {
    if !std::env::args().any(|arg| arg == "--bench" || arg == "--worker") {
        // `cargo test --all-targets` starts this too, with the test harness's flags.
        eprintln!("The benchmark runs only with --bench, as `cargo bench` passes it.");
        return Ok(());
    }
    let flags = Flags::parse();
    if flags.worker {
        return worker::run(builtin::session);
    }
    if flags.list {
        report::list();
        return Ok(());
    }

    let plan = plan(&flags)?;
    let mut deployment = Deployment::single()?;
    let mut pool = Pool::new(flags.peers.clone(), flags.warm_up);
    let started = Instant::now();
    let results = measure(&flags, &plan, &mut deployment, &mut pool)?;

    report::setting(&mut deployment, &pool, started.elapsed())?;
    report::tables(&results, flags.seconds);
    report::verdicts(&results);
    if let Some(path) = &flags.plot {
        std::fs::write(path, plot::svg(&results))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    let mut own = results.0.iter().filter(|cell| cell.library.is_ours());
    ensure!(
        own.all(|cell| cell.failure.is_none()),
        "a run of leasehold failed"
    );
    Ok(())
}

/// Each chosen row with each of its libraries.
fn plan(flags: &Flags) -> Result<Vec<(&'static Row, Vec<&'static Library>)>> {
    for choice in &flags.rows {
        let known = ROWS.iter().any(|row| selects(&[choice], row.name));
        ensure!(known, "there is no row `{choice}`: see --list");
    }
    let built = |library: &&Library| flags.peers.is_some() || library.peer.is_none();
    let libraries = || LIBRARIES.iter().filter(built);
    for choice in &flags.libs {
        ensure!(
            libraries().any(|library| selects(&[choice], library.name)),
            "there is no library `{choice}`: see --list, and run the peers with benches/compare"
        );
    }
    let rows = ROWS
        .iter()
        .filter(|row| flags.rows.is_empty() || selects(&flags.rows, row.name));
    let with_libraries = |row: &'static Row| {
        let chosen = libraries().filter(|library| match flags.libs.as_slice() {
            [] => library.is_ours() || selects(row.peers, library.name),
            libs => selects(libs, library.name),
        });
        (row, chosen.collect())
    };
    Ok(rows.map(with_libraries).collect())
}

/// Rounds are the outer loop, so that a noisy minute costs every library one run at most.
fn measure(
    flags: &Flags,
    plan: &[(&'static Row, Vec<&'static Library>)],
    deployment: &mut Deployment,
    pool: &mut Pool,
) -> Result<Results> {
    let mut results = Results::default();
    for round in 0..flags.rounds.max(flags.long_rounds) {
        for (row, libraries) in plan {
            if round >= [flags.rounds, flags.long_rounds][usize::from(row.long)] {
                continue;
            }
            let mut order = libraries.clone();
            if round % 2 == 1 {
                order.reverse();
            }
            for library in order {
                let cell = results.entry(row, library);
                if cell.failure.is_some() {
                    continue;
                }
                deployment.empty()?;
                let outcome = (row.measure)(&mut Run {
                    library,
                    length: flags.seconds.unwrap_or(row.length),
                    is_first: round == 0,
                    deployment,
                    pool,
                });
                let progress = report::progress(&outcome);
                eprintln!("{} {} {}: {progress}", round + 1, row.name, library.name);
                match outcome {
                    Ok(sample) => cell.figures.extend(sample),
                    Err(error) => cell.failure = Some(format!("{error:#}")),
                }
            }
        }
    }
    Ok(results)
}
