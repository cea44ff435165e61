//! A claim leaves no key behind, and is forgotten once none can be left.

use super::*;
use crate::engine::tests::cases::rig::DEADLINE;

impl Rig {
    /// No server sealed the vote that all had granted, and each has its release to answer.
    fn undoing() -> (Self, Answer<Acquisition>) {
        let (mut rig, answer) = Self::voting(Wait::Forever);
        rig.votes(&[GRANTED; 3]);
        rig.finds(&[false; 3]);
        assert_eq!(rig.request_for(0), Some(QuorumOp::Release));
        (rig, answer)
    }

    /// What waits for a connection to the last server.
    fn unsent_op(&self) -> Option<QuorumOp> {
        ops_for(2, &self.outbox.fresh).next()
    }
}

#[test]
fn a_claim_is_forgotten_once_every_server_has_released_it() {
    let mut rig = Rig::holding(3);
    rig.command(Command::End(ID, None));
    rig.finds(&[true; 2]);
    assert!(rig.engine.entries.contains_key(&ID));

    rig.reply_from(2, ID, Response::Found(true));
    rig.turn();

    assert!(rig.engine.entries.is_empty());
}

#[test]
fn a_release_that_most_servers_refuse_fails() {
    let mut rig = Rig::holding(3);
    let mut released = rig.release(ID, None);
    (1..3).for_each(|server| rig.fails(server, PermissionDenied, false));

    rig.finds(&[true]);

    failure(&mut released, PermissionDenied);
}

#[test]
fn a_renewal_that_has_not_left_is_withdrawn_when_the_lease_is_lost() {
    let mut rig = Rig::holding(3);
    rig.is_dialling = true;
    rig.pass(TTL / 3);
    assert!(matches!(rig.unsent_op(), Some(QuorumOp::Renew { .. })));

    rig.pass(DEADLINE - TTL / 3);

    assert_eq!(rig.unsent_op(), None);
}

#[test]
fn a_renewal_that_may_have_run_late_is_followed_by_the_release() {
    let mut rig = Rig::holding(3);
    rig.pass(TTL / 3);
    rig.finds(&[true; 2]);
    rig.command(Command::End(ID, None));
    rig.finds(&[true; 2]);

    (rig.now, rig.is_dialling) = (rig.now + TTL * 2, true);
    rig.fails(2, Unavailable, true);
    rig.turn();

    assert_eq!(rig.unsent_op(), Some(QuorumOp::Release));
}

#[test]
fn a_dead_server_is_asked_to_release_for_one_ttl() {
    let mut rig = Rig::holding(3);
    rig.command(Command::End(ID, None));
    rig.finds(&[true; 2]);

    for _ in 0..TTL.div_duration_f64(SILENCE_LIMIT) as u32 {
        assert_eq!(rig.request_for(2), Some(QuorumOp::Release));
        rig.fails(2, Unavailable, false);
        rig.pass(SILENCE_LIMIT);
    }

    assert!(rig.engine.entries.is_empty());
}

#[test]
fn a_dead_server_that_never_had_the_key_is_asked_to_release_once() {
    let (mut rig, _answer) = Rig::voting(Wait::No);
    rig.votes(&[GRANTED, GRANTED, BUSY]);
    rig.fails(2, Unavailable, false);
    rig.finds(&[true; 2]);
    rig.command(Command::End(ID, None));
    rig.fails(2, Unavailable, false);
    rig.finds(&[true; 2]);

    rig.pass(SILENCE_LIMIT);

    assert_eq!(rig.request_for(2), None);
}

#[test]
fn the_next_attempt_waits_until_most_keys_of_the_last_are_gone() {
    let (mut rig, _answer) = Rig::undoing();
    rig.finds(&[true]);

    rig.pass(SILENCE_LIMIT * 4);
    assert!(!rig.is_voting());

    rig.reply_from(1, ID, Response::Found(true));
    assert!(rig.time_until(Rig::is_voting) < SILENCE_LIMIT);
}

#[test]
fn the_next_attempt_waits_a_while_for_the_last_key() {
    let (mut rig, _answer) = Rig::undoing();

    rig.finds(&[true; 2]);

    assert!(rig.time_until(Rig::is_voting) >= SILENCE_LIMIT);
}

#[test]
fn a_vote_that_has_not_left_stays_ahead_of_the_seal_and_gives_way_to_a_renewal() {
    let (mut rig, _answer) = Rig::voting_while_dialling_the_last();

    rig.votes(&[GRANTED; 2]);
    rig.finds(&[true; 2]);
    assert_eq!(rig.outbox.unsent.len(), 1);

    rig.pass(TTL / 3);
    assert!(matches!(rig.request_for(2), Some(QuorumOp::Renew { .. })));
}

#[test]
fn a_release_still_waits_for_its_connection_when_the_claim_has_had_its_answer() {
    let (mut rig, answer) = Rig::voting(Wait::No);
    rig.vote(2, GRANTED);
    rig.is_dialling = true;
    rig.votes(&[BUSY; 2]);

    rig.time_until_answered(&answer);

    assert_eq!(rig.unsent_op(), Some(QuorumOp::Release));
}
