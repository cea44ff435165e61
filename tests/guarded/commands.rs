//! What the commands do and answer.

use leasehold::Reply::{Array, Bytes, Integer, Nil};
use leasehold::{ErrorKind, Guarded};

use crate::support::*;
use crate::{NO_ARGUMENTS, bytes, count};

#[tokio::test]
async fn every_type_of_reply_is_the_same_at_first_hand_and_from_a_receipt() {
    for loses_the_reply in [false, true] {
        let redis = Redis::start();
        let (link, client) = redis.proxied_client().await;
        let guard = hold(&client.mutex("job")).await;
        guard.guarded().run().await.unwrap();
        let binary = b"\xff\0\r\n']] redis.call('FLUSHALL')";
        if loses_the_reply {
            link.drop_next_reply();
        }

        let commands = (guard.guarded())
            .command("SET", binary, [binary])
            .command("get", binary, NO_ARGUMENTS)
            .command("GET", "missing", NO_ARGUMENTS)
            .command("HSET", "hash", ["a", "", "b", "2"])
            .command("HMGET", "hash", ["z", "a", "z", "b", "z"])
            .command("LRANGE", "missing", ["0", "-1"])
            .command("ZINCRBY", "scores", ["1.5", "ann"])
            .command("XADD", "stream", ["1-1", "k", "v"])
            .command("XRANGE", "stream", ["-", "+"])
            .command("DECRBY", "debt", ["9007199254740991"])
            .command("incrby", "ids", [i64::MAX.to_string()])
            .command("HINCRBY", "hash", ["c", "-9007199254740993"]);

        let entry = Array(vec![bytes("1-1"), Array(vec![bytes("k"), bytes("v")])]);
        let expected = [
            bytes("OK"),
            Bytes(binary.to_vec()),
            Nil,
            Integer(2),
            Array(vec![Nil, bytes(""), Nil, bytes("2"), Nil]),
            Array(vec![]),
            bytes("1.5"),
            bytes("1-1"),
            Array(vec![entry]),
            Integer(-9_007_199_254_740_991),
            Integer(i64::MAX),
            Integer(-9_007_199_254_740_993),
        ];
        assert_eq!(commands.run().await.unwrap(), expected);
    }
}

#[tokio::test]
async fn keys_do_not_get_the_prefix_and_only_a_receipt_is_left_for_a_moment() {
    let redis = Redis::start();
    let client = builder(&redis.url()).prefix("shop:");
    let client = client.request_timeout(secs(3)).connect().await.unwrap();
    let guard = hold(&client.mutex("job")).await;

    count(&guard, "job").await.unwrap();
    guard.release().await.unwrap();

    assert_eq!(redis.get("job").unwrap(), "1");
    redis.delete("job");
    redis.emptied().await;
}

#[tokio::test]
async fn an_error_names_the_command_and_gives_the_replies_of_those_that_stand() {
    for loses_the_reply in [false, true] {
        let redis = Redis::start();
        let (link, client) = redis.proxied_client().await;
        let guard = hold(&client.mutex("job")).await;
        redis.run(&["RPUSH", "orders", "first", "second"]);
        guard.guarded().run().await.unwrap();
        if loses_the_reply {
            link.drop_next_reply();
        }

        let commands = (guard.guarded())
            .command("LPOP", "orders", NO_ARGUMENTS)
            .command("INCR", "orders", NO_ARGUMENTS)
            .command("SET", "done", ["yes"]);

        let error = assert_fails(commands.run().await, ErrorKind::CommandFailed);
        assert_eq!(error.earlier_replies().unwrap(), [bytes("first")]);
        for part in ["command 2 of 3", "INCR", "WRONGTYPE", "stand"] {
            assert!(error.to_string().contains(part), "{error}");
        }
        assert_eq!(redis.query::<u32>(&["LLEN", "orders"]), 1);
        assert!(!redis.exists("done") && guard.is_held());
    }
}

#[tokio::test]
async fn a_command_that_the_server_does_not_take_fails_without_quoting_its_arguments() {
    let redis = Redis::start();
    let guard = hold(&redis.client().await.mutex("job")).await;

    for name in ["NOSUCH", "", "GET", "SUBSCRIBE", "EVAL"] {
        let command = guard.guarded().command(name, "key", ["hunter2"]);
        let shown = format!("{command:?}");
        let error = assert_fails(command.run().await, ErrorKind::CommandFailed);
        assert_eq!(error.earlier_replies().unwrap(), []);
        assert!(!format!("{shown}{error}").contains("hunter2"), "{error}");
    }
}

#[tokio::test]
async fn calls_from_many_tasks_each_run_once() {
    fn shareable<T: Clone + Send + Sync>(value: T) -> T {
        value
    }
    let redis = Redis::start();
    let guard = hold(&redis.client().await.mutex("job")).await;
    let increment: Guarded = guard.lease().guarded().command("INCR", "n", NO_ARGUMENTS);

    let calls = (0..500).map(|_| tokio::spawn(shareable(increment.clone()).run()));

    let mut seen = Vec::new();
    for call in Vec::from_iter(calls) {
        let [Integer(number)] = call.await.unwrap().unwrap()[..] else {
            panic!("not one number");
        };
        seen.push(number);
    }
    seen.sort_unstable();
    assert_eq!(seen, Vec::from_iter(1..=500));
}

#[test]
fn they_need_no_runtime() {
    let redis = Redis::start();
    let client = leasehold::block_on(builder(&redis.url()).connect()).unwrap();
    let guard = leasehold::block_on(client.mutex("job").lock()).unwrap();

    let replies = leasehold::block_on(count(&guard, "n"));

    assert_eq!(replies.unwrap(), [Integer(1)]);
}

#[tokio::test]
async fn a_call_that_is_slow_to_leave_holds_up_no_renewal() {
    let redis = Redis::start();
    let link = redis.proxy();
    let client = builder(&link.url()).request_timeout(secs(60));
    let client = client.connect().await.unwrap();
    let guard = hold(&client.mutex("job").ttl(SHORT_TTL)).await;
    link.throttle(1 << 20);

    let upload = guard.guarded().command("SET", "big", [vec![7; 4_000_000]]);

    assert_eq!(upload.run().await.unwrap(), [bytes("OK")]);
    guard.release().await.unwrap();
}
