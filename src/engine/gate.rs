//! Holds a new claim back until this client's earlier releases of that key are over.
//!
//! Retries reorder requests, so without this a `try_lock` could find in its way the very guard that
//! its caller has just dropped.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;

use crate::protocol::{Id, Key};

#[derive(Clone, Copy, PartialEq, Eq)]
enum GateEntry {
    Releasing(Id),
    New(Id),
}

/// Each line starts with a `Releasing`, and none is empty.
#[derive(Default)]
pub(super) struct Gate(HashMap<Arc<str>, VecDeque<GateEntry>>);

impl Gate {
    /// Whether a new claim may start now. If not, [`Self::remove`] will hand it back.
    pub(super) fn admit(&mut self, key: &Key, id: Id) -> bool {
        let line = self.0.get_mut(key.text());
        line.map(|it| it.push_back(GateEntry::New(id))).is_none()
    }

    pub(super) fn close(&mut self, key: &Key, id: Id) {
        let line = self.0.entry(key.text().clone()).or_default();
        line.push_back(GateEntry::Releasing(id));
    }

    /// Forgets a claim that is done, and gives those that it was the last to hold back.
    pub(super) fn remove(&mut self, key: &Key, id: Id) -> Vec<Id> {
        let mut admitted = Vec::new();
        let Some(line) = self.0.get_mut(key.text()) else {
            return admitted;
        };
        let own = [GateEntry::Releasing(id), GateEntry::New(id)];
        if let Some(index) = line.iter().position(|entry| own.contains(entry)) {
            line.remove(index);
        }
        while let Some(&GateEntry::New(id)) = line.front() {
            admitted.push(id);
            line.pop_front();
        }
        if line.is_empty() {
            self.0.remove(key.text());
        }
        admitted
    }
}
