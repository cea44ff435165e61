//! What a client's handles ask of the engine, and how it answers them.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::lease::LeaseState;
use super::options::LockOptions;
use crate::error::Error;
use crate::protocol::{ClaimKind, GuardedCommands, Id, Key, Op, Replay, Response};
use crate::reply::Reply;
use crate::time::Time;

pub(crate) type Answer<T> = oneshot::Sender<Result<T, Error>>;

pub(crate) enum Command<O> {
    /// A new claim, with the observer of its events.
    Acquire(NewClaim, O),
    /// The claim's future or guard is gone.
    End(Id, Option<Release>),
    /// The claim's lease has new limits.
    LimitsChanged(Id),
    Query(Id, Box<Op>, Answer<Response>),
    Guarded(Box<NewGuarded>),
    /// Ends every claim, and stops when they are gone or after this long.
    Shutdown(Duration),
}

impl<O> Command<O> {
    /// The key that a new claim or a query is about.
    pub(crate) fn key(&self) -> Option<&Key> {
        match self {
            Self::Acquire(new, _) => Some(&new.options.lock.key),
            Self::Query(_, op, _) => op.key(),
            Self::Guarded(call) => Some(call.lease.key()),
            Self::End(..) | Self::LimitsChanged(_) | Self::Shutdown(_) => None,
        }
    }

    /// Whether a new claim or a query that has `waited` this long need not be started any more.
    pub(crate) fn is_given_up(&self, waited: Duration, request_timeout: Duration) -> bool {
        match self {
            Self::Acquire(new, _) => {
                waited >= new.limit(request_timeout) || new.answer_to.is_closed()
            }
            Self::Query(_, op, answer_to) => waited >= request_timeout || !matters(op, answer_to),
            Self::Guarded(call) => waited >= request_timeout || call.answer_to.is_closed(),
            Self::End(..) | Self::LimitsChanged(_) | Self::Shutdown(_) => false,
        }
    }
}

/// Whether a query writes, or someone still waits for its answer.
pub(super) fn matters(op: &Op, answer_to: &Answer<Response>) -> bool {
    !answer_to.is_closed() || op.properties().replay != Replay::ReadOnly
}

pub(crate) struct NewClaim {
    pub(crate) id: Id,
    pub(crate) options: Arc<LockOptions>,
    pub(crate) wait: Wait,
    pub(crate) answer_to: Answer<Acquisition>,
}

impl NewClaim {
    /// How long the call may take.
    pub(super) fn limit(&self, request_timeout: Duration) -> Duration {
        match self.options.lock.kind {
            // Giving up may use the transfer up, so it rides out an outage as a waiter does.
            ClaimKind::Accept { .. } => request_timeout.max(self.options.lock.ttl),
            _ => self.wait.limit(request_timeout),
        }
    }
}

pub(crate) struct NewGuarded {
    pub(crate) id: Id,
    pub(crate) lease: Arc<LeaseState>,
    pub(crate) commands: Arc<GuardedCommands>,
    pub(crate) answer_to: Answer<Vec<Reply>>,
}

/// How long a caller waits for a busy lock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Wait {
    #[default]
    No,
    For(Duration),
    Forever,
}

impl Wait {
    pub(crate) fn queues(self) -> bool {
        !matches!(self, Self::No | Self::For(Duration::ZERO))
    }

    /// How long the call may take.
    pub(super) fn limit(self, request_timeout: Duration) -> Duration {
        match self {
            Self::No | Self::For(Duration::ZERO) => request_timeout,
            Self::For(limit) => limit,
            Self::Forever => Duration::MAX,
        }
    }
}

/// How a claim's wait ended.
#[derive(Debug)]
pub(crate) enum Acquisition<T = Arc<LeaseState>> {
    Granted(T),
    Busy,
    /// A request that was sent at this time found what the lock was wanted for, and took nothing.
    Unneeded(Response, Time),
}

impl<T> Acquisition<T> {
    pub(crate) fn granted(self) -> Option<T> {
        match self {
            Self::Granted(grant) => Some(grant),
            Self::Busy | Self::Unneeded(..) => None,
        }
    }
}

/// A holder that waits to hear how its release went.
pub(crate) struct Release {
    pub(crate) answer_to: Answer<()>,
    /// A request to send in place of the plain one. It writes if the grant is there, and releases it.
    pub(crate) with_write: Option<Box<Op>>,
}
