//! Tasks that take local turns, give up, overstay and write, in clients whose links fail.

use std::cell::{Cell, RefCell};

use futures_util::future::join_all;
use leasehold::{Client, ErrorKind, Lease, LockGuard};
use tokio::time::{sleep, timeout};

use super::{TTL, simulate};
use crate::support::ms;

#[test]
fn turns_exclude_each_other_and_no_write_lands_in_a_later_one() {
    simulate(async |world| {
        let (clients, links) = world.clients(3).await;
        let (last, passed) = (RefCell::new(None::<Lease>), Cell::new(0));
        let record = |guard: &LockGuard| {
            if let Some(last) = last.replace(Some(guard.lease())) {
                assert!(!last.is_held() && last.fencing_token() < guard.fencing_token());
                passed.set(
                    passed.get() + usize::from(last.fencing_token() + 1 == guard.fencing_token()),
                );
            }
        };
        let write = async |guard: &LockGuard| {
            let token = [guard.fencing_token().to_string()];
            let writes = guard.guarded().command("RPUSH", "log", token);
            // One that is given up on may still be on its way.
            let _ = timeout(world.up_to(ms(60)), writes.run()).await;
        };
        let take_turns = async |client: &Client| {
            loop {
                sleep(world.up_to(ms(50))).await;
                let mutex = client
                    .mutex("job")
                    .local_turns(world.pick(&[4, 4, 4, 4, 1]));
                let mutex = mutex.max_hold(world.pick(&[ms(20), TTL * 9, TTL * 9]));
                let patience = world.pick(&[world.up_to(ms(300)), TTL * 9]);
                let guard = match timeout(patience, mutex.lock()).await {
                    Ok(Ok(guard)) => guard,
                    Ok(Err(error)) => {
                        assert_eq!(error.kind(), ErrorKind::Unavailable);
                        continue;
                    }
                    Err(_) => continue,
                };
                record(&guard);
                match world.pick(&[0, 0, 0, 1, 1, 1, 1, 1, 1, 2]) {
                    0 => write(&guard).await,
                    1 => sleep(world.up_to(ms(30))).await,
                    _ => sleep(world.up_to(TTL / 2)).await,
                }
                if world.one_in(2) {
                    let _ = guard.release().await;
                }
            }
        };
        let tasks = join_all(clients.iter().cycle().take(15).map(take_turns));
        let faults = async {
            world.disturb(&links, 40).await;
            sleep(TTL * 5).await;
        };
        tokio::select! {
            biased;
            _ = tasks => {}
            () = faults => assert!(passed.get() > 10),
        }

        sleep(TTL * 2).await;
        let guard = clients[0].mutex("job").try_lock().await.unwrap().unwrap();
        let log = guard.guarded().command("LRANGE", "log", ["0", "-1"]);
        let [leasehold::Reply::Array(tokens)] = &log.run().await.unwrap()[..] else {
            panic!("the log is not a list");
        };
        let tokens = tokens.iter().map(|it| match it {
            leasehold::Reply::Bytes(digits) => digits,
            other => panic!("the log has {other:?}"),
        });
        assert!(tokens.len() > 10 && tokens.is_sorted());
    });
}

#[test]
fn a_client_whose_waiters_have_timed_out_gets_the_lock_again() {
    simulate(async |world| {
        let (clients, _links) = world.clients(4).await;
        let slow = clients[1].mutex("job").lock().await.unwrap();
        let rivals = join_all(clients[1..].iter().map(async |client| {
            loop {
                client.mutex("job").run(|_| sleep(ms(30))).await.unwrap();
            }
        }));
        let mutex = clients[0].mutex("job").local_turns(8);
        let calls = join_all((0..150).map(async |call| {
            sleep(ms(20) * call).await;
            mutex.lock_timeout(ms(500)).await.is_ok()
        }));
        let stall = async {
            sleep(ms(700) + world.up_to(ms(300))).await;
            drop(slow);
        };

        tokio::select! {
            biased;
            _ = rivals => unreachable!("they never end"),
            (granted, ()) = async { tokio::join!(calls, stall) } => {
                assert!(!granted[0] && !granted[100..].contains(&false), "{granted:?}");
            }
        }
    });
}
