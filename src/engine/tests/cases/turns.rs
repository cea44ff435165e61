//! When a grant passes to another of the client's claims, and when it goes back to the server.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::rig::{Answer, Rig, TTL, failure, is_pending, ms, mutex};
use crate::engine::{Acquisition, Command, LeaseState, LockOptions, NewGuarded, Wait};
use crate::error::{ErrorKind, LossReason};
use crate::protocol::{ClaimKind, ClaimOp, Event, Handoff, Id, Message, Op, Receipt, Response};

pub(super) const TOKEN: u64 = 100;
pub(super) const RELEASE: ClaimOp = ClaimOp::Release { token: Some(TOKEN) };
pub(super) const RENEW: ClaimOp = ClaimOp::Renew { token: TOKEN };
pub(super) const ACQUIRE: ClaimOp = ClaimOp::Acquire { wait: true };

pub(super) fn with_turns(turns: u32) -> LockOptions {
    let mut options = mutex("job");
    options.lock.kind = ClaimKind::LocalTurns { turns };
    options
}

#[track_caller]
pub(super) fn lease_of(answer: &mut Answer<Acquisition>) -> Arc<LeaseState> {
    let answer = answer.try_recv().expect("an answer");
    answer.unwrap().granted().unwrap()
}

/// The server's message that it has handed the lock to this claim, whose ticket is its number.
pub(super) fn hand_off(rig: &mut Rig, id: Id, has_turns: bool) {
    let handoff = Some(Handoff {
        ticket: id,
        token: TOKEN,
        has_turns,
    });
    rig.hear(0, Event::Message(Message { id, handoff }));
}

/// Claim 1 holds a grant of three turns, and claim 2 waits.
pub(super) struct Pair {
    pub(super) rig: Rig,
    pub(super) lease: Arc<LeaseState>,
    pub(super) waiter: Answer<Acquisition>,
}

impl Pair {
    pub(super) fn new() -> Self {
        Self::of(with_turns(3), with_turns(3), Wait::Forever)
    }

    pub(super) fn of(holder: LockOptions, waiter: LockOptions, wait: Wait) -> Self {
        let mut rig = Rig::new();
        let mut first = rig.ask(1, holder, Wait::Forever);
        let waiter = rig.ask(2, waiter, wait);
        rig.reply(1, Response::GrantedTurns { token: TOKEN });
        rig.sent.clear();
        let lease = lease_of(&mut first);
        Self { rig, lease, waiter }
    }

    /// Ends the first turn, and says whether the second has begun with no release.
    #[track_caller]
    pub(super) fn passes(&mut self) -> bool {
        self.rig.sent.clear();
        self.rig.command(Command::End(1, None));
        let has_passed = !is_pending(&self.waiter);
        assert!(!(has_passed && self.rig.claim_ops().contains(&RELEASE)));
        has_passed
    }

    fn run_guarded(&mut self, id: Id) -> Answer<Vec<crate::Reply>> {
        let (answer_to, answer) = oneshot::channel();
        self.rig.command(Command::Guarded(Box::new(NewGuarded {
            id,
            lease: self.lease.clone(),
            commands: Arc::default(),
            answer_to,
        })));
        answer
    }
}

#[test]
fn turns_have_rising_tokens_and_the_last_releases_the_grant_of_the_first() {
    let Pair {
        mut rig,
        lease,
        mut waiter,
    } = Pair::new();
    let [mut third, fourth] = [3, 4].map(|id| rig.ask(id, with_turns(3), Wait::Forever));

    assert!(rig.release(1, None).try_recv().unwrap().is_ok());
    assert_eq!(lease.loss(rig.now), Some(LossReason::Released));
    assert_eq!(lease_of(&mut waiter).token, TOKEN + 1);
    assert!(rig.senders().is_empty());

    rig.command(Command::End(2, None));
    let last = lease_of(&mut third);
    assert_eq!((last.token, last.grant().token), (TOKEN + 2, TOKEN));
    assert_eq!(rig.senders(), [4], "the next joins the server's queue");

    let mut released = rig.release(3, None);
    assert_eq!(rig.sent[0].1.tag.id, 1);
    assert_eq!(rig.claim_ops(), [RELEASE]);
    assert!(is_pending(&released) && is_pending(&fourth));
    rig.reply(1, Response::Found(true));
    assert!(released.try_recv().unwrap().is_ok());
    assert!(rig.engine.guests.is_empty() && rig.engine.entries.len() == 1);
}

#[test]
fn only_a_grant_whose_tokens_are_reserved_has_more_turns() {
    for (by_message, has_turns) in [(true, true), (true, false), (false, false)] {
        let mut rig = Rig::new();
        let [_first, second] = [1, 2].map(|id| rig.ask(id, with_turns(3), Wait::Forever));
        if by_message {
            rig.queue(1);
            hand_off(&mut rig, 1, has_turns);
        } else {
            rig.reply(1, Response::Granted { token: TOKEN });
        }

        rig.command(Command::End(1, None));

        assert_eq!(is_pending(&second), !has_turns);
    }
}

#[test]
fn a_later_turn_has_its_own_limits_and_is_renewed_as_the_first() {
    let mut limited = with_turns(3);
    limited.limits_mut().max_hold = Some(TTL / 2);
    let mut pair = Pair::of(with_turns(3), limited, Wait::Forever);
    pair.rig.pass(ms(1000));
    assert!(pair.passes());
    let (mut rig, lease) = (pair.rig, lease_of(&mut pair.waiter));
    let (began, third) = (rig.now, rig.ask(3, with_turns(3), Wait::Forever));

    assert!(rig.time_until_sent() <= TTL / 3 - ms(1000));
    assert_eq!(rig.claim_ops(), [RENEW]);
    rig.reply(1, Response::Found(true));
    rig.time_until(|_| lease.lost().is_cancelled());

    assert_eq!(rig.now.since(began), TTL / 2);
    assert_eq!(lease.loss(rig.now), Some(LossReason::MaxHold));
    assert_eq!(rig.claim_ops(), [ACQUIRE], "its guard may never be dropped");
    rig.command(Command::End(2, None));
    assert_eq!(rig.claim_ops(), [RELEASE]);
    assert!(is_pending(&third));
}

#[test]
fn a_turn_starts_only_with_half_a_lease_left() {
    // The TTL, less the drift and the grace, less half of the TTL without the grace.
    for (held, passes) in [(ms(3958), true), (ms(3959), false)] {
        let mut pair = Pair::new();
        pair.rig.now = pair.rig.now + held;

        assert_eq!(pair.passes(), passes);
    }
}

#[test]
fn a_grant_in_doubt_does_not_pass_until_a_renewal_has_confirmed_it() {
    let doubts: [fn(&mut Rig); 3] = [
        |rig| rig.tell(1, None),
        |rig| rig.hear(0, Event::Disconnected),
        |rig| {
            rig.time_until_sent();
            rig.lose(1);
        },
    ];
    for doubt in doubts {
        for reply in [None, Some(false), Some(true)] {
            let mut pair = Pair::new();
            doubt(&mut pair.rig);
            reply.inspect(|&found| pair.rig.reply(1, Response::Found(found)));

            assert_eq!(pair.passes(), reply == Some(true));
        }
    }
}

#[test]
fn a_renewal_that_left_before_the_doubt_does_not_clear_it() {
    let mut pair = Pair::new();
    pair.rig.time_until_sent();
    pair.rig.tell(1, None);
    pair.rig.reply(1, Response::Found(true));

    assert!(!pair.passes());
}

#[test]
fn a_break_reaches_the_turn_that_is_running() {
    let mut pair = Pair::new();
    assert!(pair.passes());
    let lease = lease_of(&mut pair.waiter);

    pair.rig.tell(1, None);
    pair.rig.reply(1, Response::Found(false));

    assert_eq!(lease.loss(pair.rig.now), Some(LossReason::Vanished));
}

#[test]
fn a_grant_does_not_pass_while_guarded_commands_of_its_turn_may_yet_run() {
    let ran = Receipt::Ran(Vec::new(), None);
    for (receipt, passes) in [
        (None, false),
        (Some(Receipt::Refused), false),
        (Some(ran), true),
    ] {
        let mut pair = Pair::new();
        let _call = pair.run_guarded(9);
        // The guard goes first, so that a refusal finds no lease to end.
        let now = pair.rig.now;
        (pair.lease).update(now, |it| it.lose(now, LossReason::Released));
        if let Some(receipt) = receipt {
            pair.rig.reply(9, Response::Guarded(Box::new(receipt)));
        }

        assert_eq!(pair.passes(), passes);
    }
}

#[test]
fn a_grant_does_not_pass_within_its_min_hold_or_to_a_waiter_of_another_ttl() {
    let (mut cooling, mut longer) = (with_turns(3), with_turns(3));
    cooling.limits_mut().min_hold = ms(500);
    longer.lock.ttl = TTL * 2;
    let mut pair = Pair::of(cooling.clone(), with_turns(3), Wait::Forever);
    pair.lease.start_min_hold(&cooling, pair.rig.now);

    assert!(!pair.passes());
    assert!(!Pair::of(with_turns(3), longer, Wait::Forever).passes());
    assert!(!Pair::of(with_turns(3), with_turns(4), Wait::Forever).passes());
}

#[test]
fn a_grant_does_not_pass_in_place_of_a_write_or_after_a_shutdown() {
    let mut pair = Pair::new();
    let offer = Op::Offer(Box::new(pair.lease.grant()), TTL);
    let _offered = pair.rig.release(1, Some(offer));
    assert!(is_pending(&pair.waiter));

    let mut pair = Pair::new();
    pair.rig.command(Command::Shutdown(TTL));
    pair.rig.command(Command::End(1, None));
    failure(&mut pair.waiter, ErrorKind::Closed);
    assert_eq!(pair.rig.claim_ops(), [RELEASE]);
}

#[test]
fn a_turn_whose_caller_has_gone_passes_on() {
    let mut pair = Pair::new();
    let mut third = pair.rig.ask(3, with_turns(3), Wait::Forever);
    pair.waiter.close();

    pair.rig.command(Command::End(1, None));
    assert!(pair.rig.engine.has(2));
    pair.rig.command(Command::End(2, None));

    assert_eq!(lease_of(&mut third).token, TOKEN + 2);
}

#[test]
fn the_half_lease_is_that_of_the_turn_that_would_start() {
    let (mut brief, mut long) = (with_turns(3), with_turns(3));
    brief.limits_mut().grace = Some(ms(0));
    long.limits_mut().grace = Some(TTL / 3);
    for (holder, waiter, passes) in [(&brief, &long, false), (&long, &brief, true)] {
        let mut pair = Pair::of(holder.clone(), waiter.clone(), Wait::Forever);
        pair.rig.now = pair.rig.now + ms(4000);

        assert_eq!(pair.passes(), passes);
    }
}

#[test]
fn a_grant_does_not_pass_while_news_of_a_reconnect_is_on_its_way_to_it() {
    let mut rig = Rig::new();
    let crowd = |rig: &mut Rig, from: Id| {
        Vec::from_iter((from..from + 300).map(|id| rig.ask(id, mutex("other"), Wait::No)))
    };
    let _before = crowd(&mut rig, 100);
    let [_holder, waiter] = [1, 2].map(|id| rig.ask(id, with_turns(3), Wait::Forever));
    rig.reply(1, Response::GrantedTurns { token: TOKEN });
    let _after = crowd(&mut rig, 400);
    rig.hear(0, Event::Disconnected);
    assert!(!rig.engine.broadcasts.is_idle());

    rig.command(Command::End(1, None));

    assert!(is_pending(&waiter));
}
