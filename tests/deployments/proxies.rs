//! P10 where an address is not the one primary that it seems: above all, behind a proxy that runs a
//! script where its first key is.

use std::hash::{DefaultHasher, Hasher};
use std::net::SocketAddr;

use futures_util::future::join_all;
use leasehold::inspect::Verdict;
use leasehold::{Client, Error, ErrorKind};

use crate::reused_sentinels::watch;
use crate::routing_proxy::{Keyless, Route, RoutingProxy};
use crate::support::*;

fn by_hash(key: &[u8]) -> usize {
    let mut hasher = DefaultHasher::new();
    hasher.write(key);
    hasher.finish() as usize
}

fn by_tag(key: &[u8]) -> usize {
    let mut parts = key.split(|byte| b"{}".contains(byte));
    by_hash(parts.nth(1).unwrap_or(key))
}

fn addresses(servers: &[Redis]) -> Vec<SocketAddr> {
    servers.iter().map(|it| it.addr()).collect()
}

fn two_behind_a_proxy() -> ([Redis; 2], RoutingProxy) {
    let servers = [Redis::start(), Redis::start()];
    let proxy = RoutingProxy::start(&addresses(&servers), by_hash, Keyless::Forward);
    (servers, proxy)
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, Error>) {
    let error = assert_fails(result, ErrorKind::Unsupported);
    assert!(error.to_string().contains("several servers"), "{error}");
}

/// One client takes many names at once, so that they are batched, and another tries each alone.
async fn assert_excludes(url: &str, stems: &[&str]) {
    let (a, b) = (connect(url).await, connect(url).await);
    let name = |n: usize| format!("{}{n}", stems[n % stems.len()]);
    let mutexes: Vec<_> = (0..40).map(|n| a.mutex(name(n))).collect();
    let guards = join_all(mutexes.iter().map(hold)).await;
    for n in 0..40 {
        assert!(
            is_busy(&b.mutex(name(n))).await,
            "{} is held twice",
            name(n)
        );
    }
    for guard in guards {
        guard.release().await.unwrap();
    }
}

#[tokio::test]
async fn a_proxy_that_spreads_keys_is_refused_however_it_routes() {
    let servers = [Redis::start(), Redis::start(), Redis::start()];
    let routes: [Route; 6] = [
        by_hash,
        by_tag,
        |key| key.len(),
        |key| key[key.len() - 1].into(),
        |key| key.starts_with(b"shop:q").into(),
        |key| key.starts_with(b"shop:leasehold:cache:").into(),
    ];
    let manners = [
        Keyless::Forward,
        Keyless::Refuse,
        Keyless::RefuseEvenPing,
        Keyless::HangUp,
    ];
    for (route, keyless) in routes.into_iter().flat_map(|it| manners.map(|k| (it, k))) {
        let proxy = RoutingProxy::start(&addresses(&servers), route, keyless);
        let options = builder(&proxy.url()).prefix("shop:");

        assert_refused(options.clone().connect().await);
        let lazy = options.connect_lazy().unwrap();
        assert_refused(promptly("an answer", lazy.mutex("job").lock()).await);
        assert_refused(lazy.list("*").await);
        let findings = lazy.diagnose().await.unwrap();
        let mut failed = findings.iter().filter(|it| it.verdict == Verdict::Failed);
        assert!(
            failed.any(|it| it.detail.contains("several servers")),
            "{keyless:?}: {findings:#?}"
        );
    }
}

#[tokio::test]
async fn it_is_refused_with_few_rights_and_on_servers_that_take_no_writes() {
    let rules = acl_rule("app", &[]);
    let rule = rules[5..].join(" ");
    let narrow = |keys| rule.replace("~shop:*", keys);
    for (rule, setting) in [
        (rule.clone(), None),
        (narrow("~shop:job-* ~shop:leasehold:*"), None),
        (
            narrow("~shop:job-* ~shop:leasehold:queue:* ~shop:leasehold:fence:*"),
            None,
        ),
        (rule.clone(), Some("maxmemory")),
        (rule.clone(), Some("min-replicas-to-write")),
    ] {
        let (servers, proxy) = two_behind_a_proxy();
        for server in &servers {
            setting.inspect(|it| server.configure(it, "1"));
            let rule = format!("ACL SETUSER default reset on nopass {rule}");
            server.run(&Vec::from_iter(rule.split(' ')));
        }

        assert_refused(builder(&proxy.url()).prefix("shop:").connect().await);
        let direct = builder(&servers[0].url()).prefix("shop:");
        direct.connect().await.unwrap();
    }
}

#[tokio::test]
async fn a_proxy_that_starts_to_spread_keys_is_refused_after_the_reconnect() {
    let (servers, proxy) = two_behind_a_proxy();
    proxy.restart_with(|_| 0);
    let client = connect(&proxy.url()).await;
    round_trip(&client).await;

    proxy.restart_with(by_hash);

    assert_refused(promptly("an answer", client.ping()).await);
    assert_eq!(servers[1].keys("*leasehold:fence:*"), [""; 0]);
}

#[tokio::test]
async fn a_proxy_whose_second_server_is_down_is_not_taken_for_one_server() {
    let (mut servers, proxy) = two_behind_a_proxy();
    servers[1].kill().unwrap();

    let error = assert_fails(Client::connect(proxy.url()).await, ErrorKind::Unavailable);

    assert!(error.to_string().contains("no upstream host"), "{error}");
}

#[tokio::test]
async fn it_is_refused_in_a_quorum_and_under_sentinel() {
    let (servers, proxy) = two_behind_a_proxy();
    let second = RoutingProxy::start(&addresses(&servers), by_tag, Keyless::Forward);
    let members = [proxy.addr(), second.addr(), servers[0].addr()].map(|it| it.to_string());
    let sentinel = watch(proxy.addr());

    for url in [
        format!("redis+quorum://{}", members.join(",")),
        format!("redis+sentinel://{}/main", sentinel.addr()),
    ] {
        assert_refused(Client::connect(url).await);
    }
}

#[tokio::test]
async fn servers_that_check_slots_work_alone_and_are_refused_behind_it() {
    let nodes = join_all([(); 2].map(|()| Redis::start_cluster_node())).await;
    let proxy = RoutingProxy::start(&addresses(&nodes), by_hash, Keyless::Forward);

    assert_refused(Client::connect(proxy.url()).await);
    assert_excludes(&nodes[0].url(), &["job-", "{a}"]).await;
}

#[tokio::test]
async fn a_proxy_with_one_server_works_and_is_left_no_key() {
    let redis = Redis::start();
    for keyless in [Keyless::Forward, Keyless::Refuse] {
        let proxy = RoutingProxy::start(&[redis.addr()], by_hash, keyless);
        assert_excludes(&proxy.url(), &["job-"]).await;
        assert_eq!(redis.leftovers(), [""; 0]);
    }
}

#[tokio::test]
async fn a_route_that_no_probe_could_guess_gives_no_second_holder() {
    let servers = [Redis::start(), Redis::start()];
    let route = |key: &[u8]| key.starts_with(b"orders:").into();
    let proxy = RoutingProxy::start(&addresses(&servers), route, Keyless::Refuse);

    assert_excludes(&proxy.url(), &["users:", "orders:"]).await;
}

#[tokio::test]
async fn a_holder_reconnects_to_a_server_that_is_out_of_memory() {
    let redis = Redis::start();
    let guard = hold(&redis.client().await.mutex("job").ttl(SHORT_TTL)).await;

    redis.configure("maxmemory", "1");
    redis.run(&["CLIENT", "KILL", "TYPE", "normal"]);

    renewed(&guard).await;
    assert_eq!(redis.leftovers(), ["job"]);
}

#[tokio::test]
async fn a_replica_that_takes_writes_is_refused() {
    let (primary, replica) = (Redis::start(), Redis::start());
    replica.configure("replica-read-only", "no");
    replica.run(&["REPLICAOF", "127.0.0.1", &primary.addr().port().to_string()]);

    let error = assert_fails(Client::connect(replica.url()).await, ErrorKind::Unsupported);

    assert!(error.to_string().contains("is a replica"), "{error}");
}
