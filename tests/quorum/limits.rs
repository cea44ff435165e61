//! What a quorum refuses.

use leasehold::{Client, ErrorKind};

use crate::relay::Relay;
use crate::rig::{ALL, NAME, Rig, builder, url_of};
use crate::support::{assert_fails, eventually, ms, promptly, secs};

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
async fn one_server_under_two_addresses_is_no_majority() {
    let mut rig = Rig::start().await;
    let alias = leasehold::testing::Proxy::start(rig.addr(0)).unwrap();
    let url = url_of([rig.addr(0), alias.addr(), rig.addr(1)]);
    rig.server(1).kill().unwrap();

    let client = builder(&url).connect().await.unwrap();
    let error = assert_fails(client.mutex(NAME).lock().await, ErrorKind::InvalidInput);
    assert!(error.to_string().contains("twice"), "{error}");
    eventually("the key to be removed", || rig.calls(0, "del") == 1).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn an_address_that_led_to_another_s_server_counts_again_once_it_is_put_right() {
    let mut rig = Rig::start().await;
    let stale = Relay::start(rig.addr(0)).await;
    let url = url_of([rig.addr(0), stale.addr, rig.addr(1)]);
    rig.server(1).kill().unwrap();
    let mutex = builder(&url).connect().await.unwrap().mutex(NAME);
    assert_fails(mutex.lock().await, ErrorKind::InvalidInput);

    stale.point_at(rig.addr(2));

    let _guard = promptly("the refusal to end", async {
        loop {
            match mutex.lock().await {
                Ok(guard) => break guard,
                refused => assert_fails(refused, ErrorKind::InvalidInput),
            };
            tokio::time::sleep(ms(50)).await;
        }
    })
    .await;
    assert!(rig.get(2, NAME).is_some());
}
