//! Runs a property on many seeds.
//!
//! `LEASEHOLD_SEEDS=0..100000` replaces every test's range, and `LEASEHOLD_SEEDS=42` runs one seed.

use std::ops::Range;

use fastrand::Rng;

const VARIABLE: &str = "LEASEHOLD_SEEDS";

/// Runs `property` on the first `count` seeds, and names the one on which it fails.
pub(crate) fn for_each_seed(count: u64, mut property: impl FnMut(Rng)) {
    let seeds = std::env::var(VARIABLE).map_or(0..count, |text| {
        let seeds = parse(&text).filter(|seeds| !seeds.is_empty());
        seeds
            .unwrap_or_else(|| panic!("{VARIABLE} is {text:?}; use a seed, or a range like 0..500"))
    });
    for seed in seeds {
        scopeguard::defer_on_unwind!(eprintln!("to repeat this failure, set {VARIABLE}={seed}"));
        property(Rng::with_seed(seed));
    }
}

fn parse(text: &str) -> Option<Range<u64>> {
    match text.split_once("..") {
        Some((start, end)) => Some(start.parse().ok()?..end.parse().ok()?),
        None => text.parse::<u64>().ok().map(|s| s..s.saturating_add(1)),
    }
}

pub(crate) trait RngExt {
    fn one_in(&mut self, n: u32) -> bool;
    fn pick<T: Clone>(&mut self, options: &[T]) -> T;
}

impl RngExt for Rng {
    fn one_in(&mut self, n: u32) -> bool {
        self.u32(..n) == 0
    }

    fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.usize(..options.len())].clone()
    }
}
