//! When each entry of the engine is next due.

use std::collections::BTreeSet;

use crate::protocol::Id;
use crate::time::Time;

#[derive(Default)]
pub(super) struct Timers(BTreeSet<(Time, Id)>);

impl Timers {
    /// Moves an entry's `timer` to `wake`, or cancels it. One that is early stays, so that it need
    /// not move at every step.
    pub(super) fn set(&mut self, id: Id, timer: &mut Time, wake: Option<Time>) {
        if wake.is_none_or(|wake| wake < *timer) {
            if *timer != Time::NEVER {
                self.0.remove(&(*timer, id));
            }
            self.0.extend(wake.map(|wake| (wake, id)));
            *timer = wake.unwrap_or(Time::NEVER);
        }
    }

    pub(super) fn next(&self) -> Time {
        self.0.first().map_or(Time::NEVER, |&(at, _)| at)
    }

    pub(super) fn pop_due(&mut self, now: Time) -> Option<Id> {
        (self.next() <= now).then(|| Some(self.0.pop_first()?.1))?
    }
}
