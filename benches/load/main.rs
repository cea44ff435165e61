//! Measures leasehold under its own load. See `benches/README.md`.
//!
//! This program is the driver, and with `--run` the process of one row. A row that is stuck or has
//! left a backlog thus cannot affect the next.

mod admin;
mod calls;
mod report;
mod rows;
mod run;
mod site;

use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::Parser;
use tempfile::TempDir;

use rows::Row;

/// Measures leasehold under its own load, and prints Markdown.
#[derive(Parser)]
struct Flags {
    /// Rows to run; `queue` stands for every `queue-*` [default: all]
    #[arg(long, value_delimiter = ',')]
    rows: Vec<String>,
    /// Multiplies the numbers of waiters, holders and calls; above 0 and at most 1
    #[arg(long, default_value = "1", value_parser = scale)]
    scale: f64,
    /// Run this one row, in this process
    #[arg(long, hide = true)]
    run: Option<String>,
    /// Be the waiter that a row kills, on the server at this URL
    #[arg(long, hide = true)]
    wait_at: Option<String>,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

fn scale(text: &str) -> Result<f64> {
    let scale = text.parse()?;
    ensure!(
        scale > 0.0 && scale <= 1.0,
        "it must be above 0 and at most 1"
    );
    Ok(scale)
}

fn main() -> Result<()> {
    let flags = Flags::parse();
    if let Some(url) = &flags.wait_at {
        return leasehold::block_on(rows::recovery::wait_to_be_killed(url));
    }
    if let Some(name) = &flags.run {
        let row = rows::all().into_iter().find(|row| row.name == *name);
        return run::row(row.ok_or_else(|| unknown(name))?, flags.scale);
    }

    let rows = choose(&flags.rows)?;
    let started = Instant::now();
    report::head(flags.scale, &admin::server_version()?)?;
    let (mut table, mut failed) = (String::new(), Vec::new());
    for row in rows {
        // A row that is cut short cannot remove its servers' directories.
        let directory = TempDir::new()?;
        let began = Instant::now();
        let output = Command::new(std::env::current_exe()?)
            .args(["--run", &row.name, "--scale", &flags.scale.to_string()])
            .env("TMPDIR", directory.path())
            .stderr(Stdio::inherit())
            .output()?;
        let lines = String::from_utf8(output.stdout)?;
        print!("{lines}");
        table += &lines;
        eprintln!("{} took {:.1?}", row.name, began.elapsed());
        if !output.status.success() {
            failed.push(row.name);
        }
    }
    report::summary(&table, &failed, started.elapsed());
    ensure!(failed.is_empty(), "failed: {}", failed.join(", "));
    Ok(())
}

fn choose(choices: &[String]) -> Result<Vec<Row>> {
    let selects = |choice: &str, row: &Row| {
        let rest = row.name.strip_prefix(choice);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
    };
    let mut rows = rows::all();
    for choice in choices {
        ensure!(rows.iter().any(|row| selects(choice, row)), unknown(choice));
    }
    rows.retain(|row| choices.is_empty() || choices.iter().any(|choice| selects(choice, row)));
    Ok(rows)
}

fn unknown(name: &str) -> anyhow::Error {
    let names = Vec::from_iter(rows::all().into_iter().map(|row| row.name));
    anyhow::anyhow!("there is no row `{name}`: use {}", names.join(", "))
}
