//! Cache entries, and the requests that read and write them.

use std::sync::Arc;
use std::time::Duration;

use redis::{Cmd, RedisWrite, Value};

use super::batch::{FORMAT, GrantText, OwnerText};
use super::{Id, Key, Keyspace, Lock, RequestError, Response, Script};

const PRESENT: &[u8] = b"v:";
const ABSENT: &[u8] = b"n:";

/// What to store for a key. With no time to be fresh, it removes what is there.
#[derive(Clone, Debug, Default)]
pub(crate) struct NewEntry {
    /// The encoded value, or `None` for a row that does not exist.
    pub(crate) value: Option<Arc<[u8]>>,
    pub(crate) fresh_for: Duration,
    pub(crate) stale_for: Duration,
}

/// An entry as the server has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct CacheEntry {
    text: Arc<[u8]>,
    /// What the server found, if it compared the entry with its clock.
    found_fresh: Option<bool>,
}

impl CacheEntry {
    pub(super) fn new(text: &[u8], found_fresh: Option<bool>) -> Self {
        Self {
            text: text.into(),
            found_fresh,
        }
    }

    /// Its `fresh until` and its content, unless it is of an unknown format.
    fn parts(&self) -> Option<(&[u8], &[u8])> {
        let rest = self.text.strip_prefix(FORMAT.as_bytes())?;
        let colon = rest.iter().position(|&byte| byte == b':')?;
        Some((&rest[..colon], &rest[colon + 1..]))
    }

    /// `None` if only the server's clock can tell, and it has not been asked.
    pub(crate) fn is_fresh(&self) -> Option<bool> {
        let can_be_stale = self.parts().is_some_and(|(until, _)| until != b"0");
        self.found_fresh.or((!can_be_stale).then_some(true))
    }

    /// The encoded value, or `None` for a row that does not exist.
    pub(crate) fn value(&self) -> Result<Option<&[u8]>, &'static str> {
        match self
            .parts()
            .and_then(|(_, content)| content.split_at_checked(2))
        {
            Some((PRESENT, value)) => Ok(Some(value)),
            Some((ABSENT, [])) => Ok(None),
            _ => Err("its format is unknown"),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum CacheOp {
    /// A plain `MGET`, unless the server is to `judge` the entry's freshness.
    Read { key: Key, judge: bool },
    /// Stores the draft if the grant is still there, and releases it.
    Store {
        lock: Lock,
        token: u64,
        draft: Box<NewEntry>,
    },
    /// Stores the draft, and revokes any load. One that is `resent` voids its earlier copies.
    Put {
        key: Key,
        draft: NewEntry,
        resent: bool,
    },
    /// Removes this very entry.
    Evict { key: Key, entry: CacheEntry },
}

impl CacheOp {
    pub(super) fn key(&self) -> &Key {
        match self {
            Self::Read { key, .. } | Self::Put { key, .. } | Self::Evict { key, .. } => key,
            Self::Store { lock, .. } => &lock.key,
        }
    }

    /// Notes that a copy of this request may have run, or may yet.
    pub(crate) fn mark_resent(&mut self) {
        if let Self::Put { resent, .. } = self {
            *resent = true;
        }
    }

    pub(super) fn batches_with(&self, other: &Self) -> bool {
        matches!((self, other), (Self::Read { judge: a, .. }, Self::Read { judge: b, .. }) if a == b)
    }

    /// Builds the command for this request and, if it is a read, for all the `keys` of its batch.
    pub(super) fn encode<'a>(
        &self,
        id: Id,
        keys: impl Iterator<Item = &'a Key> + Clone,
        keyspace: &Keyspace,
        counter: impl FnOnce() -> String,
        call: impl FnOnce(&'static Script) -> Cmd,
    ) -> Cmd {
        let entry = &**self.key().text();
        let load_keys = |command: &mut Cmd| {
            command.write_arg_fmt(keyspace.load(self.key()));
            command.write_arg_fmt(keyspace.load_queue(self.key()));
        };
        let mut command;
        match self {
            Self::Read { judge, .. } => {
                if *judge {
                    command = call(Script::cache_read());
                    command.arg(keys.clone().count());
                } else {
                    command = redis::cmd("MGET");
                }
                for key in keys {
                    command.arg(&**key.text());
                }
            }
            Self::Store { lock, token, draft } => {
                command = call(Script::cache_store());
                load_keys(command.arg(4));
                command.arg(counter()).arg(entry);
                command.write_arg_fmt(GrantText(*token, OwnerText { keyspace, id, lock }));
                draft.encode(&mut command, keyspace);
            }
            Self::Put { key, draft, resent } => {
                command = call(Script::cache_put());
                load_keys(command.arg(4));
                command.arg(entry).arg(keyspace.receipt(key, id));
                draft.encode(command.arg(resent), keyspace);
            }
            Self::Evict { entry: seen, .. } => {
                command = call(Script::cache_evict());
                command.arg(1).arg(entry).arg(&*seen.text);
            }
        }
        command
    }

    pub(super) fn decode(&self, value: &Value) -> Result<Response, RequestError> {
        match (self, value) {
            (Self::Read { .. }, Value::Nil) => Ok(Response::Entry(None)),
            (Self::Read { judge, .. }, Value::BulkString(text)) => Ok(Response::Entry(Some(
                CacheEntry::new(text, judge.then_some(false)),
            ))),
            (Self::Read { .. }, _) => Response::fresh_entry(value),
            _ => Response::found(value),
        }
    }
}

impl NewEntry {
    fn encode(&self, command: &mut Cmd, keyspace: &Keyspace) {
        let content = match &self.value {
            Some(value) => &[PRESENT, value].concat(),
            None => ABSENT,
        };
        command.arg(content);
        for time in [self.fresh_for, self.stale_for] {
            command.arg(time.as_micros().div_ceil(1000) as u64);
        }
        command.arg(keyspace.inboxes());
    }
}
