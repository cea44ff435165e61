//! A store and a real server side by side.

use std::io::Write;
use std::net::TcpStream;
use std::time::Duration;

use redis::{Parser, Value};

use crate::memory::store::frame::Bytes;
use crate::memory::store::{Frame, Interpreter, SessionId, Store};
use crate::testing::Server;

/// Gives each key's name, type, content and TTL. Servers write the same score in different ways.
pub(super) const DUMP: &str = "
local read = { string = { 'GET' }, hash = { 'HGETALL' }, list = { 'LRANGE', 0, -1 },
  set = { 'SMEMBERS' }, zset = { 'ZRANGE', 0, -1, 'WITHSCORES' } }
local rows = {}
for i, key in ipairs(redis.call('SCAN', 0, 'COUNT', 100000)[2]) do
  local kind = redis.call('TYPE', key).ok
  local content = redis.call(read[kind][1], key, unpack(read[kind], 2))
  for at = 2, kind == 'zset' and #content or 0, 2 do
    content[at] = string.format('%.17g', content[at] + 0 == 0 and 0 or content[at])
  end
  rows[i] = { key, kind, content, redis.call('PTTL', key) }
end
return rows";

/// A reply in the form in which it is compared: an error is only its code.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Seen {
    Nil,
    Integer(i64),
    /// With whatever is not printable escaped.
    Text(String),
    Status(String),
    Error(String),
    Array(Vec<Seen>),
}

impl Seen {
    pub(super) fn of(value: &Value) -> Self {
        match value {
            Value::Nil => Self::Nil,
            Value::Int(number) => Self::Integer(*number),
            Value::BulkString(bytes) => Self::Text(bytes.escape_ascii().to_string()),
            Value::Okay => Self::Status("OK".into()),
            Value::SimpleString(text) => Self::Status(text.clone()),
            Value::ServerError(error) => Self::Error(error.code().into()),
            Value::Array(items) => Self::Array(items.iter().map(Self::of).collect()),
            other => panic!("{other:?} is not RESP2"),
        }
    }

    pub(super) fn items(&mut self) -> &mut [Self] {
        match self {
            Self::Array(items) => items,
            _ => &mut [],
        }
    }

    /// For a reply whose groups of this many items come in no order.
    pub(super) fn sort(&mut self, group: usize) {
        let mut groups = Vec::from_iter(self.items().chunks(group).map(<[_]>::to_vec));
        groups.sort();
        self.items().clone_from_slice(&groups.concat());
    }
}

/// Puts the reply to [`DUMP`] in order.
pub(super) fn keys_in(dump: &Value) -> Seen {
    let mut rows = Seen::of(dump);
    assert!(matches!(rows, Seen::Array(_)), "{dump:?}");
    for row in rows.items() {
        match row.items() {
            [_, Seen::Text(kind), content, _] if kind == "hash" => content.sort(2),
            [_, Seen::Text(kind), content, _] if kind == "set" => content.sort(1),
            _ => {}
        }
    }
    rows.sort(1);
    rows
}

pub(super) fn words(line: &[&str]) -> Vec<Bytes> {
    line.iter().map(|word| word.as_bytes().to_vec()).collect()
}

pub(super) fn parse(frame: &Frame) -> Value {
    redis::parse_redis_value(&frame.encode()).unwrap()
}

pub(super) struct Peer(TcpStream, Parser);

impl Peer {
    pub(super) fn of(server: &Server) -> Self {
        let socket = TcpStream::connect(server.addr()).unwrap();
        let patience = Duration::from_secs(60);
        socket.set_read_timeout(Some(patience)).unwrap();
        Self(socket, Parser::new())
    }

    pub(super) fn ask(&mut self, command: &[Bytes]) -> Value {
        self.0.write_all(&Frame::strings(command).encode()).unwrap();
        self.read()
    }

    pub(super) fn read(&mut self) -> Value {
        self.1.parse_value(&self.0).unwrap()
    }
}

pub(super) struct Twins {
    pub(super) store: Store,
    interpreter: Interpreter,
    pub(super) real: Peer,
    /// A second connection to the real server. The store knows it as [`Self::LISTENER`].
    listener: Peer,
    _server: Server,
}

impl Twins {
    const LISTENER: SessionId = 1;

    pub(super) fn start() -> Self {
        let server = Server::start().unwrap();
        Self {
            store: Store::default(),
            interpreter: Interpreter::default(),
            real: Peer::of(&server),
            listener: Peer::of(&server),
            _server: server,
        }
    }

    /// Empties both, and subscribes the listener to these channels.
    pub(super) fn reset(&mut self, channels: &[&str]) {
        self.store = Store::default();
        self.real.ask(&words(&["FLUSHALL"]));
        self.listener.ask(&words(&["RESET"]));
        for channel in ["end"].iter().chain(channels) {
            self.on_listener(&["SUBSCRIBE", channel]);
        }
    }

    pub(super) fn on_listener(&mut self, line: &[&str]) {
        let command = words(line);
        let ours = (self.interpreter).execute(&mut self.store, Self::LISTENER, &command);
        assert_eq!(parse(&ours), self.listener.ask(&command), "{line:?}");
    }

    pub(super) fn ask_store(&mut self, command: &[Bytes]) -> Value {
        parse(&self.interpreter.execute(&mut self.store, 0, command))
    }

    /// The store's reply, then the server's.
    pub(super) fn ask(&mut self, command: &[Bytes]) -> [Value; 2] {
        [self.ask_store(command), self.real.ask(command)]
    }

    /// What the listener has heard since the last call: from the store, then from the server.
    pub(super) fn messages(&mut self) -> [Vec<Seen>; 2] {
        self.ask(&words(&["PUBLISH", "end", "end"]));
        let ours = self.store.take_messages();
        let ours = Vec::from_iter(ours.iter().map(|(_, it)| Seen::of(&parse(it))));
        let mut theirs = Vec::new();
        while theirs.last() != ours.last() {
            theirs.push(Seen::of(&self.listener.read()));
        }
        [ours, theirs]
    }
}
