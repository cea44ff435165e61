//! The real quorum scripts on a real server. After every command, its replies, its keys and its
//! counter must be the [model](super::quorum_model)'s.
//!
//! No key ends by itself: between commands, each is rewritten to end in half an hour, or long ago.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use fastrand::Rng;
use redis::{Commands, Connection, InfoDict, Script, Value, from_redis_value};

use super::keyspace;
use super::model::Owner;
use super::quorum_model::QuorumModel;
use super::seeds::{RngExt, for_each_seed};
use crate::protocol::command::CommandWriter;
use crate::protocol::owner::{OwnerText, write_owners};
use crate::protocol::{
    Attempt, Batch, ClaimKind, Keyspace, Lock, Op, QuorumOp, Request, Response, Vote,
};
use crate::testing::Server;

const COMMANDS: usize = 80;
const HOUR: Duration = Duration::from_secs(60 * 60);
const NAMES: [&str; 2] = ["a", "{b}: é"];

#[test]
fn the_quorum_scripts_follow_the_model_though_requests_come_twice_or_late() {
    let server = Server::start().unwrap();
    let client = redis::Client::open(server.url()).unwrap();
    let mut connection = client.get_connection().unwrap();
    // Any younger, and it would not vote whatever the `max_ttl`.
    while uptime(&info(&mut connection)) < 1 {
        std::thread::sleep(Duration::from_millis(20));
    }

    for_each_seed(20, |rng| {
        let mut comparison = Comparison::new(rng, &mut connection);
        for _ in 0..COMMANDS {
            let command = comparison.any_command();
            comparison.send(&command);
            if comparison.rng.one_in(4) {
                comparison.send(&command);
            }
        }
    });
}

/// A client's index, and requests of its own that share a script call.
type Command = (usize, Vec<Request>);

struct Comparison<'a> {
    rng: Rng,
    connection: &'a mut Connection,
    clients: [Keyspace; 2],
    attempts: Vec<Attempt>,
    model: QuorumModel,
    uptime: u64,
    /// The server's number for each of the model's holders.
    holders: BTreeMap<u64, u64>,
    cached: HashSet<&'static str>,
    history: Vec<Command>,
}

impl<'a> Comparison<'a> {
    fn new(mut rng: Rng, connection: &'a mut Connection) -> Self {
        let clients = [(); 2].map(|()| keyspace("shop:"));
        let (info, mut model) = (info(connection), QuorumModel::default());
        let run_id = Script::new(&info.get::<String>("run_id").unwrap());
        model.run_id = u64::from_str_radix(&run_id.get_hash()[..13], 16).unwrap();
        let () = connection.flushall().unwrap();
        if rng.bool() {
            // Far ahead of the clock, so that only the counter can make the tokens rise.
            model.data.counter = 8_765_432_109_876_543;
            let () = connection
                .set(clients[0].counter(None), model.data.counter)
                .unwrap();
        }
        let mut attempt = Attempt::default();
        Self {
            rng,
            connection,
            clients,
            // Across a power of ten, where their text could sort differently from their number.
            attempts: (1..=11).map(|_| attempt.advance()).skip(8).collect(),
            model,
            uptime: uptime(&info),
            holders: BTreeMap::new(),
            cached: HashSet::new(),
            history: Vec::new(),
        }
    }

    fn any_command(&mut self) -> Command {
        if !self.history.is_empty() && self.rng.one_in(6) {
            return self.rng.pick(&self.history);
        }
        let (client, verb) = (self.rng.usize(..2), self.rng.u8(..8));
        // The longest with which the server votes, and one that is just too long.
        let longest = Duration::from_secs(self.uptime - 1);
        let too_long = longest + Duration::from_millis(1);
        let max_ttl = self
            .rng
            .pick(&[Duration::ZERO, longest, longest, too_long, HOUR]);
        // Both clients use the same ids, as real ones do. One id is the start of another.
        let mut ids = [1, 2, 10];
        self.rng.shuffle(&mut ids);
        let requests = ids[..self.rng.pick(&[1, 1, 3])].iter().map(|&id| {
            let lock = self.lock(id);
            let held = self.model.data.keys.get(lock.key.text());
            let near = held
                .map_or(self.model.data.counter, |grant| grant.token)
                .max(2);
            let token = self
                .rng
                .pick(&[near - 1, near, near, near + 1, near + 60_000_000]);
            let op = match verb {
                ..3 => QuorumOp::Vote { max_ttl },
                3 => QuorumOp::Seal { token },
                4 => QuorumOp::Renew { token, lease: HOUR },
                5 => QuorumOp::Restore { token },
                _ => QuorumOp::Release,
            };
            let op = Op::Quorum(lock, op, self.rng.pick(&self.attempts));
            let mut request = Request::unowned(op, Duration::ZERO);
            request.tag.id = id;
            request
        });
        (client, requests.collect())
    }

    fn lock(&self, id: u64) -> Lock {
        Lock {
            key: self.clients[0].key(NAMES[usize::from(id == 2)]),
            kind: ClaimKind::Mutex,
            ttl: HOUR * 3,
        }
    }

    fn send(&mut self, command: &Command) {
        self.history.push(command.clone());
        let (client, batch) = (command.0, Batch(command.1.iter()));
        let keyspace = &self.clients[client];
        let keys = NAMES.map(|name| keyspace.key(name).text().to_string());
        let mut pipe = redis::pipe();
        pipe.atomic().cmd("TIME").cmd("INFO").arg("server");
        pipe.add_command(
            batch.encode(keyspace, false, |script| !self.cached.insert(script.hash())),
        );
        pipe.get(keyspace.counter(None));
        keys.iter().for_each(|key| _ = pipe.get(key).pttl(key));
        let values: Vec<Value> = pipe.cmd("TIME").query(self.connection).unwrap();
        let mut values = values.into_iter();
        let after = micros(values.next_back().unwrap());
        let mut next = || values.next().unwrap();
        let before = micros(next());
        self.uptime = uptime(&from_redis_value(next()).unwrap());

        for (request, reply) in command.1.iter().zip(batch.decode(next()).unwrap()) {
            let reply = reply.unwrap();
            // The script read the clock in between, and only a token can tell exactly when.
            let now = match reply {
                Response::Vote(_, Vote::Granted { token }) if token <= after => token.max(before),
                _ => before,
            };
            self.model.started = now / 1_000_000 - self.uptime;
            let id = request.tag.id;
            let modelled = self.model.serve(now, Owner { client, id }, &request.op);
            self.compare_replies(reply, modelled);
        }
        let counter: Option<u64> = from_redis_value(next()).unwrap();
        assert_eq!(counter.unwrap_or(0), self.model.data.counter, "the counter");
        for key in &keys {
            let value = from_redis_value(next()).unwrap();
            let expiry = (before / 1000).saturating_add_signed(from_redis_value(next()).unwrap());
            self.compare_key(key, value, expiry, (after - before) / 1000 + 2);
        }
        self.move_expiries(before / 1000);
    }

    fn compare_replies(&mut self, real: Response, mut modelled: Response) {
        if let Response::Vote(_, Vote::Busy { holder }) = &mut modelled
            && let Response::Vote(_, Vote::Busy { holder: number }) = real
        {
            *holder = *self.holders.entry(*holder).or_insert(number);
            let sharers = self.holders.values().filter(|&&it| it == number);
            assert!(sharers.count() <= 1, "two holders have one number");
        }
        assert_eq!(
            real, modelled,
            "the server's reply (left) is not the model's"
        );
    }

    fn compare_key(&self, key: &str, value: Option<String>, expiry: u64, slack: u64) {
        let grant = self.model.data.keys.get(key);
        let modelled = grant.map(|grant| {
            let owner = OwnerText {
                lock: &self.lock(grant.owner.id),
                id: grant.owner.id,
                attempt: Some(grant.attempt),
                token: Some(grant.token),
            };
            let (keyspace, mut text) = (&self.clients[grant.owner.client], Vec::new());
            write_owners(
                [owner].into_iter(),
                keyspace,
                &mut CommandWriter::new(&mut text),
            );
            redis::from_redis_value::<String>(redis::parse_redis_value(&text).unwrap()).unwrap()
        });
        assert_eq!(
            value, modelled,
            "the server's key (left) is not the model's"
        );
        let is_near = grant.is_none_or(|grant| grant.expiry.abs_diff(expiry) <= slack);
        assert!(is_near, "the key ends at {expiry}, unlike {grant:?}");
    }

    fn move_expiries(&mut self, now_ms: u64) {
        self.model.data.keys.retain(|key, grant| {
            let stays = !self.rng.one_in(8);
            grant.expiry = if stays {
                now_ms + HOUR.as_millis() as u64 / 2
            } else {
                1
            };
            let () = self
                .connection
                .pexpire_at(&**key, grant.expiry as i64)
                .unwrap();
            stays
        });
    }
}

impl Drop for Comparison<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.history.iter().for_each(|it| eprintln!("{it:?}"));
        }
    }
}

fn info(connection: &mut Connection) -> InfoDict {
    redis::cmd("INFO").arg("server").query(connection).unwrap()
}

fn uptime(info: &InfoDict) -> u64 {
    info.get("uptime_in_seconds").unwrap()
}

fn micros(time: Value) -> u64 {
    let (seconds, micros): (u64, u64) = from_redis_value(time).unwrap();
    seconds * 1_000_000 + micros
}
