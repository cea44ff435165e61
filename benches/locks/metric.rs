//! What a run measures, and how a figure is written.

#[derive(Clone, Copy, PartialEq)]
pub struct Metric {
    pub label: &'static str,
    pub higher_is_better: bool,
}

impl Metric {
    pub const fn cost(label: &'static str) -> Self {
        Self {
            label,
            higher_is_better: false,
        }
    }

    pub const fn rate(label: &'static str) -> Self {
        Self {
            label,
            higher_is_better: true,
        }
    }
}

/// The figures of one run. The first is its row's headline.
pub type Sample = Vec<(Metric, f64)>;

/// About three significant digits, and never an exponent.
pub fn number(value: f64) -> String {
    let decimals = match value.abs() {
        0.0 | 100.0.. => 0,
        10.0.. => 1,
        _ => 2,
    };
    format!("{value:.decimals$}")
}
