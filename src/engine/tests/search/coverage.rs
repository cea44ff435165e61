//! What a search has come across, so that it cannot pass by being empty.

use super::bounds::{Bounds, Delay, MOST, STEPS_IN_TTL};
use super::choices::Choice;
use super::client::Caller;
use super::network::{Body, Packet};
use super::world::{State, World};
use crate::protocol::{Message, Op, QuorumOp, Response, Vote};

#[derive(Clone, Copy, Debug)]
pub(super) enum Sight {
    End,
    LostRequest,
    LostReply,
    LostMessage,
    StrayRun,
    Cancellation,
    RestartUnderHolder,
    BusyVote,
    YoungVote,
    Restore,
    HandoffTaken,
    /// Its entry is over, and another has the lock.
    StaleHandoff,
    ExpiredLease,
    ExpiredPlace,
}

#[derive(Default)]
pub(super) struct Coverage {
    /// A bit for each [`Sight`].
    seen: u32,
    wins_first: [bool; MOST],
    wins_later: [bool; MOST],
}

impl Coverage {
    pub(super) fn note_end(&mut self) {
        self.see(Sight::End, true);
    }

    pub(super) fn note(&mut self, world: &World, before: &State, choice: Choice, after: &State) {
        let clients = 0..world.bounds.clients;
        let is_held = |state| clients.clone().any(|it| world.held(state, it).is_some());
        if after.token != before.token {
            let wins = match before.token {
                0 => &mut self.wins_first,
                _ => &mut self.wins_later,
            };
            for client in clients.clone() {
                wins[client as usize] |= world.held(after, client).is_some();
            }
        }
        match choice {
            Choice::Hear(packet) => self.note_arrival(world, before, packet, after),
            Choice::Run(packet) => match world.bodies.of(packet) {
                Body::Request(request, _) => {
                    let restores = matches!(request.op, Op::Quorum(_, QuorumOp::Restore { .. }, _));
                    self.see(Sight::Restore, restores);
                }
                _ => self.see(Sight::StrayRun, true),
            },
            Choice::Lose(packet) => match world.bodies.of(packet) {
                Body::Request(..) => self.see(Sight::LostRequest, true),
                Body::Reply(..) => self.see(Sight::LostReply, true),
                _ => self.see(Sight::LostMessage, true),
            },
            Choice::Cancel(_) => self.see(Sight::Cancellation, true),
            Choice::Restart { .. } => self.see(Sight::RestartUnderHolder, is_held(before)),
            Choice::Tick { .. } => {
                self.see(Sight::ExpiredLease, is_held(before) && !is_held(after));
                let line = |state: &State| world.servers.view(state.servers[0]).1;
                let lapses = |it| line(before).is_in_line(it) && !line(after).is_in_line(it);
                self.see(Sight::ExpiredPlace, clients.clone().any(lapses));
            }
            Choice::Call(_) | Choice::Release(_) | Choice::Wake(_) => {}
        }
    }

    fn note_arrival(&mut self, world: &World, before: &State, packet: Packet, after: &State) {
        match world.bodies.of(packet) {
            Body::Reply(_, Response::Vote(_, vote), _) => {
                self.see(Sight::BusyVote, matches!(vote, Vote::Busy { .. }));
                self.see(Sight::YoungVote, matches!(vote, Vote::Young { .. }));
            }
            Body::Message(Message {
                handoff: Some(_), ..
            }) => {
                self.see(Sight::HandoffTaken, after.token != before.token);
                let waits = world.client(before, packet.client()).caller == Caller::Waiting;
                let ledger = world.servers.view(before.servers[0]).1;
                self.see(
                    Sight::StaleHandoff,
                    waits && ledger.is_in_line(packet.client()),
                );
            }
            _ => {}
        }
    }

    fn see(&mut self, sight: Sight, is_there: bool) {
        self.seen |= u32::from(is_there) << sight as u32;
    }

    /// Fails unless everything has been seen that these bounds allow.
    pub(super) fn assert_complete(&self, bounds: &Bounds) {
        let (is_quorum, is_queue) = (bounds.is_quorum(), !bounds.is_quorum());
        let can_expire = bounds.delay != Delay::None && bounds.instants > STEPS_IN_TTL;
        let expected = [
            (Sight::End, true),
            (Sight::LostRequest, bounds.loss),
            (Sight::LostReply, bounds.loss),
            (Sight::LostMessage, bounds.loss && is_queue),
            (Sight::StrayRun, bounds.stray),
            (Sight::Cancellation, bounds.cancellation),
            (Sight::RestartUnderHolder, bounds.restart),
            (Sight::YoungVote, bounds.restart),
            (Sight::BusyVote, is_quorum),
            (Sight::Restore, is_quorum),
            (Sight::HandoffTaken, is_queue),
            (Sight::StaleHandoff, can_expire && is_queue),
            (Sight::ExpiredLease, can_expire),
            (Sight::ExpiredPlace, can_expire && is_queue),
        ];
        for (sight, is_expected) in expected {
            let is_seen = self.seen >> sight as u32 & 1 == 1;
            assert!(is_seen || !is_expected, "no run has a {sight:?}");
        }
        for client in 0..usize::from(bounds.clients) {
            assert!(self.wins_first[client], "client {client} is never first");
            assert!(
                self.wins_later[client],
                "client {client} never follows another"
            );
        }
    }
}
