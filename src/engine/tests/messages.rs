//! Hand-off messages in orders that are too rare for the simulation to be relied on.

use std::time::Duration;

use tokio::sync::oneshot::{self, error::TryRecvError};

use super::harness::{self, NoObserver, TestOutbox};
use crate::engine::{Acquisition, Command, Engine, LockOptions, NewClaim, Wait};
use crate::error::Error;
use crate::protocol::tests::keyspace;
use crate::protocol::{
    ClaimKind, Event, Handoff, Id, Lock, Message, Outcome, QueueEntry, Response,
};
use crate::time::Time;

const ID: Id = 1;
const TTL: Duration = Duration::from_secs(10);
const TICKET: u64 = 7;

/// Every request leaves at once, and the test says what became of it.
struct Waiter {
    engine: Engine<NoObserver>,
    answer: oneshot::Receiver<Result<Acquisition, Error>>,
}

impl Waiter {
    /// In line with [`TICKET`], and with a request out. The clock stands still.
    fn asking_again() -> Self {
        let mut engine = harness::engine(TTL, None, 1, 0);
        let options = LockOptions::new(Lock {
            key: keyspace("").key("job"),
            kind: ClaimKind::Mutex,
            ttl: TTL,
        });
        let (answer_to, answer) = oneshot::channel();
        let claim = NewClaim {
            id: ID,
            options,
            wait: Wait::Forever,
            answer_to,
        };
        let command = Command::Acquire(Box::new((claim, NoObserver)));
        engine.on_command(Time::ZERO, command, &mut TestOutbox::default());
        let mut waiter = Self { engine, answer };
        waiter.is_told_to_wait();
        waiter.hears(Event::Failover);
        waiter
    }

    fn hears(&mut self, event: Event) {
        self.engine
            .on_event(Time::ZERO, 0, event, &mut TestOutbox::default());
    }

    fn is_told_to_wait(&mut self) {
        let reply = Response::Queued(QueueEntry {
            ticket: TICKET,
            position: 1,
            check_in: TTL,
        });
        let sent = Time::ZERO;
        self.hears(Event::Outcome(ID, Outcome::Answered { reply, sent }));
    }

    /// Its retry leaves at once.
    fn loses_its_request(&mut self) {
        let failure = Outcome::Failed {
            error: Error::unavailable("the connection closed"),
            may_have_run: true,
        };
        self.hears(Event::Outcome(ID, failure));
    }

    fn hears_of_a_grant_for(&mut self, ticket: u64) {
        let handoff = Some(Handoff { ticket, token: 1 });
        self.hears(Event::Message(Message { id: ID, handoff }));
    }

    fn is_granted(&mut self) -> bool {
        match self.answer.try_recv() {
            Ok(Ok(Acquisition::Granted(_))) => true,
            Err(TryRecvError::Empty) => false,
            _ => panic!("the wait has ended without a grant"),
        }
    }
}

#[test]
fn a_message_that_overtakes_a_reply_counts_only_for_the_ticket_of_that_reply() {
    for (ticket, counts) in [(TICKET, true), (TICKET - 1, false)] {
        let mut waiter = Waiter::asking_again();
        waiter.hears_of_a_grant_for(ticket);
        assert!(!waiter.is_granted());

        waiter.is_told_to_wait();

        assert_eq!(waiter.is_granted(), counts);
    }
}

/// The server has lost the hand-off in between, in a failover or a restart.
#[test]
fn a_message_from_before_a_request_does_not_overrule_its_reply() {
    let mut waiter = Waiter::asking_again();
    waiter.hears_of_a_grant_for(TICKET);
    waiter.loses_its_request();

    waiter.is_told_to_wait();

    assert!(!waiter.is_granted());
}

/// The lost request may have found the grant expired, and made a new entry.
#[test]
fn a_message_after_a_request_of_unknown_outcome_is_no_grant() {
    let mut waiter = Waiter::asking_again();
    // The second retry pauses, so no request is out.
    waiter.loses_its_request();
    waiter.loses_its_request();

    waiter.hears_of_a_grant_for(TICKET);

    assert!(!waiter.is_granted());
}
