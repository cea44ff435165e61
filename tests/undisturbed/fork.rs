//! What a forked child can do with the client, guards and futures that it has inherited.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::task::{Context, Waker};

use leasehold::{Error, ErrorKind, LossReason, block_on};
use nix::libc::_exit;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, alarm, fork};

use crate::support::*;

/// Runs `child` in a fork, which gets `inherited`. The parent gets it back.
fn in_child<T>(inherited: T, child: impl FnOnce(T)) -> T {
    // SAFETY: the test has its process to itself, and the allocator survives a fork.
    match unsafe { fork() }.unwrap() {
        ForkResult::Child => {
            alarm::set(PATIENCE.as_secs() as u32);
            let result = catch_unwind(AssertUnwindSafe(|| child(inherited)));
            // SAFETY: it only ends the process, which must not go on to stop the parent's server.
            unsafe { _exit(result.is_err().into()) }
        }
        ForkResult::Parent { child } => {
            assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 0)));
            inherited
        }
    }
}

#[track_caller]
fn assert_says_forked<T: std::fmt::Debug>(result: Result<T, Error>) {
    let error = assert_fails(result, ErrorKind::Closed);
    assert!(error.to_string().contains("fork"), "{error}");
}

#[test]
fn the_parents_client_is_closed_in_the_child_and_the_parent_keeps_its_locks() {
    if ran_in_own_process() {
        return;
    }
    let redis = Redis::start();
    let client = block_on(builder(&redis.url()).connect()).unwrap();
    let names = ["released", "run", "dropped"];
    let guards = names.map(|name| block_on(client.mutex(name).lock()).unwrap());
    let mutex = client.mutex("dropped");
    let mut waiter = Box::pin(async move { mutex.lock().await });
    let poll = waiter
        .as_mut()
        .poll(&mut Context::from_waker(Waker::noop()));
    assert!(poll.is_pending());

    let (client, guards, waiter) = in_child((client, guards, waiter), |inherited| {
        let (client, [released, run, dropped], waiter) = inherited;
        assert_says_forked(block_on(waiter));
        assert_says_forked(block_on(client.ping()));
        assert_says_forked(block_on(client.list("*")));
        assert_says_forked(block_on(client.mutex("free").lock()));
        assert_says_forked(block_on(released.release()));
        assert_says_forked(block_on(run.run(async |_| unreachable!())));
        assert!(!dropped.is_held() && dropped.remaining().is_zero());
        assert!(dropped.cancellation_token().is_cancelled());
        assert_eq!(block_on(dropped.lost()), LossReason::Shutdown);
        block_on(client.shutdown());
        drop((dropped, client));

        let own = block_on(builder(&redis.url()).connect()).unwrap();
        for name in names {
            assert!(block_on(own.mutex(name).try_lock()).unwrap().is_none());
        }
        block_on(own.mutex("free").run(async |_| ())).unwrap();
    });

    for guard in guards {
        block_on(guard.release()).unwrap();
    }
    assert!(block_on(waiter).unwrap().is_held());
    block_on(client.ping()).unwrap();
}
