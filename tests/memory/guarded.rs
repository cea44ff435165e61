//! Guarded commands on a store in memory.

use leasehold::{Error, ErrorKind, LockGuard, LossReason, Reply};
use tokio::time::sleep;

use crate::rig::*;
use crate::support::*;

const NONE: [&str; 0] = [];

async fn count(guard: &LockGuard) -> Result<Vec<Reply>, Error> {
    guard.guarded().command("INCR", "count", NONE).run().await
}

/// Its client has opened the connection that guarded commands take, and has counted to 1.
async fn holder(rig: &Rig) -> LockGuard {
    let guard = hold(&rig.far.mutex("job")).await;
    assert_eq!(count(&guard).await.unwrap(), [Reply::Integer(1)]);
    guard
}

#[tokio::test(start_paused = true)]
async fn commands_whose_reply_is_lost_run_once_and_give_that_reply() {
    let rig = Rig::new().await;
    let (guard, observer) = (holder(&rig).await, hold(&rig.near.mutex("other")).await);
    let odd = "\0\r\n\"\\é";
    let commands = (guard.guarded().command("INCR", "count", NONE))
        .command("SET", "text", [odd])
        .command("MGET", "nothing", ["text"]);
    rig.link.delay(HOUR);

    let (replies, ()) = tokio::join!(commands.run(), async {
        settle().await;
        assert_eq!(count(&observer).await.unwrap(), [Reply::Integer(3)]);
        rig.link.cut();
        rig.link.restore();
    });

    let read = Reply::Array(vec![Reply::Nil, Reply::Bytes(odd.into())]);
    assert_eq!(
        replies.unwrap(),
        [Reply::Integer(2), Reply::Bytes("OK".into()), read]
    );
    assert_eq!(count(&guard).await.unwrap(), [Reply::Integer(4)]);
}

#[tokio::test(start_paused = true)]
async fn commands_whose_request_is_lost_run_once() {
    let rig = Rig::new().await;
    let guard = holder(&rig).await;
    rig.link.silence();

    let (replies, ()) = tokio::join!(count(&guard), async {
        settle().await;
        rig.link.restore();
    });

    assert_eq!(replies.unwrap(), [Reply::Integer(2)]);
    assert_eq!(count(&guard).await.unwrap(), [Reply::Integer(3)]);
}

#[tokio::test(start_paused = true)]
async fn the_outcome_is_unknown_if_the_link_stays_silent() {
    let rig = Rig::new().await;
    let guard = holder(&rig).await;

    rig.link.silence();

    assert_fails(count(&guard).await, ErrorKind::OutcomeUnknown);
}

#[tokio::test(start_paused = true)]
async fn a_holder_whose_grant_is_gone_writes_nothing() {
    let rig = Rig::new().await;
    let guard = holder(&rig).await;
    rig.near
        .break_grant("job", guard.fencing_token())
        .await
        .unwrap();

    assert_lost(count(&guard).await, LossReason::Vanished);

    let next = hold(&rig.near.mutex("job")).await;
    assert_eq!(count(&next).await.unwrap(), [Reply::Integer(2)]);
}

#[tokio::test(start_paused = true)]
async fn a_users_key_expires_on_tokios_clock() {
    let rig = Rig::new().await;
    let guard = holder(&rig).await;
    guard
        .guarded()
        .command("EXPIRE", "count", ["60"])
        .run()
        .await
        .unwrap();

    sleep(secs(60)).await;
    assert_eq!(count(&guard).await.unwrap(), [Reply::Integer(2)]);
    sleep(ms(1)).await;
    assert_eq!(count(&guard).await.unwrap(), [Reply::Integer(1)]);
}

#[tokio::test(start_paused = true)]
async fn a_command_that_the_store_lacks_fails_and_says_so() {
    let rig = Rig::new().await;
    let guard = holder(&rig).await;
    let commands = guard.guarded().command("INCR", "count", NONE);

    let failed = commands.command("XADD", "log", ["*", "a", "b"]).run().await;

    let error = assert_fails(failed, ErrorKind::CommandFailed);
    assert!(
        error
            .to_string()
            .contains("memory:// has no command 'XADD'"),
        "{error}"
    );
    assert_eq!(error.earlier_replies().unwrap(), [Reply::Integer(2)]);
}
