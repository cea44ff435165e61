//! Reads what a store has for one name, by the format in `docs/protocol.md` and with no script.

use crate::memory::store::{Frame, Store};
use crate::protocol::tests::wire::execute;
use crate::protocol::tests::{helper_key, keyspace};
use crate::protocol::{ClaimKind, Id, Key};

const KEPT_TURN: &str = "~0:0:0:turn:0:";
const SET_ASIDE: u64 = 1 << 53;
/// How many digits a quorum's attempt adds to an owner's number.
const ATTEMPT_DIGITS: usize = 15;

/// A name, and the keys that its locks are kept in.
#[derive(Clone)]
pub(super) struct Name {
    pub(super) key: Key,
    pub(super) kinds: &'static [ClaimKind],
    pub(super) lock_key: String,
    queue_keys: Vec<String>,
}

/// A grant, or a place in a queue. Times are in ms on the server's clock.
#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    pub(super) id: Id,
    /// The token or the ticket.
    pub(super) number: u64,
    pub(super) expiry: u64,
    /// A key lives through the ms of its expiry, and a member of a sorted set does not.
    pub(super) gone_at: u64,
    pub(super) is_aside: bool,
}

/// The entries are in the order of their numbers, and may have expired.
#[derive(Clone, Debug, Default)]
pub(super) struct NameState {
    pub(super) holders: Vec<Entry>,
    pub(super) waiters: Vec<Entry>,
    /// Until when the turn is kept for the waiters that are set aside.
    pub(super) kept_until: u64,
}

impl Name {
    pub(super) fn new(index: usize, kinds: &'static [ClaimKind], has_queues: bool) -> Self {
        let keyspace = keyspace("");
        let is_load = kinds == [ClaimKind::Load];
        let key = match is_load {
            true => keyspace.entry("rows", &index.to_string()),
            false => keyspace.key(&index.to_string()),
        };
        let queues = kinds.iter().filter(|_| has_queues).map(|kind| match kind {
            ClaimKind::Load => "load-queue",
            ClaimKind::Redisson => "redisson-queue",
            _ => "queue",
        });
        let mut queue_keys = Vec::from_iter(queues.map(|role| helper_key(role, &key)));
        queue_keys.dedup();
        let lock_key = match is_load {
            true => helper_key("load", &key),
            false => key.text().to_string(),
        };
        Self {
            key,
            kinds,
            lock_key,
            queue_keys,
        }
    }

    /// If so, nothing orders the waiters of one against those of the other.
    pub(super) fn has_two_queues(&self) -> bool {
        self.queue_keys.len() > 1
    }

    /// `now` is what the store's clock shows.
    pub(super) fn read(&self, store: &mut Store, now: u64) -> NameState {
        let mut state = NameState::default();
        if let Some(expiry) = expiry(store, &self.lock_key, now) {
            state.holders = self.holders(store, expiry);
        }
        for key in &self.queue_keys {
            let Some(key_expiry) = expiry(store, key, now) else {
                continue;
            };
            let members = members(store, key);
            if let Some(turn) = members.iter().find(|member| member.0 == KEPT_TURN) {
                state.kept_until = state.kept_until.max(-turn.1 as u64);
            }
            let waiters = pairs(&members).map(|(id, ticket, expiry)| Entry {
                id,
                number: ticket / if ticket >= SET_ASIDE { 1024 } else { 1 },
                expiry,
                gone_at: expiry.min(key_expiry + 1),
                is_aside: ticket >= SET_ASIDE,
            });
            state.waiters.extend(waiters);
        }
        state.holders.sort_by_key(|entry| entry.number);
        state.waiters.sort_by_key(|entry| entry.number);
        state
    }

    fn holders(&self, store: &mut Store, key_expiry: u64) -> Vec<Entry> {
        let key = &self.lock_key;
        let grant = |id, number, expiry: u64, gone_at: u64| Entry {
            id,
            number,
            expiry: expiry.min(key_expiry),
            gone_at: gone_at.min(key_expiry + 1),
            is_aside: false,
        };
        let only = |id, token: &str| vec![grant(id, token.parse().unwrap(), u64::MAX, u64::MAX)];
        if let Some(value) = text(execute(store, 0, &["GET", key])) {
            let (token, owner) = value["leasehold:1:".len()..].split_once(':').unwrap();
            return only(id_of(owner), token);
        }
        if let Frame::Array(fields) = execute(store, 0, &["HGETALL", key]) {
            assert_eq!(fields.len(), 2, "a Redisson lock has two holders");
            let field = text(fields[0].clone()).unwrap();
            let (id, token) = field.rsplit_once('-').unwrap().1.split_once(':').unwrap();
            return only(Id::from_str_radix(id, 16).unwrap(), token);
        }
        let members = members(store, key);
        let holders = pairs(&members).map(|(id, expiry, token)| grant(id, token, expiry, expiry));
        holders.collect()
    }
}

pub(super) fn text(frame: Frame) -> Option<String> {
    match frame {
        Frame::Bulk(bytes) => Some(String::from_utf8(bytes).unwrap()),
        _ => None,
    }
}

pub(super) fn texts(frame: Frame) -> Vec<String> {
    let Frame::Array(items) = frame else {
        panic!("{frame:?} is not an array");
    };
    items.into_iter().filter_map(text).collect()
}

pub(super) fn all_keys(store: &mut Store) -> Vec<String> {
    let Frame::Array(mut page) = execute(store, 0, &["SCAN", "0"]) else {
        panic!("SCAN has failed");
    };
    texts(page.remove(1))
}

/// P8: a key that is there has a TTL.
pub(super) fn expiry(store: &mut Store, key: &str, now: u64) -> Option<u64> {
    match execute(store, 0, &["PTTL", key]) {
        Frame::Integer(-2) => None,
        Frame::Integer(left @ 0..) => Some(now + left as u64),
        _ => panic!("{key} has no TTL"),
    }
}

fn members(store: &mut Store, key: &str) -> Vec<(String, f64)> {
    let words = texts(execute(store, 0, &["ZRANGE", key, "0", "-1", "WITHSCORES"]));
    let member = |pair: &[String]| (pair[0].clone(), pair[1].parse().unwrap());
    words.chunks(2).map(member).collect()
}

/// For each owner in a sorted set: its number, its score, and minus the score of its twin after `~`.
fn pairs(members: &[(String, f64)]) -> impl Iterator<Item = (Id, u64, u64)> {
    let owners = members.iter().filter(|member| member.1 > 0.0);
    owners.map(|(owner, score)| {
        let twin = members
            .iter()
            .find(|it| it.0.strip_prefix('~') == Some(owner));
        let twin = twin.unwrap_or_else(|| panic!("{owner} has no twin"));
        (id_of(owner), *score as u64, -twin.1 as u64)
    })
}

/// A run numbers the claims of all its clients together, so the number alone tells them apart.
fn id_of(owner: &str) -> Id {
    let number = owner.split_once(':').unwrap().0;
    let digits = number.len().checked_sub(ATTEMPT_DIGITS);
    number[..digits.unwrap_or(number.len())].parse().unwrap()
}
