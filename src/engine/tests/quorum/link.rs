//! A client's link to one address, which behaves as the real one in `net::link` does.
//!
//! 1. A request waits in the outbox, where it can be withdrawn, until there is a connection.
//! 2. A refused dial fails the requests that were queued before it began, except for retries.
//! 3. A connection that ends fails what was written to it, though that may yet reach the server.
//! 4. No reply on an old connection follows the `Connected` of a new one.

use std::time::Duration;

use super::Quorum;
use crate::engine::tests::batches::into_batches;
use crate::engine::tests::coverage::{Fault, Path};
use crate::engine::tests::sim::{Sim, keyspace_of};
use crate::error::{Error, ErrorKind};
use crate::protocol::tests::seeds::RngExt;
use crate::protocol::{Event, Outcome, Request, RequestTag};
use crate::time::Time;

#[derive(Clone, Copy, Debug)]
pub(in crate::engine::tests) struct LinkId {
    pub(super) client: usize,
    pub(super) address: usize,
}

#[derive(Clone, Debug)]
pub(in crate::engine::tests) enum LinkEvent {
    /// The link writes what is queued, or dials.
    Flush,
    /// An attempt to connect to this server ends. It began with these requests queued.
    Dialled(usize, Vec<RequestTag>),
    Arrive(Packet),
    /// The outcomes of the packet with this number reach the client.
    Reply(u64, Vec<Outcome>),
    /// The client finds the connection with this number closed, or gives up on it.
    Close(u64),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Connection {
    pub(super) number: u64,
    pub(super) server: usize,
    pub(super) run_id: u64,
}

/// A command that has been written.
#[derive(Clone, Debug)]
pub(in crate::engine::tests) struct Packet {
    /// 0 for a second copy, which nobody awaits.
    number: u64,
    pub(super) connection: Connection,
    batch: Vec<Request>,
    sent: Time,
}

pub(super) struct Link {
    pub(super) connection: Option<Connection>,
    in_flight: Vec<Packet>,
    /// A flush is planned, or a dial is under way.
    is_busy: bool,
    last_dial: Time,
    pub(super) cut_off_until: Time,
    /// When the last of its slow or failed requests has its outcome.
    pub(super) delayed_until: Time,
}

impl Link {
    pub(super) const NEW: Self = Self {
        connection: None,
        in_flight: Vec::new(),
        is_busy: false,
        last_dial: Time::ZERO,
        cut_off_until: Time::ZERO,
        delayed_until: Time::ZERO,
    };
}

impl Sim<Quorum> {
    pub(super) fn link(&mut self, id: LinkId) -> &mut Link {
        &mut self.deployment.links[id.client][id.address]
    }

    pub(super) fn take_requests(&mut self, client: usize) {
        for address in std::mem::take(&mut self.clients[client].outbox.reconnects) {
            self.coverage.note(Path::Reconnect);
            self.plan_close(LinkId { client, address }, self.now);
        }
        for (address, request) in std::mem::take(&mut self.clients[client].outbox.fresh) {
            self.check_new_request(&request);
            self.clients[client].outbox.unsent.push((address, request));
            self.plan_flush(LinkId { client, address });
        }
    }

    pub(super) fn on_link_event(&mut self, id: LinkId, event: LinkEvent) {
        match event {
            LinkEvent::Arrive(packet) => self.arrive(id, packet),
            _ if self.clients[id.client].engine.is_none() => {}
            LinkEvent::Flush => self.flush(id),
            LinkEvent::Dialled(server, queued) => self.finish_dial(id, server, queued),
            LinkEvent::Reply(number, outcomes) => {
                let in_flight = &mut self.link(id).in_flight;
                if let Some(index) = in_flight.iter().position(|it| it.number == number) {
                    let packet = in_flight.remove(index);
                    for (request, outcome) in packet.batch.iter().zip(outcomes) {
                        self.note_reply(id, &packet, request, &outcome);
                        self.deliver(id, request, outcome);
                    }
                }
            }
            LinkEvent::Close(number) => {
                let link = self.link(id);
                if link.connection.take_if(|it| it.number == number).is_some() {
                    let written = std::mem::take(&mut link.in_flight);
                    for request in written.iter().flat_map(|packet| &packet.batch) {
                        self.fail(id, request, true);
                    }
                }
            }
        }
    }

    /// Ends the connection that the link has now, if it has one.
    pub(super) fn plan_close(&mut self, id: LinkId, at: Time) {
        if let Some(connection) = self.link(id).connection {
            self.plan_late(id, at, LinkEvent::Close(connection.number));
        }
    }

    fn plan_late(&mut self, id: LinkId, at: Time, event: LinkEvent) {
        let link = self.link(id);
        link.delayed_until = link.delayed_until.max(at);
        self.plan(at, (id, event));
    }

    fn plan_flush(&mut self, id: LinkId) {
        if !std::mem::replace(&mut self.link(id).is_busy, true) {
            self.plan_within(self.hop(), (id, LinkEvent::Flush));
        }
    }

    /// Plans one leg of a journey to or from this server.
    fn plan_leg(&mut self, id: LinkId, server: usize, event: LinkEvent) {
        let is_slow = self.now < self.deployment.servers[server].slow_until;
        if is_slow || self.link_goes_wrong() {
            if !is_slow {
                self.coverage.inject(Fault::Delay);
            }
            let at = self.late();
            return self.plan_late(id, at, event);
        }
        self.plan_within(self.hop(), (id, event));
    }

    /// Rarer than on one server, since a grant takes many more requests.
    fn link_goes_wrong(&mut self) -> bool {
        self.goes_wrong() && self.rng.one_in(4)
    }

    fn queued(&self, id: LinkId) -> impl Iterator<Item = &Request> {
        let unsent = self.clients[id.client].outbox.unsent.iter();
        unsent.filter(move |it| it.0 == id.address).map(|it| &it.1)
    }

    fn take_queued(&mut self, id: LinkId, test: impl Fn(&Request) -> bool) -> Vec<Request> {
        let unsent = &mut self.clients[id.client].outbox.unsent;
        let (taken, rest): (Vec<_>, _) = unsent
            .drain(..)
            .partition(|it| it.0 == id.address && test(&it.1));
        *unsent = rest;
        taken.into_iter().map(|it| it.1).collect()
    }

    fn flush(&mut self, id: LinkId) {
        if let Some(connection) = self.link(id).connection {
            self.link(id).is_busy = false;
            for batch in into_batches(self.take_queued(id, |_| true)) {
                self.write(id, connection, batch);
            }
            return;
        }
        match self.queued(id).map(|it| it.timeout).min() {
            Some(timeout) => self.dial(id, timeout / 8),
            None => self.link(id).is_busy = false,
        }
    }

    fn dial(&mut self, id: LinkId, pause: Duration) {
        let earliest = self.link(id).last_dial + pause;
        if self.now < earliest {
            return self.plan_late(id, earliest, LinkEvent::Flush);
        }
        self.link(id).last_dial = self.now;
        let server = self.deployment.addresses[id.address];
        let queued = self.queued(id).map(|it| it.tag).collect();
        self.plan_leg(id, server, LinkEvent::Dialled(server, queued));
    }

    fn finish_dial(&mut self, id: LinkId, server: usize, queued: Vec<RequestTag>) {
        let state = &self.deployment.servers[server];
        let (down_until, run_id) = (state.down_until, state.run_id());
        if self.now < state.frozen_until {
            return self.plan_late(id, state.frozen_until, LinkEvent::Dialled(server, queued));
        }
        self.link(id).is_busy = false;
        // An idle link has stopped dialling.
        if self.queued(id).next().is_none() {
            return;
        }
        if down_until.max(self.link(id).cut_off_until) > self.now {
            for request in self.take_queued(id, |it| !it.is_retry && queued.contains(&it.tag)) {
                self.fail(id, &request, false);
            }
            return self.plan_flush(id);
        }
        let number = self.deployment.next_serial();
        self.link(id).connection = Some(Connection {
            number,
            server,
            run_id,
        });
        let event = Event::Connected(Some(run_id.to_string().into()));
        self.drive(id.client, |engine, now, outbox| {
            engine.on_events(now, id.address, [event], outbox)
        });
        self.plan_flush(id);
    }

    fn write(&mut self, id: LinkId, connection: Connection, batch: Vec<Request>) {
        batch.iter().for_each(|it| self.check_written_request(it));
        let (number, sent) = (self.deployment.next_serial(), self.now);
        let packet = Packet {
            number,
            connection,
            batch,
            sent,
        };
        self.link(id).in_flight.push(packet.clone());
        if !self.link_goes_wrong() {
            return self.plan_leg(id, connection.server, LinkEvent::Arrive(packet));
        }
        let (one, another) = (self.late(), self.late());
        let fault = match self.rng.u8(..12) {
            0 => {
                for request in &packet.batch {
                    self.note_refusal(&packet, request.tag.id);
                }
                let error = Error::new(ErrorKind::Refused, "out of memory", "free some");
                let refusals = vec![Outcome::failed(error, true); packet.batch.len()];
                self.plan_late(id, one, LinkEvent::Reply(number, refusals));
                Fault::Refusal
            }
            1..4 => {
                self.plan_close(id, one);
                Fault::LostRequest
            }
            4..9 => {
                self.plan_close(id, one);
                self.plan_late(id, another, LinkEvent::Arrive(packet));
                if another < one {
                    Fault::Delay
                } else {
                    Fault::Reordering
                }
            }
            _ => {
                let copy = Packet {
                    number: 0,
                    ..packet.clone()
                };
                self.plan_leg(id, connection.server, LinkEvent::Arrive(packet));
                self.plan(one, (id, LinkEvent::Arrive(copy)));
                Fault::DuplicateRequest
            }
        };
        self.coverage.inject(fault);
    }

    fn arrive(&mut self, id: LinkId, packet: Packet) {
        let Packet {
            number,
            connection,
            sent,
            ..
        } = packet;
        let server = &mut self.deployment.servers[connection.server];
        if server.run_id() != connection.run_id {
            return;
        }
        if self.now < server.frozen_until {
            let at = server.frozen_until;
            return self.plan_late(id, at, LinkEvent::Arrive(packet));
        }
        let results = (server.server).serve(self.now, &keyspace_of(id.client), &packet.batch);
        self.coverage.note_if(packet.batch.len() > 1, Path::Batch);
        let is_awaited = self.link(id).in_flight.iter().any(|it| it.number == number);
        let mut outcomes = Vec::new();
        for (request, result) in packet.batch.iter().zip(results) {
            let reply = result.unwrap_or_else(|it| panic!("{request:?} has failed: {}", it.error));
            self.note_served(&packet, request, &reply, is_awaited);
            outcomes.push(Outcome::Answered { reply, sent });
        }
        if is_awaited && self.link_goes_wrong() {
            self.coverage.inject(Fault::LostReply);
            let at = self.late();
            self.plan_close(id, at);
        } else if is_awaited {
            self.plan_leg(id, connection.server, LinkEvent::Reply(number, outcomes));
        }
    }

    fn fail(&mut self, id: LinkId, request: &Request, may_have_run: bool) {
        let (now, link) = (self.now, self.link(id));
        link.delayed_until = link.delayed_until.max(now);
        let error = Error::unavailable("the link failed");
        self.deliver(id, request, Outcome::failed(error, may_have_run));
    }

    fn deliver(&mut self, LinkId { client, address }: LinkId, request: &Request, outcome: Outcome) {
        let (id, out) = (request.tag.id, &mut self.clients[client].outbox.out);
        assert!(out.remove(&(address, id)), "a request has two outcomes");
        // A claim has many more outcomes than on one server, and should last as long.
        if id != 0 && self.now < self.busy_until && self.rng.one_in(16) {
            self.maybe_let_go(id, &outcome);
        }
        let event = Event::Outcome(id, outcome);
        self.drive(client, |engine, now, outbox| {
            engine.on_events(now, address, [event], outbox)
        });
    }
}
