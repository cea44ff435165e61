//! What a link offers a deployment that has several, or may leave it for another.

use std::time::Duration;

use redis::ConnectionAddr;

use super::{Link, failure};
use crate::Error;
use crate::protocol::Redirect;
use crate::transport::backlog::Parcel;
use crate::transport::endpoint::Role;
use crate::transport::{Event, Request};

/// Nodes that are handing a slot over may point at each other for a moment.
const MAX_DETOURS: u8 = 4;

/// A request that did not run, on its way to the node of the cluster that it was pointed to.
pub(in crate::transport) struct Detour {
    pub(in crate::transport) to: ConnectionAddr,
    parcel: Parcel,
}

impl Detour {
    /// The slot, if it has changed hands for good.
    pub(in crate::transport) fn moved_slot(&self) -> Option<u16> {
        let key = self.parcel.request.op.key();
        key.filter(|_| !self.parcel.asking).map(|key| key.slot())
    }

    pub(in crate::transport) fn patience(&self) -> Duration {
        self.parcel.request.patience
    }
}

impl Link {
    /// Whether there has been trouble since the last good reply.
    pub(in crate::transport) fn is_ailing(&self) -> bool {
        self.is_ailing
    }

    /// If there has been trouble since the last call, the patience of the requests that had it.
    pub(in crate::transport) fn take_complaint(&mut self) -> Option<Duration> {
        self.complaint.take()
    }

    /// The requests that its server has pointed elsewhere, for the caller to take.
    pub(in crate::transport) fn detours(&mut self) -> &mut Vec<Detour> {
        &mut self.detours
    }

    pub(in crate::transport) fn take_over(&mut self, detour: Detour) {
        self.queue(detour.parcel);
    }

    /// Gives back the `chosen` requests that have not been sent.
    pub(in crate::transport) fn recall(
        &mut self,
        chosen: impl Fn(&Request) -> bool,
        into: &mut Vec<Request>,
    ) {
        self.backlog.retain(|Parcel { request, .. }| {
            into.extend(chosen(request).then(|| request.clone()));
            !chosen(request)
        });
    }

    /// Fails the requests in flight, which may have run, and gives back the others.
    pub(in crate::transport) fn leave(
        mut self,
        error: &Error,
        events: &mut Vec<Event>,
    ) -> Vec<Request> {
        self.hang_up(error, events);
        let mut queued = Vec::new();
        self.recall(|_| true, &mut queued);
        queued
    }

    /// Redis 6.2 says `ASK` to a whole batch when only some of its keys have left. The others would
    /// seem to have vanished on the new node, so such a batch is first sent here again, singly.
    pub(super) fn follows(&self, to: &Redirect, parcels: &[Parcel]) -> bool {
        self.endpoint.role == Role::Shard && (!to.is_ask || parcels.len() == 1)
    }

    pub(super) fn redirect(
        &mut self,
        to: &Redirect,
        parcels: Vec<Parcel>,
        events: &mut Vec<Event>,
    ) {
        for parcel in parcels {
            if parcel.detours == MAX_DETOURS {
                let error = Error::unavailable("the cluster's nodes disagree on who has the key");
                events.push(failure(&parcel, &error, true));
                continue;
            }
            let parcel = Parcel {
                alone: to.is_ask,
                asking: to.is_ask,
                detours: parcel.detours + 1,
                ..parcel
            };
            let to = self.endpoint.neighbour(&to.host, to.port);
            self.detours.push(Detour { to, parcel });
        }
    }
}
