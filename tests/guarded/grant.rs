//! Nothing runs unless the grant stands.

use leasehold::Reply::{Bytes, Integer};
use leasehold::testing::Program;
use leasehold::{Client, ErrorKind, LockGuard, LossReason};

use crate::support::*;
use crate::{NO_ARGUMENTS, count};

const EXCLUSIVE: [&str; 4] = ["mutex", "writer", "redisson", "owned"];

async fn take(client: &Client, kind: &str) -> LockGuard {
    match kind {
        "mutex" => hold(&client.mutex(kind)).await,
        "writer" => client.rwlock(kind).write().await.unwrap(),
        "redisson" => hold(&client.redisson_lock(kind)).await,
        _ => hold(&client.owner().mutex(kind)).await,
    }
}

#[tokio::test]
async fn a_holder_that_has_not_heard_of_its_successor_is_refused_and_told() {
    let redis = Redis::start();
    let (old, new) = (redis.client().await, redis.client().await);
    for kind in EXCLUSIVE {
        let (first, counter) = (take(&old, kind).await, format!("count of {kind}"));
        let cancelled = first.cancellation_token();
        assert_eq!(count(&first, &counter).await.unwrap(), [Integer(1)]);
        redis.delete(kind);
        let second = take(&new, kind).await;
        assert!(first.is_held());

        assert_lost(count(&first, &counter).await, LossReason::Vanished);

        assert!(cancelled.is_cancelled() && !first.is_held());
        assert_eq!(count(&second, &counter).await.unwrap(), [Integer(2)]);
        assert_lost(first.release().await, LossReason::Vanished);
        second.release().await.unwrap();
    }
}

#[tokio::test]
async fn a_key_that_is_gone_or_of_another_type_is_no_grant() {
    let redis = Redis::start();
    let client = redis.client().await;
    for replacement in [None, Some("SET"), Some("RPUSH")] {
        for kind in EXCLUSIVE {
            let guard = take(&client, kind).await;
            redis.delete(kind);
            replacement.inspect(|command| redis.run(&[command, kind, "x"]));

            assert_lost(count(&guard, "n").await, LossReason::Vanished);
            redis.run(&["DEL", kind]);
        }
    }
    assert!(!redis.exists("n"));
}

#[tokio::test]
async fn a_refusal_stops_the_work_of_run() {
    let redis = Redis::start();
    let mutex = redis.client().await.mutex("job");

    let work = mutex.run(async |lease| {
        redis.delete("job");
        _ = lease.guarded().run().await;
        std::future::pending::<()>().await;
    });

    assert_lost(promptly("the loss", work).await, LossReason::Vanished);
}

#[tokio::test]
async fn a_lease_that_has_ended_runs_nothing_even_while_its_key_stays() {
    let redis = Redis::start();
    let client = redis.client().await;
    let overdue = hold(&client.mutex("overdue").max_hold(ms(100))).await;
    let lingering = hold(&client.mutex("lingering").min_hold(LONG_TTL)).await;
    let late = lingering.guarded().command("INCR", "n", NO_ARGUMENTS);
    lingering.release().await.unwrap();
    overdue.lost().await;

    assert_lost(count(&overdue, "n").await, LossReason::MaxHold);
    assert_lost(late.clone().run().await, LossReason::Released);
    drop((client, overdue));
    assert_lost(late.run().await, LossReason::Released);
    assert!(redis.exists("lingering") && !redis.exists("n"));
}

#[tokio::test]
async fn a_refusal_under_one_name_of_a_multi_lock_ends_them_all() {
    let redis = Redis::start();
    let client = redis.client().await;
    let both = client.multi_lock(["a", "b"]).lock().await.unwrap();
    let increment = |name| {
        let commands = both.lease(name).unwrap().guarded();
        commands.command("INCR", "n", NO_ARGUMENTS).run()
    };
    assert_eq!(increment("a").await.unwrap(), [Integer(1)]);
    assert_eq!(increment("b").await.unwrap(), [Integer(2)]);

    redis.delete("a");

    assert_lost(increment("a").await, LossReason::Vanished);
    assert_lost(increment("b").await, LossReason::Vanished);
    assert_eq!(redis.get("n").unwrap(), "2");
}

#[tokio::test]
async fn a_reader_and_a_permit_guard_nothing() {
    let redis = Redis::start();
    let client = redis.client().await;
    let reader = client.rwlock("index").read().await.unwrap();
    let permit = client.semaphore("slots", 2).acquire().await.unwrap();

    for guard in [reader, permit] {
        assert_fails(count(&guard, "n").await, ErrorKind::InvalidInput);
    }
    assert!(!redis.exists("n"));
}

#[tokio::test]
async fn a_holder_that_is_paused_between_its_read_and_its_write_loses_no_update() {
    let paused = Program::new(async |[url]| {
        let guard = connect(&url)
            .await
            .mutex("job")
            .ttl(SHORT_TTL)
            .lock()
            .await?;
        let read = guard.guarded().command("GET", "n", NO_ARGUMENTS);
        let [Bytes(old)] = &read.run().await?[..] else {
            panic!("not one string");
        };
        let new = str::from_utf8(old)?.parse::<u32>()? + 1;
        println!("has read");
        eventually("the rival's updates", || {
            let mut redis = redis::Client::open(&*url).unwrap();
            redis::cmd("GET").arg("n").query(&mut redis) == Ok(10)
        })
        .await;
        let write = guard.guarded().command("SET", "n", [new.to_string()]);
        println!("wrote {:?}", write.run().await.map_err(|it| it.kind()));
        Ok(())
    });
    let redis = Redis::start();
    redis.run(&["SET", "n", "0"]);
    let mut first = paused.spawn([&redis.url()]).unwrap();
    first.wait_for("has read").unwrap();
    first.freeze().unwrap();

    let second = hold(&redis.client().await.mutex("job")).await;
    for _ in 0..10 {
        count(&second, "n").await.unwrap();
    }
    first.thaw().unwrap();

    assert_eq!(first.wait_for("wrote").unwrap(), "Err(Lost)");
    assert_eq!(redis.get("n").unwrap(), "10");
}
