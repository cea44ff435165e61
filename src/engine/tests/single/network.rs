//! What lies between the engines and the server, and what goes wrong with a command on its way.

use super::Single;
use crate::engine::tests::batches::into_batches;
use crate::engine::tests::coverage::{Fault, Path};
use crate::engine::tests::sim::{Sim, keyspace_of};
use crate::engine::tests::users::User;
use crate::error::{Error, ErrorKind};
use crate::protocol::{ClaimOp, Event, Op, Outcome, Replay, Request, Response};
use crate::time::Time;

#[derive(Clone, Debug)]
pub(in crate::engine::tests) enum NetworkEvent {
    /// A client writes the requests that it has queued.
    Flush(usize),
    /// A client gets the subscriptions that it lacks.
    Subscribe(usize),
    Arrive(Packet),
    Deliver(usize, Event),
}

/// One client's connections.
pub(super) struct Link {
    flush_is_planned: bool,
    pub(super) subscribe_is_planned: bool,
    pub(super) cut_off_until: Time,
    pub(super) unsubscribed_until: Time,
}

impl Link {
    pub(super) fn new(down_until: Time) -> Self {
        Self {
            flush_is_planned: false,
            subscribe_is_planned: false,
            cut_off_until: down_until,
            unsubscribed_until: down_until,
        }
    }
}

/// A command on its way to the server.
#[derive(Clone, Debug)]
pub(in crate::engine::tests) struct Packet {
    client: usize,
    pub(super) batch: Vec<Request>,
    sent: Time,
    /// The process of the server that it was written to.
    process: u64,
    /// If not, the client has had, or will have, other outcomes.
    pub(super) is_awaited: bool,
}

/// What a claim's request does to its grant. A load's store ends it, as a release does.
pub(super) fn step_of(request: &Request) -> Option<ClaimOp> {
    match request.op {
        Op::Claim(_, step) => Some(step),
        Op::CacheStore(_, token, _) => Some(ClaimOp::Release { token: Some(token) }),
        _ => None,
    }
}

impl Sim<Single> {
    pub(super) fn take_requests(&mut self, client: usize) {
        let fresh = std::mem::take(&mut self.clients[client].outbox.fresh);
        for (_, request) in &fresh {
            let Some(step) = step_of(request) else {
                continue;
            };
            let id = self.heir_of(request.tag.id);
            self.users[&id].check_request(self.now, step);
            if let ClaimOp::Acquire { .. } = step {
                self.note_asking(id);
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
        let mut ready = std::mem::take(&mut self.clients[client].outbox.unsent);
        for (_, request) in &ready {
            if let Some(step) = step_of(request) {
                self.user_behind(request.tag.id).check_has_owner(step);
            }
        }
        let back_at = self.deployment.links[client].cut_off_until;
        let is_cut_off = self.now < back_at;
        let retries = ready.extract_if(.., |(_, it)| is_cut_off && it.is_retry);
        self.clients[client].outbox.unsent.extend(retries);
        for batch in into_batches(ready.into_iter().map(|it| it.1)) {
            let packet = Packet {
                client,
                batch,
                sent: self.now,
                process: self.deployment.process,
                is_awaited: true,
            };
            match (is_cut_off, self.rng.bool()) {
                (false, _) => self.transmit(packet),
                (true, true) => self.fail(&packet, self.now, false),
                (true, false) => self.fail(&packet, back_at, true),
            }
        }
        if !self.clients[client].outbox.unsent.is_empty() {
            self.plan(back_at, NetworkEvent::Flush(client));
        }
    }

    fn transmit(&mut self, packet: Packet) {
        if !self.goes_wrong() {
            return self.plan_within(self.hop(), NetworkEvent::Arrive(packet));
        }
        let stray = Packet {
            is_awaited: false,
            ..packet.clone()
        };
        // No network repeats a command. A copy stands for a resend, which some requests never get.
        let may_be_resent = packet.batch[0].op.properties().replay != Replay::Never;
        let (sooner, later) = (self.late(), self.late());
        let (sooner, later) = (sooner.min(later), sooner.max(later));
        let fault = match self.rng.u8(..16) {
            0 => {
                let error = Error::new(ErrorKind::Refused, "out of memory", "free some");
                self.for_each_claim(&packet, |user| user.was_refused = true);
                self.note_delay(&packet, sooner);
                let refusals = vec![Outcome::failed(error, false); packet.batch.len()];
                self.plan_outcomes(&packet, sooner, refusals);
                Fault::Refusal
            }
            roll @ 1..6 => {
                self.fail(&packet, sooner, roll >= 3);
                Fault::LostRequest
            }
            6..9 => {
                self.plan(sooner, NetworkEvent::Arrive(stray));
                self.fail(&packet, later, true);
                Fault::LostReply
            }
            9..12 => {
                self.fail(&packet, sooner, true);
                self.arrive_late(later, stray);
                Fault::Reordering
            }
            roll => {
                self.note_delay(&packet, sooner);
                self.plan(sooner, NetworkEvent::Arrive(packet));
                if roll < 14 && may_be_resent {
                    self.arrive_late(later, stray);
                    Fault::DuplicateRequest
                } else {
                    Fault::Delay
                }
            }
        };
        self.coverage.inject(fault);
    }

    /// Lets a command arrive after its client may have moved on.
    fn arrive_late(&mut self, at: Time, packet: Packet) {
        self.for_each_claim(&packet, |user| {
            user.last_late_arrival = user.last_late_arrival.max(at);
        });
        self.plan(at, NetworkEvent::Arrive(packet));
    }

    pub(super) fn arrive(&mut self, packet: Packet) {
        if packet.process != self.deployment.process {
            if packet.is_awaited {
                self.fail(&packet, self.now, true);
            }
            return;
        }
        let server = &mut self.deployment.server;
        let before = server.states.clone();
        let results = server.serve(self.now, &keyspace_of(packet.client), &packet.batch);
        self.note(format_args!("the server replies {results:?}"));
        self.coverage.note_if(packet.batch.len() > 1, Path::Batch);
        self.check_ledger(&packet, &before);
        self.check_entries(&packet, &before);
        self.check_grants(&packet, &before);
        self.pass_messages_on();

        let (mut outcomes, sent) = (Vec::new(), packet.sent);
        for (request, result) in packet.batch.iter().zip(results) {
            match result {
                Ok(reply) => {
                    if let Response::Queued(_) = reply {
                        self.maybe_repeat_a_message(request.tag.id);
                    }
                    outcomes.push(Outcome::Answered { reply, sent });
                }
                Err(_) if matches!(request.op, Op::GuardedRun(..)) && !packet.is_awaited => {
                    self.coverage.note(Path::GuardedVoided);
                }
                Err(failed) => panic!("{request:?} has failed: {}", failed.error),
            }
        }
        if packet.is_awaited {
            let mut at = self.within(self.hop());
            if self.goes_wrong() {
                self.coverage.inject(Fault::Delay);
                at = self.late();
            }
            self.plan_outcomes(&packet, at, outcomes);
        }
    }

    pub(super) fn deliver(&mut self, client: usize, event: Event) {
        match &event {
            Event::Outcome(id, outcome) => {
                let out = &mut self.clients[client].outbox.out;
                out.retain(|(_, other)| other != id);
                let id = self.heir_of(*id);
                if let Some(user) = self.users.get_mut(&id) {
                    user.expect(outcome);
                    if !matches!(outcome, Outcome::Failed { error, .. } if error.is_outage()) {
                        self.note_heard(id);
                    }
                    self.maybe_let_go(id, outcome);
                }
            }
            Event::Message(message) => self.note_heard(self.heir_of(message.id)),
            _ => {}
        }
        self.drive(client, |engine, now, outbox| {
            engine.on_events(now, 0, [event], outbox)
        });
    }

    fn fail(&mut self, packet: &Packet, at: Time, may_have_run: bool) {
        let outcome = Outcome::failed(Error::unavailable("the link failed"), may_have_run);
        self.note_delay(packet, at);
        self.plan_outcomes(packet, at, vec![outcome; packet.batch.len()]);
    }

    fn plan_outcomes(&mut self, packet: &Packet, at: Time, outcomes: Vec<Outcome>) {
        if at > self.now + self.hop() {
            self.note_delay(packet, at);
        }
        for (request, outcome) in packet.batch.iter().zip(outcomes) {
            let event = Event::Outcome(request.tag.id, outcome);
            self.plan(at, NetworkEvent::Deliver(packet.client, event));
        }
    }

    fn note_delay(&mut self, packet: &Packet, until: Time) {
        self.for_each_claim(packet, |user| {
            user.delayed_until = user.delayed_until.max(until);
        });
    }

    fn for_each_claim(&mut self, packet: &Packet, act: impl Fn(&mut User)) {
        for request in &packet.batch {
            self.user_behind_mut(request.tag.id).map(&act);
        }
    }
}
