//! The real scripts on a real server. After every command, its replies, its messages and what it
//! leaves on the server must be the [model](super::model)'s.
//!
//! No lease ends by itself: between commands, each is rewritten to end hours ahead, or long ago.
//! Some then have more than their whole length left, as after a step of the clock. For the same
//! reason the scripts' two fixed times are [stretched](STRETCH).

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use fastrand::Rng;
use redis::{Commands, Connection, PubSub, Value, from_redis_value};

use super::keyspace;
use super::model::{Entry, FAMILIES, Model, Owner};
use super::seeds::{RngExt, for_each_seed};
use super::store::{Record, Store};
use super::stretch::{HOUR_MS, MINUTE_MS, STRETCH, stretched};
use crate::protocol::{
    Batch, ClaimKind, ClaimOp, Key, Keyspace, Lock, Message, Op, Request, Response,
};
use crate::testing::Server;

const COMMANDS: usize = 80;
const PREFIX: &str = "shop:";

#[test]
fn the_scripts_follow_the_model_though_requests_come_twice_or_late() {
    let server = Server::start().unwrap();
    let client = redis::Client::open(server.url()).unwrap();
    let [mut commands, mut subscriber] = [(); 2].map(|()| client.get_connection().unwrap());
    let mut inboxes = subscriber.as_pubsub();
    inboxes.subscribe(keyspace(PREFIX).inboxes()).unwrap();
    inboxes
        .set_read_timeout(Some(Duration::from_secs(60)))
        .unwrap();

    for_each_seed(150, |rng| {
        let mut comparison = Comparison::new(rng, &mut commands, &mut inboxes);
        let has_outages = comparison.rng.bool();
        for _ in 0..COMMANDS {
            if has_outages && comparison.rng.one_in(5) {
                let (client, listens) = (comparison.rng.usize(..2), comparison.rng.bool());
                comparison.set_listening(client, listens);
            }
            let batch = comparison.any_batch();
            comparison.send(&batch);
            if comparison.rng.one_in(4) {
                comparison.send(&batch);
            }
        }
        comparison.release_everything();
    });
}

struct Name {
    key: Key,
    kinds: &'static [ClaimKind],
    store: Store,
    model: Model,
    /// The server's token or ticket for each of the model's.
    numbers: BTreeMap<u64, u64>,
}

impl Name {
    /// The server may skip numbers, but it must draw them in the model's order.
    fn pair(&mut self, modelled: u64, real: u64) {
        assert_eq!(*self.numbers.entry(modelled).or_insert(real), real);
        let rise = self.numbers.values().is_sorted_by(|a, b| a < b);
        assert!(rise, "tokens and tickets do not rise: {:?}", self.numbers);
    }
}

#[derive(Clone, Debug)]
struct Claim {
    owner: Owner,
    name: usize,
    lock: Lock,
    wait: bool,
}

/// A claim's index, and a step with the model's token.
type ClaimRequest = (usize, ClaimOp);

struct Comparison<'a, 'b> {
    rng: Rng,
    commands: &'a mut Connection,
    inboxes: &'a mut PubSub<'b>,
    clients: Vec<Keyspace>,
    names: Vec<Name>,
    claims: Vec<Claim>,
    listeners: BTreeSet<usize>,
    /// A grant that outlasts its TTL cannot be released, so it is made to expire.
    is_ending: bool,
    cached: HashMap<Vec<u8>, String>,
    history: Vec<Vec<ClaimRequest>>,
}

impl<'a, 'b> Comparison<'a, 'b> {
    fn new(mut rng: Rng, commands: &'a mut Connection, inboxes: &'a mut PubSub<'b>) -> Self {
        let clients = Vec::from_iter((0..2).map(|_| keyspace(PREFIX)));
        let () = commands.flushall().unwrap();
        if rng.bool() {
            // Far ahead of the clock, so that only the counter can make the tokens rise.
            let counter = clients[0].counter(None);
            let () = commands.set(counter, 8_765_432_109_876_543_u64).unwrap();
        }
        let family = rng.pick(FAMILIES);
        let names = ["a", "{b}: é"][..rng.usize(1..=2)].iter().map(|name| {
            let key = clients[0].key(name);
            let other = rng.pick(FAMILIES);
            let kinds = rng.pick(&[family, other]);
            let mut model = Model::default();
            model.stretch = Some(STRETCH);
            Name {
                store: Store::new(&clients[0], &key, kinds[0]),
                key,
                kinds,
                model,
                numbers: BTreeMap::new(),
            }
        });
        let names = Vec::from_iter(names);
        // Both clients use the same ids, as real ones do.
        let claims = (0..rng.usize(2..=12)).map(|index| {
            let name = rng.usize(..names.len());
            Claim {
                owner: Owner {
                    client: index % 2,
                    id: index as u64 / 2 + 1,
                },
                name,
                lock: Lock {
                    key: names[name].key.clone(),
                    kind: rng.pick(names[name].kinds),
                    ttl: Duration::from_millis(HOUR_MS * rng.pick(&[3, 3, 3, 24])),
                },
                wait: !rng.one_in(5),
            }
        });
        let mut comparison = Self {
            claims: claims.collect(),
            rng,
            commands,
            inboxes,
            clients,
            names,
            listeners: BTreeSet::new(),
            is_ending: false,
            cached: HashMap::new(),
            history: Vec::new(),
        };
        (0..2).for_each(|client| comparison.set_listening(client, true));
        comparison
    }

    fn set_listening(&mut self, client: usize, listens: bool) {
        let inbox = self.clients[client].inbox();
        if listens && self.listeners.insert(client) {
            self.inboxes.subscribe(inbox).unwrap();
        } else if !listens && self.listeners.remove(&client) {
            self.inboxes.unsubscribe(inbox).unwrap();
        }
        for name in &mut self.names {
            name.model.listeners = self.listeners.clone();
        }
    }

    fn any_batch(&mut self) -> Vec<ClaimRequest> {
        if !self.history.is_empty() && self.rng.one_in(6) {
            return self.rng.pick(&self.history);
        }
        let mut order = Vec::from_iter(0..self.claims.len());
        self.rng.shuffle(&mut order);
        order.truncate(self.rng.pick(&[1, 4, 12]));
        let verb = self.rng.u8(..10);
        let mut batch = Vec::from_iter(order.into_iter().map(|c| (c, self.any_step(c, verb))));
        let describe = |(claim, step): ClaimRequest| {
            let Claim { owner, lock, .. } = self.claims[claim].clone();
            (owner.client, Op::Claim(lock, step))
        };
        let (leader, first) = (batch[0].0, describe(batch[0]));
        batch.retain(|&request| {
            let (client, op) = describe(request);
            request.0 == leader || client == first.0 && first.1.batches_with(&op)
        });
        batch
    }

    /// Its token may be the claim's own, another holder's, or an old one.
    fn any_step(&mut self, claim: usize, verb: u8) -> ClaimOp {
        let Claim {
            owner, name, wait, ..
        } = self.claims[claim];
        let Name { model, numbers, .. } = &self.names[name];
        let own = model.holders.iter().find(|holder| holder.owner == owner);
        let holder = own.or(self.rng.choice(&model.holders));
        let token = match holder.filter(|_| !self.rng.one_in(4)) {
            Some(holder) => holder.number,
            None => self.rng.choice(numbers.keys()).copied().unwrap_or(0),
        };
        match verb {
            ..4 => ClaimOp::Acquire { wait },
            4..6 if self.rng.one_in(4) => ClaimOp::Linger {
                token,
                ms: HOUR_MS as u32 * self.rng.pick(&[1, 1, 4]),
            },
            4..6 => ClaimOp::Renew { token },
            _ => ClaimOp::Release {
                token: (!self.rng.one_in(3)).then_some(token),
            },
        }
    }

    fn real_op(&self, (claim, step): ClaimRequest) -> Op {
        let Claim { name, lock, .. } = &self.claims[claim];
        let real = |token| *self.names[*name].numbers.get(&token).unwrap_or(&1);
        let step = match step {
            ClaimOp::Acquire { .. } => step,
            ClaimOp::Renew { token } => ClaimOp::Renew { token: real(token) },
            ClaimOp::Linger { token, ms } => ClaimOp::Linger {
                token: real(token),
                ms,
            },
            ClaimOp::Release { token } => ClaimOp::Release {
                token: token.map(real),
            },
        };
        Op::Claim(lock.clone(), step)
    }

    fn send(&mut self, requests: &[ClaimRequest]) {
        self.history.push(requests.to_vec());
        let ops = Vec::from_iter(requests.iter().map(|&request| self.real_op(request)));
        let owners = Vec::from_iter(requests.iter().map(|&(c, _)| self.claims[c].owner));
        let real = owners.iter().zip(ops).map(|(owner, op)| {
            let mut request = Request::unowned(op, Duration::ZERO);
            request.tag.id = owner.id;
            request
        });
        let real = Vec::from_iter(real);
        let batch = Batch(real.iter());
        let keyspace = &self.clients[owners[0].client];

        let mut pipe = redis::pipe();
        pipe.atomic().cmd("TIME");
        let command = batch.encode(keyspace, false, |_| false);
        pipe.add_command(stretched(&command, &mut self.cached));
        self.names.iter().for_each(|name| name.store.ask(&mut pipe));
        // The message to no client marks the end of this command's messages.
        pipe.publish(keyspace.inboxes(), "").ignore().cmd("TIME");
        let values: Vec<Value> = pipe.query(self.commands).unwrap();
        let mut values = values.into_iter();
        let now = millis(values.next().unwrap());
        let slack = millis(values.next_back().unwrap()).abs_diff(now) + 2;

        let replies = batch.decode(values.next().unwrap()).unwrap();
        let mut expected = Vec::new();
        for (&(claim, step), reply) in requests.iter().zip(replies) {
            let Claim {
                owner, name, lock, ..
            } = &self.claims[claim];
            let state = &mut self.names[*name];
            let modelled = state.model.serve(now, *owner, lock, step);
            expected.extend(state.model.outbox.drain(..).map(|message| (*name, message)));
            compare_replies(state, modelled, reply.unwrap(), slack);
        }
        self.compare_messages(expected);

        let mut edits = redis::pipe();
        for name in &mut self.names {
            let mut stored = name.store.read(&mut values, now, slack);
            name.model.holders.retain(|holder| holder.expiry > now);
            let entries = [name.model.holders.clone(), name.model.waiters.clone()];
            for (entries, records) in entries.iter().zip([&stored.holders, &stored.waiters]) {
                compare_records(name, &self.clients, entries, records, slack);
            }
            let turns = [name.model.kept_until, stored.kept_until];
            let gap = turns[0].unwrap_or(0).abs_diff(turns[1].unwrap_or(0));
            assert!(gap <= slack, "the model's and the server's turn: {turns:?}");

            let Model {
                holders, waiters, ..
            } = &mut name.model;
            let holding = holders.len();
            let records = stored.holders.iter_mut().chain(&mut stored.waiters);
            let entries = holders.iter_mut().chain(waiters).zip(records);
            for (index, (entry, record)) in entries.enumerate() {
                let has_ended = entry.expiry <= now || entry.is_lasting && self.is_ending;
                let hours = if index < holding || self.rng.one_in(8) {
                    8
                } else {
                    3
                };
                entry.expiry = match has_ended || self.rng.one_in(20) {
                    true => 1,
                    // At a minute of its own, so that it never ties with another or a fresh TTL.
                    false => now + HOUR_MS * self.rng.u64(..hours) + MINUTE_MS * (index as u64 + 5),
                };
                record.expiry = entry.expiry;
            }
            stored.kept_until =
                (stored.kept_until).map(|until| match until > now && self.rng.bool() {
                    true => now + STRETCH.kept_turn - MINUTE_MS,
                    false => 1,
                });
            name.model.kept_until = stored.kept_until;
            name.store.write(&mut edits, &stored);
        }
        edits.exec(self.commands).unwrap();
    }

    fn compare_messages(&mut self, mut expected: Vec<(usize, (usize, Message))>) {
        expected.retain(|(_, (client, _))| self.listeners.contains(client));
        let heard = std::iter::from_fn(|| {
            let message = self.inboxes.get_message().unwrap();
            let is_its = |keyspace: &Keyspace| keyspace.inbox() == message.get_channel_name();
            let client = self.clients.iter().position(is_its)?;
            Some((client, message.get_payload_bytes().to_vec()))
        });
        // An empty one only counts the listeners.
        let heard = heard.filter(|(_, payload)| !payload.is_empty());
        let heard = heard.map(|(client, payload)| (client, Message::decode(&payload).unwrap()));
        let mut heard = Vec::from_iter(heard);
        // Stand-ins are told last: for each name, at most one waiter of each client.
        let models = self.names.iter_mut().map(|name| &mut name.model);
        let needy = Vec::from_iter(models.filter_map(|model| {
            std::mem::take(&mut model.needs_stand_in).then_some(&model.waiters)
        }));
        let stand_ins = heard.split_off(expected.len().min(heard.len()));
        let is_to_waiter = |&(client, Message { id, handoff }): &(usize, Message)| {
            let mut waiters = needy.iter().copied().flatten();
            handoff.is_none() && waiters.any(|waiter| waiter.owner == Owner { client, id })
        };
        assert!(
            stand_ins.len() <= needy.len() * self.listeners.len()
                && stand_ins.iter().all(is_to_waiter),
            "the server also sent {stand_ins:?}"
        );
        let gist = |&(client, m): &(usize, Message)| (client, m.id, m.handoff.is_some());
        assert_eq!(
            Vec::from_iter(heard.iter().map(gist)),
            Vec::from_iter(expected.iter().map(|(_, message)| gist(message))),
            "the server's messages (left) are not the model's"
        );
        for ((name, (_, modelled)), (_, real)) in expected.into_iter().zip(heard) {
            if let Some((modelled, real)) = modelled.handoff.zip(real.handoff) {
                self.names[name].pair(modelled.ticket, real.ticket);
                self.names[name].pair(modelled.token, real.token);
            }
        }
    }

    fn release_everything(&mut self) {
        self.is_ending = true;
        for claim in 0..self.claims.len() {
            self.send(&[(claim, ClaimOp::Release { token: None })]);
        }
        let mut keys: Vec<String> = self.commands.keys("*").unwrap();
        keys.retain(|key| *key != self.clients[0].counter(None));
        assert!(keys.is_empty(), "left over: {keys:?}");
        (0..2).for_each(|client| self.set_listening(client, false));
    }
}

impl Drop for Comparison<'_, '_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for (index, claim) in self.claims.iter().enumerate() {
                eprintln!("{index}: {claim:?}");
            }
            self.history.iter().for_each(|batch| eprintln!("{batch:?}"));
        }
    }
}

fn compare_replies(name: &mut Name, modelled: Response, real: Response, slack: u64) {
    match (&modelled, &real) {
        (Response::Granted { token: a }, Response::Granted { token: b }) => name.pair(*a, *b),
        (Response::Queued(a), Response::Queued(b)) => {
            name.pair(a.ticket, b.ticket);
            let is_near = a.check_in.abs_diff(b.check_in) <= Duration::from_millis(slack);
            assert!(a.position == b.position && is_near, "{b:?} is not {a:?}");
        }
        _ => assert_eq!(
            real, modelled,
            "the server's reply (left) is not the model's"
        ),
    }
}

fn compare_records(
    name: &mut Name,
    clients: &[Keyspace],
    entries: &[Entry],
    records: &[Record],
    slack: u64,
) {
    let agree = |(entry, record): (&Entry, &Record)| {
        let Owner { client, id } = entry.owner;
        let owner = format!("{id}:{}:", clients[client].client);
        let is_capped = record.owner.starts_with(&format!("{owner}0"));
        record.owner.starts_with(&owner)
            && record.expiry.abs_diff(entry.expiry) <= slack
            && (record.listened, record.is_aside) == (entry.listened, entry.is_aside)
            && is_capped != entry.is_lasting
    };
    assert!(
        entries.len() == records.len() && entries.iter().zip(records).all(agree),
        "the server has {records:#?} and the model {entries:#?}"
    );
    for (entry, record) in entries.iter().zip(records) {
        name.pair(entry.number, record.number);
    }
}

fn millis(time: Value) -> u64 {
    let (seconds, micros): (u64, u64) = from_redis_value(time).unwrap();
    seconds * 1000 + micros / 1000
}
