//! What goes into one step of a claim, in any phase, and what comes out.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use crate::engine::context::Context;
use crate::engine::lease::LeaseState;
use crate::engine::observer::{ClaimEvent, Observer};
use crate::engine::options::LockOptions;
use crate::engine::pending::PendingRequest;
use crate::engine::quorum::{Decision, Outvoted};
use crate::error::Error;
use crate::protocol::{ClaimOp, Handoff, Op, Outcome, Response};
use crate::time::Time;

/// How long a caller waits for a busy lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wait {
    No,
    For(Duration),
    Forever,
}

/// How a claim's wait ended.
#[derive(Debug)]
pub(crate) enum Acquisition<T> {
    Granted(T),
    Busy,
    /// A request `sent` then found what the lock was wanted for, so it took nothing.
    #[cfg_attr(not(feature = "cache"), allow(dead_code))]
    Unneeded {
        reply: Response,
        sent: Time,
    },
}

impl<T> Acquisition<T> {
    pub(crate) fn granted(self) -> Option<T> {
        match self {
            Self::Granted(grant) => Some(grant),
            Self::Busy | Self::Unneeded { .. } => None,
        }
    }
}

pub(crate) type AcquireResult = Result<Acquisition<Arc<LeaseState>>, Error>;
pub(crate) type AcquireSender = oneshot::Sender<AcquireResult>;

/// A holder that waits to hear how its release went.
pub(crate) struct Release {
    pub(crate) answer_to: oneshot::Sender<Result<(), Error>>,
    /// A request to send in place of the plain one. It writes if the grant is there, and releases it.
    pub(crate) with_write: Option<Box<Op>>,
}

/// What can happen to a claim, other than time passing.
pub(in crate::engine) enum Input {
    Outcome(Outcome),
    /// On a quorum, in place of an outcome: others had the servers.
    Outvoted(Outvoted),
    /// A message for it.
    Hint(Option<Handoff>),
    /// The inbox has come or gone.
    InboxChanged,
    /// The releases that it had to wait for are over.
    Admitted,
    /// Another lease of its group has ended.
    GroupLost,
    /// Its future or guard is gone.
    End(Option<Release>),
    Shutdown,
}

impl Input {
    pub(in crate::engine) fn outcome(self) -> Option<Outcome> {
        match self {
            Self::Outcome(outcome) => Some(outcome),
            _ => None,
        }
    }
}

impl From<Decision> for Input {
    fn from(decision: Decision) -> Self {
        match decision {
            Decision::Outcome(outcome) => Self::Outcome(outcome),
            Decision::Outvoted(outvoted) => Self::Outvoted(outvoted),
        }
    }
}

pub(super) enum Tick<Next> {
    Sleep(Time),
    /// The phase is over. With no next one, so is the claim.
    Leave(Option<Next>),
}

/// What every phase has.
pub(super) struct Common<'a> {
    pub(super) options: &'a LockOptions,
    pub(super) request: &'a mut PendingRequest,
    pub(super) observer: &'a dyn Observer,
}

impl Common<'_> {
    pub(super) fn report(&self, event: ClaimEvent<'_>) {
        self.observer.observe(&self.options.lock, event);
    }

    pub(super) fn send(&mut self, cx: &mut Context<'_>, due: Time, op: ClaimOp) {
        let op = Op::Claim(self.options.lock.clone(), op);
        self.request.send(cx, due, op);
    }
}
