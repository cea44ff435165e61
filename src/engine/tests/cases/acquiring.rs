//! When a wait ends, with which answer, and what it leaves to clean up.

use std::time::Duration;

use super::rig::{Rig, TIMEOUT, TTL, error, failure, is_pending, ms, mutex};
use crate::engine::{Acquisition, Command, Wait};
use crate::error::ErrorKind::{Closed, Conflict, NotReplicated, Unavailable};
use crate::protocol::{ClaimOp, Response};

const LEAVE: ClaimOp = ClaimOp::Release { token: None };

#[test]
fn with_no_answer_each_call_fails_at_its_own_limit() {
    for (wait, queues, limit) in [
        (Wait::No, false, TIMEOUT),
        (Wait::For(Duration::ZERO), false, TIMEOUT),
        (Wait::For(ms(500)), true, ms(500)),
        (Wait::For(TTL * 2), true, TTL * 2),
        (Wait::Forever, true, TTL),
    ] {
        let mut rig = Rig::new();
        let mut answer = rig.ask(1, mutex("job"), wait);
        assert_eq!(rig.claim_ops(), [ClaimOp::Acquire { wait: queues }]);

        assert_eq!(rig.time_until_answered(&answer), limit);

        assert!(failure(&mut answer, Unavailable).ends_with(&format!("within {limit:?}")));
        assert_eq!(rig.reports(), [format!("Unavailable after {limit:?}")]);
    }
}

#[test]
fn a_wait_ends_as_busy_unless_the_server_has_been_silent_for_a_ttl() {
    let silent_from = TTL / 3;
    for (limit, is_busy) in [
        (silent_from + TTL - ms(1), true),
        (silent_from + TTL, false),
    ] {
        let mut rig = Rig::new();
        let mut answer = rig.ask(1, mutex("job"), Wait::For(limit));
        rig.queue(1);

        assert_eq!(rig.time_until_answered(&answer), limit);

        let answer = answer.try_recv().unwrap();
        assert_eq!(matches!(answer, Ok(Acquisition::Busy)), is_busy);
    }
}

#[test]
fn a_call_whose_time_is_up_before_it_starts_sends_nothing() {
    let mut rig = Rig::new();
    let (command, mut answer) = rig.claim(1, mutex("job"), Wait::No);
    assert_eq!(command.key().unwrap().name(), "job");
    assert!(!command.is_given_up(TIMEOUT - ms(1), TIMEOUT));
    assert!(command.is_given_up(TIMEOUT, TIMEOUT));

    rig.command_made(TIMEOUT, command);

    assert!(failure(&mut answer, Unavailable).contains("before the client could start"));
    assert!(rig.senders().is_empty());
}

#[test]
fn a_call_that_is_dropped_before_it_starts_sends_nothing() {
    let mut rig = Rig::new();
    let (command, _) = rig.claim(1, mutex("job"), Wait::Forever);
    assert!(command.is_given_up(Duration::ZERO, TIMEOUT));

    rig.command_made(ms(5), command);

    assert!(rig.senders().is_empty());
    assert_eq!(rig.reports(), ["Closed after 5ms"]);
}

#[test]
fn a_client_that_is_closing_takes_no_new_claim() {
    let mut rig = Rig::new();
    rig.command(Command::Shutdown(TTL));

    let mut answer = rig.ask(1, mutex("job"), Wait::No);

    failure(&mut answer, Closed);
    assert!(rig.senders().is_empty());
}

#[test]
fn the_first_retry_goes_at_once_and_later_ones_pause_until_there_is_a_reply() {
    let mut rig = Rig::new();
    let _answer = rig.ask(1, mutex("job"), Wait::Forever);
    for _ in 0..2 {
        let first = rig.requests().remove(0);
        assert_eq!((first.is_retry, first.timeout), (false, TIMEOUT / 3));

        rig.lose(1);
        assert!(rig.requests()[0].is_retry);
        rig.lose(1);
        assert_eq!(rig.time_until_sent(), TIMEOUT / 24);

        rig.queue(1);
        rig.time_until_sent();
    }
}

#[test]
fn a_short_ttl_leaves_time_for_several_attempts() {
    let (mut rig, mut options) = (Rig::new(), mutex("job"));
    options.lock.ttl = ms(600);

    let _answer = rig.ask(1, options, Wait::No);

    assert_eq!(rig.requests()[0].timeout, ms(100));
}

#[test]
fn a_waiter_is_reported_once() {
    let mut rig = Rig::new();
    let _answer = rig.ask(1, mutex("job"), Wait::Forever);
    for position in [2, 1] {
        rig.queue_at(1, 1, position, ms(100));
        rig.time_until_sent();
    }

    rig.grant(1);

    assert_eq!(
        rig.reports(),
        ["waiting at Some(2)", "answered after 200ms"]
    );
}

#[test]
fn a_try_that_the_server_cannot_decide_asks_again_until_its_time_is_up() {
    let mut rig = Rig::new();
    let mut answer = rig.ask(1, mutex("job"), Wait::No);

    rig.reply(1, Response::Undecided);

    assert_eq!(rig.senders(), [1, 1]);
    assert_eq!(rig.time_until_answered(&answer), TIMEOUT);
    assert!(failure(&mut answer, Unavailable).contains("expired holders"));
}

#[test]
fn a_grant_with_little_time_left_is_renewed_before_the_caller_sees_it() {
    // Half of the TTL less the grace must be left, and after a renewal an eighth.
    for (delays, is_shown) in [
        (&[3958][..], true),
        (&[3959], false),
        (&[3959, 6995], true),
        (&[3959, 6996], false),
    ] {
        let mut rig = Rig::new();
        let mut answer = rig.ask(1, mutex("job"), Wait::For(TTL * 2));

        for &delay in delays {
            rig.pass(ms(delay));
            rig.grant(1);
        }

        assert_eq!(!is_pending(&answer), is_shown, "{delays:?}");
        if !is_shown {
            rig.time_until_answered(&answer);
            assert!(failure(&mut answer, Unavailable).contains("too slowly"));
        }
    }
}

#[test]
fn a_lasting_error_ends_the_wait_and_is_cleaned_up_after_if_anything_may_have_run() {
    for runs in [[false, false], [true, false], [false, true], [true, true]] {
        let mut rig = Rig::new();
        let mut answer = rig.ask(1, mutex("job"), Wait::Forever);
        rig.fail(1, error(Unavailable), runs[0]);
        rig.sent.clear();

        rig.fail(1, error(Conflict), runs[1]);

        failure(&mut answer, Conflict);
        assert_eq!(rig.claim_ops() == [LEAVE], runs.contains(&true));
    }
}

#[test]
fn a_dropped_try_is_released_only_if_its_request_took_something() {
    type Ending = fn(&mut Rig);
    let endings: [(Ending, bool); 4] = [
        (|rig| rig.reply(1, Response::Busy), false),
        (|rig| rig.fail(1, error(Unavailable), false), false),
        (|rig| rig.lose(1), true),
        (|rig| rig.grant(1), true),
    ];
    for (end, is_released) in endings {
        let mut rig = Rig::new();
        let _answer = rig.ask(1, mutex("job"), Wait::No);
        rig.command(Command::End(1, None));
        rig.sent.clear();

        end(&mut rig);

        assert_eq!(rig.claim_ops() == [LEAVE], is_released);
        assert_eq!(rig.engine.has(1), is_released);
    }
}

#[test]
fn a_grant_that_no_replica_confirms_is_undone_before_the_caller_hears_of_it() {
    for (wait, limit) in [(Wait::Forever, TIMEOUT), (Wait::For(ms(500)), ms(500))] {
        for is_undone in [true, false] {
            let mut rig = Rig::new();
            let mut answer = rig.ask(1, mutex("job"), wait);
            rig.sent.clear();

            rig.fail(1, error(NotReplicated), true);

            assert!(is_pending(&answer));
            assert_eq!(rig.claim_ops(), [LEAVE]);
            match is_undone {
                true => rig.reply(1, Response::Found(true)),
                false => assert_eq!(rig.time_until_answered(&answer), limit),
            }
            failure(&mut answer, NotReplicated);
        }
    }
}
