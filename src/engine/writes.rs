//! Keeps the retry of an insert from bringing back an entry that has been invalidated since.
//!
//! The network keeps the order of the requests that it has, but a retry is a new request.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::HashMap;

use crate::protocol::{Id, Op};

/// By the key of each entry that has inserts under way.
#[derive(Default)]
#[cfg_attr(test, derive(Debug))]
pub(super) struct OpenInserts(HashMap<Arc<str>, EntryWrites>);

#[derive(Default)]
#[cfg_attr(test, derive(Debug))]
struct EntryWrites {
    inserts: usize,
    last_invalidation: Id,
}

impl OpenInserts {
    pub(super) fn begin(&mut self, id: Id, op: &Op) {
        match written(op) {
            Some((key, true)) => self.0.entry(key.clone()).or_default().inserts += 1,
            Some((key, false)) => {
                if let Some(writes) = self.0.get_mut(key) {
                    writes.last_invalidation = writes.last_invalidation.max(id);
                }
            }
            None => {}
        }
    }

    /// Turns an insert that has been invalidated into a removal. That still leaves the receipt which
    /// voids a late first copy.
    pub(super) fn prepare_retry(&mut self, id: Id, op: &mut Op) {
        if matches!(written(op), Some((key, true)) if self.0[key].last_invalidation > id) {
            self.end(op);
            if let Op::CachePut(_, entry) = op {
                *entry = Default::default();
            }
        }
    }

    pub(super) fn end(&mut self, op: &Op) {
        if let Some((key, true)) = written(op)
            && let Entry::Occupied(mut writes) = self.0.entry(key.clone())
        {
            writes.get_mut().inserts -= 1;
            if writes.get().inserts == 0 {
                writes.remove();
            }
        }
    }

    #[cfg(test)]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// The entry that it writes, and whether it is an insert.
fn written(op: &Op) -> Option<(&Arc<str>, bool)> {
    match op {
        Op::CachePut(_, entry) => Some((op.key()?.text(), entry.value.is_some())),
        _ => None,
    }
}
