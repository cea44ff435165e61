//! One call does a bounded part of what has piled up, and the rest is not forgotten.

use super::rig::{NAME, Rig, ids};
use crate::protocol::ClaimKind::{Mutex, Permits, Read, Write};
use crate::protocol::{ClaimOp, Response};

#[test]
fn dead_waiters_go_256_at_a_time_and_hide_nobody_behind_them() {
    let mut rig = Rig::new(Mutex);
    let holder = rig.holder(0, 9000);
    rig.crowd(1, 1000, 800);
    let living = rig.waiter(2, 9000);
    rig.pass(1000);

    rig.leave(&holder);
    assert_eq!(rig.waiters(), 801 - 256);
    assert_eq!(rig.told().checks, [living.id]);

    assert_eq!(rig.try_lock().unwrap(), Response::Busy);
    assert_eq!(rig.wait(&living), 250);
    assert_eq!(rig.waiters(), 801 - 3 * 256);
    rig.take(&living);
}

#[test]
fn a_queue_of_none_but_the_dead_goes_in_one_call() {
    let mut rig = Rig::new(Mutex);
    rig.holder(0, 500);
    let dead = rig.crowd(1, 1000, 300);
    rig.pass(1000);

    rig.take(&dead[299]);

    assert_eq!(rig.waiters(), 0);
}

#[test]
fn a_write_lock_passes_to_64_readers_at_a_time_and_to_the_one_that_asks() {
    let mut rig = Rig::new(Write);
    let writer = rig.holder(0, 9000);
    rig.kind = Read;
    let readers = rig.crowd(1, 9000, 200);

    rig.leave(&writer);
    let told = rig.told();
    assert_eq!(told.grants, ids(&readers[..64]));
    assert!(told.checks.contains(&readers[199].id));

    rig.take(&readers[128]);
    assert_eq!(rig.told().grants, ids(&readers[64..128]));
    assert_eq!(rig.wait(&readers[199]), 250);
    rig.take(&readers[199]);
}

#[test]
fn no_locks_hand_off_waits_for_that_of_another_in_the_same_call() {
    for is_released in [true, false] {
        let (mut rig, mut holders, mut waiters) = (Rig::new(Mutex), Vec::new(), Vec::new());
        for name in 0..70 {
            rig.key = rig.clients[0].key(&name.to_string());
            holders.push(rig.holder(0, 1000));
            waiters.push(rig.waiter(1, 9000));
        }

        if is_released {
            rig.batch(&holders, ClaimOp::Release { token: None });
        } else {
            rig.pass(1001);
            rig.batch(&holders, ClaimOp::Acquire { wait: false });
        }

        assert_eq!(rig.told().grants, ids(&waiters));
    }
}

#[test]
fn the_claims_of_one_call_on_one_name_share_its_budget() {
    let mut rig = Rig::new(Mutex);
    rig.holder(0, 9000);
    rig.crowd(1, 1000, 400);
    rig.waiter(1, 9000);
    rig.pass(1000);

    rig.crowd(2, 9000, 20);

    assert_eq!(rig.waiters(), 421 - 256);
}

/// A semaphore whose 400 permits are held by 399 that have expired, and one that lives.
fn with_expired_holders(then_asked_for: u32) -> (Rig, super::rig::Claim) {
    let permits = |count| Permits { count, limit: 400 };
    let mut rig = Rig::new(permits(1));
    let living = rig.holder(0, 9000);
    rig.crowd(1, 1000, 399);
    rig.pass(1000);
    rig.kind = permits(then_asked_for);
    (rig, living)
}

#[test]
fn a_try_is_undecided_only_while_expired_holders_alone_are_in_its_way() {
    let (mut rig, _) = with_expired_holders(400);
    assert_eq!(rig.try_lock().unwrap(), Response::Busy);
    assert_eq!(rig.holders(), 400 - 128);

    rig.kind = Permits {
        count: 399,
        limit: 400,
    };
    assert_eq!(rig.try_lock().unwrap(), Response::Undecided);
    assert_eq!(rig.try_lock().unwrap(), Response::Undecided);
    assert!(matches!(rig.try_lock(), Ok(Response::Granted { .. })));
}

#[test]
fn a_waiter_comes_back_soon_only_while_expired_holders_alone_are_in_its_way() {
    for (count, check_in) in [(399, 250), (400, 8001)] {
        let (mut rig, _) = with_expired_holders(count);
        let waiter = rig.claim(2, 9000);

        assert_eq!(rig.wait(&waiter), check_in);

        assert_eq!(rig.try_lock().unwrap(), Response::Busy, "it is not next");
        assert_eq!(rig.told().checks.is_empty(), count == 400);
    }
}

#[test]
fn the_last_living_holder_takes_the_expired_with_it() {
    let (mut rig, living) = with_expired_holders(1);

    assert!(rig.leave(&living));

    assert_eq!(rig.number(&["EXISTS", NAME]), 0);
}

#[test]
fn a_holder_that_has_expired_holds_nothing_although_it_is_still_there() {
    let mut rig = Rig::new(Read);
    let living = rig.claim(0, 9000);
    let living_token = rig.take(&living);
    rig.crowd(1, 999, 500);
    let [first, second] = [(); 2].map(|()| rig.claim(2, 1000));
    let [token, _] = [&first, &second].map(|it| rig.take(it));
    rig.pass(1000);

    let renewal = rig.ask(&first, ClaimOp::Renew { token });
    assert_eq!(renewal, Response::Found(false));
    assert!(rig.take(&first) > token);
    assert!(!rig.leave(&second));
    assert_eq!(rig.take(&living), living_token);
}

#[test]
fn claims_that_find_the_budget_spent_leave_the_expired_holders_alone() {
    let (mut rig, _) = with_expired_holders(400);

    rig.crowd(2, 9000, 20);

    assert!((400 - 256..400 - 128).contains(&rig.holders()));
}

#[test]
fn a_shared_locks_key_ends_with_its_last_grant() {
    let mut rig = Rig::new(Write);
    rig.holder(0, 500);
    let waiter = rig.waiter(1, 1000);
    rig.pass(501);

    assert_eq!(rig.try_lock().unwrap(), Response::Busy);
    assert_eq!(rig.number(&["PTTL", NAME]), 499);

    rig.pass(499);
    assert!(!rig.leave(&waiter));
    assert_eq!(rig.number(&["EXISTS", NAME]), 0);
}
