//! `status`, `list` and `break_grant` in the library, on one server.

use futures_util::future::try_join_all;
use leasehold::inspect::{Access, LockKind};
use leasehold::{Client, ErrorKind, LockGuard, LossReason};

use crate::support::*;

pub async fn names(client: &Client, pattern: &str) -> Vec<String> {
    let locks = client.list(pattern).await.unwrap();
    locks.into_iter().map(|lock| lock.name).collect()
}

/// With [`LONG_TTL`] no renewal is due, so only the message can have told the holder.
pub async fn break_and_see_it_lost(operator: &Client, guard: &LockGuard) {
    let (lease, token) = (guard.lease(), guard.fencing_token());
    assert!(operator.break_grant(lease.name(), token).await.unwrap());
    assert_eq!(
        promptly("the loss", guard.lost()).await,
        LossReason::Vanished
    );
}

fn hold_as_java(redis: &Redis, key: &str) {
    redis.run(&["HSET", key, "8f3b0c1e-5a2d-4c6f-9e7b-1d2c3b4a5f60:57", "1"]);
    redis.run(&["PEXPIRE", key, "120000"]);
}

#[tokio::test]
async fn a_status_names_the_holder_and_the_waiters_in_order_and_writes_nothing() {
    let redis = Redis::start();
    let labelled = async |label| builder(&redis.url()).label(label).connect().await.unwrap();
    let (holder, first, second) = (
        labelled("a:b").await,
        labelled("1").await,
        labelled("2").await,
    );
    let start = std::time::Instant::now();
    let guard = hold(&holder.mutex("load")).await;
    tokio::time::sleep(ms(50)).await;
    let _first = redis.enqueue(&first.mutex("load")).await;
    let _second = redis.enqueue(&second.mutex("load")).await;
    let reader = connect(&redis.user("reader", "pw", "~* +@all -@write")).await;

    let status = reader.status("load").await.unwrap();
    assert_eq!(
        (status.kind, status.holder_count),
        (Some(LockKind::Mutex), 1)
    );
    let seen = &status.holders[0];
    let process = seen.process.as_ref().unwrap();
    assert_eq!(
        (process.pid, process.label.as_deref()),
        (std::process::id(), Some("a:b"))
    );
    assert_eq!(seen.token, Some(guard.fencing_token()));
    assert!((ms(45)..start.elapsed() + ms(5)).contains(&seen.held_for.unwrap()));
    assert!((LONG_TTL / 2..LONG_TTL).contains(&seen.ttl_left.unwrap()));

    let waiters = second.status("load").await.unwrap().waiters.into_iter();
    let waiters = waiters.map(|it| (it.process.label.unwrap(), it.process.is_this_client));
    assert_eq!(
        Vec::from_iter(waiters),
        [("1".into(), false), ("2".into(), true)]
    );
    assert_eq!(reader.status("other").await.unwrap().kind, None);
}

#[tokio::test]
async fn every_kind_of_lock_is_told_apart() {
    let redis = Redis::start();
    let client = redis.client().await;
    let guards = [
        client.rwlock("read").read().await.unwrap(),
        client.rwlock("write").write().await.unwrap(),
        client.semaphore("pool", 5).acquire_many(3).await.unwrap(),
        hold(&client.redisson_lock("ours")).await,
    ];
    let token = |index: usize| Some(guards[index].fencing_token());
    hold_as_java(&redis, "java");
    redis.set_foreign_holder("other");

    for (name, kind, access, token) in [
        ("read", LockKind::RwLock, Access::Shared, token(0)),
        ("write", LockKind::RwLock, Access::Exclusive, token(1)),
        (
            "pool",
            LockKind::Semaphore { permits: 5 },
            Access::Permits(3),
            token(2),
        ),
        ("ours", LockKind::Redisson, Access::Exclusive, token(3)),
        ("java", LockKind::Redisson, Access::Exclusive, None),
        ("other", LockKind::Foreign, Access::Exclusive, None),
    ] {
        let status = client.status(name).await.unwrap();
        let holder = &status.holders[0];
        assert_eq!(
            (status.kind, holder.access, holder.token),
            (Some(kind), access, token)
        );
        assert!(holder.ttl_left.unwrap() > LONG_TTL / 2, "{name}");
    }
    redis.run(&["RPUSH", "data", "1"]);
    assert_fails(client.status("data").await, ErrorKind::Conflict);
    assert_fails(client.status("").await, ErrorKind::InvalidInput);
}

#[tokio::test]
async fn a_crowd_is_counted_in_full_and_named_in_part() {
    let redis = Redis::start();
    let client = redis.client().await;
    let pool = client.semaphore("pool", 150);
    let _guards = try_join_all((0..150).map(|_| pool.acquire()))
        .await
        .unwrap();
    tokio::spawn(async move { try_join_all((0..120).map(|_| pool.acquire())).await });
    redis.queued(120).await;

    let status = client.status("pool").await.unwrap();
    assert_eq!((status.holders.len(), status.holder_count), (100, 150));
    assert_eq!((status.waiters.len(), status.waiter_count), (100, 120));
}

#[tokio::test]
async fn holders_and_waiters_whose_leases_have_ended_are_left_out() {
    let redis = Redis::start();
    let client = redis.client().await;
    let living = client.rwlock("table").read().await.unwrap();
    let (proxy, doomed) = redis.proxied_client().await;
    let table = doomed.rwlock("table").ttl(SHORT_TTL);
    let _dead = table.read().await.unwrap();
    tokio::spawn(async move { table.write().await });
    redis.queued(1).await;

    proxy.silence();
    let status = crate::program::wait_for("the dead to go", async || {
        let status = client.status("table").await.unwrap();
        (status.holder_count + status.waiter_count == 1).then_some(status)
    })
    .await;
    let tokens = Vec::from_iter(status.holders.iter().map(|holder| holder.token));
    assert_eq!(
        (tokens, status.waiters),
        (vec![Some(living.fencing_token())], vec![])
    );
}

#[tokio::test]
async fn a_list_has_only_the_locks_under_the_prefix_and_never_uses_keys() {
    let redis = Redis::start();
    let url = redis.user("app", "pw", "~* &* +@all -keys");
    let client = builder(&url).prefix("s*[p]:").connect().await.unwrap();
    let neighbour = builder(&url).prefix("shop:").connect().await.unwrap();
    let _guards = [
        hold(&client.mutex("job-1")).await,
        client.rwlock("job-2").read().await.unwrap(),
        hold(&client.redisson_lock("job-3")).await,
        hold(&neighbour.mutex("job-4")).await,
    ];
    let fill = "for i = 1, 3000 do redis.call('SET', ARGV[1] .. i, 'data', 'EX', 600) end";
    redis.run(&["EVAL", fill, "0", "s*[p]:session-"]);
    redis.run(&["ZADD", "s*[p]:scores", "-1", "member"]);
    hold_as_java(&redis, "s*[p]:java");
    redis.set_foreign_holder("s*[p]:{user}:42");
    let _waiter = redis.enqueue(&client.mutex("{user}:42")).await;

    assert_eq!(
        names(&client, "*").await,
        ["job-1", "job-2", "job-3", "{user}:42"]
    );
    assert_eq!(names(&client, "job-[13]").await, ["job-1", "job-3"]);
    assert_eq!(names(&client, "42").await, [""; 0]);
}

#[tokio::test]
async fn a_list_that_lacks_a_right_fails_instead_of_looking_empty() {
    let redis = Redis::start();
    let _guard = hold(&redis.client().await.mutex("load")).await;
    for lacking in ["scan", "type", "getrange"] {
        let client = connect(&redis.user(lacking, "pw", &format!("~* +@all -{lacking}"))).await;
        assert_fails(client.list("*").await, ErrorKind::PermissionDenied);
    }
}

#[tokio::test]
async fn a_break_tells_the_holder_and_serves_the_next_waiter() {
    let redis = Redis::start();
    let (holder, operator) = (redis.client().await, redis.client().await);
    for kind in [Client::mutex, Client::redisson_lock] as [fn(&Client, &'static str) -> _; 2] {
        let guard = hold(&kind(&holder, "load")).await;
        let next = kind(&operator, "load");
        let waiter = tokio::spawn(async move { next.lock().await });
        crate::program::wait_for("a waiter", async || {
            operator.status("load").await.unwrap().waiters.pop()
        })
        .await;

        assert!(
            !operator
                .break_grant("load", guard.fencing_token() + 1)
                .await
                .unwrap()
        );
        break_and_see_it_lost(&operator, &guard).await;
        let next = granted(waiter).await;
        assert!(next.fencing_token() > guard.fencing_token());
        assert!(
            !operator
                .break_grant("load", guard.fencing_token())
                .await
                .unwrap()
        );
        next.release().await.unwrap();
    }
}

#[tokio::test]
async fn a_break_frees_one_holders_permits_and_spares_the_others() {
    let redis = Redis::start();
    let client = redis.client().await;
    let pool = client.semaphore("pool", 3);
    let (spared, broken) = (
        pool.acquire().await.unwrap(),
        pool.acquire_many(2).await.unwrap(),
    );
    let waiter = tokio::spawn(async move { pool.acquire_many(2).await });
    redis.queued(1).await;

    // The count of permits in use is kept as a score too.
    for token in [0, 3, u64::MAX] {
        assert!(!client.break_grant("pool", token).await.unwrap());
    }
    break_and_see_it_lost(&client, &broken).await;
    granted(waiter).await.release().await.unwrap();
    spared.release().await.unwrap();
    redis.emptied().await;
}

#[tokio::test]
async fn a_break_never_touches_another_librarys_lock() {
    let redis = Redis::start();
    let client = redis.client().await;
    hold_as_java(&redis, "java");
    redis.set_foreign_holder("other");
    for name in ["java", "other"] {
        assert!(!client.break_grant(name, 57).await.unwrap());
        assert!(redis.exists(name));
    }
}

#[test]
fn inspection_needs_no_runtime_and_ends_with_the_client() {
    fn sendable<F: Future + Send>(future: F) -> F::Output {
        leasehold::block_on(future)
    }
    let redis = Redis::start();
    let client = builder(&redis.url()).connect_lazy().unwrap();
    assert_eq!(sendable(client.list("*")).unwrap(), []);
    assert!(!sendable(client.diagnose()).unwrap().is_empty());

    sendable(client.shutdown());
    assert_fails(sendable(client.list("*")), ErrorKind::Closed);
    assert_fails(sendable(client.status("load")), ErrorKind::Closed);
    assert_fails(sendable(client.break_grant("load", 1)), ErrorKind::Closed);
}
