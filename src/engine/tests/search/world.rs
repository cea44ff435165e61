//! The state of all clients, servers and packets, and how each choice changes it.

use super::bounds::{Bounds, Delay, Instant, MOST, STEPS_IN_TTL, TTL, time};
use super::choices::Choice;
use super::client::{Caller, ClientView, Lease, Turn};
use super::clients::{ClientId, Clients};
use super::network::{Bodies, Body, Network, Packet};
use super::promises::{self, Checked};
use super::servers::{ServerId, ServerStep, Servers};
use crate::protocol::{ClaimKind, Lock};
use crate::time::Time;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct State {
    pub(super) now: Instant,
    pub(super) clients: [ClientId; MOST],
    pub(super) servers: [ServerId; MOST],
    pub(super) network: Network,
    /// The last that a caller was given.
    pub(super) token: u64,
    /// The client that time has not waited for.
    pub(super) slow: Option<u8>,
    /// For how many more steps it is cut off.
    pub(super) cut_for: Instant,
    /// Which of the faults below have happened.
    faults: u8,
}

pub(super) const LOST: u8 = 1;
pub(super) const RESTARTED: u8 = 2;
pub(super) const CANCELLED: u8 = 4;
pub(super) const STRAY_RAN: u8 = 8;
/// In this instant, something was lost that is only made up for at the next.
pub(super) const JUST_LOST: u8 = 16;

impl State {
    pub(super) const FIRST: Self = Self {
        now: 0,
        clients: [0; MOST],
        servers: [0, 1, 2],
        network: Network::EMPTY,
        token: 0,
        slow: None,
        cut_for: 0,
        faults: 0,
    };

    pub(super) fn has(&self, fault: u8) -> bool {
        self.faults & fault != 0
    }

    pub(super) fn is_cut_off(&self, client: u8) -> bool {
        self.cut_for > 0 && self.slow == Some(client)
    }
}

/// What the numbers in a [`State`] stand for.
pub(super) struct World {
    pub(super) bounds: Bounds,
    pub(super) clients: Clients,
    pub(super) servers: Servers,
    pub(super) bodies: Bodies,
    /// Of each instant. Working it out anew would be much of an unoptimised search's time.
    times: Vec<Time>,
}

impl World {
    pub(super) fn new(bounds: Bounds) -> Self {
        let servers = Servers::new(&bounds);
        let lock = Lock {
            key: servers.key(),
            kind: ClaimKind::Mutex,
            ttl: TTL,
        };
        Self {
            bounds,
            clients: Clients::new(bounds, lock),
            servers,
            bodies: Bodies::default(),
            times: (0..=bounds.last_instant()).map(time).collect(),
        }
    }

    pub(super) fn now(&self, state: &State) -> Time {
        self.times[state.now as usize]
    }

    pub(super) fn client(&self, state: &State, client: u8) -> &ClientView {
        self.clients.view(state.clients[client as usize])
    }

    /// The client's lease, if `is_held` would say so.
    pub(super) fn held(&self, state: &State, client: u8) -> Option<Lease> {
        let lease = self.client(state, client).lease?;
        (self.now(state) < lease.deadline).then_some(lease)
    }

    /// Whether the client has a timer that is due, or a packet on its way.
    pub(super) fn is_busy(&self, state: &State, client: u8) -> bool {
        let is_its = |it: Packet| it.client() == client && !self.is_stray(it);
        state.network.packets().any(is_its) || self.client(state, client).wake <= self.now(state)
    }

    pub(super) fn is_stray(&self, packet: Packet) -> bool {
        matches!(self.bodies.of(packet), Body::Stray(_))
    }

    /// Whether every caller has come and gone, and nothing is left of it anywhere.
    pub(super) fn is_over(&self, state: &State) -> bool {
        let is_done = |it: &ClientView| it.is_idle && it.caller != Caller::NotYet;
        let is_empty = |server: u8| self.servers.view(state.servers[server as usize]).0.is_empty;
        state.network == Network::EMPTY
            && (0..self.bounds.clients).all(|client| is_done(self.client(state, client)))
            && (0..self.bounds.servers).all(is_empty)
    }

    /// Gives the next state, and the packets that a server has sent on the way to it.
    pub(super) fn apply(&mut self, before: &State, choice: Choice) -> Checked<(State, Network)> {
        let (mut state, mut sent) = (*before, Network::EMPTY);
        match choice {
            Choice::Call(client) => self.turn(&mut state, client, Turn::Call)?,
            Choice::Wake(client) => self.turn(&mut state, client, Turn::Wake)?,
            Choice::Release(client) => self.turn(&mut state, client, Turn::Drop)?,
            Choice::Cancel(client) => {
                state.faults |= CANCELLED;
                self.turn(&mut state, client, Turn::Drop)?;
            }
            Choice::Hear(packet) => {
                state.network.remove(packet);
                self.hear(&mut state, packet)?;
            }
            Choice::Lose(packet) => self.lose(&mut state, packet)?,
            Choice::Run(packet) => {
                state.network.remove(packet);
                if self.is_stray(packet) {
                    state.faults |= STRAY_RAN;
                }
                sent = self.serve(&mut state, packet.server(), ServerStep::Run(packet))?;
            }
            Choice::Restart { failing } => sent = self.restart(&mut state, failing)?,
            Choice::Tick { slow } => self.tick(&mut state, slow)?,
        }
        sent.packets().for_each(|packet| state.network.add(packet));
        promises::check_leases(self, &state)?;
        Ok((state, sent))
    }

    fn turn(&mut self, state: &mut State, client: u8, turn: Turn) -> Checked {
        let was_waiting = self.client(state, client).caller == Caller::Waiting;
        let id = &mut state.clients[client as usize];
        let (next, sent) = (self.clients).take((*id, state.now, turn), &mut self.bodies)?;
        *id = next;
        for packet in sent.packets() {
            state.network.add(packet.with_client(client));
        }
        if was_waiting {
            promises::check_answer(self, state, client)?;
            if let Caller::Guarding(token) = self.client(state, client).caller {
                state.token = token;
            }
        }
        Ok(())
    }

    fn hear(&mut self, state: &mut State, packet: Packet) -> Checked {
        if self.bounds.is_quorum() && matches!(self.bodies.of(packet), Body::Failure(_)) {
            state.faults |= JUST_LOST;
        }
        self.turn(state, packet.client(), Turn::Hear(packet.with_client(0)))
    }

    fn serve(&mut self, state: &mut State, server: u8, step: ServerStep) -> Checked<Network> {
        let id = &mut state.servers[server as usize];
        let (next, sent) = self.servers.take(*id, step, &mut self.bodies)?;
        *id = next;
        Ok(sent)
    }

    fn lose(&mut self, state: &mut State, packet: Packet) -> Checked {
        state.network.remove(packet);
        state.faults |= LOST;
        match self.bodies.of(packet) {
            Body::Message(_) => {
                state.faults |= JUST_LOST;
                return Ok(());
            }
            Body::Request(request, _) if self.bounds.stray => {
                let stray = self.bodies.id(Body::Stray(request.clone()));
                state.network.add(packet.with_body(stray));
            }
            _ => {}
        }
        let failure = self.failure_of(packet);
        self.hear(state, failure)
    }

    fn failure_of(&mut self, packet: Packet) -> Packet {
        let id = match self.bodies.of(packet) {
            Body::Request(request, _) => request.tag.id,
            Body::Reply(id, ..) => *id,
            body => unreachable!("nobody waits for {body}"),
        };
        packet.with_body(self.bodies.id(Body::Failure(id)))
    }

    fn restart(&mut self, state: &mut State, failing: Network) -> Checked<Network> {
        state.faults |= RESTARTED;
        let mut sent = self.serve(state, 0, ServerStep::Restart)?;
        for packet in failing.packets() {
            state.network.remove(packet);
            sent.add(self.failure_of(packet));
        }
        Ok(sent)
    }

    fn tick(&mut self, state: &mut State, slow: Option<u8>) -> Checked {
        if slow.is_some() && state.slow.is_none() && self.bounds.delay == Delay::CutOff {
            state.cut_for = STEPS_IN_TTL;
        }
        state.slow = state.slow.or(slow);
        promises::check_rest(self, state)?;
        let before = *state;
        state.now += 1;
        state.cut_for = state.cut_for.saturating_sub(1);
        state.faults &= !JUST_LOST;
        for server in 0..self.bounds.servers {
            self.serve(state, server, ServerStep::Tick)?;
        }
        if state.now >= self.bounds.instants {
            let strays = before.network.packets().filter(|&it| self.is_stray(it));
            strays.for_each(|stray| state.network.remove(stray));
        }
        promises::check_places(self, &before, state)
    }
}
