//! Crowds of claims in one client: their order, and the bounds on what one call does for them.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::rig::{Answer, BUDGET, Rig, TTL, error, failure, is_pending, ms, mutex};
use crate::engine::{Acquisition, Command, Wait};
use crate::error::ErrorKind;
use crate::protocol::{ClaimOp, Event, Id, Op, Response};

const LIMIT: usize = 3;

struct Crowd {
    rig: Rig,
    answers: Vec<Answer<Acquisition>>,
}

impl Crowd {
    fn new() -> Self {
        Self {
            rig: Rig::with(|it| (it.request_timeout, it.max_waiters) = (TTL, LIMIT)),
            answers: Vec::new(),
        }
    }

    fn ask(&mut self, ids: RangeInclusive<Id>, name: &str, wait: Wait) {
        let options = mutex(name);
        let answers = ids.map(|id| self.rig.ask(id, options.clone(), wait));
        self.answers.extend(answers);
    }

    /// Lets the time pass, and says who has sent something.
    fn after(&mut self, time: Duration) -> Vec<Id> {
        self.rig.pass(time);
        self.rig.senders()
    }

    /// Takes the answers that have come: whether each is a grant, or the kind of its error.
    fn answered(&mut self) -> Vec<Result<bool, ErrorKind>> {
        let answers = self.answers.iter_mut().filter_map(|it| it.try_recv().ok());
        answers
            .map(|it| it.map(|it| it.granted().is_some()).map_err(|e| e.kind()))
            .collect()
    }
}

#[test]
fn waiters_beyond_the_limit_go_to_the_server_in_the_order_of_their_arrival() {
    let mut crowd = Crowd::new();
    crowd.ask(1..=7, "job", Wait::Forever);
    crowd.ask(8..=8, "job", Wait::No);
    crowd.ask(9..=9, "other", Wait::Forever);
    assert_eq!(crowd.rig.senders(), [1, 2, 3, 8, 9]);

    crowd.rig.grant(1);
    assert_eq!(crowd.rig.senders(), [4]);

    crowd.rig.command(Command::End(5, None));
    crowd.rig.queue(2);
    crowd.rig.command(Command::End(2, None));
    assert_eq!(
        crowd.rig.senders(),
        [2],
        "its place is not free until it has left the queue"
    );
    crowd.rig.reply(2, Response::Found(false));
    assert_eq!(crowd.rig.senders(), [6]);
}

#[test]
fn waiters_beyond_the_limit_time_out_as_busy_only_if_the_server_answers_the_front() {
    for (is_answered, expected) in [(true, Ok(false)), (false, Err(ErrorKind::Unavailable))] {
        let mut crowd = Crowd::new();
        crowd.ask(1..=3, "job", Wait::Forever);
        crowd.ask(4..=9, "job", Wait::For(TTL / 9));
        if is_answered {
            crowd.rig.queue(1);
        }

        assert_eq!(crowd.after(TTL / 9), [1, 2, 3]);

        assert_eq!(crowd.answered(), [expected; 6]);
    }
}

#[test]
fn waiters_behind_unanswered_releases_notice_an_outage_that_follows_an_answer() {
    for (wait, limit) in [(Wait::For(TTL / 9), TTL / 9), (Wait::Forever, TTL)] {
        let mut crowd = Crowd::new();
        crowd.ask(1..=1, "job", Wait::No);
        crowd.rig.grant(1);
        crowd.ask(2..=4, "job", Wait::Forever);
        (1..=4).for_each(|id| crowd.rig.command(Command::End(id, None)));
        crowd.rig.reply(1, Response::Found(true));
        crowd.answered();

        crowd.ask(5..=5, "job", wait);
        crowd.after(limit);

        assert_eq!(crowd.answered(), [Err(ErrorKind::Unavailable)]);
    }
}

#[test]
fn an_outage_fails_the_whole_line_after_one_ttl_even_behind_more_patient_waiters() {
    let mut crowd = Crowd::new();
    crowd.ask(1..=3, "job", Wait::For(TTL * 100));
    crowd.ask(4..=9, "job", Wait::Forever);
    for _ in 0..9 {
        (1..=3).for_each(|id| crowd.rig.queue(id));
        assert_eq!(crowd.after(TTL / 3).last(), Some(&3));
    }

    crowd.after(TTL - Duration::from_millis(1));
    assert_eq!(crowd.answered(), []);
    crowd.after(Duration::from_millis(1));

    assert_eq!(crowd.answered(), [Err(ErrorKind::Unavailable); 6]);
}

#[test]
fn a_renewal_does_not_wait_for_a_crowd_that_timed_out_before_it() {
    let mut crowd = Crowd::new();
    crowd.ask(1..=1, "held", Wait::For(TTL / 4));
    crowd.rig.grant(1);
    crowd.ask(2..=5000, "job", Wait::For(TTL / 9));
    crowd.rig.senders();
    crowd.answered();

    crowd.rig.now = crowd.rig.now + TTL / 3;
    crowd.rig.turn();

    let first = &crowd.rig.sent[0].1;
    assert!(matches!(
        first.op,
        Op::Claim(_, ClaimOp::Renew { token: 1 })
    ));
    assert_eq!(crowd.answered().len(), BUDGET);
}

#[test]
fn the_claims_behind_a_release_start_a_few_at_a_time() {
    let mut crowd = Crowd::new();
    crowd.ask(1..=1, "job", Wait::No);
    crowd.rig.grant(1);
    crowd.rig.command(Command::End(1, None));
    crowd.ask(2..=5000, "job", Wait::No);
    assert_eq!(crowd.rig.senders(), [1, 1]);

    crowd.rig.reply(1, Response::Found(true));
    crowd.rig.turn();

    assert_eq!(crowd.rig.sent.len(), BUDGET);
    assert_eq!(crowd.rig.senders(), Vec::from_iter(2..=5000));
}

#[test]
fn news_reaches_every_holder_a_few_at_a_time_while_others_come_and_go() {
    let mut crowd = Crowd::new();
    crowd.ask(1..=2000, "job", Wait::No);
    (1..=1000).for_each(|id| crowd.rig.grant(id * 2));
    crowd.rig.senders();

    crowd.rig.hear(0, Event::Disconnected);
    assert!(crowd.rig.sent.len() <= BUDGET);
    (1..=1000).for_each(|id| crowd.rig.reply(id * 2 - 1, Response::Busy));

    let mut renewed = crowd.rig.senders();
    renewed.sort_unstable();
    assert_eq!(renewed, Vec::from_iter((1..=1000).map(|id| id * 2)));
}

#[test]
fn news_that_comes_again_while_it_is_being_told_reaches_everybody_again() {
    let mut crowd = Crowd::new();
    crowd.ask(1..=300, "job", Wait::No);
    (1..=300).for_each(|id| crowd.rig.grant(id));
    crowd.rig.senders();
    crowd.rig.hear(0, Event::Disconnected);
    for (_, request) in std::mem::take(&mut crowd.rig.sent) {
        crowd.rig.reply(request.tag.id, Response::Found(true));
    }

    crowd.rig.hear(0, Event::Failover);

    let mut renewed = crowd.rig.senders();
    renewed.sort_unstable();
    assert_eq!(renewed, Vec::from_iter(1..=300));
}

#[test]
fn a_refused_release_fails_the_claims_that_were_waiting_for_it() {
    let mut rig = Rig::new();
    rig.hold(1, mutex("job"));
    rig.command(Command::End(1, None));
    let mut earlier = rig.ask(2, mutex("job"), Wait::No);

    rig.fail(1, error(ErrorKind::Refused), false);
    let later = rig.ask(3, mutex("job"), Wait::No);
    rig.pass(Duration::ZERO);

    assert!(failure(&mut earlier, ErrorKind::Refused).contains("could not be released"));
    assert!(is_pending(&later));
    rig.sent.clear();
    rig.reply(1, Response::Found(true));
    assert_eq!(rig.senders(), [3]);
}

#[test]
fn a_claim_that_is_held_back_through_an_outage_gives_the_clients_last_error() {
    let mut rig = Rig::new();
    rig.hold(1, mutex("job"));
    rig.command(Command::End(1, None));
    rig.lose(1);

    let mut answer = rig.ask(2, mutex("job"), Wait::No);
    rig.time_until_answered(&answer);

    let cause = failure(&mut answer, ErrorKind::Unavailable);
    assert_eq!(cause, "the connection closed");
}

#[test]
fn news_that_keeps_coming_still_reaches_the_last_holder() {
    let mut crowd = Crowd::new();
    crowd.ask(1..=1000, "job", Wait::No);
    (1..=1000).for_each(|id| crowd.rig.grant(id));
    crowd.rig.sent.clear();

    (0..4).for_each(|_| crowd.rig.hear(0, Event::Disconnected));

    assert_eq!(crowd.rig.sent.len(), 1000);
}

#[test]
fn a_new_claim_does_not_pass_those_that_are_about_to_be_admitted() {
    let mut crowd = Crowd::new();
    crowd.rig.hold(1, mutex("job"));
    crowd.rig.command(Command::End(1, None));
    crowd.ask(2..=2, "job", Wait::Forever);
    crowd.rig.reply(1, Response::Found(true));

    crowd.ask(3..=3, "job", Wait::Forever);

    assert_eq!(crowd.rig.senders(), [1, 2, 3]);
}

#[test]
fn an_outage_counts_from_the_first_request_at_the_front_that_has_had_no_answer() {
    let mut crowd = Crowd::new();
    crowd.ask(1..=3, "job", Wait::For(TTL * 100));
    crowd.ask(4..=4, "job", Wait::Forever);
    (1..=3).for_each(|id| crowd.rig.queue_at(id, id, 1, ms(500 * id)));
    crowd.rig.pass(ms(1500));

    crowd.rig.lose(3);

    let waited = crowd.rig.time_until_answered(&crowd.answers[3]);
    assert_eq!(waited, TTL - ms(1000));
}

#[test]
fn a_try_that_is_held_back_takes_neither_the_answers_nor_the_lasting_errors_of_others() {
    let mut crowd = Crowd::new();
    crowd.ask(1..=2, "job", Wait::Forever);
    crowd.ask(3..=3, "other", Wait::No);
    let rig = &mut crowd.rig;
    for id in 1..=2 {
        rig.queue(id);
        rig.command(Command::End(id, None));
    }
    let mut answer = rig.ask(4, mutex("job"), Wait::No);
    rig.pass(ms(100));

    rig.reply(1, Response::Found(false));
    rig.fail(3, error(ErrorKind::Conflict), false);

    rig.time_until_answered(&answer);
    failure(&mut answer, ErrorKind::Unavailable);
}

#[test]
fn a_waiter_that_joins_a_line_which_is_being_answered_notices_a_later_outage() {
    let mut crowd = Crowd::new();
    crowd.ask(1..=3, "job", Wait::For(TTL * 100));
    (1..=3).for_each(|id| crowd.rig.queue(id));

    crowd.ask(4..=4, "job", Wait::Forever);

    let waited = crowd.rig.time_until_answered(&crowd.answers[3]);
    assert_eq!(waited, TTL / 3 + TTL);
}
