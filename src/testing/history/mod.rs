//! A record of who held what when, kept across processes.

mod check;
mod hold;
mod log;
mod svg;

use std::fs::File;
use std::io;
use std::sync::Arc;

use tempfile::{NamedTempFile, TempPath};

pub use self::check::{Summary, Violation};
pub use self::hold::Hold;
use self::log::{Log, Record};
use crate::LockGuard;

/// The grants, losses, writes and faults of a test, from any processes on one machine.
///
/// Everything is appended to a file as it happens, so a killed process leaves its record behind.
/// Clones share the file. The methods that record panic if it cannot be written.
///
/// See [Check a history](super#check-a-history) for an example.
#[derive(Clone, Debug)]
pub struct History(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    file: File,
    path: String,
    _remove_on_drop: Option<TempPath>,
}

impl History {
    /// Starts a history in a temporary file, which goes when the last clone is dropped.
    pub fn new() -> io::Result<Self> {
        let temporary = NamedTempFile::with_prefix("leasehold-history-")?.into_temp_path();
        let not_text = || io::Error::other("the temporary directory's path is not UTF-8");
        let path = temporary.to_str().ok_or_else(not_text)?.to_owned();
        Self::at(path, Some(temporary))
    }

    /// Joins the history of another process, given its [`path`](Self::path).
    pub fn open(path: &str) -> io::Result<Self> {
        Self::at(path.to_owned(), None)
    }

    fn at(path: String, temporary: Option<TempPath>) -> io::Result<Self> {
        let file = File::options().append(true).open(&path).map_err(|error| {
            io::Error::new(
                error.kind(),
                format!("cannot open the history {path:?}: {error}"),
            )
        })?;
        Ok(Self(Arc::new(Shared {
            file,
            path,
            _remove_on_drop: temporary,
        })))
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
        let asked = log::now();
        let guard = acquire.await?;
        let grant = log::Grant {
            who: who.to_owned(),
            name: name.to_owned(),
            token: guard.fencing_token(),
            asked,
            granted: log::now(),
            held: None,
            lost: None,
        };
        Ok(Hold::new(self.clone(), guard, grant))
    }

    /// Marks a fault on the timeline of `who`, from now until the result is dropped. It excuses
    /// nothing.
    pub fn fault(&self, who: &str, what: &str) -> Fault {
        self.begin_fault(who, what, None)
    }

    /// Like [`fault`](Self::fault), for one that removes the key of `name` from the server. Remove
    /// it before dropping the result. The one lease that had the key may then overlap later ones.
    pub fn removal(&self, who: &str, what: &str, name: &str) -> Fault {
        self.begin_fault(who, what, Some(name.to_owned()))
    }

    /// Checks what has been recorded so far. For each name:
    ///
    /// - Tokens rise: no two grants share one, and a grant that was asked for after another was
    ///   made has the higher one.
    /// - Leases do not overlap: none is still held once a later one has been granted, unless a
    ///   [`removal`](Self::removal) took its key.
    /// - Writes are fenced: none is accepted after one with a higher token.
    ///
    /// A stalled thread can hide a violation, but cannot cause one to be reported.
    ///
    /// # Errors
    ///
    /// The first rule found broken. A history that has no grant, or cannot be read, fails too.
    pub fn check(&self) -> Result<Summary, Violation> {
        check::check(self.read())
    }

    /// Draws the history as an SVG timeline, with a row for each `who` and 100 pixels a second.
    /// A short history is stretched to fill the picture.
    pub fn to_svg(&self) -> io::Result<String> {
        Ok(svg::draw(&self.read()?))
    }

    fn begin_fault(&self, who: &str, what: &str, removes: Option<String>) -> Fault {
        let (who, what) = (who.to_owned(), what.to_owned());
        let fault = log::Fault {
            who,
            what,
            removes,
            began: log::now(),
            ended: None,
        };
        self.append(Record::Fault(fault.clone()));
        Fault {
            history: self.clone(),
            fault,
        }
    }

    fn append(&self, record: Record) {
        log::append(&self.0.file, &record);
    }

    fn read(&self) -> io::Result<Log> {
        Log::read(self.path().as_ref())
    }
}

/// A fault in a [`History`], which lasts until this is dropped.
#[derive(Debug)]
#[must_use = "the fault ends when this is dropped"]
pub struct Fault {
    history: History,
    fault: log::Fault,
}

impl Drop for Fault {
    fn drop(&mut self) {
        self.fault.ended = Some(log::now());
        self.history.append(Record::Fault(self.fault.clone()));
    }
}
