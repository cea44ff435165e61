//! A running deployment, and the way that the behaviours are run on it.

use std::panic::AssertUnwindSafe;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, join_all};
use leasehold::testing::Server;
use leasehold::{Client, ClientBuilder};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, FromRedisValue};
use tokio::time::sleep;

use crate::kind::Kind;
use crate::support::*;
use crate::{cache, locks};

/// The prefix that the documented ACL rule allows.
const PREFIX: &str = "shop:";

const POLL: Duration = ms(50);

/// Names that a careless hash tag would put in another slot than their helper keys.
pub const ODD_NAMES: [&str; 7] = ["a{b}c", "{}x", "x}", "}", "{{y}}", "{", "é *\r\n\0'"];

pub struct Site {
    builder: ClientBuilder,
    /// To each server that holds data, bypassing the library. They must not block: all the
    /// behaviours share one thread.
    connections: Vec<MultiplexedConnection>,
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
    pub async fn new(builder: ClientBuilder, servers: &[Server]) -> Self {
        let patient = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(PATIENCE))
            .set_response_timeout(Some(PATIENCE));
        let connect = async |server: &Server| {
            let client = redis::Client::open(server.url()).unwrap();
            let connection = client.get_multiplexed_async_connection_with_config(&patient);
            connection.await.unwrap()
        };
        Self {
            builder: builder.prefix(PREFIX),
            connections: join_all(servers.iter().map(connect)).await,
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
        self.assert_nothing_is_left().await;
    }

    async fn assert_nothing_is_left(&self) {
        let started = Instant::now();
        loop {
            let mut left = self.keys("").await;
            left.retain(|key| !key.contains("leasehold:fence:"));
            if left.is_empty() {
                return;
            }
            assert!(started.elapsed() < PATIENCE, "left behind: {left:#?}");
            sleep(POLL).await;
        }
    }

    /// Waits until a claim is in line for `name`. On a quorum it only gives it a moment.
    pub async fn queued(&self, name: &str) {
        let queue = format!("queue:*{name}");
        promptly(&format!("a waiter for {name}"), async {
            sleep(POLL).await;
            while !self.is_quorum && self.keys(&queue).await.is_empty() {
                sleep(POLL).await;
            }
        })
        .await;
    }

    /// Deletes the lock's key wherever it is.
    pub async fn revoke(&self, name: &str) {
        self.ask::<()>(&["DEL", &format!("{PREFIX}{name}")]).await;
    }

    async fn keys(&self, text: &str) -> Vec<String> {
        let keys = self
            .ask::<Vec<String>>(&["KEYS", &format!("*{text}*")])
            .await;
        keys.concat()
    }

    /// The replies of the servers that the command is meant for.
    async fn ask<T: FromRedisValue>(&self, command: &[&str]) -> Vec<T> {
        let mut request = redis::cmd(command[0]);
        request.arg(&command[1..]);
        let mut connections = self.connections.clone();
        let replies = join_all(
            connections
                .iter_mut()
                .map(|server| request.query_async(server)),
        );
        (replies.await.into_iter())
            .filter_map(|reply| match reply {
                Err(error) if matches!(error.code(), Some("MOVED" | "READONLY")) => None,
                reply => Some(reply.expect(command[0])),
            })
            .collect()
    }
}
