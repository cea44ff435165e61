//! A server counts once, and only for what it has itself agreed to.

use super::*;

#[test]
fn a_seal_counts_only_from_a_server_that_granted_the_vote() {
    let (mut rig, mut answer) = Rig::voting(Wait::No);
    rig.votes(&[GRANTED, BUSY, GRANTED]);

    rig.finds(&[true; 2]);
    assert!(is_pending(&answer));

    rig.reply_from(2, ID, Response::Found(true));
    rig.turn();
    assert!(answer.try_recv().unwrap().unwrap().granted().is_some());
}

#[test]
fn a_server_that_moves_to_another_address_during_a_vote_seals_once() {
    let (mut rig, answer) = Rig::voting(Wait::No);
    rig.vote(0, GRANTED);
    let _other = rig.ask(ID + 1, mutex("other"), Wait::No);
    rig.reply_from(0, ID + 1, Response::Vote(9, GRANTED));
    rig.reply_from(1, ID, Response::Vote(0, GRANTED));
    rig.turn();
    assert_eq!(rig.request_for(1), Some(QuorumOp::Seal { token: 1 }));

    rig.finds(&[true; 2]);

    assert!(is_pending(&answer));
}

#[test]
fn a_server_that_answers_at_two_addresses_renews_once() {
    let mut rig = Rig::holding(3);
    for (server, run_id) in ["same", "same", "other"].into_iter().enumerate() {
        rig.hear(server, Event::Connected(Some(run_id.into())));
    }
    rig.pass(TTL / 3);

    rig.finds(&[true; 2]);
    assert!(!rig.has_renewed());

    rig.reply_from(2, ID, Response::Found(true));
    rig.turn();
    assert!(rig.has_renewed());
}

#[test]
fn a_server_that_is_listed_twice_is_refused_for_a_second_and_then_dialled_anew() {
    let (mut rig, answer) = Rig::voting(Wait::No);
    (0..2).for_each(|server| rig.reply_from(server, ID, Response::Vote(0, GRANTED)));
    rig.pass(ms(999));
    assert!(is_pending(&answer));

    let mut refused = rig.ask(ID + 1, mutex("other"), Wait::No);
    rig.turn();
    let cause = failure(&mut refused, InvalidInput);
    assert_eq!(cause, "the URL lists a server twice, as a and as b");
    assert!(rig.outbox.reconnects.is_empty());

    rig.pass(ms(1));
    let later = rig.ask(ID + 2, mutex("other"), Wait::No);
    rig.turn();
    assert!(is_pending(&later));
    assert_eq!(rig.outbox.reconnects, [0, 1]);
}
