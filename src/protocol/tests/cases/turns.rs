//! The tokens that a grant reserves for its local turns.

use super::rig::{Claim, Rig};
use crate::protocol::tests::wire::take_messages;
use crate::protocol::{ClaimKind, ClaimOp, Op, Response};

const TURNS: u32 = 8;
const WITH_TURNS: ClaimKind = ClaimKind::LocalTurns { turns: TURNS };
const TTL: u64 = 9000;

#[track_caller]
fn take_turns(rig: &mut Rig, claim: &Claim) -> u64 {
    match rig.ask(claim, ClaimOp::Acquire { wait: true }) {
        Response::GrantedTurns { token } => token,
        other => panic!("{} is told {other:?}", claim.id),
    }
}

/// The token of the grant that follows this claim's, with the clock standing still.
fn next_token(rig: &mut Rig, claim: &Claim) -> u64 {
    assert!(rig.leave(claim));
    rig.kind = ClaimKind::Mutex;
    let next = rig.claim(2, TTL);
    rig.take(&next)
}

#[test]
fn the_next_grant_has_a_token_above_those_of_all_the_turns() {
    let mut rig = Rig::new(WITH_TURNS);
    let claim = rig.claim(0, TTL);

    let token = take_turns(&mut rig, &claim);

    assert_eq!(next_token(&mut rig, &claim), token + u64::from(TURNS));
}

#[test]
fn asking_again_finds_the_same_tokens() {
    let mut rig = Rig::new(WITH_TURNS);
    let claim = rig.claim(0, TTL);

    assert_eq!(take_turns(&mut rig, &claim), take_turns(&mut rig, &claim));
}

#[test]
fn a_hand_off_reserves_them_and_says_so() {
    for names_token in [true, false] {
        let mut rig = Rig::new(ClaimKind::Mutex);
        let holder = rig.claim(0, TTL);
        let token = Some(rig.take(&holder)).filter(|_| names_token);
        rig.kind = WITH_TURNS;
        let waiter = rig.waiter(1, TTL);

        rig.ask(&holder, ClaimOp::Release { token });

        let handoff = take_messages(&mut rig.store)[0].1.handoff.unwrap();
        assert!(handoff.has_turns);
        assert!(next_token(&mut rig, &waiter) >= handoff.token + u64::from(TURNS));
    }
}

#[test]
fn none_are_reserved_that_would_put_the_counter_3_ms_ahead_of_the_clock() {
    let mut rig = Rig::new(ClaimKind::LocalTurns { turns: 1000 });
    let has_turns = |rig: &mut Rig| {
        let claim = rig.claim(0, TTL);
        let reply = rig.ask(&claim, ClaimOp::Acquire { wait: false });
        assert!(rig.leave(&claim));
        matches!(reply, Response::GrantedTurns { .. })
    };

    assert_eq!(
        [(); 4].map(|()| has_turns(&mut rig)),
        [true, true, true, false]
    );
    rig.pass(2);
    assert!(has_turns(&mut rig));
}

#[test]
fn a_break_takes_the_token_of_any_turn_and_no_other() {
    for (offset, breaks) in [(-1, false), (0, true), (1, true), (7, true), (8, false)] {
        let mut rig = Rig::new(WITH_TURNS);
        let claim = rig.claim(0, TTL);
        let token = take_turns(&mut rig, &claim).saturating_add_signed(offset);

        let reply = rig.send(&claim, Op::Break(rig.key.clone(), token));

        assert_eq!(reply.unwrap(), Response::Found(breaks));
        assert_eq!(rig.told().checks.len(), usize::from(breaks));
    }
}
