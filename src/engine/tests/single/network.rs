//! What lies between the engines and the model server, and everything that goes wrong there.

use std::time::Duration;

use super::Single;

use crate::engine::tests::sim::{Scenario, Sim};
use crate::error::{Error, ErrorKind};
use crate::protocol::tests::model::Owner;
use crate::protocol::tests::seeds::RngExt;
use crate::protocol::{ClaimOp, Event, Op, Outcome, Request, Response};
use crate::time::Time;

#[derive(Clone, Debug)]
pub(in crate::engine::tests) enum NetworkEvent {
    /// A client writes the requests that it has queued.
    Flush(usize),
    Arrive(Packet),
    Deliver(usize, Event),
}

/// One client's connections.
pub(super) struct Link {
    flush_is_planned: bool,
    pub(super) cut_off_until: Time,
    unsubscribed_until: Time,
}

impl Link {
    pub(super) const NEW: Self = Self {
        flush_is_planned: false,
        cut_off_until: Time::ZERO,
        unsubscribed_until: Time::ZERO,
    };
}

/// A request on its way to the server.
#[derive(Clone, Copy, Debug)]
pub(in crate::engine::tests) struct Packet {
    owner: Owner,
    step: ClaimOp,
    sent: Time,
    /// If not, the client has had, or will have, another outcome.
    is_awaited: bool,
}

fn step_of(request: &Request) -> ClaimOp {
    let Op::Claim(_, step) = request.op else {
        panic!("a claim sent {:?}", request.op);
    };
    step
}

impl Sim<Single> {
    pub(super) fn take_requests(&mut self, client: usize) {
        let fresh = std::mem::take(&mut self.clients[client].outbox.fresh);
        for (_, request) in &fresh {
            self.users[&request.tag.id].check_request(self.now, step_of(request));
            if let ClaimOp::Acquire { .. } = step_of(request) {
                self.note_asking(request.tag.id);
            }
        }
        let unsent = &mut self.clients[client].outbox.unsent;
        unsent.extend(fresh);
        if !unsent.is_empty() && !self.deployment.links[client].flush_is_planned {
            self.deployment.links[client].flush_is_planned = true;
            self.plan_within(self.hop(), NetworkEvent::Flush(client));
        }
    }

    pub(super) fn flush(&mut self, client: usize) {
        self.deployment.links[client].flush_is_planned = false;
        if self.clients[client].engine.is_none() {
            return;
        }
        let back_at = self.deployment.links[client].cut_off_until;
        let is_cut_off = self.now < back_at;
        for (_, request) in std::mem::take(&mut self.clients[client].outbox.unsent) {
            let id = request.tag.id;
            let packet = Packet {
                owner: Owner { client, id },
                step: step_of(&request),
                sent: self.now,
                is_awaited: true,
            };
            self.users[&id].check_has_owner(packet.step);
            match (is_cut_off, request.is_retry, self.rng.bool()) {
                (false, ..) => self.transmit(packet),
                (true, true, _) => self.clients[client].outbox.unsent.push((0, request)),
                (true, false, true) => self.fail(packet.owner, self.now, false),
                (true, false, false) => self.fail(packet.owner, back_at, true),
            }
        }
        if !self.clients[client].outbox.unsent.is_empty() {
            self.plan(back_at, NetworkEvent::Flush(client));
        }
    }

    fn transmit(&mut self, packet: Packet) {
        let owner = packet.owner;
        let stray = Packet {
            is_awaited: false,
            ..packet
        };
        if !self.goes_wrong() {
            return self.plan_within(self.hop(), NetworkEvent::Arrive(packet));
        }
        let (sooner, later) = (self.late(), self.late());
        let (sooner, later) = (sooner.min(later), sooner.max(later));
        match self.rng.u8(..16) {
            0 => {
                let error = Error::new(ErrorKind::Refused, "out of memory", "free some");
                let refusal = Outcome::Failed {
                    error,
                    may_have_run: false,
                };
                self.users.get_mut(&owner.id).unwrap().was_refused = true;
                self.plan_outcome(owner, sooner, refusal);
            }
            1..3 => self.fail(owner, sooner, false),
            3..6 => self.fail(owner, sooner, true),
            6..9 => {
                self.plan(sooner, NetworkEvent::Arrive(stray));
                self.fail(owner, later, true);
            }
            9..12 => {
                self.fail(owner, sooner, true);
                self.arrive_late(later, stray);
            }
            12..14 => {
                self.plan(sooner, NetworkEvent::Arrive(packet));
                self.arrive_late(later, stray);
                self.note_delay(owner, sooner);
            }
            _ => {
                self.plan(sooner, NetworkEvent::Arrive(packet));
                self.note_delay(owner, sooner);
            }
        }
    }

    /// Lets a request arrive after its client may have moved on.
    fn arrive_late(&mut self, at: Time, packet: Packet) {
        let user = self.users.get_mut(&packet.owner.id).unwrap();
        user.last_late_arrival = user.last_late_arrival.max(at);
        self.plan(at, NetworkEvent::Arrive(packet));
    }

    pub(super) fn arrive(&mut self, packet: Packet) {
        let Packet { owner, sent, .. } = packet;
        let now = self.server_ms(self.now);
        let user = &self.users[&owner.id];
        let server = &mut self.deployment.servers[user.name];
        let reply = server.serve(now, owner, &user.options.lock, packet.step);
        for (client, message) in std::mem::take(&mut server.outbox) {
            self.users
                .get_mut(&message.id)
                .unwrap()
                .messages
                .push(message);
            let delivery = NetworkEvent::Deliver(client, Event::Message(message));
            if self.now < self.deployment.links[client].unsubscribed_until {
                continue;
            }
            if !self.goes_wrong() && !self.goes_wrong() {
                self.plan_within(self.hop(), delivery);
                continue;
            }
            for _ in 0..self.rng.u8(..5) {
                let limit = self.rng.pick(&[self.hop(), self.ttl, self.ttl * 4]);
                self.plan_within(limit, delivery.clone());
            }
        }
        // An old message does most harm when its claim is back in the queue.
        if let (Scenario::Chaos, Response::Queued(_)) = (self.scenario, &reply)
            && let Some(&old) = self.rng.choice(&self.users[&owner.id].messages)
            && self.rng.bool()
        {
            let echo = NetworkEvent::Deliver(owner.client, Event::Message(old));
            self.plan_within(self.hop() * 2, echo);
        }
        if packet.is_awaited {
            let at = match self.goes_wrong() {
                true => self.late(),
                false => self.within(self.hop()),
            };
            self.plan_outcome(owner, at, Outcome::Answered { reply, sent });
        }
    }

    pub(super) fn deliver(&mut self, client: usize, event: Event) {
        match &event {
            Event::Outcome(_, Outcome::Failed { error, .. }) if error.is_transient() => {}
            Event::Outcome(id, _) => self.note_heard(*id),
            Event::Message(message) => self.note_heard(message.id),
            _ => {}
        }
        let Event::Outcome(id, outcome) = event.clone() else {
            return self.drive(client, |engine, now, outbox| {
                engine.on_event(now, 0, event, outbox)
            });
        };
        self.clients[client]
            .outbox
            .out
            .retain(|&(_, other)| other != id);
        self.users.get_mut(&id).unwrap().expect(&outcome);
        self.maybe_let_go(id, &outcome);
        self.drive(client, |engine, now, outbox| {
            engine.on_event(now, 0, event, outbox)
        });
    }

    fn fail(&mut self, owner: Owner, at: Time, may_have_run: bool) {
        let outcome = Outcome::Failed {
            error: Error::unavailable("the link failed"),
            may_have_run,
        };
        self.note_delay(owner, at);
        self.plan_outcome(owner, at, outcome);
    }

    fn plan_outcome(&mut self, owner: Owner, at: Time, outcome: Outcome) {
        if at > self.now + self.hop() {
            self.note_delay(owner, at);
        }
        let event = Event::Outcome(owner.id, outcome);
        self.plan(at, NetworkEvent::Deliver(owner.client, event));
    }

    fn note_delay(&mut self, owner: Owner, until: Time) {
        let user = self.users.get_mut(&owner.id).unwrap();
        user.delayed_until = user.delayed_until.max(until);
    }

    pub(super) fn start_a_fault(&mut self) {
        let Some(client) = self.any_client() else {
            return;
        };
        let (now, scenario, late) = (self.now, self.scenario, self.late());
        let state = &mut self.deployment.links[client];
        match (scenario, self.rng.u8(..24)) {
            (_, 0) => self.kill(client),
            (_, 1) => self.shut_down(client),
            (Scenario::Healthy | Scenario::MinorityDown, _) => {}
            (_, 2..7) if state.unsubscribed_until <= now => {
                // Bounded, since the waiters poll all the while.
                let until = late.min(now + Duration::from_secs(1));
                state.unsubscribed_until = until;
                self.plan(now, NetworkEvent::Deliver(client, Event::Listening(false)));
                self.plan(until, NetworkEvent::Deliver(client, Event::Listening(true)));
            }
            (Scenario::ShortOutages, _) if state.cut_off_until + self.ttl < now => {
                state.cut_off_until = now + self.ttl * 2 / 5;
                self.note(format_args!("client {client} is cut off"));
            }
            (Scenario::ShortOutages, _) => {}
            (Scenario::Chaos, ..12) => {
                state.cut_off_until = state.cut_off_until.max(late);
                self.note(format_args!("client {client} is cut off until {late:?}"));
            }
            (Scenario::Chaos, ..22) => self.pause(client, late),
            (Scenario::Chaos, _) => {
                let name = self.rng.usize(..self.names.len());
                for grant in std::mem::take(&mut self.deployment.servers[name].holders) {
                    let user = self.users.get_mut(&grant.owner.id).unwrap();
                    user.deleted_tokens.push(grant.number);
                }
                self.note(format_args!("the key of name {name} is deleted"));
            }
        }
    }
}
