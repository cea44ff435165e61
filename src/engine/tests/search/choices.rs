//! What can happen next in a state.

use super::bounds::Delay;
use super::client::Caller;
use super::network::{Body, Network, Packet};
use super::world::{CANCELLED, LOST, RESTARTED, State, World};

/// Each `u8` is a client.
#[derive(Clone, Copy)]
pub(super) enum Choice {
    Hear(Packet),
    Run(Packet),
    Call(u8),
    Release(u8),
    /// The client serves the timers that are due.
    Wake(u8),
    /// On to the next instant, without waiting for the `slow` client.
    Tick {
        slow: Option<u8>,
    },
    Lose(Packet),
    Cancel(u8),
    Restart {
        failing: Network,
    },
}

impl Choice {
    /// The server that takes this step, if one does.
    pub(super) fn server(self) -> Option<u8> {
        match self {
            Self::Run(packet) => Some(packet.server()),
            Self::Restart { .. } => Some(0),
            _ => None,
        }
    }

    /// No two choices of a state read the same, unless they do the same.
    pub(super) fn describe(self, world: &World) -> String {
        let between = |verb: &str, packet: Packet| {
            let (client, server) = (packet.client(), packet.server());
            format!(
                "client {client}, server {server}: {verb} {}",
                world.bodies.of(packet)
            )
        };
        match self {
            Self::Hear(packet) => between("hears", packet),
            Self::Run(packet) => between("runs", packet),
            Self::Lose(packet) => between("loses", packet),
            Self::Call(client) => format!("client {client} calls lock"),
            Self::Release(client) => format!("client {client} drops its guard"),
            Self::Cancel(client) => format!("client {client} drops its future"),
            Self::Wake(client) => format!("client {client} serves its timers"),
            Self::Tick { slow: None } => "a second passes".into(),
            Self::Tick { slow: Some(client) } => {
                format!("a second passes, with client {client} behind")
            }
            Self::Restart { failing } => {
                let failures = failing
                    .packets()
                    .map(|it| format!("; {}", between("fails", it)));
                format!("server 0 restarts{}", String::from_iter(failures))
            }
        }
    }
}

/// Always taking the first is fair: packets arrive, callers come and go, timers are served, and
/// only then does time pass. It also lets one client finish an attempt before another wakes.
pub(super) fn choices(world: &World, state: &State) -> Vec<Choice> {
    let mut choices = Vec::with_capacity(24);
    if world.is_over(state) {
        return choices;
    }
    for packet in state.network.packets() {
        if state.is_cut_off(packet.client()) {
            continue;
        }
        choices.push(match world.bodies.of(packet) {
            Body::Request(..) | Body::Stray(_) => Choice::Run(packet),
            Body::Reply(..) | Body::Failure(_) | Body::Message(_) => Choice::Hear(packet),
        });
    }
    let clients = 0..world.bounds.clients;
    for client in clients.clone() {
        match world.client(state, client).caller {
            // The clients are alike, so they may as well be numbered in the order of their calls.
            Caller::NotYet => {
                choices.push(Choice::Call(client));
                break;
            }
            Caller::Guarding(_) => choices.push(Choice::Release(client)),
            _ => {}
        }
    }
    let is_due = |&client: &u8| world.client(state, client).wake <= world.now(state);
    choices.extend(clients.filter(is_due).map(Choice::Wake));
    add_ticks(world, state, &mut choices);
    if state.now < world.bounds.instants {
        add_faults(world, state, &mut choices);
    }
    choices
}

fn add_ticks(world: &World, state: &State, choices: &mut Vec<Choice>) {
    let (bounds, clients) = (&world.bounds, 0..world.bounds.clients);
    // Time counts from the first call.
    if world.client(state, 0).caller == Caller::NotYet {
        return;
    }
    let is_awaited = |&client: &u8| !state.is_cut_off(client) && world.is_busy(state, client);
    let mut awaited = clients.clone().filter(is_awaited);
    let (last, None) = (awaited.next(), awaited.next()) else {
        return;
    };
    if last.is_none() {
        choices.push(Choice::Tick { slow: None });
    }
    let may_be_slow = |&client: &u8| match bounds.delay {
        Delay::None => false,
        Delay::CutOff => {
            let has_claim = !world.client(state, client).is_idle;
            state.slow.is_none() && last.map_or(has_claim, |last| last == client)
        }
        Delay::Any => last == Some(client) && state.slow.is_none_or(|slow| slow == client),
    };
    let slow = clients.filter(may_be_slow);
    choices.extend(slow.map(|it| Choice::Tick { slow: Some(it) }));
}

fn add_faults(world: &World, state: &State, choices: &mut Vec<Choice>) {
    let bounds = &world.bounds;
    if bounds.loss && !state.has(LOST) {
        let can_be_lost = |&it: &Packet| {
            !state.is_cut_off(it.client()) && !matches!(world.bodies.of(it), Body::Failure(_))
        };
        choices.extend(
            state
                .network
                .packets()
                .filter(can_be_lost)
                .map(Choice::Lose),
        );
    }
    if bounds.cancellation && !state.has(CANCELLED) {
        let waits = |&client: &u8| world.client(state, client).caller == Caller::Waiting;
        choices.extend((0..bounds.clients).filter(waits).map(Choice::Cancel));
    }
    if bounds.restart && !state.has(RESTARTED) {
        let mut subsets = vec![Network::EMPTY];
        for packet in state.network.packets() {
            if packet.server() == 0 && matches!(world.bodies.of(packet), Body::Request(..)) {
                let without = subsets.len();
                subsets.extend_from_within(..);
                subsets[without..].iter_mut().for_each(|it| it.add(packet));
            }
        }
        choices.extend(
            subsets
                .into_iter()
                .map(|failing| Choice::Restart { failing }),
        );
    }
}
