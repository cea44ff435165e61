//! A single request that is not part of a claim, answered within the request timeout.

use tokio::sync::oneshot;

use super::pending::{PendingRequest, World};
use crate::Error;
use crate::net::Outcome;
use crate::protocol::{CacheOp, Id, Op, Response};
use crate::time::Time;

pub(super) type QuerySender = oneshot::Sender<Result<Response, Error>>;

pub(super) struct Query {
    op: Op,
    asker: Option<QuerySender>,
    request: PendingRequest,
    started: Time,
    trouble: Option<Error>,
}

impl Query {
    pub(super) fn new(id: Id, op: Op, asker: QuerySender, world: &World<'_>) -> Self {
        Self {
            op,
            asker: Some(asker),
            request: PendingRequest::new(id, world.request_timeout),
            started: world.now,
            trouble: None,
        }
    }

    /// Whether it writes, or someone still waits for its answer.
    pub(super) fn matters(&self) -> bool {
        let only_reads = matches!(self.op, Op::Ping | Op::Cache(CacheOp::Read { .. }));
        !only_reads || self.asker.as_ref().is_some_and(|asker| !asker.is_closed())
    }

    /// Applies the outcome, does what is due, and says when to come back unless it is done.
    pub(super) fn step(&mut self, outcome: Option<Outcome>, world: &mut World<'_>) -> Option<Time> {
        let give_up = self.started + world.request_timeout;
        let answer = match outcome {
            Some(Outcome::Answered { reply, .. }) => Ok(reply),
            // A server that cannot be reached at all is reported at once.
            Some(Outcome::Failed {
                error,
                may_have_run,
            }) if !may_have_run || !error.is_transient() => Err(error),
            Some(Outcome::Failed { error, .. }) => {
                if let Op::Cache(op) = &mut self.op {
                    op.mark_resent();
                }
                self.request.failed(world.now);
                self.trouble = Some(error);
                return self.step(None, world);
            }
            None if world.now >= give_up => {
                self.request.withdraw(world);
                let trouble = self.trouble.take();
                Err(trouble.unwrap_or_else(|| Error::unanswered(world.request_timeout)))
            }
            None => {
                if world.now >= self.request.next() {
                    self.request.send(world, self.started, self.op.clone());
                }
                return Some(give_up.min(self.request.next()));
            }
        };
        if let Some(asker) = self.asker.take() {
            let _ = asker.send(answer);
        }
        None
    }
}
