//! Every state that a server has been in, and the steps between them.

use foldhash::HashMap;
use indexmap::IndexMap;
use uuid::Uuid;

use super::bounds::Bounds;
use super::ledger::{Effect, Ledger};
use super::network::{Bodies, Body, Network, Packet};
use super::promises::Checked;
use super::server::{Contents, NAME, Server};
use crate::protocol::{Key, Keyspace};

/// A state of a server. Each server's first is its index.
pub(super) type ServerId = u32;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum ServerStep {
    Run(Packet),
    Restart,
    Tick,
}

pub(super) struct Servers {
    /// One for each client.
    keyspaces: Vec<Keyspace>,
    states: IndexMap<(Server, Ledger), Contents, foldhash::fast::RandomState>,
    edges: HashMap<(ServerId, ServerStep), (ServerId, Network)>,
}

impl Servers {
    pub(super) fn new(bounds: &Bounds) -> Self {
        // Replies have hashes of the owners in them, so a replay needs the same UUIDs.
        let uuid = |client: u8| Uuid::from_bytes([0xc0 + client; 16]);
        let keyspace = |client| Keyspace::new("", uuid(client), (1, "host", "")).unwrap();
        let mut servers = Self {
            keyspaces: (0..bounds.clients).map(keyspace).collect(),
            states: IndexMap::default(),
            edges: HashMap::default(),
        };
        for index in 0..bounds.servers {
            let server = Server::new(index, bounds, &servers.keyspaces);
            let contents = server.contents(&servers.keyspaces);
            servers.states.insert((server, Ledger::default()), contents);
        }
        servers
    }

    pub(super) fn len(&self) -> usize {
        self.states.len()
    }

    pub(super) fn key(&self) -> Key {
        self.keyspaces[0].key(NAME)
    }

    pub(super) fn view(&self, id: ServerId) -> (&Contents, &Ledger) {
        let ((_, ledger), contents) = self.states.get_index(id as usize).unwrap();
        (contents, ledger)
    }

    /// Gives the next state, and the packets that leave.
    pub(super) fn take(
        &mut self,
        from: ServerId,
        step: ServerStep,
        bodies: &mut Bodies,
    ) -> Checked<(ServerId, Network)> {
        if let Some(&known) = self.edges.get(&(from, step)) {
            return Ok(known);
        }
        let (state, &before) = self.states.get_index(from as usize).unwrap();
        let (mut server, mut ledger) = state.clone();
        let mut sent = Network::EMPTY;
        match step {
            ServerStep::Run(packet) => {
                sent = self.run(packet, (&mut server, &mut ledger), before, bodies)?;
            }
            ServerStep::Restart => {
                server.restart();
                ledger.forgotten = before.grant;
            }
            ServerStep::Tick => {
                server.advance(server.now + 1);
                ledger.advance(server.now);
            }
        }
        let contents = server.contents(&self.keyspaces);
        let id = self.states.insert_full((server, ledger), contents).0 as ServerId;
        self.edges.insert((from, step), (id, sent));
        Ok((id, sent))
    }

    fn run(
        &self,
        packet: Packet,
        (server, ledger): (&mut Server, &mut Ledger),
        before: Contents,
        bodies: &mut Bodies,
    ) -> Checked<Network> {
        let (request, sent_at) = match bodies.of(packet).clone() {
            Body::Request(request, at) => (request, Some(at)),
            Body::Stray(request) => (request, None),
            body => unreachable!("{body} goes to a client"),
        };
        let client = packet.client();
        let (reply, messages) = server.run(&self.keyspaces[usize::from(client)], &request)?;
        ledger.record(&Effect {
            now: server.now,
            client,
            op: &request.op,
            reply: &reply,
            before,
            after: server.contents(&self.keyspaces),
        })?;
        let mut sent = Network::EMPTY;
        if let Some(at) = sent_at {
            sent.add(packet.with_body(bodies.id(Body::Reply(request.tag.id, reply, at))));
        }
        for (to, message) in messages {
            let body = bodies.id(Body::Message(message));
            sent.add(Packet::new(to as u8, packet.server(), body));
        }
        Ok(sent)
    }
}
