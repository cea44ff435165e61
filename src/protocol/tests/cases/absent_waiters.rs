//! Waiters whose connection has closed are set aside, and their turn is kept for 600 ms.

use super::rig::{Rig, ids};
use crate::protocol::ClaimKind::{Mutex, Permits, Read, Redisson, Write};
use crate::protocol::Response;

#[test]
fn the_turn_is_kept_to_the_millisecond_and_only_from_those_that_came_later() {
    for comes_back in [false, true] {
        let mut rig = Rig::new(Mutex);
        let holder = rig.holder(0, 9000);
        let [absent, next] = [1, 2].map(|client| rig.waiter(client, 9000));
        rig.disconnect(1);

        rig.leave(&holder);
        assert_eq!(rig.told().checks, [next.id]);
        rig.pass(599);
        assert_eq!(rig.wait(&next), 2);

        if comes_back {
            rig.take(&absent);
            assert_eq!(rig.number(&["ZCARD", &rig.queue_key()]), 2);
        } else {
            rig.pass(1);
            rig.take(&next);
        }
    }
}

#[test]
fn a_newcomer_waits_for_a_kept_turn_too() {
    let mut rig = Rig::new(Mutex);
    let holder = rig.holder(0, 9000);
    rig.waiter(1, 9000);
    rig.disconnect(1);
    rig.leave(&holder);

    assert_eq!(rig.try_lock().unwrap(), Response::Busy);
    rig.pass(600);
    let newcomer = rig.holder(2, 9000);

    rig.leave(&newcomer);
    assert_eq!(rig.number(&["EXISTS", &rig.queue_key()]), 0);
}

#[test]
fn a_waiter_whose_lease_is_nearly_over_is_granted_the_lock_instead() {
    for (ttl, set_aside) in [(600, 0), (601, 1)] {
        let mut rig = Rig::new(Mutex);
        let holder = rig.holder(0, 9000);
        rig.waiter(1, ttl);
        rig.disconnect(1);

        rig.leave(&holder);

        assert_eq!(rig.set_aside(), set_aside);
    }
}

#[test]
fn the_turn_is_kept_once_for_each_client() {
    for (second_client, is_kept_again) in [(1, false), (3, true)] {
        let mut rig = Rig::new(Mutex);
        let holder = rig.holder(0, 9000);
        let [_, between, _, last] = [1, 2, second_client, 4].map(|it| rig.waiter(it, 9000));
        [1, 3].into_iter().for_each(|it| rig.disconnect(it));
        rig.leave(&holder);
        rig.pass(600);
        rig.take(&between);

        rig.leave(&between);

        assert_eq!(rig.told().grants, ids((!is_kept_again).then_some(&last)));
    }
}

#[test]
fn one_that_leaves_or_expires_while_it_is_set_aside_leaves_nothing() {
    for leaves in [true, false] {
        let mut rig = Rig::new(Mutex);
        let holder = rig.holder(0, 9000);
        let absent = rig.waiter(1, 700);
        rig.disconnect(1);
        rig.leave(&holder);

        if leaves {
            rig.leave(&absent);
        } else {
            rig.pass(700);
            rig.holder(2, 9000);
        }

        assert_eq!(rig.number(&["EXISTS", &rig.queue_key()]), 0);
    }
}

#[test]
fn only_those_whose_turn_has_come_are_set_aside() {
    let mut rig = Rig::new(Write);
    let [first, _second] = {
        rig.kind = Read;
        [(); 2].map(|()| rig.holder(0, 9000))
    };
    rig.kind = Write;
    let writer = rig.waiter(2, 9000);
    rig.kind = Read;
    rig.waiter(1, 9000);
    rig.kind = Write;
    rig.waiter(1, 9000);
    rig.disconnect(1);

    rig.leave(&first);
    assert_eq!(rig.set_aside(), 0);
    rig.leave(&writer);
    assert_eq!(rig.set_aside(), 1);
}

#[test]
fn a_pile_is_set_aside_in_steps_and_hides_nobody() {
    let mut rig = Rig::new(Mutex);
    let holder = rig.holder(0, 9000);
    rig.crowd(1, 9000, 600);
    let living = rig.waiter(2, 9000);
    rig.disconnect(1);

    rig.leave(&holder);
    assert!((128..=256).contains(&rig.set_aside()));
    assert_eq!(rig.told().checks, [living.id]);
    rig.pass(600);
    assert_eq!(rig.try_lock().unwrap(), Response::Busy);
    assert_eq!(rig.wait(&living), 250);
    rig.take(&living);

    assert_eq!(rig.set_aside(), 600);
    rig.leave(&living);
    assert_eq!(rig.waiters(), 0);
}

#[test]
fn those_behind_an_absent_first_look_when_the_holder_could_expire() {
    for (holder_ttl, is_absent, check_in) in
        [(2999, true, 3000), (3000, true, 9001), (2999, false, 9001)]
    {
        let mut rig = Rig::new(Mutex);
        rig.holder(0, holder_ttl);
        rig.waiter(1, 9000);
        if is_absent {
            rig.disconnect(1);
        }

        let second = rig.claim(2, 9000);

        assert_eq!(rig.wait(&second), check_in);
    }
}

#[test]
fn others_are_woken_in_place_of_a_new_first_that_used_to_listen() {
    for has_listened in [true, false] {
        let mut rig = Rig::new(Mutex);
        rig.holder(0, 1000);
        if !has_listened {
            rig.disconnect(2);
        }
        let [first, _, third] = [1, 2, 3].map(|client| rig.waiter(client, 9000));
        rig.disconnect(2);

        rig.leave(&first);

        assert_eq!(rig.told().checks, ids(has_listened.then_some(&third)));
    }
}

#[test]
fn they_keep_their_places_until_a_release_finds_nobody_else_to_serve() {
    let mut rig = Rig::new(Permits { count: 1, limit: 4 });
    let holders = rig.crowd(0, 9000, 4);
    rig.waiter(1, 9000);
    rig.disconnect(1);

    (holders[..2].iter()).for_each(|holder| _ = rig.leave(holder));
    assert_eq!(rig.set_aside(), 1, "its turn is being kept");

    rig.pass(600);
    rig.kind = Permits { count: 4, limit: 4 };
    let next = rig.waiter(2, 9000);
    rig.leave(&holders[2]);
    assert_eq!(rig.waiters(), 2, "another is waiting");
    rig.leave(&holders[3]);
    assert_eq!(rig.set_aside(), 1, "another has been served");

    assert!(rig.leave(&next));
    assert_eq!(rig.waiters(), 0);
}

#[test]
fn one_that_comes_back_does_not_wait_for_the_absent_behind_it() {
    let mut rig = Rig::new(Mutex);
    let holder = rig.holder(0, 9000);
    let [first, _] = [1, 2].map(|client| rig.waiter(client, 9000));
    [1, 2].into_iter().for_each(|it| rig.disconnect(it));
    rig.leave(&holder);
    assert_eq!(rig.set_aside(), 2);

    rig.take(&first);
}

#[test]
fn one_that_is_set_aside_is_not_served_after_the_last_in_line() {
    let mut rig = Rig::new(Write);
    let writer = rig.holder(0, 9000);
    rig.kind = Read;
    let [_, living] = [1, 2].map(|client| rig.waiter(client, 9000));
    rig.disconnect(1);
    rig.leave(&writer);
    rig.connect(1);
    rig.pass(600);

    rig.take(&living);

    assert_eq!((rig.holders(), rig.set_aside()), (1, 1));
}

#[test]
fn one_that_would_have_to_ask_for_a_redisson_lock_is_set_aside_too() {
    let mut rig = Rig::new(Redisson);
    let holder = rig.holder(0, 9000);
    let [_, next] = [1, 2].map(|client| rig.waiter(client, 9000));
    rig.disconnect(1);

    rig.leave(&holder);
    rig.pass(600);

    rig.take(&next);
}

#[test]
fn others_are_woken_for_a_kept_turn_if_the_first_does_not_hear() {
    let mut rig = Rig::new(Mutex);
    let holder = rig.holder(0, 9000);
    rig.disconnect(2);
    let [_, _, last] = [1, 2, 3].map(|client| rig.waiter(client, 9000));
    rig.disconnect(1);

    rig.leave(&holder);

    assert_eq!(rig.told().checks, [last.id]);
}

#[test]
fn the_living_are_woken_although_most_are_set_aside() {
    let mut rig = Rig::new(Mutex);
    let holder = rig.holder(0, 9000);
    rig.crowd(1, 9000, 230);
    let living = rig.waiter(2, 9000);
    rig.disconnect(1);

    rig.leave(&holder);

    assert!((131..230).contains(&rig.set_aside()));
    assert_eq!(rig.told().checks, [living.id]);
}
