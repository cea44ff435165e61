//! Reconnecting when the process is out of file descriptors. The tests of host names, which need
//! to answer the look-ups, are in `src/net/resolver`.

use std::fs::File;
use std::iter::from_fn;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use leasehold::ErrorKind;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::support::*;

fn take_free_descriptors() -> Vec<File> {
    let current = Some(128);
    let limit = Rlimit {
        current,
        ..getrlimit(Resource::Nofile)
    };
    setrlimit(Resource::Nofile, limit).unwrap();
    from_fn(|| File::open("/dev/null").ok()).collect()
}

#[tokio::test]
async fn a_lock_is_kept_through_a_cut_while_another_thread_takes_every_free_descriptor() {
    if ran_in_own_process() {
        return;
    }
    static IS_OVER: AtomicBool = AtomicBool::new(false);
    let redis = Redis::start();
    // Looking up a name needs descriptors too.
    let client = connect(&format!("redis://localhost:{}", redis.addr().port())).await;
    let guard = hold(&client.mutex("job").ttl(SHORT_TTL)).await;
    let mut files = take_free_descriptors();
    let rival = thread::spawn(move || {
        while !IS_OVER.load(SeqCst) {
            files.extend(File::open("/dev/null"));
        }
    });

    for _ in 0..2 {
        // An inbox is a normal client too, until it has subscribed.
        let clients: String = redis.query(&["CLIENT", "LIST", "TYPE", "normal"]);
        let is_for_locks = |it: &&str| it.contains("cmd=eval") || it.contains("cmd=ping");
        let line = clients.lines().rfind(is_for_locks).unwrap();
        let id = line.split(['=', ' ']).nth(1).unwrap();
        let cut: u32 = redis.query(&["CLIENT", "KILL", "ID", id]);
        assert_eq!(cut, 1);
        promptly("an answer", async { while client.ping().await.is_err() {} }).await;
    }
    renewed(&guard).await;

    IS_OVER.store(true, SeqCst);
    rival.join().unwrap();
}

#[tokio::test]
async fn a_client_that_cannot_get_a_descriptor_names_the_cause_and_the_remedy() {
    if ran_in_own_process() {
        return;
    }
    let redis = Redis::start();
    let url = |host| format!("redis://{host}:{}", redis.addr().port());
    let clients = ["127.0.0.1", "localhost"].map(|it| builder(&url(it)).connect_lazy().unwrap());
    let _files = take_free_descriptors();

    for client in &clients {
        let error = assert_fails(client.ping().await, ErrorKind::Unavailable).to_string();
        assert!(
            error.contains("open files") && error.contains("ulimit -n"),
            "{error}"
        );
    }
}
