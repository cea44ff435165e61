//! A claim's life, from its first request to its release.
//!
//! ```text
//! Acquiring ──▶ Holding ──▶ Releasing ──▶ done
//!     └─────────────────────────▲
//! ```
//!
//! 1. The claim belongs to the engine. Its caller only listens, so a dropped future strands nothing.
//! 2. Whenever the server may have something of the claim's, the way out leads through `Releasing`.
//! 3. A phase that follows another sends nothing until the other's last request has its outcome.

mod acquiring;
mod context;
mod holding;
mod releasing;

use std::time::Duration;

use self::acquiring::{Acquiring, AfterAcquiring};
use self::context::{ClaimContext, Tick};
use self::holding::Holding;
use self::releasing::Releasing;
use super::command::NewClaim;
use super::context::Context;
use super::input::Input;
use super::observer::Observer;
use super::options::LockOptions;
use super::pending::PendingRequest;
use crate::protocol::{Id, Key};
use crate::time::Time;

enum Phase {
    Acquiring(Box<Acquiring>),
    Holding(Holding),
    Releasing(Releasing),
}

pub(super) struct Claim<O: Observer> {
    options: LockOptions,
    phase: Phase,
    observer: O,
}

impl<O: Observer> Claim<O> {
    /// A claim that sends nothing until it is [admitted](Input::Admitted).
    pub(super) fn new(new: NewClaim, observer: O, now: Time, request_timeout: Duration) -> Self {
        let acquiring = Acquiring::new(new.wait, new.answer_to, now, request_timeout);
        Self {
            options: new.options,
            phase: Phase::Acquiring(Box::new(acquiring)),
            observer,
        }
    }

    pub(super) fn key(&self) -> &Key {
        &self.options.lock.key
    }

    pub(super) fn is_releasing(&self) -> bool {
        matches!(self.phase, Phase::Releasing(_))
    }

    /// The claims whose leases have ended with this one's, if nobody has told them yet.
    pub(super) fn take_members_to_tell(&mut self) -> Vec<Id> {
        match &mut self.phase {
            Phase::Holding(holding) => std::mem::take(&mut holding.to_tell),
            _ => Vec::new(),
        }
    }

    /// Applies the input, does what is due, and says when to come back unless it is done.
    pub(super) fn step(
        &mut self,
        mut input: Option<Input>,
        request: &mut PendingRequest,
        engine: &mut Context<'_>,
    ) -> Option<Time> {
        let cx = &mut ClaimContext {
            now: engine.now,
            options: &self.options,
            observer: &self.observer,
            request,
            engine,
        };
        loop {
            self.phase = match &mut self.phase {
                Phase::Acquiring(phase) => {
                    let handled = input.take().and_then(|input| phase.handle(input, cx));
                    let next = match handled.unwrap_or_else(|| phase.tick(cx)) {
                        Tick::Sleep(until) => return Some(until),
                        Tick::Leave(next) => next,
                    };
                    (cx.engine.client.channels).leave(cx.request.id, cx.engine.outbox);
                    match next? {
                        AfterAcquiring::Hold(holding) => Phase::Holding(holding),
                        AfterAcquiring::Release(releasing) => Phase::Releasing(releasing),
                    }
                }
                Phase::Holding(phase) => match phase.step(input.take(), cx) {
                    Tick::Sleep(until) => return Some(until),
                    Tick::Leave(next) => Phase::Releasing(next?),
                },
                Phase::Releasing(phase) => return phase.step(input, cx),
            };
        }
    }
}

impl<O: Observer> Drop for Claim<O> {
    fn drop(&mut self) {
        self.observer.close();
    }
}
