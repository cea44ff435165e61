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

use std::sync::Arc;

use self::acquiring::{Acquiring, AfterAcquiring};
use self::context::{ClaimContext, Tick};
use self::holding::Holding;
use self::releasing::Releasing;
use super::command::{Acquisition, NewClaim};
use super::context::Context;
use super::input::Input;
use super::lines::{Contact, Lines, Place, Stage};
use super::observer::Observer;
use super::options::LockOptions;
use super::pending::PendingRequest;
use crate::error::ErrorKind;
use crate::protocol::{Id, Outcome};
use crate::time::Time;

/// A claim spends its life holding, so only that phase has room in its entry.
#[cfg_attr(test, derive(Debug))]
enum Phase {
    Acquiring(Box<Acquiring>),
    Holding(Holding),
    Releasing(Box<Releasing>),
}

#[cfg_attr(test, derive(Debug))]
pub(super) struct Claim<O: Observer> {
    options: Arc<LockOptions>,
    phase: Phase,
    place: Place,
    observer: O,
}

impl<O: Observer> Claim<O> {
    /// A claim that sends nothing until it is [admitted](Input::Admitted).
    pub(super) fn new(new: NewClaim, observer: O, place: Place, now: Time, give_up: Time) -> Self {
        let acquiring = Acquiring::new(new.wait, new.answer_to, now, give_up);
        Self {
            options: new.options,
            phase: Phase::Acquiring(Box::new(acquiring)),
            place,
            observer,
        }
    }

    /// If it is a holder: the claims whose leases have ended with its own, and have not been told.
    pub(super) fn members_to_tell(&mut self) -> Option<Vec<Id>> {
        match &mut self.phase {
            Phase::Holding(holding) => Some(holding.take_members_to_tell()),
            _ => None,
        }
    }

    /// The waiter that would have its grant or its place.
    pub(super) fn heir(&self, lines: &Lines) -> Option<Id> {
        lines.heir(&self.options.lock, self.place)
    }

    /// Whether it has a grant that can serve a local turn of `next` now. That ends its own lease.
    pub(super) fn may_pass(&self, next: &Self, now: Time) -> bool {
        matches!(&self.phase, Phase::Holding(it) if it.may_pass(&next.options, now))
    }

    /// If it is a waiter that has given up: the claim that is to have its place.
    pub(super) fn successor(&self) -> Option<Id> {
        match &self.phase {
            Phase::Acquiring(phase) => phase.successor,
            _ => None,
        }
    }

    /// Becomes the claim `id`, which has been held back, and keeps its own grant or place for that.
    pub(super) fn become_next(
        &mut self,
        mut next: Self,
        id: Id,
        request: &mut PendingRequest,
        engine: &mut Context<'_>,
    ) {
        let Phase::Acquiring(mut waiter) = next.phase else {
            unreachable!("it has been held back");
        };
        let (now, lock, lines) = (engine.now, &next.options.lock, &mut engine.client.lines);
        lines.update(
            lock,
            id,
            &mut next.place,
            Stage::Outside,
            Contact::default(),
            now,
        );
        match &mut self.phase {
            Phase::Acquiring(phase) => phase.take_caller_of(*waiter),
            Phase::Holding(phase) => {
                let cx = &mut ClaimContext {
                    now,
                    options: &self.options,
                    observer: &self.observer,
                    request,
                    engine,
                };
                let granted = Acquisition::Granted(phase.pass(&next.options, cx));
                (cx.options, cx.observer) = (&next.options, &next.observer);
                waiter.answer(Ok(granted), cx);
            }
            Phase::Releasing(_) => unreachable!("it has nothing to pass on"),
        }
        (self.options, self.observer) = (next.options, next.observer);
    }

    /// Applies the input, does what is due, and says when to come back unless it is done.
    pub(super) fn step(
        &mut self,
        input: Option<Input>,
        request: &mut PendingRequest,
        engine: &mut Context<'_>,
    ) -> Option<Time> {
        let is_held_back = self.place.is_held_back() && !matches!(input, Some(Input::Admitted));
        let mut contact = self.contact(input.as_ref());
        if let Phase::Acquiring(phase) = &mut self.phase {
            let lock = &self.options.lock;
            phase.heir = match self.place.is_held_back() {
                true => None,
                false => engine.client.lines.heir(lock, self.place),
            };
            if let Some(front) = engine.client.lines.front(&lock.key, self.place) {
                phase.follow(front, is_held_back, engine.now, lock.ttl);
            }
        }
        let wake = self.advance(input, request, engine);
        let stage = match &self.phase {
            Phase::Holding(phase) => {
                // A hand-off is an answer too.
                contact.was_answered |= self.place.is_asking();
                if self.options.lock.kind.turns() > 1 && phase.stuck_since != Time::NEVER {
                    contact.stuck_since = Some(phase.stuck_since);
                }
                match phase.has_turn_left && wake.is_some() {
                    true => Stage::Lending,
                    false => Stage::Outside,
                }
            }
            _ if wake.is_none() => Stage::Outside,
            Phase::Acquiring(_) if is_held_back => Stage::HeldBack,
            Phase::Acquiring(phase) => {
                contact.stuck_since = phase.stuck_since;
                Stage::Asking
            }
            Phase::Releasing(_) => {
                contact.stuck_since = Some(engine.now);
                Stage::Releasing
            }
        };
        let (lock, lines) = (&self.options.lock, &mut engine.client.lines);
        lines.update(
            lock,
            request.id,
            &mut self.place,
            stage,
            contact,
            engine.now,
        );
        wake
    }

    /// What an input shows of the server to the claims that are held back behind this one.
    fn contact(&self, input: Option<&Input>) -> Contact {
        let mut contact = Contact::default();
        match input {
            Some(Input::Outcome(Outcome::Failed { error, .. })) if error.is_outage() => {}
            Some(Input::Outcome(Outcome::Failed { error, .. })) => {
                contact.was_answered = true;
                if error.kind() == ErrorKind::Refused && matches!(self.phase, Phase::Releasing(_)) {
                    let effect = "this client's last claim of it could not be released";
                    contact.refusal = Some(error.clone().leading_to(effect));
                }
            }
            Some(Input::Outcome(_) | Input::Outvoted(_)) => contact.was_answered = true,
            _ => {}
        }
        contact
    }

    fn advance(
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
                        AfterAcquiring::Release(releasing) => Phase::Releasing(Box::new(releasing)),
                    }
                }
                Phase::Holding(phase) => match phase.step(input.take(), cx) {
                    Tick::Sleep(until) => return Some(until),
                    Tick::Leave(next) => Phase::Releasing(Box::new(next?)),
                },
                Phase::Releasing(phase) => return phase.step(input, cx),
            };
        }
    }
}
