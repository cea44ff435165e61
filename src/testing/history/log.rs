//! The file that the processes of a test append their records to.
//!
//! 1. Times are on the machine's monotonic clock, which all its processes share.
//! 2. A process can stall between reading the clock and acting. So each time is a bound, read
//!    before or after the event, whichever a stall cannot turn into a false accusation.
//! 3. A record is one append that starts a new line, so a kill can tear only the victim's last one.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write as _};
use std::path::Path;
use std::thread;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// Nanoseconds.
pub(super) type Time = u64;

pub(super) fn now() -> Time {
    let now = clock_gettime(ClockId::Monotonic);
    Duration::new(now.tv_sec as u64, now.tv_nsec as u32).as_nanos() as Time
}

/// What a grant has of its lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Share {
    All,
    /// `after` is the token of the write grant that was downgraded to it.
    Read {
        after: Option<u64>,
    },
    Permits {
        count: u32,
        limit: u32,
    },
}

/// Recorded again whenever more is known.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Grant {
    pub(super) who: String,
    pub(super) name: String,
    pub(super) token: u64,
    pub(super) share: Share,
    /// The server made the grant after this.
    pub(super) asked: Time,
    /// The server made the grant before this.
    pub(super) granted: Time,
    /// The lease still called itself held after this.
    pub(super) held: Option<Time>,
    /// When the loss was seen, and its reason.
    pub(super) lost: Option<(Time, String)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Write {
    pub(super) who: String,
    pub(super) name: String,
    pub(super) token: u64,
    pub(super) began: Time,
    pub(super) ended: Time,
    pub(super) accepted: bool,
    /// Whether its grant was exclusive.
    pub(super) fenced: bool,
}

/// Which overlaps a fault explains.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Excuse {
    Nothing,
    /// The key of this name goes, once.
    Removal(String),
    /// Two servers grant without knowing of each other.
    Split,
}

/// Recorded when it begins, and again when it ends.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Fault {
    pub(super) who: String,
    pub(super) what: String,
    pub(super) excuse: Excuse,
    pub(super) began: Time,
    pub(super) ended: Option<Time>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Record {
    Grant(Grant),
    Write(Write),
    Fault(Fault),
}

/// # Panics
///
/// If the file cannot be written: a history with holes would pass any check.
pub(super) fn append(mut file: &File, record: &Record) {
    let line = serde_json::to_string(record).map_err(io::Error::from);
    if let Err(error) = line.and_then(|line| file.write_all(format!("\n{line}").as_bytes())) {
        assert!(thread::panicking(), "cannot record the history: {error}");
    }
}

/// The last word on everything in a history. Grants and faults are in the order of their start.
#[derive(Debug)]
pub(super) struct Log {
    pub(super) grants: Vec<Grant>,
    pub(super) writes: Vec<Write>,
    pub(super) faults: Vec<Fault>,
}

impl Log {
    pub(super) fn read(path: &Path) -> io::Result<Self> {
        let (mut grants, mut writes, mut faults) = (BTreeMap::new(), Vec::new(), BTreeMap::new());
        for line in fs::read(path)?.split(|&byte| byte == b'\n') {
            match serde_json::from_slice(line) {
                Ok(Record::Grant(grant)) => {
                    let (who, name) = (grant.who.clone(), grant.name.clone());
                    grants.insert((grant.asked, grant.token, who, name), grant);
                }
                Ok(Record::Write(write)) => writes.push(write),
                Ok(Record::Fault(fault)) => {
                    faults.insert((fault.began, fault.who.clone(), fault.what.clone()), fault);
                }
                Err(torn) if torn.is_eof() => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(Self {
            grants: grants.into_values().collect(),
            writes,
            faults: faults.into_values().collect(),
        })
    }
}
