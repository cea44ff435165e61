//! P10 under Sentinel, when the address of a sentinel or of the primary leads to another's server.

use std::net::SocketAddr;

use leasehold::inspect::Verdict;
use leasehold::{Client, ErrorKind, LossReason};

use crate::support::*;

/// A sentinel that starts no failover.
pub fn watch(primary: SocketAddr) -> Redis {
    let sentinel = Redis::start_with(&["--sentinel"]);
    monitor(&sentinel, primary);
    sentinel
}

fn monitor(sentinel: &Redis, primary: SocketAddr) {
    let port = primary.port().to_string();
    sentinel.run(&["SENTINEL", "MONITOR", "main", "127.0.0.1", &port, "9"]);
}

/// A primary through which sentinels cannot talk, so that they disagree for as long as a test likes.
pub fn start_primary() -> Redis {
    let primary = Redis::start();
    primary.run(&["ACL", "SETUSER", "default", "-publish"]);
    primary
}

/// Tells the sentinel of a failover, as the one that led it would.
pub fn announce(sentinel: &Redis, primary: &Redis, epoch: u32) {
    let (at, id) = (
        format!("127.0.0.1,{}", primary.addr().port()),
        "1".repeat(40),
    );
    let hello = format!("{at},{id},{epoch},main,{at},{epoch}");
    sentinel.run(&["PUBLISH", "__sentinel__:hello", &hello]);
}

pub fn url(sentinels: impl IntoIterator<Item = SocketAddr>) -> String {
    let addresses: Vec<_> = sentinels.into_iter().map(|it| it.to_string()).collect();
    format!("redis+sentinel://{}/main", addresses.join(","))
}

fn url_of(sentinels: &[Redis]) -> String {
    url(sentinels.iter().map(|it| it.addr()))
}

fn cut_clients(server: &Redis) {
    for kind in ["normal", "pubsub"] {
        server.run(&["CLIENT", "KILL", "TYPE", kind]);
    }
}

/// Leaves a sentinel of another group at this address, with a higher epoch.
fn replace(sentinel: &Redis, primary: &Redis) {
    sentinel.run(&["SENTINEL", "REMOVE", "main"]);
    cut_clients(sentinel);
    monitor(sentinel, primary.addr());
    announce(sentinel, primary, 7);
}

/// Waits until a client has asked the sentinel three times, and so has acted on its answer.
async fn is_heard(sentinel: &Redis) {
    let mut seen = Vec::new();
    eventually("the client to ask", || {
        let clients: String = sentinel.query(&["CLIENT", "LIST"]);
        let mut asked = clients.lines().filter(|it| it.contains(" sub=2 "));
        let age = asked.find_map(|it| it.split(' ').find(|field| field.starts_with("age=")));
        seen.extend(age.map(str::to_owned));
        seen.dedup();
        seen.len() > 2
    })
    .await;
}

async fn assert_stays(client: &Client, theirs: &Redis) {
    assert!(is_busy(&client.mutex("job")).await);
    assert_eq!(theirs.keys("*"), [""; 0]);
}

#[tokio::test]
async fn a_sentinel_of_another_group_is_not_believed_whatever_its_epoch() {
    let (ours, theirs) = (start_primary(), start_primary());
    let sentinels = [(); 3].map(|()| watch(ours.addr()));
    for sentinel in &sentinels {
        sentinel.run(&acl_rule("watcher", &[]));
    }
    let options = builder(&url_of(&sentinels));
    let restricted = options.clone().sentinel_user("watcher");
    let restricted = restricted.sentinel_password("secret");
    let mut clients = Vec::new();
    for options in [&options, &restricted] {
        clients.push(options.clone().connect().await.unwrap());
    }
    let _held = hold(&ours.client().await.mutex("job")).await;

    replace(&sentinels[0], &theirs);
    is_heard(&sentinels[0]).await;

    for options in [options, restricted] {
        clients.push(options.connect().await.unwrap());
    }
    for client in &clients {
        assert_stays(client, &theirs).await;
        assert_eq!(client.list("*").await.unwrap()[0].name, "job");
        let mut findings = client.diagnose().await.unwrap();
        findings.retain(|it| it.verdict == Verdict::Failed);
        let servers: Vec<_> = findings.iter().map(|it| &it.server).collect();
        assert_eq!(servers, [&sentinels[0].addr().to_string()], "{findings:#?}");
    }
    let tied = builder(&url_of(&sentinels[..2])).connect().await;
    let error = assert_fails(tied, ErrorKind::Unsupported);
    assert!(error.to_string().contains("different primaries"), "{error}");
}

#[tokio::test]
async fn another_group_takes_over_only_once_the_known_primary_has_ended() {
    let (mut ours, theirs) = (start_primary(), start_primary());
    let sentinel = watch(ours.addr());
    let client = connect(&url([sentinel.addr()])).await;
    let held = hold(&ours.client().await.mutex("job")).await;

    replace(&sentinel, &theirs);
    is_heard(&sentinel).await;
    assert_stays(&client, &theirs).await;

    held.release().await.unwrap();
    ours.kill().unwrap();
    let _guard = hold(&client.mutex("job")).await;
    assert!(theirs.exists("job"));
}

#[tokio::test]
async fn one_sentinel_that_was_out_of_reach_during_a_failover_is_believed() {
    let (old, new) = (start_primary(), start_primary());
    let sentinels = [(); 3].map(|()| watch(old.addr()));
    let client = connect(&url_of(&sentinels)).await;
    let _held = hold(&new.client().await.mutex("job")).await;

    cut_clients(&sentinels[0]);
    announce(&sentinels[0], &new, 1);

    let is_seen = async || client.status("job").await.unwrap().kind.is_some();
    promptly("the new primary", async { while !is_seen().await {} }).await;
}

/// A client whose user may not list a sentinel's replicas.
async fn restricted_client(sentinels: &[Redis]) -> Client {
    for sentinel in sentinels {
        sentinel.run(&acl_rule("watcher", &[]));
    }
    let options = builder(&url_of(sentinels)).sentinel_user("watcher");
    options.sentinel_password("secret").connect().await.unwrap()
}

async fn assert_comes_to_refuse(client: &Client) {
    // A call for the same name would wait for the last one's release, and not ask.
    let mutexes = (0..).map(|number| client.mutex(format!("probe-{number}")));
    let is_refusal = |error: leasehold::Error| {
        error.kind() == ErrorKind::Unavailable && error.to_string().contains("SENTINEL REPLICAS")
    };
    promptly("a refusal", async {
        for mutex in mutexes {
            if mutex.lock_timeout(ms(500)).await.is_err_and(is_refusal) {
                return;
            }
        }
    })
    .await;
}

#[tokio::test]
async fn a_failover_that_cannot_be_confirmed_stops_the_client_until_the_old_primary_ends() {
    for count in [1, 3] {
        let (mut old, new) = (start_primary(), start_primary());
        let mut sentinels = Vec::from_iter((0..count).map(|_| watch(old.addr())));
        let client = restricted_client(&sentinels).await;
        let guard = hold(&client.mutex("job").ttl(SHORT_TTL)).await;

        sentinels.truncate(1);
        cut_clients(&sentinels[0]);
        announce(&sentinels[0], &new, 1);

        assert_comes_to_refuse(&client).await;
        assert_eq!(promptly("a loss", guard.lost()).await, LossReason::Expired);
        old.kill().unwrap();
        let _guard = hold(&client.mutex("next")).await;
        assert!(new.exists("next"));
    }
}

#[tokio::test]
async fn a_sentinel_of_another_group_does_not_take_over_while_one_of_ours_is_down() {
    let (ours, theirs) = (start_primary(), start_primary());
    let sentinels = [(); 3].map(|()| watch(ours.addr()));
    let client = restricted_client(&sentinels).await;
    let _held = hold(&ours.client().await.mutex("job")).await;
    replace(&sentinels[0], &theirs);

    sentinels[1].run(&["ACL", "SETUSER", "watcher", "off"]);
    cut_clients(&sentinels[1]);
    assert_comes_to_refuse(&client).await;
    sentinels[1].run(&["ACL", "SETUSER", "watcher", "on"]);

    promptly("an answer", async { while client.ping().await.is_err() {} }).await;
    assert_stays(&client, &theirs).await;
}

#[tokio::test]
async fn a_new_client_without_info_uses_the_primary_of_a_sentinel_that_has_doubts() {
    let primary = start_primary();
    primary.user("app", "secret", "~* &* +@all -info");
    let sentinel = watch(primary.addr());
    sentinel.run(&["SENTINEL", "SET", "main", "down-after-milliseconds", "100"]);
    primary.run(&["ACL", "SETUSER", "default", "-ping"]);
    eventually("doubts", || {
        let state: Vec<String> = sentinel.query(&["SENTINEL", "MASTER", "main"]);
        state.iter().any(|it| it.contains("s_down"))
    })
    .await;

    let client = connect(&url([sentinel.addr()]).replace("://", "://app:secret@")).await;

    round_trip(&client).await;
}

#[tokio::test]
async fn a_new_server_at_the_primarys_address_counts_only_when_a_sentinel_says_so() {
    for rights in ["+@all", "-info"] {
        let mut primary = start_primary();
        let mut sentinel = watch(primary.addr());
        let address = url([sentinel.addr()]).replace("://", "://app:secret@");
        let rules = format!("~* &* +@all {rights}");
        primary.user("app", "secret", &rules);
        primary.run(&["CONFIG", "REWRITE"]);
        let client = connect(&address).await;

        sentinel.kill().unwrap();
        cut_clients(&primary);
        round_trip(&client).await;

        primary.restart_empty().unwrap();
        let mutex = client.mutex("job");
        assert_fails(mutex.lock_timeout(ms(500)).await, ErrorKind::Unavailable);
        assert_eq!(primary.keys("*leasehold:fence:*"), [""; 0]);

        sentinel.restart().unwrap();
        hold(&mutex).await.release().await.unwrap();
    }
}
