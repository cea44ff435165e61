//! P7, for replies: nothing a server says makes the library panic, hang or believe in a lock.

use std::panic;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use futures_util::future::join_all;
use leasehold::{ErrorKind, LossReason};

use crate::support::*;

/// Tokio swallows a panic on the client's thread, so the hook has to note it.
fn watch_for_panics() -> &'static AtomicBool {
    static PANICKED: AtomicBool = AtomicBool::new(false);
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        PANICKED.store(true, SeqCst);
        report(panic);
    }));
    &PANICKED
}

fn garbage() -> Vec<Vec<u8>> {
    let replies: [&[u8]; 20] = [
        b"+OK\r\n",
        b":1\r\n",
        b"$-1\r\n",
        b"*0\r\n",
        b"*1\r\n*0\r\n",
        b"*1\r\n*1\r\n:1\r\n",
        b"*2\r\n$3\r\nall\r\n:1\r\n",
        b"*1\r\n$2\r\n\xff\xfe\r\n",
        b"*2\r\n:-9223372036854775808\r\n:9223372036854775807\r\n",
        b"*3\r\n:9223372036854775807\r\n:9223372036854775807\r\n:9223372036854775807\r\n",
        b"*3\r\n$7\r\nmessage\r\n:1\r\n*0\r\n",
        b"*9223372036854775807\r\n",
        b"$9223372036854775807\r\nshort",
        b"%1\r\n,nan\r\n#t\r\n",
        b">0\r\n",
        b"-\r\n",
        b"-MOVED\r\n",
        b"-NOSCRIPT again and again\r\n",
        b"HTTP/1.1 400 Bad Request\r\n\r\n",
        b"\0\xff\r\n",
    ];
    let nested = [b"*1\r\n".repeat(5000), b":1\r\n".to_vec()].concat();
    replies.into_iter().map(Vec::from).chain([nested]).collect()
}

#[tokio::test]
async fn garbage_is_never_a_grant_a_renewal_or_a_release() {
    if ran_in_own_process() {
        return;
    }
    let panicked = watch_for_panics();
    let redis = Redis::start();

    join_all(garbage().iter().enumerate().map(async |(n, reply)| {
        let shown = reply[..reply.len().min(40)].escape_ascii();
        let garbler = Garbler::start(redis.addr()).await;
        let builder = || {
            builder(&garbler.url())
                .prefix(format!("{n}:"))
                .request_timeout(secs(3))
        };
        let client = builder().connect().await.unwrap();
        let renewing = hold(&client.mutex("renewing").ttl(secs(3))).await;
        let releasing = hold(&client.mutex("releasing")).await;
        let acquiring = client.mutex("acquiring");

        garbler.garble(reply);
        let all = async {
            tokio::join!(
                acquiring.try_lock(),
                renewing.lost(),
                releasing.release(),
                builder().connect()
            )
        };
        // Whether a greeting is garbage cannot always be told, so `connect` only has to return.
        let (acquired, lost, released, _connected) = promptly("the answers", all).await;

        assert!(acquired.is_err(), "{shown}: {acquired:?}");
        assert_eq!(lost, LossReason::Expired, "{shown}");
        assert!(released.is_err(), "{shown}");
        garbler.restore();
        drop(renewing);
        // The garbler shares this thread, so the last handle must not block it.
        client.shutdown().await;
    }))
    .await;

    assert!(!panicked.load(SeqCst));
}

#[tokio::test]
async fn a_reply_of_the_wrong_shape_is_a_protocol_error_and_the_client_recovers() {
    let redis = Redis::start();
    let garbler = Garbler::start(redis.addr()).await;
    let client = connect(&garbler.url()).await;

    garbler.garble(b"+OK\r\n");
    assert_fails(client.mutex("job").try_lock().await, ErrorKind::Protocol);
    garbler.restore();

    round_trip(&client).await;
    redis.emptied().await;
}

#[tokio::test]
async fn garbage_in_the_inbox_grants_nothing_and_breaks_nothing() {
    if ran_in_own_process() {
        return;
    }
    let panicked = watch_for_panics();
    let redis = Redis::start();
    let mutex = redis.client().await.mutex("job");
    let guard = hold(&mutex).await;
    let mut waiter = redis.enqueue(&mutex).await;
    let inbox = &redis.channels()[0];
    let texts = [
        "",
        " ",
        "0",
        "1 1 1 1",
        "-1:-1:-1",
        "99999999999999999999999 1",
        "🔒🔒🔒🔒🔒🔒🔒🔒🔒🔒",
    ];
    let mut connection = redis.connection();

    for message in garbage().into_iter().chain(texts.map(Vec::from)) {
        let heard: u32 = redis::cmd("PUBLISH")
            .arg(inbox)
            .arg(message)
            .query(&mut connection)
            .unwrap();
        assert_eq!(heard, 1);
    }

    stays_pending("the wait", ms(300), &mut waiter).await;
    guard.release().await.unwrap();
    assert!(granted(waiter).await.is_held());
    assert!(!panicked.load(SeqCst));
}
