//! Replies of a quorum in orders that are too rare for the simulation to be relied on.

use std::time::Duration;

use tokio::sync::oneshot;

use crate::engine::tests::harness::{self, NoObserver, TestOutbox};
use crate::engine::{Acquisition, Command, Engine, LockOptions, NewClaim, Redlock, Release, Wait};
use crate::error::{Error, LossReason};
use crate::protocol::tests::keyspace;
use crate::protocol::{ClaimKind, Event, Id, Lock, Op, Outcome, QuorumOp, Response, Vote};
use crate::time::Time;

const ID: Id = 1;
const TTL: Duration = Duration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
/// Just over a sixth of the request timeout.
const PAST_SILENCE_LIMIT: Duration = Duration::from_millis(340);

/// One claim on three servers. The test says what each server answers, and when.
struct Caller {
    engine: Engine<NoObserver>,
    outbox: TestOutbox,
    now: Time,
    answer: oneshot::Receiver<Result<Acquisition, Error>>,
}

impl Caller {
    /// Every server has its vote to answer.
    fn asking(wait: Wait) -> Self {
        let redlock = Redlock::new(["a", "b", "c"].map(String::from).into(), TTL, 0).unwrap();
        let (answer_to, answer) = oneshot::channel();
        let mut caller = Self {
            engine: harness::engine(REQUEST_TIMEOUT, Some(redlock), 1, 0),
            outbox: TestOutbox::default(),
            now: Time::ZERO + TTL,
            answer,
        };
        let options = LockOptions::new(Lock {
            key: keyspace("").key("job"),
            kind: ClaimKind::Mutex,
            ttl: TTL,
        });
        let claim = NewClaim {
            id: ID,
            options,
            wait,
            answer_to,
        };
        caller.command(Command::Acquire(Box::new((claim, NoObserver))));
        caller.outbox.fresh.clear();
        caller
    }

    /// Granted by the first `servers`, while the rest have yet to vote.
    fn holding(servers: usize) -> Self {
        let mut caller = Self::asking(Wait::No);
        (0..servers).for_each(|server| caller.vote(server, Vote::Granted { token: 1 }));
        caller.tick();
        (0..servers).for_each(|server| caller.reply(server, ID, Response::Found(true)));
        caller.tick();
        assert!(matches!(
            caller.answer.try_recv(),
            Ok(Ok(Acquisition::Granted(_)))
        ));
        caller
    }

    fn command(&mut self, command: Command<NoObserver>) {
        self.engine.on_command(self.now, command, &mut self.outbox);
    }

    fn vote(&mut self, server: usize, vote: Vote) {
        self.reply(server, ID, Response::Vote(server as u64, vote));
    }

    fn reply(&mut self, server: usize, id: Id, reply: Response) {
        let sent = self.now;
        self.hear(server, id, Outcome::Answered { reply, sent });
    }

    fn hear(&mut self, server: usize, id: Id, outcome: Outcome) {
        let out = self.outbox.out.iter().position(|&it| it == (server, id));
        self.outbox.out.remove(out.expect("a request to answer"));
        (self.outbox.fresh).retain(|(to, request)| (*to, request.tag.id) != (server, id));
        let event = Event::Outcome(id, outcome);
        (self.engine).on_event(self.now, server, event, &mut self.outbox);
    }

    fn tick(&mut self) {
        self.engine.on_time(self.now, usize::MAX, &mut self.outbox);
    }

    /// The claim's new request for this server.
    fn request_for(&self, server: usize) -> Option<QuorumOp> {
        self.outbox.fresh.iter().find_map(|(to, it)| match it.op {
            Op::Quorum(_, op, _) if *to == server => Some(op),
            _ => None,
        })
    }
}

#[test]
fn after_a_stall_every_reply_that_has_come_counts() {
    let mut caller = Caller::holding(3);
    let ((answer_to, mut released), with_write) = (oneshot::channel(), None);
    caller.command(Command::End(
        ID,
        Some(Release {
            answer_to,
            with_write,
        }),
    ));

    caller.now = caller.now + PAST_SILENCE_LIMIT;
    for (server, had_key) in [true, false, false].into_iter().enumerate() {
        caller.reply(server, ID, Response::Found(had_key));
    }
    caller.tick();

    let error = released.try_recv().unwrap().unwrap_err();
    assert_eq!(error.loss_reason(), Some(LossReason::Vanished));
}

#[test]
fn a_slow_server_gets_the_seal_only_while_the_lease_lasts() {
    for is_shut_down in [false, true] {
        let mut caller = Caller::holding(2);
        if is_shut_down {
            caller.command(Command::Shutdown(Duration::MAX));
        }

        caller.vote(2, Vote::Granted { token: 1 });
        caller.tick();

        let seal = (!is_shut_down).then_some(QuorumOp::Seal { token: 1 });
        assert_eq!(caller.request_for(2), seal);
    }
}

#[test]
fn a_slow_server_that_answers_others_does_not_keep_a_waiter_from_trying_again() {
    let mut caller = Caller::asking(Wait::Forever);
    (0..2).for_each(|server| caller.vote(server, Vote::Busy { holder: 7 }));
    caller.tick();

    for ping in ID + 1..ID + 6 {
        caller.command(Command::Query(
            ping,
            Box::new(Op::Ping),
            oneshot::channel().0,
        ));
        caller.now = caller.now + PAST_SILENCE_LIMIT / 2;
        caller.reply(2, ping, Response::Pong);
        caller.tick();
    }

    assert!(matches!(caller.request_for(0), Some(QuorumOp::Vote { .. })));
}

#[test]
fn undoing_a_split_vote_counts_towards_the_pause_of_a_claim_that_does_not_wait() {
    let mut caller = Caller::asking(Wait::No);
    caller.vote(0, Vote::Granted { token: 1 });
    (1..3).for_each(|server| {
        caller.vote(
            server,
            Vote::Busy {
                holder: server as u64,
            },
        )
    });
    caller.tick();
    assert_eq!(caller.request_for(0), Some(QuorumOp::Release));

    caller.now = caller.now + PAST_SILENCE_LIMIT;
    caller.reply(0, ID, Response::Found(true));
    caller.tick();

    assert!(matches!(caller.request_for(0), Some(QuorumOp::Vote { .. })));
}

#[test]
fn a_renewal_that_may_have_run_late_is_followed_by_the_release() {
    let mut caller = Caller::holding(3);
    caller.now = caller.now + TTL / 2;
    caller.tick();
    caller.outbox.fresh.clear();
    (0..2).for_each(|server| caller.reply(server, ID, Response::Found(true)));
    caller.tick();
    caller.command(Command::End(ID, None));
    (0..2).for_each(|server| caller.reply(server, ID, Response::Found(true)));
    caller.tick();

    caller.now = caller.now + TTL * 2;
    let closed = Error::unavailable("the connection closed");
    caller.hear(2, ID, Outcome::failed(closed, true));
    caller.tick();

    assert_eq!(caller.request_for(2), Some(QuorumOp::Release));
}
