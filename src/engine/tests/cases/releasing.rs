//! What a release answers, and for how long it is tried.

use std::time::Duration;

use super::rig::{Answer, DEADLINE, Rig, TIMEOUT, TTL, error, failure, is_pending, ms, mutex};
use crate::engine::Command;
use crate::error::ErrorKind::{PermissionDenied, Refused, Unavailable};
use crate::error::LossReason::{self, Expired, Vanished};
use crate::protocol::{ClaimOp, NewEntry, Op, Response};

const RELEASE: ClaimOp = ClaimOp::Release { token: Some(1) };

fn releasing(writes: bool) -> (Rig, Answer<()>) {
    let mut rig = Rig::new();
    rig.hold(1, mutex("job"));
    let write = Op::CacheStore(mutex("job").lock, 1, NewEntry::default());
    let answer = rig.release(1, writes.then_some(write));
    assert_eq!(matches!(rig.requests()[0].op, Op::CacheStore(..)), writes);
    assert_eq!(rig.reports(), ["Some(1) ended: Released"]);
    (rig, answer)
}

fn loss(answer: &mut Answer<()>) -> Option<LossReason> {
    let error = answer.try_recv().unwrap().err()?;
    Some(error.loss_reason().unwrap())
}

#[test]
fn a_missing_key_is_a_loss_unless_an_earlier_try_within_the_lease_may_have_removed_it() {
    let (early, late) = (DEADLINE - ms(1), DEADLINE);
    for (writes, earlier_try_ran, delay, expected) in [
        (false, None, early, Some(Vanished)),
        (false, None, late, Some(Expired)),
        (false, Some(false), early, Some(Vanished)),
        (false, Some(true), early, None),
        (false, Some(true), late, Some(Expired)),
        (true, Some(true), early, Some(Vanished)),
    ] {
        let (mut rig, mut answer) = releasing(writes);
        if let Some(may_have_run) = earlier_try_ran {
            rig.fail(1, error(Unavailable), may_have_run);
        }
        // The client is paused, so its caller is still waiting.
        rig.now = rig.now + delay;

        rig.reply(1, Response::Found(false));

        assert_eq!(loss(&mut answer), expected);
        assert_eq!(rig.reports(), ["Some(1) released"]);
        assert!(!rig.engine.has(1));
    }
}

#[test]
fn a_renewal_that_finds_the_key_gone_decides_the_release_behind_it() {
    let mut rig = Rig::new();
    rig.hold(1, mutex("job"));
    rig.tell(1, None);
    rig.sent.clear();
    let mut answer = rig.release(1, None);
    assert_eq!(rig.claim_ops(), []);

    rig.reply(1, Response::Found(false));

    assert_eq!(loss(&mut answer), Some(Vanished));
    assert_eq!(rig.claim_ops(), [RELEASE]);
}

#[test]
fn the_caller_waits_for_the_request_timeout_and_the_release_is_tried_for_a_ttl() {
    let (mut rig, mut answer) = releasing(false);
    rig.is_dialling = true;
    rig.lose(1);

    assert_eq!(rig.time_until_answered(&answer), TIMEOUT);
    assert!(failure(&mut answer, Unavailable).contains("outcome of the release is unknown"));

    assert_eq!(rig.time_until(|rig| !rig.engine.has(1)), TTL - TIMEOUT);
    assert_eq!(rig.reports(), ["release of 1 failed"]);
    assert!(rig.outbox.fresh.is_empty());
}

#[test]
fn a_request_that_is_out_is_waited_for_until_the_client_closes() {
    let (mut rig, _answer) = releasing(false);
    rig.pass(TTL * 10);
    assert!(rig.engine.has(1));

    rig.command(Command::Shutdown(TTL));

    assert!(!rig.engine.has(1));
}

#[test]
fn a_shutdown_gives_a_release_the_request_timeout() {
    let (mut rig, _answer) = releasing(false);

    rig.command(Command::Shutdown(TTL));

    assert_eq!(rig.time_until(|rig| !rig.engine.has(1)), TIMEOUT);
}

#[test]
fn only_a_plain_release_that_is_refused_is_tried_again_after_its_caller_has_heard() {
    for (kind, writes, goes_on) in [
        (Refused, false, true),
        (Refused, true, false),
        (PermissionDenied, false, false),
    ] {
        let (mut rig, mut answer) = releasing(writes);

        rig.fail(1, error(kind), false);

        failure(&mut answer, kind);
        assert_eq!(rig.engine.has(1), goes_on);
    }
}

#[test]
fn a_write_that_is_lost_is_sent_again() {
    let (mut rig, answer) = releasing(true);

    rig.lose(1);

    assert!(is_pending(&answer));
    assert!(matches!(rig.requests()[0].op, Op::CacheStore(..)));
}

#[test]
fn within_its_min_hold_a_key_is_left_to_run_out() {
    let linger = |ms| ClaimOp::Linger { token: 1, ms };
    for (held, expected) in [
        (Duration::ZERO, linger(501)),
        (ms(499), linger(2)),
        (ms(500), RELEASE),
    ] {
        let (mut rig, mut options) = (Rig::new(), mutex("job"));
        options.limits_mut().min_hold = ms(500);
        let lease = rig.hold(1, options.clone());
        lease.start_min_hold(&options, rig.now);
        rig.pass(held);

        rig.command(Command::End(1, None));

        assert_eq!(rig.claim_ops(), [expected]);
    }
}
