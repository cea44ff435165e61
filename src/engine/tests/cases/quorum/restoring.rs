//! A holder puts its key back on a server that lacks it.

use super::*;

const RESTORE: QuorumOp = QuorumOp::Restore { token: 1 };

fn has_sent_restore(rig: &Rig) -> bool {
    (rig.sent.iter()).any(|(_, it)| matches!(it.op, Op::Quorum(_, RESTORE, _)))
}

#[test]
fn a_seal_is_good_for_restoring_for_half_a_ttl() {
    for (delay, restores) in [(TTL / 2 - ms(1), true), (TTL / 2, false)] {
        let (mut rig, _answer) = Rig::voting(Wait::Forever);
        rig.votes(&[GRANTED; 3]);

        rig.now = rig.now + delay;
        rig.finds(&[true, true, false]);

        assert_eq!(has_sent_restore(&rig), restores, "{delay:?}");
    }
}

#[test]
fn a_renewal_is_good_for_restoring_until_the_next_is_due() {
    for (delay, restores) in [(TTL / 3 - ms(1), true), (TTL / 3, false)] {
        let mut rig = Rig::holding(3);
        rig.pass(TTL / 3);

        rig.now = rig.now + delay;
        rig.finds(&[true, true, false]);

        assert_eq!(has_sent_restore(&rig), restores, "{delay:?}");
    }
}

#[test]
fn a_server_that_comes_back_gets_the_key_even_if_it_answers_last() {
    let (mut rig, _answer) = Rig::voting(Wait::No);
    rig.fails(2, Unavailable, false);
    rig.votes(&[GRANTED; 2]);
    rig.fails(2, Unavailable, false);
    rig.finds(&[true; 2]);
    rig.pass(TTL / 3);
    rig.finds(&[true; 2]);

    rig.reply_from(2, ID, Response::Found(false));
    rig.turn();

    assert_eq!(rig.request_for(2), Some(RESTORE));
}

#[test]
fn the_first_try_is_at_once_and_the_pauses_grow_with_the_refusals() {
    let (mut rig, _answer) = Rig::voting(Wait::No);
    rig.votes(&[GRANTED, GRANTED, BUSY]);
    rig.finds(&[true, true, false]);
    let mut waited = Duration::ZERO;

    for _ in 0..20 {
        assert_eq!(rig.request_for(2), Some(RESTORE));
        rig.reply_from(2, ID, Response::Found(false));
        let pause = rig.time_until_sent();
        assert!(pause <= (waited / 2).max(ms(4)));
        waited += pause;
    }

    assert!(waited > ms(4) * 20, "{waited:?}");
}
