//! Waiters that take local turns: their order, their places at the server, and how they give up.

use std::collections::VecDeque;

use super::rig::{Rig, TTL, error, failure, is_pending, ms, mutex};
use super::turns::{ACQUIRE, Pair, RELEASE, RENEW, TOKEN, hand_off, lease_of, with_turns};
use crate::engine::{Acquisition, Command, LockOptions, Wait};
use crate::error::ErrorKind;
use crate::protocol::{ClaimOp, Event, Op, Response};

#[test]
fn waiters_in_the_client_time_out_as_busy_and_outlast_a_long_turn() {
    let mut pair = Pair::of(with_turns(3), with_turns(3), Wait::For(ms(500)));
    let third = pair.rig.ask(3, with_turns(3), Wait::Forever);

    assert_eq!(pair.rig.time_until_answered(&pair.waiter), ms(500));
    assert!(matches!(pair.waiter.try_recv(), Ok(Ok(Acquisition::Busy))));
    for _ in 0..9 {
        pair.rig.time_until_sent();
        assert_eq!(pair.rig.claim_ops(), [RENEW]);
        pair.rig.reply(1, Response::Found(true));
    }
    assert!(is_pending(&third));
}

#[test]
fn a_waiter_in_the_client_gives_up_one_ttl_after_the_holder_first_had_no_answer() {
    let mut pair = Pair::new();
    pair.rig.time_until_sent();
    pair.rig.fail(1, error(ErrorKind::Unavailable), true);

    assert_eq!(pair.rig.time_until_answered(&pair.waiter), TTL);
    failure(&mut pair.waiter, ErrorKind::Unavailable);
}

#[test]
fn a_look_at_the_queue_finds_the_clients_own_waiter() {
    let mut pair = Pair::new();
    let look = Op::Waiters(pair.lease.key().clone(), pair.lease.kind());

    let found = pair.rig.query(9, look).try_recv().unwrap();

    assert_eq!(found.unwrap(), Response::Found(true));
}

#[test]
fn a_waiter_that_gives_up_leaves_its_place_to_the_next() {
    let mut rig = Rig::new();
    let mut first = rig.ask(1, with_turns(3), Wait::For(ms(100)));
    let mut second = rig.ask(2, with_turns(3), Wait::For(ms(200)));
    let [_dropped, mut last] = [3, 4].map(|id| rig.ask(id, with_turns(3), Wait::Forever));
    rig.queue(1);
    rig.sent.clear();

    for waiter in [&mut first, &mut second] {
        assert_eq!(rig.time_until_answered(waiter), ms(100));
        assert!(matches!(waiter.try_recv(), Ok(Ok(Acquisition::Busy))));
    }
    rig.command(Command::End(3, None));
    rig.tell(1, Some(1));
    let lease = lease_of(&mut last);
    // Their futures were dropped as their time ran out.
    [1, 2]
        .into_iter()
        .for_each(|id| rig.command(Command::End(id, None)));

    assert_eq!(lease.loss(rig.now), None);
    assert!(rig.requests().is_empty());
    rig.command(Command::End(4, None));
    assert_eq!(rig.senders(), [1]);
    rig.reply(1, Response::Found(true));
    assert!(rig.engine.guests.is_empty() && rig.engine.client.lines.is_empty());
}

#[test]
fn a_place_that_no_like_waiter_can_have_is_given_up() {
    let mut rig = Rig::new();
    let _waiters = [(1, 3), (2, 4)].map(|(id, it)| rig.ask(id, with_turns(it), Wait::Forever));
    rig.queue(1);
    rig.sent.clear();

    rig.command(Command::End(1, None));

    assert_eq!(rig.claim_ops(), [ClaimOp::Release { token: None }]);
}

#[test]
fn a_waiter_that_was_only_behind_a_release_does_not_take_silence_for_a_holder() {
    let mut rig = Rig::new();
    rig.hold(1, with_turns(3));
    rig.command(Command::End(1, None));
    let mut waiter = rig.ask(2, with_turns(3), Wait::For(ms(500)));
    rig.reply(1, Response::Found(true));

    rig.time_until_answered(&waiter);

    failure(&mut waiter, ErrorKind::Unavailable);
}

#[test]
fn a_waiter_that_takes_no_turns_sends_the_whole_line_to_the_server_in_order() {
    let mut pair = Pair::new();
    let _later =
        [(3, mutex("job")), (4, with_turns(3))].map(|(id, it)| pair.rig.ask(id, it, Wait::Forever));
    assert_eq!(pair.rig.senders(), [2, 3, 4]);

    assert!(!pair.passes());
    assert_eq!(pair.rig.claim_ops(), [RELEASE]);
}

#[test]
fn a_waiter_that_cannot_share_the_grant_joins_the_servers_queue_at_once() {
    let mut rig = Rig::new();
    let _holder = rig.ask(1, with_turns(3), Wait::Forever);
    rig.reply(1, Response::GrantedTurns { token: TOKEN });

    let _waiter = rig.ask(2, with_turns(4), Wait::Forever);

    assert_eq!(rig.senders(), [1, 2]);
}

#[test]
fn a_place_is_not_left_to_one_that_came_after_another_waiter_of_the_client() {
    let mut rig = Rig::new();
    let _waiters =
        [(1, with_turns(3)), (2, mutex("job")), (3, with_turns(3))].map(|(id, options)| {
            let answer = rig.ask(id, options, Wait::Forever);
            rig.queue(id);
            answer
        });
    rig.command(Command::End(2, None));
    rig.reply(2, Response::Found(true));
    let _last = rig.ask(4, with_turns(3), Wait::Forever);
    assert!(!rig.senders().contains(&4), "they are all alike again");

    rig.command(Command::End(1, None));

    assert_eq!(rig.claim_ops(), [ClaimOp::Release { token: None }]);
}

#[test]
fn the_heirs_of_a_place_do_not_take_an_outage_for_a_holder() {
    let mut rig = Rig::new();
    let _first = rig.ask(1, with_turns(3), Wait::For(ms(2000)));
    rig.queue(1);
    rig.is_dialling = true;
    rig.hear(0, Event::Disconnected);

    let heirs = Vec::from_iter((2..32).map(|id| {
        rig.pass(ms(1000));
        rig.ask(id, with_turns(3), Wait::For(ms(2000)))
    }));
    rig.pass(ms(2000));

    for mut heir in heirs {
        failure(&mut heir, ErrorKind::Unavailable);
    }
}

#[test]
fn a_holders_step_does_not_pass_for_an_answer_to_its_line() {
    let (mut rig, mut patient) = (Rig::new(), with_turns(3));
    patient.lock.ttl = TTL * 4;
    let _holder = rig.ask(1, with_turns(3), Wait::Forever);
    rig.reply(1, Response::GrantedTurns { token: TOKEN });
    let _front = rig.ask(2, patient.clone(), Wait::Forever);
    rig.pass(ms(100));

    rig.command(Command::LimitsChanged(1));
    let mut behind = rig.ask(3, patient, Wait::For(ms(100)));

    rig.time_until_answered(&behind);
    failure(&mut behind, ErrorKind::Unavailable);
}

/// Callers come 100 ms apart with each of these options in turn, wait for 1 s, and let go at once.
/// The server grants each place 500 ms after it was taken. Gives how many time out.
fn timeouts_of(options: [LockOptions; 2]) -> usize {
    const TICK_MS: u64 = 10;
    let (mut rig, mut callers, mut places) = (Rig::new(), Vec::new(), VecDeque::new());
    let mut timeouts = 0;
    for now in (0..12_000).step_by(TICK_MS as usize) {
        if now % 100 == 0 && now < 10_000 {
            let id = now / 100 + 1;
            let options = options[id as usize % 2].clone();
            callers.push((id, rig.ask(id, options, Wait::For(ms(1000)))));
        }
        while let Some(&(id, _)) = places.front().filter(|&&(_, due)| due <= now) {
            places.pop_front();
            hand_off(&mut rig, id, true);
        }
        loop {
            while let Some(index) = callers.iter().position(|it| !is_pending(&it.1)) {
                let (id, mut answer) = callers.remove(index);
                timeouts += usize::from(answer.try_recv().unwrap().unwrap().granted().is_none());
                rig.command(Command::End(id, None));
            }
            let requests = rig.requests();
            for request in &requests {
                let id = request.tag.id;
                if matches!(request.op, Op::Claim(_, ACQUIRE)) {
                    places.push_back((id, now + 500));
                    rig.queue(id);
                } else {
                    places.retain(|it| it.0 != id);
                    rig.reply(id, Response::Found(true));
                }
            }
            if requests.is_empty() {
                break;
            }
        }
        rig.pass(ms(TICK_MS));
    }
    assert!(callers.is_empty());
    timeouts
}

#[test]
fn waiters_with_different_settings_are_served_as_plain_ones_are() {
    let mut shorter = with_turns(8);
    shorter.lock.ttl = TTL / 2;
    for other in [with_turns(8), with_turns(4), shorter, mutex("job")] {
        assert_eq!(timeouts_of([with_turns(8), other]), 0);
    }
}

#[test]
fn an_heir_that_has_seen_the_lock_busy_times_out_as_busy() {
    let mut rig = Rig::new();
    let _first = rig.ask(1, with_turns(3), Wait::For(ms(200)));
    rig.queue(1);
    let mut heir = rig.ask(2, with_turns(3), Wait::For(ms(400)));
    rig.pass(ms(100));
    rig.hear(0, Event::Disconnected);

    rig.time_until_answered(&heir);

    assert!(matches!(heir.try_recv(), Ok(Ok(Acquisition::Busy))));
}

#[test]
fn a_second_waiter_behind_a_release_has_the_answers_of_the_first() {
    let mut rig = Rig::new();
    rig.hold(1, with_turns(3));
    rig.command(Command::End(1, None));
    let _first = rig.ask(2, with_turns(3), Wait::Forever);
    let mut second = rig.ask(3, with_turns(3), Wait::For(ms(500)));
    rig.reply(1, Response::Found(true));
    rig.time_until_sent();
    rig.queue(2);

    rig.time_until_answered(&second);

    assert!(matches!(second.try_recv(), Ok(Ok(Acquisition::Busy))));
}

#[test]
fn a_hand_off_is_an_answer_to_the_line() {
    let mut rig = Rig::new();
    let _first = rig.ask(1, with_turns(3), Wait::Forever);
    rig.queue(1);
    rig.is_dialling = true;
    rig.hear(0, Event::Disconnected);
    let mut second = rig.ask(2, with_turns(3), Wait::For(ms(500)));
    hand_off(&mut rig, 1, true);

    rig.time_until_answered(&second);
    assert!(matches!(second.try_recv(), Ok(Ok(Acquisition::Busy))));
}

#[test]
fn a_waiter_joins_the_servers_queue_as_soon_as_the_grant_goes_back() {
    let mut pair = Pair::new();
    pair.rig.now = pair.rig.now + TTL / 2;

    pair.rig.command(Command::End(1, None));

    assert_eq!(pair.rig.claim_ops(), [RELEASE, ACQUIRE]);
}

#[test]
fn a_look_at_the_queue_asks_the_server_if_the_client_has_no_waiter() {
    let mut pair = Pair::new();
    pair.rig.command(Command::End(2, None));
    let look = Op::Waiters(pair.lease.key().clone(), pair.lease.kind());

    assert!(is_pending(&pair.rig.query(9, look)));
}
