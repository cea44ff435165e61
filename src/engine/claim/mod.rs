//! A claim's life, from its first request to its release. It takes the time as an argument and
//! does no I/O of its own.
//!
//! ```text
//! Seeking ──▶ Holding ──▶ Ending ──▶ done
//!    └───────────────────────▲
//! ```
//!
//! 1. The claim belongs to the watchdog. Its caller only listens, so a dropped future strands nothing.
//! 2. Whenever the server may have something of the claim's, the way out leads through `Releasing`.
//! 3. A phase that follows another sends nothing until the other's last request has its outcome.

mod acquiring;
mod holding;
mod releasing;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use self::acquiring::Acquiring;
use self::holding::Holding;
use self::releasing::Releasing;
use super::pending::{PendingRequest, World};
use super::{LeaseState, LockOptions};
use crate::Error;
use crate::logger::Trace;
use crate::metrics::Report;
use crate::net::Outcome;
use crate::protocol::{CacheEntry, ClaimOp, Handoff, Id, Key, NewEntry, Op};
use crate::time::Time;

/// How long a caller waits for a busy lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wait {
    No,
    For(Duration),
    Forever,
}

/// How a claim's search ended.
#[derive(Debug)]
pub(crate) enum Acquisition<T> {
    Granted(T),
    Busy,
    /// There is nothing to load: the entry was there when a request `sent` then asked.
    #[cfg_attr(not(feature = "cache"), allow(dead_code))]
    Cached {
        entry: CacheEntry,
        sent: Time,
    },
}

impl<T> Acquisition<T> {
    pub(super) fn granted(self) -> Option<T> {
        match self {
            Self::Granted(grant) => Some(grant),
            Self::Busy | Self::Cached { .. } => None,
        }
    }
}

pub(super) type AcquireSender = oneshot::Sender<Result<Acquisition<Arc<LeaseState>>, Error>>;

/// A holder that waits to hear how its release went.
pub(super) struct Releaser {
    pub(super) answer: oneshot::Sender<Result<(), Error>>,
    /// What the holder of a load leaves in the cache.
    pub(super) draft: Option<Box<NewEntry>>,
}

pub(super) struct NewClaim {
    pub(super) id: Id,
    pub(super) options: LockOptions,
    pub(super) wait: Wait,
    pub(super) answer_to: AcquireSender,
    pub(super) trace: Trace,
}

/// What every phase has.
struct Common {
    options: LockOptions,
    request: PendingRequest,
    trace: Trace,
}

impl Drop for Common {
    fn drop(&mut self) {
        self.trace.close();
    }
}

impl Common {
    fn report(&self, report: Report) {
        self.options.metrics.report(&self.options.lock, report);
    }

    fn send(&mut self, world: &mut World<'_>, due: Time, step: ClaimOp) {
        let op = Op::Claim(self.options.lock.clone(), step);
        self.request.send(world, due, op);
    }
}

enum Phase {
    Acquiring(Box<Acquiring>),
    Holding(Holding),
    Releasing(Releasing),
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
    /// Another lease of its group has ended.
    Bereaved,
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
            options,
            wait,
            answer_to,
            trace,
        } = new;
        // A renewal has a little over half the TTL to get through.
        let within = (options.lock.ttl / 2).min(world.request_timeout);
        let mut request = PendingRequest::new(id, within);
        request.schedule(Time::NEVER);
        let phase = Phase::Acquiring(Box::new(Acquiring::new(wait, answer_to, world)));
        let common = Common {
            options,
            request,
            trace,
        };
        Self { common, phase }
    }

    pub(super) fn key(&self) -> &Key {
        &self.common.options.lock.key
    }

    pub(super) fn is_releasing(&self) -> bool {
        matches!(self.phase, Phase::Releasing(_))
    }

    pub(super) fn is_done(&self) -> bool {
        matches!(self.phase, Phase::Done)
    }

    /// The claims whose leases have ended with this one's, if nobody has told them yet.
    pub(super) fn take_bereaved(&mut self) -> Vec<Id> {
        match &mut self.phase {
            Phase::Holding(holding) => std::mem::take(&mut holding.bereaved),
            _ => Vec::new(),
        }
    }

    /// Applies the input, does what is due, and says when to come back.
    pub(super) fn step(&mut self, input: Option<Input>, world: &mut World<'_>) -> Time {
        let common = &mut self.common;
        if let Some(input) = input {
            match &input {
                Input::Outcome(Outcome::Answered { .. }) => common.request.answered(),
                Input::Outcome(Outcome::Failed { .. }) => common.request.failed(world.now),
                _ => {}
            }
            let next = match &mut self.phase {
                Phase::Acquiring(acquiring) => acquiring.handle(input, common, world),
                Phase::Holding(holding) => holding.handle(input, common, world),
                Phase::Releasing(releasing) => releasing.handle(input, common, world),
                Phase::Done => None,
            };
            if let Some(next) = next {
                self.phase = next;
            }
        }
        loop {
            let tick = match &mut self.phase {
                Phase::Acquiring(acquiring) => acquiring.tick(common, world),
                Phase::Holding(holding) => holding.tick(common, world),
                Phase::Releasing(releasing) => releasing.tick(common, world),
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
