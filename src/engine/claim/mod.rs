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
mod holding;
mod releasing;
mod step;

use std::time::Duration;

use self::acquiring::{Acquiring, AfterAcquiring};
use self::holding::Holding;
use self::releasing::Releasing;
pub(super) use self::step::Input;
pub(crate) use self::step::{AcquireResult, Acquisition, Release, Wait};
use self::step::{AcquireSender, Common, Tick};
use super::context::Context;
use super::observer::Observer;
use super::options::LockOptions;
use super::pending::PendingRequest;
use crate::protocol::{Id, Key};
use crate::time::Time;

pub(crate) struct NewClaim {
    pub(crate) id: Id,
    pub(crate) options: LockOptions,
    pub(crate) wait: Wait,
    pub(crate) answer_to: AcquireSender,
}

enum Phase {
    Acquiring(Box<Acquiring>),
    Holding(Holding),
    Releasing(Releasing),
}

pub(super) struct Claim<O> {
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
    pub(super) fn take_lost_group(&mut self) -> Vec<Id> {
        match &mut self.phase {
            Phase::Holding(holding) => std::mem::take(&mut holding.lost_group),
            _ => Vec::new(),
        }
    }

    /// Applies the input, does what is due, and says when to come back unless it is done.
    pub(super) fn step(
        &mut self,
        mut input: Option<Input>,
        request: &mut PendingRequest,
        cx: &mut Context<'_>,
    ) -> Option<Time> {
        if let Some(Input::Outcome(outcome)) = &input {
            request.end(outcome, cx.now);
        }
        let common = &mut Common {
            options: &self.options,
            observer: &self.observer,
            request,
        };
        loop {
            self.phase = match &mut self.phase {
                Phase::Acquiring(phase) => match phase.step(input.take(), common, cx) {
                    Tick::Sleep(until) => return Some(until),
                    Tick::Leave(next) => {
                        cx.client.channels.leave(common.request.id(), cx.outbox);
                        match next? {
                            AfterAcquiring::Hold(holding) => Phase::Holding(holding),
                            AfterAcquiring::Release(releasing) => Phase::Releasing(releasing),
                        }
                    }
                },
                Phase::Holding(phase) => match phase.step(input.take(), common, cx) {
                    Tick::Sleep(until) => return Some(until),
                    Tick::Leave(next) => Phase::Releasing(next?),
                },
                Phase::Releasing(phase) => return phase.step(input, common, cx),
            };
        }
    }
}
