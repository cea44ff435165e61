//! When a waiter is to look again by itself, and who is told to.

use super::rig::{Claim, NAME, Rig, ids};
use crate::protocol::ClaimKind::{Mutex, Permits, Read, Redisson, Write};
use crate::protocol::tests::wire;
use crate::protocol::{ClaimOp, Response};

#[test]
fn the_first_looks_when_the_holder_could_expire_and_the_next_when_the_first_could() {
    for kind in [Mutex, Write, Permits { count: 1, limit: 1 }] {
        let mut rig = Rig::new(kind);
        rig.holder(0, 2000);
        let [first, second] = [5000, 9000].map(|ttl| rig.claim(1, ttl));

        assert_eq!([rig.wait(&first), rig.wait(&second)], [2001, 5001]);
        assert_eq!(rig.wait(&first), 2001);
    }
}

#[test]
fn a_reader_that_only_a_waiting_writer_keeps_out_looks_when_that_could_expire() {
    let mut rig = Rig::new(Read);
    rig.holder(0, 9000);
    rig.kind = Write;
    rig.waiter(1, 1000);
    rig.kind = Read;

    let reader = rig.claim(2, 9000);

    assert_eq!(rig.wait(&reader), 1001);
}

#[test]
fn a_new_first_is_told_only_if_the_holder_could_expire_before_it_asks_again() {
    for (holder_ttl, is_told) in [(2999, true), (3000, false)] {
        let mut rig = Rig::new(Mutex);
        rig.holder(0, holder_ttl);
        let [first, second, third] = [1, 2, 3].map(|client| rig.waiter(client, 9000));

        rig.leave(&third);
        assert!(rig.told().checks.is_empty());
        rig.leave(&first);

        assert_eq!(rig.told().checks, ids(is_told.then_some(&second)));
    }
}

#[test]
fn a_grant_that_is_left_to_run_out_wakes_the_first() {
    let mut rig = Rig::new(Mutex);
    let holder = rig.claim(0, 9000);
    let token = rig.take(&holder);
    let first = rig.waiter(1, 9000);

    rig.ask(&holder, ClaimOp::Linger { token, ms: 100 });

    assert_eq!(rig.told().checks, [first.id]);
    assert_eq!(rig.wait(&first), 101);
}

#[test]
fn a_redisson_lock_is_announced_and_not_handed_over() {
    let mut rig = Rig::new(Redisson);
    let holder = rig.claim(0, 9000);
    let token = rig.take(&holder);
    let [_, second] = [1000, 1200].map(|ttl| rig.waiter(1, ttl));
    let (java, channel) = (99, "redisson_lock__channel:{job}");
    wire::execute(&mut rig.store, java, &["SUBSCRIBE", channel]);

    for op in [
        ClaimOp::Linger { token, ms: 9000 },
        ClaimOp::Release { token: None },
    ] {
        rig.ask(&holder, op);
        assert!(rig.store.take_messages().iter().any(|it| it.0 == java));
    }
    rig.pass(1000);
    assert_eq!(rig.try_lock().unwrap(), Response::Busy);

    let told = rig.told();
    assert_eq!((told.grants, told.checks), (vec![], vec![second.id]));
    rig.take(&second);
}

/// Leaves a call unfinished, with a waiter for each of these clients and TTLs behind a pile of dead.
/// Gives the places of those that hear of it.
fn woken_among(waiters: &[(usize, u64)], deaf_clients: &[usize]) -> Vec<usize> {
    let mut rig = Rig::new(Mutex);
    let holder = rig.holder(0, 9000);
    rig.crowd(0, 500, 270);
    let waiters = Vec::from_iter(waiters.iter().map(|it| rig.waiter(it.0, it.1)));
    deaf_clients.iter().for_each(|&it| rig.disconnect(it));
    rig.pass(1000);

    rig.leave(&holder);

    let checks = rig.told().checks.into_iter();
    Vec::from_iter(checks.map(|id| id.wrapping_sub(waiters[0].id) as usize))
}

#[test]
fn two_living_clients_are_woken_to_carry_on_from_the_back_of_the_line() {
    let alive = |clients: &[usize]| Vec::from_iter(clients.iter().map(|&it| (it, 9000)));

    assert_eq!(woken_among(&alive(&[1, 2, 3, 4]), &[]), [3, 2]);
    assert_eq!(woken_among(&alive(&[1, 2, 2]), &[]), [2, 0]);
    assert_eq!(woken_among(&[(1, 9000), (2, 8000), (3, 1000)], &[]), [1, 0]);
    let long = [&[1; 10][..], &[2; 100]].concat();
    assert_eq!(woken_among(&alive(&long), &[]), [109, 9]);
}

#[test]
fn if_four_do_not_hear_then_the_nearest_four_other_clients_are_tried() {
    let waiters = Vec::from_iter((1..=9).map(|client| (client, 8000 + 10 * client as u64)));
    let deaf_but = |hears| Vec::from_iter((0..=9).filter(|&it| it != hears));

    assert_eq!(woken_among(&waiters, &deaf_but(6)), [5]);
    assert_eq!(woken_among(&waiters, &deaf_but(3)), [2]);
    assert!(woken_among(&waiters, &deaf_but(4)).is_empty());
    assert_eq!(woken_among(&waiters, &[0, 6, 7, 8, 9]), [0]);
}

#[test]
fn an_asker_that_nobody_has_heard_of_carries_on_at_once() {
    let mut rig = Rig::new(Mutex);
    rig.holder(0, 9000);
    rig.crowd(0, 500, 300);
    let waiter = rig.waiter(1, 9000);
    (0..2).for_each(|client| rig.disconnect(client));
    rig.pass(500);

    assert_eq!(rig.wait(&waiter), 1);
}

/// Ten names, each with its holder and two living waiters of other clients behind a pile of dead.
fn ten_piles() -> (Rig, Vec<Claim>, Vec<Claim>) {
    let (mut rig, mut holders, mut waiters) = (Rig::new(Mutex), Vec::new(), Vec::new());
    for name in 0..10 {
        rig.key = rig.clients[0].key(&name.to_string());
        holders.push(rig.holder(0, 9000));
        rig.crowd(0, 500, if name == 0 { 260 } else { 10 });
        rig.waiter(1, 9000);
        waiters.push(rig.waiter(2, 9000));
    }
    rig.pass(500);
    (rig, holders, waiters)
}

#[test]
fn one_call_looks_hard_in_eight_queues_and_has_one_waiter_carry_on_in_the_rest() {
    let (mut rig, holders, _) = ten_piles();
    rig.batch(&holders, ClaimOp::Release { token: None });
    assert_eq!(rig.told().checks.len(), 8 * 2 + 2);

    let (mut rig, _, waiters) = ten_piles();
    let replies = rig.batch(&waiters, ClaimOp::Acquire { wait: true });
    let is_at_once =
        |it: &&_| matches!(it, Ok(Response::Queued(it)) if it.check_in.as_millis() == 1);
    assert_eq!(replies.iter().filter(is_at_once).count(), 2);
    assert_eq!(rig.told().checks.len(), 8 * 2);
}

#[test]
fn the_first_is_told_of_a_free_redisson_lock_and_has_to_ask_for_it() {
    let mut rig = Rig::new(Redisson);
    let holder = rig.claim(0, 2000);
    let token = Some(rig.take(&holder));
    let first = rig.waiter(1, 9000);

    for releaser in [&holder, &first] {
        rig.ask(releaser, ClaimOp::Release { token });

        assert_eq!(rig.told().checks, [first.id]);
        assert_eq!(rig.number(&["EXISTS", NAME]), 0);
    }
}

#[test]
fn the_front_of_a_long_line_is_tried_if_nobody_at_its_back_hears() {
    let clients = [&[5][..], &[1; 900], &[2; 99], &[3, 4]].concat();
    let waiters = Vec::from_iter([6, 7].iter().chain(&clients).map(|&it| (it, 9000)));

    assert_eq!(woken_among(&waiters, &[0, 1, 2, 3, 4, 5]), [0]);
}

#[test]
fn one_call_looks_for_a_client_that_hears_in_eight_queues_at_most() {
    let heard = [1, 2].map(|deaf| {
        let (mut rig, holders, _) = ten_piles();
        rig.disconnect(deaf);
        rig.batch(&holders, ClaimOp::Release { token: None });
        rig.told().checks.len()
    });

    // In each of the other two queues one waiter is told, who hears in just one of the runs.
    assert_eq!(heard[0] + heard[1], 2 * 8 + 2);
}
