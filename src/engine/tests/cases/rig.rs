//! An engine, its clock, and what it has sent, answered and reported.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use crate::engine::tests::harness::{self, TestOutbox};
use crate::engine::{Acquisition, ClaimEvent, Command, Engine, EngineOptions, LeaseState};
use crate::engine::{LockOptions, MAX_WAITERS, NewClaim, Observer, Release, Wait};
use crate::error::{Error, ErrorKind};
use crate::protocol::tests::keyspace;
use crate::protocol::{ClaimKind, ClaimOp, Event, Handoff, Id, Lock, Message, Op, Outcome};
use crate::protocol::{QueueEntry, Request, Response};
use crate::time::Time;

/// With this, a renewal is due after exactly a third.
pub(super) const TTL: Duration = Duration::from_secs(9);
pub(super) const TIMEOUT: Duration = Duration::from_secs(3);
/// That TTL less the drift and the default grace.
pub(super) const DEADLINE: Duration = ms(8008);
pub(super) const BUDGET: usize = 256;

pub(super) const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub(super) fn mutex(name: &str) -> LockOptions {
    LockOptions::new(Lock {
        key: keyspace("").key(name),
        kind: ClaimKind::Mutex,
        ttl: TTL,
    })
}

pub(super) fn error(kind: ErrorKind) -> Error {
    Error::new(kind, "so says the server", "")
}

pub(super) type Answer<T> = oneshot::Receiver<Result<T, Error>>;

/// The error that has come, which must be of this kind. Gives its cause.
#[track_caller]
pub(super) fn failure<T: std::fmt::Debug>(answer: &mut Answer<T>, kind: ErrorKind) -> String {
    let error = answer.try_recv().expect("an answer").unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    error.cause_text().to_owned()
}

#[track_caller]
pub(super) fn is_pending<T>(answer: &Answer<T>) -> bool {
    assert!(!answer.is_terminated(), "its answer has been taken");
    answer.is_empty()
}

#[derive(Clone, Default)]
pub(super) struct Reports(Rc<RefCell<Vec<String>>>);

impl Observer for Reports {
    fn observe(&self, _: &Lock, event: ClaimEvent<'_>) {
        self.0.borrow_mut().push(match event {
            ClaimEvent::Waiting(position) => format!("waiting at {position:?}"),
            ClaimEvent::Waited(Ok(_), time) => format!("answered after {time:?}"),
            ClaimEvent::Waited(Err(error), time) => format!("{:?} after {time:?}", error.kind()),
            ClaimEvent::Renewed(took, left) => format!("renewed in {took:?}, {left:?} left"),
            ClaimEvent::RenewalFailed(token, _) => format!("renewal of {token:?} failed"),
            ClaimEvent::Ended(token, reason, _) => format!("{token:?} ended: {reason:?}"),
            ClaimEvent::Released(token) => format!("{token:?} released"),
            ClaimEvent::ReleaseFailed(token, _) => format!("release of {token} failed"),
        });
    }
}

pub(super) struct Rig {
    pub(super) engine: Engine<Reports>,
    pub(super) outbox: TestOutbox,
    pub(super) now: Time,
    /// While this is set, requests stay in the outbox, where they can be withdrawn.
    pub(super) is_dialling: bool,
    /// Those that have left since the test last took them, with their servers.
    pub(super) sent: Vec<(usize, Request)>,
    sent_at: BTreeMap<(usize, Id), Time>,
    reports: Reports,
}

impl Rig {
    /// On one server, with its inbox subscribed.
    pub(super) fn new() -> Self {
        Self::with(|_| {})
    }

    pub(super) fn with(change: impl FnOnce(&mut EngineOptions)) -> Self {
        let mut options = harness::options(TIMEOUT, None, MAX_WAITERS, 0);
        change(&mut options);
        let listening = Event::Listening(options.redlock.is_none());
        let mut rig = Self {
            engine: Engine::new(options),
            outbox: TestOutbox::default(),
            now: Time::ZERO + TTL,
            is_dialling: false,
            sent: Vec::new(),
            sent_at: BTreeMap::new(),
            reports: Reports::default(),
        };
        rig.hear(0, listening);
        rig
    }

    pub(super) fn claim(
        &self,
        id: Id,
        options: LockOptions,
        wait: Wait,
    ) -> (Command<Reports>, Answer<Acquisition>) {
        let (answer_to, answer) = oneshot::channel();
        let claim = NewClaim {
            id,
            options: options.into(),
            wait,
            answer_to,
        };
        let command = Command::Acquire(claim, self.reports.clone());
        (command, answer)
    }

    pub(super) fn ask(&mut self, id: Id, options: LockOptions, wait: Wait) -> Answer<Acquisition> {
        let (command, answer) = self.claim(id, options, wait);
        self.command(command);
        answer
    }

    /// Is granted at once, with its id for a token. What that sent and reported is forgotten.
    pub(super) fn hold(&mut self, id: Id, options: LockOptions) -> Arc<LeaseState> {
        let mut answer = self.ask(id, options, Wait::No);
        self.grant(id);
        self.sent.clear();
        self.reports();
        answer.try_recv().unwrap().unwrap().granted().unwrap()
    }

    pub(super) fn release(&mut self, id: Id, with_write: Option<Op>) -> Answer<()> {
        let ((answer_to, answer), with_write) = (oneshot::channel(), with_write.map(Box::new));
        let release = Release {
            answer_to,
            with_write,
        };
        self.command(Command::End(id, Some(release)));
        answer
    }

    pub(super) fn query(&mut self, id: Id, op: Op) -> Answer<Response> {
        let (answer_to, answer) = oneshot::channel();
        self.command(Command::Query(id, Box::new(op), answer_to));
        answer
    }

    pub(super) fn command(&mut self, command: Command<Reports>) {
        self.command_made(Duration::ZERO, command);
    }

    pub(super) fn command_made(&mut self, ago: Duration, command: Command<Reports>) {
        (self.engine).on_call(self.now - ago, self.now, command, &mut self.outbox);
        self.flush();
    }

    pub(super) fn hear(&mut self, server: usize, event: Event) {
        if let Event::Outcome(id, _) = event {
            assert!(self.outbox.out.remove(&(server, id)), "{id} has not asked");
        }
        (self.engine).on_events(self.now, server, [event], &mut self.outbox);
        self.flush();
    }

    pub(super) fn reply_from(&mut self, server: usize, id: Id, reply: Response) {
        let sent = self.sent_at[&(server, id)];
        let outcome = Outcome::Answered { reply, sent };
        self.hear(server, Event::Outcome(id, outcome));
    }

    pub(super) fn reply(&mut self, id: Id, reply: Response) {
        self.reply_from(0, id, reply);
    }

    pub(super) fn grant(&mut self, id: Id) {
        self.reply(id, Response::Granted { token: id });
    }

    /// Puts it first in line, with its id for a ticket.
    pub(super) fn queue(&mut self, id: Id) {
        self.queue_at(id, id, 1, TTL);
    }

    pub(super) fn queue_at(&mut self, id: Id, ticket: u64, position: u32, check_in: Duration) {
        let entry = QueueEntry {
            ticket,
            position,
            check_in,
        };
        self.reply(id, Response::Queued(entry));
    }

    pub(super) fn tell(&mut self, id: Id, granted_ticket: Option<u64>) {
        let handoff = granted_ticket.map(|ticket| Handoff {
            ticket,
            token: id,
            has_turns: false,
        });
        self.hear(0, Event::Message(Message { id, handoff }));
    }

    pub(super) fn fail(&mut self, id: Id, error: Error, may_have_run: bool) {
        self.hear(0, Event::Outcome(id, Outcome::failed(error, may_have_run)));
    }

    /// Its connection closes after the request has left.
    pub(super) fn lose(&mut self, id: Id) {
        self.fail(id, Error::unavailable("the connection closed"), true);
    }

    pub(super) fn turn(&mut self) {
        self.engine.on_time(self.now, BUDGET, &mut self.outbox);
        self.flush();
    }

    pub(super) fn pass(&mut self, time: Duration) {
        let until = self.now + time;
        self.run(until, |_| false);
        self.now = until;
    }

    /// Lets time pass until `test` holds, and says how much.
    #[track_caller]
    pub(super) fn time_until(&mut self, test: impl Fn(&Self) -> bool) -> Duration {
        let started = self.now;
        self.run(started + TTL * 100, &test);
        assert!(test(self), "it never happens");
        self.now.since(started)
    }

    #[track_caller]
    pub(super) fn time_until_answered<T>(&mut self, answer: &Answer<T>) -> Duration {
        self.time_until(|_| !is_pending(answer))
    }

    /// The time until the next request leaves. Earlier ones are forgotten.
    #[track_caller]
    pub(super) fn time_until_sent(&mut self) -> Duration {
        self.sent.clear();
        self.time_until(|rig| !rig.sent.is_empty())
    }

    /// Does what is due now, and takes the requests that have left.
    pub(super) fn requests(&mut self) -> Vec<Request> {
        self.pass(Duration::ZERO);
        self.sent.drain(..).map(|(_, request)| request).collect()
    }

    pub(super) fn senders(&mut self) -> Vec<Id> {
        self.requests().iter().map(|it| it.tag.id).collect()
    }

    pub(super) fn claim_ops(&mut self) -> Vec<ClaimOp> {
        let of_claim = |request: Request| match request.op {
            Op::Claim(_, op) => op,
            op => panic!("{op:?} has been sent"),
        };
        self.requests().into_iter().map(of_claim).collect()
    }

    pub(super) fn reports(&mut self) -> Vec<String> {
        self.reports.0.take()
    }

    fn run(&mut self, until: Time, is_done: impl Fn(&Self) -> bool) {
        let mut turns = 0;
        while !is_done(self) && self.engine.next_wake() <= until {
            self.now = self.now.max(self.engine.next_wake());
            if self.now >= self.engine.stops_at() {
                return;
            }
            self.turn();
            turns += 1;
            assert!(turns < 1000, "the engine does not come to rest");
        }
    }

    fn flush(&mut self) {
        if !self.is_dialling {
            for (server, request) in self.outbox.fresh.drain(..) {
                self.sent_at.insert((server, request.tag.id), self.now);
                self.sent.push((server, request));
            }
        }
    }
}
