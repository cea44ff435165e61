//! Decides which requests go out next, and which share a command.
//!
//! Renewals go first, then releases, then everything else. Each of these lanes may have only so
//! many requests at the server, so a renewal never finds a long line in front of it there.

use std::collections::BTreeMap;

use super::{Request, Tag};
use crate::protocol::{Key, Motion, Op, Step};

/// The most requests in one write, and so in one script call.
const FLIGHT: usize = 128;
/// The most requests of each lane at the server.
const WINDOWS: [usize; 3] = [2048, 1024, 1024];

pub(super) struct Parcel {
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

impl Parcel {
    fn lane(&self) -> usize {
        match self.request.op {
            Op::Claim(_, Step::Renew { .. }) => 0,
            Op::Claim(_, Step::Release { .. }) => 1,
            Op::Quorum(_, Motion::Vote { .. }, _) => 2,
            Op::Quorum(_, Motion::Release, _) => 1,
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
    lanes: [BTreeMap<Tag, Parcel>; 3],
    at_server: [usize; 3],
}

impl Backlog {
    pub(super) fn is_empty(&self) -> bool {
        self.lanes.iter().all(BTreeMap::is_empty)
    }

    pub(super) fn push(&mut self, parcel: Parcel) {
        self.lanes[parcel.lane()].insert(parcel.request.tag, parcel);
    }

    pub(super) fn withdraw(&mut self, tag: Tag) -> bool {
        (self.lanes.iter_mut()).any(|lane| lane.remove(&tag).is_some())
    }

    pub(super) fn retain(&mut self, mut keep: impl FnMut(&Parcel) -> bool) {
        for lane in &mut self.lanes {
            lane.retain(|_, parcel| keep(parcel));
        }
    }

    /// Takes the batches of the next write. Each must come back through [`Self::landed`].
    pub(super) fn next_flight(&mut self, per_slot: bool) -> Option<Vec<Vec<Parcel>>> {
        let has_room = |lane: usize| self.at_server[lane] + FLIGHT <= WINDOWS[lane];
        // While renewals are behind, no new lock is taken that would add to them.
        let open = if self.lanes[0].is_empty() { 0..3 } else { 0..2 };
        let mut open = open.filter(|&lane| has_room(lane));
        let lane = open.find(|&lane| !self.lanes[lane].is_empty())?;

        let mut batches: Vec<Vec<Parcel>> = Vec::new();
        // Splitting moves fewer bytes than taking them one by one.
        let queue = &mut self.lanes[lane];
        let later = queue
            .keys()
            .nth(FLIGHT)
            .copied()
            .map(|tag| queue.split_off(&tag));
        let parcels = std::mem::replace(queue, later.unwrap_or_default());
        let count = parcels.len();
        self.at_server[lane] += count;
        for parcel in parcels.into_values() {
            let nearby = batches.iter_mut().rev();
            let nearby = nearby.filter(|batch| !per_slot || batch[0].slot() == parcel.slot());
            // An acquire joins only the latest batch, or it would overtake an earlier arrival.
            let mut nearby = nearby.take(if lane == 2 { 1 } else { FLIGHT });
            let fits = |first: &Parcel| {
                !first.alone && !parcel.alone && first.request.op.batches_with(&parcel.request.op)
            };
            match nearby.find(|batch| fits(&batch[0])) {
                Some(batch) => batch.push(parcel),
                None => {
                    let mut batch = Vec::with_capacity(if batches.is_empty() { count } else { 1 });
                    batch.push(parcel);
                    batches.push(batch);
                }
            }
        }
        Some(batches)
    }

    pub(super) fn landed(&mut self, batch: &[Parcel]) {
        self.at_server[batch[0].lane()] -= batch.len();
    }
}
