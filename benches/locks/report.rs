//! The results as Markdown.

use std::time::Duration;

use anyhow::Result;

use crate::deployment::Deployment;
use crate::libraries::{LIBRARIES, Library, OURS};
use crate::metric::{Metric, Sample, number};
use crate::pool::Pool;
use crate::results::{Cell, Results, Summary};
use crate::rows::table::ROWS;
use crate::targets::TARGETS;

fn line<T: AsRef<str>>(columns: impl IntoIterator<Item = T>) {
    for column in columns {
        print!(
            "| {} ",
            column.as_ref().replace('|', "\\|").replace('\n', " ")
        );
    }
    println!("|");
}

fn head(columns: &[&str]) {
    println!();
    line(columns);
    println!("{}|", "|---".repeat(columns.len()));
}

pub fn settings<'a>(libraries: impl Iterator<Item = &'a Library>) {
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

pub fn environment(deployment: &mut Deployment, pool: &Pool) -> Result<()> {
    println!(
        "Measured on {} cores ({} {}), with:\n",
        std::thread::available_parallelism()?,
        std::env::consts::OS,
        std::env::consts::ARCH,
    );
    println!("- leasehold {}", env!("CARGO_PKG_VERSION"));
    println!("- {}, without persistence", deployment.version()?);
    pool.versions().lines().for_each(|one| println!("- {one}"));
    println!("\nEach figure is the median of its runs, with the lowest and highest in brackets.");
    println!("Each ratio to a peer is taken round by round, and shown in the same way.");
    Ok(())
}

/// The table of the row that ran last, and its targets.
pub fn last_row(results: &Results, length: Duration, took: Duration) {
    if let Some((cells, metrics)) = results.tables().last() {
        let row = cells[0].row;
        let length = match length {
            Duration::ZERO => String::new(),
            _ => format!("{length:?} a run, "),
        };
        println!(
            "\n### {}: {} ({length}{took:.0?} in all)",
            row.name, row.work
        );
        let mut columns = vec!["Library", "runs"];
        columns.extend(metrics.iter().map(|metric| metric.label));
        let ratio_column = columns.len().min(3);
        columns.insert(ratio_column, "leasehold ÷ this");
        head(&columns);

        let headline = |cell: &Cell| cell.summary(*metrics.first()?);
        let ours = results.get(row.name, OURS);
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
            columns.extend(metrics.iter().map(|metric| text(cell.summary(*metric))));
            let ratio = ours.and_then(|ours| ours.ratio_to(cell, *metrics.first()?));
            columns.insert(ratio_column, text(ratio));
            line(columns);
        }
        verdicts(results, row.name);
    }
}

fn text(summary: Option<Summary>) -> String {
    summary.map(|it| it.to_string()).unwrap_or_default()
}

fn verdicts(results: &Results, row: &str) {
    let targets = TARGETS.iter().filter(|target| target.0 == row);
    for (index, target) in targets.enumerate() {
        if index == 0 {
            head(&["Target", "Reached", "Verdict"]);
        }
        let (reached, verdict) = match target.judge(results) {
            Some((reached, true)) => (reached, "met"),
            Some((reached, false)) => (reached, "**missed**"),
            None => (String::new(), "not measured"),
        };
        line([&target.text(), &reached, verdict]);
    }
}

pub fn summary(results: &Results, took: Duration) {
    let judged = TARGETS
        .iter()
        .filter_map(|target| Some((target.0, target.judge(results)?.1)));
    let (met, missed): (Vec<_>, Vec<_>) = judged.partition(|(_, is_met)| *is_met);
    let total = met.len() + missed.len();
    println!(
        "\n### Summary\n\nMet {} of the {total} targets measured, in {took:.0?}.",
        met.len()
    );
    let mut rows = Vec::from_iter(missed.into_iter().map(|(row, _)| row));
    rows.dedup();
    if !rows.is_empty() {
        println!("Missed in: {}.", rows.join(", "));
    }
}
