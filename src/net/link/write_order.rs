//! Keeps a small write of a key from overtaking a large one on the other lane.
//!
//! A caller that gives up on an insert may invalidate the entry next. If the insert then arrived
//! last, it would bring back what the caller has been told is gone.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;

use crate::net::backlog::{QueuedRequest, Requests};
use crate::protocol::{Id, Key, Replay, Request};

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

    /// Takes note of a request that the bulk lane has.
    pub(super) fn begin(&mut self, request: &Request) {
        if let Some(key) = written_key(request) {
            self.keys.insert(request.tag.id, key.clone());
            self.lines.insert((key.clone(), request.tag.id));
        }
    }

    /// Gives a request for the control lane back, unless it has to wait.
    pub(super) fn admit(&mut self, queued: QueuedRequest) -> Option<QueuedRequest> {
        let id = queued.request.tag.id;
        let first = written_key(&queued.request).and_then(|key| self.first_of(key));
        if first.is_none_or(|first| id < first) {
            return Some(queued);
        }
        self.begin(&queued.request);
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

    pub(super) fn into_held_back(self) -> Requests {
        let requests = self.held_back.into_values();
        requests.map(|it| (it.request.tag, it)).collect()
    }

    fn first_of(&self, key: &Arc<str>) -> Option<Id> {
        let (found, id) = self.lines.range((key.clone(), 0)..).next()?;
        (found == key).then_some(*id)
    }
}

fn written_key(request: &Request) -> Option<&Arc<str>> {
    let is_write = request.op.properties().replay == Replay::WithReceipt;
    request.op.key().filter(|_| is_write).map(Key::text)
}
