//! A client's waiters that take turns under one grant.

use std::pin::{Pin, pin};
use std::sync::Arc;

use leasehold::{Client, Error, ErrorKind, LockGuard, LossReason, Mutex, Reply};

use crate::support::*;

type Waiter<'a> = Pin<Box<dyn Future<Output = Result<LockGuard, Error>> + 'a>>;

/// A waiter that its client has heard of.
async fn wait_for(mutex: &Mutex) -> Waiter<'_> {
    let mut waiter: Waiter = Box::pin(mutex.lock());
    assert!(poll_once(Pin::new(&mut waiter)).await.is_pending());
    waiter
}

/// A guard whose turn is not the first of its grant, and the token of the one that was.
async fn second_turn(client: &Client) -> (LockGuard, u64) {
    let mutex = client.mutex("job").local_turns(4);
    let first = hold(&mutex).await;
    let (token, waiter) = (first.fencing_token(), wait_for(&mutex).await);
    drop(first);
    let second = promptly("the second turn", waiter).await.unwrap();
    assert_eq!(second.fencing_token(), token + 1);
    (second, token)
}

#[tokio::test]
async fn a_waiter_of_another_client_is_passed_by_no_more_than_the_turns_of_one_grant() {
    let redis = Redis::start();
    let (ours, theirs) = (redis.client().await, redis.client().await);
    let mutex = ours.mutex("job").local_turns(3);
    let mut guard = hold(&mutex).await;
    let rival = redis.enqueue(&theirs.mutex("job")).await;
    let (second, third, fourth) = (
        wait_for(&mutex).await,
        wait_for(&mutex).await,
        wait_for(&mutex).await,
    );

    for waiter in [second, third] {
        let (earlier, token) = (guard.lease(), guard.fencing_token());
        guard.release().await.unwrap();
        guard = promptly("a turn", waiter).await.unwrap();
        assert!(!earlier.is_held() && guard.fencing_token() > token);
        assert!(!rival.is_finished());
    }
    let token = guard.fencing_token();
    drop(guard);

    let rival = granted(rival).await;
    let rivals_token = rival.fencing_token();
    assert!(rivals_token > token);
    drop(rival);
    let last = promptly("the next grant", fourth).await.unwrap();
    assert!(last.fencing_token() > rivals_token);
    drop(last);
    redis.emptied().await;
}

#[tokio::test]
async fn a_turn_needs_no_server() {
    let redis = Redis::start();
    let (proxy, client) = redis.proxied_client().await;
    let mutex = client.mutex("job").local_turns(2);
    let (first, waiter) = (hold(&mutex).await, wait_for(&mutex).await);
    proxy.silence();

    promptly("the release", first.release()).await.unwrap();

    assert!(promptly("the turn", waiter).await.unwrap().is_held());
    proxy.restore();
}

#[tokio::test(flavor = "multi_thread")]
async fn tasks_of_several_clients_exclude_each_other_with_rising_tokens() {
    let (redis, last) = (Redis::start(), Arc::new(tokio::sync::Mutex::new(0)));
    let mut tasks = tokio::task::JoinSet::new();
    for turns in [1, 3, 8] {
        let mutex = redis.client().await.mutex("job").local_turns(turns);
        for (mutex, last) in std::iter::repeat_n((mutex, last.clone()), 10) {
            tasks.spawn(async move {
                for round in 0..30 {
                    let guard = mutex.lock().await.unwrap();
                    let mut last = last.try_lock().expect("two hold the lock");
                    assert!(guard.fencing_token() > *last);
                    *last = guard.fencing_token();
                    tokio::task::yield_now().await;
                    drop(last);
                    if round % 2 == 0 {
                        guard.release().await.unwrap();
                    }
                }
            });
        }
    }

    tasks.join_all().await;

    redis.emptied().await;
}

#[tokio::test]
async fn a_later_turn_is_renewed() {
    let redis = Redis::start();
    let client = builder(&redis.url())
        .ttl(SHORT_TTL)
        .connect()
        .await
        .unwrap();
    let (guard, _) = second_turn(&client).await;

    renewed(&guard).await;

    guard.release().await.unwrap();
    assert!(!redis.exists("job"));
}

#[tokio::test]
async fn guarded_commands_run_in_their_own_turn_and_in_no_later_one() {
    let redis = Redis::start();
    let client = redis.client().await;
    let ((second, _), mutex) = (
        second_turn(&client).await,
        client.mutex("job").local_turns(4),
    );
    let (stale, waiter) = (second.lease(), wait_for(&mutex).await);
    let count = async |lease: &leasehold::Lease| {
        (lease.guarded().command("INCRBY", "count", ["1"]).run()).await
    };

    assert_eq!(count(&stale).await.unwrap(), [Reply::Integer(1)]);
    drop(second);
    let third = promptly("the third turn", waiter).await.unwrap();

    assert_eq!(third.fencing_token(), stale.fencing_token() + 1);
    assert_lost(count(&stale).await, LossReason::Released);
    assert_eq!(count(&third.lease()).await.unwrap(), [Reply::Integer(2)]);
}

#[tokio::test]
async fn status_shows_the_grant_and_a_break_by_either_token_ends_the_turn() {
    let redis = Redis::start();
    let (client, operator) = (redis.client().await, redis.client().await);
    for by_own_token in [false, true] {
        let (guard, first) = second_turn(&client).await;
        let holders = operator.status("job").await.unwrap().holders;
        assert_eq!(
            Vec::from_iter(holders.iter().map(|it| it.token)),
            [Some(first)]
        );
        assert_eq!(holders[0].access, leasehold::inspect::Access::Exclusive);

        let token = first + u64::from(by_own_token);
        assert!(operator.break_grant("job", token).await.unwrap());

        assert_eq!(
            promptly("the loss", guard.lost()).await,
            LossReason::Vanished
        );
    }
}

#[tokio::test]
async fn a_turn_sees_a_waiter_of_its_own_client_and_can_be_transferred_past_it() {
    let redis = Redis::start();
    let (client, receiver) = (redis.client().await, redis.client().await);
    let ((guard, _), mutex) = (
        second_turn(&client).await,
        client.mutex("job").local_turns(4),
    );
    let (token, waiter) = (guard.fencing_token(), wait_for(&mutex).await);

    promptly("the waiter", guard.contended()).await;
    let transfer = guard.transfer(LONG_TTL).await.unwrap();
    let accepted = receiver.mutex("job").local_turns(4).accept(transfer).await;

    assert!(accepted.as_ref().unwrap().fencing_token() > token);
    let mut waiter = pin!(waiter);
    assert!(poll_once(waiter.as_mut()).await.is_pending());
    drop(accepted);
    drop(promptly("the lock", waiter).await.unwrap());
}

#[tokio::test]
async fn a_number_of_turns_outside_its_limits_is_refused() {
    let client = Client::connect("memory://").await.unwrap();
    for turns in [0, 1025, u32::MAX] {
        let mutex = client.mutex("job").local_turns(turns);

        let error = assert_fails(mutex.lock().await, ErrorKind::InvalidInput);

        assert!(error.to_string().contains("1 to 1,024"), "{error}");
    }
}
