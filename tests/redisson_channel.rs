//! A waiter for a Redisson lock listens on its channel. Plain commands play Java's part.

mod support;

use leasehold::testing::{Cluster, Server};
use redis::{Connection, InfoDict};

use crate::support::{Redis, connect, eventually, granted, ms, promptly};

/// A Java process that holds one lock, as the server sees it.
struct Java {
    connection: Connection,
    key: &'static str,
    channel: &'static str,
    publish: &'static str,
}

impl Java {
    fn holding(server: &Server, key: &'static str, channel: &'static str) -> Self {
        let connection = redis::Client::open(server.url()).unwrap().get_connection();
        let mut java = Self {
            connection: connection.unwrap(),
            key,
            channel,
            publish: "PUBLISH",
        };
        java.run::<()>(&["HSET", key, "0b1f6c1e-7a52-4c8e-9d3b-5f2a8e7c4d10:1", "1"]);
        java.run::<()>(&["PEXPIRE", key, "120000"]);
        java
    }

    fn run<T: redis::FromRedisValue>(&mut self, command: &[&str]) -> T {
        let reply = redis::cmd(command[0])
            .arg(&command[1..])
            .query(&mut self.connection);
        reply.unwrap()
    }

    /// Announces a release, and says how many heard it.
    fn announce(&mut self) -> u32 {
        self.run(&[self.publish, self.channel, "0"])
    }

    fn release(&mut self) {
        self.run::<()>(&["DEL", self.key]);
        self.announce();
    }

    /// How often a waiter has looked at the lock.
    fn looks(&mut self) -> u64 {
        let stats: InfoDict = self.run(&["INFO", "commandstats"]);
        let calls = stats.get::<String>("cmdstat_pttl").unwrap_or_default();
        calls
            .split(['=', ','])
            .nth(1)
            .map_or(0, |calls| calls.parse().unwrap())
    }

    /// Shows that the waiter looks when it is told to, and otherwise only about once a second.
    async fn is_listened_to(&mut self) {
        eventually("a subscriber", || self.announce() == 1).await;
        promptly("twenty wake-ups", async {
            for _ in 0..20 {
                let before = self.looks();
                self.announce();
                eventually("a look", || self.looks() > before).await;
            }
        })
        .await;
        let (before, started) = (self.looks(), std::time::Instant::now());
        tokio::time::sleep(ms(500)).await;
        assert!(self.looks() - before <= 3 + started.elapsed().as_secs());
    }
}

#[tokio::test]
async fn a_release_wakes_the_waiter_which_then_stops_listening() {
    let redis = Redis::start();
    for (name, channel) in [
        ("job", "redisson_lock__channel:{job}"),
        ("a{b}c", "redisson_lock__channel:a{b}c"),
    ] {
        let mut java = Java::holding(&redis, name, channel);
        let lock = redis.client().await.redisson_lock(name);
        let waiter = tokio::spawn(async move { lock.lock().await });
        java.is_listened_to().await;

        java.release();

        let _guard = granted(waiter).await;
        eventually("no subscriber", || java.announce() == 0).await;
    }
}

#[tokio::test]
async fn a_cancelled_waiter_stops_listening() {
    let redis = Redis::start();
    let mut java = Java::holding(&redis, "job", "redisson_lock__channel:{job}");
    let client = redis.client().await;
    let lock = client.redisson_lock("job");
    let waiter = tokio::spawn(async move { lock.lock().await });
    eventually("a subscriber", || java.announce() == 1).await;

    waiter.abort();

    eventually("no subscriber", || java.announce() == 0).await;
    client.ping().await.unwrap();
}

#[tokio::test]
async fn a_killed_subscription_comes_back() {
    let redis = Redis::start();
    let mut java = Java::holding(&redis, "job", "redisson_lock__channel:{job}");
    let lock = redis.client().await.redisson_lock("job");
    let _waiter = tokio::spawn(async move { lock.lock().await });
    eventually("a subscriber", || java.announce() == 1).await;

    redis.run(&["CLIENT", "KILL", "TYPE", "pubsub"]);

    java.is_listened_to().await;
}

#[tokio::test]
async fn without_the_right_to_the_channel_the_waiter_polls() {
    let redis = Redis::start();
    let mut java = Java::holding(&redis, "job", "redisson_lock__channel:{job}");
    let url = redis.user("narrow", "secret", "~* +@all resetchannels &leasehold:*");
    let lock = connect(&url).await.redisson_lock("job");
    let waiter = tokio::spawn(async move { lock.lock().await });
    eventually("more looks than the backstop makes", || java.looks() > 20).await;

    java.release();

    granted(waiter).await.release().await.unwrap();
}

#[tokio::test]
async fn on_a_cluster_the_waiter_hears_the_sharded_channel() {
    let cluster = Cluster::start().unwrap();
    let primary = &cluster.servers()[cluster.primary_of("job").unwrap()];
    let mut java = Java::holding(primary, "job", "redisson_lock__channel:{job}");
    // Redis 6.2 has no sharded channels, and Redisson uses the plain one there.
    let known: Vec<redis::Value> = java.run(&["COMMAND", "INFO", "SPUBLISH"]);
    if known != [redis::Value::Nil] {
        java.publish = "SPUBLISH";
    }
    let lock = connect(&cluster.url()).await.redisson_lock("job");
    let waiter = tokio::spawn(async move { lock.lock().await });
    java.is_listened_to().await;

    java.release();

    let _guard = granted(waiter).await;
    eventually("no subscriber", || java.announce() == 0).await;
}
