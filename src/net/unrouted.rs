//! The requests that a router has not given to a link.
//!
//! When the routes change, whole queues are taken from the links at once, and routed afresh a step at
//! a time. So a long queue for one shard does not keep the thread from another's renewals.

use std::collections::VecDeque;

use super::backlog::{QueuedRequest, Requests};
use crate::protocol::RequestTag;

#[derive(Default)]
pub(super) struct Unrouted {
    /// Their slots have no known primary.
    stranded: Requests,
    /// To be routed afresh, from the front. None is empty.
    displaced: VecDeque<Requests>,
}

impl Unrouted {
    pub(super) fn strand(&mut self, queued: QueuedRequest) {
        self.stranded.insert(queued.request.tag, queued);
    }

    /// Has the stranded requests routed afresh.
    pub(super) fn retry(&mut self) {
        let stranded = std::mem::take(&mut self.stranded);
        self.displace([stranded]);
    }

    /// They go before those of their priority that are still displaced, which came later.
    pub(super) fn displace(&mut self, queues: impl IntoIterator<Item = Requests>) {
        let mut queues = Vec::from_iter(queues.into_iter().filter(|it| !it.is_empty()));
        queues.extend(self.displaced.drain(..));
        queues.sort_by_key(|queue| queue.values().next().map(QueuedRequest::priority));
        self.displaced = queues.into();
    }

    /// Puts a request behind all that are displaced, or gives it back if there are none.
    pub(super) fn follow_displaced(&mut self, queued: QueuedRequest) -> Option<QueuedRequest> {
        let Some(last) = self.displaced.back_mut() else {
            return Some(queued);
        };
        last.insert(queued.request.tag, queued);
        None
    }

    pub(super) fn is_empty(&self) -> bool {
        self.stranded.is_empty() && self.displaced.is_empty()
    }

    pub(super) fn has_displaced(&self) -> bool {
        !self.displaced.is_empty()
    }

    pub(super) fn next_displaced(&mut self) -> Option<QueuedRequest> {
        let queue = self.displaced.front_mut()?;
        let (_, queued) = queue.pop_first()?;
        if queue.is_empty() {
            self.displaced.pop_front();
        }
        Some(queued)
    }

    pub(super) fn withdraw(&mut self, tag: RequestTag) -> bool {
        let remove = |queue: &mut Requests| queue.remove(&tag).is_some();
        let was_here = remove(&mut self.stranded) || self.displaced.iter_mut().any(remove);
        self.displaced.retain(|queue| !queue.is_empty());
        was_here
    }
}
