//! Finds out whether scripts with different first keys all see the same data.
//!
//! A proxy such as twemproxy or Envoy runs a script where its first key belongs and does not check
//! the others, so a batch would take locks on the wrong server. Keyless commands prove nothing,
//! since it may pass them all to one server.
//!
//! So one script sets a marker, many with other first keys look for it, and a last one removes it.
//! Where nothing can be written, the scripts tell their processes apart by an address in memory.

use std::collections::BTreeSet;

use redis::{Cmd, Value};

use super::error::RequestError;
use super::keys::Keyspace;
use super::script::{Script, script};
use crate::error::{Error, ErrorKind};

static MARK: &Script = script!("placement_mark");
static LOOK: &Script = script!("placement_look");

/// Matters only if the connection breaks before the marker is removed.
const MARKER_TTL_MS: u32 = 2000;
/// How the names begin, for a proxy that routes by the start of a key.
const INITIALS: &str = "abcdefghijklmnopqrstuvwxyz1J";
/// Helper keys, for a user who may use few names, and for a proxy that routes these apart.
const ROLES: [&str; 4] = ["queue", "cache", "load", "fence"];
const KEYS_PER_ROLE: usize = 4;
/// The tag of the marker and of a whole server's counter.
const TAG: &str = "{0}";
/// Fewer scripts than this could well have met on one server by chance.
const ENOUGH: usize = 8;
/// What only a server that checks the slot of every key says.
const SLOT_ERRORS: [&str; 5] = ["CROSSSLOT", "MOVED", "ASK", "TRYAGAIN", "CLUSTERDOWN"];

/// Where the keys of a script live.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Placement {
    Together,
    /// Those of one slot are together, and the server refuses a script that mixes slots.
    PerSlot,
    /// On different servers, and nothing says so to a script that names them.
    Scattered,
    /// The user may run too few of the scripts to tell.
    Unknown,
}

/// The scripts of one check, and what their replies mean.
pub(crate) struct PlacementProbe {
    first_keys: Vec<String>,
    sought: String,
}

/// What the replies to a [`PlacementProbe`] show.
pub(crate) struct Sighting {
    pub(crate) placement: Placement,
    /// The server took the marker.
    pub(crate) is_writable: bool,
    /// Differs between server processes, and changes with `SCRIPT FLUSH`.
    pub(crate) process: Option<String>,
}

impl PlacementProbe {
    /// Nobody else may have the `id`.
    pub(crate) fn with_marker(keyspace: &Keyspace, id: u64) -> Self {
        let sought = keyspace.scratch(keyspace.key(TAG).slot(), &format!("{id:x}"));
        let first_keys = first_keys(keyspace.prefix());
        Self { first_keys, sought }
    }

    /// One that needs only its [`looks`](Self::looks). They name the counter, which every user may.
    pub(crate) fn read_only(keyspace: &Keyspace) -> Self {
        Self {
            first_keys: first_keys(keyspace.prefix()),
            sought: keyspace.counter(None),
        }
    }

    pub(crate) fn mark(&self) -> Cmd {
        self.unmark().arg(MARKER_TTL_MS).clone()
    }

    pub(crate) fn unmark(&self) -> Cmd {
        let mut command = redis::cmd("EVAL");
        command.arg((MARK.source(), 1, &self.sought));
        command
    }

    pub(crate) fn looks(&self) -> impl Iterator<Item = Cmd> {
        self.first_keys.iter().map(|first| {
            let mut command = redis::cmd("EVAL");
            command.arg((LOOK.source(), 2, first, &self.sought));
            command
        })
    }
}

impl Sighting {
    /// Reads the replies to the mark, the looks and the removal.
    pub(crate) fn with_marker(replies: &[Value]) -> Result<Self, Error> {
        match replies {
            [Value::Int(_), looks @ .., Value::Int(1)] => Self::read(looks, true),
            [_, looks @ .., _] => Self::read(looks, false),
            _ => Err(Error::malformed_reply()),
        }
    }

    pub(crate) fn read_only(looks: &[Value]) -> Result<Self, Error> {
        Self::read(looks, false)
    }

    fn read(looks: &[Value], was_marked: bool) -> Result<Self, Error> {
        let (mut found, mut processes) = (Vec::new(), BTreeSet::new());
        let (mut per_slot, mut failure) = (false, None);
        for look in looks {
            match (look, look.as_sequence()) {
                (_, Some([Value::Int(exists), Value::BulkString(process)])) => {
                    found.push(*exists == 1);
                    processes.insert(process);
                }
                (Value::ServerError(error), _) if SLOT_ERRORS.contains(&error.code()) => {
                    per_slot = true;
                }
                (Value::ServerError(error), _) => {
                    let error = RequestError::from_server(error).error;
                    // What is forbidden to the probe is forbidden to a lock as well.
                    if ![ErrorKind::PermissionDenied, ErrorKind::Unsupported]
                        .contains(&error.kind())
                    {
                        failure = Some(Error::unavailable(error.cause_text()));
                    }
                }
                _ => return Err(Error::malformed_reply()),
            }
        }
        let is_scattered = match was_marked {
            true => found.contains(&false),
            false => processes.len() > 1,
        };
        let placement = match failure {
            _ if is_scattered => Placement::Scattered,
            // It may come from a second server that is down.
            Some(error) => return Err(error),
            None if per_slot => Placement::PerSlot,
            None if found.len() < ENOUGH => Placement::Unknown,
            None => Placement::Together,
        };
        let process = (processes.first()).map(|it| String::from_utf8_lossy(it).into_owned());
        Ok(Self {
            placement,
            is_writable: was_marked,
            process,
        })
    }
}

/// Keys that differ in their start, end, length and tag. None is read or written. They are the same
/// for every client, so that all come to one verdict and the refusals share lines of the ACL log.
fn first_keys(prefix: &str) -> Vec<String> {
    let mut rng = fastrand::Rng::with_seed(0);
    let mut word = || -> String { (0..rng.usize(3..9)).map(|_| rng.alphanumeric()).collect() };
    let mut keys = Vec::new();
    for (index, initial) in INITIALS.chars().enumerate() {
        // Only those in the marker's slot run on a server that checks slots.
        let tag = if index % 3 == 2 { TAG } else { "" };
        keys.push(format!("{prefix}{initial}{tag}{}", word()));
    }
    for role in ROLES.repeat(KEYS_PER_ROLE) {
        keys.push(format!(
            "{prefix}leasehold:{role}:{{{}}}:{}",
            word(),
            word()
        ));
    }
    keys
}
