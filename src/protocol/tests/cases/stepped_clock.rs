//! After the server's clock is set back, no lease has more than its whole length left, and none less.

use super::rig::{NAME, Rig};
use crate::protocol::ClaimKind::{Mutex, Permits, Read, Write};
use crate::protocol::{ClaimOp, Response};

const STEP: u64 = 60_000;

#[test]
fn a_grant_is_cut_back_to_its_ttl_unless_it_is_meant_to_outlast_that() {
    for kind in [Mutex, Write] {
        for (linger, left) in [(None, 2000), (Some(2000), 2000), (Some(2001), STEP + 2001)] {
            let mut rig = Rig::new(kind);
            let holder = rig.claim(0, 2000);
            let token = rig.take(&holder);
            for ms in linger.into_iter().cycle().take(2) {
                let reply = rig.ask(&holder, ClaimOp::Linger { token, ms });
                assert_eq!(reply, Response::Found(true));
            }
            rig.step_back(STEP);

            assert_eq!(rig.try_lock().unwrap(), Response::Busy);

            assert_eq!(rig.number(&["PTTL", NAME]), left as i64);
        }
    }
}

#[test]
fn a_grant_with_less_than_its_ttl_left_is_not_lengthened() {
    for kind in [Mutex, Write] {
        let mut rig = Rig::new(kind);
        rig.holder(0, 9000);
        rig.pass(5000);
        let waiter = rig.waiter(1, 9000);
        rig.leave(&waiter);
        rig.step_back(2000);

        assert_eq!(rig.try_lock().unwrap(), Response::Busy);

        assert_eq!(rig.number(&["PTTL", NAME]), 6000);
    }
}

#[test]
fn holders_are_cut_back_128_at_a_time() {
    let mut rig = Rig::new(Read);
    rig.crowd(0, 2000, 200);
    rig.step_back(STEP);
    rig.kind = Write;
    let writer = rig.claim(1, 9000);

    assert_eq!(rig.wait(&writer), 250);
    assert_eq!(rig.number(&["PTTL", NAME]), STEP as i64 + 2000);
    assert_eq!(rig.wait(&writer), 250);
    assert_eq!(rig.number(&["PTTL", NAME]), 2000);
    assert_eq!(rig.wait(&writer), 2001);
}

#[test]
fn dead_waiters_are_cut_back_in_steps_and_then_use_up_their_time_side_by_side() {
    for kind in [Mutex, Permits { count: 1, limit: 1 }] {
        let mut rig = Rig::new(kind);
        let holder = rig.holder(0, 9000);
        rig.crowd(1, 1000, 300);
        rig.step_back(STEP);

        rig.leave(&holder);
        let living = rig.claim(2, 9000);
        assert_eq!(rig.wait(&living), 250);
        assert!(rig.told().grants.is_empty());
        assert_eq!(rig.wait(&living), 1001);

        rig.pass(1001);
        rig.wait(&living);
        rig.take(&living);
    }
}

#[test]
fn a_turn_is_not_kept_for_longer() {
    let mut rig = Rig::new(Mutex);
    let holder = rig.holder(0, 9000);
    rig.waiter(1, 9000);
    rig.disconnect(1);
    rig.leave(&holder);

    rig.step_back(1);

    rig.holder(2, 9000);
}

#[test]
fn no_waiter_is_cut_back_by_a_call_that_has_spent_its_budget() {
    let mut rig = Rig::new(Mutex);
    rig.holder(0, 9000);
    rig.crowd(1, 500, 512);
    let living = rig.waiter(2, 9000);
    rig.pass(1000);
    rig.wait(&living);
    rig.step_back(100);
    rig.told();

    assert_eq!(rig.try_lock().unwrap(), Response::Busy);

    assert_eq!((rig.waiters(), rig.told().checks), (1, vec![living.id]));
}

#[test]
fn no_holder_is_cut_back_by_a_call_that_has_spent_its_budget() {
    let mut rig = Rig::new(Permits { count: 1, limit: 2 });
    let holder = rig.claim(0, 9000);
    let token = rig.take(&holder);
    rig.holder(0, 500);
    rig.crowd(1, 9000, 130);
    rig.crowd(2, 500, 130);
    rig.pass(3000);
    rig.ask(&holder, ClaimOp::Renew { token });
    // This moves the counter on, which is what shows the step.
    let key = std::mem::replace(&mut rig.key, rig.clients[0].key("other"));
    rig.holder(0, 500);
    rig.key = key;
    rig.step_back(2000);
    rig.disconnect(1);

    assert_eq!(rig.try_lock().unwrap(), Response::Busy);

    assert_eq!(rig.number(&["PTTL", NAME]), 9000 + 2000);
}
