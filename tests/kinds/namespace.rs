//! All kinds share one namespace, with each other and with other programs.

use futures_util::future::join_all;
use leasehold::ErrorKind;

use crate::kind::Kind;
use crate::support::*;
use crate::{admitted, enqueue};

#[derive(Debug, PartialEq)]
enum Answer {
    Granted,
    Busy,
    Conflict,
}

fn expected(holder: Kind, asker: Kind) -> Answer {
    use Kind::*;
    match (holder, asker) {
        (Read, Read) => Answer::Granted,
        (Read | Write, Read | Write) | (Permits, Permits) | (Redisson, _) => Answer::Busy,
        (Mutex | Owned | Multi, Mutex | Owned | Multi | Redisson) => Answer::Busy,
        _ => Answer::Conflict,
    }
}

#[tokio::test]
async fn each_kind_waits_for_another_or_is_refused_and_never_harms_it() {
    let redis = Redis::start();
    let client = redis.client().await;

    for holder in Kind::ALL {
        let guard = holder.lock(&client, "job").hold().await;
        for asker in Kind::ALL {
            let answer = match asker.lock(&client, "job").try_lock().await {
                Ok(Some(_)) => Answer::Granted,
                Ok(None) => Answer::Busy,
                Err(error) if error.kind() == ErrorKind::Conflict => Answer::Conflict,
                Err(error) => panic!("{asker:?} after {holder:?}: {error}"),
            };
            assert_eq!(
                answer,
                expected(holder, asker),
                "{asker:?} after {holder:?}"
            );
        }
        guard.release().await.unwrap();
        redis.emptied().await;
    }
}

#[tokio::test]
async fn tokens_rise_when_a_name_changes_its_kind() {
    let redis = Redis::start();
    let client = redis.client().await;
    let mut tokens = Vec::new();

    for kind in Kind::ALL {
        let guard = kind.lock(&client, "job").hold().await;
        tokens.push(guard.lease().fencing_token());
    }

    assert!(tokens.is_sorted_by(|a, b| a < b), "{tokens:?}");
}

#[tokio::test]
async fn every_kind_waits_for_another_librarys_holder() {
    let redis = Redis::start();
    let client = redis.client().await;

    for kind in Kind::ALL {
        redis.set_foreign_holder("job");
        let waiter = enqueue(&redis, kind.lock(&client, "job").lock()).await;
        assert_eq!(redis.get("job").unwrap(), "foreign");

        redis.delete("job");
        admitted(waiter).await.release().await.unwrap();
    }
}

#[tokio::test]
async fn a_name_that_is_only_waited_for_keeps_its_kind() {
    let redis = Redis::start();
    let client = redis.client().await;
    redis.set_foreign_holder("job");
    let waiter = enqueue(&redis, Kind::Permits.lock(&client, "job").lock()).await;

    assert_fails(client.mutex("job").try_lock().await, ErrorKind::Conflict);
    assert_fails(client.rwlock("job").try_read().await, ErrorKind::Conflict);
    assert_fails(
        client.semaphore("job", 4).try_acquire().await,
        ErrorKind::Conflict,
    );

    redis.delete("job");
    assert!(admitted(waiter).await.lease().is_held());
}

#[tokio::test]
async fn a_key_that_holds_data_is_a_conflict_and_is_left_as_it_is() {
    let redis = Redis::start();
    let client = redis.client().await;
    let java_thread = "8743c9c0-0795-4907-87fd-6c719a6b4586:1";
    let writes: [(&[&str], bool); 6] = [
        (&["SET", "string", "text"], false),
        (&["HSET", "endless-rlock", java_thread, "1"], false),
        (&["HSET", "hash", "field", "1"], true),
        (&["ZADD", "zset", "-1", "below", "1", "above"], true),
        (&["SADD", "set", "member"], true),
        (&["RPUSH", "list", "row"], true),
    ];

    for (write, has_ttl) in writes {
        let key = write[1];
        redis.run(write);
        if has_ttl {
            redis.run(&["EXPIRE", key, "1000"]);
        }
        let before: Vec<u8> = redis.query(&["DUMP", key]);

        for kind in Kind::ALL {
            let refused = promptly("an answer", kind.lock(&client, key).lock()).await;
            assert_fails(refused, ErrorKind::Conflict);
        }

        assert_eq!(redis.query::<Vec<u8>>(&["DUMP", key]), before, "{key}");
        let ttl = redis.pttl(key);
        assert!(if has_ttl { ttl > 900_000 } else { ttl == -1 }, "{key}");
    }
}

#[tokio::test]
async fn clients_with_different_prefixes_do_not_meet() {
    let redis = Redis::start();

    let _guards = join_all(Kind::ALL.map(async |kind| {
        let builder = builder(&redis.url()).prefix(format!("{kind:?}:"));
        kind.lock(&builder.connect().await.unwrap(), "job")
            .hold()
            .await
    }))
    .await;

    assert_eq!(redis.keys("*:job").len(), Kind::ALL.len());
}
