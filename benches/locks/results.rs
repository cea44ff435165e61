//! What the runs have measured.

use crate::libraries::Library;
use crate::metric::{Metric, Sample};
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

impl Cell {
    pub fn summary(&self, metric: Metric) -> Option<Summary> {
        let figures = self.figures.iter().filter(|(of, _)| *of == metric);
        let mut values: Vec<f64> = figures.map(|(_, value)| *value).collect();
        values.sort_by(f64::total_cmp);
        let runs = values.len();
        Some(Summary {
            lowest: *values.first()?,
            highest: *values.last()?,
            median: values[(runs - 1) / 2].midpoint(values[runs / 2]),
            runs,
        })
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
