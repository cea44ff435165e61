//! A deployment: how peers reach it, and a look at its servers from the side.

use std::cell::Cell;
use std::time::Duration;

use leasehold::testing::{Cluster, Quorum, Server};
use redis::{FromRedisValue, InfoDict, Value};

use crate::request::{PREFIX, Settings};
use crate::support::{LONG_TTL, PATIENCE, SHORT_TTL, eventually};

pub struct Site<'a> {
    pub settings: Settings,
    /// Every server that holds data, replicas included.
    pub servers: &'a [Server],
    pub database: u8,
    /// The TTL for a scenario about renewal or expiry.
    pub short_ttl: Duration,
    pub has_queues: bool,
    names: Cell<u32>,
}

impl<'a> Site<'a> {
    pub fn new(url: String, servers: &'a [Server]) -> Self {
        Self {
            settings: Settings {
                url,
                // A label is the last field of an owner, so it may have the separator in it.
                label: "billing:eu".into(),
                request_timeout: PATIENCE,
                long_ttl: LONG_TTL,
                min_replicas: 0,
                sentinel_login: None,
            },
            servers,
            database: 0,
            short_ttl: SHORT_TTL,
            has_queues: true,
            names: Cell::new(0),
        }
    }

    pub fn one_server(server: &'a Server) -> Self {
        Self::new(server.url(), std::slice::from_ref(server))
    }

    pub fn cluster(cluster: &'a Cluster) -> Self {
        Self::new(cluster.url(), cluster.servers())
    }

    /// Returns once the servers are old enough to vote.
    pub async fn quorum(quorum: &'a Quorum, max_ttl: Duration) -> Self {
        let mut site = Self::new(quorum.url(), quorum.servers());
        (site.settings.long_ttl, site.has_queues) = (max_ttl, false);
        for server in site.servers {
            // A second at a time, since the whole wait can be longer than a test's patience.
            for age in 0..=max_ttl.as_secs() {
                let is_older = || info::<u64>(server, "uptime_in_seconds") > age;
                eventually("a server to age", is_older).await;
            }
        }
        site
    }

    /// A name that no other scenario here has, and that is not the start or the end of another.
    pub fn new_name(&self) -> String {
        format!("job{:04}", self.names.replace(self.names.get() + 1))
    }

    /// How many wait for the lock, or for the cache's load, of this name.
    pub fn waiters(&self, name: &str) -> usize {
        let count = |server| {
            let queues = self.keys(server, &format!("*leasehold:*queue:*:{name}"));
            let length =
                |key: &String| -> usize { self.query(server, &["ZCOUNT", key, "0", "+inf"]) };
            queues.iter().map(length).sum::<usize>()
        };
        self.primaries().map(count).sum()
    }

    /// Puts every fencing counter an hour ahead of its server's clock.
    pub fn advance_counters(&self) {
        for server in self.primaries() {
            for counter in self.keys(server, "*leasehold:fence*") {
                self.query::<Value>(server, &["INCRBY", &counter, "3600000000"]);
            }
        }
    }

    /// Moves every time that a single server has stored an hour ahead.
    pub fn step_clock_back(&self) {
        let script = include_str!("../undisturbed/step_back.lua");
        self.query::<()>(&self.servers[0], &["EVAL", script, "0"]);
    }

    /// Runs a script on each queue of a single server, a cache's included.
    pub fn run_on_queues(&self, script: &str) {
        let server = &self.servers[0];
        for queue in self.keys(server, "*leasehold:*queue:*") {
            self.query::<()>(server, &["EVAL", script, "1", &queue]);
        }
    }

    /// That of a lock's key on a single server.
    pub fn time_to_live(&self, name: &str) -> Duration {
        let key = format!("{PREFIX}{name}");
        Duration::from_millis(self.query(&self.servers[0], &["PTTL", &key]))
    }

    /// How many scripts the servers have been asked to run.
    pub fn script_calls(&self) -> u64 {
        let calls = |server| {
            let stats: InfoDict = query(server, &["INFO", "commandstats"]);
            ["cmdstat_eval", "cmdstat_evalsha"]
                .into_iter()
                .filter_map(move |command| stats.get::<String>(command))
                .map(|line| {
                    line.split(['=', ','])
                        .nth(1)
                        .unwrap()
                        .parse::<u64>()
                        .unwrap()
                })
        };
        self.servers.iter().flat_map(calls).sum()
    }

    fn primaries(&self) -> impl Iterator<Item = &'a Server> {
        let is_primary = |server: &&Server| {
            let role: Vec<Value> = query(server, &["ROLE"]);
            role[0] == Value::BulkString(b"master".into())
        };
        self.servers.iter().filter(is_primary)
    }

    fn keys(&self, server: &Server, pattern: &str) -> Vec<String> {
        self.query(server, &["KEYS", pattern])
    }

    fn query<T: FromRedisValue>(&self, server: &Server, command: &[&str]) -> T {
        query_at(&format!("{}/{}", server.url(), self.database), command)
    }
}

/// Runs a command as the default user, who may do anything.
pub fn query<T: FromRedisValue>(server: &Server, command: &[&str]) -> T {
    query_at(&server.url(), command)
}

pub fn info<T: FromRedisValue>(server: &Server, field: &str) -> T {
    let info: InfoDict = query(server, &["INFO"]);
    info.get(field).expect("a field of INFO")
}

fn query_at<T: FromRedisValue>(url: &str, command: &[&str]) -> T {
    let client = redis::Client::open(url).expect("a URL");
    let mut connection = client
        .get_connection_with_timeout(PATIENCE)
        .expect("connect");
    connection
        .set_read_timeout(Some(PATIENCE))
        .expect("set a timeout");
    let reply = redis::cmd(command[0])
        .arg(&command[1..])
        .query(&mut connection);
    reply.unwrap_or_else(|error| panic!("{command:?} failed: {error}"))
}
