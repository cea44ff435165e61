//! The results as Markdown.

use std::fmt::Display;
use std::time::Duration;

use anyhow::Result;

const MET: &str = "met";
const MISSED: &str = "**missed**";

/// Prints each of a row's figures as soon as it is known, so that a row which is cut short keeps them.
pub struct Report {
    pub row: String,
}

impl Report {
    /// A figure that has no target.
    pub fn figure(&self, figure: &str, measured: impl Display) {
        self.line(figure, measured, "", "");
    }

    pub fn target(&self, figure: &str, measured: impl Display, target: &str, is_met: bool) {
        self.line(figure, measured, target, if is_met { MET } else { MISSED });
    }

    pub fn at_most(&self, figure: &str, measured: Duration, limit: Duration) {
        let target = format!("at most {limit:?}");
        self.target(figure, time(measured), &target, measured <= limit);
    }

    pub fn at_least(&self, figure: &str, share: f64, least: f64) {
        let percent = |share: f64| format!("{:.0}%", (share * 100.0).floor());
        let target = format!("at least {}", percent(least));
        let is_met = share.is_finite() && share >= least;
        self.target(figure, percent(share), &target, is_met);
    }

    fn line(&self, figure: &str, measured: impl Display, target: &str, result: &str) {
        let measured = measured.to_string().replace('|', "\\|").replace('\n', " ");
        let row = &self.row;
        println!("| {row} | {figure} | {measured} | {target} | {result} |");
    }
}

pub fn time(time: Duration) -> String {
    match time.as_secs() {
        0 => format!("{:.1} ms", time.as_secs_f64() * 1e3),
        _ => format!("{:.2} s", time.as_secs_f64()),
    }
}

pub fn head(scale: f64, server: &str) -> Result<()> {
    println!(
        "Measured on {} cores ({} {}), with leasehold {} and {server}, without persistence.",
        std::thread::available_parallelism()?,
        std::env::consts::OS,
        std::env::consts::ARCH,
        env!("CARGO_PKG_VERSION"),
    );
    if scale < 1.0 {
        println!("The scale is {scale}, but the targets are meant for a scale of 1.");
    }
    if cfg!(debug_assertions) {
        println!("This is a debug build, but the targets are meant for a release build.");
    }
    println!("\n| Row | Figure | Measured | Target | Result |\n|---|---|---|---|---|");
    Ok(())
}

pub fn summary(table: &str, failed: &[String], took: Duration) {
    let [met, missed] = [MET, MISSED].map(|result| {
        let end = format!("| {result} |");
        table.lines().filter(|line| line.ends_with(&end)).count()
    });
    println!("\nTargets: {met} met, {missed} missed. The run took {took:.0?}.");
    if !failed.is_empty() {
        println!("These rows failed: {}.", failed.join(", "));
    }
}
