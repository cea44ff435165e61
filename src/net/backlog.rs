//! Decides which requests go out next, and which share a command.
//!
//! Renewals go first, then releases, then everything else. Each of these lanes may have only so
//! many requests at the server, so a renewal never finds a long line in front of it there.

use std::collections::BTreeMap;

use super::{Request, RequestTag};
use crate::protocol::{ClaimOp, Key, Op, QuorumOp};

/// The most requests in one write, and so in one script call.
const FLIGHT: usize = 128;
/// The most requests of each lane at the server.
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
    pub(super) detours: u8,
}

impl QueuedRequest {
    fn lane(&self) -> usize {
        match self.request.op {
            Op::Claim(_, ClaimOp::Renew { .. }) => 0,
            Op::Claim(_, ClaimOp::Release { .. }) => 1,
            Op::Quorum(_, QuorumOp::Vote { .. }, _) => 2,
            Op::Quorum(_, QuorumOp::Release, _) => 1,
            Op::Quorum(..) => 0,
            _ => 2,
        }
    }

    fn slot(&self) -> Option<u16> {
        self.request.op.key().map(Key::slot)
    }
}

#[derive(Default)]
pub(super) struct Backlog {
    lanes: [BTreeMap<RequestTag, QueuedRequest>; 3],
    at_server: [usize; 3],
}

impl Backlog {
    pub(super) fn is_empty(&self) -> bool {
        self.lanes.iter().all(BTreeMap::is_empty)
    }

    pub(super) fn push(&mut self, queued: QueuedRequest) {
        self.lanes[queued.lane()].insert(queued.request.tag, queued);
    }

    pub(super) fn withdraw(&mut self, tag: RequestTag) -> bool {
        (self.lanes.iter_mut()).any(|lane| lane.remove(&tag).is_some())
    }

    pub(super) fn retain(&mut self, mut keep: impl FnMut(&QueuedRequest) -> bool) {
        for lane in &mut self.lanes {
            lane.retain(|_, queued| keep(queued));
        }
    }

    /// Takes the batches of the next write. Each must come back through [`Self::landed`].
    pub(super) fn next_flight(&mut self, per_slot: bool) -> Option<Vec<Vec<QueuedRequest>>> {
        let has_room = |lane: usize| self.at_server[lane] + FLIGHT <= WINDOWS[lane];
        // While renewals are behind, no new lock is taken that would add to them.
        let open = if self.lanes[0].is_empty() { 0..3 } else { 0..2 };
        let mut open = open.filter(|&lane| has_room(lane));
        let lane = open.find(|&lane| !self.lanes[lane].is_empty())?;

        let mut batches: Vec<Vec<QueuedRequest>> = Vec::new();
        // Splitting moves fewer bytes than taking them one by one.
        let queue = &mut self.lanes[lane];
        let later = queue
            .keys()
            .nth(FLIGHT)
            .copied()
            .map(|tag| queue.split_off(&tag));
        let batch = std::mem::replace(queue, later.unwrap_or_default());
        let count = batch.len();
        self.at_server[lane] += count;
        for queued in batch.into_values() {
            let nearby = batches.iter_mut().rev();
            let nearby = nearby.filter(|batch| !per_slot || batch[0].slot() == queued.slot());
            // An acquire joins only the latest batch, or it would overtake an earlier arrival.
            let mut nearby = nearby.take(if lane == 2 { 1 } else { FLIGHT });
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

    pub(super) fn landed(&mut self, batch: &[QueuedRequest]) {
        self.at_server[batch[0].lane()] -= batch.len();
    }
}
