//! The requests of one priority, oldest first unless their senders are giving up.
//!
//! Under a flood, the oldest request is the one whose sender is about to give up. Sending it costs
//! the server the request and its undoing, and serves nobody. So while senders give up on requests
//! that are still here, most of each write goes to the newest.
//!
//! 1. No request overtakes an older one for the same key.
//! 2. The oldest always have a share, and a larger one if they have outlasted those who gave up. So
//!    nothing starves.

use std::ops::Bound::{Excluded, Unbounded};
use std::time::Duration;

use super::heads::Heads;
use super::queued::{Load, QueuedRequest, Requests};
use super::sizes::ReplySizes;
use crate::protocol::RequestTag;
use crate::time::Time;

/// The most requests in one write, and so in one script call.
pub(super) const MAX_PER_WRITE: usize = 64;
/// The most queued requests that one step of any other work looks at.
pub(in crate::net) const STEP: usize = 1024;
/// The oldest get one turn in this many.
const OLDEST_EVERY: u32 = 16;
/// The same once they have waited half as long again as the last sender that gave up.
const PATIENT_EVERY: u32 = 2;
/// A flood is over when nobody has given up for this long.
const CALM_AFTER: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct RequestQueue {
    pub(super) requests: Requests,
    load: Load,
    uploads: usize,
    /// The `due` of the last request given up since the last write.
    given_up: Option<Time>,
    flood: Option<Flood>,
}

#[derive(Default)]
struct Flood {
    /// Has the requests up to `indexed`. It catches up with the rest in steps.
    heads: Heads,
    indexed: Option<RequestTag>,
    /// How long the last sender that gave up had waited.
    patience: Duration,
    ends: Time,
    turn: u32,
}

impl RequestQueue {
    pub(super) fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    pub(super) fn load(&self) -> Load {
        self.load
    }

    pub(super) fn uploads(&self) -> usize {
        self.uploads
    }

    pub(super) fn ends(&self) -> Option<(&QueuedRequest, &QueuedRequest)> {
        (self.requests.values().next()).zip(self.requests.values().next_back())
    }

    pub(super) fn insert(&mut self, queued: QueuedRequest) {
        let tag = queued.request.tag;
        self.load = self.load + queued.load();
        self.uploads += queued.payload.bytes;
        if let Some(flood) = self.flood.as_mut().filter(|it| Some(tag) <= it.indexed) {
            flood.heads.insert(&queued.request);
        }
        // Requests that belong to nobody share a tag.
        if let Some(replaced) = self.requests.insert(tag, queued) {
            self.uncount(&replaced);
        }
    }

    pub(super) fn remove(&mut self, tag: RequestTag) -> Option<QueuedRequest> {
        let queued = self.requests.remove(&tag)?;
        self.uncount(&queued);
        if let Some(flood) = &mut self.flood {
            flood.heads.remove(&queued.request);
        }
        Some(queued)
    }

    fn uncount(&mut self, queued: &QueuedRequest) {
        self.load = self.load - queued.load();
        self.uploads -= queued.payload.bytes;
    }

    pub(super) fn note_given_up(&mut self, tag: RequestTag) {
        self.given_up = (!self.is_empty()).then_some(tag.due);
    }

    pub(super) fn flood_patience(&self, now: Time) -> Option<Duration> {
        let flood = self.flood.as_ref().filter(|flood| now <= flood.ends)?;
        Some(flood.patience)
    }

    /// Filters a step's worth of those `after` this one, and says where to go on if there are more.
    pub(super) fn retain_some(
        &mut self,
        after: Option<RequestTag>,
        mut keep: impl FnMut(&QueuedRequest) -> bool,
    ) -> Option<RequestTag> {
        let (mut last, mut dropped) = (None, Vec::new());
        for (index, (&tag, queued)) in step_after(&self.requests, after).enumerate() {
            last = (index + 1 == STEP).then_some(tag);
            dropped.extend((!keep(queued)).then_some(tag));
        }
        dropped.into_iter().for_each(|tag| _ = self.remove(tag));
        last
    }

    /// Takes one request, and more until they fill the `room` or a write.
    pub(super) fn take(&mut self, room: usize, sizes: &ReplySizes, now: Time) -> Requests {
        self.watch_for_flood(now);
        let mut taken = Load::default();
        let mut fits = |queued: &QueuedRequest| {
            let fits = taken.requests < MAX_PER_WRITE && taken.bytes < room;
            (taken.requests, taken.bytes) = (
                taken.requests + 1,
                taken.bytes + sizes.expected(queued.payload),
            );
            fits
        };
        let mut write = Requests::new();
        if self.flood.is_some() {
            while let Some(tag) = self
                .next_in_flood(now)
                .filter(|tag| fits(&self.requests[tag]))
            {
                write.extend(self.remove(tag).map(|queued| (tag, queued)));
                self.flood
                    .iter_mut()
                    .for_each(|it| it.turn = it.turn.wrapping_add(1));
            }
        } else {
            // Splitting moves fewer bytes than taking them one by one.
            let first_left = self.requests.iter().find(|(_, queued)| !fits(queued));
            let later = (first_left.map(|(&tag, _)| tag)).map(|tag| self.requests.split_off(&tag));
            write = std::mem::replace(&mut self.requests, later.unwrap_or_default());
            write.values().for_each(|queued| self.uncount(queued));
        }
        // Replies may have said more about its size since it was queued.
        for queued in write.values_mut() {
            queued.expected_bytes = sizes.expected(queued.payload);
        }
        write
    }

    fn watch_for_flood(&mut self, now: Time) {
        if let Some(due) = self.given_up.take() {
            let flood = self.flood.get_or_insert_default();
            (flood.patience, flood.ends) = (now.since(due), now + CALM_AFTER);
        }
        self.flood.take_if(|flood| now > flood.ends);
        if let Some(flood) = &mut self.flood {
            for (&tag, queued) in step_after(&self.requests, flood.indexed) {
                flood.heads.insert(&queued.request);
                flood.indexed = Some(tag);
            }
        }
    }

    fn next_in_flood(&self, now: Time) -> Option<RequestTag> {
        let (flood, &oldest) = (self.flood.as_ref()?, self.requests.keys().next()?);
        let is_patient = now > oldest.due + flood.patience + flood.patience / 2;
        let every = if is_patient {
            PATIENT_EVERY
        } else {
            OLDEST_EVERY
        };
        let newest = flood.heads.newest().filter(|_| flood.turn % every != 0);
        newest.or(Some(oldest))
    }
}

fn step_after(
    requests: &Requests,
    after: Option<RequestTag>,
) -> impl Iterator<Item = (&RequestTag, &QueuedRequest)> {
    requests
        .range((after.map_or(Unbounded, Excluded), Unbounded))
        .take(STEP)
}
