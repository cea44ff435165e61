//! Makes a grant or a renewal count only once enough replicas have it.
//!
//! 1. `WAIT` speaks for the writes of its own connection, so it ends the very write that it is to
//!    confirm. A repeated acquire sets its key again for that reason.
//! 2. `WAIT` blocks its connection, and several add up. So a link writes nothing while one is out,
//!    and all that became ready meanwhile shares the next.

use std::time::Duration;

use redis::{Cmd, Value};

use super::backlog::QueuedRequest;
use crate::error::{Error, ErrorKind};
use crate::protocol::{Op, Request, RequestError, Response};

/// An idle server notices a timeout only at its next tick.
const SERVER_TICK: Duration = Duration::from_millis(100);

/// One `WAIT`.
#[derive(Clone, Copy)]
pub(super) struct ReplicaWait {
    replicas: u32,
    timeout: Duration,
}

impl ReplicaWait {
    /// It ends in time for the most urgent request of the write. A retry gets all of its own
    /// time, though, so that none is cut short twice.
    pub(super) fn new(replicas: u32, batches: &[Vec<QueuedRequest>]) -> Self {
        let requests = batches.iter().flatten().map(|queued| &queued.request);
        let requests = requests.filter(|request| may_grant(&request.op));
        let least = requests.clone().map(time_for_replicas).min();
        let retries = requests.filter(|it| it.is_retry).map(time_for_replicas);
        let timeout = retries.max().or(least).unwrap_or(SERVER_TICK);
        Self { replicas, timeout }
    }

    pub(super) fn is_needed_by(batch: &[QueuedRequest]) -> bool {
        may_grant(&batch[0].request.op)
    }

    pub(super) fn command(self) -> Cmd {
        let (mut command, ms) = (redis::cmd("WAIT"), self.timeout.as_millis() as u64);
        command.arg(self.replicas).arg(ms);
        command
    }

    /// How long a healthy server may stay silent over it.
    pub(super) fn longest(self) -> Duration {
        self.timeout + SERVER_TICK
    }

    /// What its `shortfall` means for one request. One that had more time to give is to try again.
    pub(super) fn error_for(self, request: &Request, shortfall: &RequestError) -> RequestError {
        let error = &shortfall.error;
        match error.kind() == ErrorKind::NotReplicated && time_for_replicas(request) > self.timeout
        {
            true => Error::unavailable(error.cause_text().to_owned()).into(),
            false => shortfall.clone(),
        }
    }

    /// Reads its reply, and gives the reason why the writes before it do not count.
    pub(super) fn shortfall(self, reply: Option<Value>) -> Option<RequestError> {
        let Self { replicas, timeout } = self;
        match reply {
            Some(Value::Int(count)) if count >= replicas.into() => None,
            Some(Value::Int(count)) => {
                let cause = format!("{count} of {replicas} replicas confirmed within {timeout:?}");
                let remedy = "check the replicas, or lower min_replicas";
                Some(Error::new(ErrorKind::NotReplicated, cause, remedy).into())
            }
            Some(Value::ServerError(error)) => Some(RequestError::from_server(&error)),
            _ => Some(RequestError::malformed()),
        }
    }
}

/// How long the replicas have to confirm a request.
fn time_for_replicas(request: &Request) -> Duration {
    // To the server, zero means no limit.
    Duration::from_millis((request.timeout / 2).as_millis().max(1) as u64)
}

fn may_grant(op: &Op) -> bool {
    op.properties().waits_for_replicas
}

/// Whether a lease would rest on this reply.
pub(super) fn gives_a_lease(op: &Op, reply: &Response) -> bool {
    may_grant(op) && reply.confirms_grant()
}
