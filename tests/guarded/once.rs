//! The commands run once, or the error says what is known.

use leasehold::Reply::{Bytes, Integer};
use leasehold::{ErrorKind, LossReason};

use crate::relay::Relay;
use crate::support::*;
use crate::{NO_ARGUMENTS, count};

#[tokio::test]
async fn a_lost_reply_is_fetched_and_nothing_runs_twice() {
    let redis = Redis::start();
    let (link, client) = redis.proxied_client().await;
    let guard = hold(&client.mutex("job")).await;
    count(&guard, "n").await.unwrap();

    for expected in 2..6 {
        let connections = redis.stat("total_connections_received");
        link.drop_next_reply();

        assert_eq!(count(&guard, "n").await.unwrap(), [Integer(expected)]);
        assert!(redis.stat("total_connections_received") > connections);
    }
    assert_eq!(redis.get("n").unwrap(), "5");
}

#[tokio::test]
async fn commands_that_ran_give_their_replies_even_if_they_removed_the_grant() {
    let redis = Redis::start();
    let (link, client) = redis.proxied_client().await;
    let guard = hold(&client.mutex("job")).await;
    count(&guard, "n").await.unwrap();
    link.drop_next_reply();

    let replies = guard.guarded().command("DEL", "n", ["job"]).run().await;

    assert_eq!(replies.unwrap(), [Integer(2)]);
}

#[tokio::test]
async fn a_lost_request_is_sent_again_and_does_nothing_when_it_turns_up() {
    let redis = Redis::start();
    let relay = Relay::start(redis.addr()).await;
    let guard = hold(&connect(&relay.url()).await.mutex("job")).await;
    relay.hold_back("tally");

    assert_eq!(count(&guard, "tally").await.unwrap(), [Integer(1)]);

    relay.deliver().await;
    assert_eq!(redis.get("tally").unwrap(), "1");
    let longest = redis
        .keys("*receipt*")
        .iter()
        .map(|it| redis.pttl(it))
        .max();
    assert!(longest > Some(600_000), "it must stay void for longer");
}

#[tokio::test]
async fn a_lost_request_is_sent_again_by_a_user_that_may_not_ask_about_evictions() {
    let redis = Redis::start();
    redis.run(&["ACL", "SETUSER", "default", "-info"]);
    let relay = Relay::start(redis.addr()).await;
    let guard = hold(&connect(&relay.url()).await.mutex("job")).await;
    relay.hold_back("tally");

    assert_eq!(count(&guard, "tally").await.unwrap(), [Integer(1)]);
}

#[tokio::test]
async fn a_request_that_turns_up_under_a_later_grant_does_nothing() {
    let redis = Redis::start();
    let relay = Relay::start(redis.addr()).await;
    let mutex = connect(&relay.url()).await.mutex("job");
    let guard = hold(&mutex).await;
    relay.hold_back("tally");
    count(&guard, "tally").await.unwrap();
    guard.release().await.unwrap();
    let _later = hold(&mutex).await;
    redis
        .keys("*receipt*")
        .iter()
        .for_each(|it| redis.delete(it));

    relay.deliver().await;

    assert_eq!(redis.get("tally").unwrap(), "1");
}

#[tokio::test]
async fn with_no_answer_in_time_the_outcome_is_unknown() {
    let redis = Redis::start();
    let client = connect_impatient(&redis.url(), secs(2)).await;
    let guard = hold(&client.mutex("job")).await;
    count(&guard, "n").await.unwrap();
    redis.freeze().unwrap();

    let error = assert_fails(count(&guard, "n").await, ErrorKind::OutcomeUnknown);

    assert!(error.to_string().contains("unknown"), "{error}");
    redis.thaw().unwrap();
    eventually("the request", || redis.get("n").unwrap() == "2").await;
    assert_eq!(count(&guard, "n").await.unwrap(), [Integer(3)]);
}

#[tokio::test]
async fn a_request_that_never_left_is_known_not_to_have_run() {
    let redis = Redis::start();
    let client = connect_impatient(&redis.url(), secs(2)).await;
    let guard = hold(&client.mutex("job")).await;
    // Its connection is not open yet.
    redis.freeze().unwrap();

    let error = assert_fails(count(&guard, "n").await, ErrorKind::Unavailable);

    assert!(error.to_string().contains("did not run"), "{error}");
    redis.thaw().unwrap();
    assert_eq!(count(&guard, "n").await.unwrap(), [Integer(1)]);
}

#[tokio::test]
async fn a_server_that_cannot_write_refuses_before_the_first_command() {
    let redis = Redis::start();
    let guard = hold(&redis.client().await.mutex("job")).await;
    redis.run(&["SET", "old", ""]);
    redis.configure("maxmemory", "1");

    let commands = guard.guarded().command("DEL", "old", NO_ARGUMENTS);
    let commands = commands.command("SET", "new", [""]);

    assert_fails(commands.run().await, ErrorKind::Refused);
    assert!(redis.exists("old") && !redis.exists("new"));
}

#[tokio::test]
async fn an_error_that_a_proxy_made_up_is_not_taken_for_a_refusal() {
    let redis = Redis::start();
    let garbler = Garbler::start(redis.addr()).await;
    let client = connect_impatient(&garbler.url(), secs(2)).await;
    let guard = hold(&client.mutex("job")).await;
    count(&guard, "n").await.unwrap();

    garbler.garble(b"-ERR Connection timed out\r\n");

    assert_fails(count(&guard, "n").await, ErrorKind::OutcomeUnknown);
}

#[tokio::test]
async fn replies_too_large_to_keep_arrive_or_are_reported_as_lost() {
    let redis = Redis::start();
    let (link, client) = redis.proxied_client().await;
    let guard = hold(&client.mutex("job")).await;
    let big = "x".repeat(1 << 20);
    redis.run(&["RPUSH", "list", &big, &big, &big]);
    let pop = guard.guarded().command("LPOP", "list", NO_ARGUMENTS);
    assert!(pop.clone().run().await.unwrap() == [Bytes(big.into())]);

    link.drop_next_reply();

    let error = assert_fails(pop.run().await, ErrorKind::OutcomeUnknown);
    assert!(error.to_string().contains("too large"), "{error}");
    assert_eq!(redis.query::<u32>(&["LLEN", "list"]), 1);
}

#[tokio::test]
async fn a_restart_that_loses_the_grant_is_a_loss() {
    let mut redis = Redis::start();
    let guard = hold(&redis.client().await.mutex("job")).await;
    count(&guard, "n").await.unwrap();

    redis.restart_empty().unwrap();

    assert_lost(count(&guard, "n").await, LossReason::Vanished);
    assert!(!redis.exists("n"));
}

#[tokio::test]
async fn a_call_that_is_dropped_runs_at_most_once() {
    let redis = Redis::start();
    let guard = hold(&redis.client().await.mutex("job")).await;

    for point in 0.. {
        let key = format!("n{point}");
        let has_ended = cancel_at(point, count(&guard, &key)).await.is_some();
        guard.guarded().run().await.unwrap();

        let runs: u32 = redis.get(&key).map_or(0, |it| it.parse().unwrap());
        assert!(runs <= u32::from(point > 0) && runs >= u32::from(has_ended));
        if has_ended {
            break;
        }
    }
}

#[tokio::test]
async fn a_receipt_that_is_evicted_does_not_make_the_commands_run_twice() {
    let redis = Redis::start();
    let (link, client) = redis.proxied_client().await;
    let guard = hold(&client.mutex("job")).await;
    guard.guarded().run().await.unwrap();
    // Other data with a TTL, which ends after the receipt's and before the lock's.
    for index in 0..40 {
        let key = format!("cached:{index}");
        redis.run(&["SETRANGE", &key, "500000", "x"]);
        redis.run(&["EXPIRE", &key, "60"]);
    }
    let most = redis.stat("used_memory") + 1_000_000;
    redis.configure("maxmemory-policy", "volatile-ttl");
    redis.configure("maxmemory-samples", "64");
    redis.configure("maxmemory", &most.to_string());
    link.drop_next_reply();

    let commands = guard.guarded().command("INCR", "n", NO_ARGUMENTS);
    let commands = commands.command("SETRANGE", "report", ["2000000", "x"]);
    let outcome = commands.run().await;

    assert!(guard.is_held() && redis.exists("job"));
    assert_eq!(redis.get("n").unwrap(), "1", "{outcome:?}");
}

#[tokio::test]
async fn a_receipt_that_is_evicted_with_the_lock_is_not_reported_as_nothing_ran() {
    let redis = Redis::start();
    let (link, client) = redis.proxied_client().await;
    let guard = hold(&client.mutex("job")).await;
    guard.guarded().run().await.unwrap();
    redis.run(&["SETRANGE", "old", "5000000", "x"]);
    let most = redis.stat("used_memory") + 1_000_000;
    redis.configure("maxmemory-policy", "volatile-lru");
    redis.configure("maxmemory", &most.to_string());
    link.drop_next_reply();

    let commands = guard.guarded().command("INCR", "n", NO_ARGUMENTS);
    let commands = commands.command("SETRANGE", "report", ["2000000", "x"]);
    let call = tokio::spawn(commands.run());
    eventually("the eviction", || !redis.exists("job")).await;
    redis.configure("maxmemory", "0");

    assert_eq!(redis.get("n").unwrap(), "1");
    assert_fails(call.await.unwrap(), ErrorKind::OutcomeUnknown);
}

#[tokio::test]
async fn a_server_that_cannot_save_is_known_to_have_run_nothing() {
    let redis = Redis::start();
    let client = connect_impatient(&redis.url(), secs(2)).await;
    let guard = hold(&client.mutex("job")).await;
    guard.guarded().run().await.unwrap();
    let setting = |name| redis.query::<(String, String)>(&["CONFIG", "GET", name]).1;
    // A snapshot cannot replace a directory.
    let snapshot = std::path::Path::new(&setting("dir")).join(setting("dbfilename"));
    std::fs::create_dir(snapshot).unwrap();
    redis.configure("save", "3600 1");
    redis.run(&["BGSAVE"]);
    eventually("MISCONF", || redis.try_query::<()>(&["DEL", "x"]).is_err()).await;

    assert_fails(count(&guard, "n").await, ErrorKind::Refused);
}

#[tokio::test]
async fn a_request_that_breaks_its_connection_is_given_up_after_a_few_tries() {
    let redis = Redis::start_with(&["--proto-max-bulk-len", "1mb"]);
    let guard = hold(&redis.client().await.mutex("job")).await;

    let upload = guard.guarded().command("SET", "big", [vec![7; 2 << 20]]);

    let error = upload.run().await.unwrap_err();
    assert!(error.to_string().contains("did not run"), "{error}");
    assert_eq!(redis.keys("*receipt*").len(), 5);
}
