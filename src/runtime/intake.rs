//! Holds new calls back while they come faster than the client's thread can start them, so that
//! releases and replies do not wait behind them.
//!
//! 1. A call whose caller has given up leaves at once. The engine has little to do for it.
//! 2. While callers give up here, the oldest calls are about to, so the newest go first. One that has
//!    outlasted those callers goes before them all.
//! 3. No call overtakes an earlier one for the same key.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::hash::BuildHasher;
use std::time::Duration;

use foldhash::HashMap;

use crate::engine::Command;
use crate::protocol::Key;
use crate::time::Time;

/// How many calls are started in one turn of the thread, and how many more may be given up.
const STARTS: usize = 256;
const GIVEN_UP: usize = 2048;
/// A flood is over when nobody has given up for this long.
const CALM_AFTER: Duration = Duration::from_millis(100);

struct HeldCall<O> {
    made: Time,
    /// A hash of its key. Two keys that collide merely keep their order too.
    line: u64,
    command: Command<O>,
}

pub(super) struct Intake<O> {
    request_timeout: Duration,
    calls: VecDeque<HeldCall<O>>,
    /// How many of them are in each line.
    lines: HashMap<u64, usize>,
    /// How many more may start in this turn.
    room: usize,
    /// How long the last caller that gave up had waited, and until when that counts.
    patience: (Duration, Time),
}

impl<O> Intake<O> {
    pub(super) fn new(request_timeout: Duration) -> Self {
        Self {
            request_timeout,
            calls: VecDeque::new(),
            lines: HashMap::default(),
            room: STARTS,
            patience: (Duration::ZERO, Time::ZERO),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    /// Gives a call that was `made` at this time back if it may start at once.
    pub(super) fn admit(&mut self, made: Time, command: Command<O>) -> Option<Command<O>> {
        if self.calls.is_empty() && self.room > 0 {
            self.room -= 1;
            return Some(command);
        }
        let line = self.lines.hasher().hash_one(command.key().map(Key::text));
        *self.lines.entry(line).or_default() += 1;
        self.calls.push_back(HeldCall {
            made,
            line,
            command,
        });
        None
    }

    /// Passes on as many calls as this turn has room for.
    pub(super) fn end_turn(&mut self, now: Time, mut start: impl FnMut(Time, Command<O>)) {
        let (mut room, mut given_up) = (std::mem::replace(&mut self.room, STARTS), 0);
        while let Some(oldest) = self.calls.front()
            && room > 0
            && given_up < GIVEN_UP
        {
            let waited = now.since(oldest.made);
            let call = if oldest.command.is_given_up(waited, self.request_timeout) {
                (self.patience, given_up) = ((waited, now + CALM_AFTER), given_up + 1);
                self.calls.pop_front()
            } else {
                room -= 1;
                match self.prefers_newest(waited, now) {
                    true => self.calls.pop_back(),
                    false => self.calls.pop_front(),
                }
            };
            let Some(call) = call else { return };
            if let Entry::Occupied(mut line) = self.lines.entry(call.line) {
                *line.get_mut() -= 1;
                if *line.get() == 0 {
                    line.remove();
                }
            }
            start(call.made, call.command);
        }
        if self.calls.is_empty() && self.calls.capacity() > GIVEN_UP {
            (self.calls, self.lines) = Default::default();
        }
    }

    /// Takes them all, in the order of their arrival.
    pub(super) fn take_all(&mut self) -> impl Iterator<Item = (Time, Command<O>)> {
        self.lines.clear();
        self.calls.drain(..).map(|it| (it.made, it.command))
    }

    fn prefers_newest(&self, oldest_waited: Duration, now: Time) -> bool {
        let (patience, until) = self.patience;
        let is_first_for_key = |call: &HeldCall<O>| self.lines[&call.line] == 1;
        now <= until
            && oldest_waited <= patience + patience / 2
            && self.calls.back().is_some_and(is_first_for_key)
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot;

    use super::*;
    use crate::protocol::tests::keyspace;
    use crate::protocol::{Id, Op};

    const TIMEOUT: Duration = Duration::from_millis(100);

    struct Callers {
        intake: Intake<()>,
        listeners: Vec<Box<dyn Send>>,
    }

    fn at(ms: u64) -> Time {
        Time::ZERO + Duration::from_millis(ms)
    }

    impl Callers {
        /// With no room left in this turn.
        fn new() -> Self {
            let (mut intake, listeners) = (Intake::new(TIMEOUT), Vec::new());
            intake.room = 0;
            Self { intake, listeners }
        }

        fn call(&mut self, ms: u64, name: impl ToString) {
            let (op, (answer_to, answer)) =
                (keyspace("").key(&name.to_string()), oneshot::channel());
            let query = Command::Query(ms, Box::new(Op::CacheGet(op)), answer_to);
            self.listeners.push(Box::new(answer));
            assert!(self.intake.admit(at(ms), query).is_none());
        }

        /// The times at which the calls that start were made.
        fn turn(&mut self, ms: u64, room: usize) -> Vec<Id> {
            let mut started = Vec::new();
            self.intake.room = room;
            self.intake.end_turn(at(ms), |_, command| match command {
                Command::Query(id, ..) => started.push(id),
                _ => unreachable!(),
            });
            self.intake.room = 0;
            started
        }
    }

    #[test]
    fn calls_start_in_order_while_nobody_gives_up() {
        let mut callers = Callers::new();
        (1..=5).for_each(|ms| callers.call(ms, ms));

        assert_eq!(callers.turn(50, 3), [1, 2, 3]);
        assert_eq!(callers.turn(51, 3), [4, 5]);
        assert!(callers.intake.lines.is_empty());
    }

    #[test]
    fn once_callers_give_up_the_newest_go_first_but_pass_none_for_their_own_key() {
        let mut callers = Callers::new();
        for (ms, name) in [(1, "a"), (20, "b"), (30, "c"), (40, "c"), (90, "d")] {
            callers.call(ms, name);
        }

        assert_eq!(callers.turn(110, 4), [1, 90, 20, 30, 40]);
    }

    #[test]
    fn a_call_that_has_outlasted_those_who_gave_up_goes_first() {
        let mut callers = Callers::new();
        [1, 2, 9].into_iter().for_each(|ms| callers.call(ms, ms));
        drop(callers.listeners.remove(0));
        assert_eq!(callers.turn(11, 1), [1, 9]);

        callers.call(19, 19);

        assert_eq!(callers.turn(20, 1), [2]);
    }
}
