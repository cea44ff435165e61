//! Reads and edits what a real server keeps for one name.

use redis::{Pipeline, Value, from_redis_value};

use crate::protocol::{ClaimKind, Key, Keyspace};

const KEPT_TURN: &str = "~0:0:0:turn:0:";

/// A grant or a place in the queue, as the server has it.
#[derive(Debug)]
pub(super) struct Record {
    pub(super) owner: String,
    /// The token or the ticket.
    pub(super) number: u64,
    pub(super) expiry: u64,
    pub(super) listened: bool,
    pub(super) is_aside: bool,
}

/// Everything that a name has. The records are in the order of their numbers.
pub(super) struct Stored {
    pub(super) holders: Vec<Record>,
    pub(super) waiters: Vec<Record>,
    pub(super) kept_until: Option<u64>,
}

pub(super) struct Store {
    key: String,
    queue: String,
    is_mutex: bool,
}

impl Store {
    pub(super) fn new(keyspace: &Keyspace, key: &Key, kind: ClaimKind) -> Self {
        Self {
            key: key.text().to_string(),
            queue: keyspace.helper("queue", key).to_string(),
            is_mutex: kind == ClaimKind::Mutex,
        }
    }

    /// Adds the commands whose replies [`Self::read`] takes.
    pub(super) fn ask(&self, pipe: &mut Pipeline) {
        match self.is_mutex {
            true => pipe.get(&self.key),
            false => pipe.zrange_withscores(&self.key, 0, -1),
        };
        pipe.pttl(&self.key);
        pipe.zrange_withscores(&self.queue, 0, -1).pttl(&self.queue);
    }

    /// The replies were made within `slack` ms after `now`.
    pub(super) fn read(
        &self,
        replies: &mut impl Iterator<Item = Value>,
        now: u64,
        slack: u64,
    ) -> Stored {
        let [key, key_ttl, queue, queue_ttl] = [(); 4].map(|()| replies.next().unwrap());
        let forever = Value::Int(-1);
        assert!(key_ttl != forever && queue_ttl != forever, "no TTL");
        let key_expiry = now.saturating_add_signed(from_redis_value(key_ttl).unwrap());

        let holders = if self.is_mutex {
            let value: Option<String> = from_redis_value(key).unwrap();
            Vec::from_iter(value.map(|value| {
                let grant = value.strip_prefix("leasehold:1:").unwrap();
                let (token, owner) = grant.split_once(':').unwrap();
                Record {
                    owner: owner.to_owned(),
                    number: token.parse().unwrap(),
                    expiry: key_expiry,
                    listened: false,
                    is_aside: false,
                }
            }))
        } else {
            let mut holders = records(from_redis_value(key).unwrap(), |expiry, token| {
                (token, expiry)
            });
            holders.retain(|holder| holder.expiry > now);
            let is_covered = |holder: &Record| holder.expiry <= key_expiry + slack;
            assert!(holders.iter().all(is_covered), "a grant outlasts the key");
            holders
        };
        let mut queue: Vec<(String, f64)> = from_redis_value(queue).unwrap();
        let turn = queue.extract_if(.., |(text, _)| text == KEPT_TURN).next();
        Stored {
            holders,
            waiters: records(queue, |ticket, expiry| (ticket, expiry)),
            kept_until: turn.map(|(_, score)| -score as u64),
        }
    }

    /// Adds the commands that give the holders, the waiters and the kept turn these times.
    pub(super) fn write(&self, pipe: &mut Pipeline, stored: &Stored) {
        let holders = &stored.holders;
        for holder in holders.iter().filter(|_| !self.is_mutex) {
            pipe.zadd(&self.key, &holder.owner, holder.expiry);
        }
        if let Some(last) = holders.iter().map(|holder| holder.expiry).max() {
            pipe.pexpire_at(&self.key, last as i64);
        }
        for waiter in &stored.waiters {
            let lease = waiter.expiry as f64 + if waiter.listened { 0.25 } else { 0.0 };
            pipe.zadd(&self.queue, format!("~{}", waiter.owner), -lease);
        }
        if let Some(until) = stored.kept_until {
            pipe.zadd(&self.queue, KEPT_TURN, -(until as i64));
        }
        pipe.expire(&self.queue, 24 * 60 * 60);
    }
}

/// Reads a sorted set in which each owner has a score, and its twin after a `~` a negative one.
fn records(
    members: Vec<(String, f64)>,
    number_and_expiry: fn(u64, u64) -> (u64, u64),
) -> Vec<Record> {
    let owners = members.iter().filter(|(_, score)| *score > 0.0);
    let twins = members.iter().filter(|(text, _)| text.starts_with('~'));
    assert_eq!(owners.clone().count(), twins.clone().count(), "{members:?}");
    let mut records = Vec::from_iter(owners.map(|(owner, score)| {
        let twin = twins.clone().find(|(text, _)| text[1..] == *owner).unwrap();
        let (number, expiry) = number_and_expiry(*score as u64, -twin.1 as u64);
        let is_aside = number >= 1 << 53;
        Record {
            owner: owner.clone(),
            number: if is_aside { number / 1024 } else { number },
            expiry,
            listened: twin.1.fract() == -0.25,
            is_aside,
        }
    }));
    records.sort_by_key(|record| record.number);
    records
}
