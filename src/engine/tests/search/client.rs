//! A real engine with one caller, and what can be seen of it from outside.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use tokio::sync::oneshot;

use super::bounds::{Bounds, Instant, TTL, time};
use super::network::{Bodies, Packet};
use crate::engine::tests::harness::TestOutbox;
use crate::engine::{
    Acquisition, ClaimEvent, Command, Engine, EngineOptions, LeaseState, LockOptions, MAX_WAITERS,
    NewClaim, Observer, Redlock, Wait,
};
use crate::error::Error;
use crate::protocol::{Event, Id, Lock, Request};
use crate::time::Time;

const ID: Id = 1;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
/// The generator starts from this in every turn, so each random pause is the same part of its
/// window. A window of up to a step ends at the next instant, whatever that part is.
const SEED: u64 = 1;

/// The cause of one turn of the client's thread.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Turn {
    Call,
    /// The future or the guard is dropped.
    Drop,
    Wake,
    Hear(Packet),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Caller {
    NotYet,
    Waiting,
    /// It has a guard with this token, whose lease may be over.
    Guarding(u64),
    Failed,
    Gone,
}

/// A lease that nobody has found lost yet.
#[derive(Clone, Copy)]
pub(super) struct Lease {
    pub(super) token: u64,
    pub(super) deadline: Time,
    /// Until when the holder counts on the key, which includes its grace.
    pub(super) expiry: Time,
}

#[derive(Clone, Copy)]
pub(super) struct ClientView {
    pub(super) caller: Caller,
    pub(super) lease: Option<Lease>,
    pub(super) wake: Time,
    /// The engine has forgotten the claim.
    pub(super) is_idle: bool,
}

#[derive(Debug)]
struct Unobserved;

impl Observer for Unobserved {
    fn observe(&self, _: &Lock, _: ClaimEvent<'_>) {}
}

pub(super) struct Client {
    engine: Engine<Unobserved>,
    outbox: TestOutbox,
    lock: Lock,
    bursts: bool,
    caller: Caller,
    answer: Option<oneshot::Receiver<Result<Acquisition, Error>>>,
    guard: Option<Arc<LeaseState>>,
}

impl Client {
    pub(super) fn new(bounds: &Bounds, lock: &Lock) -> Self {
        let addresses = (0..bounds.servers).map(|it| it.to_string()).collect();
        let mut engine = Engine::new(EngineOptions {
            request_timeout: REQUEST_TIMEOUT,
            trusts_handoffs: true,
            max_waiters: MAX_WAITERS,
            redlock: (bounds.is_quorum()).then(|| Redlock::new(addresses, TTL, 0).unwrap()),
            rng: Rng::with_seed(SEED),
        });
        let mut outbox = TestOutbox::default();
        let listening = Event::Listening(!bounds.is_quorum());
        engine.on_events(Time::ZERO, 0, [listening], &mut outbox);
        Self {
            engine,
            outbox,
            lock: lock.clone(),
            bursts: bounds.bursts,
            caller: Caller::NotYet,
            answer: None,
            guard: None,
        }
    }

    /// Gives the requests that leave, with their servers.
    pub(super) fn take(
        &mut self,
        at: Instant,
        turn: Turn,
        bodies: &Bodies,
    ) -> Vec<(usize, Request)> {
        let (now, outbox) = (time(at), &mut self.outbox);
        match turn {
            Turn::Call => {
                let (answer_to, answer) = oneshot::channel();
                (self.caller, self.answer) = (Caller::Waiting, Some(answer));
                let claim = NewClaim {
                    id: ID,
                    options: LockOptions::new(self.lock.clone()).into(),
                    wait: Wait::Forever,
                    answer_to,
                };
                let command = Command::Acquire(claim, Unobserved);
                self.engine.on_command(now, command, outbox);
            }
            Turn::Drop => {
                (self.caller, self.answer, self.guard) = (Caller::Gone, None, None);
                self.engine.on_command(now, Command::End(ID, None), outbox);
            }
            Turn::Wake => {}
            Turn::Hear(packet) => {
                let server = usize::from(packet.server());
                for event in bodies.of(packet).events() {
                    if let Event::Outcome(id, _) = event {
                        outbox.out.remove(&(server, id));
                    }
                    self.engine.on_events(now, server, [event], outbox);
                }
            }
        }
        if !(self.bursts && matches!(turn, Turn::Hear(_))) {
            self.engine.on_time(now, usize::MAX, outbox);
        }
        self.engine.client.options.rng = Rng::with_seed(SEED);
        self.read_answer();
        std::mem::take(&mut self.outbox.fresh)
    }

    fn read_answer(&mut self) {
        if let Some(answer) = self.answer.as_mut().and_then(|it| it.try_recv().ok()) {
            self.answer = None;
            self.guard = answer.ok().and_then(Acquisition::granted);
            self.caller =
                (self.guard.as_ref()).map_or(Caller::Failed, |it| Caller::Guarding(it.token));
        }
    }

    pub(super) fn view(&self) -> ClientView {
        let lease = self.guard.as_ref().and_then(|guard| {
            guard.update(Time::ZERO, |it| {
                it.known_loss().is_none().then(|| Lease {
                    token: guard.token,
                    deadline: it.end().0,
                    expiry: it.expiry(),
                })
            })
        });
        ClientView {
            caller: self.caller,
            lease,
            wake: self.engine.next_wake(),
            is_idle: !self.engine.has(ID),
        }
    }

    /// Everything that its future depends on.
    pub(super) fn fingerprint(&self) -> String {
        format!("{:?}", (&self.engine, self.caller, &self.guard))
    }
}
