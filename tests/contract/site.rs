//! A running deployment, and the way that the behaviours are run on it.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, join_all};
use leasehold::testing::Server;
use leasehold::{Client, ClientBuilder, LockGuard, Reply};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, FromRedisValue};
use tokio::time::{Instant, sleep};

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
    back_door: BackDoor,
    pub kinds: &'static [Kind],
    /// A quorum has no queue and no cache.
    pub is_quorum: bool,
    /// For the behaviours that outlast a TTL.
    pub short_ttl: Duration,
}

/// How the tests reach the keys themselves. It must not block: all the behaviours share one thread.
enum BackDoor {
    /// To each server that holds data.
    Connections(Vec<MultiplexedConnection>),
    /// A store in memory has no socket, so the commands run under a lock outside the prefix.
    Guard(LockGuard),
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
        let connections = join_all(servers.iter().map(connect)).await;
        Self::with(builder, BackDoor::Connections(connections))
    }

    pub async fn in_memory() -> Self {
        let server = leasehold::memory::Server::new();
        let guard = hold(&connect(&server.url()).await.mutex("back-door")).await;
        Self::with(builder(&server.url()), BackDoor::Guard(guard))
    }

    fn with(builder: ClientBuilder, back_door: BackDoor) -> Self {
        Self {
            builder: builder.prefix(PREFIX),
            back_door,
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
        let key = format!("{PREFIX}{name}");
        match &self.back_door {
            BackDoor::Connections(all) => _ = ask::<()>(all, &["DEL", &key]).await,
            BackDoor::Guard(guard) => {
                let delete = guard.guarded().command("DEL", key, [""; 0]);
                delete.run().await.unwrap();
            }
        }
    }

    async fn keys(&self, text: &str) -> Vec<String> {
        match &self.back_door {
            BackDoor::Connections(all) => {
                let keys = ask::<Vec<String>>(all, &["KEYS", &format!("*{text}*")]).await;
                keys.concat()
            }
            BackDoor::Guard(guard) => {
                let pattern = format!("{PREFIX}*{text}*");
                let scan = guard.guarded().command("SCAN", "0", ["MATCH", &pattern]);
                let mut cursor_and_keys = strings(scan.run().await.unwrap());
                cursor_and_keys.split_off(1)
            }
        }
    }
}

fn strings(replies: Vec<Reply>) -> Vec<String> {
    let of_one = |reply| match reply {
        Reply::Bytes(bytes) => vec![String::from_utf8(bytes).unwrap()],
        Reply::Array(replies) => strings(replies),
        other => panic!("{other:?} is no string"),
    };
    replies.into_iter().flat_map(of_one).collect()
}

/// The replies of the servers that the command is meant for.
async fn ask<T: FromRedisValue>(servers: &[MultiplexedConnection], command: &[&str]) -> Vec<T> {
    let mut request = redis::cmd(command[0]);
    request.arg(&command[1..]);
    let mut servers = servers.to_vec();
    let replies = join_all(servers.iter_mut().map(|server| request.query_async(server)));
    (replies.await.into_iter())
        .filter_map(|reply| match reply {
            Err(error) if matches!(error.code(), Some("MOVED" | "READONLY")) => None,
            reply => Some(reply.expect(command[0])),
        })
        .collect()
}
