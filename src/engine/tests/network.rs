//! What lies between the engines and the model server, and everything that goes wrong there.

use std::time::Duration;

use super::sim::{Happening, Sim, Weather};
use super::wire::Wire;
use crate::engine::Command;
use crate::error::{Error, ErrorKind};
use crate::protocol::tests::model::Owner;
use crate::protocol::tests::seeds::Dice;
use crate::protocol::{ClaimOp, Event, Op, Outcome, Request, Response};
use crate::time::Time;

/// A request on its way to the server.
#[derive(Clone, Copy, Debug)]
pub(super) struct Packet {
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

impl Sim {
    pub(super) fn take_requests(&mut self, client: usize) {
        let Wire { fresh, unsent, .. } = &mut self.clients[client].wire;
        for (_, request) in &*fresh {
            let user = self.users.get_mut(&request.tag.id).unwrap();
            user.check_request(self.now, step_of(request));
        }
        unsent.append(fresh);
        if !unsent.is_empty() && !self.clients[client].flush_is_planned {
            self.clients[client].flush_is_planned = true;
            self.plan_within(self.hop(), Happening::Flush(client));
        }
    }

    pub(super) fn flush(&mut self, client: usize) {
        self.clients[client].flush_is_planned = false;
        if self.clients[client].engine.is_none() {
            return;
        }
        let back_at = self.clients[client].cut_off_until;
        let is_cut_off = self.now < back_at;
        for (_, request) in std::mem::take(&mut self.clients[client].wire.unsent) {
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
                (true, true, _) => self.clients[client].wire.unsent.push((0, request)),
                (true, false, true) => self.fail(packet.owner, self.now, false),
                (true, false, false) => self.fail(packet.owner, back_at, true),
            }
        }
        if !self.clients[client].wire.unsent.is_empty() {
            self.plan(back_at, Happening::Flush(client));
        }
    }

    fn transmit(&mut self, packet: Packet) {
        let owner = packet.owner;
        let stray = Packet {
            is_awaited: false,
            ..packet
        };
        if !self.goes_wrong() {
            return self.plan_within(self.hop(), Happening::Arrive(packet));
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
                self.conclude(owner, sooner, refusal);
            }
            1..3 => self.fail(owner, sooner, false),
            3..6 => self.fail(owner, sooner, true),
            6..9 => {
                self.plan(sooner, Happening::Arrive(stray));
                self.fail(owner, later, true);
            }
            9..12 => {
                self.fail(owner, sooner, true);
                self.straggle(later, stray);
            }
            12..14 => {
                self.plan(sooner, Happening::Arrive(packet));
                self.straggle(later, stray);
                self.trouble(owner, sooner);
            }
            _ => {
                self.plan(sooner, Happening::Arrive(packet));
                self.trouble(owner, sooner);
            }
        }
    }

    /// Lets a request arrive after its client may have moved on.
    fn straggle(&mut self, at: Time, packet: Packet) {
        let user = self.users.get_mut(&packet.owner.id).unwrap();
        user.straggles_until = user.straggles_until.max(at);
        self.plan(at, Happening::Arrive(packet));
    }

    pub(super) fn arrive(&mut self, packet: Packet) {
        let Packet { owner, sent, .. } = packet;
        let now = self.server_ms(self.now);
        let user = &self.users[&owner.id];
        let server = &mut self.names[user.name].server;
        let reply = server.serve(now, owner, &user.options.lock, packet.step);
        for (client, message) in std::mem::take(&mut server.outbox) {
            self.users
                .get_mut(&message.id)
                .unwrap()
                .messages
                .push(message);
            let delivery = Happening::Deliver(client, Event::Message(message));
            if self.now < self.clients[client].deaf_until {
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
        if let (Weather::Storm, Response::Queued(_)) = (self.weather, &reply)
            && let Some(&old) = self.rng.choice(&self.users[&owner.id].messages)
            && self.rng.bool()
        {
            let echo = Happening::Deliver(owner.client, Event::Message(old));
            self.plan_within(self.hop() * 2, echo);
        }
        if packet.is_awaited {
            let at = match self.goes_wrong() {
                true => self.late(),
                false => self.within(self.hop()),
            };
            self.conclude(owner, at, Outcome::Answered { reply, sent });
        }
    }

    pub(super) fn deliver(&mut self, client: usize, event: Event) {
        let Event::Outcome(id, outcome) = event.clone() else {
            return self.drive(client, |engine, now, wire| {
                engine.on_event(now, 0, event, wire)
            });
        };
        self.clients[client]
            .wire
            .out
            .retain(|&(_, other)| other != id);
        self.users.get_mut(&id).unwrap().expect(&outcome);
        // A caller that leaves just as an outcome comes is rare by chance alone.
        let has_failed = matches!(outcome, Outcome::Failed { .. });
        if self.rng.one_in(if has_failed { 8 } else { 50 }) {
            self.let_go(id);
        }
        self.drive(client, |engine, now, wire| {
            engine.on_event(now, 0, event, wire)
        });
    }

    fn fail(&mut self, owner: Owner, at: Time, may_have_run: bool) {
        let outcome = Outcome::Failed {
            error: Error::unavailable("the link failed"),
            may_have_run,
        };
        self.trouble(owner, at);
        self.conclude(owner, at, outcome);
    }

    fn conclude(&mut self, owner: Owner, at: Time, outcome: Outcome) {
        if at > self.now + self.hop() {
            self.trouble(owner, at);
        }
        let event = Event::Outcome(owner.id, outcome);
        self.plan(at, Happening::Deliver(owner.client, event));
    }

    fn trouble(&mut self, owner: Owner, until: Time) {
        let user = self.users.get_mut(&owner.id).unwrap();
        user.troubled_until = user.troubled_until.max(until);
    }

    fn goes_wrong(&mut self) -> bool {
        self.weather == Weather::Storm && self.rng.one_in(self.odds)
    }

    fn late(&mut self) -> Time {
        let limit = self.ttl * self.rng.pick(&[1, 5, 20, 100]) / 50;
        self.within(limit)
    }

    pub(super) fn start_a_fault(&mut self) {
        let Some(client) = self.any_client() else {
            return;
        };
        let (now, weather, late) = (self.now, self.weather, self.late());
        let state = &mut self.clients[client];
        match (weather, self.rng.u8(..24)) {
            (_, 0) => {
                (state.engine, self.may_oversleep) = (None, true);
                self.note(format_args!("client {client} dies"));
                self.add_client();
            }
            (_, 1) => {
                state.shut_down = Some(now);
                let limit = self.rng.pick(&[Duration::MAX, Duration::from_millis(900)]);
                self.note(format_args!("client {client} shuts down within {limit:?}"));
                self.drive(client, |engine, now, wire| {
                    engine.on_command(now, Command::Shutdown(limit), wire);
                });
                self.add_client();
            }
            (Weather::Calm, _) => {}
            (_, 2..7) if state.deaf_until <= now => {
                // Bounded, since the waiters poll all the while.
                let until = late.min(now + Duration::from_secs(1));
                state.deaf_until = until;
                self.plan(now, Happening::Deliver(client, Event::Listening(false)));
                self.plan(until, Happening::Deliver(client, Event::Listening(true)));
            }
            (Weather::Outages, _) if state.cut_off_until + self.ttl < now => {
                state.cut_off_until = now + self.ttl * 2 / 5;
                self.note(format_args!("client {client} is cut off"));
            }
            (Weather::Outages, _) => {}
            (Weather::Storm, ..12) => {
                state.cut_off_until = state.cut_off_until.max(late);
                self.note(format_args!("client {client} is cut off until {late:?}"));
            }
            (Weather::Storm, ..22) => {
                state.paused_until = late;
                self.note(format_args!("client {client} pauses until {late:?}"));
            }
            (Weather::Storm, _) => {
                let name = self.rng.usize(..self.names.len());
                for grant in std::mem::take(&mut self.names[name].server.holders) {
                    let user = self.users.get_mut(&grant.owner.id).unwrap();
                    user.deleted_tokens.push(grant.number);
                }
                self.note(format_args!("the key of name {name} is deleted"));
            }
        }
    }
}
