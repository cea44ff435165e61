//! A running deployment, and the way that the behaviours are run on it.

use std::cell::RefCell;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, join_all};
use leasehold::testing::Server;
use leasehold::{Client, ClientBuilder};
use redis::{Connection, FromRedisValue};

use crate::kind::Kind;
use crate::support::*;
use crate::{cache, locks};

/// The prefix that the documented ACL rule allows.
const PREFIX: &str = "shop:";

/// Names that a careless hash tag would put in another slot than their helper keys.
pub const ODD_NAMES: [&str; 7] = ["a{b}c", "{}x", "x}", "}", "{{y}}", "{", "é *\r\n\0'"];

pub struct Site {
    builder: ClientBuilder,
    /// To each server that holds data, bypassing the library.
    connections: RefCell<Vec<Connection>>,
    pub kinds: &'static [Kind],
    /// A quorum has no queue and no cache.
    pub is_quorum: bool,
    /// For the behaviours that outlast a TTL.
    pub short_ttl: Duration,
}

/// What one behaviour has to work with: two clients, and a name that no other behaviour uses.
#[derive(Clone)]
pub struct Scene<'a> {
    pub site: &'a Site,
    pub a: &'a Client,
    pub b: &'a Client,
    pub name: String,
}

/// A behaviour under way, with its name.
pub type Run<'a> = (String, LocalBoxFuture<'a, ()>);

impl Scene<'_> {
    pub fn named(&self, name: String) -> Self {
        Self { name, ..*self }
    }
}

impl Site {
    pub fn new(builder: ClientBuilder, servers: &[Server]) -> Self {
        let connect = |server: &Server| {
            let client = redis::Client::open(server.url()).unwrap();
            let connection = client.get_connection_with_timeout(PATIENCE).unwrap();
            connection.set_read_timeout(Some(PATIENCE)).unwrap();
            connection
        };
        Self {
            builder: builder.prefix(PREFIX),
            connections: RefCell::new(servers.iter().map(connect).collect()),
            kinds: &Kind::ALL,
            is_quorum: false,
            short_ttl: SHORT_TTL,
        }
    }

    pub async fn client(&self) -> Client {
        self.builder.clone().connect().await.expect("connect")
    }

    pub async fn assert_keeps_the_contract(&self) {
        let (a, b) = (&self.client().await, &self.client().await);
        let (site, name) = (self, String::new());
        let scene = Scene { site, a, b, name };
        let mut runs = Vec::new();
        for &kind in self.kinds {
            runs.extend(locks::behaviours(&scene, kind));
        }
        if !self.is_quorum {
            runs.extend(cache::behaviours(&scene));
        }

        let outcomes = join_all(runs.into_iter().map(async |(name, run)| {
            let outcome = AssertUnwindSafe(run).catch_unwind().await;
            outcome.is_err().then_some(name)
        }));
        let failed = Vec::from_iter(outcomes.await.into_iter().flatten());

        assert!(failed.is_empty(), "these behaviours failed: {failed:#?}");
        self.assert_nothing_left_of("").await;
    }

    /// Waits until no key but a fencing counter has `text` in it.
    pub async fn assert_nothing_left_of(&self, text: &str) {
        eventually(&format!("the keys of {text:?} to go"), || {
            (self.keys(text).iter()).all(|key| key.contains("leasehold:fence:"))
        })
        .await;
    }

    /// Waits until `count` claims are in line for `name`. On a quorum it only gives them a moment.
    pub async fn queued(&self, name: &str, count: usize) {
        if self.is_quorum {
            return tokio::time::sleep(ms(100)).await;
        }
        eventually(&format!("{count} waiters for {name}"), || {
            let queues = self.keys(&format!("queue:*{name}"));
            let length = |queue: &String| self.ask(&["ZCOUNT", queue, "(0", "+inf"]);
            queues.iter().flat_map(length).max() == Some(count)
        })
        .await;
    }

    /// Deletes the lock's key wherever it is.
    pub fn revoke(&self, name: &str) {
        self.ask::<()>(&["DEL", &format!("{PREFIX}{name}")]);
    }

    fn keys(&self, text: &str) -> Vec<String> {
        self.ask::<Vec<String>>(&["KEYS", &format!("*{text}*")])
            .concat()
    }

    /// The replies of the servers that the command is meant for.
    fn ask<T: FromRedisValue>(&self, command: &[&str]) -> Vec<T> {
        let mut request = redis::cmd(command[0]);
        request.arg(&command[1..]);
        let mut connections = self.connections.borrow_mut();
        let replies = connections.iter_mut().map(|server| request.query(server));
        replies
            .filter_map(|reply| match reply {
                Err(error) if matches!(error.code(), Some("MOVED" | "READONLY")) => None,
                reply => Some(reply.expect(command[0])),
            })
            .collect()
    }
}
