//! Random calls of the library's scripts, each sent to both.
//!
//! `fixed_clock.lua` gives the real server's scripts the store's time, so tokens and TTLs must be
//! equal. What the servers disagree on among themselves is left out: how a score is written, the
//! wording of an error, and the empty messages with which Redis 6.2 counts listeners.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use redis::{Cmd, Value};
use uuid::Uuid;

use super::twins::{DUMP, Seen, Twins, keys_in, words};
use crate::memory::store::frame::Bytes;
use crate::protocol::tests::seeds::{RngExt, for_each_seed};
use crate::protocol::{Attempt, Batch, CacheEntry, ClaimKind, ClaimOp, GuardedCommands};
use crate::protocol::{GuardedTry, HeldGrant, Id, Key, Keyspace, Lock, NewEntry, Op};
use crate::protocol::{PlacementProbe, Probes, QuorumOp, Request, Response, Vote};

const SEEDS: u64 = 12;

/// 1 January 2100.
const START: Duration = Duration::from_secs(4_102_444_800);

/// Their replies are the same on every server, and have every type between them.
const GUARDED: &[&[&str]] = &[
    &["SET", "text", "\0é\r\n\"\\]]"],
    &["GET", "text"],
    &["MGET", "nothing", "text", "nothing"],
    &["INCRBY", "number", "9007199254740993"],
    &["INCR", "text"],
    &["HINCRBY", "hash", "field", "-4"],
    &["RPUSH", "list", "1", ""],
    &["LRANGE", "list", "-3", "-1"],
    &["LPOP", "text"],
    &["GET", "text", "too much"],
    &["NONE", "text"],
];

/// What other users of a server do to a lock's key, which is the second word.
const MEDDLING: &[&[&str]] = &[
    &["DEL", ""],
    &["SET", "", "theirs", "PX", "700"],
    &["RPUSH", "", "item"],
    &["PEXPIRE", "", "300"],
];

struct Run<'a> {
    twins: &'a mut Twins,
    /// The source of every script that has been called.
    sources: &'a mut BTreeSet<Bytes>,
    rng: Rng,
    clients: [Keyspace; 3],
    /// The last that each claim has had for a key.
    tokens: BTreeMap<(usize, Id, Arc<str>), u64>,
    entry: Option<CacheEntry>,
    attempt: Attempt,
}

impl Run<'_> {
    fn step(&mut self) {
        let pause = self
            .rng
            .pick(&[0, 0, 0, 1, 999, 1000, 50_000, 300_000, 1_000_000]);
        let now = self.twins.store.now + Duration::from_micros(pause);
        self.twins.store.advance(now);
        let client = self.rng.usize(..3);
        match self.rng.u32(..30) {
            0 => self.meddle(),
            1 => self.probe(client),
            _ => self.batch(client),
        }

        let [ours, theirs] = self.ask(words(&["EVAL", DUMP, "0"])).map(|dump| {
            let mut keys = keys_in(&dump);
            keys.items().iter_mut().for_each(hide_packed_receipt);
            keys
        });
        assert_eq!(ours, theirs, "the keys");
        let [ours, theirs] = self.twins.messages().map(|mut heard| {
            heard.retain_mut(|message| message.items()[2] != Seen::Text(String::new()));
            heard
        });
        assert_eq!(ours, theirs, "the messages");
    }

    fn meddle(&mut self) {
        let mut line = self.rng.pick(MEDDLING).to_vec();
        line[1] = self.rng.pick(&["mutex", "rwlock", "redisson", "quorum"]);
        let script = ["EVAL", "return { redis.pcall(unpack(ARGV)) }", "0"];
        self.compare(words(&[&script, &line[..]].concat()));
    }

    fn probe(&mut self, client: usize) {
        let keyspace = &self.clients[client];
        let placement = PlacementProbe::with_marker(keyspace, 7);
        let probes = Probes::new(keyspace, None, Uuid::nil());
        let mut commands = vec![placement.mark(), placement.unmark(), probes.publish()];
        commands.extend(placement.looks().take(2));
        // Redis 6.2 lacks one of them.
        let needed = probes.commands().filter(|(name, _)| *name != "PEXPIRETIME");
        commands.extend(needed.map(|(_, command)| command));
        self.rng.shuffle(&mut commands);
        for command in &commands[..6] {
            self.compare(words_of(command));
        }
    }

    fn batch(&mut self, client: usize) {
        // The same choices for each request, so that most of them batch.
        let choices = self.rng.fork();
        let count = self.rng.pick(&[1, 1, 2, 4]);
        let mut ids = Vec::from_iter(1..=4);
        self.rng.shuffle(&mut ids);
        let request = |&id| {
            let op = self.op(choices.clone(), client, id);
            let mut request = Request::unowned(op, Duration::ZERO);
            (request.tag.id, request.is_retry) = (id, self.rng.bool());
            request
        };
        let mut requests = Vec::from_iter(ids[..count].iter().map(request));
        let first = requests.remove(0);
        requests.retain(|it| it.op.batches_with(&first.op));
        requests.insert(0, first);

        let batch = Batch(requests.iter());
        let command = batch.encode(&self.clients[client], false, |_| false);
        let reply = self.compare(words_of(&command));
        for (request, response) in requests.iter().zip(batch.decode(reply).unwrap_or_default()) {
            match response {
                Ok(Response::Granted { token } | Response::Vote(_, Vote::Granted { token })) => {
                    let key = request.op.key().unwrap().text().clone();
                    self.tokens.insert((client, request.tag.id, key), token);
                }
                Ok(Response::Entry(entry @ Some(_))) => self.entry = entry,
                Ok(Response::Entries(entries)) => {
                    self.entry = entries.into_iter().flatten().next().or(self.entry.take());
                }
                _ => {}
            }
        }
    }

    fn op(&mut self, mut rng: Rng, client: usize, id: Id) -> Op {
        let keyspace = &self.clients[client];
        let ms = Duration::from_millis;
        let (count, limit) = (1 + id as u32 % 2, 3);
        let (name, kind) = rng.pick(&[
            (
                "mutex",
                [ClaimKind::Mutex, ClaimKind::LocalTurns { turns: 4 }][client % 2],
            ),
            (
                "mutex",
                [ClaimKind::Mutex, ClaimKind::Candidate][id as usize % 2],
            ),
            ("group", ClaimKind::Member { partitions: 7 }),
            ("quorum", ClaimKind::Mutex),
            (
                "rwlock",
                [ClaimKind::Read, ClaimKind::Write][id as usize % 2],
            ),
            ("semaphore", ClaimKind::Permits { count, limit }),
            ("redisson", ClaimKind::Redisson),
            ("entry", ClaimKind::Load),
        ]);
        let key: Key = match kind {
            ClaimKind::Load => keyspace.entry("cache", name),
            _ if self.rng.one_in(20) => keyspace.key(self.rng.pick(&["mutex", "rwlock"])),
            _ => keyspace.key(name),
        };
        let token = self.tokens.get(&(client, id, key.text().clone()));
        let token = token.copied().unwrap_or(1);
        let ttl = ms([2000, 5000, 30_000][client]);
        let mut lock = Lock {
            key: key.clone(),
            kind,
            ttl,
        };
        let entry = NewEntry {
            value: rng.pick(&[None, Some(Arc::from(&b"\0\xff"[..]))]),
            fresh_for: ms(rng.pick(&[0, 200, 1000])),
            stale_for: ms(rng.pick(&[0, 1000])),
        };
        let mut commands = GuardedCommands::default();
        for line in (0..rng.usize(..4)).map(|_| rng.pick(GUARDED)) {
            commands.push(line[0].as_bytes(), line[1].as_bytes(), &line[2..]);
        }
        let (commands, number, keep) = (Arc::new(commands), rng.u32(..2), ms(9000));
        let guarded = GuardedTry {
            commands,
            number,
            keep,
        };

        let grant = HeldGrant {
            lock: lock.clone(),
            claim: id,
            token,
        };
        let is_recipe = rng.one_in(3);

        match (name, rng.u32(..20)) {
            ("group", _) if is_recipe => Op::Plan(key, token, 7),
            ("mutex", choice) if is_recipe => match choice % 7 {
                0 => Op::Waiters(key, kind),
                1 => Op::Leader(key),
                2 => Op::OnceAsk(key, ms(1000), rng.bool()),
                3 => Op::OnceDone(Box::new(grant), ms(1000), self.twins.store.now_ms() as u64),
                4 => Op::Offer(Box::new(grant), ms(3000)),
                _ => {
                    let token = self.tokens.values().copied().max().unwrap_or(2).max(10);
                    lock.kind = ClaimKind::Accept { token };
                    Op::Claim(lock, ClaimOp::Acquire { wait: false })
                }
            },
            ("quorum", choice @ ..18) => {
                let attempt = if choice < 2 {
                    self.attempt.advance()
                } else {
                    self.attempt
                };
                let op = match choice {
                    ..8 => QuorumOp::Vote { max_ttl: ms(2000) },
                    8..11 => QuorumOp::Seal { token: token + 1 },
                    11..14 => QuorumOp::Renew {
                        token,
                        lease: ms(900),
                    },
                    14 => QuorumOp::Restore { token },
                    _ => QuorumOp::Release,
                };
                Op::Quorum(lock, op, attempt)
            }
            (_, 0) if kind == ClaimKind::Write => {
                lock.kind = ClaimKind::ReadBeside { writer: token };
                Op::Claim(lock, ClaimOp::Acquire { wait: false })
            }
            (_, choice @ ..7) => Op::Claim(lock, ClaimOp::Acquire { wait: choice > 1 }),
            (_, 7 | 8) => Op::Claim(lock, ClaimOp::Renew { token }),
            (_, 9..13) => {
                let token = rng.bool().then_some(token);
                Op::Claim(lock, ClaimOp::Release { token })
            }
            ("entry", 13 | 14) => Op::CacheStore(lock, token, entry),
            ("entry", 15) => Op::CachePut(key, entry),
            ("entry", choice) => match (choice, self.entry.clone()) {
                (16, Some(entry)) => Op::CacheEvict(key, entry),
                (16 | 17, _) => Op::CacheGet(key),
                (18, _) => Op::CacheGetFresh(key),
                _ => Op::CacheGetPage([key, keyspace.entry("cache", "other")].into(), rng.bool()),
            },
            (_, 13) => Op::Claim(lock, ClaimOp::Linger { token, ms: 400 }),
            (_, 14..17) => Op::GuardedRun(Box::new(grant), guarded),
            (_, 17) if rng.u32(..4) == 0 => Op::GuardedForget(key, guarded),
            (_, 17) => Op::GuardedResolve(key, guarded),
            (_, 18) if rng.one_in(4) => Op::Echo(key),
            (_, 18) => Op::Break(key, token),
            _ => Op::Status(key),
        }
    }

    /// Gives the store's reply.
    fn compare(&mut self, command: Vec<Bytes>) -> Value {
        let shown = command
            .iter()
            .skip(2)
            .map(|it| it.escape_ascii().to_string());
        let shown = Vec::from_iter(shown);
        let [ours, theirs] = self.ask(command);
        let [seen, expected] = [&ours, &theirs].map(|reply| settle(Seen::of(reply)));
        assert_eq!(seen, expected, "the reply to {shown:?}");
        ours
    }

    fn ask(&mut self, mut command: Vec<Bytes>) -> [Value; 2] {
        let ours = self.twins.ask_store(&command);
        if command[0] == b"EVAL" {
            self.sources.insert(command[1].clone());
        } else {
            // A plain command would find the keys that have expired.
            let script = ["EVAL", "return redis.call(unpack(ARGV))", "0"];
            command.splice(..0, words(&script));
        }
        let clock = include_str!("fixed_clock.lua");
        let start = format!("local redis = (function()\n{clock}end)()\n");
        command[1].splice(..0, start.bytes());
        let info = self.twins.ask_store(&words(&["INFO"]));
        command.push(self.twins.store.now.as_micros().to_string().into());
        command.push(redis::from_redis_value(info).unwrap());
        [ours, self.twins.real.ask(&command)]
    }
}

fn words_of(command: &Cmd) -> Vec<Bytes> {
    let word = |word| match word {
        redis::Arg::Simple(bytes) => Bytes::from(bytes),
        _ => unreachable!("no command has a cursor"),
    };
    command.args_iter().map(word).collect()
}

/// A script passes errors on as text, and Redis 6.2 gives some of them no code.
fn settle(reply: Seen) -> Seen {
    match reply {
        Seen::Array(items) => Seen::Array(items.into_iter().map(settle).collect()),
        Seen::Text(it) if it.contains("WRONGTYPE") => Seen::Error("WRONGTYPE".into()),
        Seen::Text(it) if it.starts_with("ERR ") || it.starts_with("@user_script") => {
            Seen::Error("ERR".into())
        }
        Seen::Text(it) if it.starts_with("table: ") => Seen::Text("an address".into()),
        Seen::Text(it) if it.contains('.') || it.len() > 16 => {
            Seen::Text(it.parse::<f64>().map_or(it, |score| score.to_string()))
        }
        other => other,
    }
}

/// The store packs replies in a way of its own. A resolve shows what is in them.
fn hide_packed_receipt(row: &mut Seen) {
    if let [Seen::Text(key), _, Seen::Text(content), _] = row.items()
        && key.contains(":receipt:")
        && content.contains("ran")
    {
        *content = "packed".into();
    }
}

/// The Lua files that are no part of any of these scripts.
fn files_missing_from(sources: &BTreeSet<Bytes>) -> Vec<String> {
    let sources = Vec::from_iter(sources.iter().map(|it| str::from_utf8(it).unwrap()));
    let mut missing = Vec::new();
    let directory = concat!(env!("CARGO_MANIFEST_DIR"), "/src/protocol/lua");
    for file in std::fs::read_dir(directory).unwrap().map(Result::unwrap) {
        let name = file.file_name().into_string().unwrap();
        let text = std::fs::read_to_string(file.path()).unwrap();
        let lines = text.lines().map(str::trim);
        let code = Vec::from_iter(lines.filter(|it| !it.is_empty() && !it.starts_with("--")));
        // No client asks a store in memory for its abilities.
        let is_script =
            name.ends_with(".lua") && !["redis.d.lua", "abilities.lua"].contains(&&*name);
        let code = code.join("\n");
        if is_script && !sources.iter().any(|source| source.contains(&code)) {
            missing.push(name);
        }
    }
    missing
}

#[test]
fn random_calls_of_every_script_have_the_same_replies_and_effects_as_on_a_real_server() {
    let (mut twins, mut sources, mut runs) = (Twins::start(), BTreeSet::new(), 0);
    for_each_seed(SEEDS, |rng| {
        let client = |id| Keyspace::new("", Uuid::from_u64_pair(id, id), (1, "host", "")).unwrap();
        let clients = [1, 2, 3].map(client);
        let inboxes = clients.each_ref().map(Keyspace::inbox);
        twins.reset(&[
            &inboxes[0],
            &inboxes[1],
            "redisson_lock__channel:{redisson}",
        ]);
        twins.store.advance(START);
        let mut run = Run {
            twins: &mut twins,
            sources: &mut sources,
            rng,
            clients,
            tokens: BTreeMap::new(),
            entry: None,
            attempt: Attempt::default(),
        };

        (0..200).for_each(|_| run.step());
        // Its waiters are now passed over.
        run.twins.on_listener(&["UNSUBSCRIBE", &inboxes[1]]);
        (0..100).for_each(|_| run.step());
        runs += 1;
    });

    // A seed that is replayed alone need not reach them all.
    let missing = files_missing_from(&sources);
    assert!(missing.is_empty() || runs < SEEDS, "never run: {missing:?}");
}
