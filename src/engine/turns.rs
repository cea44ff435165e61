//! Local turns: a grant, or a place in the server's queue, that passes from one of the client's claims
//! to the next with no request.
//!
//! 1. The server knows only the claim that asked it. So that claim's entry lives on, with its request
//!    and its messages, and each later claim moves into it as a *guest*.
//! 2. Only the first in the client's line moves in, and only if it would write the same owner. Until
//!    then it has sent nothing.
//! 3. The last turn, and any turn that leaves a doubt, ends in an ordinary release.
//! 4. A waiter that gives up leaves its place to the next. The first in line has the least time left,
//!    so a line whose waiters each joined at the back might never reach the front.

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
    /// Ends a claim whose future or guard is gone.
    pub(super) fn end(
        &mut self,
        now: Time,
        claim: Id,
        release: Option<Release>,
        outbox: &mut dyn Outbox,
    ) {
        let Some(id) = self.guests.entry_of(claim) else {
            return;
        };
        let writes = release.as_ref().is_some_and(|it| it.with_write.is_some());
        let Some(next) = self.next_in_turn(now, id).filter(|_| !writes) else {
            return self.step(now, id, Some(Input::End(release)), outbox);
        };
        if let Some(release) = release {
            (self.client.answers).push(DueAnswer::Released(release.answer_to, Ok(())));
        }
        self.move_in(now, next, id, outbox);
        self.step(now, id, None, outbox);
    }

    /// The claim that the grant in this entry can pass to now.
    fn next_in_turn(&self, now: Time, id: Id) -> Option<Id> {
        let claim = |id| match &self.entries.get(&id)?.task {
            Task::Claim(claim) => Some(claim),
            _ => None,
        };
        let holder = claim(id)?;
        let next = holder.heir(&self.client.lines)?;
        // News that is still on its way may be bad for the grant.
        let is_quiet = self.broadcasts.is_idle() && !self.is_closing();
        (is_quiet && holder.may_pass(claim(next)?, now)).then_some(next)
    }

    pub(super) fn move_in(&mut self, now: Time, guest: Id, id: Id, outbox: &mut dyn Outbox) {
        let mut own = self.entries.swap_remove(&guest).expect("it is in line");
        let kind = own.timer.1;
        self.timers.set(guest, &mut own.timer, None, kind);
        self.guests.move_in(guest, id);
        self.open -= 1;

        let entry = &mut *self.entries[&id];
        let (Task::Claim(host), Task::Claim(next)) = (&mut entry.task, own.task) else {
            unreachable!("only claims are in a line");
        };
        let cx = &mut Context::new(now, outbox, &mut self.client);
        host.become_next(next, guest, &mut entry.request, cx);
    }
}
