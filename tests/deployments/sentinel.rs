use leasehold::testing::{Proxy, Sentinel};
use leasehold::{Client, ErrorKind, LossReason};
use tracing::Level;

use crate::reused_sentinels::{announce, start_primary, url, watch};
use crate::stories::{Contest, Turns, has_key, query, run};
use crate::support::*;

#[tokio::test]
async fn a_holder_keeps_its_lock_when_the_primary_is_killed() {
    let mut sentinel = Sentinel::start().unwrap();
    let contest = Contest::start(&sentinel.url(), "job", &sentinel.servers()[1]).await;

    sentinel.servers_mut()[0].kill().unwrap();

    contest.assert_holder_stays().await;
}

#[tokio::test]
async fn a_holder_keeps_its_lock_when_the_primary_is_frozen() {
    let sentinel = Sentinel::start().unwrap();
    let contest = Contest::start(&sentinel.url(), "job", &sentinel.servers()[1]).await;

    sentinel.servers()[0].freeze().unwrap();

    contest.assert_holder_stays().await;
}

#[tokio::test]
async fn a_client_leaves_a_deposed_primary_that_would_still_confirm_its_renewals() {
    let sentinel = Sentinel::start_with(&["--replica-read-only", "no"]).unwrap();
    let [old, new] = sentinel.servers() else {
        panic!()
    };
    let client = connect(&sentinel.url()).await;
    let kept = hold(&client.mutex("kept")).await;
    let forgotten = hold(&client.mutex("forgotten")).await;
    // As if the grant had never reached the replica.
    eventually("replication", || has_key(new, "forgotten")).await;
    run(new, &["DEL", "forgotten"]);

    sentinel.fail_over().unwrap();

    // Its next renewal is 40 s away.
    assert_eq!(
        promptly("the loss", forgotten.lost()).await,
        LossReason::Vanished
    );
    kept.release().await.unwrap();
    assert!(!has_key(new, "kept"));
    assert!(
        has_key(old, "kept"),
        "the old primary was demoted too early to prove anything"
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn with_a_confirming_replica_clients_take_turns_through_a_failover_and_never_overlap() {
    let sentinel = Sentinel::start().unwrap();
    let mut mutexes = Vec::new();
    for _ in 0..2 {
        let client = builder(&sentinel.url()).ttl(secs(4)).min_replicas(1);
        mutexes.push(client.connect().await.unwrap().mutex("job"));
    }
    let mut turns = Turns::start(mutexes);
    turns.go_on().await;

    sentinel.fail_over().unwrap();

    turns.go_on().await;
}

#[tokio::test]
async fn one_sentinel_is_enough_and_a_known_primary_needs_none() {
    let mut sentinel = Sentinel::start().unwrap();
    sentinel.sentinels_mut()[0].kill().unwrap();
    sentinel.sentinels()[1].freeze().unwrap();
    let client = connect(&sentinel.url()).await;
    let guard = hold(&client.mutex("job").ttl(SHORT_TTL)).await;

    sentinel.sentinels_mut()[1].kill().unwrap();
    sentinel.sentinels_mut()[2].kill().unwrap();

    stays_pending("the lease", SHORT_TTL * 2, guard.lost()).await;
    round_trip(&client).await;
    let late = builder(&sentinel.url()).connect_lazy().unwrap();
    let error = assert_fails(late.ping().await, ErrorKind::Unavailable);
    assert!(error.to_string().contains("no sentinel"), "{error}");

    sentinel.sentinels_mut()[0].restart().unwrap();
    assert!(is_busy(&late.mutex("job")).await);
}

#[tokio::test]
async fn sentinels_and_the_primary_each_get_their_own_credentials() {
    let sentinel = Sentinel::start().unwrap();
    let primary = &sentinel.servers()[0];
    run(
        primary,
        &[
            "ACL",
            "SETUSER",
            "app",
            "on",
            ">data-secret",
            "~*",
            "&*",
            "+@all",
        ],
    );
    for server in sentinel.sentinels() {
        run(
            server,
            &[
                "ACL",
                "SETUSER",
                "watcher",
                "on",
                ">watch-secret",
                "&*",
                "+@all",
            ],
        );
    }
    let url = sentinel.url().replace("://", "://app:data-secret@") + "/3";
    let options = builder(&url).sentinel_user("watcher");

    let client = options
        .clone()
        .sentinel_password("watch-secret")
        .connect()
        .await
        .unwrap();

    let _guard = hold(&client.mutex("job")).await;
    let clients: String = query(primary, &["CLIENT", "LIST"]);
    assert!(
        clients
            .lines()
            .any(|c| c.contains("user=app") && c.contains("db=3")),
        "{clients}"
    );
    eventually("the login at each sentinel", || {
        let mut lists =
            (sentinel.sentinels().iter()).map(|s| query::<String>(s, &["CLIENT", "LIST"]));
        lists.all(|list| list.contains("user=watcher"))
    })
    .await;

    let wrong = options.sentinel_password("bad-secret");
    assert!(!format!("{wrong:?}").contains("secret"));
    let error = assert_fails(wrong.connect().await, ErrorKind::PermissionDenied).to_string();
    assert!(
        error.contains("sentinel_password") && !error.contains("secret"),
        "{error}"
    );
}

#[tokio::test]
async fn a_wrong_service_or_a_server_that_is_no_sentinel_is_named_as_the_cause() {
    let sentinel = Sentinel::start().unwrap();
    let primary = sentinel.servers()[0].addr();

    for (url, cause) in [
        (sentinel.url() + "-typo", "No such master"),
        (
            format!("redis+sentinel://{primary}/leasehold"),
            "not a sentinel",
        ),
    ] {
        let error = assert_fails(Client::connect(url).await, ErrorKind::InvalidInput);
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[tokio::test]
async fn a_replica_that_the_sentinels_still_call_the_primary_is_not_believed() {
    let mut sentinel = Sentinel::start().unwrap();
    // One sentinel alone cannot fail over, so it goes on naming the first server.
    sentinel.sentinels_mut()[0].kill().unwrap();
    sentinel.sentinels_mut()[1].kill().unwrap();
    let [named, other] = sentinel.servers() else {
        panic!()
    };
    run(other, &["REPLICAOF", "NO", "ONE"]);
    run(
        named,
        &["REPLICAOF", "127.0.0.1", &other.addr().port().to_string()],
    );

    let error = assert_fails(
        builder(&sentinel.url()).connect().await,
        ErrorKind::Unavailable,
    );

    assert!(error.to_string().contains("is a replica"), "{error}");
}

#[tokio::test]
async fn a_listing_waits_for_the_one_slow_sentinel_that_knows_of_a_failover() {
    let (old, new) = (start_primary(), start_primary());
    let [ahead, behind @ ..] = [(); 3].map(|()| watch(old.addr()));
    announce(&ahead, &new, 1);
    let _guard = hold(&new.client().await.mutex("held")).await;
    let slow = Proxy::start(ahead.addr()).unwrap();
    let client = connect(&url([slow.addr(), behind[0].addr(), behind[1].addr()])).await;
    let is_seen = async || client.status("held").await.unwrap().kind.is_some();
    promptly("the new primary", async { while !is_seen().await {} }).await;

    slow.delay(ms(100));
    let listed = client.list("*").await.unwrap();

    assert_eq!(Vec::from_iter(listed.iter().map(|it| &it.name)), ["held"]);
}

#[tokio::test]
async fn a_client_that_no_sentinel_answers_warns_once() {
    if ran_in_own_process() {
        return;
    }
    let (logs, mut sentinel) = (Logs::capture(), Sentinel::start().unwrap());
    let client = connect(&sentinel.url()).await;
    let count = |level, text| {
        let events = logs.events(level);
        events.iter().filter(|it| it.text.contains(text)).count()
    };
    let warnings = || count(Level::WARN, "no sentinel answers");
    let failures = || count(Level::DEBUG, "cannot ask a sentinel");

    for server in sentinel.sentinels_mut() {
        server.kill().unwrap();
    }

    eventually("the warning", || warnings() > 0).await;
    let so_far = failures();
    eventually("two more heartbeats", || failures() >= so_far + 6).await;
    assert_eq!(warnings(), 1);
    round_trip(&client).await;
}
