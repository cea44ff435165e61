//! Decides which requests go out next, and which share a command.
//!
//! Each priority has a queue, and may have only so many requests at the server. So an urgent request
//! never finds a long line in front of it there.

use std::collections::BTreeMap;

use crate::protocol::{Key, Priority, Request, RequestTag};

/// The most requests in one write, and so in one script call.
const MAX_PER_WRITE: usize = 128;
/// The most requests of each priority at the server.
const WINDOWS: [usize; 3] = [2048, 1024, 1024];

pub(super) struct QueuedRequest {
    pub(super) request: Request,
    /// How many attempts to connect began before it was queued, and so say nothing to it.
    pub(super) attempts_before: u64,
    /// A batch that it was in was rejected, perhaps for another's key.
    pub(super) alone: bool,
    /// The server did not know its script by the hash.
    pub(super) with_source: bool,
    /// It was sent here by an `ASK`.
    pub(super) asking: bool,
    /// How often it has been redirected.
    pub(super) redirects: u8,
}

impl QueuedRequest {
    fn priority(&self) -> usize {
        self.request.op.properties().priority as usize
    }

    fn slot(&self) -> Option<u16> {
        self.request.op.key().map(Key::slot)
    }
}

#[derive(Default)]
pub(super) struct Backlog {
    queues: [BTreeMap<RequestTag, QueuedRequest>; 3],
    at_server: [usize; 3],
}

impl Backlog {
    pub(super) fn is_empty(&self) -> bool {
        self.queues.iter().all(BTreeMap::is_empty)
    }

    pub(super) fn push(&mut self, queued: QueuedRequest) {
        self.queues[queued.priority()].insert(queued.request.tag, queued);
    }

    pub(super) fn withdraw(&mut self, tag: RequestTag) -> bool {
        (self.queues.iter_mut()).any(|queue| queue.remove(&tag).is_some())
    }

    pub(super) fn retain(&mut self, mut keep: impl FnMut(&QueuedRequest) -> bool) {
        for queue in &mut self.queues {
            queue.retain(|_, queued| keep(queued));
        }
    }

    /// Takes the batches of the next write. Each must come back through [`Self::finished`].
    pub(super) fn next_write(&mut self, per_slot: bool) -> Option<Vec<Vec<QueuedRequest>>> {
        let has_room =
            |priority: usize| self.at_server[priority] + MAX_PER_WRITE <= WINDOWS[priority];
        // Low-priority requests lead to more of the highest, so they wait while those are behind.
        let open = if self.queues[0].is_empty() { 3 } else { 2 };
        let mut open = (0..open).filter(|&priority| has_room(priority));
        let priority = open.find(|&priority| !self.queues[priority].is_empty())?;

        let mut batches: Vec<Vec<QueuedRequest>> = Vec::new();
        // Splitting moves fewer bytes than taking them one by one.
        let queue = &mut self.queues[priority];
        let first_left = queue.keys().nth(MAX_PER_WRITE).copied();
        let later = first_left.map(|tag| queue.split_off(&tag));
        let taken = std::mem::replace(queue, later.unwrap_or_default());
        let count = taken.len();
        self.at_server[priority] += count;
        for queued in taken.into_values() {
            let nearby = batches.iter_mut().rev();
            let nearby = nearby.filter(|batch| !per_slot || batch[0].slot() == queued.slot());
            // The lowest priority joins only the latest batch, to keep the order of arrival.
            let is_low = priority == Priority::Low as usize;
            let mut nearby = nearby.take(if is_low { 1 } else { MAX_PER_WRITE });
            let fits = |first: &QueuedRequest| {
                !first.alone && !queued.alone && first.request.op.batches_with(&queued.request.op)
            };
            match nearby.find(|batch| fits(&batch[0])) {
                Some(batch) => batch.push(queued),
                None => {
                    let mut batch = Vec::with_capacity(if batches.is_empty() { count } else { 1 });
                    batch.push(queued);
                    batches.push(batch);
                }
            }
        }
        Some(batches)
    }

    pub(super) fn finished(&mut self, batch: &[QueuedRequest]) {
        self.at_server[batch[0].priority()] -= batch.len();
    }
}
