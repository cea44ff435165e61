//! A private server, seen from the side: the tests' own connection bypasses the library.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};
use std::time::{Duration, Instant};

use leasehold::testing::{Proxy, Server};
use leasehold::{Client, Error, LockGuard, Mutex};
use redis::{Connection, FromRedisValue, InfoDict, RedisResult};
use tokio::task::JoinHandle;

use super::{LONG_TTL, PATIENCE, connect, eventually, ms};

/// A [`Server`] with a connection for looking at its keys and meddling with them.
pub struct Redis {
    server: Server,
    connection: RefCell<Connection>,
}

impl Redis {
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    pub fn start_with(args: &[&str]) -> Self {
        let server = Server::start_with(args).expect("start a server");
        let connection = RefCell::new(open(&server).expect("connect to the server"));
        Self { server, connection }
    }

    /// One cluster-enabled node that owns every slot.
    pub async fn start_cluster_node() -> Self {
        let redis = Self::start_with(&["--cluster-enabled", "yes"]);
        let slots: Vec<String> = (0..16_384).map(|slot| slot.to_string()).collect();
        let mut command = vec!["CLUSTER", "ADDSLOTS"];
        command.extend(slots.iter().map(String::as_str));
        redis.run(&command);
        eventually("the cluster to come up", || {
            redis
                .query::<String>(&["CLUSTER", "INFO"])
                .contains("cluster_state:ok")
        })
        .await;
        redis
    }

    /// A new client with a direct link.
    pub async fn client(&self) -> Client {
        connect(&self.url()).await
    }

    pub fn proxy(&self) -> Proxy {
        Proxy::start(self.addr()).expect("start a proxy")
    }

    /// A new client whose link passes through a proxy of its own.
    pub async fn proxied_client(&self) -> (Proxy, Client) {
        let proxy = self.proxy();
        let client = connect(&proxy.url()).await;
        (proxy, client)
    }

    /// Creates an ACL user, and gives the URL that logs in as that user.
    pub fn user(&self, name: &str, password: &str, rules: &str) -> String {
        let secret = format!(">{password}");
        let mut command = vec!["ACL", "SETUSER", name, "on", &secret, "resetchannels"];
        command.extend(rules.split(' '));
        self.run(&command);
        format!("redis://{name}:{password}@{}", self.addr())
    }

    /// A separate connection, for a command that blocks or subscribes.
    pub fn connection(&self) -> Connection {
        open(&self.server).expect("connect to the server")
    }

    pub fn try_query<T: FromRedisValue>(&self, command: &[&str]) -> RedisResult<T> {
        let mut request = redis::cmd(command[0]);
        request.arg(&command[1..]);
        let mut connection = self.connection.borrow_mut();
        match request.query(&mut *connection) {
            // The test has restarted the server since the last command.
            Err(error) if error.is_connection_dropped() => {
                *connection = open(&self.server)?;
                request.query(&mut *connection)
            }
            reply => reply,
        }
    }

    #[track_caller]
    pub fn query<T: FromRedisValue>(&self, command: &[&str]) -> T {
        match self.try_query(command) {
            Ok(reply) => reply,
            Err(error) => panic!("{} failed: {error}", command[0]),
        }
    }

    #[track_caller]
    pub fn run(&self, command: &[&str]) {
        self.query::<()>(command);
    }

    pub fn configure(&self, setting: &str, value: &str) {
        self.run(&["CONFIG", "SET", setting, value]);
    }

    pub fn get(&self, key: &str) -> Option<String> {
        self.query(&["GET", key])
    }

    pub fn exists(&self, key: &str) -> bool {
        self.query(&["EXISTS", key])
    }

    pub fn delete(&self, key: &str) {
        assert!(self.query::<bool>(&["DEL", key]), "{key} did not exist");
    }

    /// Milliseconds until the key expires: -1 without a TTL, -2 without the key.
    pub fn pttl(&self, key: &str) -> i64 {
        self.query(&["PTTL", key])
    }

    /// Writes the key as a client of another lock library would, with [`LONG_TTL`].
    pub fn set_foreign_holder(&self, key: &str) {
        self.run(&[
            "SET",
            key,
            "foreign",
            "PX",
            &LONG_TTL.as_millis().to_string(),
        ]);
    }

    pub fn keys(&self, pattern: &str) -> Vec<String> {
        self.query(&["KEYS", pattern])
    }

    pub fn counters(&self) -> Vec<String> {
        self.keys("*leasehold:fence:*")
    }

    /// Every key but the fencing counters, which are meant to stay.
    pub fn leftovers(&self) -> Vec<String> {
        let mut keys = self.keys("*");
        keys.retain(|key| !key.contains("leasehold:fence:"));
        keys
    }

    /// Waits until only fencing counters are left.
    pub async fn emptied(&self) {
        eventually("every key but the counter to go", || {
            self.leftovers().is_empty()
        })
        .await;
    }

    /// How many claims wait in line, over all names.
    pub fn waiters(&self) -> usize {
        self.keys("*leasehold:queue:*")
            .iter()
            .map(|queue| self.query::<usize>(&["ZCOUNT", queue, "(0", "+inf"]))
            .sum()
    }

    /// Waits until exactly `count` claims wait in line.
    pub async fn queued(&self, count: usize) {
        eventually(&format!("{count} waiters"), || self.waiters() == count).await;
    }

    /// Starts a task that locks `mutex`, and returns once the server has put it in line.
    pub async fn enqueue(&self, mutex: &Mutex) -> JoinHandle<Result<LockGuard, Error>> {
        let ahead = self.waiters();
        let mutex = mutex.clone();
        let waiter = tokio::spawn(async move { mutex.lock().await });
        self.queued(ahead + 1).await;
        waiter
    }

    pub fn channels(&self) -> Vec<String> {
        self.query(&["PUBSUB", "CHANNELS"])
    }

    /// A number from `INFO`.
    pub fn stat(&self, field: &str) -> u64 {
        let info: InfoDict = self.query(&["INFO"]);
        info.get(field)
            .unwrap_or_else(|| panic!("INFO has no {field}"))
    }

    /// How many scripts the server has been asked to run.
    pub fn script_calls(&self) -> u64 {
        let info: InfoDict = self.query(&["INFO", "commandstats"]);
        ["cmdstat_eval", "cmdstat_evalsha"]
            .into_iter()
            .filter_map(|command| info.get::<String>(command))
            .map(|stats| {
                let calls = stats.split(['=', ',']).nth(1).expect("calls=N");
                calls.parse::<u64>().expect("a count")
            })
            .sum()
    }

    /// Asserts that the guard's lease ends at least `grace` before its key does.
    #[track_caller]
    pub fn assert_lease_ends_first(&self, guard: &LockGuard, key: &str, grace: Duration) {
        // Read in this order, a renewal or a stall between the readings can only favour the lease.
        let start = Instant::now();
        let lease = guard.remaining();
        let key_left = u64::try_from(self.pttl(key)).expect("the key exists and has a TTL");
        let key_left = ms(key_left) + start.elapsed();
        assert!(
            lease + grace <= key_left,
            "a lease of {lease:?} and a grace of {grace:?} outlast the key's {key_left:?}"
        );
    }
}

fn open(server: &Server) -> RedisResult<Connection> {
    let connection = redis::Client::open(server.url())?.get_connection_with_timeout(PATIENCE)?;
    connection.set_read_timeout(Some(PATIENCE))?;
    Ok(connection)
}

impl Deref for Redis {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

impl DerefMut for Redis {
    fn deref_mut(&mut self) -> &mut Server {
        &mut self.server
    }
}
