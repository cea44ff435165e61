//! What a quorum refuses, or warns of.

use leasehold::{Client, ErrorKind};
use tracing::Level;

use crate::rig::{ALL, NAME, Rig, url_of};
use crate::support::{Logs, assert_fails, eventually, ms, ran_in_own_process, secs};

#[tokio::test]
async fn bad_lists_and_options_are_refused() {
    let rig = Rig::fresh();
    let of = |servers: &[usize]| Client::builder(url_of(servers.iter().map(|&i| rig.addr(i))));
    for (builder, kind, cause) in [
        (of(&[0, 1]), ErrorKind::InvalidInput, "fewer than three"),
        (of(&[0, 1, 0]), ErrorKind::InvalidInput, "twice"),
        (
            of(&[0, 1, 2]).max_ttl(ms(1)),
            ErrorKind::InvalidInput,
            "max_ttl",
        ),
        (
            of(&[0, 1, 2]).min_replicas(1),
            ErrorKind::Unsupported,
            "min_replicas",
        ),
    ] {
        let error = assert_fails(builder.connect_lazy(), kind);
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[tokio::test]
async fn a_ttl_or_min_hold_above_max_ttl_is_refused() {
    let rig = Rig::fresh();
    let client = Client::connect(rig.url()).await.unwrap();
    let (mutex, long) = (client.mutex(NAME), secs(10) + ms(1));
    for mutex in [mutex.clone().ttl(long), mutex.min_hold(long)] {
        let error = assert_fails(mutex.lock().await, ErrorKind::InvalidInput);
        assert!(error.to_string().contains("max_ttl 10s"), "{error}");
    }
    let names = client.multi_lock([NAME, "another"]);
    for names in [names.clone().ttl(long), names.min_hold(long)] {
        let error = assert_fails(names.lock().await, ErrorKind::InvalidInput);
        assert!(error.to_string().contains("max_ttl 10s"), "{error}");
    }
}

#[tokio::test]
async fn other_kinds_of_lock_and_the_cache_are_unsupported() {
    let rig = Rig::fresh();
    let client = rig.client().await;
    assert_fails(client.rwlock(NAME).read().await, ErrorKind::Unsupported);
    assert_fails(client.rwlock(NAME).write().await, ErrorKind::Unsupported);
    assert_fails(
        client.semaphore(NAME, 2).acquire().await,
        ErrorKind::Unsupported,
    );
    assert_fails(
        client.redisson_lock(NAME).lock().await,
        ErrorKind::Unsupported,
    );
    let cache = client.cache::<u32>("rows");
    assert_fails(cache.invalidate("a").await, ErrorKind::Unsupported);
}

#[tokio::test]
async fn servers_that_deny_info_do_not_vote() {
    let rig = Rig::fresh();
    rig.run(0..3, &["ACL", "SETUSER", "default", "-info"]);
    let attempt = rig.client().await.mutex(NAME).try_lock().await;
    let error = assert_fails(attempt, ErrorKind::PermissionDenied);
    assert!(error.to_string().contains("INFO"), "{error}");
}

#[tokio::test]
async fn a_key_that_can_never_come_free_is_a_conflict() {
    let rig = Rig::fresh();
    rig.run(ALL, &["SET", NAME, "data"]);
    assert_fails(
        rig.client().await.mutex(NAME).lock().await,
        ErrorKind::Conflict,
    );
}

#[tokio::test]
async fn each_server_that_can_evict_locks_gets_a_warning_of_its_own() {
    if ran_in_own_process() {
        return;
    }
    let (logs, rig) = (Logs::capture(), Rig::fresh());
    rig.run(ALL, &["CONFIG", "SET", "maxmemory", "1gb"]);
    rig.run(ALL, &["CONFIG", "SET", "maxmemory-policy", "allkeys-lru"]);

    let _client = rig.client().await;

    for server in ALL.map(|index| rig.addr(index).to_string()) {
        let names_it = |text: &str| text.contains("evict") && text.contains(&server);
        let is_warned = || logs.events(Level::WARN).iter().any(|it| names_it(&it.text));
        eventually("a server's warning", is_warned).await;
    }
}
