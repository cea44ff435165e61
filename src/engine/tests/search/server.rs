//! A store that runs the real scripts, and what can be read of the lock in it.

use std::time::Duration;

use super::bounds::{Bounds, Instant, MOST, time};
use crate::memory::store::{Frame, Store};
use crate::protocol::tests::wire;
use crate::protocol::{Attempt, Keyspace, Message, Request, Response};
use crate::time::Time;

pub(super) const NAME: &str = "job";
/// The Unix time of the first instant.
const EPOCH: Duration = Duration::from_secs(1_800_000_000);
/// Long enough for a quorum's server to vote.
const UPTIME: Duration = Duration::from_secs(60);

/// The lock's key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Grant {
    pub(super) client: u8,
    /// 0 except on a quorum.
    attempt: u64,
    pub(super) token: u64,
    /// On the clients' clock.
    expiry: Duration,
}

impl Grant {
    pub(super) fn expiry(&self) -> Time {
        Time::ZERO + self.expiry
    }

    pub(super) fn is_later_than(&self, attempt: Attempt) -> bool {
        let mut counter = Attempt::default();
        (0..self.attempt).any(|_| counter.advance() > attempt)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Contents {
    pub(super) grant: Option<Grant>,
    /// Which clients have an entry in the queue, living or dead.
    pub(super) queued: [bool; MOST],
    /// There is no key but the counter.
    pub(super) is_empty: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Server {
    store: Store,
    skew: Duration,
    pub(super) now: Instant,
}

impl Server {
    pub(super) fn new(index: u8, bounds: &Bounds, keyspaces: &[Keyspace]) -> Self {
        let mut store = Store::default();
        // A restart adds one.
        store.run_id = 10 * u64::from(index);
        store.advance(EPOCH - UPTIME);
        if !bounds.is_quorum() {
            for (client, keyspace) in (0..).zip(keyspaces) {
                wire::execute(&mut store, client, &["SUBSCRIBE", &keyspace.inbox()]);
            }
        }
        let is_last = index + 1 == bounds.servers;
        let skew = if is_last { bounds.skew } else { Duration::ZERO };
        let mut server = Self {
            store,
            skew,
            now: 0,
        };
        server.advance(0);
        server
    }

    pub(super) fn advance(&mut self, now: Instant) {
        self.now = now;
        (self.store).advance(EPOCH + self.skew + time(now).since(Time::ZERO));
    }

    pub(super) fn restart(&mut self) {
        self.store.restart_empty();
        self.advance(self.now);
    }

    /// Gives the reply, and the messages with the clients that they are for.
    pub(super) fn run(
        &mut self,
        keyspace: &Keyspace,
        request: &Request,
    ) -> Result<(Response, Vec<(u64, Message)>), String> {
        let mut replies = wire::run_batch(&mut self.store, keyspace, std::slice::from_ref(request));
        let reply = (replies.remove(0)).map_err(|error| format!("a script failed: {error:?}"))?;
        Ok((reply, wire::take_messages(&mut self.store)))
    }

    pub(super) fn contents(&self, keyspaces: &[Keyspace]) -> Contents {
        let mut store = self.store.clone();
        let mut ask = |words: &[&str]| texts(wire::execute(&mut store, 0, words));
        let client_in = |text: &str| keyspaces.iter().position(|it| text.contains(&it.client));

        let grant = ask(&["GET", NAME]).pop().map(|value| {
            let fields = Vec::from_iter(value.split(':'));
            // A key with no TTL answers -1, and so seems to last for ages.
            let left = ask(&["PTTL", NAME])[0].parse().unwrap_or(u32::MAX);
            Grant {
                client: client_in(&value).unwrap() as u8,
                attempt: fields[3][1..].parse().unwrap_or(0),
                token: fields[2].parse().unwrap(),
                expiry: time(self.now).since(Time::ZERO) + Duration::from_millis(left.into()),
            }
        });
        let mut keys = ask(&["SCAN", "0"]).split_off(1);
        keys.retain(|key| !key.contains(":fence:"));
        let mut queued = [false; MOST];
        for queue in keys.iter().filter(|key| key.contains(":queue:")) {
            for member in ask(&["ZRANGE", queue, "0", "-1"]) {
                queued[client_in(&member).unwrap()] = true;
            }
        }
        Contents {
            grant,
            queued,
            is_empty: keys.is_empty(),
        }
    }
}

fn texts(frame: Frame) -> Vec<String> {
    match frame {
        Frame::Nil => Vec::new(),
        Frame::Integer(number) => vec![number.to_string()],
        Frame::Bulk(bytes) => vec![String::from_utf8(bytes).unwrap()],
        Frame::Array(items) => items.into_iter().flat_map(texts).collect(),
        frame => panic!("the store answered {frame:?}"),
    }
}
