use std::collections::HashSet;

use leasehold::testing::{Cluster, Server};
use leasehold::{Client, ErrorKind, LockGuard};

use crate::stories::{Contest, Turns, enqueue, has_key, keys, query};
use crate::support::*;

/// A name in each shard of a fresh cluster, in the order of the shards.
const NAMES: [&str; 3] = ["b", "c", "a"];

async fn assert_all_kept(guards: &[LockGuard]) {
    tokio::time::sleep(SHORT_TTL).await;
    assert!(guards.iter().all(LockGuard::is_held), "{guards:?}");
}

/// Which of the `servers` has a client's inbox.
fn inbox_among(cluster: &Cluster, servers: impl IntoIterator<Item = usize>) -> Option<usize> {
    servers.into_iter().find(|&index| {
        let channels = ["PUBSUB", "CHANNELS", "leasehold:inbox:*"];
        !query::<Vec<String>>(&cluster.servers()[index], &channels).is_empty()
    })
}

#[tokio::test]
async fn any_name_is_held_on_the_shard_that_serves_it() {
    let cluster = Cluster::start().unwrap();
    // One node is enough to find the rest, even a replica.
    let client = connect(&format!("redis+cluster://{}", cluster.servers()[4].addr())).await;
    let other = connect(&cluster.url()).await;
    let odd = ["a{b}c", "{}x", "x}", "}", "{{y}}", "{", "é {ü}"].map(String::from);
    let names: Vec<_> = (0..100).map(|n| format!("job-{n}")).chain(odd).collect();

    let mutexes: Vec<_> = names
        .iter()
        .map(|name| client.mutex(name).ttl(SHORT_TTL))
        .collect();
    let guards = futures_util::future::join_all(mutexes.iter().map(hold)).await;

    assert_all_kept(&guards).await;
    let shards: Vec<HashSet<_>> = (cluster.servers()[..3].iter())
        .map(|s| keys(s).into_iter().collect())
        .collect();
    assert!(shards.iter().all(|keys| keys.len() > 20));
    for (name, guard) in names.iter().zip(guards) {
        assert_eq!(shards.iter().filter(|keys| keys.contains(name)).count(), 1);
        assert!(is_busy(&other.mutex(name)).await, "{name}");
        guard.release().await.unwrap();
        assert!(!is_busy(&other.mutex(name)).await, "{name}");
    }
}

#[tokio::test]
async fn waiters_are_woken_across_nodes() {
    let cluster = Cluster::start().unwrap();
    let (a, b) = (connect(&cluster.url()).await, connect(&cluster.url()).await);
    assert!(inbox_among(&cluster, 0..3).is_some());

    // A waiter that hears nothing asks again only after 3 s, and two shards lack its inbox.
    promptly("nine hand-offs", async {
        for (name, primary) in NAMES.iter().zip(cluster.servers()).cycle().take(9) {
            let guard = hold(&a.mutex(name)).await;
            let waiter = enqueue(&b.mutex(name), name, primary).await;
            guard.release().await.unwrap();
            granted(waiter).await.release().await.unwrap();
        }
    })
    .await;
}

#[tokio::test]
async fn held_locks_survive_every_stage_of_resharding() {
    let cluster = Cluster::start().unwrap();
    let (client, other) = (connect(&cluster.url()).await, connect(&cluster.url()).await);
    // They share a slot, and so their renewals share a command.
    let names: Vec<_> = (0..8).map(|n| format!("{{b}}{n}")).collect();
    let mutexes: Vec<_> = names
        .iter()
        .map(|name| client.mutex(name).ttl(SHORT_TTL))
        .collect();
    let mut guards = futures_util::future::join_all(mutexes.iter().map(hold)).await;
    let mut waiter = enqueue(&other.mutex(&names[0]), &names[0], &cluster.servers()[0]).await;

    let moving = cluster.begin_move("b").unwrap();
    for half in names.chunks(4) {
        half.iter().try_for_each(|name| moving.carry(name)).unwrap();
        assert_all_kept(&guards).await;
    }
    moving.finish().unwrap();
    assert_all_kept(&guards).await;

    assert!(has_key(&cluster.servers()[1], &names[0]));
    stays_pending("the waiter", ms(1), &mut waiter).await;
    let last_token = guards.iter().map(LockGuard::fencing_token).max().unwrap();
    guards.remove(0).release().await.unwrap();
    assert!(granted(waiter).await.fencing_token() > last_token);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn clients_take_turns_through_a_planned_failover_and_a_move_and_never_overlap() {
    let cluster = Cluster::start().unwrap();
    let (a, b) = (connect(&cluster.url()).await, connect(&cluster.url()).await);
    let bystander = hold(&a.mutex("{b}held").ttl(secs(6))).await;
    let mut turns = Turns::start(vec![a.mutex("b"), b.mutex("b")]);
    turns.go_on().await;

    cluster.fail_over("b").unwrap();
    turns.go_on().await;
    cluster.begin_move("b").unwrap().finish().unwrap();
    turns.go_on().await;

    renewed(&bystander).await;
    bystander.release().await.unwrap();
}

#[test]
fn planned_failovers_can_follow_each_other_at_once() {
    let cluster = Cluster::start().unwrap();
    for _ in 0..3 {
        let replica = cluster.replica_of("b").unwrap();
        cluster.fail_over("b").unwrap();
        cluster.settle().unwrap();
        assert_eq!(cluster.primary_of("b").unwrap(), replica);
    }
}

async fn a_holder_and_the_other_shards_ride_out(fault: fn(&mut Server) -> std::io::Result<()>) {
    let mut cluster = Cluster::start().unwrap();
    let contest = Contest::start(&cluster.url(), "b", &cluster.servers()[3]).await;
    let client = connect(&cluster.url()).await;
    let mut guards = Vec::new();
    for name in ["{b}brief", "c", "a"] {
        guards.push(hold(&client.mutex(name).ttl(SHORT_TTL)).await);
    }

    fault(&mut cluster.servers_mut()[0]).unwrap();

    // Its first node is the sick one.
    let newcomer = connect(&cluster.url()).await;
    assert!(is_busy(&newcomer.mutex("c")).await);
    contest.assert_holder_stays().await;
    let held: Vec<_> = guards.iter().map(LockGuard::is_held).collect();
    assert_eq!(
        held,
        [false, true, true],
        "only the sick shard's short lease runs out"
    );
}

#[tokio::test]
async fn a_killed_primary_costs_neither_its_holder_nor_the_other_shards() {
    a_holder_and_the_other_shards_ride_out(Server::kill).await;
}

#[tokio::test]
async fn a_frozen_primary_costs_neither_its_holder_nor_the_other_shards() {
    a_holder_and_the_other_shards_ride_out(|server| server.freeze()).await;
}

#[tokio::test]
async fn the_inbox_leaves_a_node_that_is_silent_or_dead() {
    // No failover comes to the client's help.
    let mut cluster = Cluster::start_with(&["--cluster-replica-no-failover", "yes"]).unwrap();
    let client = connect(&cluster.url()).await;
    let first = inbox_among(&cluster, 0..3).unwrap();
    let others = move || (0..3).filter(move |&index| index != first);
    let _guard = hold(&client.mutex(NAMES[first]).ttl(SHORT_TTL)).await;

    cluster.servers()[first].freeze().unwrap();
    eventually("a second inbox", || {
        inbox_among(&cluster, others()).is_some()
    })
    .await;

    // The client has no requests for this one.
    let second = inbox_among(&cluster, others()).unwrap();
    cluster.servers_mut()[second].kill().unwrap();
    let third = 3 - first - second;
    eventually("a third inbox", || inbox_among(&cluster, [third]).is_some()).await;
}

#[tokio::test]
async fn replicas_confirm_each_shard_by_itself() {
    let cluster = Cluster::start().unwrap();
    let client = builder(&cluster.url())
        .min_replicas(1)
        .connect()
        .await
        .unwrap();

    cluster.servers()[3].freeze().unwrap();

    assert_fails(client.mutex("b").lock().await, ErrorKind::NotReplicated);
    assert!(!has_key(&cluster.servers()[0], "b"));
    let _guard = hold(&client.mutex("c")).await;
    assert!(has_key(&cluster.servers()[4], "c"));
}

#[tokio::test]
async fn a_server_that_is_no_working_cluster_is_named_as_the_cause() {
    let plain = Server::start().unwrap();
    let unassigned = Server::start_with(&["--cluster-enabled", "yes"]).unwrap();
    let mut dead = Server::start().unwrap();
    dead.kill().unwrap();

    for (server, kind, cause) in [
        (plain, ErrorKind::InvalidInput, "not part of a cluster"),
        (
            unassigned,
            ErrorKind::Unavailable,
            "no node that serves a slot",
        ),
        (dead, ErrorKind::Unavailable, "cannot connect"),
    ] {
        let url = format!("redis+cluster://{}", server.addr());
        let error = assert_fails(Client::connect(url).await, kind);
        assert!(error.to_string().contains(cause), "{error}");
    }
}
