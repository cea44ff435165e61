//! The results as Markdown.

use std::time::Duration;

use anyhow::Result;

use crate::deployment::Deployment;
use crate::libraries::{LIBRARIES, Library, OURS};
use crate::pool::Pool;
use crate::results::{Cell, Metric, Results, Sample};
use crate::rows::ROWS;
use crate::targets::TARGETS;

/// About three significant digits, and never an exponent.
pub fn number(value: f64) -> String {
    let decimals = match value.abs() {
        0.0 | 100.0.. => 0,
        10.0.. => 1,
        _ => 2,
    };
    format!("{value:.decimals$}")
}

fn line<T: AsRef<str>>(columns: impl IntoIterator<Item = T>) {
    for column in columns {
        print!("| {} ", column.as_ref().replace('|', "\\|"));
    }
    println!("|");
}

fn head(columns: &[&str]) {
    println!();
    line(columns);
    println!("{}|", "|---".repeat(columns.len()));
}

fn settings<'a>(libraries: impl Iterator<Item = &'a Library>) {
    head(&["Library", "Settings"]);
    libraries.for_each(|library| line([library.name, library.settings]));
}

pub fn list() {
    head(&["Row", "Work", "Seconds"]);
    for row in ROWS {
        line([row.name, row.work, &row.length.as_secs_f64().to_string()]);
    }
    settings(LIBRARIES.iter());
}

pub fn progress(outcome: &Result<Sample>) -> String {
    let figure = |(metric, value): &(Metric, f64)| format!("{} {}", metric.label, number(*value));
    match outcome {
        Ok(sample) => Vec::from_iter(sample.iter().map(figure)).join("; "),
        Err(error) => format!("{error:#}"),
    }
}

pub fn setting(deployment: &mut Deployment, pool: &Pool, took: Duration) -> Result<()> {
    println!(
        "Measured in {took:.0?} on {} cores ({} {}), with:\n",
        std::thread::available_parallelism()?,
        std::env::consts::OS,
        std::env::consts::ARCH,
    );
    println!("- leasehold {}", env!("CARGO_PKG_VERSION"));
    println!("- {}, without persistence", deployment.version()?);
    pool.versions().lines().for_each(|one| println!("- {one}"));
    println!("\nEach figure is the median of its runs, with the lowest and highest in brackets.");
    Ok(())
}

pub fn tables(results: &Results, length: Option<Duration>) {
    settings(results.libraries());
    for (cells, metrics) in results.tables() {
        let row = cells[0].row;
        let length = length.unwrap_or(row.length);
        println!("\n### {}: {} ({length:?} a run)", row.name, row.work);
        let mut columns = vec!["Library", "runs"];
        columns.extend(metrics.iter().map(|metric| metric.label));
        let ratio_column = columns.len().min(3);
        columns.insert(ratio_column, "leasehold ÷ this");
        head(&columns);

        let headline = |cell: &Cell| cell.summary(*metrics.first()?);
        let ours = results.get(row.name, OURS).and_then(headline);
        for cell in cells {
            let runs = headline(cell).map_or(0, |summary| summary.runs);
            let mut columns = vec![
                cell.library.name.to_owned(),
                match &cell.failure {
                    Some(failure) if runs == 0 => format!("**{failure}**"),
                    Some(failure) => format!("{runs}, then **{failure}**"),
                    None => runs.to_string(),
                },
            ];
            columns.extend(metrics.iter().map(|metric| spread(cell, *metric)));
            let ratio = ours.zip(headline(cell)).map(|(a, b)| a.median / b.median);
            let ratio = ratio.filter(|ratio| ratio.is_finite()).map(number);
            columns.insert(ratio_column, ratio.unwrap_or_default());
            line(columns);
        }
    }
}

fn spread(cell: &Cell, metric: Metric) -> String {
    let Some(summary) = cell.summary(metric) else {
        return String::new();
    };
    let [median, lowest, highest] = [summary.median, summary.lowest, summary.highest].map(number);
    match summary.runs {
        1 => median,
        _ => format!("{median} ({lowest}–{highest})"),
    }
}

pub fn verdicts(results: &Results) {
    println!("\n### Targets");
    head(&["Row", "Target", "Reached", "Verdict"]);
    for target in TARGETS {
        if results.get(target.0, OURS).is_none() {
            continue;
        }
        let (reached, verdict) = match target.judge(results) {
            Some((reached, true)) => (reached, "met"),
            Some((reached, false)) => (reached, "**missed**"),
            None => (String::new(), "not measured"),
        };
        line([target.0, &target.text(), &reached, verdict]);
    }
}
