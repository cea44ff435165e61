//! A guarded call whose process is paused while its try is in doubt.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::harness::{self, TestOutbox};
use crate::engine::{Command, Deadline, GuardedCall, LeaseState, LockOptions};
use crate::error::{Error, ErrorKind};
use crate::protocol::tests::keyspace;
use crate::protocol::{ClaimKind, Event, Lock, Op, Outcome, Receipt, Response};
use crate::time::Time;

const TIMEOUT: Duration = Duration::from_secs(2);

/// Loses the first try's reply, and hears after `pause` that it has no receipt. Gives how many
/// tries went out, and the kind of the error if the call has ended.
fn hears_of_no_receipt_after(pause: Duration) -> (usize, Option<ErrorKind>) {
    let (mut engine, mut outbox) = (harness::engine(TIMEOUT, None, 1, 0), TestOutbox::default());
    let options = LockOptions::new(Lock {
        key: keyspace("").key("job"),
        kind: ClaimKind::Mutex,
        ttl: Duration::from_secs(600),
    });
    let deadline = Deadline::new(&options, Time::ZERO, Time::NEVER);
    let lease = Arc::new(LeaseState::new(1, &options, 7, deadline));
    let (answer_to, mut answer) = oneshot::channel();
    let call = GuardedCall::new(2, lease, Arc::default(), answer_to);
    engine.on_command(Time::ZERO, Command::Guarded(Box::new(call)), &mut outbox);

    let lost = Outcome::failed(Error::unavailable("the connection closed"), true);
    let (reply, sent) = (Response::Guarded(Box::new(Receipt::Void)), Time::ZERO);
    for (now, outcome) in [
        (sent, lost),
        (sent + pause, Outcome::Answered { reply, sent }),
    ] {
        outbox.out.clear();
        engine.on_event(now, 0, Event::Outcome(2, outcome), &mut outbox);
    }
    let tries = (outbox.fresh.iter()).filter(|(_, it)| matches!(it.op, Op::GuardedRun(..)));
    let error = answer.try_recv().ok().map(|it| it.unwrap_err().kind());
    (tries.count(), error)
}

#[test]
fn a_missing_receipt_proves_nothing_once_it_may_have_expired() {
    let unknown = Some(ErrorKind::OutcomeUnknown);
    assert_eq!(hears_of_no_receipt_after(TIMEOUT / 2), (2, None));
    assert_eq!(
        hears_of_no_receipt_after(TIMEOUT),
        (1, Some(ErrorKind::Unavailable))
    );
    assert_eq!(hears_of_no_receipt_after(TIMEOUT * 2), (1, unknown));
}
