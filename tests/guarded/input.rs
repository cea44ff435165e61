//! The limits, and the keys that may not be named.

use leasehold::ErrorKind;
use leasehold::Reply::Integer;

use crate::support::*;
use crate::{NO_ARGUMENTS, count};

#[tokio::test]
async fn each_limit_is_reached_and_one_more_runs_nothing() {
    let redis = Redis::start();
    let guard = hold(&redis.client().await.mutex("job")).await;
    let sized = |more: usize| {
        let increment = |all: leasehold::Guarded, _| all.command("INCR", "n", NO_ARGUMENTS);
        let value = vec![0; (4 << 20) - "APPEND".len() - "big".len() + more];
        [
            (0..1000 + more).fold(guard.guarded(), increment),
            (guard.guarded()).command("RPUSH", "list", vec!["x"; 7000 + more]),
            guard.guarded().command("APPEND", "big", [value]),
        ]
    };

    for (commands, limit) in sized(1).into_iter().zip(["1,000", "7,000", "4 MiB"]) {
        let error = assert_fails(commands.run().await, ErrorKind::InvalidInput);
        assert!(error.to_string().contains(limit), "{error}");
    }
    for (commands, last) in sized(0).into_iter().zip([1000, 7000, (4 << 20) - 9]) {
        assert_eq!(commands.run().await.unwrap().pop(), Some(Integer(last)));
    }
}

#[tokio::test]
async fn the_locks_own_key_and_the_helper_keys_are_refused() {
    let redis = Redis::start();
    let client = builder(&redis.url()).prefix("shop:");
    let guard = hold(&client.connect().await.unwrap().mutex("stock")).await;

    for key in ["shop:stock", "shop:leasehold:fence:{0}"] {
        let overwrite = guard.guarded().command("SET", key, ["1"]);
        let error = assert_fails(overwrite.run().await, ErrorKind::InvalidInput);
        assert!(error.to_string().contains(key), "{error}");
    }

    count(&guard, "shop:stock:7").await.unwrap();
    guard.release().await.unwrap();
}

#[tokio::test]
async fn commands_on_whole_databases_are_refused() {
    let redis = Redis::start();
    let guard = hold(&redis.client().await.mutex("job")).await;

    for (name, argument) in [("select", "1"), ("FLUSHALL", "SYNC")] {
        let command = guard.guarded().command(name, argument, NO_ARGUMENTS);
        assert_fails(command.run().await, ErrorKind::InvalidInput);
    }
    guard.release().await.unwrap();
}
