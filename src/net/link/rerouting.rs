//! What a link offers a deployment that has several, or may leave it for another.

use super::Link;
use super::lane::{Lane, failure};
use crate::error::Error;
use crate::net::backlog::QueuedRequest;
use crate::net::endpoint::ExpectedRole;
use crate::protocol::{Event, Redirect, Request};

/// Nodes that are handing a slot over may point at each other for a moment.
const MAX_REDIRECTS: u8 = 4;

impl Link {
    /// Gives back the `chosen` requests that have not been sent.
    pub(in crate::net) fn take_unsent(
        &mut self,
        chosen: impl Fn(&Request) -> bool,
        into: &mut Vec<Request>,
    ) {
        // Large writes first, so that the small ones find them ahead wherever they go.
        let earlier = into.len();
        self.bulk.backlog.take_all(&chosen, into);
        let held_back = self.write_order.held_back().map(|queued| &queued.request);
        into.extend(held_back.filter(|request| chosen(request)).cloned());
        // In reverse, so that none is passed on to the control lane and taken again there.
        for request in into[earlier..].iter().rev() {
            self.forget(request.tag.id);
        }
        self.control.backlog.take_all(&chosen, into);
    }

    /// Fails the requests in flight, which may have run, and gives back the others.
    pub(in crate::net) fn close(mut self, error: &Error, events: &mut Vec<Event>) -> Vec<Request> {
        self.control.disconnect(error, events);
        self.bulk.disconnect(error, events);
        let mut queued = Vec::new();
        self.take_unsent(|_| true, &mut queued);
        queued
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
                events.push(failure(&queued, &error, true));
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
