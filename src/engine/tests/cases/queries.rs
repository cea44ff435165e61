//! Requests that belong to no claim.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::rig::{Rig, TIMEOUT, TTL, error, failure, is_pending, ms};
use crate::engine::Command;
use crate::error::ErrorKind::{Closed, Conflict, Unavailable};
use crate::protocol::tests::keyspace;
use crate::protocol::{NewEntry, Op, Response};

/// An insert, or else an invalidation.
fn put(is_insert: bool) -> Op {
    let entry = NewEntry {
        value: is_insert.then(|| Arc::from(&b"1"[..])),
        ..NewEntry::default()
    };
    Op::CachePut(keyspace("").entry("users", "7"), entry)
}

#[test]
fn only_a_request_that_may_have_been_cut_short_is_sent_again() {
    for (kind, may_have_run, is_retried) in [
        (Unavailable, true, true),
        (Unavailable, false, false),
        (Conflict, true, false),
    ] {
        let mut rig = Rig::new();
        let mut answer = rig.query(1, Op::Ping);

        rig.fail(1, error(kind), may_have_run);

        assert_eq!(rig.senders().len(), 1 + usize::from(is_retried));
        let limit = TIMEOUT * is_retried.into();
        assert_eq!(rig.time_until_answered(&answer), limit);
        assert_eq!(failure(&mut answer, kind), error(kind).cause_text());
    }
}

#[test]
fn the_timeout_counts_from_the_call() {
    for (waited, cause) in [(ms(1), "did not answer"), (TIMEOUT, "before the client")] {
        let (mut rig, (answer_to, mut answer)) = (Rig::new(), oneshot::channel());
        let command = Command::Query(1, Box::new(Op::Ping), answer_to);
        assert_eq!(command.is_given_up(waited, TIMEOUT), waited == TIMEOUT);

        rig.command_made(waited, command);

        assert_eq!(rig.time_until_answered(&answer), TIMEOUT - waited);
        assert!(failure(&mut answer, Unavailable).contains(cause));
    }
}

#[test]
fn a_write_goes_out_although_its_caller_has_gone_and_a_read_does_not() {
    for (op, matters) in [(put(false), true), (Op::Ping, false)] {
        let mut rig = Rig::new();
        let command = Command::Query(1, Box::new(op), oneshot::channel().0);
        assert_eq!(command.is_given_up(Duration::ZERO, TIMEOUT), !matters);

        rig.command(command);

        assert_eq!(rig.senders().len(), usize::from(matters));
    }
}

#[test]
fn a_shutdown_waits_for_writes_and_for_reads_that_are_still_wanted() {
    let mut rig = Rig::new();
    let wanted = rig.query(1, Op::Ping);
    drop([rig.query(2, Op::Ping), rig.query(3, put(false))]);

    rig.command(Command::Shutdown(TTL));

    assert_eq!([1, 2, 3].map(|id| rig.engine.has(id)), [true, false, true]);
    assert!(is_pending(&wanted));
    failure(&mut rig.query(4, Op::Ping), Closed);
}

#[test]
fn the_retry_of_an_insert_that_has_been_invalidated_since_removes_the_entry() {
    let retry_inserts = |rig: &mut Rig, id| {
        rig.sent.clear();
        rig.lose(id);
        matches!(&rig.requests()[0].op, Op::CachePut(_, entry) if entry.value.is_some())
    };
    let mut rig = Rig::new();
    let _answers = [(1, true), (2, true), (3, false), (4, true)]
        .map(|(id, is_insert)| rig.query(id, put(is_insert)));
    rig.reply(1, Response::Found(true));

    assert!(!retry_inserts(&mut rig, 2));
    assert!(retry_inserts(&mut rig, 4));

    (2..=4).for_each(|id| rig.reply(id, Response::Found(true)));
    assert!(rig.engine.client.inserts.is_empty());
}
