//! Other runtimes than a paused one, no runtime, and the end of one.

use std::cell::RefCell;
use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use futures_util::future::try_join_all;
use leasehold::memory::Server;
use leasehold::{Client, ErrorKind, LockGuard, LossReason, block_on};
use tokio::runtime::{Builder, Runtime};
use tokio::time::{Instant, sleep};

use crate::rig::*;
use crate::support::*;

fn paused_runtime() -> Runtime {
    let mut builder = Builder::new_current_thread();
    builder.enable_time().start_paused(true).build().unwrap()
}

#[tokio::test]
async fn the_clock_can_be_paused_after_connecting() {
    let server = Server::new();
    let link = server.link();
    let guard = hold(&connect(&link.url()).await.mutex("job")).await;
    let rival = connect(&server.url()).await.mutex("job");

    tokio::time::pause();
    stays_pending("the lease", HOUR, guard.lost()).await;
    link.silence();
    let silenced = Instant::now();

    let _next = rival.lock().await.unwrap();
    assert!(!guard.is_held());
    assert!((LONG_TTL * 2 / 3..LONG_TTL + ms(5)).contains(&silenced.elapsed()));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn tasks_on_several_threads_exclude_each_other() {
    let (server, is_inside) = (Server::new(), Arc::new(AtomicBool::new(false)));

    let workers = (0..8).map(|_| {
        let (url, is_inside) = (server.url(), is_inside.clone());
        tokio::spawn(async move {
            let mutex = connect(&url).await.mutex("job");
            for _ in 0..25 {
                let guard = hold(&mutex).await;
                assert!(!is_inside.swap(true, SeqCst), "two holders at once");
                tokio::task::yield_now().await;
                is_inside.store(false, SeqCst);
                guard.release().await.unwrap();
            }
        })
    });

    try_join_all(workers).await.unwrap();
}

#[test]
fn with_no_runtime_a_client_keeps_and_loses_its_lock_in_real_time() {
    let server = Server::new();
    let link = server.link();
    let mutex = |url: String| block_on(builder(&url).connect()).unwrap().mutex("job");
    let (mine, rival) = (mutex(link.url()).ttl(SHORT_TTL), mutex(server.url()));
    let guard = block_on(mine.lock()).unwrap();

    assert_fails(
        block_on(rival.lock_timeout(SHORT_TTL + secs(1))),
        ErrorKind::Timeout,
    );
    link.silence();

    let _next = block_on(rival.lock()).unwrap();
    assert!(!guard.is_held());
}

#[test]
fn a_client_closes_when_its_runtime_ends() {
    let runtime = paused_runtime();
    let client = runtime.block_on(connect("memory://"));
    let guard = runtime.block_on(hold(&client.mutex("job")));
    let token = guard.cancellation_token();

    drop(runtime);

    assert!(token.is_cancelled());
    assert_eq!(block_on(guard.lost()), LossReason::Shutdown);
    let error = assert_fails(block_on(client.mutex("job").lock()), ErrorKind::Closed);
    assert!(error.to_string().contains("runtime"), "{error}");
    assert_fails(block_on(client.list("*")), ErrorKind::Closed);
    block_on(client.shutdown());
}

#[test]
fn a_store_takes_clients_of_several_runtimes_only_if_no_clock_is_paused() {
    type NewRuntime = fn() -> Option<Runtime>;
    let clocks: [(NewRuntime, bool); 3] = [
        (|| None, false),
        (|| Some(Runtime::new().unwrap()), false),
        (|| Some(paused_runtime()), true),
    ];
    for (first, first_is_paused) in clocks {
        for (second, second_is_paused) in clocks {
            let server = Server::new();

            let [_, joined] = [first(), second()].map(|runtime| {
                let _entered = runtime.as_ref().map(Runtime::enter);
                Client::builder(server.url()).connect_lazy().map(drop)
            });

            let refusal = (first_is_paused || second_is_paused).then_some(ErrorKind::InvalidInput);
            assert_eq!(joined.err().map(|error| error.kind()), refusal);
        }
    }
}

#[test]
fn a_guard_can_be_given_to_a_new_task_while_the_runtime_ends() {
    let (runtime, was_spawned) = (paused_runtime(), Arc::new(AtomicBool::new(false)));
    let guard = runtime.block_on(async { hold(&connect("memory://").await.mutex("job")).await });
    let (lease, done) = (guard.lease(), was_spawned.clone());
    let ask_on_drop = scopeguard::guard(lease, move |lease| done.store(!lease.is_held(), SeqCst));
    let spawn_on_drop = scopeguard::guard((guard, ask_on_drop), |both| {
        tokio::spawn(async move { drop(both) });
    });
    runtime.spawn(async move {
        let _kept = spawn_on_drop;
        pending::<()>().await;
    });

    drop(runtime);

    assert!(was_spawned.load(SeqCst));
}

#[tokio::test(start_paused = true)]
async fn a_guard_can_be_dropped_by_a_thread_that_is_exiting() {
    thread_local!(static KEPT: RefCell<Option<LockGuard>> = const { RefCell::new(None) });
    let rig = Rig::new().await;
    let guard = hold(&rig.far.mutex("job").ttl(HOUR)).await;

    let keep = || {
        KEPT.set(Some(guard));
        // Tokio's own thread-local now comes later, and so is destroyed first.
        KEPT.with_borrow(|guard| assert!(guard.as_ref().unwrap().is_held()));
    };
    thread::spawn(keep).join().unwrap();

    sleep(ms(1)).await;
    assert!(!is_busy(&rig.near.mutex("job")).await);
}

#[test]
fn a_runtime_with_no_timer_gives_an_error_that_says_so() {
    let runtime = Builder::new_current_thread().build().unwrap();

    let error = runtime.block_on(Client::connect("memory://")).unwrap_err();

    assert!(error.to_string().contains("enable_time"), "{error}");
}
