//! Every state that a client has been in, and the turns between them.
//!
//! An engine cannot be copied, so a state is kept as the turns that first led to it, and is rebuilt
//! from those for each new turn out of it. An engine does not know which client it is, so all
//! clients share one table.

use std::panic::{AssertUnwindSafe, catch_unwind};

use foldhash::HashMap;

use super::bounds::{Bounds, Instant, time};
use super::client::{Client, ClientView, Turn};
use super::network::{Bodies, Body, Network, Packet};
use super::promises::Checked;
use crate::protocol::Lock;

/// A state of a client. The first is 0.
pub(super) type ClientId = u32;

type Edge = (ClientId, Instant, Turn);

pub(super) struct Clients {
    bounds: Bounds,
    lock: Lock,
    ids: HashMap<Box<str>, ClientId>,
    /// Each state, with the turn that first led to it.
    states: Vec<(ClientView, Option<Edge>)>,
    edges: HashMap<Edge, (ClientId, Network)>,
}

impl Clients {
    pub(super) fn new(bounds: Bounds, lock: Lock) -> Self {
        Self {
            states: vec![(Client::new(&bounds, &lock).view(), None)],
            bounds,
            lock,
            ids: HashMap::default(),
            edges: HashMap::default(),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.states.len()
    }

    pub(super) fn view(&self, id: ClientId) -> &ClientView {
        &self.states[id as usize].0
    }

    /// Gives the next state, and the requests that leave, as those of client 0.
    pub(super) fn take(&mut self, edge: Edge, bodies: &mut Bodies) -> Checked<(ClientId, Network)> {
        if let Some(&known) = self.edges.get(&edge) {
            return Ok(known);
        }
        let (from, at, turn) = edge;
        let mut client = self.rebuild(from, bodies);
        let requests = catch_unwind(AssertUnwindSafe(|| client.take(at, turn, bodies)));
        let mut sent = Network::EMPTY;
        for (server, request) in requests.map_err(|_| "the engine panicked")? {
            let body = bodies.id(Body::Request(request, time(at)));
            sent.add(Packet::new(0, server as u8, body));
        }
        let id = *(self.ids.entry(client.fingerprint().into())).or_insert_with(|| {
            self.states.push((client.view(), Some(edge)));
            self.states.len() as ClientId - 1
        });
        self.edges.insert(edge, (id, sent));
        Ok((id, sent))
    }

    fn rebuild(&self, id: ClientId, bodies: &Bodies) -> Client {
        let Some((from, at, turn)) = self.states[id as usize].1 else {
            return Client::new(&self.bounds, &self.lock);
        };
        let mut client = self.rebuild(from, bodies);
        client.take(at, turn, bodies);
        client
    }
}
