//! Measures leasehold beside other lock libraries. See `benches/README.md`.
//!
//! This program is the driver, and with `--worker` also the worker for leasehold and the recipe.

mod builtin;
mod deployment;
mod exclusion;
mod libraries;
mod link;
mod metric;
mod plot;
mod pool;
mod process;
mod report;
mod results;
mod rows;
mod servers;
mod targets;
mod warm_up;
mod worker;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;

use deployment::Deployment;
use libraries::{LIBRARIES, Library, OURS, selects};
use pool::Pool;
use results::Results;
use rows::table::ROWS;
use rows::{Row, Run};
use servers::{Layout, Servers};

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
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Runs of each library in the rows that must outlast a TTL
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    long_rounds: u32,
    /// Seconds that one run measures [default: each row's own]
    #[arg(long, value_parser = seconds)]
    seconds: Option<Duration>,
    /// Seconds after which a JVM's warm-up ends even if its compiler is still busy
    #[arg(long, default_value = "30", value_parser = seconds)]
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

impl Flags {
    fn length(&self, row: &Row) -> Duration {
        self.seconds
            .filter(|_| !row.length.is_zero())
            .unwrap_or(row.length)
    }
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

    ensure!(
        !cfg!(feature = "metrics"),
        "leasehold is measured without its `metrics` feature: turn that off"
    );
    let plan = plan(&flags)?;
    let started = Instant::now();
    let mut pool = Pool::new(flags.peers.clone(), flags.warm_up);
    let mut servers = None;
    report::environment(&mut deploy(Layout::Single, &mut servers)?, &pool)?;
    let planned = |library: &&Library| {
        plan.iter()
            .flat_map(|(_, all)| all)
            .any(|one| one.name == library.name)
    };
    report::settings(LIBRARIES.iter().filter(planned));

    let mut results = Results::default();
    for (row, libraries) in plan {
        let began = Instant::now();
        measure(
            &flags,
            row,
            libraries,
            &mut servers,
            &mut pool,
            &mut results,
        );
        report::last_row(&results, flags.length(row), began.elapsed());
        if let Some(path) = &flags.plot {
            std::fs::write(path, plot::svg(&results))
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
    }
    report::summary(&results, started.elapsed());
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
        .filter(|row| flags.rows.is_empty() || selects(&flags.rows, row.name))
        .filter(|row| {
            let can_run = cfg!(feature = "tls") || row.layout != Layout::Tls;
            if !can_run {
                eprintln!("{} is left out: it needs --features tls", row.name);
            }
            can_run
        });
    let with_libraries = |row: &'static Row| {
        let chosen = libraries().filter(|library| match flags.libs.as_slice() {
            [] => library.name == OURS || selects(row.peers, library.name),
            libs => selects(libs, library.name),
        });
        (row, chosen.collect())
    };
    Ok(rows.map(with_libraries).collect())
}

fn deploy(layout: Layout, servers: &mut Option<Servers>) -> Result<Deployment> {
    let running = Servers::start(layout, servers.take()).context("starting the servers")?;
    let mut deployment = Deployment::of(&running)?;
    deployment.empty()?;
    // Only now, so that servers which a run has left unusable are replaced.
    *servers = Some(running);
    Ok(deployment)
}

/// Runs all of a row's rounds. Whatever fails costs only its library's cell.
fn measure(
    flags: &Flags,
    row: &'static Row,
    mut libraries: Vec<&'static Library>,
    servers: &mut Option<Servers>,
    pool: &mut Pool,
    results: &mut Results,
) {
    for round in 0..[flags.rounds, flags.long_rounds][usize::from(row.long)] {
        for &library in &libraries {
            let cell = results.entry(row, library);
            if cell.failure.is_some() {
                continue;
            }
            let began = Instant::now();
            let outcome = deploy(row.layout, servers).and_then(|mut deployment| {
                let mut run = Run {
                    row,
                    library,
                    length: flags.length(row),
                    is_first: round == 0,
                    deployment: &mut deployment,
                    pool,
                    workers: Vec::new(),
                };
                let outcome = (row.measure)(&mut run);
                run.pool.give_back(library, run.workers);
                outcome
            });
            let (progress, took) = (report::progress(&outcome), began.elapsed());
            eprintln!(
                "{} {} {} ({took:.1?}): {progress}",
                round + 1,
                row.name,
                library.name
            );
            match outcome {
                Ok(sample) => cell.figures.extend(sample),
                Err(error) => cell.failure = Some(format!("{error:#}")),
            }
        }
        libraries.reverse();
    }
}
