//! What a link offers a deployment that has several, or may leave it for another.

use super::Link;
use super::lane::Lane;
use crate::error::Error;
use crate::net::backlog::{QueuedRequest, Requests};
use crate::net::endpoint::ExpectedRole;
use crate::protocol::{Event, Redirect};

/// Nodes that are handing a slot over may point at each other for a moment.
const MAX_REDIRECTS: u8 = 4;

impl Link {
    /// Gives back the requests that have not been sent, in queues of one priority each. Large writes
    /// come first, so that the small ones find them ahead wherever they go.
    pub(in crate::net) fn take_unsent(&mut self) -> Vec<Requests> {
        let mut queues = Vec::from(self.bulk.backlog.take_all());
        queues.push(std::mem::take(&mut self.write_order).into_held_back());
        queues.extend(self.control.backlog.take_all());
        let in_flight = self.bulk.in_flight.iter().flat_map(|it| &it.batches);
        for QueuedRequest { request, .. } in in_flight.flatten() {
            self.write_order.begin(request);
        }
        queues
    }

    /// Fails the requests in flight, which may have run, and gives back the others.
    pub(in crate::net) fn close(mut self, error: &Error, events: &mut Vec<Event>) -> Vec<Requests> {
        self.control.disconnect(error, events);
        self.bulk.disconnect(error, events);
        self.take_unsent()
    }
}

impl Lane {
    /// Redis 6.2 says `ASK` to a whole batch when only some of its keys have left. The others would
    /// seem to have vanished on the new node, so such a batch is first sent here again, singly.
    pub(super) fn follows(&self, to: &Redirect, batch: &[QueuedRequest]) -> bool {
        self.endpoint.role == ExpectedRole::Shard && (!to.is_ask || batch.len() == 1)
    }

    pub(super) fn redirect(
        &mut self,
        to: &Redirect,
        batch: Vec<QueuedRequest>,
        events: &mut Vec<Event>,
    ) {
        for queued in batch {
            if queued.redirects == MAX_REDIRECTS {
                let error = Error::unavailable("the cluster's nodes disagree on who has the key");
                events.push(queued.failure(&error, true));
                continue;
            }
            let queued = QueuedRequest {
                alone: to.is_ask,
                asking: to.is_ask,
                redirects: queued.redirects + 1,
                ..queued
            };
            let to = self.endpoint.neighbour(&to.host, to.port);
            self.redirects.push((to, queued));
        }
    }
}
