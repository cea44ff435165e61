//! Local turns: a grant that passes from one of the client's claims to the next, with no request.
//!
//! 1. The server knows only the claim that it granted the lock. So that claim's entry lives on, with
//!    its request and its messages, and each later claim moves into it.
//! 2. Only the first in the client's line can take a turn. Until then it has sent nothing.
//! 3. The last turn, and any turn that leaves a doubt, ends in an ordinary release.

use super::answers::DueAnswer;
use super::command::Release;
use super::context::Context;
use super::input::Input;
use super::observer::Observer;
use super::outbox::Outbox;
use super::{Engine, Task};
use crate::protocol::Id;
use crate::time::Time;

impl<O: Observer> Engine<O> {
    /// The entry that a claim's commands are for.
    pub(super) fn entry_of(&self, id: Id) -> Id {
        self.turn_takers.get(&id).copied().unwrap_or(id)
    }

    /// Ends a claim whose future or guard is gone.
    pub(super) fn end(
        &mut self,
        now: Time,
        id: Id,
        release: Option<Release>,
        outbox: &mut dyn Outbox,
    ) {
        let id = self.turn_takers.remove(&id).unwrap_or(id);
        let writes = release.as_ref().is_some_and(|it| it.with_write.is_some());
        let Some(next) = self.next_in_turn(now, id).filter(|_| !writes) else {
            return self.step(now, id, Some(Input::End(release)), outbox);
        };
        let mut taker = self.entries.swap_remove(&next).expect("it is in line");
        let kind = taker.timer.1;
        self.timers.set(next, &mut taker.timer, None, kind);
        self.turn_takers.insert(next, id);
        self.open -= 1;

        let entry = &mut *self.entries[&id];
        let (Task::Claim(holder), Task::Claim(taker)) = (&mut entry.task, taker.task) else {
            unreachable!("both have been checked");
        };
        let cx = &mut Context::new(now, outbox, &mut self.client);
        holder.pass_to(taker, next, &mut entry.request, cx);
        if let Some(release) = release {
            cx.answer(DueAnswer::Released(release.answer_to, Ok(())));
        }
        self.step(now, id, None, outbox);
    }

    /// The claim that the grant in this entry can pass to now.
    fn next_in_turn(&self, now: Time, id: Id) -> Option<Id> {
        let claim = |id| match &self.entries.get(&id)?.task {
            Task::Claim(claim) => Some(claim),
            _ => None,
        };
        let holder = claim(id).filter(|it| it.may_pass(now))?;
        let next = self.client.lines.first_waiter(&holder.lock().key)?;
        // They must write the same owner. News that is still on its way may be bad for the grant.
        let (ours, theirs) = (holder.lock(), claim(next)?.lock());
        let is_alike = (ours.kind, ours.ttl) == (theirs.kind, theirs.ttl);
        (is_alike && self.broadcasts.is_idle() && !self.is_closing()).then_some(next)
    }
}
