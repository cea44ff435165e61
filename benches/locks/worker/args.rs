//! Reads a command's arguments.

use std::str::{FromStr, SplitWhitespace};
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Context, Result};

/// The words of a command that are still unread.
pub struct CommandArgs<'a>(pub SplitWhitespace<'a>);

impl CommandArgs<'_> {
    pub fn next<T: FromStr>(&mut self) -> Result<T> {
        let word = self.0.next().context("too few arguments")?;
        let parsed = word.parse().ok();
        parsed.with_context(|| format!("bad argument `{word}`"))
    }

    pub fn micros(&mut self) -> Result<Duration> {
        self.next().map(Duration::from_micros)
    }

    /// A Unix time.
    pub fn instant(&mut self) -> Result<Instant> {
        Ok(Instant::now() + self.micros()?.saturating_sub(UNIX_EPOCH.elapsed()?))
    }

    /// The last argument, which may contain spaces, or be left out.
    pub fn path(&mut self) -> Option<String> {
        Some(self.0.by_ref().collect::<Vec<_>>().join(" ")).filter(|path| !path.is_empty())
    }
}
