//! What a link offers a deployment that has several, or may leave it for another.

use std::time::Duration;

use redis::ConnectionAddr;

use super::{Link, failure};
use crate::Error;
use crate::net::backlog::QueuedRequest;
use crate::net::endpoint::ExpectedRole;
use crate::net::{Event, Request};
use crate::protocol::Redirect;

/// Nodes that are handing a slot over may point at each other for a moment.
const MAX_DETOURS: u8 = 4;

/// A request that did not run, on its way to the node of the cluster that it was pointed to.
pub(in crate::net) struct Redirected {
    pub(in crate::net) to: ConnectionAddr,
    queued: QueuedRequest,
}

impl Redirected {
    /// The slot, if it has changed hands for good.
    pub(in crate::net) fn moved_slot(&self) -> Option<u16> {
        let key = self.queued.request.op.key();
        key.filter(|_| !self.queued.asking).map(|key| key.slot())
    }

    pub(in crate::net) fn timeout(&self) -> Duration {
        self.queued.request.timeout
    }
}

impl Link {
    /// Whether there has been trouble since the last good reply.
    pub(in crate::net) fn is_unhealthy(&self) -> bool {
        self.is_unhealthy
    }

    /// If there has been trouble since the last call, the patience of the requests that had it.
    pub(in crate::net) fn take_complaint(&mut self) -> Option<Duration> {
        self.complaint.take()
    }

    /// The requests that its server has pointed elsewhere, for the caller to take.
    pub(in crate::net) fn detours(&mut self) -> &mut Vec<Redirected> {
        &mut self.detours
    }

    pub(in crate::net) fn take_over(&mut self, redirected: Redirected) {
        self.queue(redirected.queued);
    }

    /// Gives back the `chosen` requests that have not been sent.
    pub(in crate::net) fn recall(
        &mut self,
        chosen: impl Fn(&Request) -> bool,
        into: &mut Vec<Request>,
    ) {
        self.backlog.retain(|QueuedRequest { request, .. }| {
            into.extend(chosen(request).then(|| request.clone()));
            !chosen(request)
        });
    }

    /// Fails the requests in flight, which may have run, and gives back the others.
    pub(in crate::net) fn leave(mut self, error: &Error, events: &mut Vec<Event>) -> Vec<Request> {
        self.hang_up(error, events);
        let mut queued = Vec::new();
        self.recall(|_| true, &mut queued);
        queued
    }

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
            if queued.detours == MAX_DETOURS {
                let error = Error::unavailable("the cluster's nodes disagree on who has the key");
                events.push(failure(&queued, &error, true));
                continue;
            }
            let queued = QueuedRequest {
                alone: to.is_ask,
                asking: to.is_ask,
                detours: queued.detours + 1,
                ..queued
            };
            let to = self.endpoint.neighbour(&to.host, to.port);
            self.detours.push(Redirected { to, queued });
        }
    }
}
