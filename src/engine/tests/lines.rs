//! Crowds of claims in one client: their order, and the bounds on what one call does for them.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use tokio::sync::oneshot;

use super::harness::{self, NoObserver};
use crate::engine::{Acquisition, Command, Engine, LockOptions, NewClaim, Outbox, Wait};
use crate::error::{Error, ErrorKind};
use crate::protocol::tests::keyspace;
use crate::protocol::{ClaimKind, ClaimOp, Event, Id, Key, Lock, Op, Outcome};
use crate::protocol::{QueueEntry, Request, RequestTag, Response};
use crate::time::Time;

const TTL: Duration = Duration::from_secs(9);
const LIMIT: usize = 3;
const BUDGET: usize = 256;

/// Every request leaves at once, and the test says what became of it.
struct Crowd {
    engine: Engine<NoObserver>,
    now: Time,
    sent: Sent,
    answers: BTreeMap<Id, oneshot::Receiver<Result<Acquisition, Error>>>,
}

#[derive(Default)]
struct Sent(Vec<Request>);

impl Outbox for Sent {
    fn send(&mut self, _: usize, request: Request) {
        self.0.push(request);
    }

    fn withdraw(&mut self, _: usize, _: RequestTag) -> bool {
        false
    }

    fn reconnect(&mut self, _: usize) {}

    fn subscribe(&mut self, _: &Key, _: &str) -> bool {
        false
    }

    fn unsubscribe(&mut self, _: &str) {}
}

impl Crowd {
    fn new() -> Self {
        let mut crowd = Self {
            engine: harness::engine(TTL, None, LIMIT, 0),
            now: Time::ZERO + TTL,
            sent: Sent::default(),
            answers: BTreeMap::new(),
        };
        crowd.hear(Event::Listening(true));
        crowd
    }

    fn ask(&mut self, ids: RangeInclusive<Id>, name: &str, wait: Wait) {
        let (key, kind) = (keyspace("").key(name), ClaimKind::Mutex);
        let options = LockOptions::new(Lock {
            key,
            kind,
            ttl: TTL,
        });
        for id in ids {
            let ((answer_to, answer), options) = (oneshot::channel(), options.clone());
            let claim = NewClaim {
                id,
                options,
                wait,
                answer_to,
            };
            self.command(Command::Acquire(Box::new((claim, NoObserver))));
            self.answers.insert(id, answer);
        }
    }

    fn command(&mut self, command: Command<NoObserver>) {
        self.engine.on_command(self.now, command, &mut self.sent);
    }

    fn hear(&mut self, event: Event) {
        self.engine.on_event(self.now, 0, event, &mut self.sent);
    }

    fn reply(&mut self, id: Id, reply: Response) {
        let sent = self.now;
        self.hear(Event::Outcome(id, Outcome::Answered { reply, sent }));
    }

    fn grant(&mut self, id: Id) {
        self.reply(id, Response::Granted { token: id });
    }

    fn queue(&mut self, id: Id) {
        let entry = QueueEntry {
            ticket: id,
            position: 1,
            check_in: TTL,
        };
        self.reply(id, Response::Queued(entry));
    }

    fn turn(&mut self) {
        self.engine.on_time(self.now, BUDGET, &mut self.sent);
    }

    /// Lets the time pass and all that is due be done, and says who has sent something.
    fn after(&mut self, time: Duration) -> Vec<Id> {
        let until = self.now + time;
        while self.engine.next_wake() <= until {
            self.now = self.now.max(self.engine.next_wake());
            self.turn();
        }
        self.now = until;
        self.sent.0.drain(..).map(|it| it.tag.id).collect()
    }

    fn senders(&mut self) -> Vec<Id> {
        self.after(Duration::ZERO)
    }

    /// Takes the answers that have come: whether each is a grant, or the kind of its error.
    fn answered(&mut self) -> Vec<Result<bool, ErrorKind>> {
        let answers = self
            .answers
            .values_mut()
            .filter_map(|it| it.try_recv().ok());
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
    assert_eq!(crowd.senders(), [1, 2, 3, 8, 9]);

    crowd.grant(1);
    assert_eq!(crowd.senders(), [4]);

    crowd.command(Command::End(5, None));
    crowd.queue(2);
    crowd.command(Command::End(2, None));
    assert_eq!(
        crowd.senders(),
        [2],
        "its place is not free until it has left the queue"
    );
    crowd.reply(2, Response::Found(false));
    assert_eq!(crowd.senders(), [6]);
}

#[test]
fn waiters_beyond_the_limit_time_out_as_busy_only_if_the_server_answers_the_front() {
    for (is_answered, expected) in [(true, Ok(false)), (false, Err(ErrorKind::Unavailable))] {
        let mut crowd = Crowd::new();
        crowd.ask(1..=3, "job", Wait::Forever);
        crowd.ask(4..=9, "job", Wait::For(TTL / 9));
        if is_answered {
            crowd.queue(1);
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
        crowd.grant(1);
        crowd.ask(2..=4, "job", Wait::Forever);
        (1..=4).for_each(|id| crowd.command(Command::End(id, None)));
        crowd.reply(1, Response::Found(true));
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
        (1..=3).for_each(|id| crowd.queue(id));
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
    crowd.ask(1..=1, "held", Wait::No);
    crowd.grant(1);
    crowd.ask(2..=5000, "job", Wait::For(TTL / 9));
    crowd.senders();
    crowd.answered();

    crowd.now = crowd.now + TTL / 3;
    crowd.turn();

    let first = &crowd.sent.0[0];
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
    crowd.grant(1);
    crowd.command(Command::End(1, None));
    crowd.ask(2..=5000, "job", Wait::No);
    assert_eq!(crowd.senders(), [1, 1]);

    crowd.reply(1, Response::Found(true));
    crowd.turn();

    assert_eq!(crowd.sent.0.len(), BUDGET);
    assert_eq!(crowd.senders(), Vec::from_iter(2..=5000));
}

#[test]
fn news_reaches_every_holder_a_few_at_a_time_while_others_come_and_go() {
    let mut crowd = Crowd::new();
    crowd.ask(1..=2000, "job", Wait::No);
    (1..=1000).for_each(|id| crowd.grant(id * 2));
    crowd.senders();

    crowd.hear(Event::Disconnected);
    assert!(crowd.sent.0.len() <= BUDGET);
    (1..=1000).for_each(|id| crowd.reply(id * 2 - 1, Response::Busy));

    let mut renewed = crowd.senders();
    renewed.sort_unstable();
    assert_eq!(renewed, Vec::from_iter((1..=1000).map(|id| id * 2)));
}
