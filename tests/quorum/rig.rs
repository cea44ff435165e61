//! Five servers, seen from the side.

use std::net::SocketAddr;
use std::ops::Range;

use leasehold::testing::{Proxy, Quorum, Server};
use leasehold::{Client, ClientBuilder};
use redis::{FromRedisValue, InfoDict};

use crate::support::{self, PATIENCE, SHORT_TTL, eventually};

pub const ALL: Range<usize> = 0..5;
pub const NAME: &str = "job";
pub const COUNTER: &str = "leasehold:fence:{0}";

pub struct Rig(Quorum);

impl Rig {
    /// Servers that are too young to vote.
    pub fn fresh() -> Self {
        Self(Quorum::start().expect("start a quorum"))
    }

    pub async fn start() -> Self {
        let rig = Self::fresh();
        for index in ALL {
            eventually("a server to come of age", || {
                rig.stat(index, "uptime_in_seconds") > SHORT_TTL.as_secs()
            })
            .await;
        }
        rig
    }

    pub fn url(&self) -> String {
        self.0.url()
    }

    pub fn addr(&self, index: usize) -> SocketAddr {
        self.0.servers()[index].addr()
    }

    pub fn server(&mut self, index: usize) -> &mut Server {
        &mut self.0.servers_mut()[index]
    }

    pub async fn client(&self) -> Client {
        builder(&self.url()).connect().await.expect("connect")
    }

    /// A client that reaches each server through a proxy of its own.
    pub async fn proxied_client(&self) -> (Vec<Proxy>, Client) {
        let start = |index| Proxy::start(self.addr(index)).expect("start a proxy");
        let proxies: Vec<_> = ALL.map(start).collect();
        let url = url_of(proxies.iter().map(Proxy::addr));
        let client = builder(&url).connect().await.expect("connect");
        // Every connection is open once a lock has reached every server.
        let guard = support::hold(&client.mutex("warm-up")).await;
        self.has_key_on("warm-up", ALL).await;
        guard.release().await.expect("release");
        eventually("the warm-up to end", || self.copies("warm-up", ALL) == 0).await;
        self.run(ALL, &["CONFIG", "RESETSTAT"]);
        (proxies, client)
    }

    pub fn query<T: FromRedisValue>(&self, index: usize, command: &[&str]) -> T {
        let client = redis::Client::open(self.0.servers()[index].url()).expect("a URL");
        let mut connection = (client.get_connection_with_timeout(PATIENCE)).expect("connect");
        let reply = redis::cmd(command[0])
            .arg(&command[1..])
            .query(&mut connection);
        reply.unwrap_or_else(|error| panic!("{} failed: {error}", command[0]))
    }

    pub fn run(&self, servers: Range<usize>, command: &[&str]) {
        servers.for_each(|index| self.query(index, command));
    }

    pub fn get(&self, index: usize, key: &str) -> Option<String> {
        self.query(index, &["GET", key])
    }

    /// How many of these servers have the key.
    pub fn copies(&self, key: &str, servers: Range<usize>) -> usize {
        servers.filter_map(|index| self.get(index, key)).count()
    }

    pub async fn has_key_on(&self, key: &str, servers: Range<usize>) {
        eventually("the key to be on the servers", || {
            self.copies(key, servers.clone()) == servers.len()
        })
        .await;
    }

    pub fn stat(&self, index: usize, field: &str) -> u64 {
        let info: InfoDict = self.query(index, &["INFO"]);
        info.get(field).expect("a field of INFO")
    }

    /// How often a server has run `command`, in scripts too.
    pub fn calls(&self, index: usize, command: &str) -> u64 {
        let info: InfoDict = self.query(index, &["INFO", "commandstats"]);
        let stats = info.get::<String>(&format!("cmdstat_{command}"));
        let calls = stats.and_then(|stats| stats.split(['=', ',']).nth(1)?.parse().ok());
        calls.unwrap_or(0)
    }
}

/// A builder whose locks are as long as the servers' wait to vote allows.
pub fn builder(url: &str) -> ClientBuilder {
    support::builder(url).ttl(SHORT_TTL).max_ttl(SHORT_TTL)
}

pub fn url_of(hosts: impl IntoIterator<Item = impl ToString>) -> String {
    let hosts: Vec<_> = hosts.into_iter().map(|host| host.to_string()).collect();
    format!("redis+quorum://{}", hosts.join(","))
}
