//! What a waiter makes of messages, and how it gets by without them.

use std::time::Duration;

use super::rig::{Answer, DEADLINE, Rig, TTL, is_pending, ms, mutex};
use crate::engine::{Acquisition, Command, LockOptions, Wait};
use crate::protocol::{ClaimKind, Event};

const TICKET: u64 = 1;

/// In line with [`TICKET`], and with a request out.
fn asking_again() -> (Rig, Answer<Acquisition>) {
    let mut rig = Rig::new();
    let answer = rig.ask(1, mutex("job"), Wait::Forever);
    rig.queue(1);
    rig.hear(0, Event::Failover);
    (rig, answer)
}

fn redisson() -> LockOptions {
    let mut options = mutex("job");
    options.lock.kind = ClaimKind::Redisson;
    options
}

#[test]
fn a_hand_off_counts_from_the_last_request_that_kept_the_place() {
    let mut rig = Rig::new();
    let mut answer = rig.ask(1, mutex("job"), Wait::Forever);
    rig.queue(1);
    rig.pass(ms(1000));

    rig.tell(1, Some(TICKET));

    let lease = answer.try_recv().unwrap().unwrap().granted().unwrap();
    let left = lease.update(rig.now, |it| it.remaining(rig.now));
    assert_eq!(left, DEADLINE - ms(1000));
    assert_eq!(rig.time_until_sent(), TTL / 3 - ms(1000));
}

#[test]
fn a_hand_off_is_only_a_reason_to_ask_where_replicas_must_confirm() {
    let mut rig = Rig::with(|it| it.trusts_handoffs = false);
    let answer = rig.ask(1, mutex("job"), Wait::Forever);
    rig.queue(1);

    rig.tell(1, Some(TICKET));

    assert!(is_pending(&answer));
    assert_eq!(rig.senders(), [1, 1]);
}

#[test]
fn a_message_that_overtakes_a_reply_counts_only_for_the_ticket_of_that_reply() {
    for (ticket, counts) in [(TICKET, true), (TICKET + 1, false)] {
        let (mut rig, mut answer) = asking_again();
        rig.tell(1, Some(ticket));
        assert!(is_pending(&answer));

        rig.queue(1);

        let is_granted = answer.try_recv().map(|it| it.unwrap().granted().is_some());
        assert_eq!(is_granted.ok(), counts.then_some(true));
    }
}

/// The server has lost the hand-off in between, in a failover or a restart.
#[test]
fn a_message_from_before_a_request_does_not_overrule_its_reply() {
    let (mut rig, answer) = asking_again();
    rig.tell(1, Some(TICKET));
    rig.lose(1);

    rig.queue(1);

    assert!(is_pending(&answer));
}

/// The lost request may have found the grant expired, and made a new entry.
#[test]
fn a_message_after_a_request_of_unknown_outcome_is_no_grant() {
    let (mut rig, answer) = asking_again();
    // The second retry pauses, so no request is out.
    rig.lose(1);
    rig.lose(1);

    rig.tell(1, Some(TICKET));

    assert!(is_pending(&answer));
}

#[test]
fn a_hint_that_comes_while_a_request_is_out_is_followed_up_once() {
    let (mut rig, _answer) = asking_again();
    rig.tell(1, None);
    rig.tell(1, None);
    rig.sent.clear();

    rig.queue(1);
    assert_eq!(rig.senders(), [1]);
    rig.queue(1);

    assert_eq!(rig.time_until_sent(), TTL / 3);
}

#[test]
fn a_hint_does_not_hasten_the_retries_of_a_waiter_that_has_no_place() {
    let (mut rig, _answer) = asking_again();
    rig.lose(1);
    rig.lose(1);
    rig.sent.clear();

    rig.tell(1, None);

    assert!(rig.senders().is_empty());
}

#[test]
fn a_waiter_polls_by_its_place_only_if_no_message_can_reach_it() {
    let pause = |options, listens, is_subscribed: bool, check_in| {
        let mut rig = Rig::new();
        rig.hear(0, Event::Listening(listens));
        let _answer = rig.ask(1, options, Wait::Forever);
        let channel = "redisson_lock__channel:{job}".into();
        rig.outbox.channels.insert(channel, is_subscribed);
        rig.queue_at(1, TICKET, 2, check_in);
        rig.time_until_sent()
    };

    assert_eq!(pause(mutex("job"), true, false, TTL), TTL / 3);
    assert_eq!(pause(mutex("job"), true, false, ms(70)), ms(70));
    assert_eq!(pause(mutex("job"), false, false, TTL), ms(50));
    assert_eq!(pause(redisson(), true, true, TTL), ms(2000));
    assert_eq!(pause(redisson(), true, false, TTL), ms(50));
    assert_eq!(pause(redisson(), false, true, TTL), ms(50));
}

#[test]
fn a_waiter_asks_again_when_its_inbox_comes_or_goes() {
    let mut rig = Rig::new();
    let _answer = rig.ask(1, mutex("job"), Wait::Forever);
    rig.queue(1);
    rig.sent.clear();

    rig.hear(0, Event::Listening(true));
    assert!(rig.senders().is_empty());
    rig.hear(0, Event::Listening(false));
    assert_eq!(rig.senders(), [1]);
}

#[test]
fn a_release_by_java_wakes_the_first_in_line_and_the_last_to_leave_unsubscribes() {
    let mut rig = Rig::new();
    let _answers = [1, 2].map(|id| rig.ask(id, redisson(), Wait::Forever));
    [1, 2].into_iter().for_each(|id| rig.queue(id));
    let channel = rig.outbox.channels.keys().next().unwrap().clone();
    let announce = |rig: &mut Rig| {
        rig.sent.clear();
        rig.hear(0, Event::Published(channel.clone()));
        rig.senders()
    };

    assert_eq!(announce(&mut rig), [1]);
    // It had lost its place.
    rig.queue_at(1, 3, 2, TTL);
    assert_eq!(announce(&mut rig), [2]);

    rig.grant(2);
    assert_eq!(rig.outbox.channels.len(), 1);
    rig.command(Command::End(1, None));
    rig.pass(Duration::ZERO);
    assert!(rig.outbox.channels.is_empty());
}
