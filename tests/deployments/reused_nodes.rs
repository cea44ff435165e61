//! P10 when a node of another cluster gets the address of one of ours.

use leasehold::inspect::Verdict;
use leasehold::{Client, ErrorKind, LockGuard};

use crate::support::*;

/// The slot of the name `a`.
const SLOT: &str = "15495";

fn url(nodes: &[&Redis]) -> String {
    let addresses: Vec<_> = nodes.iter().map(|it| it.addr().to_string()).collect();
    format!("redis+cluster://{}", addresses.join(","))
}

fn id(node: &Redis) -> String {
    node.query(&["CLUSTER", "MYID"])
}

fn start_node() -> Redis {
    Redis::start_with(&["--cluster-enabled", "yes"])
}

fn take_every_slot(node: &Redis) {
    let slots: Vec<_> = (0..16_384).map(|slot| slot.to_string()).collect();
    let slots = slots.iter().map(String::as_str);
    node.run(&Vec::from_iter(
        ["CLUSTER", "ADDSLOTS"].into_iter().chain(slots),
    ));
}

async fn is_up(node: &Redis) {
    let state = || node.query::<String>(&["CLUSTER", "INFO"]);
    eventually("the cluster", || state().contains("cluster_state:ok")).await;
}

async fn join(node: &Redis, cluster: &Redis) {
    let port = cluster.addr().port().to_string();
    node.run(&["CLUSTER", "MEET", "127.0.0.1", &port]);
    for (one, other) in [(node, cluster), (cluster, node)] {
        let table = || one.query::<String>(&["CLUSTER", "NODES"]);
        eventually("the nodes to meet", || table().contains(&id(other))).await;
    }
    is_up(node).await;
}

fn give_slot(to: &Redis, from: &Redis) {
    for node in [to, from] {
        node.run(&["CLUSTER", "SETSLOT", SLOT, "NODE", &id(to)]);
    }
    to.run(&["CLUSTER", "BUMPEPOCH"]);
}

/// Two primaries. The second serves only the name `a`.
async fn start_cluster() -> (Redis, Redis) {
    let (main, small) = (start_node(), start_node());
    take_every_slot(&main);
    join(&small, &main).await;
    give_slot(&small, &main);
    is_up(&main).await;
    (main, small)
}

/// Leaves a whole cluster of one new node at this address, as if the old node had ended.
async fn replace(node: &Redis) {
    node.run(&["FLUSHALL"]);
    node.run(&["CLUSTER", "RESET", "HARD"]);
    take_every_slot(node);
    node.run(&["CLIENT", "KILL", "TYPE", "normal"]);
    is_up(node).await;
}

async fn listed(client: &Client) -> Vec<String> {
    let locks = client.list("*").await.unwrap();
    locks.into_iter().map(|it| it.name).collect()
}

async fn hold_at(node: &Redis, name: &str) -> LockGuard {
    hold(&connect(&url(&[node])).await.mutex(name)).await
}

#[tokio::test]
async fn another_cluster_is_not_adopted_while_ours_is_frozen() {
    // The second serves no slot, so the cluster works without it.
    let (main, small) = (Redis::start_cluster_node().await, start_node());
    join(&small, &main).await;
    // The only address in the URL is the one that changes hands.
    let client = connect_impatient(&url(&[&small]), ms(600)).await;
    let _held = hold_at(&main, "job").await;
    replace(&small).await;

    main.freeze().unwrap();
    for _ in 0..3 {
        assert_fails(client.mutex("job").try_lock().await, ErrorKind::Unavailable);
    }
    main.thaw().unwrap();

    let mutex = client.mutex("job");
    let answer = async {
        loop {
            if let Ok(guard) = mutex.try_lock().await {
                break guard;
            }
        }
    };
    assert!(promptly("an answer", answer).await.is_none());
    assert_eq!(small.keys("*"), [""; 0]);
}

#[tokio::test]
async fn another_cluster_at_a_primarys_address_grants_nothing_and_fools_no_inspection() {
    let (main, small) = start_cluster().await;
    let client = connect(&url(&[&small, &main])).await;
    let _held = (hold(&client.mutex("a")).await, hold_at(&main, "job").await);

    replace(&small).await;
    let _theirs = hold_at(&small, "theirs").await;

    let mutex = client.mutex("{a}new");
    assert_fails(mutex.lock_timeout(ms(500)).await, ErrorKind::Unavailable);
    assert_eq!(small.leftovers(), ["theirs"]);
    // Its own shard is gone, so no listing could be whole.
    assert_fails(client.list("*").await, ErrorKind::Unavailable);
    let mut findings = client.diagnose().await.unwrap();
    findings.retain(|it| it.server == small.addr().to_string());
    assert!(
        matches!(&findings[..], [it] if it.verdict == Verdict::Failed && it.detail.contains("another cluster")),
        "{findings:#?}"
    );
}

#[tokio::test]
async fn a_redirection_to_another_cluster_is_not_followed() {
    let (main, small) = start_cluster().await;
    let client = connect(&url(&[&main])).await;
    let job_slot = main
        .query::<u16>(&["CLUSTER", "KEYSLOT", "job"])
        .to_string();
    main.run(&["CLUSTER", "SETSLOT", &job_slot, "MIGRATING", &id(&small)]);
    // Frozen, it cannot notice that the node it points to has changed.
    main.freeze().unwrap();
    replace(&small).await;
    main.thaw().unwrap();

    let result = client.mutex("job").lock_timeout(ms(500)).await;

    assert_fails(result, ErrorKind::Unavailable);
    assert_eq!(small.keys("*"), [""; 0]);
}

#[tokio::test]
async fn a_new_client_takes_the_cluster_that_most_of_its_url_belongs_to() {
    let ((main, small), other) = tokio::join!(start_cluster(), Redis::start_cluster_node());
    let _held = (hold_at(&main, "job").await, hold_at(&other, "theirs").await);

    let options = builder(&url(&[&other, &main, &small]));
    assert!(is_busy(&options.clone().connect().await.unwrap().mutex("job")).await);
    assert_eq!(listed(&options.connect_lazy().unwrap()).await, ["job"]);

    let tied = builder(&url(&[&other, &main])).connect().await;
    let error = assert_fails(tied, ErrorKind::Unsupported);
    assert!(error.to_string().contains("different clusters"), "{error}");
}

#[tokio::test]
async fn a_cluster_rebuilt_at_the_same_address_is_used() {
    let node = Redis::start_cluster_node().await;
    let client = connect(&url(&[&node])).await;
    round_trip(&client).await;

    replace(&node).await;

    let _guard = hold(&client.mutex("job")).await;
    assert_eq!(listed(&client).await, ["job"]);
}

#[tokio::test]
async fn a_cluster_is_followed_to_a_node_that_the_client_has_never_seen() {
    let (old, new) = (Redis::start_cluster_node().await, start_node());
    let client = connect_impatient(&url(&[&old, &new]), ms(600)).await;
    join(&new, &old).await;
    new.run(&["CLUSTER", "REPLICATE", &id(&old)]);

    old.freeze().unwrap();
    new.run(&["CLUSTER", "FAILOVER", "TAKEOVER"]);

    let _guard = hold(&client.mutex("job")).await;
    assert!(new.exists("job"));
}
