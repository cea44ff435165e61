//! What the runs have measured.

use std::fmt;

use crate::libraries::Library;
use crate::metric::{Metric, Sample, number};
use crate::rows::Row;

/// The runs of one library in one row.
pub struct Cell {
    pub row: &'static Row,
    pub library: &'static Library,
    pub figures: Sample,
    /// Why the last run gave no figures. It is not run again.
    pub failure: Option<String>,
}

#[derive(Clone, Copy)]
pub struct Summary {
    pub median: f64,
    pub lowest: f64,
    pub highest: f64,
    pub runs: usize,
}

impl Summary {
    fn of(values: impl Iterator<Item = f64>) -> Option<Self> {
        let mut values = Vec::from_iter(values);
        values.sort_by(f64::total_cmp);
        let runs = values.len();
        Some(Self {
            lowest: *values.first()?,
            highest: *values.last()?,
            median: values[(runs - 1) / 2].midpoint(values[runs / 2]),
            runs,
        })
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [median, lowest, highest] = [self.median, self.lowest, self.highest].map(number);
        match self.runs {
            1 => write!(f, "{median}"),
            _ => write!(f, "{median} ({lowest}–{highest})"),
        }
    }
}

impl Cell {
    fn values(&self, metric: Metric) -> impl Iterator<Item = f64> {
        let figures = self.figures.iter().filter(move |(of, _)| *of == metric);
        figures.map(|(_, value)| *value)
    }

    pub fn summary(&self, metric: Metric) -> Option<Summary> {
        Summary::of(self.values(metric))
    }

    /// Compares the runs of each round with each other, since the machine's speed drifts between rounds.
    pub fn ratio_to(&self, other: &Self, metric: Metric) -> Option<Summary> {
        let ratios = self
            .values(metric)
            .zip(other.values(metric))
            .map(|(a, b)| a / b);
        Summary::of(ratios.filter(|ratio| ratio.is_finite()))
    }
}

/// Cells in the order of their first runs: by row, then by library.
#[derive(Default)]
pub struct Results(pub Vec<Cell>);

impl Results {
    pub fn get(&self, row: &str, library: &str) -> Option<&Cell> {
        self.position(row, library).map(|index| &self.0[index])
    }

    fn position(&self, row: &str, library: &str) -> Option<usize> {
        let mut cells = self.0.iter();
        cells.position(|cell| cell.row.name == row && cell.library.name == library)
    }

    pub fn entry(&mut self, row: &'static Row, library: &'static Library) -> &mut Cell {
        let index = self.position(row.name, library.name).unwrap_or_else(|| {
            self.0.push(Cell {
                row,
                library,
                figures: Vec::new(),
                failure: None,
            });
            self.0.len() - 1
        });
        &mut self.0[index]
    }

    /// Each row's cells, with the metrics that any of them has.
    pub fn tables(&self) -> impl Iterator<Item = (&[Cell], Vec<Metric>)> {
        let rows = self.0.chunk_by(|a, b| a.row.name == b.row.name);
        rows.map(|cells| {
            let mut metrics = Vec::new();
            for (metric, _) in cells.iter().flat_map(|cell| &cell.figures) {
                if !metrics.contains(metric) {
                    metrics.push(*metric);
                }
            }
            (cells, metrics)
        })
    }
}
