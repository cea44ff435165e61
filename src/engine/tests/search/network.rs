//! What is on its way between the clients and the servers. It can arrive in any order.

use std::fmt;

use foldhash::HashMap;

use crate::error::Error;
use crate::protocol::{Event, Id, Message, Op, Outcome, Request, Response};
use crate::time::Time;

#[derive(Clone, Debug)]
pub(super) enum Body {
    /// With when it was sent.
    Request(Request, Time),
    /// A request whose client has given it up with its connection.
    Stray(Request),
    /// With when its request was sent.
    Reply(Id, Response, Time),
    /// The news that a request's connection has closed.
    Failure(Id),
    Message(Message),
}

impl Body {
    /// What the transport tells the engine when this arrives.
    pub(super) fn events(&self) -> Vec<Event> {
        match self.clone() {
            Self::Reply(id, reply, sent) => {
                vec![Event::Outcome(id, Outcome::Answered { reply, sent })]
            }
            Self::Failure(id) => {
                let failure = Outcome::failed(Error::unavailable("the connection closed"), true);
                vec![Event::Disconnected, Event::Outcome(id, failure)]
            }
            Self::Message(message) => vec![Event::Message(message)],
            Self::Request(..) | Self::Stray(_) => unreachable!("a request goes to a server"),
        }
    }
}

impl fmt::Display for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Self::Stray(_) = self {
            f.write_str("stray ")?;
        }
        match self {
            Self::Request(request, _) | Self::Stray(request) => match &request.op {
                Op::Claim(_, op) => write!(f, "{op:?}"),
                Op::Quorum(_, op, attempt) => write!(f, "{op:?} of {attempt:?}"),
                op => write!(f, "{op:?}"),
            },
            Self::Reply(_, reply, _) => write!(f, "{reply:?}"),
            Self::Failure(_) => f.write_str("a closed connection"),
            Self::Message(message) => write!(f, "{message:?}"),
        }
    }
}

pub(super) type BodyId = u16;

/// Numbers the bodies, so that a state is small and quick to compare.
#[derive(Default)]
pub(super) struct Bodies {
    ids: HashMap<String, BodyId>,
    bodies: Vec<Body>,
}

impl Bodies {
    pub(super) fn id(&mut self, body: Body) -> BodyId {
        *self.ids.entry(format!("{body:?}")).or_insert_with(|| {
            self.bodies.push(body);
            BodyId::try_from(self.bodies.len() - 1).expect("too many different packets")
        })
    }

    pub(super) fn of(&self, packet: Packet) -> &Body {
        &self.bodies[usize::from(packet.body())]
    }
}

/// A body between a client and a server, in either direction.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Packet(u32);

impl Packet {
    pub(super) fn new(client: u8, server: u8, body: BodyId) -> Self {
        Self((client as u32) << 24 | (server as u32) << 16 | body as u32)
    }

    pub(super) fn client(self) -> u8 {
        (self.0 >> 24) as u8
    }

    pub(super) fn server(self) -> u8 {
        (self.0 >> 16) as u8
    }

    pub(super) fn body(self) -> BodyId {
        self.0 as BodyId
    }

    pub(super) fn with_client(self, client: u8) -> Self {
        Self::new(client, self.server(), self.body())
    }

    pub(super) fn with_body(self, body: BodyId) -> Self {
        Self::new(self.client(), self.server(), body)
    }
}

const ROOM: usize = 10;
const UNUSED: u32 = u32::MAX;

/// Packets, kept sorted so that the order of their sending leaves no trace.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Network([u32; ROOM]);

impl Network {
    pub(super) const EMPTY: Self = Self([UNUSED; ROOM]);

    pub(super) fn packets(self) -> impl Iterator<Item = Packet> {
        let mut next = 0;
        std::iter::from_fn(move || {
            next += 1;
            (next <= ROOM && self.0[next - 1] != UNUSED).then(|| Packet(self.0[next - 1]))
        })
    }

    pub(super) fn add(&mut self, packet: Packet) {
        assert!(self.0[ROOM - 1] == UNUSED, "the network has no more room");
        let mut at = ROOM - 1;
        while at > 0 && self.0[at - 1] > packet.0 {
            self.0[at] = self.0[at - 1];
            at -= 1;
        }
        self.0[at] = packet.0;
    }

    pub(super) fn remove(&mut self, packet: Packet) {
        let at = self.0.iter().position(|&it| it == packet.0).unwrap();
        self.0.copy_within(at + 1.., at);
        self.0[ROOM - 1] = UNUSED;
    }

    pub(super) fn has(&self, packet: Packet) -> bool {
        self.0.contains(&packet.0)
    }
}
