//! The promises that one server keeps by itself, checked at each request that it runs.
//!
//! The order of arrival is taken from the requests and their replies, not from the queue.

use super::bounds::{Instant, TTL, time};
use super::promises::{Checked, ensure};
use super::server::{Contents, Grant};
use crate::protocol::{ClaimOp, Op, QuorumOp, Response};

/// What the checks remember of a server's past.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Ledger {
    /// The living waiters in the order of their arrival, each with when it last asked.
    line: Vec<(u8, Instant)>,
    /// Of the last grant, except on a quorum.
    token: u64,
    /// The key that a restart took, until it would have expired.
    pub(super) forgotten: Option<Grant>,
}

/// One request, and what it did.
pub(super) struct Effect<'a> {
    pub(super) now: Instant,
    pub(super) client: u8,
    pub(super) op: &'a Op,
    pub(super) reply: &'a Response,
    pub(super) before: Contents,
    pub(super) after: Contents,
}

impl Ledger {
    pub(super) fn is_in_line(&self, client: u8) -> bool {
        self.line.iter().any(|it| it.0 == client)
    }

    pub(super) fn advance(&mut self, now: Instant) {
        self.line.retain(|it| time(it.1) + TTL > time(now));
        self.forgotten.take_if(|it| it.expiry() < time(now));
    }

    pub(super) fn record(&mut self, effect: &Effect) -> Checked {
        check_key(effect)?;
        match effect.op {
            Op::Claim(_, op) => self.check_order(*op, effect),
            _ => Ok(()),
        }
    }

    fn check_order(&mut self, op: ClaimOp, effect: &Effect) -> Checked {
        if op == (ClaimOp::Release { token: None }) {
            self.line.retain(|it| it.0 != effect.client);
        }
        let identity = |grant: Grant| (grant.client, grant.token);
        let (before, after) = (effect.before.grant, effect.after.grant);
        if let Some(new) = after.filter(|_| after.map(identity) != before.map(identity)) {
            ensure!(
                new.token > self.token,
                "P3: {new:?} follows token {}",
                self.token
            );
            self.token = new.token;
            if !self.line.is_empty() {
                let (first, _) = self.line.remove(0);
                ensure!(first == new.client, "P6: {new:?} passes client {first}");
            }
        }
        if let Response::Queued(_) = effect.reply {
            match self.line.iter_mut().find(|it| it.0 == effect.client) {
                Some(place) => place.1 = effect.now,
                None => self.line.push((effect.client, effect.now)),
            }
        }
        for &(client, _) in &self.line {
            let is_queued = effect.after.queued[usize::from(client)];
            ensure!(
                is_queued,
                "P6: client {client} has been taken out of the queue"
            );
        }
        Ok(())
    }
}

fn check_key(effect: &Effect) -> Checked {
    let (before, after) = (effect.before.grant, effect.after.grant);
    let is_own = |grant: Grant| {
        grant.client == effect.client
            && match *effect.op {
                Op::Quorum(_, _, attempt) => !grant.is_later_than(attempt),
                Op::Claim(
                    _,
                    ClaimOp::Renew { token } | ClaimOp::Release { token: Some(token) },
                ) => grant.token == token,
                _ => true,
            }
    };
    let may_create = matches!(
        effect.op,
        Op::Claim(_, ClaimOp::Acquire { .. } | ClaimOp::Release { .. })
            | Op::Quorum(_, QuorumOp::Vote { .. } | QuorumOp::Restore { .. }, _)
    );
    let may_change = before.map_or(may_create, is_own);
    ensure!(
        may_change || before == after,
        "P5: {before:?} became {after:?}"
    );
    let ends_in_time = after.is_none_or(|it| it.expiry() <= time(effect.now) + TTL);
    ensure!(ends_in_time, "P4: {after:?} outlasts its TTL");
    Ok(())
}
