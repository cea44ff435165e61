//! When each entry of the engine is next due.

use std::collections::BTreeSet;

use crate::protocol::Id;
use crate::time::Time;

/// Holders have timers of their own, so that no number of waiters comes before a renewal.
#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(test, derive(Debug))]
pub(super) enum TimerKind {
    Holder,
    Other,
}

#[derive(Clone, Copy)]
#[cfg_attr(test, derive(Debug))]
pub(super) struct Timer(Time, pub(super) TimerKind);

impl Timer {
    pub(super) fn unset(kind: TimerKind) -> Self {
        Self(Time::NEVER, kind)
    }

    pub(super) fn is_set(self, kind: TimerKind) -> bool {
        self.0 != Time::NEVER && self.1 == kind
    }
}

#[derive(Default)]
#[cfg_attr(test, derive(Debug))]
pub(super) struct Timers([BTreeSet<(Time, Id)>; 2]);

impl Timers {
    /// Moves an entry's `timer` to `wake`, or cancels it. One that is early stays, so that it need
    /// not move at every step.
    pub(super) fn set(&mut self, id: Id, timer: &mut Timer, wake: Option<Time>, kind: TimerKind) {
        let is_new_holder = kind == TimerKind::Holder && timer.1 != kind;
        if is_new_holder || wake.is_none_or(|wake| wake < timer.0) {
            if timer.0 != Time::NEVER {
                self.0[timer.1 as usize].remove(&(timer.0, id));
            }
            *timer = Timer(wake.unwrap_or(Time::NEVER), kind);
            if timer.0 != Time::NEVER {
                self.0[kind as usize].insert((timer.0, id));
            }
        }
    }

    pub(super) fn count(&self, kind: TimerKind) -> usize {
        self.0[kind as usize].len()
    }

    pub(super) fn next(&self) -> Time {
        let firsts = self.0.iter().filter_map(BTreeSet::first);
        firsts.fold(Time::NEVER, |next, &(at, _)| next.min(at))
    }

    pub(super) fn pop_due(&mut self, kind: TimerKind, now: Time) -> Option<Id> {
        let timers = &mut self.0[kind as usize];
        (timers.first()?.0 <= now).then(|| Some(timers.pop_first()?.1))?
    }
}
