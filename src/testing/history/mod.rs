//! A record of who held what when, kept across processes.

mod check;
mod hold;
mod log;
mod overlap;
mod svg;

use std::io;
use std::sync::Arc;

use tempfile::NamedTempFile;

pub use self::check::{Summary, Violation};
pub use self::hold::Hold;
use self::log::{FaultKind, FaultRecord, GrantMode, HistoryFile, LogLine};
use crate::{LockGuard, MultiGuard};

/// The grants, losses, writes and faults of a test, from any processes on one machine.
///
/// Everything is appended to a file as it happens, so a killed process leaves its record behind.
/// Clones share the file. The methods that record panic if it cannot be written.
///
/// See [Check a history](super#check-a-history) for an example.
#[derive(Clone, Debug)]
pub struct History(Arc<HistoryFile>);

impl History {
    /// Starts a history in a temporary file, which goes when the last clone is dropped.
    pub fn new() -> io::Result<Self> {
        let temporary = NamedTempFile::with_prefix("leasehold-history-")?.into_temp_path();
        let not_text = || io::Error::other("the temporary directory's path is not UTF-8");
        let path = temporary.to_str().ok_or_else(not_text)?.to_owned();
        HistoryFile::open(path, Some(temporary)).map(Self)
    }

    /// Joins the history of another process, given its [`path`](Self::path).
    pub fn open(path: &str) -> io::Result<Self> {
        HistoryFile::open(path.to_owned(), None).map(Self)
    }

    /// Where the history is kept, to pass to a child process. The file's format is private.
    pub fn path(&self) -> &str {
        &self.0.path
    }

    /// Awaits `acquire`, and records its guard as an exclusive grant of `name` to `who`, until the
    /// [`Hold`] ends. An error is passed on and not recorded.
    ///
    /// The grant must be made inside `acquire`, not before this call.
    pub async fn exclusive<E>(
        &self,
        who: &str,
        name: &str,
        acquire: impl Future<Output = Result<LockGuard, E>>,
    ) -> Result<Hold, E> {
        Hold::take(&self.0, who, name, GrantMode::Exclusive, acquire).await
    }

    /// Like [`exclusive`](Self::exclusive), for a read guard, which may overlap other read guards.
    pub async fn shared<E>(
        &self,
        who: &str,
        name: &str,
        acquire: impl Future<Output = Result<LockGuard, E>>,
    ) -> Result<Hold, E> {
        Hold::take(&self.0, who, name, GrantMode::Read { after: None }, acquire).await
    }

    /// Like [`exclusive`](Self::exclusive), for `count` permits of a semaphore that has `limit`.
    pub async fn permits<E>(
        &self,
        who: &str,
        name: &str,
        count: u32,
        limit: u32,
        acquire: impl Future<Output = Result<LockGuard, E>>,
    ) -> Result<Hold, E> {
        let mode = GrantMode::Permits { count, limit };
        Hold::take(&self.0, who, name, mode, acquire).await
    }

    /// Like [`exclusive`](Self::exclusive), for each name of a multi-lock.
    pub async fn multi<E>(
        &self,
        who: &str,
        acquire: impl Future<Output = Result<MultiGuard, E>>,
    ) -> Result<Hold<MultiGuard>, E> {
        Hold::take_all(&self.0, who, acquire).await
    }

    /// Marks a fault on the timeline of `who`, from now until the result is dropped. It excuses
    /// nothing.
    pub fn fault(&self, who: &str, what: &str) -> Fault {
        self.begin_fault(who, what, FaultKind::Other)
    }

    /// Like [`fault`](Self::fault), for one that removes the key of `name` from the server. Remove
    /// it before dropping the result. The leases that had the key may then overlap later ones.
    pub fn removal(&self, who: &str, what: &str, name: &str) -> Fault {
        self.begin_fault(who, what, FaultKind::Removal(name.to_owned()))
    }

    /// Like [`fault`](Self::fault), for a time in which two servers both act as the primary. Any
    /// lease from before the result is dropped may overlap those granted from now on.
    pub fn split(&self, who: &str, what: &str) -> Fault {
        self.begin_fault(who, what, FaultKind::Split)
    }

    /// Checks what has been recorded so far. For each name:
    ///
    /// - Tokens rise: no two grants share one, and a grant that was asked for after another was
    ///   made has the higher one.
    /// - Leases do not overlap: each grant fits beside the earlier leases that are still held. So
    ///   an exclusive one is beside nobody, and permits stay within their limit. Only a
    ///   [`removal`](Self::removal) or a [`split`](Self::split) excuses an overlap.
    /// - Downgrades leave no gap: nobody is granted the lock between the two guards.
    /// - Exclusive holders' writes are fenced: none is accepted after one with a higher token.
    ///
    /// A stalled thread can hide a violation, but cannot cause one to be reported.
    ///
    /// # Errors
    ///
    /// The first rule found broken. A history that has no grant, or cannot be read, fails too.
    pub fn check(&self) -> Result<Summary, Violation> {
        check::check(self.0.read())
    }

    /// Draws the history as an SVG timeline, with a row for each `who` and 100 pixels a second.
    /// A short history is stretched to fill the picture.
    pub fn to_svg(&self) -> io::Result<String> {
        Ok(svg::draw(&self.0.read()?))
    }

    fn begin_fault(&self, who: &str, what: &str, kind: FaultKind) -> Fault {
        let fault = FaultRecord {
            who: who.to_owned(),
            what: what.to_owned(),
            kind,
            began: log::now(),
            ended: None,
        };
        self.0.append(LogLine::Fault(fault.clone()));
        Fault {
            file: self.0.clone(),
            fault,
        }
    }
}

/// A fault in a [`History`], which lasts until this is dropped.
#[derive(Debug)]
#[must_use = "the fault ends when this is dropped"]
pub struct Fault {
    file: Arc<HistoryFile>,
    fault: FaultRecord,
}

impl Drop for Fault {
    fn drop(&mut self) {
        self.fault.ended = Some(log::now());
        self.file.append(LogLine::Fault(self.fault.clone()));
    }
}
