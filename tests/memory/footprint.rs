//! What a client in memory uses, and what it leaves behind.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use leasehold::memory::{Link, Server};
use tokio::runtime::{Builder, Handle};
use tokio::time::{Instant, sleep};

use crate::kind::Kind;
use crate::rig::*;
use crate::support::*;

fn tasks() -> usize {
    Handle::current().metrics().num_alive_tasks()
}

/// Has every kind of connection opened, and leaves a holder and a waiter of every kind.
async fn keep_busy(rig: &Rig) -> impl Sized + use<> {
    let mut kept = Vec::new();
    for kind in Kind::ALL {
        let name = format!("{kind:?}");
        let guard = kind.lock(&rig.near, &name).hold().await;
        let waiter = tokio::spawn(kind.rival().lock(&rig.far, &name).lock());
        let token = guard.lease().cancellation_token();
        kept.push((guard, token, scopeguard::guard(waiter, |it| it.abort())));
    }
    let (cache, load) = (rig.far.cache("rows"), async || Ok::<_, Infallible>(Some(1)));
    cache.get_or_load("row", load).await.unwrap();
    rig.far.list("*").await.unwrap();
    kept
}

#[tokio::test(start_paused = true)]
async fn dropping_the_last_handle_frees_its_lock_at_once_and_leaves_no_task() {
    let (server, started) = (Server::new(), Instant::now());
    let guard = hold(&connect(&server.url()).await.mutex("job")).await;

    drop(guard);

    // The client is a task of this thread, so a drop that waited for it would have given up.
    assert!(tasks() > 0);
    settle().await;
    assert_eq!(tasks(), 0);
    assert!(!is_busy(&connect(&server.url()).await.mutex("job")).await);
    assert_eq!(started.elapsed(), ms(1));
}

#[tokio::test(start_paused = true)]
async fn busy_clients_leave_no_task() {
    let rig = Rig::new().await;
    let busy = keep_busy(&rig).await;

    drop((busy, rig));

    settle().await;
    assert_eq!(tasks(), 0);
}

#[tokio::test(start_paused = true)]
async fn connections_that_died_in_a_silence_leave_no_task() {
    let rig = Rig::new().await;
    let busy = keep_busy(&rig).await;
    rig.link.silence();
    sleep(secs(60)).await;

    drop((busy, rig));

    sleep(secs(302)).await;
    assert_eq!(tasks(), 0);
}

#[cfg(target_os = "linux")]
#[test]
fn no_thread_is_started_and_no_descriptor_opened() {
    if ran_in_own_process() {
        return;
    }
    let count = |of| {
        std::fs::read_dir(format!("/proc/self/{of}"))
            .unwrap()
            .count()
    };
    let (_logs, mut builder) = (Logs::capture(), Builder::new_current_thread());
    // With no I/O driver, a socket of tokio's would panic.
    let runtime = builder.enable_time().start_paused(true).build().unwrap();
    let before = ["task", "fd"].map(count);

    runtime.block_on(async {
        let rig = Rig::new().await;
        let _busy = keep_busy(&rig).await;
        rig.link.silence();
        rig.server.restart_empty();
        for _ in 0..200 {
            assert_eq!(["task", "fd"].map(count), before);
            sleep(ms(100)).await;
        }
    });
}

/// A paused clock moves only when no task is ready, so one that spins would hold it for ever.
#[test]
fn nothing_spins_or_polls_while_the_clock_stands_still() {
    let wakes = Arc::new(AtomicUsize::new(0));
    let (mut builder, counted) = (Builder::new_current_thread(), wakes.clone());
    builder.on_thread_unpark(move || _ = counted.fetch_add(1, SeqCst));
    let runtime = builder.enable_time().start_paused(true).build().unwrap();

    runtime.block_on(async {
        let rig = Rig::new().await;
        let _busy = keep_busy(&rig).await;
        let faults: [fn(&Link); 4] = [Link::restore, Link::cut, Link::silence, Link::restore];
        for fault in faults {
            fault(&rig.link);
            wakes.store(0, SeqCst);
            sleep(secs(60)).await;
            let wakes = wakes.load(SeqCst);
            assert!(wakes < 6000, "{wakes} wakes in a minute");
        }
    });
}
