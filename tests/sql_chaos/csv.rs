//! The file to load. Each line starts with its own number, counted from 0.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::path::Path;

pub const TABLE: &str = "CREATE TABLE items (id bigint, label varchar(40), amount integer)";
pub const DUMP: &str = "SELECT concat(id, ',', label, ',', amount) FROM items";

pub fn create(path: &Path, rows: usize, seed: u64) -> io::Result<()> {
    let mut random = fastrand::Rng::with_seed(seed);
    let line = |id| {
        let length = random.usize(1..=40);
        let label = String::from_iter((0..length).map(|_| random.alphanumeric()));
        format!("{id},{label},{}\n", random.i32(..))
    };
    fs::write(path, String::from_iter((0..rows).map(line)))
}

/// Up to `rows` lines from the byte `offset`, and the offset after them.
pub fn read(path: &Path, offset: u64, rows: usize) -> io::Result<(Vec<String>, u64)> {
    let mut file = BufReader::new(File::open(path)?);
    file.seek(SeekFrom::Start(offset))?;
    let lines = (&mut file).lines().take(rows).collect::<io::Result<_>>()?;
    Ok((lines, file.stream_position()?))
}

pub fn number(line: &str) -> Option<usize> {
    line.split(',').next()?.parse().ok()
}

/// How a table differs from the file, in rows.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Difference {
    pub missing: usize,
    pub repeated: usize,
    pub foreign: usize,
}

pub fn compare(path: &Path, dump: &str) -> io::Result<Difference> {
    let file = fs::read_to_string(path)?;
    let mut is_loaded: HashMap<_, _> = file.lines().map(|line| (line, false)).collect();
    let mut difference = Difference::default();
    for row in dump.lines() {
        match is_loaded.get_mut(row) {
            None => difference.foreign += 1,
            Some(true) => difference.repeated += 1,
            Some(is_loaded) => *is_loaded = true,
        }
    }
    difference.missing = is_loaded.values().filter(|it| !**it).count();
    Ok(difference)
}
