//! Keeps a small write of a key from overtaking a large one on the other lane.
//!
//! A caller that gives up on an insert may invalidate the entry next. If the insert then arrived
//! last, it would bring back what the caller has been told is gone.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;

use crate::net::backlog::QueuedRequest;
use crate::protocol::{Id, Key};

#[derive(Default)]
pub(super) struct WriteOrder {
    /// The key of each write that the bulk lane has, or that is held back.
    keys: HashMap<Id, Arc<str>>,
    /// The same by key, in the order of their calls.
    lines: BTreeSet<(Arc<str>, Id)>,
    held_back: BTreeMap<Id, QueuedRequest>,
}

impl WriteOrder {
    pub(super) fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    pub(super) fn begin(&mut self, key: &Key, id: Id) {
        self.keys.insert(id, key.text().clone());
        self.lines.insert((key.text().clone(), id));
    }

    /// Gives a small write back, unless it has to wait.
    pub(super) fn admit(&mut self, key: &Key, queued: QueuedRequest) -> Option<QueuedRequest> {
        let id = queued.request.tag.id;
        if self.first_of(key.text()).is_none_or(|first| id < first) {
            return Some(queued);
        }
        self.begin(key, id);
        self.held_back.insert(id, queued);
        None
    }

    /// Forgets a write that has left the link, and passes on those that waited only for it.
    pub(super) fn end(&mut self, id: Id, mut pass_on: impl FnMut(QueuedRequest)) {
        let Some(key) = self.keys.remove(&id) else {
            return;
        };
        self.lines.remove(&(key.clone(), id));
        self.held_back.remove(&id);
        while let Some(next) = self.first_of(&key)
            && let Some(queued) = self.held_back.remove(&next)
        {
            self.keys.remove(&next);
            self.lines.remove(&(key.clone(), next));
            pass_on(queued);
        }
    }

    pub(super) fn is_held_back(&self, id: Id) -> bool {
        self.held_back.contains_key(&id)
    }

    pub(super) fn held_back(&self) -> impl Iterator<Item = &QueuedRequest> {
        self.held_back.values()
    }

    fn first_of(&self, key: &Arc<str>) -> Option<Id> {
        let (found, id) = self.lines.range((key.clone(), 0)..).next()?;
        (found == key).then_some(*id)
    }
}
