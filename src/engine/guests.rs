//! Which claims have moved into another's entry, for [local turns](super::turns).

use foldhash::HashMap;

use crate::protocol::Id;

#[derive(Default)]
#[cfg_attr(test, derive(Debug))]
pub(super) struct Guests {
    entries: HashMap<Id, Id>,
    by_entry: HashMap<Id, Id>,
}

impl Guests {
    /// The entry that a claim's commands are for, unless another has taken it over.
    pub(super) fn entry_of(&self, claim: Id) -> Option<Id> {
        let own = || (!self.by_entry.contains_key(&claim)).then_some(claim);
        self.entries.get(&claim).copied().or_else(own)
    }

    pub(super) fn move_in(&mut self, claim: Id, entry: Id) {
        self.forget(entry);
        self.entries.insert(claim, entry);
        self.by_entry.insert(entry, claim);
    }

    pub(super) fn forget(&mut self, entry: Id) {
        if let Some(guest) = self.by_entry.remove(&entry) {
            self.entries.remove(&guest);
        }
    }

    #[cfg(test)]
    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.by_entry.is_empty()
    }
}
