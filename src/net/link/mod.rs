//! The two command connections to one server. Each is opened when a request first needs it.
//!
//! 1. Every request ends in one outcome: a reply, or a failure that says whether it may have run.
//! 2. A request is sent again here only if the server said that it did not run.
//! 3. Whatever may be large takes the bulk lane, so nothing on the control lane waits behind it.
//!    Between the lanes, only the writes of one cache entry keep their order. A claim needs none,
//!    having one request out at a time.
//! 4. If the two connections lead to different servers, the older goes. Otherwise one server would
//!    serve the reads, and the other get the invalidations.

mod admission;
mod lane;
mod outage;
mod replies;
mod rerouting;
mod window;
mod write_order;

use std::sync::Arc;
use std::task::Context;
use std::time::Duration;

use self::lane::Lane;
use self::write_order::WriteOrder;
use super::backlog::QueuedRequest;
use super::endpoint::Endpoint;
use crate::error::Error;
use crate::protocol::{Event, Id, Keyspace, Request, RequestTag, Traffic};
use crate::runtime::Transport;
use crate::time::Time;

pub(super) struct Link {
    pub(super) endpoint: Endpoint,
    control: Lane,
    bulk: Lane,
    write_order: WriteOrder,
    /// How often the server has been reached: for the first time, and again after trouble.
    pub(super) generation: u64,
    /// There has been trouble since the last good reply.
    pub(super) is_unhealthy: bool,
    /// The timeout of the requests that have had trouble since this was last taken.
    pub(super) rediscovery_timeout: Option<Duration>,
    /// Requests that did not run, and the nodes of the cluster that they were pointed to.
    pub(super) redirects: Vec<(redis::ConnectionAddr, QueuedRequest)>,
    must_reconnect: bool,
}

impl Link {
    pub(super) fn new(endpoint: Endpoint, keyspace: Arc<Keyspace>) -> Self {
        Self {
            control: Lane::new(Traffic::Control, endpoint.clone(), keyspace.clone()),
            bulk: Lane::new(Traffic::Bulk, endpoint.clone(), keyspace),
            write_order: WriteOrder::default(),
            generation: 0,
            is_unhealthy: false,
            rediscovery_timeout: None,
            redirects: Vec::new(),
            must_reconnect: false,
            endpoint,
        }
    }

    pub(super) fn queue(&mut self, queued: QueuedRequest) {
        if queued.request.op.properties().traffic == Traffic::Bulk {
            self.write_order.begin(&queued.request);
            self.bulk.queue(queued);
        } else if let Some(queued) = self.write_order.admit(queued) {
            self.control.queue(queued);
        }
    }

    /// Takes note that a request is no longer in this link.
    fn forget(&mut self, id: Id) {
        self.write_order.end(id, |queued| {
            self.control.queue(queued);
            self.control.next_wake = Time::ZERO;
        });
    }

    fn forget_ended(&mut self, events: &[Event]) {
        if !self.write_order.is_empty() {
            let answered = events.iter().filter_map(|event| match event {
                Event::Outcome(id, _) => Some(*id),
                _ => None,
            });
            let redirected = self.bulk.redirects.iter().map(|it| it.1.request.tag.id);
            for id in Vec::from_iter(answered.chain(redirected)) {
                self.forget(id);
            }
        }
    }

    /// Whether both connections lead to one process, if that is known.
    fn is_one_server(&self) -> Option<bool> {
        let [control, bulk] =
            [&self.control, &self.bulk].map(|lane| lane.connection.as_ref()?.process.as_ref());
        Some(control? == bulk?)
    }

    /// Whether the bulk connection can stay beside a new control connection.
    fn bulk_is_current(&self) -> bool {
        match self.control.generation {
            1 => self.is_one_server() != Some(false),
            // Whatever ended the last one has probably silenced an idle one too.
            _ => self.is_one_server() == Some(true) && !self.bulk.is_idle(),
        }
    }

    /// Gathers what the lanes have to tell a router.
    fn collect_reports(&mut self) {
        let answered_at = self.control.answered_at.max(self.bulk.answered_at);
        self.is_unhealthy = false;
        for lane in [&mut self.control, &mut self.bulk] {
            // A lane with nothing to send gets no reply of its own to clear it.
            let is_idle = lane.is_idle();
            lane.troubled_at.take_if(|at| is_idle && *at < answered_at);
            self.is_unhealthy |= lane.troubled_at.is_some();
            if let Some(timeout) = lane.rediscovery_timeout.take() {
                let least = self.rediscovery_timeout.get_or_insert(timeout);
                *least = timeout.min(*least);
            }
            self.redirects.append(&mut lane.redirects);
        }
    }
}

fn replaced() -> Error {
    Error::unavailable("the server may have been replaced")
}

/// A link is all that one server of a quorum needs.
impl Transport for Link {
    fn send(&mut self, request: Request) {
        self.queue(QueuedRequest::new(request));
    }

    fn withdraw(&mut self, tag: RequestTag) -> bool {
        if self.control.backlog.withdraw(tag) {
            return true;
        }
        let was_unsent = self.bulk.backlog.withdraw(tag) || self.write_order.is_held_back(tag.id);
        if was_unsent {
            self.forget(tag.id);
        }
        was_unsent
    }

    fn poll(&mut self, cx: &mut Context<'_>, now: Time, events: &mut Vec<Event>) {
        let earlier_events = events.len();
        if std::mem::take(&mut self.must_reconnect) {
            let error = Error::unavailable("its address is being looked up again");
            self.control.disconnect(&error, events);
            self.bulk.disconnect(&error, events);
        }
        let (control, bulk) = (self.control.generation, self.bulk.generation);
        self.control.poll(Some(cx), now, events);
        if self.control.generation > control {
            self.generation += u64::from(control > 0 || self.generation == 0);
            if !self.bulk_is_current() {
                self.bulk.disconnect(&replaced(), events);
            }
        }
        self.bulk.poll(Some(cx), now, events);
        if self.bulk.generation > bulk {
            self.generation += u64::from(self.control.connection.is_none());
            if self.is_one_server() == Some(false) {
                self.control.disconnect(&replaced(), events);
                self.control.next_wake = Time::ZERO;
            }
        }
        self.forget_ended(&events[earlier_events..]);
        self.collect_reports();
    }

    fn is_idle(&self) -> bool {
        self.control.is_idle() && self.bulk.is_idle()
    }

    /// A router hears of any trouble at its own next poll.
    fn poll_open(&mut self, now: Time, events: &mut Vec<Event>) -> bool {
        if self.is_unhealthy {
            return false;
        }
        let earlier_events = events.len();
        for lane in [&mut self.control, &mut self.bulk] {
            if !lane.is_idle() {
                lane.poll(None, now, events);
            }
        }
        self.forget_ended(&events[earlier_events..]);
        self.control.is_settled() && self.bulk.is_settled()
    }

    fn read_ahead(&mut self, limit: Duration) {
        for lane in [&mut self.control, &mut self.bulk] {
            if let Some(wire) = lane
                .connection
                .as_mut()
                .filter(|_| !lane.in_flight.is_empty())
            {
                wire.read_ahead(limit);
            }
        }
    }

    fn next_wake(&self) -> Time {
        self.control.next_wake.min(self.bulk.next_wake)
    }

    fn reconnect(&mut self) {
        self.must_reconnect = true;
    }
}
