//! The file that the processes of a test append their records to.
//!
//! 1. Times are on the machine's monotonic clock, which all its processes share.
//! 2. A process can stall between reading the clock and acting. So each time is a bound, read
//!    before or after the event, whichever a stall cannot turn into a false violation.
//! 3. A record is one append that starts a new line, so a kill can tear only the victim's last one.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, thread};

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use tempfile::TempPath;

pub(super) type Nanos = u64;

pub(super) fn now() -> Nanos {
    let now = clock_gettime(ClockId::Monotonic);
    Duration::new(now.tv_sec as u64, now.tv_nsec as u32).as_nanos() as Nanos
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum GrantMode {
    Exclusive,
    /// `after` is the token of the write grant that was downgraded to it.
    Read {
        after: Option<u64>,
    },
    Permits {
        count: u32,
        limit: u32,
    },
}

impl GrantMode {
    /// What follows the token in a description of the grant.
    pub(super) fn suffix(self) -> String {
        match self {
            Self::Exclusive => String::new(),
            Self::Read { .. } => ", reading".into(),
            Self::Permits { count, limit } => format!(", {count} of {limit} permits"),
        }
    }
}

/// Recorded again whenever more is known.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct GrantRecord {
    pub(super) who: String,
    pub(super) name: String,
    pub(super) token: u64,
    pub(super) mode: GrantMode,
    /// The server made the grant after this.
    pub(super) asked: Nanos,
    /// The server made the grant before this.
    pub(super) granted: Nanos,
    /// The lease still called itself held after this.
    pub(super) held: Option<Nanos>,
    /// When the loss was seen, and its reason.
    pub(super) lost: Option<(Nanos, String)>,
}

impl fmt::Display for GrantRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suffix = self.mode.suffix();
        write!(f, "{:?} (token {}{suffix})", self.who, self.token)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct WriteRecord {
    pub(super) who: String,
    pub(super) name: String,
    pub(super) token: u64,
    pub(super) began: Nanos,
    pub(super) ended: Nanos,
    pub(super) accepted: bool,
    /// Whether its grant was exclusive.
    pub(super) fenced: bool,
}

/// Which overlaps a fault explains.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum FaultKind {
    Other,
    /// The key of this name goes, once.
    Removal(String),
    /// Two servers grant without knowing of each other.
    Split,
}

/// Recorded when it begins, and again when it ends.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct FaultRecord {
    pub(super) who: String,
    pub(super) what: String,
    pub(super) kind: FaultKind,
    pub(super) began: Nanos,
    pub(super) ended: Option<Nanos>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum LogLine {
    Grant(GrantRecord),
    Write(WriteRecord),
    Fault(FaultRecord),
}

/// The latest record of everything in a history. Grants and faults are in the order of their start.
#[derive(Debug)]
pub(super) struct Log {
    pub(super) grants: Vec<GrantRecord>,
    pub(super) writes: Vec<WriteRecord>,
    pub(super) faults: Vec<FaultRecord>,
}

#[derive(Debug)]
pub(super) struct HistoryFile {
    file: File,
    pub(super) path: String,
    _remove_on_drop: Option<TempPath>,
}

impl HistoryFile {
    pub(super) fn open(path: String, temporary: Option<TempPath>) -> io::Result<Arc<Self>> {
        let file = File::options().append(true).open(&path).map_err(|error| {
            let message = format!("cannot open the history {path:?}: {error}");
            io::Error::new(error.kind(), message)
        })?;
        Ok(Arc::new(Self {
            file,
            path,
            _remove_on_drop: temporary,
        }))
    }

    /// # Panics
    ///
    /// If the file cannot be written: a history with holes would pass any check.
    pub(super) fn append(&self, record: LogLine) {
        let line = serde_json::to_string(&record).map_err(io::Error::from);
        let write = |line| (&self.file).write_all(format!("\n{line}").as_bytes());
        if let Err(error) = line.and_then(write) {
            assert!(thread::panicking(), "cannot record the history: {error}");
        }
    }

    pub(super) fn read(&self) -> io::Result<Log> {
        let (mut grants, mut writes, mut faults) = (BTreeMap::new(), Vec::new(), BTreeMap::new());
        for line in fs::read(&self.path)?.split(|&byte| byte == b'\n') {
            match serde_json::from_slice(line) {
                Ok(LogLine::Grant(grant)) => {
                    let (who, name) = (grant.who.clone(), grant.name.clone());
                    grants.insert((grant.asked, grant.token, who, name), grant);
                }
                Ok(LogLine::Write(write)) => writes.push(write),
                Ok(LogLine::Fault(fault)) => {
                    faults.insert((fault.began, fault.who.clone(), fault.what.clone()), fault);
                }
                Err(torn) if torn.is_eof() => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(Log {
            grants: grants.into_values().collect(),
            writes,
            faults: faults.into_values().collect(),
        })
    }
}
