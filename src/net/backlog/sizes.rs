//! Guesses the size of a reply before its request is sent.

use foldhash::HashMap;

use crate::protocol::{CacheId, Payload};

/// Large, so that the first reads of a cache go one by one.
const UNKNOWN: usize = 1 << 20;

/// A moving average for each cache.
#[derive(Default)]
pub(super) struct EntrySizes(HashMap<CacheId, usize>);

impl EntrySizes {
    pub(super) fn expected(&self, payload: Payload) -> usize {
        let of = |cache| self.0.get(&cache).copied().unwrap_or(UNKNOWN);
        payload.bytes + payload.reads.map_or(0, of)
    }

    pub(super) fn note(&mut self, cache: CacheId, bytes: usize) {
        let average = self.0.entry(cache).or_insert(bytes);
        *average = (*average * 7 + bytes) / 8;
    }
}
