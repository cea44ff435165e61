//! What every phase of a claim has for one step, and how that step ends.

use std::sync::Arc;

use crate::engine::context::Context;
use crate::engine::observer::{ClaimEvent, Observer};
use crate::engine::options::LockOptions;
use crate::engine::pending::PendingRequest;
use crate::protocol::{ClaimOp, Op};
use crate::time::Time;

pub(super) struct ClaimContext<'a, 'b> {
    pub(super) now: Time,
    pub(super) options: &'a Arc<LockOptions>,
    pub(super) request: &'a mut PendingRequest,
    pub(super) observer: &'a dyn Observer,
    pub(super) engine: &'a mut Context<'b>,
}

impl ClaimContext<'_, '_> {
    pub(super) fn report(&self, event: ClaimEvent<'_>) {
        self.observer.observe(&self.options.lock, event);
    }

    pub(super) fn send(&mut self, due: Time, op: ClaimOp) {
        let op = Op::Claim(self.options.lock.clone(), op);
        self.request.send(self.engine, due, op);
    }

    pub(super) fn withdraw(&mut self) {
        self.request.withdraw(self.engine);
    }
}

pub(super) enum Tick<Next> {
    Sleep(Time),
    /// The phase is over. With no next one, so is the claim.
    Leave(Option<Next>),
}
