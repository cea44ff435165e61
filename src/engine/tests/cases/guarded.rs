//! What a guarded call says of commands whose try is in doubt.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::rig::{Answer, Rig, TIMEOUT, TTL, error, failure, is_pending, ms, mutex};
use crate::engine::{Command, LeaseState, NewGuarded};
use crate::error::ErrorKind::{Lost, NotReplicated, OutcomeUnknown, Refused, Unavailable};
use crate::error::LossReason::Vanished;
use crate::protocol::{Id, Op, Receipt, Response};
use crate::reply::Reply;

const CALL: Id = 2;

struct Call {
    rig: Rig,
    lease: Arc<LeaseState>,
    answer: Answer<Vec<Reply>>,
}

impl Call {
    fn new() -> Self {
        Self::made(Duration::ZERO, false)
    }

    fn made(ago: Duration, is_dialling: bool) -> Self {
        let (mut rig, mut options) = (Rig::new(), mutex("job"));
        options.lock.ttl = TTL * 100;
        let (lease, (answer_to, answer)) = (rig.hold(1, options), oneshot::channel());
        let command = Command::Guarded(Box::new(NewGuarded {
            id: CALL,
            lease: lease.clone(),
            commands: Arc::default(),
            answer_to,
        }));
        assert_eq!(command.is_given_up(ago, TIMEOUT), ago >= TIMEOUT);
        rig.is_dialling = is_dialling;
        rig.command_made(ago, command);
        Self { rig, lease, answer }
    }

    fn hears(&mut self, receipt: Receipt) {
        self.rig.reply(CALL, Response::Guarded(Box::new(receipt)));
    }

    /// What it has sent since this was last asked, each with the number of its try.
    fn sent(&mut self) -> Vec<(&'static str, u32)> {
        let requests = self.rig.requests().into_iter();
        Vec::from_iter(requests.map(|request| match request.op {
            Op::GuardedRun(_, it) => ("run", it.number),
            Op::GuardedResolve(_, it) => ("resolve", it.number),
            Op::GuardedForget(_, it) => ("forget", it.number),
            op => panic!("{op:?} has been sent"),
        }))
    }
}

#[test]
fn a_missing_receipt_proves_nothing_once_it_may_have_expired() {
    // A receipt is kept for 2 s longer than the timeout, less the drift.
    for (pause, tries, expected) in [
        (TIMEOUT / 2, 2, None),
        (TIMEOUT, 1, Some(Unavailable)),
        (ms(4947), 1, Some(Unavailable)),
        (ms(4948), 1, Some(OutcomeUnknown)),
    ] {
        let mut call = Call::new();
        call.rig.lose(CALL);
        call.rig.now = call.rig.now + pause;

        call.hears(Receipt::Void);

        let runs = call.sent().into_iter().filter(|it| it.0 == "run");
        let kind = call.answer.try_recv().map(|it| it.unwrap_err().kind());
        assert_eq!((runs.count(), kind.ok()), (tries, expected));
    }
}

#[test]
fn a_try_that_is_void_five_times_is_given_up() {
    let mut call = Call::new();

    for number in 1..=5 {
        call.rig.lose(CALL);
        assert_eq!(call.sent(), [("run", number), ("resolve", number)]);
        call.hears(Receipt::Void);
    }

    assert!(failure(&mut call.answer, Unavailable).starts_with("the commands did not run"));
}

#[test]
fn a_try_that_is_turned_down_unrun_needs_no_resolving() {
    let mut call = Call::new();

    call.rig.fail(CALL, error(Unavailable), false);
    assert_eq!(call.sent(), [("run", 1), ("run", 2)]);
    call.rig.fail(CALL, error(Refused), false);

    failure(&mut call.answer, Refused);
}

#[test]
fn no_failure_to_resolve_a_try_clears_the_doubt() {
    let mut call = Call::new();
    call.rig.lose(CALL);
    call.rig.is_dialling = true;

    call.rig.fail(CALL, error(Refused), false);

    assert_eq!(call.rig.time_until_answered(&call.answer), TIMEOUT);
    failure(&mut call.answer, OutcomeUnknown);
}

#[test]
fn at_the_timeout_the_outcome_is_unknown_only_if_a_try_has_left() {
    for (ago, is_dialling, kind, cause) in [
        (ms(1), false, OutcomeUnknown, "did not answer"),
        (ms(1), true, Unavailable, "did not run: the server did not"),
        (TIMEOUT, false, Unavailable, "did not run: the call's time"),
    ] {
        let mut call = Call::made(ago, is_dialling);

        assert_eq!(call.rig.time_until_answered(&call.answer), TIMEOUT - ago);

        assert!(failure(&mut call.answer, kind).contains(cause));
    }
}

#[test]
fn commands_that_no_replica_confirms_are_said_to_have_run() {
    let mut call = Call::new();

    call.rig.fail(CALL, error(NotReplicated), true);
    call.rig.time_until_answered(&call.answer);

    assert!(failure(&mut call.answer, NotReplicated).contains("ran on the primary"));
}

#[test]
fn no_new_try_is_made_for_a_caller_or_a_lease_that_is_gone() {
    for is_lost in [false, true] {
        let mut call = Call::new();
        call.rig.lose(CALL);
        call.sent();
        match is_lost {
            true => _ = (call.lease).update(call.rig.now, |it| it.lose(call.rig.now, Vanished)),
            false => call.answer.close(),
        }

        call.hears(Receipt::Void);

        assert_eq!(call.sent(), []);
        assert!(!call.rig.engine.has(CALL));
    }
}

#[test]
fn a_refusal_ends_the_lease_at_once() {
    let mut call = Call::new();

    call.hears(Receipt::Refused);

    failure(&mut call.answer, Lost);
    assert_eq!(call.rig.reports(), ["Some(1) ended: Vanished"]);
}

#[test]
fn large_replies_are_freed_by_one_request_that_nothing_waits_long_for() {
    let answered_with = |bytes| {
        let mut call = Call::new();
        call.sent();
        call.rig.pass(ms(100));
        call.hears(Receipt::Ran(vec![Reply::Bytes(vec![0; bytes])], None));
        assert!(!is_pending(&call.answer));
        call
    };
    // A reply counts for 8 bytes more than it has.
    assert_eq!(answered_with(1016).sent(), []);

    let mut call = answered_with(1017);
    assert_eq!(call.sent(), [("forget", 1)]);
    call.rig.tell(CALL, None);
    assert_eq!(call.rig.time_until(|rig| !rig.engine.has(CALL)), TIMEOUT);

    let endings: [fn(&mut Rig); 2] = [
        |rig| rig.lose(CALL),
        |rig| rig.command(Command::Shutdown(TTL)),
    ];
    for end in endings {
        let mut call = answered_with(1017);
        end(&mut call.rig);
        assert!(!call.rig.engine.has(CALL));
    }
}
