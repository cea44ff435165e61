//! `redisson_lock` against the real Redisson. Run it with `scripts/test-redisson`, which builds the
//! Java side.

#[path = "../support/mod.rs"]
mod support;

use std::process::Command;
use std::time::Duration;
use std::{env, fs, slice};

use leasehold::Client;
use leasehold::testing::{Cluster, Holder, Program, Server};
use tempfile::TempDir;
use tokio::time::sleep;

use self::support::*;

/// Redisson's first renewal loads classes, which a loaded machine is slow to do.
const JAVA_TTL: Duration = secs(4);

/// A process that runs `java/Peer.java`.
struct Java {
    process: Holder,
    directory: TempDir,
}

impl Java {
    fn start(url: &str, ttl: Duration, role: &str, names: &[&str]) -> Self {
        let class_path = env::var("LEASEHOLD_TEST_CLASSPATH")
            .expect("these tests are run by scripts/test-redisson");
        let directory = TempDir::new().unwrap();
        let mut java = Command::new("java");
        java.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"])
            .args(["-cp", &class_path, "Peer", url])
            .arg(ttl.as_millis().to_string())
            .arg(directory.path())
            .arg(role)
            .args(names);
        let process = Holder::spawn(java).unwrap();
        let mut java = Self { process, directory };
        java.says("connected");
        java
    }

    #[track_caller]
    fn says(&mut self, word: &str) -> String {
        self.process.wait_for(word).unwrap()
    }

    fn proceed(&self) {
        fs::write(self.directory.path().join("proceed"), "").unwrap();
    }
}

/// Waits until a Java thread has found the lock busy and gone to sleep.
async fn java_waits(servers: &[Server], name: &str) {
    let listens = |server: &Server| {
        let client = redis::Client::open(server.url()).unwrap();
        let mut connection = client.get_connection().unwrap();
        // Redis 6.2 has no sharded channels.
        ["CHANNELS", "SHARDCHANNELS"].into_iter().any(|listing| {
            let channels = redis::cmd("PUBSUB").arg(listing).query(&mut connection);
            let channels: Vec<String> = channels.unwrap_or_default();
            channels.iter().any(|channel| channel.contains(name))
        })
    };
    eventually("Java to subscribe", || servers.iter().any(listens)).await;
    // It tries once more after subscribing.
    sleep(STALL).await;
}

/// With TTLs far longer than the test waits, only a release can let the other side in.
async fn assert_each_side_wakes_the_other(url: &str, servers: &[Server]) {
    let names = ["job", "tenant:{7}:report"];
    let client = connect(url).await;
    let mut guards = Vec::new();
    for name in names {
        guards.push(hold(&client.redisson_lock(name)).await);
    }
    let mut java = Java::start(url, LONG_TTL, "hold", &names);

    for (name, guard) in names.into_iter().zip(guards) {
        java_waits(servers, name).await;
        guard.release().await.unwrap();
        let (_, took) = timed(async { java.says("holding") }).await;
        assert!(took < PATIENCE, "{took:?}");

        let lock = client.redisson_lock(name);
        assert!(is_busy(&lock).await);
        let mut waiter = tokio::spawn(async move { lock.lock().await });
        stays_pending("the Rust waiter", ms(500), &mut waiter).await;
        java.proceed();
        java.says("released");
        granted(waiter).await.release().await.unwrap();
    }
}

#[tokio::test]
async fn each_side_is_woken_by_the_others_release() {
    let server = Server::start().unwrap();
    assert_each_side_wakes_the_other(&server.url(), slice::from_ref(&server)).await;
}

#[tokio::test]
async fn each_side_is_woken_by_the_others_release_on_a_cluster() {
    let cluster = Cluster::start().unwrap();
    assert_each_side_wakes_the_other(&cluster.url(), cluster.servers()).await;
}

#[tokio::test]
async fn java_and_rust_increment_one_counter_and_lose_no_update() {
    let redis = Redis::start();
    let lock = redis.client().await.redisson_lock("counter");
    let setting_up = hold(&lock).await;
    let mut java = Java::start(&redis.url(), LONG_TTL, "count", &["counter"]);
    let counter = java.directory.path().join("counter");
    let read = || -> u32 { fs::read_to_string(&counter).unwrap().parse().unwrap() };
    fs::write(&counter, "0").unwrap();
    drop(setting_up);

    let (mut increments, mut turns_after_java, mut written) = (0, 0, 0);
    while turns_after_java < 100 {
        let guard = hold(&lock).await;
        let value = read();
        sleep(ms(2)).await;
        turns_after_java += u32::from(value != written);
        (written, increments) = (value + 1, increments + 1);
        fs::write(&counter, written.to_string()).unwrap();
        guard.release().await.unwrap();
        assert!(increments < 10_000, "Java hardly ever gets a turn");
        sleep(ms(2)).await;
    }
    java.proceed();

    let by_java: u32 = java.says("counted").parse().unwrap();
    assert_eq!(read(), by_java + increments);
    assert_eq!(redis.leftovers(), [""; 0]);
}

#[tokio::test]
async fn rust_waits_for_a_java_holder_until_it_is_killed() {
    let redis = Redis::start();
    let mut java = Java::start(&redis.url(), JAVA_TTL, "hold", &["job"]);
    java.says("holding");
    let lock = redis.client().await.redisson_lock("job");
    let mut waiter = tokio::spawn(async move { lock.lock().await });
    stays_pending("the Rust waiter", JAVA_TTL * 2, &mut waiter).await;

    java.process.kill().unwrap();

    let (guard, took) = timed(granted(waiter)).await;
    assert!(guard.is_held() && took < JAVA_TTL + STALL, "{took:?}");
}

#[tokio::test]
async fn java_waits_for_a_rust_holder_until_it_is_killed() {
    let holder = Program::new(async |[url]| {
        let lock = Client::connect(url).await?.redisson_lock("job");
        let _guard = lock.ttl(SHORT_TTL).lock().await?;
        println!("holding");
        std::future::pending().await
    });
    let redis = Redis::start();
    let mut rust = holder.spawn([&redis.url()]).unwrap();
    rust.wait_for("holding").unwrap();
    let fields = || redis.query::<Vec<String>>(&["HKEYS", "job"]);
    let held_by_rust = fields();
    let mut java = Java::start(&redis.url(), LONG_TTL, "hold", &["job"]);
    java_waits(slice::from_ref(&redis), "job").await;
    sleep(SHORT_TTL * 2).await;
    assert_eq!(fields(), held_by_rust);

    rust.kill().unwrap();

    let (_, took) = timed(async { java.says("holding") }).await;
    assert!(took < SHORT_TTL + STALL, "{took:?}");
}
