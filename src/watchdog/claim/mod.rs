//! A claim's life, from its first request to its release. It takes the time as an argument and
//! does no I/O of its own.
//!
//! ```text
//! Seeking ──▶ Holding ──▶ Ending ──▶ done
//!    └───────────────────────▲
//! ```
//!
//! 1. The claim belongs to the watchdog. Its caller only listens, so a dropped future strands nothing.
//! 2. Whenever the server may have something of the claim's, the way out leads through `Ending`.
//! 3. A phase that follows another sends nothing until the other's last request has its outcome.

mod ending;
mod holding;
mod seeking;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tracing::{Dispatch, Span};

use self::ending::Ending;
use self::holding::Holding;
use self::seeking::Seeking;
use super::errand::{Errand, World};
use super::{Spec, Tenure};
use crate::Error;
use crate::clock::Time;
use crate::protocol::{Handoff, Id, Key, Op, Step};
use crate::transport::Outcome;

/// How long a caller waits for a busy lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wait {
    No,
    For(Duration),
    Forever,
}

/// Hears of the grant, or with `None` that the lock stayed busy.
pub(super) type Seeker = oneshot::Sender<Result<Option<Arc<Tenure>>, Error>>;
/// Hears how a release went.
pub(super) type Releaser = oneshot::Sender<Result<(), Error>>;

/// The claim's span and the caller's subscriber, which the watchdog's thread would not otherwise have.
pub(super) struct Trace {
    span: Span,
    dispatch: Dispatch,
}

impl Trace {
    pub(super) fn under_caller(spec: &Spec) -> Self {
        Self {
            span: tracing::debug_span!("claim", lock = spec.name()).or_current(),
            dispatch: tracing::dispatcher::get_default(Dispatch::clone),
        }
    }

    fn log(&self, event: impl FnOnce()) {
        tracing::dispatcher::with_default(&self.dispatch, || self.span.in_scope(event));
    }
}

pub(super) struct NewClaim {
    pub(super) id: Id,
    pub(super) spec: Spec,
    pub(super) wait: Wait,
    pub(super) seeker: Seeker,
    pub(super) trace: Trace,
}

/// What every phase has.
struct Common {
    spec: Spec,
    errand: Errand,
    trace: Trace,
}

impl Common {
    fn send(&mut self, world: &mut World<'_>, due: Time, step: Step) {
        let op = Op::Claim(self.spec.lock.clone(), step);
        self.errand.send(world, due, op);
    }
}

enum Phase {
    Seeking(Box<Seeking>),
    Holding(Holding),
    Ending(Ending),
    Done,
}

/// What can happen to a claim, other than time passing.
pub(super) enum Input {
    Outcome(Outcome),
    /// A message for it.
    Hint(Option<Handoff>),
    /// The inbox has come or gone.
    InboxChanged,
    /// The releases that it had to wait for are over.
    Admitted,
    /// Its future or guard is gone.
    End(Option<Releaser>),
    Shutdown,
}

pub(super) struct Claim {
    common: Common,
    phase: Phase,
}

impl Claim {
    /// A claim that sends nothing until it is [admitted](Input::Admitted).
    pub(super) fn new(new: NewClaim, world: &World<'_>) -> Self {
        let NewClaim {
            id,
            spec,
            wait,
            seeker,
            trace,
        } = new;
        // A renewal has a little over half the TTL to get through.
        let within = (spec.lock.ttl / 2).min(world.request_timeout);
        let mut errand = Errand::new(id, within);
        errand.schedule(Time::NEVER);
        let phase = Phase::Seeking(Box::new(Seeking::new(wait, seeker, world)));
        let common = Common {
            spec,
            errand,
            trace,
        };
        Self { common, phase }
    }

    pub(super) fn key(&self) -> &Key {
        &self.common.spec.lock.key
    }

    pub(super) fn is_ending(&self) -> bool {
        matches!(self.phase, Phase::Ending(_))
    }

    pub(super) fn is_done(&self) -> bool {
        matches!(self.phase, Phase::Done)
    }

    /// Applies the input, does what is due, and says when to come back.
    pub(super) fn step(&mut self, input: Option<Input>, world: &mut World<'_>) -> Time {
        let common = &mut self.common;
        if let Some(input) = input {
            match &input {
                Input::Outcome(Outcome::Answered { .. }) => common.errand.answered(),
                Input::Outcome(Outcome::Failed { .. }) => common.errand.failed(world.now),
                _ => {}
            }
            let next = match &mut self.phase {
                Phase::Seeking(seeking) => seeking.handle(input, common, world),
                Phase::Holding(holding) => holding.handle(input, common, world),
                Phase::Ending(ending) => ending.handle(input, common, world),
                Phase::Done => None,
            };
            if let Some(next) = next {
                self.phase = next;
            }
        }
        loop {
            let tick = match &mut self.phase {
                Phase::Seeking(seeking) => seeking.tick(common, world),
                Phase::Holding(holding) => holding.tick(common, world),
                Phase::Ending(ending) => ending.tick(common, world),
                Phase::Done => Tick::Sleep(Time::NEVER),
            };
            match tick {
                Tick::Sleep(until) => return until,
                Tick::Become(next) => self.phase = next,
            }
        }
    }
}

enum Tick {
    Sleep(Time),
    Become(Phase),
}
