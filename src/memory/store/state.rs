//! Everything that a store remembers.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use super::frame::{Bytes, Frame};

/// Numbers a store's connections.
pub(crate) type SessionId = u64;

pub(super) type Hash = BTreeMap<Bytes, Bytes>;
pub(super) type List = VecDeque<Bytes>;
pub(super) type Set = BTreeSet<Bytes>;

/// Scores are the bits of floats, rearranged so that they sort as the floats do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct SortedSet {
    pub(super) scores: BTreeMap<Bytes, i64>,
    pub(super) order: BTreeSet<(i64, Bytes)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Stored {
    String(Bytes),
    Hash(Hash),
    List(List),
    Set(Set),
    SortedSet(SortedSet),
}

/// What a key of one type holds.
pub(super) trait Typed: Default {
    fn of(stored: &mut Stored) -> Option<&mut Self>;
    fn into_stored(self) -> Stored;
}

macro_rules! typed {
    ($($type:ty => $variant:ident),*) => {$(
        impl Typed for $type {
            fn of(stored: &mut Stored) -> Option<&mut Self> {
                match stored {
                    Stored::$variant(it) => Some(it),
                    _ => None,
                }
            }

            fn into_stored(self) -> Stored {
                Stored::$variant(self)
            }
        }
    )*};
}
typed!(Bytes => String, Hash => Hash, List => List, Set => Set, SortedSet => SortedSet);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Store {
    pub(super) keys: BTreeMap<Bytes, Stored>,
    /// In Unix ms. A key lives through that millisecond.
    expiries: BTreeMap<Bytes, i64>,
    by_expiry: BTreeSet<(i64, Bytes)>,
    /// Unix time.
    pub(super) now: Duration,
    pub(super) started: Option<Duration>,
    /// Tells this process of the server from others.
    pub(crate) run_id: u64,
    pub(super) subscriptions: BTreeSet<(Bytes, SessionId)>,
    pub(super) resp3: BTreeSet<SessionId>,
    pub(super) messages: Vec<(SessionId, Frame)>,
}

impl Store {
    /// Moves the clock on to this Unix time, and removes the keys that have expired.
    pub(crate) fn advance(&mut self, now: Duration) {
        self.now = self.now.max(now);
        self.started.get_or_insert(self.now);
        while let Some((_, key)) = self.by_expiry.first().filter(|it| it.0 < self.now_ms()) {
            self.remove(&key.clone());
        }
    }

    #[cfg(test)]
    pub(crate) fn set_clock_back(&mut self, step: Duration) {
        self.now -= step;
    }

    pub(crate) fn restart_empty(&mut self) {
        *self = Self {
            now: self.now,
            run_id: self.run_id + 1,
            ..Self::default()
        };
    }

    pub(crate) fn disconnect(&mut self, session: SessionId) {
        self.subscriptions.retain(|it| it.1 != session);
        self.resp3.remove(&session);
    }

    /// What has been published since the last call, and to whom.
    pub(crate) fn take_messages(&mut self) -> Vec<(SessionId, Frame)> {
        std::mem::take(&mut self.messages)
    }

    pub(super) fn now_ms(&self) -> i64 {
        self.now.as_millis() as i64
    }

    pub(super) fn get<T: Typed>(&mut self, key: &[u8]) -> Result<Option<&mut T>, String> {
        let wrong = || "WRONGTYPE Operation against a key holding the wrong kind of value".into();
        let stored = self.keys.get_mut(key);
        stored.map(|it| T::of(it).ok_or_else(wrong)).transpose()
    }

    /// Lets `work` use a collection. A missing key is an empty one, and an empty one is removed.
    pub(super) fn with<T: Typed + PartialEq, R>(
        &mut self,
        key: &[u8],
        work: impl FnOnce(&mut T) -> Result<R, String>,
    ) -> Result<R, String> {
        let mut value = self.get(key)?.map(std::mem::take).unwrap_or_default();
        let result = work(&mut value);
        match value == T::default() {
            true => _ = self.remove(key),
            false => _ = self.keys.insert(key.to_vec(), value.into_stored()),
        }
        result
    }

    pub(super) fn remove(&mut self, key: &[u8]) -> bool {
        self.set_expiry(key, None);
        self.keys.remove(key).is_some()
    }

    pub(super) fn expiry(&self, key: &[u8]) -> Option<i64> {
        self.expiries.get(key).copied()
    }

    pub(super) fn set_expiry(&mut self, key: &[u8], expiry: Option<i64>) {
        if let Some((key, old)) = self.expiries.remove_entry(key) {
            self.by_expiry.remove(&(old, key));
        }
        if let Some(expiry) = expiry {
            self.expiries.insert(key.to_vec(), expiry);
            self.by_expiry.insert((expiry, key.to_vec()));
        }
    }
}
